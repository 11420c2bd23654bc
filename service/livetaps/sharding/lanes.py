"""Keeps each client's replies in order within a stream, whichever shard, or the front itself, makes them."""

from collections import deque
from collections.abc import Callable
from functools import partial

from msgspec import Struct

from livetaps import wire
from livetaps.server.replies import Sender
from livetaps.sharding.hop import OVERHEAD

# A shard has one budget for all its replies to the front, which one client must not be able to spend.
_MOST_BULKY = 2  # unanswered in one lane
_BULKY = frozenset((wire.Get, wire.History, wire.Save, wire.Forecast, wire.List, wire.Clone, wire.Extract))

Done = Callable[[bytes], None]
Serve = Callable[[wire.Request, bytes, float, Done], None]  # with the request's frame, and when it arrived


class _Turn(Struct):
    sender: Sender
    bulky: bool
    reply: bytes | None = None


class _Lane(Struct):
    key: tuple[bytes, str | None]
    begun: deque[_Turn]
    waiting: deque[tuple[Sender, wire.Request, bytes, float]] | None = None  # behind bulky ones
    bulky: int = 0
    moving: bool = False


class Lanes:
    def __init__(self, serve: Serve, send: Callable[[Sender, bytes], None]) -> None:
        self._serve, self._send = serve, send
        self.busy: dict[tuple[bytes, str | None], _Lane] = {}
        self.size = 0  # bytes of the requests and the replies that wait for their turn

    def add(self, sender: Sender, request: wire.Request, frame: bytes, now: float) -> None:
        key = sender[0], "/" if type(request) is wire.List else getattr(request, "stream", None)
        if (lane := self.busy.get(key)) is None:
            lane = self.busy[key] = _Lane(key, deque())
        if lane.bulky < _MOST_BULKY:
            self._begin(lane, sender, request, frame, now)
        else:
            lane.waiting = lane.waiting or deque()
            lane.waiting.append((sender, request, frame, now))
            self.size += len(frame) + OVERHEAD

    def _begin(self, lane: _Lane, sender: Sender, request: wire.Request, frame: bytes, since: float) -> None:
        lane.begun.append(turn := _Turn(sender, type(request) in _BULKY))
        lane.bulky += turn.bulky
        self._serve(request, frame, since, partial(self._done, lane, turn))

    def _done(self, lane: _Lane, turn: _Turn, reply: bytes) -> None:
        turn.reply, begun = reply, lane.begun
        self.size += len(reply) + OVERHEAD
        while begun and (ready := begun[0].reply) is not None:
            turn = begun.popleft()
            self._send(turn.sender, ready)
            self.size -= len(ready) + OVERHEAD
            lane.bulky -= turn.bulky
        if lane.moving:
            return
        lane.moving = True  # a request may be answered before `serve` returns
        while lane.waiting and lane.bulky < _MOST_BULKY:
            sender, request, frame, since = lane.waiting.popleft()
            self.size -= len(frame) + OVERHEAD
            self._begin(lane, sender, request, frame, since)
        lane.moving = False
        if not begun:
            del self.busy[lane.key]
