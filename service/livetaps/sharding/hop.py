"""One connection from the front to a shard, and what becomes of its requests when the shard is lost."""

import logging
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from itertools import count
from time import monotonic
from typing import Any

import msgspec
import zmq

from livetaps import wire
from livetaps.errors import Interrupted, Moved, Refused, Unavailable
from livetaps.server.replies import MORE, NOW, send_frame
from livetaps.server.sockets import Socket
from livetaps.server.tasks import finished
from livetaps.sharding.reactor import Reactor

log = logging.getLogger("livetaps.server")

PATIENCE = 30.0  # seconds for which a request waits for a shard that is down or silent
AWAY = 3.0  # seconds of silence after which those who ask all the shards go on without this one
HUNG = 5.0  # seconds for which a shard's loop may stand still, before whoever keeps it starts it again
MOST_OWED = 128 << 20  # bytes of requests that one shard has not answered
OVERHEAD = 600  # bytes that a request takes beyond its frame
_PING = 0.25  # seconds
_SWEEP = 0.5  # seconds between looks through all that waits for a shard that is away
_ENDINGS = zmq.EVENT_DISCONNECTED | zmq.EVENT_CLOSED
_REFUSAL = wire.encode({"ok": False})[1:]  # what follows a refusal's first byte
_READS = (wire.Info, wire.List, wire.Figures, wire.Get, wire.History, wire.Forecast, wire.Save, wire.Extract)

Reply = dict[str, Any]
Connect = Callable[[int], Socket]  # makes a socket of that type, with the keys for a shard


class Call(msgspec.Struct, eq=False):
    request: wire.Request  # of a push, only what `glance` gives
    frame: bytes
    on_reply: Callable[[bytes], None]
    since: float
    hasty: bool = False  # it is given up once the shard is away
    doubtful: bool = False  # a shard that is gone may have carried it out


def may_repeat(request: wire.Request) -> bool:
    """Whether carrying it out twice is the same as once."""
    if isinstance(request, wire.Push):
        return request.at is not None or request.input is not None or bool(request.also)
    if isinstance(request, wire.Set | wire.Clone):
        return request.at is not None
    if isinstance(request, wire.Open):
        return not request.replace
    return not isinstance(request, wire.Delete)


async def answer(asked: Future[bytes]) -> Reply:
    reply: Reply = wire.decode(await finished(asked))
    return reply


