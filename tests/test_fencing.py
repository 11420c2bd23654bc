"""Takeovers: from an owner that is still running, through a power cut, and against a rival."""

import os
import random
import shutil
import socket
import threading
from contextlib import ExitStack, closing, suppress
from itertools import count

import pytest

from disks import FaultyDisk, LossyDisk, QuickDisk, lay_out
from livetaps.errors import Damaged, Moved, Refused, Storage
from livetaps.server import recording, recovery
from livetaps.sharding.placement import key_of, shard_of, slot_of, slots_of
from livetaps.store import Store, folder, records
from livetaps.store.chapter import Chapter
from plain_client import SPEC, D, X
from stored import close, files_of, history, push, served, uninterrupted, weights

NAMES = ("kept", "pruned", "deleted", "repaired", "new")
SLOTS = sorted({slot_of(key_of(name)) for name in NAMES})
CHANGES = ("make_folder", "open", "write", "truncate", "rename", "link", "remove", "remove_folder", "sync")


class Pause:
    """Runs `meanwhile` just before or just after one of a disk's operations. Its other threads wait too."""

    def __init__(self, disk, step, meanwhile):
        self.reached, self._left, self._meanwhile = False, step, meanwhile
        self._lock = threading.RLock()
        for name in CHANGES:
            setattr(disk, name, self._around(getattr(disk, name)))

    def _around(self, operation):
        def paused(*arguments):
            self._step()
            result = operation(*arguments)
            self._step()
            return result

        return paused

    def _step(self):
        with self._lock:
            self._left -= 1
            if self._left == -1:
                self._meanwhile()
                self.reached = True


class Hoarder(QuickDisk):
    """Leaves the old owner's files within its reach, as a network folder's cached handles do."""

    def remove(self, path):
        if str(path).endswith(".lease"):
            super().remove(path)


def shard(state, disk=None, slots=SLOTS):
    store = Store(state, disk=disk or QuickDisk(), slots=slots)
    store.clearing.join()
    return closing(store)


def write(store, name, new_chapter=False):
    """One more sample. Gives the count that is promised."""
    journal = store.find(name) or store.create(name, 0, b"label", b"filter")
    at = count_in(journal.chapters[-1])
    if new_chapter:
        journal.begin_chapter(at, b"label", b"filter")
    journal.append(records.SAMPLES, at, 1, bytes([at]) * 600)
    store.synced(journal).result()
    return journal.synced


def count_in(chapter):
    return max((record.at + record.samples for record in chapter.records()), default=0)


def counts(store):
    """Reading them checks every record of every chapter."""
    journals = {name: journal for name in NAMES if (journal := store.find(name))}
    return {name: max(map(count_in, journal.chapters)) for name, journal in journals.items()}


def contents(store):
    """Less the marks, which `counts` checks."""
    return {
        path: path.read_bytes()[records.START :]
        for place in {journal.folder for journal in store.journals.values()}
        for path in place.iterdir()
    }


def begin(state, disk):
    """Four streams, each with three chapters of one sample."""
    with closing(Store(state, disk=disk)) as store:
        for name in NAMES[:-1]:
            for chapter in range(3):
                write(store, name, new_chapter=chapter > 0)
    return dict.fromkeys(NAMES[:-1], 3)


@pytest.fixture(scope="module")
def begun(tmp_path_factory):
    state = tmp_path_factory.mktemp("begun") / "state"
    begin(state, QuickDisk())
    with shard(state):
        pass
    for place in state.glob("slots/*"):
        with suppress(OSError):  # the empty slots would only slow each copy
            if int(place.name[:2]) not in SLOTS:
                place.rmdir()
    return state


@pytest.fixture
def fresh(begun, tmp_path):
    """Gives a new copy at each call."""

    def copy():
        shutil.rmtree(tmp_path / "state", ignore_errors=True)
        return shutil.copytree(begun, tmp_path / "state")

    return copy


