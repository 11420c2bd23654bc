"""The requests that make and end streams: open, clone, repair and delete."""

import hashlib
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any

from livetaps import saved, wire
from livetaps.errors import Conflict, Damaged, Gap, Refused, shown
from livetaps.filter import Filter
from livetaps.filter.memory import memory_of
from livetaps.server import recording, recovery
from livetaps.server.catalog import Catalog
from livetaps.server.publisher import Publisher
from livetaps.server.replay import Replay
from livetaps.server.service import Reply, Service
from livetaps.server.stream import Stream
from livetaps.server.tasks import Tasks, finished
from livetaps.spec import Spec, resolve
from livetaps.spec.settings import Settings, resolve_settings


class Opening:
    def __init__(self, catalog: Catalog, tasks: Tasks, publisher: Publisher, service: Service) -> None:
        self._catalog, self._tasks, self._publisher, self._service = catalog, tasks, publisher, service
        self.under_way = 0  # filters being made, which may mean compiling
        self._cloning: set[str] = set()  # sources whose lanes are waiting for their targets'

    async def open(self, request: wire.Open) -> Reply:
        if (request.spec is None) == (request.saved is None):
            raise Refused("open needs a spec, or else a saved filter")
        return _opened(await self.stream_for(request))

    async def stream_for(self, request: wire.Open) -> Stream:
        catalog = self._catalog
        stream = await (catalog.find(request) if request.epoch else catalog.lookup(request.stream))
        settings = resolve_settings(request.settings, stream.settings if stream else None)
        if request.saved is None:
            spec = origin = resolve(request.spec or {})
        else:
            spec, origin = await self._tasks.in_thread(_read_saved, request.saved)
        if stream and _resumes(stream, request, origin):
            if settings != stream.settings:
                await self._service.joining.make_way(stream, stream.filter.spec, settings)
                await self._service.apart(stream, stream.change, {"settings": settings})
                self._publisher.tell(stream)
                self._publisher.revised(stream)
            await self._service.on_disk(stream)
            return stream
        if stream and not request.replace:
            raise Conflict(_difference(stream, spec), count=stream.count)

        self.under_way += 1
        try:
            with catalog.room_for(memory_of(spec), new=stream is None):
                make = partial(Filter.from_bytes, request.saved) if request.saved else partial(Filter, **spec)
                taps = await self._tasks.in_thread(make)
                if taps.alerts and "alerts" not in (request.settings or {}):  # they were saved with it
                    settings = settings | {"alerts": taps.alerts}
                if stream is None:
                    return await self._create(request.stream, taps, origin, settings)
                await self._service.joining.make_way(stream, spec, settings)
                await self._service.apart(
                    stream, stream.replace, taps, origin, settings, request.saved is None
                )
                return await self._announce(stream)
        finally:
            self.under_way -= 1

    async def clone(self, request: wire.Clone) -> Reply:
        source, name = await self._catalog.find(request), wire.check_name(request.to)
        at = source.count if request.at is None else request.at
        if at > source.count:
            raise Gap(
                f"cannot clone at sample {at:,}: the stream's count is {source.count:,}", count=source.count
            )
        origin = {"clone": [source.epoch, at]}
        taken = Conflict(f"stream {shown(name)} exists; delete it, or clone to another name")

        async def create() -> Stream:
            if existing := await self._catalog.lookup(name):
                if existing.opened_with != origin:
                    raise taken
                await self._service.on_disk(existing)
                return existing  # the request was repeated
            with self._catalog.room_for(source.memory, new=True):
                if at == source.count:
                    taps, settings = await self._service.apart(source, copy, source.filter), source.settings
                    past: Stream | Replay = source
                else:
                    past = await self._tasks.in_thread(recording.as_it_was, source, at)
                    taps, settings = past.filter, past.label["settings"]
                return await self._create(name, taps, origin, settings, past)

        if name == source.name or name in self._cloning:  # two lanes must never wait for each other
            raise taken
        self._cloning.add(source.name)
        try:
            return _opened(await finished(self._service.in_lane(name, create)))
        finally:
            self._cloning.remove(source.name)

    async def repair(self, request: wire.Repair) -> Reply:
        catalog, name = self._catalog, request.stream
        try:
            return {"repaired": False} | _opened(await catalog.find(request))
        except Damaged:
            pass
        stream = await self._tasks.in_thread(recovery.repair, catalog.store, catalog.store.find(name))
        if not catalog.admit(name, stream) or stream is None:
            return {"repaired": True, "count": None}
        await self._service.on_disk(stream)
        self._publisher.event(name, "repaired", stream.count, "the stream went back to its last good sample")
        return {"repaired": True} | _opened(stream)

    async def delete(self, request: wire.Delete) -> Reply:
        catalog, name, count = self._catalog, request.stream, 0
        with suppress(Damaged):
            count = (await catalog.find(request)).count
        journal = catalog.store.find(name)
        assert journal is not None
        try:
            await finished(catalog.store.delete(journal))
        finally:
            if not journal.chapters:
                self._publisher.event(name, "deleted", count, "the stream was deleted")
                catalog.admit(name, None)
        return {}

    async def _create(
        self, name: str, taps: Filter, origin: Spec, settings: Settings, past: Stream | Replay | None = None
    ) -> Stream:
        stream = Stream(name, taps, origin, settings)
        if past:
            stream.timeline = past.timeline.cloned(stream.count)
            stream.numbering = past.numbering
        await self._tasks.in_thread(stream.create_in, self._catalog.store)
        return await self._announce(stream)

    async def _announce(self, stream: Stream) -> Stream:
        self._catalog.admit(stream.name, stream)
        message = f"the stream has a new {stream.filter.spec['algorithm']} filter"
        self._publisher.event(stream.name, "opened", stream.count, message)
        await self._service.on_disk(stream)
        return stream


def _resumes(stream: Stream, request: wire.Open, origin: Spec) -> bool:
    """A replacing spec is recorded even if sets have led to it, so that later sets outlive its repeats."""
    if request.replace:
        return request.saved is None and origin == stream.opened_with
    return origin == stream.opened_with or origin == stream.filter.spec


def _opened(stream: Stream) -> Reply:
    reply = {"spec": stream.filter.spec, "count": stream.count, "epoch": stream.epoch}
    return reply | {"settings": stream.settings} if stream.join else reply


def _read_saved(data: bytes) -> tuple[Spec, Spec]:
    """Its spec, and what identifies it when the request is repeated."""
    try:
        contents = saved.unpack(data)
        spec = resolve(contents.get("spec", {}) if isinstance(contents, dict) else {})
    except Refused as error:
        raise type(error)(f"cannot open the saved filter: {error}") from None
    return spec, {"saved": hashlib.sha256(data).hexdigest()}


def _difference(stream: Stream, spec: Spec) -> str:
    old: Any = stream.opened_with if "algorithm" in stream.opened_with else stream.filter.spec
    pairs = [f"{key} is {old.get(key)}, not {new}"[:200] for key, new in spec.items() if old.get(key) != new]
    how = f" with another spec ({'; '.join(pairs[:4])})" if pairs else ""
    return f"stream {shown(stream.name)} exists{how}; ask to replace it, or use another name"
