"""`learn`: measurements that come after their samples. They are journalled as a change at the count."""

import math
from typing import Any

import numpy as np

from livetaps import wire
from livetaps.errors import Diverged, Expired, Gap, Refused
from livetaps.samples import Array
from livetaps.server import timetable
from livetaps.server.catalog import Catalog
from livetaps.server.publisher import Publisher
from livetaps.server.service import Reply, Service
from livetaps.server.stream import Stream
from livetaps.server.tasks import Tasks
from livetaps.timing import check_time, spoken

_NEAR = 1.0  # seconds, or else two samples: the furthest that a measurement's time may be from its sample's
_OVERHEAD = 1024  # multiply-adds that a measurement is worth, beyond its sample's


class Learning:
    def __init__(self, catalog: Catalog, tasks: Tasks, publisher: Publisher, service: Service) -> None:
        self._catalog, self._tasks, self._publisher, self._service = catalog, tasks, publisher, service

    async def learn(self, request: wire.Learn, answered: bool) -> Reply:
        stream = await self._catalog.find(request)
        if (request.at is None) == (request.t is None):
            raise Refused("learn takes one of at, the index of d's sample, and t, its time")
        d = stream.forms.measurements(request)
        reply: Reply = {"at": request.at, "count": stream.count}
        if request.t is not None:
            reply["at"], reply["t"] = await self._tasks.in_thread(_sample_at, stream, request.t)
        try:
            if stream.journal.due or d.size * (stream.filter.work + _OVERHEAD) > wire.LIGHT_WORK:
                y, e = await self._service.apart(stream, self._apply, stream, d, reply["at"])
            else:
                y, e = self._apply(stream, d, reply["at"])
        finally:
            self._publisher.tell(stream)
            self._publisher.revised(stream)
        if answered or self._service.sync_always:  # unlike samples, no client keeps it to send again
            await self._service.on_disk(stream)
        if not isinstance(request.d, bytes):
            return reply | {"y": wire.plain(y), "e": wire.plain(e)}
        return reply | {"y": y.tobytes(), "e": e.tobytes(), "dtype": y.dtype.name}

    @staticmethod
    def _apply(stream: Stream, d: Array, at: Any) -> tuple[Array, Array]:
        lesson, stopped = stream.filter.lesson(d, at), stream.filter_stats()["stopped"]
        if lesson.fresh and not stopped:
            stream.change({"learn": {"d": d.tobytes(), "at": at}}, lesson.fresh)
        try:
            y, e = stream.filter.learn(d, at)  # by now a repeat, which only gives the answers
        except Diverged as error:
            if not stopped:
                stream.events.append(("diverged", stream.count, str(error)))
            raise
        return np.asarray(y), np.asarray(e)


def _sample_at(stream: Stream, t: float) -> tuple[int, float]:
    """The nearest sample and its time, unless a nearer one may yet come, or may have gone."""
    check_time(t)
    index, time = timetable.nearest(stream, t)
    rate, first = stream.filter.spec["rate"], stream.journal.chapters[0].at
    half, count = 0.5 / rate if rate else 0.0, stream.count
    nearest = f"there is no sample at {spoken(t)}: the nearest, {index:,}, is at {spoken(time)}"
    if index == count - 1 and t > time + half:
        raise Gap(f"{nearest}, and is the newest", count=count)
    if index == first and t < time - half:
        raise Expired(f"{nearest}, and is the oldest that is kept", first=first, count=count)
    if abs(t - time) > max(_NEAR, 4 * half or math.inf):
        raise Refused(nearest, count=count)
    return index, time
