"""One round of making journals durable, all of them together."""

from collections.abc import Callable, Collection, Container

from livetaps.politeness import politely
from livetaps.store.chapter import Chapter, End
from livetaps.store.disk import Disk
from livetaps.store.journal import Journal
from livetaps.store.shared_log import Entry, SharedLog

FEW = 4  # with fewer journals than this for the log, their own files are synced
_WORTH_UNCACHING = 1 << 20  # bytes


def through_log(
    log: SharedLog, journals: Collection[Journal], exempt: Container[Journal], check_owner: Callable[[], None]
) -> Collection[Journal]:
    """Sync those that have only added a little to their last chapters. Gives the others."""
    entries: list[Entry] = []
    logged, others = [], []
    for journal in politely(journals, rest=1):
        journal.dirty = False  # first, so that no write goes unnoticed
        if journal.chapters and journal not in exempt:
            chapter = journal.chapters[-1]
            end, tail = chapter.tail
            size = end[0] - chapter.durable[0]
            if end is chapter.end and 0 < size <= len(tail) and not (chapter.draft or chapter.failed):
                entries.append((chapter.stem, end, tail[-size:]))
                logged.append((journal, chapter, end))
                continue
        others.append(journal)
    if len(entries) < FEW or not log.append(entries):
        return journals
    log.chapters.update([chapter for _, chapter, _ in logged])
    try:
        check_owner()
    except OSError:
        return journals
    for journal, chapter, end in logged:
        chapter.durable, journal.synced = end, end[1]
    return others


def in_place(disk: Disk, journals: Collection[Journal], check_owner: Callable[[], None]) -> None:
    """Raises OSError if the disk failed, after which these journals each need a new snapshot.

    Nothing counts as synced unless `check_owner` passes once it is on disk.
    """
    ends: dict[Chapter, End] = {}
    latest: dict[Journal, Chapter] = {}
    for journal in journals:
        for chapter in tuple(journal.chapters):
            latest[journal] = chapter
            if not chapter.failed and (chapter.filed != chapter.end or chapter.draft):
                ends[chapter] = chapter.end
    try:
        disk.sync(ends)
        drafts = dict.fromkeys(chapter for chapter in ends if chapter.draft)
        for chapter in drafts:
            disk.rename(chapter, chapter.path_as(draft=False))
            chapter.draft = False
        disk.sync({chapter.folder for chapter in drafts})
        check_owner()
    except OSError:
        for chapter in ends:
            chapter.failed = True
        for journal, chapter in latest.items():
            if chapter.failed:
                journal.due = True
        raise

    for journal, chapter in latest.items():
        if chapter in ends:
            journal.synced = ends[chapter][1]
        if chapter in drafts:
            # Few chapters are ever read again, and new pages cost more to write to than reused ones.
            for old in journal.chapters[-3:-2]:
                if old.size >= _WORTH_UNCACHING:
                    disk.uncache(old)
    for chapter, end in ends.items():
        chapter.note_filed(end)
