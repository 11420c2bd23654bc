"""The other ends of GNU Radio's ZeroMQ blocks. Its sinks bind and its sources connect."""

from contextlib import suppress

import zmq
from zmq.utils.monitor import recv_monitor_message

from livetaps import wire
from livetaps.errors import Refused, shown
from livetaps.listening import listen
from livetaps_client.bridges.patience import GLANCE, Stopping, log
from livetaps_client.monitor import milliseconds

BATCH = 1 << 20  # bytes that are taken at once, if that many are waiting
_JOINING = 0.5  # seconds for a flowgraph's SUB source to connect, once its sink is there
_LINGER = 1.0  # seconds for the last results to leave


def _socket(context: zmq.Context[zmq.Socket[bytes]], kind: int, endpoint: str) -> zmq.Socket[bytes]:
    socket = context.socket(kind)
    wire.keep_alive(socket)
    socket.linger, socket.ipv6 = 0, "[" in endpoint
    return socket


class Inlet:
    """From a PUB or PUSH sink, whenever its flowgraph runs."""

    def __init__(
        self, context: zmq.Context[zmq.Socket[bytes]], endpoint: str, pushed: bool, key: str | None
    ) -> None:
        self._endpoint, self._pushed = endpoint, pushed
        self._key, self._chosen = None if key is None else key.encode(), key is not None
        self._socket = _socket(context, zmq.PULL if pushed else zmq.SUB, endpoint)
        if not pushed:
            self._socket.subscribe(b"")  # a wrong key would otherwise be mere silence
        self._changes = self._socket.get_monitor_socket(
            zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
        )
        self._poller = zmq.Poller()
        for socket in (self._socket, self._changes):
            self._poller.register(socket, zmq.POLLIN)
        self._key_seen = False
        self.connections = 0
        try:
            self._socket.connect(endpoint)
        except (zmq.ZMQError, UnicodeError):
            raise Refused(
                f"--from {shown(endpoint)} is not an endpoint; write it like tcp://127.0.0.1:5555"
            ) from None

    def receive(self) -> list[bytes]:
        """The messages that are waiting, or that come within a glance."""
        if self._changes in dict(self._poller.poll(milliseconds(GLANCE))):
            self._note(recv_monitor_message(self._changes)["event"])
        messages, size = [], 0
        with suppress(zmq.Again):
            while size < BATCH:
                *keys, data = self._socket.recv_multipart(zmq.DONTWAIT)
                size += len(data) + 1000  # tiny messages fill a batch too
                if self._wanted(b"".join(keys)):
                    messages.append(data)
        return messages

    def _wanted(self, key: bytes) -> bool:
        if self._key is None:
            self._key = key
        if key == self._key:
            self._key_seen = True
            return True
        found = f"the key {shown(key.decode(errors='replace'))}" if key else "no key"
        if not self._chosen:
            raise Refused(f"messages with several keys come from {self._endpoint}; choose one with --key")
        if not self._key_seen:
            log.warning("ignoring a message with %s, since --key is %s", found, shown(self._key.decode()))
        return False

    def _note(self, event: int) -> None:
        if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            self.connections += 1
            log.info("connected to the flowgraph")
        elif self.connections:
            log.info("the flowgraph has gone; waiting for it to come back")
        else:
            kind, other = ("PUSH", "pub") if self._pushed else ("PUB", "push")
            raise Refused(
                f"what is at {self._endpoint} is not a ZMQ {kind} Sink; for a {other.upper()} Sink, "
                f"give --socket {other}"
            )


class Outlet:
    """To SUB sources, which miss what they are too slow for, or to a PULL source, which is waited for."""

    def __init__(
        self, context: zmq.Context[zmq.Socket[bytes]], endpoint: str, pushed: bool, key: str | None
    ) -> None:
        self._pushed, self._key = pushed, [key.encode()] if key else []
        self._socket = _socket(context, zmq.PUSH if pushed else zmq.XPUB, endpoint)
        self._socket.linger = int(_LINGER * 1000)
        self._subscribed = False
        listen(self._socket, endpoint)
        self.endpoint = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)

    def await_source(self) -> None:
        """A new flowgraph's sink can be a moment ahead of its source, which would miss the first results."""
        while not self._pushed and self._socket.poll(0 if self._subscribed else milliseconds(_JOINING)):
            self._subscribed = self._socket.recv().startswith(b"\x01")

    def send(self, data: bytes, stopping: Stopping) -> None:
        glances = 0
        while self._pushed and not self._socket.poll(milliseconds(GLANCE), zmq.POLLOUT):
            if stopping():
                return
            if (glances := glances + 1) == round(1 / GLANCE):
                log.warning("waiting for a ZMQ PULL Source to take the results from %s", self.endpoint)
        self._socket.send_multipart([*self._key, data])