def strides(quick):
    return pytest.mark.parametrize("stride", [quick, pytest.param(1, marks=pytest.mark.slow)])


def do_everything(store, allowed):
    """Every kind of change, until it is refused. `allowed` follows the counts that a successor may find."""

    def change(name, counts, work):
        allowed[name] |= counts
        work()
        allowed[name] = {min(counts, key=lambda count: count or 0)}

    def repair():
        journal = store.find("repaired")
        snapshot = list(journal.chapters[0].records())[1]
        store.cut_back(journal, 1, (snapshot.end, 0), set_aside=True)

    store.find("pruned").record, store.find("pruned").snapshot_bytes = False, 1
    with suppress(Moved, FileNotFoundError):
        change("kept", {4}, lambda: write(store, "kept"))
        change("kept", {5}, lambda: write(store, "kept", new_chapter=True))
        change("pruned", {4}, lambda: write(store, "pruned", new_chapter=True))
        allowed["new"].add(0)
        change("new", {1}, lambda: write(store, "new"))
        change("deleted", {None}, lambda: store.delete(store.find("deleted")).result())
        change("repaired", {2, 1, 0}, repair)


def as_begun():
    return {name: {3} for name in NAMES} | {"new": {None}}


def check(store, allowed):
    found = counts(store)
    assert all(found.get(name) in allowed[name] for name in NAMES), (found, allowed)
    assert store.find("kept").chapters[0].at == 0


def pause_the_old_owner(state, step, successors_disk):
    allowed, taken = as_begun(), []
    with ExitStack() as stack:

        def take_over():
            successor = stack.enter_context(shard(state, successors_disk))
            taken.append((successor, contents(successor)))

        with shard(state, disk := QuickDisk()) as old:
            pause = Pause(disk, step, take_over)
            do_everything(old, allowed)
        for successor, before in taken:
            assert contents(successor) == before
            check(successor, allowed)
            assert old.failures.recent is None
    return pause.reached


@strides(7)
@pytest.mark.parametrize("successors_disk", [QuickDisk, Hoarder])
def test_an_owner_paused_anywhere_breaks_no_promise_and_changes_nothing(fresh, successors_disk, stride):
    last = next(
        step for step in count(0, stride) if not pause_the_old_owner(fresh(), step, successors_disk())
    )
    assert last > 80


def pause_the_successor(state, step):
    allowed, disk = as_begun(), QuickDisk()
    with shard(state) as old:
        pause = Pause(disk, step, lambda: do_everything(old, allowed))
        with shard(state, disk) as successor:
            check(successor, allowed)
            return pause.reached


@strides(11)
def test_the_old_owner_may_act_at_any_step_of_a_takeover(fresh, stride):
    assert next(step for step in count(0, stride) if not pause_the_successor(fresh(), step)) > 80


def change_names_during_a_takeover(state, step):
    def finish_a_round():
        with suppress(FileNotFoundError):
            draft.rename(last)
            first.unlink()

    first, _, last = files_of(state, "kept")
    draft = last.rename(last.with_suffix(".draft"))
    pause = Pause(disk := QuickDisk(), step, finish_a_round)
    with shard(state, disk) as successor:
        assert counts(successor)["kept"] == 3
        return pause.reached


@strides(5)
def test_the_old_owner_may_rename_and_prune_what_is_being_copied(fresh, stride):
    assert next(step for step in count(0, stride) if not change_names_during_a_takeover(fresh(), step)) > 80


