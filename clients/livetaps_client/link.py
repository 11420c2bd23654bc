"""A client's link to a service: it carries a session's frames, dials again, and gives up in time."""

import logging
import os
import time
from collections.abc import Callable, Iterator

import msgspec
import zmq

from livetaps import wire
from livetaps.errors import Refused
from livetaps.spec.kinds import Number
from livetaps_client.connection import IN, NOW, OUT, TICK, Connection, longer, poll, receive, send
from livetaps_client.keys import Keys, is_refusal
from livetaps_client.routes import Routes
from livetaps_client.session import Astray, Call, Reply, Session, read_answer

_LAST_TRY = 0.25  # seconds
_PING_SECONDS = 0.5
_MOST_PATIENCE = 1.0  # seconds between tries at a port


class NoAnswer(TimeoutError):
    """The service is not there, does not let this client in, or has been silent for the whole timeout."""


class Link:
    """The `front` is whatever answers at the endpoint, be it a single server. Only its silence times out."""

    def __init__(
        self, endpoint: str | None, timeout: float, keys: Keys, connect_timeout: float | None
    ) -> None:
        self.endpoint = endpoint or os.environ.get("LIVETAPS_ENDPOINT") or wire.DEFAULT_ENDPOINT
        self.set_timeout(timeout)
        if connect_timeout is not None:
            connect_timeout = Number(above=True).check("connect_timeout", connect_timeout)
        self._connect_timeout = connect_timeout  # None once a connection has been made
        self.keys = keys
        self._failure = 0  # how the last attempt's handshake failed, if it did
        self.session = Session(self.transmit)
        self.before_closing: Callable[[Connection], None] = lambda connection: None
        self.silence = 0.0  # seconds of waiting since the last reply, or since the verb began
        self._timed_out = False  # and nothing has been heard since
        self._patience = TICK  # how long a new socket gets to connect
        self._ticked = 0.0
        self._told_of_compiling = False
        self._connect(watched=False)

    def set_timeout(self, timeout: float) -> None:
        self.timeout: float = Number(above=True).check("timeout", timeout)
        self._limit = self.timeout

    @property
    def connected(self) -> bool:
        return any(connection.connected for connection in self.routes.connections)

    @property
    def can_transmit(self) -> bool:
        for connection in self.routes.connections:
            if connection.has_more and connection.connected:
                return True
        return bool(self.session.unsent)

    def transmit(self) -> None:
        session, routes = self.session, self.routes
        unsent = session.unsent
        while unsent:
            routes.assign(unsent.popleft())
        for connection in routes.connections:
            if (connection.unsent or connection.ping_due) and not connection.transmit(session.unanswered):
                self._lose(connection)
                return

    def replies(self, signalled: Connection | None = None) -> Iterator[Call]:
        """Take all that have come. Gives the calls that they answer."""
        for connection in self.routes.connections:
            if connection.calls or connection.pinging or connection is signalled:
                while not connection.closed and connection.readable:
                    yield from self._note_all(connection, receive(connection.socket, NOW))

    def exchange(self, push: Call) -> None:
        """Block until it has its answer. If it is alone and is taken at once, the session need not know."""
        session, frame = self.session, None
        connection = self.routes.by_slot[push.slot]
        if connection.direct and not session.unanswered:
            try:
                send(connection.socket, push.frame, NOW)
                push.sent = 1
                answer = read_answer(frame := receive(connection.socket, 0))
                if answer.ok and answer.id == push.id:
                    push.answer, self._timed_out = answer, False
                    return
            except (zmq.Again, msgspec.DecodeError):
                pass
        session.enqueue(push)
        if push.sent:
            connection.calls[push.id] = session.unsent.pop()
        if frame is not None:
            self._note_all(connection, frame)
        self.silence = 0.0
        while push.answer is None:
            self.wait()

    def wait(self) -> None:
        """Block until something happens or a tick has passed."""
        self.transmit()
        if self.session.unsent:  # a connection was lost just now
            self.transmit()
        busy = [each for each in self.routes.connections if each.calls or each.pinging] or [self._front]
        if len(busy) == 1 and not busy[0].has_more:
            stirred = self._receive(busy[0], 0)
        else:
            wanted = [(each.socket, IN | OUT if each.has_more else IN) for each in busy]
            events = dict(poll(wanted, int(TICK * 1000)))
            stirred = bool(events)
            for each in busy:
                if events.get(each.socket, 0) & IN and not each.closed:
                    self._receive(each, NOW)
        # One shard's replies must not hide another's silence.
        if not stirred or (self.session.shards and time.monotonic() > self._ticked + TICK):
            self.tick()
            self.check_timeout()

    def tick(self) -> None:
        """Look after the connections, and ask a quiet service whether it lives."""
        now, front = time.monotonic(), self._front
        elapsed, self._ticked = now - self._ticked, now
        self.routes.tick(elapsed, self.timeout)
        if not front.calls:
            return
        self.silence = longer(self.silence, elapsed)
        if not front.connected:
            if front.used or (now > front.dialled + self._patience and not front.shaking_hands):
                self._patience = TICK if front.used else min(1.3 * self._patience, _MOST_PATIENCE)
                self.dial()
        elif min(self.silence, now - front.pinged) > min(self.timeout / 4, _PING_SECONDS):
            front.ping()

    def check_timeout(self) -> None:
        self._note_connection()
        limit = min(self._limit, self._connect_timeout or self._limit)
        if self.silence > limit or is_refusal(self._failure):
            self.silence, self._timed_out, self._patience = 0.0, True, TICK
            failure, stalled = self._failure, self.routes.stalled
            self.dial()  # so that what timed out cannot be delivered later
            self._failure = 0
            if failure:
                raise NoAnswer(f"{self.endpoint} does not let this client in: {self.keys.advice(failure)}")
            waited = min(self.timeout, self._connect_timeout or self.timeout)
            cause = "a shard is down: see its log" if stalled else "is `livetaps serve` running there?"
            raise NoAnswer(f"no answer from {self.endpoint} in {waited:g} s; {cause}")

    def hurry(self) -> None:
        """Before closing: a service that has had its whole timeout does not get another."""
        if self._timed_out:
            self._limit = min(self.timeout, _LAST_TRY)

    def dial(self) -> None:
        """Start again on a new connection."""
        self._note_connection()
        self._end_handshake()
        self.close()
        self._connect(watched=not self._front.used)
        self.session.start_over()

    def close(self) -> None:
        self.routes.close()

    def _lose(self, connection: Connection) -> None:
        if connection is self._front:
            self.dial()
        else:
            self.routes.leave(connection)

    def _note_connection(self) -> None:
        if self._front.used:
            self._end_handshake()
            self._connect_timeout, self._failure = None, 0

    def _end_handshake(self) -> None:
        if (failure := self._front.end_handshake()) is not None:
            self._failure = failure

    def _connect(self, watched: bool) -> None:
        """A handshake is watched only after an attempt that came to nothing, since that takes two sockets."""
        self._front, self._greeted = Connection(self.endpoint, self.keys, watched), False
        self.routes = Routes(self._front, self.keys, self.session, lambda old: self.before_closing(old))

    def _receive(self, connection: Connection, flags: int) -> bool:
        try:
            frame = receive(connection.socket, flags)
        except zmq.Again:
            return False
        self._note_all(connection, frame)
        return True

    def _note_all(self, connection: Connection, frame: bytes) -> list[Call]:
        """Gives the calls that it answers, if they are still wanted."""
        return [
            call
            for reply in wire.unbundled(frame)
            if not connection.closed and (call := self._note(connection, reply))
        ]

    def _note(self, connection: Connection, frame: bytes) -> Call | None:
        if not self._greeted:
            self._greeted = True
            self._note_connection()
        try:
            answer = read_answer(frame)
            connection.calls.pop(answer.id, None)
            call = self.session.receive(answer, frame)
            reply = None if call else wire.decode(frame)
        except Astray:
            self._lose(connection)
            return None
        except msgspec.DecodeError:
            if connection is self._front:
                raise Refused(f"what answers at {self.endpoint} is not a livetaps service") from None
            self.routes.leave(connection)
            return None
        if self.session.shards:
            self.routes.heard(connection)
        if reply is not None:
            self._unasked(connection, reply)
        if answer.id or not self.routes.stalled:
            self._timed_out = False
            if connection is self._front:
                self.silence = 0.0
        return call

    def _unasked(self, connection: Connection, reply: Reply) -> None:
        if "dropped" in reply:
            self._lose(connection)
        elif not reply.get("id"):
            connection.pinging = connection.ping_due
            if reply["ok"] or connection is not self._front:
                self.routes.learn(connection, reply)
            if reply.get("opening") and not self._told_of_compiling:
                self._told_of_compiling = True
                logging.getLogger("livetaps.compiler").info(
                    "The service is compiling a filter, which it does only once."
                )
