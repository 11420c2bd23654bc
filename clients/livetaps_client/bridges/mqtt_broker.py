"""The connection to a broker: a session that outlasts it, and messages acknowledged only when asked."""

import queue
import ssl
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from livetaps.errors import Refused, shown
from livetaps.extras import require
from livetaps_client.bridges.patience import GLANCE, log

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_KEEPALIVE = 30  # seconds
_GREETING = 10.0  # seconds for a broker to accept the connection and the subscriptions
_PARTING = 2.0  # seconds for the last results to leave
_MOST_WAITING = 50_000  # messages of QoS 0. The broker itself limits the others
_MOST_PAYLOAD = 1 << 16  # bytes


@dataclass(frozen=True)
class Access:
    url: str
    user: str | None
    password: bytes | None
    ca_file: Path | None
    certificate: Path | None
    private_key: Path | None

    def address(self) -> tuple[str, int, bool]:
        """The host, the port, and whether it speaks TLS."""
        if "@" in self.url:
            raise Refused("--broker takes no user or password; give --user and --password-file")
        try:
            parts = urlsplit(self.url if "://" in self.url else f"mqtt://{self.url}")
            if parts.hostname and parts.path in ("", "/"):
                return parts.hostname, parts.port or _PORTS[parts.scheme], _PORTS[parts.scheme] == 8883
        except (ValueError, KeyError):
            pass
        raise Refused(
            f"--broker is {shown(self.url)}; write mqtt://HOST[:PORT], or mqtts://HOST[:PORT] for TLS"
        )

    def tls(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            if self.certificate:
                context.load_cert_chain(self.certificate, self.private_key)
        except OSError as error:
            files = ", ".join(
                str(path) for path in (self.ca_file, self.certificate, self.private_key) if path
            )
            raise Refused(f"cannot use {files} for TLS: {error.strerror}") from None
        return context


@dataclass(frozen=True)
class Delivery:
    topic: str
    payload: bytes
    arrived: float  # seconds since 1970
    retained: bool  # the broker had it before we subscribed
    again: bool  # the broker may have delivered it before
    id: int  # the same when it is delivered again within a session; 0 with QoS 0
    session: int
    connection: int


class Broker:
    """paho's thread keeps the connection alive, even while the bridge waits for the service."""

    def __init__(self, access: Access, client_id: str, topics: Sequence[str]) -> None:
        paho = require("paho.mqtt.client", "mqtt")
        self._host, self._port, secure = access.address()
        self._url, self._topics = access.url, topics
        self._client = client = paho.Client(
            paho.CallbackAPIVersion.VERSION2, client_id, clean_session=False, manual_ack=True
        )
        if secure:
            client.tls_set_context(access.tls())
        elif access.ca_file or access.certificate:
            raise Refused("certificates are for TLS, so write --broker as mqtts://HOST")
        if access.user is not None:
            client.username_pw_set(access.user, access.password)
        client.reconnect_delay_set(1, 8)
        client.on_connect, client.on_disconnect = self._connected, self._disconnected
        client.on_subscribe, client.on_message = self._subscribed, self._delivered
        self._waiting: queue.SimpleQueue[Delivery] = queue.SimpleQueue()
        self._greeted = threading.Event()
        self._refusal: str | None = None
        self._session = self._connection = 0
        self._last_sent: Any = None
        self._closing = False

    def __enter__(self) -> Self:
        """A first connection that fails is most likely a mistake. Later ones are tried for ever."""
        try:
            self._client.connect(self._host, self._port, _KEEPALIVE)
        except (OSError, UnicodeError) as error:
            hint = (
                "; give its authority's --ca-file" if isinstance(error, ssl.SSLCertVerificationError) else ""
            )
            raise Refused(f"cannot connect to the broker at {self._url}: {error}{hint}") from None
        self._client.loop_start()
        if not self._greeted.wait(_GREETING) or self._refusal:
            self.__exit__()
            raise Refused(self._refusal or f"no answer from a broker at {self._url} in {_GREETING:g} s")
        return self

    def __exit__(self, *_: object) -> None:
        self._closing = True
        if self._last_sent and self._last_sent.rc == 0 and self._client.is_connected():
            self._last_sent.wait_for_publish(_PARTING)
        self._client.disconnect()
        self._client.loop_stop()

    def receive(self) -> Delivery | None:
        try:
            return self._waiting.get(timeout=GLANCE)
        except queue.Empty:
            return None

    def acknowledge(self, delivery: Delivery) -> None:
        """On a later connection it comes again, or its number belongs to another message."""
        if delivery.id and delivery.connection == self._connection:
            self._client.ack(delivery.id, 1)

    def publish(self, topic: str, payload: bytes) -> None:
        self._last_sent = self._client.publish(topic, payload, qos=1)
        if self._last_sent.rc.name == "MQTT_ERR_QUEUE_SIZE":
            log.warning("dropping results: too many wait for the broker")

    # What follows runs in paho's thread.

    def _connected(self, client: Any, _: None, flags: Any, reason: Any, properties: Any) -> None:
        if reason.is_failure:
            self._refuse(f"the broker refuses the connection ({reason}); check --user and the password")
            return
        self._session += not flags.session_present
        client.subscribe([(topic, 1) for topic in self._topics])

    def _subscribed(self, client: Any, _: None, id: int, reasons: list[Any], properties: Any) -> None:
        if refused := [topic for topic, why in zip(self._topics, reasons, strict=False) if why.is_failure]:
            self._refuse(f"the broker refuses a subscription to {', '.join(refused)}")
            return
        log.info("connected to %s, and listening to %s", self._url, ", ".join(self._topics))
        self._greeted.set()

    def _disconnected(self, client: Any, _: None, flags: Any, reason: Any, properties: Any) -> None:
        self._connection += 1
        if not self._greeted.is_set():
            self._refuse(f"{self._url} closed the connection; does it need mqtts://, or a --certificate?")
        elif not (self._closing or self._refusal):
            log.warning("the broker has gone, or another client took this --client-id; connecting again")

    def _refuse(self, cause: str) -> None:
        if not self._greeted.is_set():
            self._refusal = cause
            self._greeted.set()
        elif not self._refusal:
            log.warning("%s", cause)

    def _delivered(self, client: Any, _: None, message: Any) -> None:
        if len(message.payload) > _MOST_PAYLOAD:
            log.warning("ignoring a payload of over %s bytes on %s", f"{_MOST_PAYLOAD:,}", message.topic)
            client.ack(message.mid, message.qos)
        elif not message.qos and self._waiting.qsize() >= _MOST_WAITING:
            log.warning("dropping messages of QoS 0: %s wait for the service", f"{_MOST_WAITING:,}")
        else:
            marks = bool(message.retain), bool(message.dup), message.mid, self._session, self._connection
            self._waiting.put(Delivery(message.topic, message.payload, time.time(), *marks))
