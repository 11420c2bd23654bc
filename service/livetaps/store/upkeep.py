"""What the store's thread does after syncing: it counts the journals' bytes, prunes them and marks them."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from itertools import islice

from livetaps.store import retention
from livetaps.store.chapter import Chapter
from livetaps.store.disk import Disk
from livetaps.store.journal import Journal
from livetaps.store.marks import Marks

_MARKING = 0.001  # seconds of a round that may go to marks
_PRUNING_REST = 20  # times as long as it took to look through all the streams
_AT_ONCE = 16  # of those put off, in a round. The loop cannot have the interpreter meanwhile


class Upkeep:
    def __init__(self, disk: Disk, journals: Mapping[str, Journal], keep: int) -> None:
        self._disk, self._journals, self._keep = disk, journals, keep
        self.marks, self.used = Marks(disk), 0
        self.put_off: dict[str, None] = {}  # the keys of journals to see to, a few in each round
        self.wants_snapshot: Callable[[Journal], None] = lambda _: None
        self._prune_from, self._prune_owed = 0.0, False
        self.count(journals.values())

    @property
    def due(self) -> float:
        """When it next has work, if nothing is written."""
        return (
            0.0 if self.put_off else min(self.marks.due, self._prune_from if self._prune_owed else math.inf)
        )

    def see_to(self, changed: Iterable[Journal], closing: bool) -> None:
        keys = list(islice(self.put_off, None if closing else _AT_ONCE))
        for key in keys:
            del self.put_off[key]
        changed = [*changed, *filter(None, map(self._journals.get, keys))]
        self.marks.owe(changed)
        now = math.inf if closing else time.monotonic()
        try:
            self._prune(list(self._journals.values()) if closing else changed, closing)
        finally:
            self.marks.write_owed(now, max(now, time.monotonic()) + _MARKING)

    def drop(self, journal: Journal, chapter: Chapter) -> None:
        self._disk.remove(chapter)
        journal.chapters.remove(chapter)
        self.count([journal])

    def count(self, journals: Iterable[Journal]) -> None:
        for journal in journals:
            size = journal.size
            self.used += size - journal.counted_bytes
            journal.counted_bytes = size

    def chapter_bytes(self, journal: Journal) -> int:
        return retention.chapter_bytes(journal, self._keep, len(self._journals))

    def _prune(self, changed: list[Journal], closing: bool) -> None:
        self.count(changed)
        for journal in changed:  # its settings and its share may have changed
            journal.most_bytes = self.chapter_bytes(journal)
        self._follow(retention.over_their_own(changed, closing))
        start = time.monotonic()
        self._prune_owed = self.used > self._keep
        if self._prune_owed and (closing or start >= self._prune_from):
            self._prune_owed, working = False, time.thread_time()
            self._follow(retention.over_the_total(list(self._journals.values()), self.used - self._keep))
            self._prune_from = start + _PRUNING_REST * (time.thread_time() - working)

    def _follow(self, steps: Iterable[retention.Step]) -> None:
        for journal, chapter in steps:
            if chapter:
                self.drop(journal, chapter)
            else:
                journal.due = True
                self.wants_snapshot(journal)
