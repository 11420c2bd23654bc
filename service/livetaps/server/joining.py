"""Pushes to streams that have `join`. Each is only judged and put by, so that many can be run at once.

The arrivals are journalled first. What they let through then goes the way of any push, so history, repeats
and clones need know nothing of joining.
"""

import math
import time
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace

from livetaps import wire
from livetaps.errors import Diverged, Refused, shown
from livetaps.joining.rows import DRAIN
from livetaps.joining.state import JoinState, layout_of
from livetaps.samples import Array
from livetaps.server.arrivals import add_push
from livetaps.server.joined_feed import JoinedFeed
from livetaps.server.publisher import Publisher
from livetaps.server.replies import Sender
from livetaps.server.stream import Stream
from livetaps.server.tasks import Tasks, finished
from livetaps.spec import Spec
from livetaps.spec.settings import Settings
from livetaps.store.records import ARRIVALS
from livetaps.timing import spread

if TYPE_CHECKING:
    from livetaps.server.service import Reply, Service

_ROW_WORK = 100  # multiply-adds that a row counts for, in what a journal would take to replay
_NO_ROWS = np.empty(0)
_REPORTS = {"late": 1.0, "gap": 10.0}  # the least seconds between two of a stream's events

Owed = tuple[Sender | None, wire.Push, int, int, Refused | None]  # with its rows in the inbox, or its refusal
Results = tuple[Array, Array, Array]  # y, e and t


