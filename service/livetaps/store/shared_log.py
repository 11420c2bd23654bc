"""One file that makes many streams' latest records durable with a single write and sync.

Syncing a thousand chapters forty times a second would write a page for each few bytes. So the records are
in their chapters as ever, and a copy here stands in for them on disk until the chapters are synced.
"""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import msgpack

from livetaps.sharding.placement import slot_of
from livetaps.store import records
from livetaps.store.chapter import Chapter, End
from livetaps.store.disk import Disk, Place
from livetaps.store.records import Damage

log = logging.getLogger("livetaps.store")

_LEAST_BYTES, _MOST_BYTES = 1 << 18, 16 << 20  # at which it is retired. A restart reads it all
_IDLE = 1.0  # seconds without an entry, after which it is retired too
_OPENING = slice(records.START, records.START + records.OVERHEAD)  # has the time at which a log was begun

Entry = tuple[str, End, bytes]  # a chapter's stem, an end that it had, and the bytes up to there
_read_entries = msgpack.Decoder(list[Entry]).decode


class SharedLog:
    """For the store's thread. `folders` has the folder of each slot."""

    def __init__(self, disk: Disk, path: Path, folders: Mapping[int, Path], keep: int) -> None:
        self._disk, self._path, self._folders = disk, path, folders
        self._most = min(max(keep // 16, _LEAST_BYTES), _MOST_BYTES)
        self._length = 0
        self.chapters: set[Chapter] = set()  # those that it has entries for
        self.due = 0.0 if path.exists() else math.inf  # when to retire it
        self.doubtful = path.exists()  # the system may have lost writes to those chapters

    def append(self, entries: list[Entry]) -> bool:
        """Whether they are on disk. If not, it takes no more until it has been retired."""
        if self.doubtful:
            return False
        disk, length = self._disk, self._length
        record = records.record(records.TAILS, time.time_ns(), 0, msgpack.encode(entries))
        start = length or records.START
        self.doubtful, self.due = True, 0.0
        try:
            with disk.opened(self._path, create=not length) as descriptor:
                disk.write_all(descriptor, records.mark(length, 0), 0)
                disk.write_all(descriptor, record, start)
            disk.sync([self._path] if length else [self._path, self._path.parent])
        except OSError:
            return False
        self.doubtful, self._length = False, start + len(record)
        self.due = time.monotonic() + (_IDLE if self._length < self._most else 0)
        return True

    def may_hold(self, key: str) -> bool:
        return self.doubtful or any(chapter.key == key for chapter in self.chapters)

    def note_failure(self) -> None:
        """A sync has failed, after which one that passes proves nothing of earlier writes."""
        self.doubtful = self.due < math.inf

    def retire(self, check_owner: Callable[[], None]) -> set[Chapter]:
        """Sync the chapters themselves, remove the file, and give those chapters."""
        disk = self._disk
        redo, self.doubtful, self.due = self.doubtful, True, time.monotonic() + _IDLE
        disk.sync(Logged(self._path).redo(disk, self._folders) if redo else self.chapters)
        check_owner()  # or else a successor may have read them too soon, and need the file
        disk.remove(self._path)
        disk.sync([self._path.parent])
        chapters, self.chapters = self.chapters, set()
        for chapter in chapters:
            chapter.note_filed(chapter.durable)
        self._length, self.due, self.doubtful = 0, math.inf, False
        return chapters


class Logged:
    """What a log holds, if there is one. Read it before the chapters, so that it cannot be ahead of them."""

    def __init__(self, path: Path) -> None:
        self._path, self._damaged = path, False
        self._opening = b""
        self._entries: defaultdict[str, list[Entry]] = defaultdict(list)
        with suppress(FileNotFoundError), path.open("rb", buffering=0) as file:
            data = records.steady_mark(file) + file.readall()
            self._opening = data[_OPENING]
            for record in self._salvaged(data):
                for entry in _read_entries(record.payload):
                    self._entries[entry[0]].append(entry)

    def stands(self) -> bool:
        """Whether the log that was read is yet to be retired."""
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            return file.read(_OPENING.stop)[_OPENING] == self._opening
        return False

    def redo(self, disk: Disk, folders: Mapping[int, Path]) -> list[Place]:
        """Write it again into the chapters that are in these slots' folders. Gives what needs syncing."""
        written: list[Place] = []
        for stem, entries in self._entries.items():
            if folder := folders.get(slot_of(stem)):
                path = f"{folder}/{stem}.journal"
                with suppress(FileNotFoundError), disk.opened(path) as descriptor:
                    for offset, data in _runs(entries):
                        disk.write_all(descriptor, data, offset)
                    if self._damaged:  # so that a hole is not taken for a torn tail
                        disk.write_all(descriptor, records.mark(*entries[-1][1]), 0)
                    written.append(path)
        return written

    def _salvaged(self, data: bytes) -> Iterator[records.Record]:
        """Damage here loses nothing, unless a power cut took the same bytes from a chapter."""
        start, durable = records.START, 0
        with suppress(Damage):  # a log's first write may be torn
            durable = records.read_mark(data)[0]
        while True:
            try:
                yield from records.read_records(data[start:], start, durable)
                return
            except Damage as damage:
                log.error("After a power cut, streams may lack samples: %s of %s.", damage, self._path)
                self._damaged, size = True, records.size_at(data, damage.offset)
                if size is None or damage.offset + size >= len(data):
                    return
                start = damage.offset + size


def _runs(entries: list[Entry]) -> Iterator[tuple[int, bytearray]]:
    """Those that follow on are joined. Each run comes with its offset."""
    start, run = 0, bytearray()
    for _, (length, _), tail in entries:
        if length - len(tail) != start + len(run):
            yield start, run
            start, run = length - len(tail), bytearray()
        run += tail
    yield start, run
