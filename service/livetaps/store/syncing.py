"""One round of making journals durable, all of them together."""

import time
from collections.abc import Collection

from livetaps.store import records
from livetaps.store.chapter import Chapter
from livetaps.store.disk import Disk
from livetaps.store.journal import Journal

_MARK_INTERVAL = 1.0  # seconds; a mark dirties a second page, so a busy stream does not get one each round


def sync(disk: Disk, journals: Collection[Journal], closing: bool) -> None:
    """Raises OSError if the disk failed, after which these journals each need a new snapshot."""
    ends: dict[Chapter, tuple[int, int]] = {}
    latest: dict[Journal, Chapter] = {}
    for journal in journals:
        journal.dirty = False  # first, so that no write goes unnoticed
        for chapter in tuple(journal.chapters):
            latest[journal] = chapter
            if not chapter.failed and (chapter.durable != chapter.end or chapter.draft):
                ends[chapter] = chapter.end
    try:
        disk.sync([chapter.path for chapter in ends])
        drafts = [chapter for chapter in ends if chapter.draft]
        for chapter in drafts:
            disk.rename(chapter.path, chapter.path_as(draft=False))
            chapter.draft = False
        disk.sync({chapter.folder for chapter in drafts})
    except OSError:
        for chapter in ends:
            chapter.failed = True
        for journal in journals:
            journal.due = True
        raise

    for journal, chapter in latest.items():
        if chapter in ends:
            journal.synced = ends[chapter][1]
    for chapter, end in ends.items():
        chapter.durable = end
    now = time.monotonic()
    for journal, chapter in latest.items():
        if closing or now > journal.marked_at + _MARK_INTERVAL or not chapter.marked:
            journal.marked_at = now
            for each in journal.chapters[-2:]:
                if each.marked < each.durable[0] and (each in ends or each is chapter):
                    write_mark(disk, each, *each.durable)


def write_mark(disk: Disk, chapter: Chapter, length: int, count: int) -> None:
    """Note that so much is on disk. A mark only sharpens the telling of damage, so it may fail or be lost."""
    try:
        with disk.opened(chapter.path) as descriptor:
            disk.write_all(descriptor, records.mark(length, count), 0)
    except OSError:
        return
    chapter.marked = length
