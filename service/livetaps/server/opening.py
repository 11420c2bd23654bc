"""The requests that make and end streams: open, repair and delete."""

import hashlib
from contextlib import suppress
from functools import partial
from typing import Any

from livetaps import saved, wire
from livetaps.errors import Conflict, Damaged, Refused, shown
from livetaps.filter import Filter
from livetaps.filter.memory import memory_of
from livetaps.server import recovery
from livetaps.server.catalog import Catalog
from livetaps.server.publisher import Publisher
from livetaps.server.service import Reply, Service
from livetaps.server.stream import Stream
from livetaps.server.tasks import Tasks, finished
from livetaps.spec import Spec, resolve
from livetaps.spec.settings import resolve_settings


class Opening:
    def __init__(self, catalog: Catalog, tasks: Tasks, publisher: Publisher, service: Service) -> None:
        self._catalog, self._tasks, self._publisher, self._service = catalog, tasks, publisher, service
        self.under_way = 0  # filters being made, which may mean compiling

    async def open(self, request: wire.Open) -> Reply:
        if (request.spec is None) == (request.saved is None):
            raise Refused("open needs a spec, or else a saved filter")
        return opened(await self.stream_for(request))

    async def stream_for(self, request: wire.Open) -> Stream:
        catalog = self._catalog
        stream = await (catalog.find(request) if request.epoch else catalog.lookup(request.stream))
        settings = resolve_settings(request.settings, stream.settings if stream else None)
        if request.saved is None:
            spec = origin = resolve(request.spec or {})
        else:
            spec, origin = await self._tasks.in_thread(read_saved, request.saved)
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
                    return await self.create(Stream(request.stream, taps, origin, settings))
                await self._service.joining.make_way(stream, spec, settings)
                await self._service.apart(
                    stream, stream.replace, taps, origin, settings, request.saved is None
                )
                return await self._announce(stream)
        finally:
            self.under_way -= 1

    async def repair(self, request: wire.Repair) -> Reply:
        catalog, name = self._catalog, request.stream
        try:
            return {"repaired": False} | opened(await catalog.find(request))
        except Damaged:
            pass
        stream = await self._tasks.in_thread(recovery.repair, catalog.store, catalog.store.find(name))
        if not catalog.admit(name, stream) or stream is None:
            return {"repaired": True, "count": None}
        await self._service.on_disk(stream)
        self._publisher.event(name, "repaired", stream.count, "the stream went back to its last good sample")
        return {"repaired": True} | opened(stream)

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

    async def create(self, stream: Stream) -> Stream:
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


def opened(stream: Stream) -> Reply:
    reply = {"spec": stream.filter.spec, "count": stream.count, "epoch": stream.epoch}
    return reply | {"settings": stream.settings} if stream.join else reply


def read_saved(data: bytes) -> tuple[Spec, Spec]:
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
