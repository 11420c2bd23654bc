"""One shard's part of the feed. Senders cannot send again, so each message is kept until it is on disk.

Messages go by the shard's requests socket, so that a `flush` behind them vouches for them. After a loss, all
that was kept is sent again. Pushes without `at` would then be doubled, so each gets a `serial`, which its
stream journals with the samples. The successor tells the last that it has, and only later ones go again.
"""

import secrets
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from livetaps import wire
from livetaps.errors import Interrupted, Unavailable
from livetaps.server.tasks import Tasks
from livetaps.sharding.hop import Hop, Reply, answer, may_repeat

MOST_KEPT = 64 << 20  # bytes for one shard. Beyond it the feed is not read, which slows its senders
_OVERHEAD = 250  # bytes that a message takes beyond its frame
_ROUND, _PER_STREAM = 1.0, 0.002  # seconds from one flush of the fed streams to the next: the greater
_read_fields = msgspec.msgpack.Decoder(dict[str, msgspec.Raw]).decode


class _Message(NamedTuple):
    frame: bytes
    streams: list[str]
    serial: int  # 0 if it may be repeated


class Feeding:
    def __init__(self, hop: Hop, tasks: Tasks) -> None:
        self._hop, self._tasks = hop, tasks
        self._unsent: deque[_Message] = deque()
        self._sent: deque[_Message] = deque()
        self._unflushed: set[str] = set()
        self._serial = secrets.randbits(61)  # the last. It starts far from those of any earlier front
        self._losses = hop.losses  # those that have been made good
        self._working = False
        self._flushed_at = 0.0
        self.size = 0

    def __len__(self) -> int:
        return len(self._unsent) + len(self._sent)

    def add(self, request: wire.Push | wire.Learn, frame: bytes) -> None:
        serial = 0
        if not may_repeat(request):
            self._serial = serial = self._serial + 1
            frame = _with_serial(frame, serial)
        self._unsent.append(_Message(frame, getattr(request, "also", None) or [request.stream], serial))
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
            self._sent.append(message := unsent.popleft())
            self._unflushed.update(message.streams)
            hop.post(wire.FED, message.frame)

    async def _flush(self) -> None:
        covered, names, self._unflushed = len(self._sent), self._unflushed, set()
        if await self._flush_each(names) is None:
            self._unflushed |= names
            return
        for _ in range(covered):
            self.size -= len(self._sent.popleft().frame) + _OVERHEAD

    async def _recover(self) -> None:
        losses = self._hop.losses
        replies = await self._flush_each({message.streams[0] for message in self._sent if message.serial})
        if replies is None:
            return
        for message in reversed(self._sent):
            frame, streams, serial = message
            if serial and serial <= replies[streams[0]].get("serial", 0) <= self._serial:
                self.size -= len(frame) + _OVERHEAD
            else:
                self._unsent.appendleft(message)
        self._sent, self._unflushed, self._losses = deque(), set(), losses
        self._send_on()

    async def _flush_each(self, names: Iterable[str]) -> dict[str, Reply] | None:
        """None unless all the answers are from the connection that the messages went by."""
        losses, self._working = self._hop.losses, True
        asked = {name: self._hop.ask(wire.Flush(stream=name)) for name in names}
        replies = {name: await answer(each) for name, each in asked.items()}
        self._working = False
        unanswered = any(r.get("code") in (Unavailable.code, Interrupted.code) for r in replies.values())
        return None if unanswered or losses != self._hop.losses else replies


def _with_serial(frame: bytes, serial: int) -> bytes:
    try:
        return wire.encode(_read_fields(frame) | {"serial": serial})
    except UnicodeDecodeError:  # in a key, for which the shard will refuse it
        return frame
