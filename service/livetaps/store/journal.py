"""One stream's files. The task that serves the stream writes them; the store's thread syncs and prunes."""

from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from livetaps.errors import Storage
from livetaps.store import records
from livetaps.store.chapter import Chapter
from livetaps.store.disk import Disk
from livetaps.store.generations import superseded
from livetaps.store.health import Failures

# A chapter ends at a size, or when replaying it would take some tenths of a second.
_MOST_WORK = 2_000_000_000  # multiply-adds
RECORD_WORK = 100_000
_MOST_TAIL = 16 << 10  # bytes not yet on disk. More are worth a sync of their own


class Keeper(Protocol):
    """What a journal needs of its store."""

    disk: Disk
    failures: Failures
    fenced: bool
    spare_descriptors: int

    def check_owner(self) -> None: ...

    def written(self, journal: "Journal") -> None: ...

    def synced(self, journal: "Journal") -> Future[None]: ...

    def chapter_bytes(self, journal: "Journal") -> int: ...


class Journal:
    __slots__ = (
        *("_descriptor", "_keeper", "_work_left", "chapters", "counted_bytes", "dirty", "due", "folder"),
        *("keep", "key", "most_bytes", "record", "snapshot_bytes", "stagger", "synced"),
    )

    def __init__(self, keeper: Keeper, folder: Path, key: str, chapters: list[Chapter]) -> None:
        self._keeper, self.folder, self.key = keeper, folder, key
        self.chapters = chapters  # oldest first. Only the store's thread removes any
        # Streams that are fed alike would otherwise all be due for their snapshots at once.
        self.stagger = 1 - int(key[-2:], 16) / 1024
        self.synced = 0
        self.dirty = False  # the store knows that there is something to sync
        self.due = False  # the next write must be a snapshot
        self.snapshot_bytes = 0  # of the last chapter, once it has been read or written
        self.record = True  # and `keep`: the stream's settings
        self.keep: int | None = None
        self.counted_bytes = 0
        self.most_bytes = 0  # of a chapter
        self._descriptor: int | None = None
        self._work_left = 0

    @property
    def size(self) -> int:
        return sum(chapter.size for chapter in self.chapters)

    @property
    def only_snapshot(self) -> bool:
        return self.chapters[-1].end[0] == self.snapshot_bytes and not self.chapters[-1].failed

    def append(
        self, kind: int, at: int, samples: int, first: bytes, second: bytes = b"", work: int = 0
    ) -> None:
        """On return the record survives the death of this process. On a refusal, nothing was written."""
        data = records.record(kind, at, samples, first, second)
        chapter, disk = self.chapters[-1], self._keeper.disk
        length = chapter.end[0]
        try:
            if self._descriptor is None or disk.write(self._descriptor, data, length) < len(data):
                self._write_slowly(chapter, data, length)
        except OSError as error:
            try:
                self.cut(length)
            except OSError:
                self.due = True
            raise self._refusal(error) from None
        chapter.end = end = (length + len(data), at + samples)
        if (unsynced := end[0] - chapter.durable[0]) <= _MOST_TAIL:
            before, tail = chapter.tail
            chapter.tail = end, (tail + data)[-unsynced:] if before[0] == length else data
        self._work_left -= work + RECORD_WORK
        if end[0] > self.most_bytes or self._work_left < 0:
            self.due = True
        if not self.dirty:
            self._keeper.written(self)

    def begin_chapter(self, at: int, label: bytes, saved_filter: bytes) -> None:
        """It waits for the last one to reach the disk, which slows a sender that outruns the disk."""
        if self._keeper.fenced:
            raise superseded()
        last = self.chapters[-1] if self.chapters else None
        if last and last.draft and not last.failed:
            self._keeper.synced(self).result()
        number = last.number + 1 if last else 0
        snapshot = (
            records.record(records.LABEL, at, 0, label),
            records.record(records.FILTER, at, 0, saved_filter),
        )
        data, disk = b"".join((records.mark(0, at), *snapshot)), self._keeper.disk
        chapter = Chapter(self.folder, self.key, number, at, True, len(data))
        chapter.durable, chapter.filed, chapter.marked = (0, 0), (0, 0), 0
        try:
            disk.create(chapter, data)
        except OSError as error:
            with suppress(OSError):
                disk.remove(chapter)
            raise self._refusal(error) from None
        self.close()
        self.resume(len(data), len(data), 0)  # first, since the store may call for the next at any time
        self.chapters.append(chapter)
        self._keeper.written(self)
        if last and last.failed:  # nothing more is taken until the disk is seen to work again
            self._keeper.synced(self).result()

    def resume(self, snapshot_bytes: int, length: int, work: int) -> None:
        """Go on with a chapter of that length, whose records so far amount to that much work."""
        self.snapshot_bytes = snapshot_bytes
        self.most_bytes = self._keeper.chapter_bytes(self)
        self._work_left = int(self.stagger * max(_MOST_WORK, 2000 * snapshot_bytes)) - work
        self.due = length > self.most_bytes or self._work_left < 0

    def cut(self, length: int) -> None:
        """Shorten the last chapter."""
        descriptor, disk = self._open(self.chapters[-1]), self._keeper.disk
        try:
            disk.truncate(descriptor, length)
        finally:
            disk.close(descriptor)

    def check_owner(self) -> None:
        """For when a file has failed. Raises Moved if the cause is that a successor has removed it."""
        with suppress(OSError):
            self._keeper.check_owner()

    def close(self) -> None:
        if self._descriptor is not None:
            descriptor, self._descriptor = self._descriptor, None
            self._keeper.spare_descriptors += 1
            with suppress(OSError):
                self._keeper.disk.close(descriptor)

    def _write_slowly(self, chapter: Chapter, data: bytes, offset: int) -> None:
        if self._keeper.fenced:
            raise superseded()
        self.close()
        self._descriptor = self._open(chapter)
        self._keeper.spare_descriptors -= 1
        try:
            self._keeper.disk.write_all(self._descriptor, data, offset)
        finally:
            if self._keeper.spare_descriptors < 0:
                self.close()

    def _open(self, chapter: Chapter) -> int:
        try:
            return self._keeper.disk.open(chapter)
        except FileNotFoundError:  # it has just stopped being a draft
            return self._keeper.disk.open(chapter.path_as(draft=False))

    def _refusal(self, error: OSError) -> Storage:
        self.check_owner()
        self._keeper.failures.note(error)
        return Storage(
            f"the service cannot write its journal ({error.strerror}); "
            "nothing was changed, so try again later"
        )
