"""A client's connection: it carries a session's frames, dials again when it is lost, and gives up in time."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress

import zmq

from livetaps import wire
from livetaps.errors import Refused, shown
from livetaps.spec.kinds import Number
from livetaps_client.session import Session

TICK = 0.02  # seconds that a client waits for a reply before it calls `tick`
_PING = wire.encode({"op": "info"})
_NOW = int(zmq.DONTWAIT)
_send, _receive = zmq.backend.Socket.send, zmq.backend.Socket.recv  # quicker than through `zmq.Socket`


class NoAnswer(TimeoutError):
    """The service is not there, or has been silent for the whole timeout."""


def connected(kind: int, endpoint: str, **options: int) -> zmq.Socket[bytes]:
    socket: zmq.Socket[bytes] = zmq.Context.instance().socket(kind)
    wire.keep_alive(socket)
    for name, value in {"linger": 0, "ipv6": "[" in endpoint, **options}.items():
        setattr(socket, name, value)
    try:
        socket.connect(endpoint)
    except (zmq.ZMQError, UnicodeError):
        socket.close()
        raise Refused(
            f"{shown(endpoint)} is not an endpoint; write it like {wire.DEFAULT_ENDPOINT}"
        ) from None
    return socket


class Link:
    """Each socket is one connection and never reconnects by itself, so no request can overtake a lost one."""

    socket: zmq.Socket[bytes]

    def __init__(self, endpoint: str | None, timeout: float) -> None:
        self.endpoint = endpoint or os.environ.get("LIVETAPS_ENDPOINT") or wire.DEFAULT_ENDPOINT
        self.timeout = Number(above=True).check("timeout", timeout)
        self.session = Session(self.transmit)
        self._patience = TICK  # how long a new socket gets to connect
        self._silent_since: float | None = None
        self._pinged = 0.0
        self._told_of_compiling = False
        self.before_dialling: Callable[[], None] = lambda: None
        self._dial()

    @property
    def connected(self) -> bool:
        return bool(self.socket.poll(0, zmq.POLLOUT))

    def transmit(self) -> None:
        unsent = self.session.unsent
        try:
            while unsent:
                _send(self.socket, unsent[0].frame, _NOW)
                unsent.popleft()
                self._used = True
        except zmq.Again:  # there is no connection, since the queue has no limit
            if self._used:
                self._dial()

    def receive(self, wait: bool) -> bool:
        """Take one reply, waiting a tick for it if asked to."""
        try:
            frame = _receive(self.socket, 0 if wait else _NOW)
        except zmq.Again:
            return False
        self._silent_since, self._patience = None, TICK
        reply = self.session.receive(frame)
        if "id" not in reply and reply.get("opening") and not self._told_of_compiling:
            self._told_of_compiling = True
            logging.getLogger("livetaps.compiler").info(
                "The service is compiling a filter, which it does only once."
            )
        return True

    def wait(self) -> None:
        """Block until a reply comes or a tick has passed."""
        self.transmit()
        if self.session.unsent:
            self.socket.poll(int(TICK * 1000), zmq.POLLOUT)
            self.transmit()
        if self.session.unsent or not self.receive(True):
            self.tick()
            self.check_timeout()

    def tick(self) -> None:
        """Nothing came for a while. Look after the connection, and ask a quiet service whether it lives."""
        now = time.monotonic()
        if self._silent_since is None:
            self._silent_since = now
        if not self.connected:
            if self._used or now > self._dialled + self._patience:
                self._patience = min(1.3 * self._patience, 1.0)
                self._dial()
        elif self.session.unanswered and now > max(self._silent_since, self._pinged) + min(
            self.timeout / 4, 1
        ):
            self._pinged, self._used = now, True
            with suppress(zmq.Again):
                _send(self.socket, _PING, _NOW)

    def check_timeout(self) -> None:
        if self._silent_since is not None and time.monotonic() > self._silent_since + self.timeout:
            self._silent_since = None
            self._dial()  # so that what timed out cannot be delivered later
            raise NoAnswer(
                f"no answer from {self.endpoint} in {self.timeout:g} s; is `livetaps serve` running there?"
            )

    def begin(self) -> None:
        """A verb starts, and gets the whole timeout."""
        self._silent_since = None

    def _dial(self) -> None:
        if hasattr(self, "socket"):
            self.before_dialling()
            self.socket.close()
        self.socket = connected(
            zmq.DEALER,
            self.endpoint,
            immediate=1,
            reconnect_ivl=-1,
            sndhwm=0,
            rcvhwm=0,
            rcvtimeo=int(TICK * 1000),
        )
        self._dialled, self._used = time.monotonic(), False
        self.session.start_over()
