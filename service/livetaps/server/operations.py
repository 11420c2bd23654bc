"""What each request does. To add one, give it a class in `wire`, and a line in the table here."""

import math
from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np

from livetaps import __version__, wire
from livetaps.errors import Conflict, Gap, Refused
from livetaps.members import checked_members, named
from livetaps.server import recording, timetable
from livetaps.server.catalog import Catalog
from livetaps.server.cloning import Cloning
from livetaps.server.figures import Figures
from livetaps.server.learning import Learning
from livetaps.server.moments import past_weights
from livetaps.server.opening import Opening
from livetaps.server.ordering import MOST_GAP, Ordering
from livetaps.server.publisher import Publisher
from livetaps.server.pushes import from_plain
from livetaps.server.recent import Recent
from livetaps.server.replay import Change
from livetaps.server.replies import Sender
from livetaps.server.service import Reply, Service
from livetaps.server.stream import Stream
from livetaps.server.tasks import Slices, Tasks
from livetaps.spec import keys
from livetaps.spec.settings import resolve_settings
from livetaps.timing import check_time

HISTORY_BYTES = 4 << 20  # of each array in one reply

LIMITS = {
    "bundle": wire.MOST_BUNDLED,
    "message_bytes": wire.MOST_MESSAGE,
    "list_bytes": wire.MOST_UNPACKED,
    "taps": keys.MOST_TAPS,
    "columns": keys.MOST_COLUMNS,
    "members": keys.MOST_MEMBERS,
    "weights": keys.MOST_WEIGHTS,
    "delay": keys.MOST_DELAY,
    "subscriptions": wire.MOST_SUBSCRIPTIONS,
    "feed_gap": MOST_GAP,
}


