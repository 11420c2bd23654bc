"""When the feed's pushes to joined streams are journalled, and when they are run.

A write costs as much as reading one push, and a run as much as a dozen, however few they hold. So while more
pushes wait to be read, reading comes first: a crash would lose those just the same, and all are in the
journal sooner. Runs lose nothing by waiting, and so take only a share of the time.
"""

import math
import time
from collections import OrderedDict
from collections.abc import Callable

from livetaps.server.stream import Stream
from livetaps.server.tasks import Slices, Tasks

_BURST = 16  # streams in one turn, which show that more pushes may be waiting
_MOST_UNWRITTEN, _MOST_UNRUN = 0.05, 1.0  # seconds, however busy the feed is
_REST = 7  # times as long as the runs took
_LEAST_REST = 0.01  # seconds


class JoinedFeed:
    def __init__(self, tasks: Tasks, write: Callable[[Stream], None], run: Callable[[Stream], None]) -> None:
        self._tasks, self._write, self._run = tasks, write, run
        self._unwritten: OrderedDict[Stream, float] = OrderedDict()  # each since when, oldest first
        self._unrun: OrderedDict[Stream, float] = OrderedDict()
        self._writing = self._running = self._reading = False
        self._rested_at = 0.0

    def add(self, streams: list[Stream]) -> None:
        """These had pushes in the turn that has just ended."""
        now, unwritten, unrun, self._reading = time.monotonic(), self._unwritten, self._unrun, True
        for stream in streams:
            if stream not in unwritten:
                unwritten[stream] = now
                unrun.setdefault(stream, now)
        if not self._writing:
            if len(streams) < _BURST:
                self._write_before(math.inf)
            else:
                self._tasks.start(self._write_after_reading())
        if not self._running:
            self._tasks.start(self._run_in_spare_time())

    def discard(self, stream: Stream) -> bool:
        """For one that is being run now. Gives whether it was waiting for that."""
        self._unwritten.pop(stream, None)
        return self._unrun.pop(stream, None) is not None

    def _write_before(self, due: float, stop: Callable[[], bool] = lambda: False) -> None:
        unwritten = self._unwritten
        while unwritten and unwritten[stream := next(iter(unwritten))] < due and not stop():
            del unwritten[stream]
            self._write(stream)

    async def _write_after_reading(self) -> None:
        self._writing, slices = True, Slices(self._tasks)
        while self._unwritten:
            self._reading = False
            await slices.pause()
            self._write_before(time.monotonic() - _MOST_UNWRITTEN)
            if not self._reading:
                self._write_before(math.inf, slices.spent)
        self._writing = False

    async def _run_in_spare_time(self) -> None:
        self._running, unrun, slices = True, self._unrun, Slices(self._tasks)
        while unrun:
            stream, since = next(iter(unrun.items()))
            now, began = time.monotonic(), time.thread_time()
            if (rest := min(self._rested_at, since + _MOST_UNRUN) - now) > _LEAST_REST:
                await self._tasks.in_thread(time.sleep, rest)
                continue
            self._run(stream)
            unrun.pop(stream, None)
            rested_at = max(self._rested_at, now) + (1 + _REST) * (time.thread_time() - began)
            self._rested_at = min(rested_at, now + _MOST_UNRUN)
            if slices.spent():
                await slices.pause()
        self._running = False
