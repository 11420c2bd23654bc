"""Notes in each file how much of it is on disk, so that a file cut short is not taken for a torn tail."""

import math
import time
from collections import OrderedDict
from collections.abc import Iterable
from contextlib import suppress

from livetaps.store import records
from livetaps.store.chapter import Chapter, End
from livetaps.store.disk import Disk
from livetaps.store.journal import Journal

_INTERVAL = 1.0  # seconds; a mark dirties a second page, so a busy stream does not get one each round


class Marks:
    """For the store's thread. A mark only sharpens the telling of damage, so it may fail or be lost."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._owed: OrderedDict[Journal, float] = OrderedDict()  # and when, soonest first

    @property
    def due(self) -> float:
        return next(iter(self._owed.values()), math.inf)

    def owe(self, journals: Iterable[Journal]) -> None:
        due = time.monotonic() + _INTERVAL
        for journal in journals:
            self._owed.setdefault(journal, due)

    def write_owed(self, due_by: float, until: float) -> None:
        while self._owed and self.due <= due_by and time.monotonic() < until:
            self.write(self._owed.popitem(last=False)[0])

    def write(self, journal: Journal) -> None:
        for chapter in tuple(journal.chapters):
            if chapter.marked < chapter.filed[0] and not chapter.failed:
                with suppress(OSError):
                    write_mark(self._disk, chapter, chapter.filed)


def write_mark(disk: Disk, chapter: Chapter, end: End) -> None:
    with disk.opened(chapter) as descriptor:
        disk.write_all(descriptor, records.mark(*end), 0)
    chapter.marked = end[0]
