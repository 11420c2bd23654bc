"""Which chapters go when the recordings are too large.

The largest recording gives up its oldest chapter, so a busy stream cannot push out a quiet one's history.
"""

import heapq
from collections.abc import Collection, Iterator

from livetaps.store.journal import Journal

Step = tuple[Journal, bool]
"""A journal, and whether its oldest chapter can go now. If not, a new snapshot would let it."""


def _can_drop(journal: Journal) -> bool:
    """Recovery needs the last snapshot that is on disk, and all that follows it. A repair may need more."""
    checked = journal.snapshot_bytes > 0
    return checked and any(not chapter.draft and not chapter.failed for chapter in journal.chapters[1:])


def _could_shrink(journal: Journal) -> bool:
    return len(journal.chapters) == 1 and journal.size > 2 * journal.snapshot_bytes > 0


def over_their_own(journals: Collection[Journal], stopping: bool) -> Iterator[Step]:
    """The caller drops each chapter before it takes the next step."""
    for journal in journals:
        # Without a recording, one old chapter stays while the service runs, to answer repeated pushes.
        most = len(journal.chapters) if journal.record else 1 if stopping else 2
        while _can_drop(journal) and (len(journal.chapters) > most or _over_keep(journal)):
            yield journal, True
        if _over_keep(journal) and _could_shrink(journal):
            yield journal, False


def _over_keep(journal: Journal) -> bool:
    return journal.keep is not None and journal.size > journal.keep


def over_the_total(journals: Collection[Journal], excess: int) -> Iterator[Step]:
    largest = [(-journal.counted_bytes, index, journal) for index, journal in enumerate(journals)]
    heapq.heapify(largest)
    while excess > 0 and largest:
        _, index, journal = heapq.heappop(largest)
        if _can_drop(journal):
            excess -= journal.chapters[0].end[0]
            yield journal, True
            heapq.heappush(largest, (-journal.size, index, journal))
        elif (
            len(journal.chapters) > 1 and journal.snapshot_bytes
        ):  # its new snapshot is on the way to the disk
            excess -= journal.chapters[0].end[0]
        elif _could_shrink(journal):
            excess -= journal.size - journal.snapshot_bytes
            yield journal, False
