"""Clones: within one server, or from shard to shard as an `extract` at one and an `implant` at the other."""

from collections.abc import Awaitable, Callable
from copy import copy
from functools import partial
from typing import Any

import msgspec

from livetaps import wire
from livetaps.errors import Conflict, Gap, Refused, TooLarge, shown
from livetaps.filter import Filter
from livetaps.filter.memory import memory_of
from livetaps.server import recording
from livetaps.server.catalog import Catalog
from livetaps.server.numbering import Numbering
from livetaps.server.opening import Opening, opened, read_saved
from livetaps.server.service import Reply, Service
from livetaps.server.stream import Stream
from livetaps.server.tasks import Tasks, finished
from livetaps.server.timeline import Timeline
from livetaps.spec.settings import Settings, resolve_settings

Moment = tuple[Filter, Settings, Timeline, Numbering]  # what a clone starts from


class _Past(msgspec.Struct):
    """A moment on its way between shards."""

    epoch: str
    at: int
    saved: bytes
    settings: dict[str, Any]
    timeline: Timeline
    numbering: Numbering


class Cloning:
    def __init__(self, catalog: Catalog, opening: Opening, tasks: Tasks, service: Service) -> None:
        self._catalog, self._opening, self._tasks, self._service = catalog, opening, tasks, service
        self._sources: set[str] = set()  # those whose lanes are waiting for their targets'

    async def clone(self, request: wire.Clone) -> Reply:
        source, name = await self._catalog.find(request), wire.check_name(request.to)
        self._catalog.share.check(name)
        at = _place_in(source, request.at)
        if name == source.name or name in self._sources:  # two lanes must never wait for each other
            raise _taken(name)
        moment = partial(self._moment, source, at)
        create = partial(self._create, name, source.epoch, at, source.memory, moment)
        self._sources.add(source.name)
        try:
            return await finished(self._service.in_lane(name, create))
        finally:
            self._sources.remove(source.name)

    async def extract(self, request: wire.Extract) -> Reply:
        source = await self._catalog.find(request)
        at = _place_in(source, request.at)
        taps, settings, timeline, numbering = await self._moment(source, at)
        saved = await self._tasks.in_thread(taps.to_bytes)
        past = wire.encode(_Past(source.epoch, at, saved, settings, timeline, numbering))
        if len(past) > wire.MOST_PAST:
            raise TooLarge(
                f"the filter takes {len(past):,} bytes, and at most {wire.MOST_PAST:,} can go to another "
                "shard; clone it to a name of the same shard"
            )
        return {"past": past}

    async def implant(self, request: wire.Implant) -> Reply:
        try:
            past = msgspec.msgpack.decode(request.past, type=_Past)
        except (msgspec.MsgspecError, RecursionError, ValueError):
            raise Refused("past must be what extract gave") from None
        spec, _ = await self._tasks.in_thread(read_saved, past.saved)

        async def moment() -> Moment:
            taps = await self._tasks.in_thread(Filter.from_bytes, past.saved)
            return taps, resolve_settings(past.settings), past.timeline, past.numbering

        return await self._create(request.stream, past.epoch, past.at, memory_of(spec), moment)

    async def _moment(self, source: Stream, at: int) -> Moment:
        if at == source.count:
            taps = await self._service.apart(source, copy, source.filter)
            return taps, source.settings, source.timeline.cloned(at), source.numbering
        past = await self._tasks.in_thread(recording.as_it_was, source, at)
        return past.filter, past.label["settings"], past.timeline.cloned(at), past.numbering

    async def _create(
        self, name: str, epoch: str, at: int, memory: int, moment: Callable[[], Awaitable[Moment]]
    ) -> Reply:
        """From the task that has the new name's lane."""
        origin = {"clone": [epoch, at]}
        if existing := await self._catalog.lookup(name):
            if existing.opened_with != origin:
                raise _taken(name)
            await self._service.on_disk(existing)
            return opened(existing)  # the request was repeated
        with self._catalog.room_for(memory, new=True):
            taps, settings, timeline, numbering = await moment()
            stream = Stream(name, taps, origin, settings)
            stream.timeline, stream.numbering = timeline, numbering
            return opened(await self._opening.create(stream))


def _place_in(source: Stream, at: int | None) -> int:
    if at is not None and at > source.count:
        raise Gap(
            f"cannot clone at sample {at:,}: the stream's count is {source.count:,}", count=source.count
        )
    return source.count if at is None else at


def _taken(name: str) -> Conflict:
    return Conflict(f"stream {shown(name)} exists; delete it, or clone to another name")