class Hop:
    """It sends nothing until the shard has said who it is, and has the front's subscriptions."""

    def __init__(self, shard: tuple[int, int], reactor: Reactor, connect: Connect) -> None:
        self._shard, self._reactor, self._connect = shard, reactor, connect
        self._socket: Any = None
        self._tags = count()
        self._unsent: deque[Call] = deque()
        self._sent: dict[bytes, Call] = {}
        self._ping = self._ping_tag = b""
        self._identity: str | None = None
        self._heard = self._pinged = self._sweep_at = 0.0
        self.endpoint: str | None = None
        self.info: Reply = {}  # the shard's latest
        self.greeted = False
        self.away = True
        self.losses = 0  # connections that have ended
        self.owed = 0  # bytes

    def place(self, endpoint: str | None, mark: str) -> None:
        """`mark` is the last of the front's subscriptions there."""
        self._hang_up()
        self.endpoint, self._identity, self.away = endpoint, None, endpoint is None
        self._ping, self._heard = wire.encode(wire.Info(subscribed=mark)), monotonic()
        self.tick(self._heard)

    def call(self, call: Call) -> None:
        if self.away and (call.hasty or self.owed >= MOST_OWED):
            self._refuse(call)
            return
        self.owed += len(call.frame) + OVERHEAD
        if self.greeted and not self.away:
            self._send(call)
        else:
            self._unsent.append(call)

    def ask(self, request: wire.Request, hasty: bool = False) -> Future[bytes]:
        """For the front's own requests. Their order is that of the asking."""
        asked: Future[bytes] = Future()
        self.call(Call(request, wire.encode(request), asked.set_result, monotonic(), hasty))
        return asked

    def post(self, tag: bytes, frame: bytes) -> None:
        self._outbox.put(tag, frame)

    def tick(self, now: float) -> None:
        if self.endpoint and not self._socket:
            self._dial(self.endpoint)
        if self._socket and not self._ping_tag and (not self.greeted or now > self._pinged + _PING):
            self._ping_tag, self._pinged = self._new_tag(), now
            self.post(self._ping_tag, self._ping)
        silent_since = max(self._heard, self._pinged) if self.greeted else self._heard
        if not self.away and now > silent_since + AWAY:
            self.away = True
            log.warning("Shard %d is not answering at %s.", self._shard[0], self.endpoint)
        if self.away and now >= self._sweep_at:
            self._sweep_at = now + _SWEEP
            self._give_up(lambda call: call.hasty or now > max(call.since, self._heard) + PATIENCE)

    def abandon(self) -> None:
        self._give_up(lambda call: True)

    def _dial(self, endpoint: str) -> None:
        self._socket = socket = self._connect(zmq.DEALER)
        socket.reconnect_ivl = -1  # or else what it has queued would go to whoever next has that port
        self._monitor = socket.get_monitor_socket(_ENDINGS, f"inproc://hop-{id(self)}-{self.losses}")
        self._outbox = self._reactor.outbox(self._reactor.watch(socket, self._read), self._transmit)
        self._reactor.watch(self._monitor, self._read_ending)
        socket.connect(endpoint)

    def _hang_up(self) -> None:
        """Nothing more is heard from it. What it had not answered is sent again, where that is safe."""
        if not self._socket:
            return
        self._outbox.messages.clear()
        self._socket.disable_monitor()
        self._reactor.close(self._monitor)
        self._reactor.close(self._socket)
        if self.greeted:
            self._heard = monotonic()
        self._socket, self._ping_tag, self.greeted = None, b"", False
        self.losses += 1
        calls, self._sent = list(self._sent.values()), {}
        for call in calls:
            call.doubtful = not isinstance(call.request, _READS)
        self._unsent.extendleft(reversed(calls))
        # A stream's changes are repeated all or none, since each builds on those before it.
        unsafe = {_stream_of(call) for call in calls if not may_repeat(call.request)}
        self._give_up(lambda call: call.doubtful and _stream_of(call) in unsafe)

    def _new_tag(self) -> bytes:
        return wire.RELAYED + next(self._tags).to_bytes(8)

    def _send(self, call: Call) -> None:
        self._sent[tag := self._new_tag()] = call
        self._outbox.put(tag, call.frame)

    def _transmit(self, tag: bytes, frame: bytes) -> None:
        try:
            send_frame(self._socket, tag, MORE)
            send_frame(self._socket, frame, NOW)
        except zmq.Again:  # the connection has ended, and the monitor's word of that is yet to be read
            return

    def _read(self) -> int:
        frame = self._socket.recv(NOW, False)
        tag, reply = frame.bytes, b""
        while frame.more:
            frame = self._socket.recv(0, False)
            reply = frame.bytes
        if reply.startswith(_REFUSAL, 1) and _ends_it(wire.decode(reply)):
            self._hang_up()
            return 0
        if tag == self._ping_tag:
            self._greet(reply)
        elif call := self._sent.pop(tag, None):
            self._heard = monotonic()
            self.owed -= len(call.frame) + OVERHEAD
            call.on_reply(reply)
        return len(reply)

    def _read_ending(self) -> int:
        self._monitor.recv_multipart(NOW)
        with suppress(zmq.Again):
            while self._socket:
                self._read()
        self._hang_up()
        return 0

    def _greet(self, reply: bytes) -> None:
        info, self._ping_tag = wire.decode(reply), b""
        if info.get("shard") != list(self._shard) or self._identity not in (None, info["identity"]):
            return
        if self.greeted or info["subscribed"]:
            self.info, self._identity, self._heard = info, info["identity"], monotonic()
            self.greeted, self.away = True, False
            while self._unsent:
                self._send(self._unsent.popleft())

    def _give_up(self, hopeless: Callable[[Call], bool]) -> None:
        calls = [self._sent.pop(tag) for tag, call in list(self._sent.items()) if hopeless(call)]
        for call in calls:
            call.doubtful = not isinstance(call.request, _READS)
        if unsent := [call for call in self._unsent if hopeless(call)]:
            self._unsent = deque(call for call in self._unsent if not hopeless(call))
        for call in calls + unsent:
            self.owed -= len(call.frame) + OVERHEAD
            self._refuse(call)

    def _refuse(self, call: Call) -> None:
        error: Refused = Unavailable(f"shard {self._shard[0]} is not answering; send the request again later")
        if call.doubtful:
            error = Interrupted(
                f"shard {self._shard[0]} was lost before it answered, and may have carried this out; "
                "`get` tells the stream's count, and a push with `at` is always safe to send again"
            )
        call.on_reply(encoded(call.request, wire.refusal(error)))


def encoded(request: wire.Request, reply: Reply) -> bytes:
    """A reply that the front has made itself."""
    return wire.encode(reply | {"id": request.id} if request.id else reply)


def _stream_of(call: Call) -> str | None:
    return getattr(call.request, "stream", None)


def _ends_it(refusal: Reply) -> bool:
    """A shard says `moved` to the front only once it is fenced. After `dropped`, replies are missing."""
    return refusal["code"] == Moved.code or "dropped" in refusal
