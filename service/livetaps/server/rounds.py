"""What the service does by the clock, four times a second. It visits only the streams that have news.

A thread keeps the time, so that the loop need not look at a clock on each of its turns.
"""

import threading
import time
from collections import OrderedDict

from livetaps.filter.bins import accumulator
from livetaps.server.catalog import Catalog
from livetaps.server.overview import Overview
from livetaps.server.publisher import Publisher
from livetaps.server.silence import Deadlines
from livetaps.server.stream import Stream
from livetaps.server.tasks import Slices, Tasks

ROUND = 0.25  # seconds
_POINTS_TIME = 0.002  # seconds of each round for noting recent figures, which nobody may ever ask for
_EXCUSED = 1.0  # seconds by which a round may be late before the service takes the blame for any silence


class Rounds:
    def __init__(self, catalog: Catalog, tasks: Tasks, publisher: Publisher) -> None:
        self._streams, self._tasks, self._publisher = catalog.streams, tasks, publisher
        self._overview = Overview(catalog, tasks, publisher)
        self._deadlines = Deadlines(catalog.streams)
        self._unnoted: OrderedDict[str, None] = OrderedDict()  # streams that are owed a point, longest first
        self._credit = 0.0
        self._stopped = threading.Event()

    def stop(self) -> None:
        self._stopped.set()

    async def run(self) -> None:
        self._tasks.start(self._prepare())
        due = time.monotonic() + ROUND
        while not await self._tasks.in_thread(self._stopped.wait, max(ROUND / 5, due - time.monotonic())):
            late, due = time.monotonic() - due, time.monotonic() + ROUND
            slices = Slices(self._tasks)
            self._overview.start_if_due()
            for stream in self._publisher.take_news():
                if self._streams.get(stream.name) is stream:
                    self._visit(stream)
                if slices.spent():
                    await slices.pause()
            if late < _EXCUSED:
                await self._find_silent(slices)
            await self._note_points()

    async def _prepare(self) -> None:
        """So that the first envelope does not hold up the loop with compiling."""
        await self._tasks.in_thread(accumulator)

    def _visit(self, stream: Stream) -> None:
        if not stream.unheard:
            stream.pulse.settle(stream.count, time.monotonic())
            stream.unheard, self._unnoted[stream.name] = True, None
            self._publisher.publish_pictures(stream)
        self._deadlines.expect(stream)

    async def _find_silent(self, slices: Slices) -> None:
        now = time.monotonic()
        for stream in self._deadlines.passed(now):
            if not stream.unheard or not stream.ready:  # it has just had samples, or may be taking some
                self._publisher.news[stream] = None
            elif stream.silent_at > now:
                self._deadlines.expect(stream)
            else:
                self._publisher.silent(stream)
            if slices.spent():
                await slices.pause()

    async def _note_points(self) -> None:
        """With more streams than there is time for, they take turns."""
        slices, self._credit = Slices(self._tasks), min(self._credit, 0) + _POINTS_TIME
        while self._unnoted and slices.worked < self._credit:
            if stream := self._streams.get(self._unnoted.popitem(last=False)[0]):
                stream.recent.add_point(stream.filter_stats(), len(self._streams))
            if slices.spent():
                await slices.pause()
        self._credit -= slices.worked