class Operations:
    def __init__(
        self,
        catalog: Catalog,
        tasks: Tasks,
        publisher: Publisher,
        service: Service,
        figures: Figures,
        about: Reply,
    ) -> None:
        self._catalog, self._tasks, self._publisher, self._service = catalog, tasks, publisher, service
        self._figures = figures
        own = {"streams": catalog.share.most_streams, "memory_bytes": catalog.share.most_memory}
        self._about = about | {"limits": LIMITS | own}
        self._recordings = recording.Recordings()
        self.opening = opening = Opening(catalog, tasks, publisher, service)
        self._ordering = Ordering(catalog, opening, self._recordings, tasks, publisher, service)
        self._learning = Learning(catalog, tasks, publisher, service)
        cloning = Cloning(catalog, opening, tasks, service)
        self._table: dict[type, Callable[[Any], Awaitable[Reply]]] = {
            wire.Info: self.info,
            wire.List: self.list,
            wire.Open: opening.open,
            wire.Clone: cloning.clone,
            wire.Repair: opening.repair,
            wire.Delete: opening.delete,
            wire.Get: self.get,
            wire.Set: self.set,
            wire.Flush: self.flush,
            wire.Forecast: self.forecast,
            wire.History: self.history,
            wire.Save: self.save,
        }
        if "shard" in about:
            self._table |= {
                wire.Figures: self.figures,
                wire.Extract: cloning.extract,
                wire.Implant: cloning.implant,
            }

    async def __call__(self, request: wire.Request, sender: Sender | None) -> Reply | None:
        if isinstance(request, wire.Unreadable):
            raise request.error
        if isinstance(request, wire.Push):
            return await self._ordering.push(request, sender)
        if isinstance(request, wire.Learn):
            return await self._learning.learn(request, answered=sender is not None)
        if sender is None:
            raise Refused("the feed takes only push and learn")
        if type(request) not in self._table:
            raise Refused(f"{type(request).__name__.lower()} is for a shard, which this service is not")
        return await self._table[type(request)](request)

    async def info(self, request: wire.Info) -> Reply:
        reply = {
            "protocol": wire.PROTOCOL,
            "version": __version__,
            "opening": self.opening.under_way,
        }
        if request.subscribed is not None:
            reply["subscribed"] = request.subscribed.encode() in self._publisher.prefixes
        return reply | self._about

    async def list(self, request: wire.List) -> Reply:
        catalog, slices, rows = self._catalog, Slices(self._tasks), []
        for name in sorted(catalog.streams.keys() | catalog.dormant.keys()):
            if row := catalog.row(name):
                if request.recent:
                    recent = stream.recent if (stream := catalog.streams.get(name)) else Recent()
                    row = row | {"recent": recent.latest(request.recent)}
                rows.append(row)
            if slices.spent():
                await slices.pause()
        return {"streams": rows, "damaged": catalog.all_damage()}

    async def figures(self, request: wire.Figures) -> Reply:
        figures = self._figures
        return {"figures": {"fault": await figures.fault()} if request.brief else await figures.snapshot()}

    async def get(self, request: wire.Get) -> Reply:
        stream = await self._catalog.find(request)
        reply = {
            "spec": stream.filter.spec,
            "count": stream.count,
            "synced": stream.synced,
            "epoch": stream.epoch,
        }
        reply |= {
            "stats": stream.stats() if request.recent else stream.filter_stats(),
            "settings": stream.settings,
            "first": stream.journal.chapters[0].at,
        }
        if stream.timeline.marks:
            reply["t"] = stream.t
        if request.recent:
            reply["recent"] = stream.recent.latest(request.recent)
        if request.member_stats:
            reply["member_stats"] = await self._service.apart(stream, stream.member_stats)
        return reply | (
            await self._service.apart(stream, stream.weights) if stream.bulky else stream.weights()
        )

    async def set(self, request: wire.Set) -> Reply:
        stream = await self._catalog.find(request)
        change = _change_from(request, stream)
        if request.at is None and "settings" in change:
            await self._service.joining.make_way(stream, stream.filter.spec, change["settings"])
        at = stream.count if request.at is None else request.at
        position = f"the change is for sample {at:,}, but the stream's count is {stream.count:,}"
        if at > stream.count:
            raise Gap(position, count=stream.count)
        if at < stream.count:
            if not await self._tasks.in_thread(recording.was_changed, stream, at, wire.encode(change)):
                raise Conflict(position, count=stream.count)
        else:
            await self._service.apart(stream, stream.change, change)
            if request.reset:
                members = change.get("members")
                who = "the filter" if members is None else named(members)
                verb = "were" if len(members or ()) > 1 else "was"
                self._publisher.event(stream.name, "reset", at, f"{who} {verb} reset")
            self._publisher.tell(stream)
            self._publisher.revised(stream)
        await self._service.on_disk(stream)
        return {"count": at}

    async def flush(self, request: wire.Flush) -> Reply:
        stream = await self._catalog.find(request)
        if request.drain:
            await self._service.joining.drain(stream)
        await self._service.on_disk(stream, mark=True)
        reply = {"count": stream.count, "synced": stream.synced}
        return reply | {"serial": stream.serial} if stream.serial else reply

    async def forecast(self, request: wire.Forecast) -> Reply:
        stream = await self._catalog.find(request)
        values = await self._service.apart(stream, stream.filter.forecast, request.steps)
        return {"count": stream.count} | wire.pack_array("y", values)

    async def history(self, request: wire.History) -> Reply:
        stream = await self._catalog.find(request)
        first = stream.journal.chapters[0].at
        start = first if request.at is None else request.at
        if request.since is not None:
            since = check_time(request.since, "since")
            start = max(start, await self._tasks.in_thread(timetable.first_from, stream, since, start))
        if start > stream.count:
            raise Gap(
                f"there is no sample {start:,}: the stream's count is {stream.count:,}", count=stream.count
            )
        stop = stream.count if request.samples is None else min(stream.count, start + request.samples)
        reply = {"at": start, "count": stream.count, "first": first}
        if request.until is not None:
            until = check_time(request.until, "until")
            reply["stop"] = await self._tasks.in_thread(timetable.first_from, stream, until, start)
            stop = min(stop, reply["stop"])
        if request.moments:
            asked = (stream, start, stop, request.moments, HISTORY_BYTES)
            return reply | await self._tasks.in_thread(past_weights, *asked)
        names = "xdyet" if stream.timeline.marks else "xdye"
        if start == stop:
            return reply | {"samples": 0, "spec": stream.filter.spec} | dict.fromkeys(names, b"")
        replay, kept = await self._tasks.in_thread(self._recordings.read, stream, start, stop, HISTORY_BYTES)
        arrays = {name: getattr(kept, name).tobytes() for name in names}
        return reply | {"samples": len(kept.y), "spec": replay.filter.spec} | arrays

    async def save(self, request: wire.Save) -> Reply:
        stream = await self._catalog.find(request)
        return {"count": stream.count, "saved": await self._service.apart(stream, stream.filter.to_bytes)}


def _change_from(request: wire.Set, stream: Stream) -> Change:
    given: dict[str, Any] = {"mu": request.mu, "frozen": request.frozen}
    dtype = stream.forms.shapes.dtype
    for name, values in (("weights", request.weights), ("offset", request.offset)):
        if isinstance(values, bytes):
            if len(values) % dtype.itemsize:
                raise Refused(f"{name} has {len(values):,} bytes, which is no whole number of {dtype.name}")
            given[name] = np.frombuffer(values, dtype)
        elif values is not None:
            given[name] = from_plain(name, values, dtype)
    if request.shape is not None and isinstance(request.weights, bytes):
        if len(request.shape) > 8 or math.prod(request.shape) != given["weights"].size or 0 in request.shape:
            raise Refused(f"shape does not fit the {given['weights'].size:,} weights")
        given["weights"] = given["weights"].reshape(request.shape)
    checked = stream.filter.checked({name: value for name, value in given.items() if value is not None})
    change = {
        name: value.tobytes() if isinstance(value, np.ndarray) else value for name, value in checked.items()
    }
    if request.settings is not None:
        change["settings"] = resolve_settings(request.settings, stream.settings)
    if (members := checked_members(request.members, stream.forms.shapes.members)) is not None:
        if not request.reset or change:
            raise Refused("members goes with reset alone; every other change is for the whole bank")
        change["members"] = members.tolist()
    return change | ({"reset": True} if request.reset else {})
