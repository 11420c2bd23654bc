"""The state folder: a journal for each stream, and the thread that syncs and prunes them.

It knows bytes and counts only. What the records mean is the server's business.
"""

import logging
import os
import resource
import shutil
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from pathlib import Path

from livetaps.errors import Storage
from livetaps.store import folder, retention, syncing
from livetaps.store.chapter import key_of, slot_of
from livetaps.store.disk import Disk
from livetaps.store.journal import Journal

log = logging.getLogger("livetaps.store")

DEFAULT_KEEP = 1 << 30
_GATHER = 0.04  # seconds from one round of syncing to the next
_LEAST_CHAPTER, _MOST_CHAPTER = 64 << 10, 16 << 20


class Store:
    def __init__(self, root: Path, keep: int = DEFAULT_KEEP, disk: Disk | None = None) -> None:
        self.root, self.keep, self.disk = root.resolve(), keep, disk or Disk()
        self._lock = folder.claim(self.root, self.disk)
        self.journals: dict[str, Journal] = {}
        try:
            for slot in folder.slot_folders(self.root):
                for key, chapters in folder.chapters_in(slot).items():
                    self.journals[key] = journal = Journal(self, slot, key, chapters)
                    journal.counted_bytes = journal.size
            if self.journals:  # a killed process leaves writes that are not yet on disk
                self.disk.sync_everything(self.root)
        except BaseException:
            os.close(self._lock)
            raise
        self.used = sum(journal.counted_bytes for journal in self.journals.values())
        self.spare_descriptors = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], 1 << 16) // 2
        self.wants_snapshot: Callable[[Journal], None] = lambda _: None  # called from the store's thread
        self._work = threading.Condition()
        self._dirty: dict[Journal, None] = {}
        self._waiting: list[tuple[Journal, Future[None]]] = []
        self._chores: list[tuple[Callable[[], None], Future[None]]] = []
        self._closing = False
        self._thread = threading.Thread(target=self._keep_house, name="livetaps-store", daemon=True)
        self._thread.start()

    def find(self, name: str) -> Journal | None:
        return self.journals.get(key_of(name))

    def create(self, name: str, at: int, label: bytes, saved_filter: bytes) -> Journal:
        key = key_of(name)
        journal = Journal(self, self.root / "slots" / slot_of(key), key, [])
        journal.begin_chapter(at, label, saved_filter)
        self.journals[key] = journal
        return journal

    def written(self, journal: Journal) -> None:
        with self._work:
            if not self._dirty:
                self._work.notify()
            journal.dirty, self._dirty[journal] = True, None

    def synced(self, journal: Journal) -> Future[None]:
        """Done once all that the journal holds now is on disk."""
        future: Future[None] = Future()
        with self._work:
            self._dirty[journal] = None
            self._waiting.append((journal, future))
            self._work.notify()
        return future

    def delete(self, journal: Journal) -> Future[None]:
        def chore() -> None:
            # The last chapter goes last, so that a crash between cannot bring back an older state.
            journal.close()
            for keep in (1, 0):
                while len(journal.chapters) > keep:
                    self._drop_oldest(journal)
                self.disk.sync([journal.folder])
            del self.journals[journal.key]

        return self._soon(chore)

    def cut_back(self, journal: Journal, chapters: int, end: tuple[int, int] | None, set_aside: bool) -> None:
        """Keep so many chapters, the last of them to `end`. With `set_aside`, the rest is copied out."""

        def chore() -> None:
            aside = self.root / "damaged" / f"{time.strftime('%Y%m%dT%H%M%S')}-{time.time_ns() % 10**9:09}"
            if set_aside:
                self.disk.make_folder(aside)
                for chapter in journal.chapters[max(chapters - 1, 0) :]:
                    shutil.copy(chapter.path, aside)
                self.disk.sync_everything(aside)
            journal.close()
            while len(journal.chapters) > chapters:
                self.disk.remove(journal.chapters[-1].path)
                journal.chapters.pop()
            if end is None:
                del self.journals[journal.key]
            else:
                last = journal.chapters[-1]
                syncing.write_mark(self.disk, last, *end)
                journal.cut(end[0])
                last.end = last.durable = end
            self.disk.sync([journal.folder, *(chapter.path for chapter in journal.chapters[-1:])])
            self._count([journal])

        self._soon(chore).result()

    def chapter_bytes(self, journal: Journal) -> int:
        """About an eighth of the stream's share, so that dropping one loses little of its recording."""
        share = (
            self.keep // (len(self.journals) + 1) if journal.keep is None else min(self.keep, journal.keep)
        )
        return min(max(share // 8, _LEAST_CHAPTER), _MOST_CHAPTER)

    def close(self) -> None:
        with self._work:
            self._closing = True
            self._work.notify()
        self._thread.join()
        for journal in self.journals.values():
            journal.close()
        os.close(self._lock)

    def _soon(self, chore: Callable[[], None]) -> Future[None]:
        future: Future[None] = Future()
        with self._work:
            self._chores.append((chore, future))
            self._work.notify()
        return future

    def _urgent(self) -> bool:
        return bool(self._waiting or self._chores or self._closing)

    def _keep_house(self) -> None:
        closing, last_round = False, 0.0
        while not closing:
            with self._work:
                self._work.wait_for(lambda: self._dirty or self._urgent())
                self._work.wait_for(self._urgent, last_round + _GATHER - time.monotonic())
                closing, last_round = self._closing, time.monotonic()
                dirty, waiting, chores = list(self._dirty), self._waiting, self._chores
                self._dirty, self._waiting, self._chores = {}, [], []
            failure = _attempt(syncing.sync, self.disk, dirty, closing)
            for journal, future in waiting:
                lost = failure or (
                    _STALE if any(chapter.failed for chapter in journal.chapters[-1:]) else None
                )
                _settle(future, lost)
            for chore, future in chores:
                _settle(future, _attempt(chore))
            _attempt(self._prune, list(self.journals.values()) if closing else dirty, closing)

    def _prune(self, changed: list[Journal], closing: bool) -> None:
        self._count(changed)
        self._follow(retention.over_their_own(changed, closing))
        if self.used > self.keep:
            self._follow(retention.over_the_total(list(self.journals.values()), self.used - self.keep))

    def _follow(self, steps: Iterable[retention.Step]) -> None:
        for journal, can_drop in steps:
            if can_drop:
                self._drop_oldest(journal)
            elif not journal.due:
                journal.due = True
                self.wants_snapshot(journal)

    def _drop_oldest(self, journal: Journal) -> None:
        self.disk.remove(journal.chapters[0].path)
        del journal.chapters[0]
        self._count([journal])

    def _count(self, journals: list[Journal]) -> None:
        for journal in journals:
            size = journal.size
            self.used += size - journal.counted_bytes
            journal.counted_bytes = size


_STALE = Storage(
    "an earlier write to the disk failed, so the stream's last samples may not be on it; try again"
)


def _attempt(work: Callable[..., None], *arguments: object) -> Exception | None:
    try:
        work(*arguments)
    except OSError as error:
        log.error("The disk failed: %s", error)
        return Storage(f"the service's disk failed ({error.strerror}), so this may not survive a power cut")
    except Exception as error:  # the thread must live on, or every flush would wait for ever
        log.exception("The store failed unexpectedly.")
        return error
    return None


def _settle(future: Future[None], error: Exception | None) -> None:
    if error:
        future.set_exception(error)
    else:
        future.set_result(None)
