"""What each request does. To add one, give it a class in `wire` and a method here, named for its op."""

import math
from typing import Any

import numpy as np

from livetaps import __version__, wire
from livetaps.errors import Conflict, Expired, Gap, Refused, TooLarge, UnknownStream, shown
from livetaps.filter import Filter
from livetaps.samples import Shapes
from livetaps.server.publisher import MOST_SUBSCRIPTIONS, Publisher
from livetaps.server.pushes import Forms, from_plain
from livetaps.server.replies import Sender
from livetaps.server.service import Reply, Service
from livetaps.server.stream import Stream
from livetaps.server.tasks import Tasks
from livetaps.spec import Spec, keys, resolve
from livetaps.spec.settings import resolve_settings

MOST_STREAMS = 100_000
MOST_GAP = 1 << 24  # samples that the feed may leave out at once

LIMITS = {
    "message_bytes": wire.MOST_MESSAGE,
    "list_bytes": wire.MOST_UNPACKED,
    "taps": keys.MOST_TAPS,
    "columns": keys.MOST_COLUMNS,
    "weights": keys.MOST_WEIGHTS,
    "delay": keys.MOST_DELAY,
    "streams": MOST_STREAMS,
    "subscriptions": MOST_SUBSCRIPTIONS,
    "feed_gap": MOST_GAP,
}


