"""Which chapters go when the recordings are too large.

The largest recording gives up its oldest chapter, so a busy stream cannot push out a quiet one's history.
"""

import heapq
import math
from collections.abc import Collection, Iterator

from livetaps.store.chapter import BLOCK, Chapter
from livetaps.store.journal import Journal

_LEAST_CHAPTER, _MOST_CHAPTER = 64 << 10, 16 << 20
_UNRECORDED = 32 << 20  # the share by which chapters are sized where there is no recording

Step = tuple[Journal, Chapter | None]
"""A journal, and a chapter of it that can go now. With none, a new snapshot would let one go."""


def _can_drop(journal: Journal) -> bool:
    """Recovery needs the last snapshot that is on disk, and all that follows it. A repair may need more."""
    checked = journal.snapshot_bytes > 0
    return checked and any(not chapter.draft and not chapter.failed for chapter in journal.chapters[1:])


def _could_shrink(journal: Journal) -> bool:
    return len(journal.chapters) == 1 and journal.snapshot_bytes > 0 and journal.size > 2 * _least(journal)


def _least(journal: Journal) -> int:
    return max(journal.snapshot_bytes, BLOCK)


def chapter_bytes(journal: Journal, keep: int, streams: int) -> int:
    """About an eighth of the stream's recording, so that dropping one loses little of it."""
    share = max(keep // (streams + 1), journal.counted_bytes) if journal.record else min(keep, _UNRECORDED)
    if journal.keep is not None:
        share = min(share, journal.keep)
    size = max(min(share // 8, _MOST_CHAPTER), _LEAST_CHAPTER, 4 * journal.snapshot_bytes)
    return int(journal.stagger * size)


def over_their_own(journals: Collection[Journal], stopping: bool) -> Iterator[Step]:
    """The caller drops each chapter before it takes the next step."""
    for journal in journals:
        for chapter in journal.chapters[-2:-1]:  # a failing disk would leave one of these for each attempt
            if chapter.failed and chapter.draft and chapter.end[1] == chapter.at:
                yield journal, chapter
        # Without a recording, one old chapter stays while the service runs, to answer repeated pushes.
        most = math.inf if journal.record else 1 if stopping else 2
        while (len(journal.chapters) > most or _over_keep(journal)) and _can_drop(journal):
            yield journal, journal.chapters[0]
        if _over_keep(journal) and _could_shrink(journal):
            yield journal, None


def _over_keep(journal: Journal) -> bool:
    return journal.keep is not None and journal.counted_bytes > journal.keep


def over_the_total(journals: Collection[Journal], excess: int) -> Iterator[Step]:
    largest = [(-journal.counted_bytes, index, journal) for index, journal in enumerate(journals)]
    heapq.heapify(largest)
    while excess > 0 and largest:
        _, index, journal = heapq.heappop(largest)
        if _can_drop(journal):
            excess -= journal.chapters[0].size
            yield journal, journal.chapters[0]
            heapq.heappush(largest, (-journal.counted_bytes, index, journal))
        else:  # it can give once it is loaded or has a new snapshot, and no smaller one pays meanwhile
            excess -= journal.counted_bytes - _least(journal)
            if _could_shrink(journal):
                yield journal, None
