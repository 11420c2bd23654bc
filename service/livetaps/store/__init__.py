"""The state folder: a journal for each stream, and the thread that syncs and prunes them.

It knows bytes and counts only. What the records mean is the server's business.
"""

import logging
import math
import os
import resource
import shutil
import threading
import time
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from pathlib import Path

from livetaps.errors import Moved, Storage
from livetaps.sharding.placement import SLOTS, key_of, slot_of
from livetaps.store import folder, generations, health, retention, syncing
from livetaps.store.chapter import Chapter, chapters_in
from livetaps.store.disk import Disk
from livetaps.store.journal import Journal
from livetaps.store.marks import Marks, write_mark

log = logging.getLogger("livetaps.store")

DEFAULT_KEEP = 1 << 30
_GATHER = 0.025  # seconds from one round of syncing to the next
_MARKING = 0.005  # seconds of a round that may go to marks
_WATCH = 1.0  # seconds between an idle store's looks for a successor
_PRUNING_REST = 20  # times as long as it took to look through all the streams


class Store:
    """With `slots`, it takes just those from whoever has them, and its caller holds the folder's lock.

    Stores that have the same `holder` must never be alive together; each then goes on without a takeover.
    """

    def __init__(
        self,
        root: Path,
        keep: int = DEFAULT_KEEP,
        disk: Disk | None = None,
        slots: Collection[int] | None = None,
        holder: bytes = b"",
    ) -> None:
        self.root, self.keep, self.disk = root.resolve(), keep, disk or Disk()
        self.journals: dict[str, Journal] = {}
        with ExitStack() as held:
            try:
                if slots is None:
                    held.callback(os.close, folder.claim(self.root, self.disk))
                    slots, self._generation = range(SLOTS), generations.take_all(self.root, self.disk)
                else:
                    folder.check_format(self.root)
                    take = generations.carry_on if holder else generations.take_over
                    self._generation = take(self.root, self.disk, slots, holder)
            except OSError as error:
                raise Storage(f"cannot take over the state in {self.root}: {error.strerror}") from error
            self._slots = {slot: self._generation.folder(slot) for slot in slots}
            self._find_journals()
            self._held = held.pop_all()
        self.fenced = False  # a later owner exists, so nothing more can be promised
        self.on_fenced: Callable[[], None] = lambda: None  # called once, from the store's thread
        self.used = sum(journal.counted_bytes for journal in self.journals.values())
        self.spare_descriptors = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], 1 << 16) // 2
        self.wants_snapshot: Callable[[Journal], None] = lambda _: None  # called from the store's thread
        self._work = threading.Condition()
        self._dirty: dict[Journal, None] = {}
        self._waiting: list[tuple[Journal, Future[None]]] = []
        self._chores: list[tuple[Callable[[], None], Future[None]]] = []
        self._closing = False
        self.failures = health.Failures()
        self._probe: Future[None] | None = None
        self._dirty_since = self._syncing_since = math.inf
        self._marks = Marks(self.disk)
        self._prune_from, self._prune_owed = 0.0, False
        self._thread = threading.Thread(target=self._keep_house, name="livetaps-store", daemon=True)
        self._thread.start()
        # Removing files takes longer than all the rest of a takeover, so nothing waits for it.
        self.clearing = threading.Thread(
            target=generations.clear_up, args=(self._generation, self.disk, slots), daemon=True
        )
        self.clearing.start()

    def _find_journals(self) -> None:
        try:
            for slot in self._slots.values():
                for key, chapters in chapters_in(slot).items():
                    self.journals[key] = journal = Journal(self, slot, key, chapters)
                    journal.counted_bytes = journal.size
            # A killed process leaves writes that are not yet on disk.
            recent = [chapter for journal in self.journals.values() for chapter in journal.chapters[-2:]]
            self.disk.sync([*recent, *{chapter.folder for chapter in recent}])
        finally:
            self._generation.check()

    def check_owner(self) -> None:
        """Raises Moved if a later owner exists. If not, any later one will have all that is on disk now."""
        try:
            self._generation.check()
        except Moved:
            self.fenced = True
            raise

    def find(self, name: str) -> Journal | None:
        return self.journals.get(key_of(name))

    def create(self, name: str, at: int, label: bytes, saved_filter: bytes) -> Journal:
        key = key_of(name)
        if slot_of(key) not in self._slots:
            raise Moved("the stream belongs to another shard")
        journal = Journal(self, self._slots[slot_of(key)], key, [])
        journal.begin_chapter(at, label, saved_filter)
        self.journals[key] = journal
        return journal

    def written(self, journal: Journal) -> None:
        with self._work:
            if not self._dirty:
                self._dirty_since = time.monotonic()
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

    @property
    def lag(self) -> float:
        """Seconds for which the oldest write has waited to be synced."""
        with self._work:
            return max(0.0, time.monotonic() - min(self._dirty_since, self._syncing_since))

    def examine(self) -> str | None:
        """What is wrong with the disk, if anything. It waits for a write to go the way of all the others."""
        with self._work:
            if self._probe is None or self._probe.done():
                self._probe = self._soon(lambda: health.probe(self.disk, min(self._slots.values())))
            probe = self._probe
        if wait([probe], health.PATIENCE).not_done:
            return f"the disk has not answered for {health.PATIENCE:g} seconds"
        return str(generations.superseded()) if self.fenced else self.failures.recent

    def delete(self, journal: Journal) -> Future[None]:
        def chore() -> None:
            # The last chapter goes last, so that a crash between cannot bring back an older state.
            journal.close()
            for keep in (1, 0):
                while len(journal.chapters) > keep:
                    self._drop(journal, journal.chapters[0])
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
                self._drop(journal, journal.chapters[-1])
            self.disk.sync([journal.folder])
            if end is None:
                del self.journals[journal.key]
                return
            self.check_owner()  # a successor that saw later chapters has linked this one, not copied it
            last = journal.chapters[-1]
            if set_aside:
                self._unshare(last)
            write_mark(self.disk, last, end)
            journal.cut(end[0])
            self.disk.sync([last])
            last.end = last.durable = end
            self._count([journal])

        self._soon(chore).result()

    def _unshare(self, chapter: Chapter) -> None:
        """An earlier owner may have the file open, about to mark a length that it is to lose."""
        copy = chapter.folder / "copy"
        self.disk.create(copy, chapter.read())
        self.disk.sync([copy])
        self.disk.rename(copy, chapter)
        self.disk.sync([chapter.folder])

    def chapter_bytes(self, journal: Journal) -> int:
        return retention.chapter_bytes(journal, self.keep, len(self.journals))

    def close(self) -> None:
        with self._work:
            self._closing = True
            self._work.notify()
        self._thread.join()
        self.clearing.join()
        for journal in self.journals.values():
            journal.close()
        self._held.close()

    def _soon(self, chore: Callable[[], None]) -> Future[None]:
        future: Future[None] = Future()
        with self._work:
            self._chores.append((chore, future))
            self._work.notify()
        return future

    def _urgent(self) -> bool:
        return bool(self._waiting or self._chores or self._closing)

    def _keep_house(self) -> None:
        closing, told, last_round = False, False, 0.0
        while not closing:
            with self._work:
                wake = min(self._marks.due, self._prune_from if self._prune_owed else math.inf)
                idle = _WATCH if self.fenced else min(wake - time.monotonic(), _WATCH)
                self._work.wait_for(lambda: self._dirty or self._urgent(), idle)
                self._work.wait_for(self._urgent, last_round + _GATHER - time.monotonic())
                closing, last_round = self._closing, time.monotonic()
                dirty, waiting, chores = list(self._dirty), self._waiting, self._chores
                self._dirty, self._waiting, self._chores = {}, [], []
                self._syncing_since, self._dirty_since = self._dirty_since, math.inf
            failure = self._attempt(syncing.sync, self.disk, dirty, self.check_owner)
            self._syncing_since = math.inf
            for journal, future in waiting:
                if not self.fenced:
                    self._marks.write_unless_recent(journal)
                stale = any(chapter.failed for chapter in journal.chapters[-1:])
                _settle(future, failure or (Storage(_STALE) if stale else None))
            for chore, future in chores:
                _settle(future, self._attempt(chore) or self._attempt(self.check_owner))
            self._attempt(self._tidy, dirty, closing)
            if self.fenced and not told:
                told = True
                log.warning("Another process has taken over this one's streams in %s.", self.root)
                self.on_fenced()

    def _tidy(self, dirty: list[Journal], closing: bool) -> None:
        self._marks.owe(dirty)
        now = math.inf if closing else time.monotonic()
        try:
            self._prune(list(self.journals.values()) if closing else dirty, closing)
        finally:
            self._marks.write_owed(now, max(now, time.monotonic()) + _MARKING)

    def _attempt(self, work: Callable[..., None], *arguments: object) -> Exception | None:
        if self.fenced:
            return generations.superseded()
        try:
            work(*arguments)
        except Moved as moved:
            return moved
        except OSError as error:
            with suppress(Moved, OSError):
                self.check_owner()
            if self.fenced:  # a successor has removed the folder, and the disk is well
                return generations.superseded()
            self.failures.note(error)
            log.error("The disk failed: %s", error)
            return Storage(
                f"the service's disk failed ({error.strerror}), so this may not survive a power cut"
            )
        except Exception as error:  # the thread must live on, or every flush would wait for ever
            log.exception("The store failed unexpectedly.")
            return error
        return None

    def _prune(self, changed: list[Journal], closing: bool) -> None:
        self._count(changed)
        for journal in changed:  # its settings and its share may have changed
            journal.most_bytes = self.chapter_bytes(journal)
        self._follow(retention.over_their_own(changed, closing))
        start = time.monotonic()
        self._prune_owed = self.used > self.keep
        if self._prune_owed and (closing or start >= self._prune_from):
            self._prune_owed, working = False, time.thread_time()
            self._follow(retention.over_the_total(list(self.journals.values()), self.used - self.keep))
            self._prune_from = start + _PRUNING_REST * (time.thread_time() - working)

    def _follow(self, steps: Iterable[retention.Step]) -> None:
        for journal, chapter in steps:
            if chapter:
                self._drop(journal, chapter)
            else:
                journal.due = True
                self.wants_snapshot(journal)

    def _drop(self, journal: Journal, chapter: Chapter) -> None:
        self.disk.remove(chapter)
        journal.chapters.remove(chapter)
        self._count([journal])

    def _count(self, journals: list[Journal]) -> None:
        for journal in journals:
            size = journal.size
            self.used += size - journal.counted_bytes
            journal.counted_bytes = size


_STALE = "an earlier write to the disk failed, so the stream's last samples may not be on it; try again"


def _settle(future: Future[None], error: Exception | None) -> None:
    if error:
        future.set_exception(error)
    else:
        future.set_result(None)
