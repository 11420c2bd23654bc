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
from collections import deque
from collections.abc import Callable, Collection
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from pathlib import Path

from livetaps.errors import Moved, Storage
from livetaps.sharding.placement import SLOTS, key_of, slot_of
from livetaps.store import folder, generations, health, syncing
from livetaps.store.chapter import Chapter, End, chapters_in
from livetaps.store.disk import Disk
from livetaps.store.journal import Journal
from livetaps.store.marks import write_mark
from livetaps.store.shared_log import SharedLog
from livetaps.store.upkeep import Upkeep

log = logging.getLogger("livetaps.store")

DEFAULT_KEEP = 1 << 30
_GATHER = 0.025  # seconds from one round of syncing to the next
_WATCH = 1.0  # seconds between an idle store's looks for a successor
_STALE = "an earlier write to the disk failed, so the stream's last samples may not be on it; try again"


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
                self._slots = {slot: self._generation.folder(slot) for slot in slots}
                self._log = SharedLog(self.disk, self._generation.log, self._slots, keep)
                if self._log.doubtful:
                    self._log.retire(self._generation.check)
            except OSError as error:
                raise Storage(f"cannot take over the state in {self.root}: {error.strerror}") from error
            self._find_journals()
            self._held = held.pop_all()
        self.fenced = False  # a later owner exists, so nothing more can be promised
        self.on_fenced: Callable[[], None] = lambda: None  # called once, from the store's thread
        self.upkeep = Upkeep(self.disk, self.journals, keep)
        self.spare_descriptors = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] * 3 // 4, 1 << 17)
        self._work = threading.Condition()
        self._dirty: deque[Journal] = deque()
        self._waiting: list[tuple[Journal, bool, Future[None]]] = []
        self._chores: list[tuple[Callable[[], None], Future[None]]] = []
        self._closing = False
        self.failures = health.Failures()
        self._probe: Future[None] | None = None
        self._dirty_since = self._syncing_since = math.inf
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
                    self.journals[key] = Journal(self, slot, key, chapters)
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
        journal.dirty = True
        self._dirty.append(journal)
        if self._dirty_since == math.inf:  # only the first of a round needs the lock
            with self._work:
                self._dirty_since = time.monotonic()
                self._work.notify()

    def synced(self, journal: Journal, mark: bool = False) -> Future[None]:
        """Done once all that the journal holds now is on disk; with `mark`, once its own file says so."""
        future: Future[None] = Future()
        with self._work:
            self._waiting.append((journal, mark, future))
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
            if self._log.may_hold(journal.key):
                self._retire_log()  # or its entries could be redone into a new stream of that name
            # The last chapter goes last, so that a crash between cannot bring back an older state.
            journal.close()
            for keep in (1, 0):
                while len(journal.chapters) > keep:
                    self.upkeep.drop(journal, journal.chapters[0])
                self.disk.sync([journal.folder])
            del self.journals[journal.key]

        return self._soon(chore)

    def cut_back(self, journal: Journal, chapters: int, end: End | None, set_aside: bool) -> None:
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
                self.upkeep.drop(journal, journal.chapters[-1])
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
            last.settle(end)
            self.upkeep.count([journal])

        self._soon(chore).result()

    def _unshare(self, chapter: Chapter) -> None:
        """An earlier owner may have the file open, about to mark a length that it is to lose."""
        copy = chapter.folder / "copy"
        self.disk.create(copy, chapter.read())
        self.disk.sync([copy])
        self.disk.rename(copy, chapter)
        self.disk.sync([chapter.folder])

    def chapter_bytes(self, journal: Journal) -> int:
        return self.upkeep.chapter_bytes(journal)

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
                due = min(self.upkeep.due, self._log.due)
                idle = _WATCH if self.fenced else min(due - time.monotonic(), _WATCH)
                self._work.wait_for(lambda: self._dirty_since < math.inf or self._urgent(), idle)
                self._work.wait_for(self._urgent, last_round + _GATHER - time.monotonic())
                closing, last_round = self._closing, time.monotonic()
                waiting, chores, self._waiting, self._chores = self._waiting, self._chores, [], []
                self._syncing_since, self._dirty_since = self._dirty_since, math.inf
            changed = self._sync(waiting)
            for chore, future in chores:
                _settle(future, self._attempt(chore) or self._attempt(self.check_owner))
            if self._log.due <= time.monotonic() or (closing and self._log.due < math.inf):
                self._attempt(self._retire_log)
            self._attempt(self.upkeep.see_to, changed, closing)
            if self.fenced and not told:
                told = True
                log.warning("Another process has taken over this one's streams in %s.", self.root)
                self.on_fenced()

    def _sync(self, waiting: list[tuple[Journal, bool, Future[None]]]) -> set[Journal]:
        """Gives the journals that need upkeep now. Those in the shared log get it when that is retired."""
        changed = {journal for journal, _, _ in waiting}
        marked = {journal for journal, mark, _ in waiting if mark}
        dirty = changed.union([self._dirty.popleft() for _ in range(len(self._dirty))])

        def sync() -> None:
            others = syncing.through_log(self._log, dirty, marked, self.check_owner)
            changed.update(others)
            syncing.in_place(self.disk, others, self.check_owner)

        failure = self._attempt(sync)
        self._syncing_since = math.inf
        for journal, mark, future in waiting:
            if mark and not self.fenced:
                self.upkeep.marks.write(journal)
            stale = any(chapter.failed for chapter in journal.chapters[-1:])
            _settle(future, failure or (Storage(_STALE) if stale else None))
        return changed

    def _retire_log(self) -> None:
        self.upkeep.put_off |= {chapter.key: None for chapter in self._log.retire(self.check_owner)}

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
            self._log.note_failure()
            log.error("The disk failed: %s", error)
            return Storage(
                f"the service's disk failed ({error.strerror}), so this may not survive a power cut"
            )
        except Exception as error:  # the thread must live on, or every flush would wait for ever
            log.exception("The store failed unexpectedly.")
            return error
        return None


def _settle(future: Future[None], error: Exception | None) -> None:
    if error:
        future.set_exception(error)
    else:
        future.set_result(None)
