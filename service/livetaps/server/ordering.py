"""Pushes that do not simply follow on: they open their stream, repeat samples, leave a gap or reboot."""

import math

import numpy as np
from msgspec.structs import replace

from livetaps import wire
from livetaps.errors import Conflict, Diverged, Gap, Refused, TooLarge, shown
from livetaps.samples import Shapes
from livetaps.server.catalog import Catalog
from livetaps.server.numbering import Leap, Numbering, Run
from livetaps.server.opening import Opening
from livetaps.server.publisher import Publisher
from livetaps.server.pushes import Forms
from livetaps.server.recording import Recordings
from livetaps.server.replies import Sender
from livetaps.server.service import Reply, Service
from livetaps.server.stream import Stream
from livetaps.server.tasks import Tasks
from livetaps.spec import resolve
from livetaps.timing import WITNESSES, Clock, read_times, spread

# Samples that the feed may leave out, counting each member of a bank.
MOST_GAP = 1 << 17  # on the word of one push
_MOST_BORNE_OUT = 1 << 20  # on that of several. A longer gap is not filled in
_BREAK = 2  # missing samples stand for it, which keeps the filter from learning across it
_LATE = 16  # pushes by which one may be out of order


class Ordering:
    def __init__(
        self,
        catalog: Catalog,
        opening: Opening,
        recordings: Recordings,
        tasks: Tasks,
        publisher: Publisher,
        service: Service,
    ) -> None:
        self._catalog, self._opening, self._recordings = catalog, opening, recordings
        self._tasks, self._publisher, self._service = tasks, publisher, service

    async def push(self, push: wire.Push, sender: Sender | None) -> Reply | None:
        """None if the push was run, which answers it."""
        if push.spec is not None:
            if not await self._catalog.lookup(push.stream):
                _check_first(push, sender)
            opened = await self._opening.stream_for(
                wire.Open(stream=push.stream, epoch=push.epoch, spec=push.spec)
            )
            opened.spec_in_pushes = push.spec
        stream = await self._catalog.find(push)
        if stream.join or push.input is not None:
            return await self._service.joining.push(stream, push)
        at = push.at
        if push.boot is not None or at not in (None, stream.count):
            at = await self._place(stream, push, sender)
            if at < stream.count:
                return await self._repeat(stream, push, at)
            push = replace(push, at=at, boot=None)
        stream.gather(sender, push)
        await self._service.run(stream)
        return None

    async def _place(self, stream: Stream, push: wire.Push, sender: Sender | None) -> int:
        """The index of the push's first sample, once any reboot or gap before it has been dealt with."""
        numbering, count, at = stream.numbering, stream.count, push.at or 0
        samples, rebooted = stream.forms.read(push)[2], push.boot is not None and numbering.is_new(push.boot)
        if rebooted:
            index = count + at
        elif push.boot is not None:
            index = numbering.index_of(push.boot, push.at, samples, count)
        else:
            index = at if sender else numbering.on_the_feed(at, count)
        if index < count:
            if sender or not _never_left(stream, push, samples):
                return index
            await self._renumber(stream, numbering.with_run(Run(push.boot, at, count)))
            message = f"the sender is back at {at:,}, so its leap was a mistake; the stream carries on"
            self._publisher.event(stream.name, "jumped", count, message)
            return count

        gap, due = index - count, at - (index - count)
        t = _judge(stream, push, sender, samples, gap)
        if rebooted:
            await self._renumber(stream, numbering.with_run(Run(push.boot, 0, count)))
            if count:
                message = f"the sender has a new boot, {shown(push.boot)}; the stream carries on"
                self._publisher.event(stream.name, "reboot", count, message, t)
        if gap:
            filled = gap if gap <= _MOST_BORNE_OUT // math.prod(stream.forms.shapes.members) else _BREAK
            await self._fill_gap(stream, gap, count + filled)
            if filled < gap or gap > _LATE * samples:
                leap = Leap(due, at, stream.count + samples)
                moved = stream.numbering.with_run(Run(push.boot, at, stream.count), leap)
                await self._renumber(stream, moved if filled < gap else replace(stream.numbering, leap=leap))
        push.sure = True
        return stream.count

    async def _renumber(self, stream: Stream, numbering: Numbering) -> None:
        await self._service.apart(stream, stream.renumber, numbering)

    async def _repeat(self, stream: Stream, push: wire.Push, at: int) -> Reply:
        x, d, count, form = stream.forms.read(push)
        position = f"the stream's count is {stream.count:,}. Is another program writing to it?"
        if at + count > stream.count:
            if stream.stats()["stopped"]:
                await self._refuse_as_before(stream, at, count, x, d)
            raise Conflict(
                f"the push covers samples {at:,} to {at + count:,}, but {position}", count=stream.count
            )
        results = await self._tasks.in_thread(self._recordings.repeat, stream, at, count, x, d)
        if results is None:
            stream.writer = stream.writer or 0
            raise Conflict(f"other samples were pushed at {at:,}, and {position}", count=stream.count)
        if at + count == stream.count:
            stream.writer = push.writer
        if self._service.sync_always:
            await self._service.on_disk(stream)
        reply: Reply = {"at": at, "count": stream.count, "synced": stream.synced}
        if push.results:
            stream.forms.add_results(reply, push, form, *results)
        return reply

    async def _refuse_as_before(self, stream: Stream, at: int, count: int, x: bytes, d: bytes) -> None:
        """If this is the push at which the filter stopped, its sender may never have heard."""
        taken = stream.count - at
        x, d = (data[: len(data) // count * taken] for data in (x, d))
        if results := await self._tasks.in_thread(self._recordings.repeat, stream, at, taken, x, d):
            message = f"the filter diverged at sample {stream.count:,} and has stopped"
            raise Diverged(message, count=stream.count, at=at, y=results[0], e=results[1])

    async def _fill_gap(self, stream: Stream, gap: int, at: int) -> None:
        forms = stream.forms
        message = f"{gap:,} samples never arrived, and are taken as missing"
        if stream.count + gap > at:
            message += f"; they are too many to fill in, so {at - stream.count} stand for them"
        self._publisher.event(stream.name, "gap", stream.count, message)
        while count := min(at - stream.count, max(1, forms.most // 64)):
            x, d = (
                np.full(count * size // forms.shapes.dtype.itemsize, np.nan, forms.shapes.dtype).tobytes()
                or None
                for size in (forms.x_bytes, forms.d_bytes)
            )
            before = stream.count
            stream.gather(None, wire.Push(stream=stream.name, x=x, d=d))
            await self._service.run(stream)
            if stream.count == before:
                raise Gap(f"the samples from {before:,} to {at:,} could not be filled in", count=before)


def _check_first(push: wire.Push, sender: Sender | None) -> None:
    """A push that is refused must not leave a stream behind, unless a next one may bear it out."""
    spec = resolve(push.spec or {})
    samples = Forms(Shapes(spec)).read(push)[2]
    if push.t is not None and samples:
        Clock().admit(read_times(push.t, samples, spec["rate"]), samples, spec["rate"], push.sure)
    if push.at and sender:
        raise _gap(push, push.at, 0)


def _judge(stream: Stream, push: wire.Push, sender: Sender | None, samples: int, gap: int) -> float | None:
    """Refuse a wild index or time, or give the push's first time. It is a witness for both either way."""
    refusal: Refused | None = None
    most = MOST_GAP // math.prod(stream.forms.shapes.members)
    if gap and sender:
        refusal = _gap(push, gap, stream.count)
    elif gap > most and not _borne_out(stream, push, samples):
        refusal = TooLarge(
            f"the push is {gap:,} samples beyond the count; the limit for a gap is {most:,}, "
            f"until {WITNESSES} pushes in a row agree on it"
        )
    first, timeline = None, stream.timeline
    if push.t is not None and samples:
        t = read_times(push.t, samples, timeline.rate)
        first = float(spread(t, 1, None)[0])
        try:
            if not push.sure:
                timeline.clock.judge(t, samples, timeline.rate, gap)
        except Refused as wild:
            refusal = refusal or wild
    if refusal:
        raise refusal
    return first


def _gap(push: wire.Push, gap: int, count: int) -> Gap:
    at = push.at or 0
    if push.boot is None:
        return Gap(
            f"the push is at {at:,}, but the stream's count is {count:,}: send from there", count=count
        )
    message = f"the push is at {at:,}, but boot {shown(push.boot)} is at {at - gap:,}: send from there"
    return Gap(message, count=count, next=at - gap)


def _borne_out(stream: Stream, push: wire.Push, samples: int) -> bool:
    """Whether enough pushes have gone on from one another, with nothing taken in between."""
    count, end, witnesses = stream.doubt
    at = push.at or 0
    if count != stream.count or abs(at - end) > _LATE * samples:
        stream.doubt = (stream.count, at + samples, 1)
    elif at >= end:
        stream.doubt = (count, at + samples, witnesses + 1)
    return stream.doubt[2] >= WITNESSES


def _never_left(stream: Stream, push: wire.Push, samples: int) -> bool:
    """Whether a push from among those that a leap gave up shows that the leap was wild."""
    leap, runs, at = stream.numbering.leap, stream.numbering.runs, push.at or 0
    if leap is None or not leap.start <= at < leap.stop or (runs and runs[-1].boot != push.boot):
        return False
    alone = leap.count == stream.count and at - leap.start < (leap.stop - leap.start) // 2
    return alone or _borne_out(stream, push, samples)
