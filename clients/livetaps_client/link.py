"""A client's connection: it carries a session's frames, dials again when it is lost, and gives up in time."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec
import zmq

from livetaps import wire
from livetaps.errors import Refused, shown
from livetaps.spec.kinds import Number
from livetaps_client.keys import Handshake, Keys, is_refusal
from livetaps_client.session import Call, Reply, Session, read_answer

TICK = 0.02  # seconds that a client waits for a reply before it calls `tick`
_PING = wire.encode({"op": "info"})
_LAST_TRY = 0.25  # seconds
_NOW = int(zmq.DONTWAIT)
_send, _receive = zmq.backend.Socket.send, zmq.backend.Socket.recv  # quicker than through `zmq.Socket`


class NoAnswer(TimeoutError):
    """The service is not there, does not let this client in, or has been silent for the whole timeout."""


def new_socket(kind: int, endpoint: str, keys: Keys, **options: int) -> zmq.Socket[bytes]:
    socket: zmq.Socket[bytes] = zmq.Context.instance().socket(kind)
    wire.keep_alive(socket)
    for name, value in {"linger": 0, "ipv6": "[" in str(endpoint), **keys.options, **options}.items():
        setattr(socket, name, value)
    return socket


def connect(socket: zmq.Socket[bytes], endpoint: str) -> None:
    try:
        socket.connect(endpoint)
    except (zmq.ZMQError, UnicodeError, TypeError):
        socket.close()
        raise Refused(
            f"{shown(endpoint)} is not an endpoint; write it like {wire.DEFAULT_ENDPOINT}"
        ) from None


class Link:
    """Each socket is one connection and never reconnects by itself, so no request can overtake a lost one."""

    def __init__(
        self, endpoint: str | None, timeout: float, keys: Keys, connect_timeout: float | None
    ) -> None:
        self.endpoint = endpoint or os.environ.get("LIVETAPS_ENDPOINT") or wire.DEFAULT_ENDPOINT
        self.set_timeout(timeout)
        if connect_timeout is not None:
            connect_timeout = Number(above=True).check("connect_timeout", connect_timeout)
        self._connect_timeout = connect_timeout  # None once a connection has been made
        self.keys = keys
        self._handshake: Handshake | None = None
        self._failure = 0  # how the last attempt's handshake failed, if it did
        self.session = Session(self.transmit)
        self.before_dialling: Callable[[], None] = lambda: None
        self.silence = 0.0  # seconds of waiting since the last reply, or since the verb began
        self._timed_out = False  # and nothing has been heard since
        self._patience = TICK  # how long a new socket gets to connect
        self._ticked = self._pinged = 0.0
        self._told_of_compiling = False
        self._connect(watched=False)

    def set_timeout(self, timeout: float) -> None:
        self.timeout: float = Number(above=True).check("timeout", timeout)
        self._limit = self.timeout

    @property
    def connected(self) -> bool:
        return bool(self.socket.poll(0, zmq.POLLOUT))

    def transmit(self) -> None:
        unsent = self.session.unsent
        try:
            while unsent:
                _send(self.socket, unsent[0].frame, _NOW)
                self._used = True
                unsent.popleft()
        except zmq.Again:  # there is no connection, since the queue has no limit
            if self._used:
                self.dial()

    def receive(self, flags: int = _NOW) -> Call | bool:
        """Take one reply. Gives its call if that is still wanted, and otherwise whether there was one."""
        try:
            frame = _receive(self.socket, flags)
        except zmq.Again:
            return False
        return self._note(frame)

    def exchange(self, push: Call) -> None:
        """Block until it has its answer. If it is alone and is taken at once, the session need not know."""
        session, sent, frame = self.session, False, None
        if not session.unanswered:
            try:
                _send(self.socket, push.frame, _NOW)
                self._used = sent = True
                answer = read_answer(frame := _receive(self.socket, 0))
                if answer.ok and answer.id == push.id:
                    push.answer, self._timed_out = answer, False
                    return
            except (zmq.Again, msgspec.DecodeError):
                pass
        session.enqueue(push)
        if sent:
            session.unsent.pop()
        if frame is not None:
            self._note(frame)
        self.silence = 0.0
        while push.answer is None:
            self.wait()

    def wait(self) -> None:
        """Block until a reply comes or a tick has passed."""
        self.transmit()
        if self.session.unsent:
            self.socket.poll(int(TICK * 1000), zmq.POLLOUT)
            self.transmit()
        if self.session.unsent or not self.receive(0):
            self.tick()
            self.check_timeout()

    def tick(self) -> None:
        """Nothing came for a while. Look after the connection, and ask a quiet service whether it lives."""
        now = time.monotonic()
        # Time in which this process did not run, or did not listen, is not the service's silence.
        self.silence += min(now - self._ticked, 10 * TICK if self.silence else TICK)
        self._ticked = now
        if not self.connected:
            if self._used or now > self._dialled + self._patience:
                self._patience = TICK if self._used else min(1.3 * self._patience, 1.0)
                self.dial()
        elif min(self.silence, now - self._pinged) > min(self.timeout / 4, 1):
            self._pinged, self._used = now, True
            with suppress(zmq.Again):
                _send(self.socket, _PING, _NOW)

    def check_timeout(self) -> None:
        self._note_connection()
        limit = min(self._limit, self._connect_timeout or self._limit)
        if self.silence > limit or is_refusal(self._failure):
            self.silence, self._timed_out, self._patience = 0.0, True, TICK
            failure = self._failure
            self.dial()  # so that what timed out cannot be delivered later
            self._failure = 0
            if failure:
                raise NoAnswer(f"{self.endpoint} does not let this client in: {self.keys.advice(failure)}")
            waited = min(self.timeout, self._connect_timeout or self.timeout)
            raise NoAnswer(
                f"no answer from {self.endpoint} in {waited:g} s; is `livetaps serve` running there?"
            )

    def hurry(self) -> None:
        """Before closing: a service that has had its whole timeout does not get another."""
        if self._timed_out:
            self._limit = min(self.timeout, _LAST_TRY)

    def dial(self) -> None:
        """Start again on a new connection."""
        self.before_dialling()
        self._note_connection()
        self.close()
        self._connect(watched=not self._used)
        self.session.start_over()

    def close(self) -> None:
        self._end_handshake()
        self.socket.close()

    def _note_connection(self) -> None:
        if self._used:
            self._end_handshake()
            self._connect_timeout, self._failure = None, 0

    def _end_handshake(self) -> None:
        handshake, self._handshake = self._handshake, None
        if handshake:
            self._failure = handshake.end()

    def _connect(self, watched: bool) -> None:
        """A handshake is watched only after an attempt that came to nothing, since that takes two sockets."""
        self.socket = new_socket(
            zmq.DEALER,
            self.endpoint,
            self.keys,
            immediate=1,
            reconnect_ivl=-1,
            sndhwm=0,
            rcvhwm=0,
            rcvtimeo=int(TICK * 1000),
        )
        self._handshake = Handshake(self.socket) if watched else None
        connect(self.socket, self.endpoint)
        self._dialled, self._used = time.monotonic(), False

    def _note(self, frame: bytes) -> Call | bool:
        self.silence, self._timed_out = 0.0, False
        if self._handshake:
            self._note_connection()
        try:
            return self.session.receive(frame) or self._unasked(wire.decode(frame))
        except msgspec.DecodeError:
            raise Refused(f"what answers at {self.endpoint} is not a livetaps service") from None

    def _unasked(self, reply: Reply) -> bool:
        if "dropped" in reply:
            self.dial()
        elif reply.get("opening") and not self._told_of_compiling:
            self._told_of_compiling = True
            logging.getLogger("livetaps.compiler").info(
                "The service is compiling a filter, which it does only once."
            )
        return True
