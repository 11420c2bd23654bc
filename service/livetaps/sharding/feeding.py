"""One shard's part of the feed. Senders cannot send again, so each message is kept until it is on disk.

Messages go by the shard's requests socket, so that a `flush` behind them vouches for them. After a loss, all
that was kept is sent again, but for the pushes without `at` that the stream shows it has dealt with.
"""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from livetaps import wire
from livetaps.errors import Interrupted, Refused, Unavailable
from livetaps.samples import Shapes
from livetaps.server.pushes import Forms
from livetaps.server.tasks import Tasks
from livetaps.sharding.hop import Hop, Reply, answer, may_repeat
from livetaps.timing import read_times, spread

MOST_KEPT = 64 << 20  # bytes for one shard. Beyond it the feed is not read, which slows its senders
_OVERHEAD = 250  # bytes that a message takes beyond its frame
_ROUND, _PER_STREAM = 1.0, 0.002  # seconds from one flush of the fed streams to the next: the greater


class _Message(NamedTuple):
    frame: bytes
    streams: list[str]
    appends: bool  # taking it twice would double its samples


class Feeding:
    def __init__(self, hop: Hop, tasks: Tasks) -> None:
        self._hop, self._tasks = hop, tasks
        self._unsent: deque[_Message] = deque()
        self._sent: deque[_Message] = deque()
        self._unflushed: set[str] = set()
        self._counts: dict[str, int] = {}  # each stream's, before the first of `_sent` that appends to it
        self._losses = hop.losses  # those that have been made good
        self._counting = self._working = False
        self._flushed_at = 0.0
        self.size = 0

    def __len__(self) -> int:
        return len(self._unsent) + len(self._sent)

    def add(self, request: wire.Push | wire.Learn, frame: bytes) -> None:
        streams = getattr(request, "also", None) or [request.stream]
        self._unsent.append(_Message(frame, streams, not may_repeat(request)))
        self.size += len(frame) + _OVERHEAD
        self._send_on()

    def tick(self, now: float, hurry: bool) -> None:
        if self._working or not self._hop.greeted:
            return
        due = self._flushed_at + max(_ROUND, _PER_STREAM * len(self._unflushed))
        if self._losses != self._hop.losses:
            self._tasks.start(self._recover())
        elif now > due or (self._sent and (hurry or self.size > MOST_KEPT // 4)):
            self._flushed_at = now
            self._tasks.start(self._flush())
        self._send_on()

    def _send_on(self) -> None:
        hop, unsent = self._hop, self._unsent
        while unsent and hop.greeted and self._losses == hop.losses:
            frame, streams, appends = unsent[0]
            if appends and streams[0] not in self._counts:
                if not self._counting:
                    self._tasks.start(self._count())
                return
            hop.post(wire.FED, frame)
            self._sent.append(unsent.popleft())
            self._unflushed.update(streams)

    async def _count(self) -> None:
        self._counting = True
        counts = await self._counts_on_disk(_appended_to(self._unsent) - self._counts.keys())
        self._counting = False
        if counts is not None:
            self._counts |= counts
            self._send_on()

    async def _flush(self) -> None:
        covered, names, self._unflushed, self._working = len(self._sent), self._unflushed, set(), True
        counts = await self._counts_on_disk(names)
        self._working = False
        if counts is None:
            self._unflushed |= names
            return
        for _ in range(covered):
            self.size -= len(self._sent.popleft().frame) + _OVERHEAD
        self._counts = {name: n for name, n in self._counts.items() if name in self._unflushed} | counts

    async def _recover(self) -> None:
        losses, names, self._working = self._hop.losses, _appended_to(self._sent), True
        counts = await self._counts_on_disk(names)
        streams = await self._ask_each(wire.Get, names)
        self._working = False
        if counts is None or streams is None or losses != self._hop.losses:
            return
        appended: dict[str, list[bytes]] = {name: [] for name in names}
        for message in self._sent:
            if message.appends:
                appended[message.streams[0]].append(message.frame)
        done = {  # a joined stream tells repeats by their times
            name: _dealt_with(appended[name], counts[name] - self._counts[name], stream)
            for name, stream in streams.items()
            if stream["ok"] and not stream["settings"].get("join")
        }
        again = []
        for message in self._sent:
            if message.appends and done.get(name := message.streams[0]):
                done[name] -= 1
                self.size -= len(message.frame) + _OVERHEAD
            else:
                again.append(message)
        self._unsent.extendleft(reversed(again))
        self._sent, self._unflushed, self._counts, self._losses = deque(), set(), counts, losses
        self._send_on()

    async def _counts_on_disk(self, names: Iterable[str]) -> dict[str, int] | None:
        """Zero for a stream that is refused, as its messages are."""
        replies = await self._ask_each(wire.Flush, names)
        return None if replies is None else {name: reply.get("count", 0) for name, reply in replies.items()}

    async def _ask_each(self, op: type[wire.ForStream], names: Iterable[str]) -> dict[str, Reply] | None:
        """None unless all the answers are from the connection that the messages went by."""
        losses, asked = self._hop.losses, {name: self._hop.ask(op(stream=name)) for name in names}
        replies = {name: await answer(each) for name, each in asked.items()}
        unanswered = any(r.get("code") in (Unavailable.code, Interrupted.code) for r in replies.values())
        return None if unanswered or losses != self._hop.losses else replies


def _appended_to(messages: Iterable[_Message]) -> set[str]:
    return {message.streams[0] for message in messages if message.appends}


def _dealt_with(frames: list[bytes], gained: int, stream: Reply) -> int:
    """How many of its messages a stream took or refused, if it gained so many samples by them.

    Adding up their samples stops short if one was refused for a wild time, which only the shard can judge.
    The stream's last time then shows which was the last that it took.
    """
    forms, done = Forms(Shapes(stream["spec"])), 0
    for number, frame in enumerate(frames, 1):
        if gained <= 0 and not done:
            break
        samples, t = _extent(frame, forms, stream)
        if gained > 0:
            gained, done = gained - samples, number
        if gained <= 0 and samples:
            if t is None:
                break
            if t == stream.get("t"):
                return number
    return done


def _extent(frame: bytes, forms: Forms, stream: Reply) -> tuple[int, float | None]:
    """Its samples and the last one's time. There are none in a message that is sure to be refused."""
    push, rate = wire.read_request(frame, len(frame)), stream["spec"]["rate"]
    if not isinstance(push, wire.Push) or push.epoch not in (None, stream["epoch"]):
        return 0, None
    try:
        samples = forms.read(push)[2]
        if push.t is None or not samples:
            return samples, None
        return samples, float(spread(read_times(push.t, samples, rate), samples, rate)[-1])
    except Refused:
        return 0, None
