"""One round of making journals durable, all of them together."""

from collections.abc import Callable, Collection

from livetaps.store.chapter import Chapter
from livetaps.store.disk import Disk
from livetaps.store.journal import Journal


def sync(disk: Disk, journals: Collection[Journal], check_owner: Callable[[], None]) -> None:
    """Raises OSError if the disk failed, after which these journals each need a new snapshot.

    Nothing counts as synced unless `check_owner` passes once it is on disk.
    """
    ends: dict[Chapter, tuple[int, int]] = {}
    latest: dict[Journal, Chapter] = {}
    for journal in journals:
        journal.dirty = False  # first, so that no write goes unnoticed
        for chapter in tuple(journal.chapters):
            latest[journal] = chapter
            if not chapter.failed and (chapter.durable != chapter.end or chapter.draft):
                ends[chapter] = chapter.end
    try:
        disk.sync(ends)
        drafts = [chapter for chapter in ends if chapter.draft]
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
    for chapter, end in ends.items():
        chapter.durable = end