def race(state, step, rivals_slots):
    promised, disk = dict.fromkeys(NAMES[:-1], 3), QuickDisk()
    with ExitStack() as stack:
        owners = []

        def start(*arguments):
            with suppress(Moved):
                owners.append(store := stack.enter_context(shard(state, *arguments)))
                promised["kept"] = write(store, "kept")

        pause = Pause(disk, step, lambda: start(None, rivals_slots))
        with suppress(FileNotFoundError):
            start(disk)
        alive = 0
        for store in owners:
            with suppress(Moved):
                store.check_owner()
                alive += 1
        assert alive == 1
        reached = pause.reached
        with shard(state) as last:
            found = counts(last)
            assert found | {"kept": min(found["kept"], promised["kept"])} == promised
            assert [len(list(state.glob(f"slots/{slot:02}.*"))) for slot in SLOTS] == [1] * len(SLOTS)
    return reached


@strides(11)
@pytest.mark.parametrize("rivals_slots", [SLOTS, [slot_of(key_of("kept"))]])
def test_of_two_successors_at_once_one_is_left_and_nothing_is_lost(fresh, rivals_slots, stride):
    assert next(step for step in count(0, stride) if not race(fresh(), step, rivals_slots)) > 80


@pytest.mark.parametrize("tried", [15, pytest.param(300, marks=pytest.mark.slow)])
def test_a_power_cut_at_any_step_of_a_takeover_loses_nothing(tmp_path, tried):
    disk, cuts, chance = LossyDisk(tmp_path / "state"), [], random.Random(0)
    promised = begin(disk.root, disk)

    def cut():
        cuts.extend(disk.after_power_cut(luck) for luck in (None, *[chance] * 5))

    disk.before_sync = cut
    for slots in (SLOTS[:2], SLOTS, None):
        with shard(disk.root, disk, slots):
            cut()
    for files in chance.sample(cuts, min(tried, len(cuts))):
        lay_out(files, tmp_path / "cut")
        with shard(tmp_path / "cut" / "state", slots=chance.choice([SLOTS, None])) as store:
            assert counts(store) == promised
            assert [len(journal.chapters) for journal in store.journals.values()] == [3] * 4
        shutil.rmtree(tmp_path / "cut")


@pytest.mark.parametrize("slots", [SLOTS, None])
def test_a_fenced_store_says_so_once_and_promises_nothing_more(fresh, slots):
    calls, state = threading.Semaphore(0), fresh()
    with shard(state) as old:
        old.on_fenced = calls.release
        journal, synced = old.find("kept"), write(old, "kept")
        with shard(state, Hoarder(), slots) as new:
            assert calls.acquire(timeout=30)  # though it is idle
            journal.append(records.SAMPLES, synced, 1, b"late")
            for refused in (old.synced(journal), old.delete(journal)):
                assert isinstance(refused.exception(), Moved)
            with pytest.raises(Moved):
                old.create("new", 0, b"label", b"filter")
            assert journal.synced == synced == counts(new)["kept"]
    assert not calls.acquire(blocking=False)


@pytest.mark.parametrize("read", [recovery.load, recovery.repair, None])
def test_files_that_a_successor_removed_are_not_reported_as_expired_or_damaged(tmp_path, read):
    with served(tmp_path) as peer:
        peer.do("open", spec=SPEC)
        push(peer, 0, 50)
    slots = [slot_of(key_of("room"))]
    with shard(tmp_path, slots=slots) as old:
        stream = recovery.load(old, old.find("room"))
        with shard(tmp_path, slots=slots), pytest.raises(Moved):
            read(old, stream.journal) if read else recording.as_it_was(stream, 10)


def test_an_old_owners_mark_cannot_undo_a_repair(fresh):
    with shard(state := fresh()) as old:
        first = old.find("kept").chapters[0]
        with first.path.open("r+b", buffering=0) as held, shard(state) as new:
            snapshot = list((journal := new.find("kept")).chapters[0].records())[1]
            new.cut_back(journal, 1, (snapshot.end, 0), set_aside=True)
            held.write(records.mark(first.end[0], 1))
            assert counts(new)["kept"] == 0


