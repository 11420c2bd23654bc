"""Pushes that do not simply follow on: those that open their stream, repeat samples, or leave a gap."""

import math

import numpy as np

from livetaps import wire
from livetaps.errors import Conflict, Diverged, Gap, TooLarge
from livetaps.samples import Shapes
from livetaps.server.catalog import Catalog
from livetaps.server.opening import Opening
from livetaps.server.publisher import Publisher
from livetaps.server.pushes import Forms
from livetaps.server.recording import Recordings
from livetaps.server.replies import Sender
from livetaps.server.service import Reply, Service
from livetaps.server.stream import Stream
from livetaps.server.tasks import Tasks
from livetaps.spec import resolve

MOST_GAP = 1 << 24  # samples that the feed may leave out at once, counting each member of a bank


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
            # A push that is refused must not leave a stream behind.
            if not await self._catalog.lookup(push.stream):
                forms = Forms(Shapes(resolve(push.spec)))
                forms.read(push)
                _check_gap(push.at or 0, 0, sender, forms)
            opened = await self._opening.stream_for(
                wire.Open(stream=push.stream, epoch=push.epoch, spec=push.spec)
            )
            opened.spec_in_pushes = push.spec
        stream = await self._catalog.find(push)
        if push.at is not None and push.at < stream.count:
            return await self._repeat(stream, push, push.at)
        if push.at is not None and push.at > stream.count:
            stream.forms.read(push)
            _check_gap(push.at, stream.count, sender, stream.forms)
            await self._fill_gap(stream, push.at)
        stream.gather(sender, push)
        await self._service.run(stream)
        return None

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

    async def _fill_gap(self, stream: Stream, at: int) -> None:
        forms = stream.forms
        message = f"{at - stream.count:,} samples never arrived, and are taken as missing"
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


def _check_gap(at: int, count: int, sender: Sender | None, forms: Forms) -> None:
    if at > count and sender is not None:
        raise Gap(f"the push is at {at:,}, but the stream's count is {count:,}: send from there", count=count)
    if at - count > (most := MOST_GAP // math.prod(forms.shapes.members)):
        raise TooLarge(
            f"the push is {at - count:,} samples beyond the count; the limit for a gap is {most:,}"
        )
