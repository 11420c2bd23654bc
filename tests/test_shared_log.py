"""The one file through which many busy streams are synced."""

import random
import shutil
from contextlib import closing

import pytest

from disks import LossyDisk, QuickDisk, lay_out
from livetaps.errors import Moved, Storage
from livetaps.sharding.placement import SLOTS, slots_of
from livetaps.store import Store, folder, records, shared_log
from livetaps.store.records import Damage

NAMES = [f"room{n}" for n in range(6)]


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(shared_log, "_IDLE", 1000.0)
    disk = LossyDisk(tmp_path / "state")
    with closing(Store(disk.root, disk=disk)) as store:
        for name in NAMES:
            store.synced(store.create(name, 0, b"label", b"filter")).result()
        yield store


def write(store, size=100):
    """A sample for each stream, all synced in one round."""
    with store._work:
        for journal in store.journals.values():
            at = journal.chapters[-1].end[1]
            journal.append(records.SAMPLES, at, 1, bytes([at % 255 + 1]) * size)
        futures = [store.synced(journal) for journal in store.journals.values()]
    for future in futures:
        future.result()


def count_in(journal):
    found = list(journal.chapters[-1].records())
    assert [record.at for record in found[2:]] == list(range(found[0].at, found[0].at + len(found) - 2))
    return found[-1].at + found[-1].samples


def counts(state, slots=None):
    with closing(Store(state, disk=QuickDisk(), slots=slots)) as store:
        return {name: count_in(journal) for name in NAMES if (journal := store.find(name))}


def after_power_cut(store, tmp_path, files=None):
    shutil.rmtree(tmp_path / "cut", ignore_errors=True)
    lay_out(files or store.disk.after_power_cut(), tmp_path / "cut")
    return tmp_path / "cut" / "state"


def log_of(state):
    return next(state.glob("owners/*.log"), None)


@pytest.mark.parametrize("reader", ["restart", "shards", "backup"])
def test_what_only_the_log_has_survives_a_power_cut(store, tmp_path, reader, monkeypatch):
    for _ in range(3):
        write(store)
    state = after_power_cut(store, tmp_path)
    assert max(path.stat().st_size for path in state.glob("slots/*/*")) < 150
    if reader == "shards":
        assert counts(state, slots_of(0, 2)) | counts(state, slots_of(1, 2)) == dict.fromkeys(NAMES, 3)
    elif reader == "backup":
        monkeypatch.setattr(folder, "Disk", QuickDisk)
        folder.back_up(state, state := tmp_path / "backup")
    assert counts(state) == dict.fromkeys(NAMES, 3)
    assert log_of(state) is None


@pytest.mark.parametrize("tried", [3, pytest.param(40, marks=pytest.mark.slow)])
def test_a_power_cut_at_any_moment_keeps_what_was_synced(store, tmp_path, tried):
    chance, cuts, retired = random.Random(0), [], 0
    store._log._most = 3000

    def cut():
        promised = {name: store.find(name).synced for name in NAMES}
        cuts.extend((store.disk.after_power_cut(luck), promised) for luck in (None, chance))

    store.disk.before_sync = cut
    for _ in range(25):
        if chance.random() < 0.3:
            journal = store.find(chance.choice(NAMES))
            journal.begin_chapter(journal.chapters[-1].end[1], b"label", b"filter")
        write(store, chance.choice([10, 10, 10, 700, 20_000]))
        retired += log_of(store.root) is None
        cut()
    store.disk.before_sync = lambda: None
    assert 0 < retired < 25
    for files, promised in chance.sample(cuts, min(tried, len(cuts))):
        state = after_power_cut(store, tmp_path, files)
        for draft in state.glob("slots/*/*.draft"):
            draft.unlink()
        found = counts(state, chance.choice([None, range(SLOTS)]))
        assert all(found[name] >= promised[name] for name in NAMES)


def test_a_new_stream_gets_nothing_of_a_deleted_one(store, tmp_path):
    write(store)
    store.delete(store.find("room0")).result()
    store.synced(store.create("room0", 0, b"label", b"filter")).result()
    assert counts(after_power_cut(store, tmp_path)) == dict.fromkeys(NAMES, 1) | {"room0": 0}


def test_with_no_room_for_the_log_the_chapters_are_synced(store, tmp_path):
    write(store)
    store.disk.room = len(NAMES) * (100 + records.OVERHEAD) + 50
    write(store)
    assert counts(after_power_cut(store, tmp_path)) == dict.fromkeys(NAMES, 2)


def test_after_a_failed_sync_the_log_is_written_into_the_chapters_again(store, tmp_path):
    write(store)
    store.disk.broken = True
    with pytest.raises(Storage):
        store.delete(store.find("room0")).result()
    with store.disk.opened(chapter := store.find("room1").chapters[-1]) as descriptor:
        store.disk.write_all(descriptor, bytes(100), chapter.end[0] - 100)  # the system dropped its page
    store.disk.broken = False
    store.delete(store.find("room0")).result()
    assert log_of(state := after_power_cut(store, tmp_path)) is None
    assert counts(state) == dict.fromkeys(NAMES[1:], 1)


def test_a_fenced_owner_promises_nothing_through_its_log(store):
    write(store)
    next(store.root.glob("owners/*.lease")).unlink()
    with pytest.raises(Moved):
        write(store)
    assert {journal.synced for journal in store.journals.values()} == {1}
    assert log_of(store.root)


def test_damage_to_the_log_harms_only_streams_that_needed_it(store, tmp_path, caplog):
    for _ in range(3):
        write(store)
    killed, cut = shutil.copytree(store.root, tmp_path / "killed"), after_power_cut(store, tmp_path)
    for state in (killed, cut):
        data = bytearray(log_of(state).read_bytes())
        data[len(data) // 2] ^= 1
        log_of(state).write_bytes(data)
    assert counts(killed) == dict.fromkeys(NAMES, 3)
    assert "does not match its checksum" in caplog.text
    with pytest.raises(Damage):
        counts(cut)
