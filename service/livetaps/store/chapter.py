"""One file of a stream's journal: a snapshot, then the pushes and changes that followed it."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from io import FileIO
from pathlib import Path
from typing import Self

from livetaps.store import records
from livetaps.store.records import Damage, Record

BLOCK = 4096  # the least that a file takes of a disk
_NAME = re.compile(r"([0-9a-f]{32})-([0-9]+)-([0-9]+)\.(journal|draft)")

End = tuple[int, int]  # a length and the count there are one value, so that any thread sees them agree
_NO_TAIL = ((0, 0), b"")


class Chapter:
    """It is a draft until its snapshot is on disk, so only a draft can have a torn one."""

    __slots__ = (
        *("at", "draft", "durable", "end", "failed", "filed", "folder"),
        *("key", "marked", "number", "span", "stem", "tail"),
    )

    def __init__(self, folder: Path, key: str, number: int, at: int, draft: bool, length: int) -> None:
        self.folder, self.key, self.number, self.at, self.draft = folder, key, number, at, draft
        self.stem = f"{key}-{number}-{at}"
        self.end: End = (length, at)
        self.durable = self.end  # as much as is on disk, here or in the shared log
        self.filed = self.end  # as much as is on disk here
        self.tail: tuple[End, bytes] = _NO_TAIL  # an end, and the last bytes before it, for the shared log
        self.marked = length  # as much as its mark need not be rewritten for
        self.failed = False  # a sync failed, so what was written may never reach the disk
        self.span: tuple[float, float] | None = None  # of its samples' times, once it is complete and read

    @classmethod
    def found_in(cls, folder: Path) -> Iterator[Self]:
        with os.scandir(folder) as entries:
            for entry in entries:
                if name := _NAME.fullmatch(entry.name):
                    try:
                        length = entry.stat().st_size
                    except FileNotFoundError:  # a running service has just renamed or dropped it
                        length = 0
                    yield cls(folder, name[1], int(name[2]), int(name[3]), name[4] == "draft", length)

    @property
    def size(self) -> int:
        return max(self.end[0], BLOCK)

    @property
    def path(self) -> Path:
        return Path(self)

    @property
    def name(self) -> str:
        return os.fspath(self).rpartition("/")[2]  # a takeover would spend much of its time making Paths

    def settle(self, end: End) -> None:
        """It ends there, and that much is on disk."""
        self.end = end
        self.note_filed(end)

    def note_filed(self, end: End) -> None:
        self.durable = self.filed = end
        if self.tail[0] == end:
            self.tail = _NO_TAIL

    def __fspath__(self) -> str:
        return self.path_as(self.draft)

    def path_as(self, draft: bool) -> str:
        return f"{self.folder}/{self.stem}.{'draft' if draft else 'journal'}"

    def open(self) -> FileIO:
        try:
            return FileIO(os.fspath(self))
        except FileNotFoundError:  # it may have just stopped being a draft
            return FileIO(self.path_as(draft=False))

    def read(self, start: int = 0, size: int = -1) -> bytes:
        with self.open() as file:
            if start:
                file.seek(start)
            return file.read(size)

    def records(self, start: int = records.START, trust_mark: bool = True) -> Iterator[Record]:
        """From an offset on. A draft whose snapshot is torn has fewer than two."""
        with self.open() as file:
            mark = records.steady_mark(file)
            file.seek(start)
            data = file.readall()
        unwritten = self.draft and (len(mark) < records.START or not any(mark))
        durable = records.read_mark(mark)[0] if trust_mark and not unwritten else 0
        return records.read_records(data, start, durable)

    def glance(self) -> tuple[bytes, int]:
        """Its label and its last count, without reading or checking what lies between."""
        opening = self.read(0, BLOCK)
        self.marked, count = records.read_mark(opening)
        label = next(records.read_records(opening[records.START :], records.START, 0), None)
        label = label or next(self.records(), None)  # a long schedule makes a long label
        if label is None:
            raise Damage(records.START, "the snapshot is missing")
        if self.marked < self.end[0]:
            start = max(self.marked, records.START)
            tail = opening[start:] if len(opening) == self.end[0] else self.read(start)
            for record in records.read_records(tail, start, self.marked):
                count = record.at + record.samples
        return bytes(label.payload), count


def chapters_in(folder: Path) -> dict[str, list[Chapter]]:
    """By stream, oldest first."""
    found = defaultdict(list)
    for chapter in sorted(Chapter.found_in(folder), key=lambda chapter: chapter.number):
        found[chapter.key].append(chapter)
    return found