class Operations:
    def __init__(
        self,
        streams: dict[str, Stream],
        tasks: Tasks,
        publisher: Publisher,
        service: Service,
        endpoints: Reply,
    ) -> None:
        self._streams, self._tasks, self._publisher, self._service = streams, tasks, publisher, service
        self._endpoints = endpoints
        self._opening = 0

    async def __call__(self, request: wire.Request, sender: Sender | None) -> Reply | None:
        if isinstance(request, wire.Unreadable):
            raise request.error
        if isinstance(request, wire.Push):
            await self.push(request, sender)
            return None
        if sender is None:
            raise Refused("the feed takes only push")
        reply: Reply = await getattr(self, type(request).__name__.lower())(request)
        return reply

    async def info(self, request: wire.Info) -> Reply:
        reply = {
            "protocol": wire.PROTOCOL,
            "version": __version__,
            "limits": LIMITS,
            "opening": self._opening,
        }
        if request.subscribed is not None:
            reply["subscribed"] = request.subscribed.encode() in self._publisher.prefixes
        return reply | self._endpoints

    async def list(self, _: wire.List) -> Reply:
        summaries = []
        for name in sorted(self._streams):
            if name in self._streams:
                summaries.append(self._streams[name].summary())
            if len(summaries) % 64 == 0:
                await self._tasks.pause()
        return {"streams": summaries}

    async def open(self, request: wire.Open) -> Reply:
        if (request.spec is None) == (request.saved is None):
            raise Refused("open needs a spec, or else a saved filter")
        stream = await self._open(request)
        return {"spec": stream.filter.spec, "count": stream.count, "epoch": stream.epoch}

    async def push(self, push: wire.Push, sender: Sender | None) -> None:
        if push.spec is not None:
            if push.stream not in self._streams:  # a push that is refused must not leave a stream behind
                Forms(Shapes(resolve(push.spec))).read(push)
                _check_gap(push.at or 0, 0, sender)
            opened = await self._open(wire.Open(stream=push.stream, epoch=push.epoch, spec=push.spec))
            opened.spec_in_pushes = push.spec
        stream = self._find(push)
        count = stream.forms.read(push)[2]
        if push.at is not None and push.at < stream.count:
            if push.at + count > stream.count:
                raise Conflict(f"the push straddles the stream's count, {stream.count:,}", count=stream.count)
            raise Expired(f"the samples from {push.at:,} are no longer kept", count=stream.count)
        if push.at is not None and push.at > stream.count:
            _check_gap(push.at, stream.count, sender)
            await self._fill_gap(stream, push.at)
        stream.gather(sender, push)
        await self._service.run(stream)

    async def get(self, request: wire.Get) -> Reply:
        stream = self._find(request)
        reply = {
            "spec": stream.filter.spec,
            "count": stream.count,
            "synced": stream.synced,
            "epoch": stream.epoch,
        }
        return reply | {"stats": stream.stats(), "settings": stream.settings} | stream.weights()

    async def set(self, request: wire.Set) -> Reply:
        stream = self._find(request)
        given: dict[str, Any] = {"mu": request.mu, "frozen": request.frozen}
        dtype = stream.forms.shapes.dtype
        for name, values in (("weights", request.weights), ("offset", request.offset)):
            if isinstance(values, bytes):
                if len(values) % dtype.itemsize:
                    raise Refused(
                        f"{name} has {len(values):,} bytes, which is no whole number of {dtype.name}"
                    )
                given[name] = np.frombuffer(values, dtype)
            elif values is not None:
                given[name] = from_plain(name, values, dtype)
        if request.shape is not None and isinstance(request.weights, bytes):
            if math.prod(request.shape[:8]) != given["weights"].size or len(request.shape) > 8:
                raise Refused(f"shape does not fit the {given['weights'].size:,} weights")
            given["weights"] = given["weights"].reshape(request.shape)
        changes = stream.filter.checked({name: value for name, value in given.items() if value is not None})
        settings = resolve_settings(request.settings, stream.settings)
        if request.at is not None and request.at != stream.count:
            kind = Gap if request.at > stream.count else Conflict
            raise kind(
                f"the change is for sample {request.at:,}, but the count is {stream.count:,}",
                count=stream.count,
            )
        if request.reset:
            stream.filter.reset()
            self._publisher.event(stream.name, "reset", stream.count, "the filter was reset")
        stream.filter.apply(changes)
        stream.settings = settings
        stream.changed()
        self._publisher.changed(stream.name)
        return {"count": stream.count}

    async def flush(self, request: wire.Flush) -> Reply:
        stream = self._find(request)
        return {"count": stream.count, "synced": stream.synced}

    async def delete(self, request: wire.Delete) -> Reply:
        stream = self._find(request)
        self._publisher.event(stream.name, "deleted", stream.count, "the stream was deleted")
        del self._streams[stream.name]
        self._publisher.forget(stream.name)
        return {}

    async def forecast(self, request: wire.Forecast) -> Reply:
        stream = self._find(request)
        values = await self._service.apart(stream, stream.filter.forecast, request.steps)
        return {"count": stream.count} | wire.pack_array("y", values)

    async def save(self, request: wire.Save) -> Reply:
        stream = self._find(request)
        return {"count": stream.count, "saved": await self._service.apart(stream, stream.filter.to_bytes)}

    def _find(self, request: wire.ForStream) -> Stream:
        stream = self._streams.get(wire.check_name(request.stream))
        if stream is None:
            names = [shown(name) for name, _ in zip(self._streams, range(10), strict=False)]
            others = (
                f"there are {', '.join(names)}{', ...' * (len(self._streams) > 10)}"
                if names
                else "none is open"
            )
            raise UnknownStream(f"there is no stream {shown(request.stream)}; {others}")
        if request.epoch not in (None, stream.epoch):
            message = f"stream {shown(stream.name)} was deleted and created anew; open it again"
            raise Conflict(message, count=stream.count, epoch=stream.epoch)
        return stream

    async def _open(self, request: wire.Open) -> Stream:
        name = wire.check_name(request.stream)
        stream = self._find(request) if name in self._streams or request.epoch else None
        settings = resolve_settings(request.settings, stream.settings if stream else None)
        spec = None if request.spec is None else resolve(request.spec)
        if stream and spec in (stream.opened_with, stream.filter.spec):
            stream.settings = settings
            return stream
        if stream and not request.replace:
            raise Conflict(_difference(stream, spec), count=stream.count)
        if not stream and len(self._streams) + self._opening >= MOST_STREAMS:
            raise TooLarge(f"the service has {MOST_STREAMS:,} streams, which is the limit")

        self._opening += 1
        try:
            taps = await self._tasks.in_thread(_make_filter, spec, request.saved)
        finally:
            self._opening -= 1
        if stream:
            taps.take_over(stream.filter, weights=spec is not None)
            stream.adopt(taps, taps.spec)
            stream.settings = settings
        else:
            stream = self._streams[name] = Stream(name, taps, taps.spec, settings)
        self._publisher.event(
            name, "opened", stream.count, f"the stream has a new {taps.spec['algorithm']} filter"
        )
        self._publisher.changed(name)
        return stream

    async def _fill_gap(self, stream: Stream, at: int) -> None:
        forms, message = (
            stream.forms,
            f"{at - stream.count:,} samples never arrived, and are taken as missing",
        )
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


def _make_filter(spec: Spec | None, saved: bytes | None) -> Filter:
    if spec is not None:
        return Filter(**spec)
    try:
        return Filter.from_bytes(saved or b"")
    except Refused as error:
        raise Refused(f"cannot open the saved filter: {error}") from None


def _check_gap(at: int, count: int, sender: Sender | None) -> None:
    if at > count and sender is not None:
        raise Gap(f"the push is at {at:,}, but the stream's count is {count:,}: send from there", count=count)
    if at - count > MOST_GAP:
        raise TooLarge(
            f"the push is {at - count:,} samples beyond the count; the limit for a gap is {MOST_GAP:,}"
        )


def _difference(stream: Stream, spec: Spec | None) -> str:
    old: Any = stream.opened_with
    pairs = [
        f"{key} is {old.get(key)}, not {new}"[:200]
        for key, new in (spec or {}).items()
        if old.get(key) != new
    ]
    how = f" with another spec ({'; '.join(pairs[:4])})" if pairs else ""
    return f"stream {shown(stream.name)} exists{how}; ask to replace it, or use another name"
