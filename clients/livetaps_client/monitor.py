"""`Monitor`: the service's publications, as messages with NumPy arrays."""

import math
import re
import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import zmq

from livetaps import wire
from livetaps.errors import Refused, unknown
from livetaps_client.client import Client
from livetaps_client.link import NoAnswer, connected
from livetaps_client.verbs import with_arrays


@dataclass(frozen=True)
class Message:
    """A publication. The keys of `fields` are attributes too: `message.e`, `message.weights`, ..."""

    kind: str
    stream: str
    fields: dict[str, Any]

    def __getattr__(self, name: str) -> Any:
        fields = self.__dict__.get("fields", {})
        if name not in fields:
            raise AttributeError(f"this message has no {name}; it has {', '.join(fields)}")
        return fields[name]


def read_message(topic: bytes, payload: bytes) -> Message:
    fields = with_arrays(wire.decode(payload))
    return Message(topic.partition(b"/")[0].decode(), fields["stream"], fields)


def topics(streams: Iterable[str] | None, kinds: Iterable[str] | None) -> list[bytes]:
    kinds = wire.KINDS if kinds is None else [kinds] if isinstance(kinds, str) else list(kinds)
    names = (
        [None]
        if streams is None
        else map(wire.check_name, [streams] if isinstance(streams, str) else streams)
    )
    for kind in kinds:
        if kind not in wire.KINDS:
            raise unknown("kind", kind, wire.KINDS)
    if wanted := [wire.topic(kind, name) for name in names for kind in kinds]:
        return wanted
    raise Refused("streams and kinds cannot be empty; leave one out to get them all")


def milliseconds(timeout: float | None) -> int | None:
    return None if timeout is None else math.ceil(min(max(0.0, timeout * 1000), 2**31 - 1))


def subscribed(endpoint: str | None, wanted: list[bytes], timeout: float) -> zmq.Socket[bytes]:
    """A socket whose subscriptions the service has seen, so that it misses nothing from now on."""
    with Client(endpoint, timeout) as client:
        info = client.info()
        if len(wanted) >= info["limits"]["subscriptions"]:
            raise Refused(f"{len(wanted):,} topics are too many; leave streams out to get them all")
        publish = _reachable(info["publish"], client.endpoint)
        socket = connected(zmq.SUB, publish, sndhwm=0, rcvhwm=1024)
        try:
            mark = f"~{secrets.token_hex(8)}"  # it sorts last, and so arrives last
            for topic in (*wanted, mark.encode()):
                socket.subscribe(topic)
            deadline = time.monotonic() + timeout
            while not client.info(subscribed=mark)["subscribed"]:
                if time.monotonic() > deadline:
                    raise NoAnswer(
                        f"no answer from {publish}, where {client.endpoint} publishes, in {timeout:g} s"
                    )
                socket.poll(2)
            socket.unsubscribe(mark)
        except BaseException:
            socket.close()
            raise
    return socket


def _reachable(advertised: str, endpoint: str) -> str:
    """A service that listens on all its addresses is reached at the one that we know."""
    everywhere = re.fullmatch(r"tcp://(?:0\.0\.0\.0|\[::\]):(\d+)", advertised)
    if not everywhere:
        return advertised
    host = endpoint.rpartition(":")[0] if endpoint.startswith("tcp://") else "tcp://127.0.0.1"
    return f"{host}:{everywhere[1]}"


class Monitor:
    """Iterates over publications for ever, through restarts of the service. Streams need not exist yet."""

    def __init__(
        self,
        endpoint: str | None = None,
        streams: Iterable[str] | None = None,
        kinds: Iterable[str] | None = None,
        timeout: float = 10.0,
    ) -> None:
        self._socket = subscribed(endpoint, topics(streams, kinds), timeout)

    def receive(self, timeout: float | None = None) -> Message | None:
        """The next message, or None after `timeout` seconds or once it is closed."""
        while not self._socket.closed and (timeout is None or self._socket.poll(milliseconds(timeout))):
            frames = self._socket.recv_multipart()
            if len(frames) == 2:  # Ctrl-C can leave the second half of a message behind
                return read_message(*frames)
        return None

    def close(self) -> None:
        self._socket.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Message:
        message = self.receive()
        if message is None:
            raise StopIteration
        return message

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