class Joining:
    def __init__(self, service: "Service", tasks: Tasks, publisher: Publisher) -> None:
        self._service, self._tasks, self._publisher = service, tasks, publisher
        self.pending: dict[Stream, None] = {}  # those with pushes in this turn
        self._feed = JoinedFeed(tasks, self._write, service.attend)
        self._owed: dict[Stream, list[Owed]] = {}

    def take(self, stream: Stream, sender: Sender | None, push: wire.Push) -> bool:
        """Put a push by. False if it must first go the way of those that open their stream."""
        if (push.epoch is not None and push.epoch != stream.epoch) or (
            push.spec is not None and push.spec != stream.spec_in_pushes
        ):
            return False
        if self._service.tally:
            self._service.tally.served("push", time.monotonic())
        join: Any = stream.join
        inbox, refusal = join.inbox, None
        first = inbox.size
        try:
            add_push(inbox, push, stream.forms)
        except Refused as error:
            refusal = error
        if sender is not None or refusal:
            self._owed.setdefault(stream, []).append((sender, push, first, inbox.size, refusal))
        self.pending[stream] = None
        return True

    def end_turn(self) -> None:
        """Run what somebody waits for. The feed's pushes need only be journalled."""
        service, pending, fed = self._service, self.pending, []
        self.pending = {}
        for stream in pending:
            if stream in self._owed or service.sync_always:
                service.attend(stream)
            else:
                fed.append(stream)
        if fed:
            self._feed.add(fed)

    async def catch_up(self, stream: Stream) -> None:
        """Run and answer what was put by, from the task that has the stream's lane."""
        owed = self._owed.pop(stream, [])
        self.pending.pop(stream, None)
        behind = self._feed.discard(stream)
        if not (stream.join and (owed or behind or stream.join.inbox.size)):
            return
        try:
            replies = await self._run(stream, stream.join, owed)
        except Exception as error:
            for sender, push, _, _, refusal in owed or [(None, wire.Push(stream=stream.name), 0, 0, None)]:
                self._service.refuse(sender, push, refusal or error)
            return
        for (sender, push, _, _, refusal), reply in zip(owed, replies, strict=True):
            if refusal:
                self._service.refuse(sender, push, refusal)
            else:
                self._service.reply(sender, push, {"ok": True} | reply)

    async def push(self, stream: Stream, push: wire.Push) -> "Reply":
        """One that had to wait its turn."""
        join = _join_of(stream)
        add_push(join.inbox, push, stream.forms)
        return (await self._run(stream, join, [((), push, 0, join.inbox.size, None)]))[0]

    async def drain(self, stream: Stream) -> None:
        """Let all that waits go through."""
        if join := stream.join:
            join.inbox.add_rows(join.inbox.layout.orders(DRAIN))
            await self._run(stream, join, [])

    async def make_way(self, stream: Stream, spec: Spec, settings: Settings) -> None:
        """Before a change that would lose what waits."""
        layout = layout_of(spec, settings)
        if stream.join and not (layout and layout.form == stream.join.joiner.layout.form):
            with suppress(Diverged):  # replacing the filter is the cure for that
                await self.drain(stream)

    async def resume(self, stream: Stream) -> None:
        """A crash may have come between journalling arrivals and running what they let through."""
        if stream.join and stream.join.joiner.ahead():
            with suppress(Refused):  # the next push tries again, and is told
                await self._let_through(stream, stream.join, None)

    def spread(self, sender: Sender | None, push: wire.Push, size: int) -> None:
        """A push with `also` takes its turn in each of its streams. It is answered when all have."""
        service = self._service
        try:
            names = wire.streams_of(push)
            for name in names:
                service.share.check(name)
        except Refused as error:
            service.handle(sender, wire.Unreadable(id=push.id, stream=push.stream, error=error), 0)
            return
        copies = [replace(push, stream=name, also=None, epoch=None, results=False) for name in names]
        copies[0] = replace(push, also=None)
        if sender is None:
            for copy in copies:
                if (stream := service.streams.get(copy.stream)) and stream.join:
                    service.handle(None, copy, size)
                else:
                    service.in_lane(copy.stream, partial(self._push_unanswered, copy), size)
        else:
            # The others are in their lanes before this waits for them, so no two can wait for each other.
            others = {c.stream: service.in_lane(c.stream, partial(self._push_named, c)) for c in copies[1:]}
            service.in_lane(push.stream, partial(self._answer_all, sender, copies[0], others), size, sender)

    async def _push_named(self, push: wire.Push) -> "Reply":
        if push.spec is not None:
            raise Refused("a push with also cannot open its streams; open them first, and leave out spec")
        return await self.push(await self._service.find(push), push)

    async def _push_unanswered(self, push: wire.Push) -> None:
        try:
            await self._push_named(push)
        except Exception as error:
            self._service.refuse(None, push, error)

    async def _answer_all(self, sender: Sender, push: wire.Push, others: dict[str, Future["Reply"]]) -> None:
        also = {}
        for name, future in others.items():
            try:
                also[name] = {"ok": True} | await finished(future)
            except Exception as error:
                also[name] = wire.refusal(self._service.as_refusal(error))
        try:
            self._service.reply(sender, push, {"ok": True, "also": also} | await self._push_named(push))
        except Exception as error:
            self._service.reply(sender, push, wire.refusal(self._service.as_refusal(error)) | {"also": also})

    def _write(self, stream: Stream) -> None:
        """Journal the feed's pushes, and leave them for a later run if that can wait."""
        join = _join_of(stream)
        if stream.journal.due or join.joiner.full:
            self._service.attend(stream)
            return
        try:
            join.joiner.queue(self._journal(stream, join))
        except Exception as error:
            self._service.refuse(None, wire.Push(stream=stream.name), error)

    def _journal(self, stream: Stream, join: JoinState) -> bytes:
        """Gives the inbox's rows. If the disk refuses them, they are as if never seen."""
        if not (count := join.inbox.size):
            return b""
        record = join.record()
        try:
            stream.journal.append(ARRIVALS, stream.count, 0, record, work=count * _ROW_WORK)
        except Exception:
            join.rewind()
            raise
        while join.inbox.news:
            event, message = join.inbox.news.pop(0)
            self._publisher.event(stream.name, event, stream.count, message)
        return join.commit(record)

    async def _run(self, stream: Stream, join: JoinState, owed: list[Owed]) -> list["Reply"]:
        service, since = self._service, stream.count
        if not join.told:
            join.told = {event: (-math.inf, counts) for event, counts in _counts(join).items()}
        try:
            await self._let_through(stream, join, None)  # or else rows would pile up behind a stopped filter
            if join.inbox.size and stream.journal.due:
                await service.apart(stream, stream.snapshot)
        except Exception:
            join.rewind()
            raise
        start, before = stream.count, _NO_ROWS
        results: list[Results] | None = [] if any(push.results for _, push, *_ in owed) else None
        if rows := self._journal(stream, join):
            before = join.joiner.put(join.inbox.as_rows(rows))
            await self._let_through(stream, join, results)
        stream.known_stats = None
        self._report(stream, join, since)
        if service.sync_always:
            await service.on_disk(stream)
        return _replies(stream, owed, [*before.tolist(), stream.count], start, results) if owed else []

    async def _let_through(self, stream: Stream, join: JoinState, results: list[Results] | None) -> None:
        joiner, more = join.joiner, False
        while block := joiner.ahead():
            if more:
                await self._tasks.pause()
            x, d = block.x.tobytes() or None, block.d.tobytes() or None
            stream.gather(None, wire.Push(stream=stream.name, x=x, d=d, t=block.t, sure=True))
            outcome = await self._service.run(stream)
            joiner.passed(stream.count)
            if isinstance(outcome, Exception):
                raise outcome
            y, e, diverged = outcome
            if diverged:
                raise diverged
            if results is not None:
                results.append((y, e, spread(block.t, len(block.d), joiner.layout.rate)))
            more = True

    def _report(self, stream: Stream, join: JoinState, at: int) -> None:
        for event, counts in _counts(join).items():
            since, told = join.told[event]
            if counts != told and (now := time.monotonic()) >= since + _REPORTS[event]:
                join.told[event], layout = (now, counts), join.joiner.layout
                news = zip(layout.names, counts, told, strict=True)
                who = " and ".join(f"{new - old:,.0f} of {name}" for name, new, old in news if new > old)
                what = "came too late to be joined" if event == "late" else "went through as missing"
                self._publisher.event(
                    stream.name, event, at, f"samples {what}: {who} (the wait is {layout.wait:g} s)"
                )


def _counts(join: JoinState) -> dict[str, list[float]]:
    late, _, missing = join.joiner.tallies()
    return {"late": late, "gap": missing}


def _join_of(stream: Stream) -> JoinState:
    if stream.join is None:
        raise Refused(
            f"input and also are for streams with join in their settings, and {shown(stream.name)} has none"
        )
    return stream.join


def _replies(
    stream: Stream, owed: list[Owed], before: list[float], start: int, results: list[Results] | None
) -> list["Reply"]:
    """Each push gets the samples that it let through."""
    forms, replies = stream.forms, []
    y, e, t = (b"".join(arrays[n].tobytes() for arrays in results or ()) for n in range(3))
    for _, push, first, end, _ in owed:
        at, count = int(before[first]), int(before[end])
        reply: Reply = {"at": at, "count": count, "synced": min(stream.synced, count)}
        if push.results:
            low, high = (at - start) * forms.y_bytes, (count - start) * forms.y_bytes
            form = None if bytes in (type(push.x), type(push.d)) else (count - at, *forms.shapes.y_row)
            forms.add_results(reply, push, form, y[low:high], e[low:high])
            times = memoryview(t).cast("d")[at - start : count - start]
            reply["t"] = times.tobytes() if form is None else times.tolist()
        replies.append(reply)
    return replies