def test_only_the_last_chapter_is_copied_and_a_single_server_copies_nothing(tmp_path, monkeypatch):
    def shared_with_the_next(slots):
        with ExitStack() as stack:
            held = [stack.enter_context(path.open("rb")) for path in files_of(tmp_path, "kept")]
            with shard(tmp_path, slots=slots):
                pairs = zip(held, files_of(tmp_path, "kept"), strict=True)
                return [os.path.samestat(os.fstat(file.fileno()), path.stat()) for file, path in pairs]

    begin(tmp_path, QuickDisk())
    assert shared_with_the_next(None) == [True, True, True]
    monkeypatch.setattr(socket, "gethostname", lambda: "another")
    for slots in (None, SLOTS, None):
        assert shared_with_the_next(slots) == [True, True, False]
    assert (len(list(tmp_path.glob("slots/*"))), len(list(tmp_path.glob("owners/*")))) == (64, 2)


def test_a_takeover_on_a_full_disk_is_refused_and_leaves_nothing(fresh):
    state, disk = fresh(), FaultyDisk()
    before, disk.room = set(state.glob("slots/**/*")), 1000
    with pytest.raises(Storage, match="No space left"):
        Store(state, disk=disk, slots=SLOTS)
    assert set(state.glob("slots/**/*")) == before


def test_a_shard_does_not_make_a_folder_that_is_missing(tmp_path):
    with pytest.raises(Refused, match="not a livetaps state folder"):
        Store(tmp_path / "unmounted", slots=SLOTS)
    assert not list(tmp_path.iterdir())


def back_up_during_a_takeover(state, target, step, monkeypatch):
    opened, calls = Chapter.open, count()

    def open_after_a_takeover(chapter):
        if next(calls) == step:
            with shard(state):
                pass
        return opened(chapter)

    with monkeypatch.context() as patch:
        patch.setattr(Chapter, "open", open_after_a_takeover)
        patch.setattr(folder, "Disk", QuickDisk)
        return folder.back_up(state, target)


@pytest.mark.parametrize("step", [0, 1, 2, 11])
def test_a_backup_follows_a_takeover(fresh, tmp_path, monkeypatch, step):
    assert back_up_during_a_takeover(fresh(), tmp_path / "backup", step, monkeypatch)[0] == 4
    with shard(tmp_path / "backup", slots=None) as store:
        assert counts(store) == dict.fromkeys(NAMES[:-1], 3)
        assert [len(journal.chapters) for journal in store.journals.values()] == [3] * 4


def test_streams_and_history_outlive_any_number_of_shards(tmp_path):
    names = [f"room{index}" for index in range(8)]
    with served(tmp_path) as peer:
        for name in names:
            peer.do("open", name, spec=SPEC)
            push(peer, 0, 50, stream=name)
    for shards in (3, 2, 5):
        with ExitStack() as stack:
            stores = [stack.enter_context(shard(tmp_path, slots=slots_of(i, shards))) for i in range(shards)]
            assert sum(len(store.journals) for store in stores) == len(names)
            for name in names:
                store = stores[shard_of(name, shards)]
                stream = recovery.load(store, store.find(name))
                stream.snapshot()
                store.synced(stream.journal).result()
    with served(tmp_path) as peer:
        for name in names:
            push(peer, 50, 60, stream=name)
            close(weights(peer, name), uninterrupted(60).weights)
            close(history(peer, 0, 60, name)[:2], [X[:60], D[:60]])


def test_damage_is_carried_over_and_a_shard_repairs_it(tmp_path):
    with served(tmp_path) as peer:
        peer.do("open", spec=SPEC)
        push(peer, 0, 50)
    files_of(tmp_path)[-1].write_bytes(b"rubbish")
    with shard(tmp_path, slots=slots_of(0, 1)) as store:
        with pytest.raises(Damaged):
            recovery.load(store, store.find("room"))
        assert recovery.repair(store, store.find("room")).count == 50
    with served(tmp_path) as peer:
        close(weights(peer), uninterrupted(50).weights)
