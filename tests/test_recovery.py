"""Restarts, torn tails, damage and repair."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from disks import QuickDisk
from livetaps import Filter
from livetaps.errors import Damaged
from livetaps.server import recovery
from livetaps.store import Store, records
from plain_client import SPEC, samples
from stored import as_if_killed, close, files_of, push, served, uninterrupted, weights
from waiting import eventually

COUNTS = (0, 5, 10, 15)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """A folder that was stopped and one that was killed, and the journal's length at each of COUNTS."""
    folder, ends = tmp_path_factory.mktemp("small"), []
    with served(folder / "stopped") as peer:
        for name in ("room", "other"):
            peer.do("open", name, spec=SPEC)
        push(peer, 0, 7, stream="other")
        for count in COUNTS:
            if count:
                push(peer, count - 5, count)
            peer.do("flush")
            ends.append(files_of(folder / "stopped")[0].stat().st_size)
        peer.do("flush", "other")
        as_if_killed(folder / "stopped", folder / "killed")
    return folder, ends


def flipped(data, offset):
    return data[:offset] + bytes([data[offset] ^ 1 << offset % 8]) + data[offset + 1 :]


def cut(data, offset):
    return data[:offset]


def contents(state):
    return {path: path.read_bytes() for path in state.glob("slots/*/*")}


@pytest.mark.parametrize("stride", [113, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("harm", [flipped, cut])
@pytest.mark.parametrize("ending", ["stopped", "killed"])
def test_harm_at_any_offset_is_refused_and_repaired(small, tmp_path, ending, harm, stride):
    state, ends = shutil.copytree(small[0] / ending, tmp_path / "state"), small[1]
    sound, victim = contents(state), files_of(state)[-1]
    right = {count: uninterrupted(count).weights for count in COUNTS}
    for offset in range(0, len(sound[victim]), stride):
        harmed = sound | {victim: harm(sound[victim], offset)}
        for path in files_of(state):
            path.unlink()
        for path, data in harmed.items():
            path.write_bytes(data)
        store = Store(state, disk=QuickDisk())
        try:
            recovery.glance(store, journal := store.find("room"))
            with pytest.raises(Damaged, match=victim.name):
                recovery.load(store, journal)
            assert contents(state) == harmed
            stream = recovery.repair(store, journal)
        finally:
            store.close()
        good = [count for count, end in zip(COUNTS, ends, strict=True) if end <= offset]
        if ending == "stopped" or (harm is flipped and offset < records.START):
            good = COUNTS
        assert (stream and stream.count) == max(good, default=None)
        if stream:
            close(stream.filter.weights, right[stream.count])
        assert [path.read_bytes() for path in state.glob(f"damaged/*/{victim.name}")] == [harmed[victim]]
        shutil.rmtree(state / "damaged")


@pytest.mark.parametrize("stride", [199, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("harm", [flipped, cut])
def test_harm_to_the_past_refuses_only_that_history(small, tmp_path, harm, stride):
    state = shutil.copytree(small[0] / "stopped", tmp_path / "state")
    sound = (victim := files_of(state)[0]).read_bytes()
    with served(state) as peer:
        for offset in range(0, len(sound), stride):
            victim.write_bytes(harm(sound, offset))
            assert peer.ask("history", at=0)["code"] == "storage"
        close(weights(peer), uninterrupted(15).weights)
        push(peer, 15, 20)


def test_a_damaged_stream_is_named_and_others_carry_on(small, tmp_path):
    state = shutil.copytree(small[0] / "killed", tmp_path / "state")
    victim = files_of(state)[0]
    with served(shutil.copytree(state, tmp_path / "sound")) as peer:
        epoch = peer.do("get")["epoch"]
    victim.write_bytes(harmed := flipped(victim.read_bytes(), small[1][-1] - 20))
    for _ in range(2):
        with served(state) as peer:
            for reply in (peer.ask("push", **samples(0, 1)), peer.ask("open", spec=SPEC, replace=True)):
                assert reply["code"] == "storage"
                assert "checksum" in reply["error"]
                assert "livetaps repair" in reply["error"]
            listed = peer.do("list")
            assert ([row["stream"] for row in listed["streams"]], [*listed["damaged"]]) == (
                ["other"],
                ["room"],
            )
            close(weights(peer, "other"), uninterrupted(7).weights)
        assert victim.read_bytes() == harmed
    with served(state) as peer:
        assert peer.do("repair", "other")["repaired"] is False
        assert peer.do("repair")["count"] == 10
        assert peer.ask("push", epoch=epoch, **samples(15, 20))["code"] == "conflict"
        push(peer, 10, 30)
    with served(state) as peer:
        close(weights(peer), uninterrupted(30).weights)


@pytest.mark.parametrize("op", ["repair", "delete"])
def test_a_stream_whose_name_is_lost_is_still_reported(small, tmp_path, op):
    state = shutil.copytree(small[0] / "killed", tmp_path / "state")
    (victim := files_of(state)[0]).write_bytes(b"")
    with served(state) as peer:
        assert [victim.name in cause for cause in peer.do("list")["damaged"].values()] == [True]
        assert peer.ask("open", spec=SPEC)["code"] == "storage"
        peer.do(op)
        assert peer.do("list")["damaged"] == {}
        assert peer.do("open", spec=SPEC)["count"] == 0


@pytest.mark.parametrize("length", [1, 8, 21, 60, 108])
def test_a_torn_tail_is_trimmed(small, tmp_path, length):
    state = shutil.copytree(small[0] / "killed", tmp_path / "state")
    with files_of(state)[0].open("ab") as file:
        file.write(records.record(records.SAMPLES, 15, 5, *samples(15, 20).values())[:length])
    with served(state) as peer:
        assert [row["count"] for row in peer.do("list")["streams"]] == [7, 15]
        push(peer, 15, 16)
        peer.do("flush")
        as_if_killed(state, tmp_path / "again")
    with served(tmp_path / "again") as peer:
        close(weights(peer), uninterrupted(16).weights)


def test_a_stream_that_falls_silent_still_marks_what_is_on_disk(tmp_path):
    with served(tmp_path) as peer:
        peer.do("open", spec=SPEC)
        push(peer, 0, 10)
        file = files_of(tmp_path)[0]
        eventually(lambda: file.read_bytes().startswith(records.mark(file.stat().st_size, 10)))


@pytest.mark.parametrize("ending", ["stopped", "killed"])
def test_a_restart_keeps_everything(tmp_path, ending):
    spec = SPEC | {"mu": {"schedule": "piecewise", "points": [[k, 1 / (k + 1)] for k in range(600)]}}
    with served(tmp_path / "stopped") as peer:
        peer.do("open", spec=spec, settings={"keep": "1MiB"})
        push(peer, 0, 100)
        peer.do("set", mu=0.25, settings={"record": False})
        peer.do("push", x=samples(100, 110)["x"])
        peer.do("set", frozen=True)
        before = peer.do("get")
        as_if_killed(tmp_path / "stopped", tmp_path / "killed")
    with served(tmp_path / ending) as peer:
        assert peer.do("open", spec=spec)["spec"]["mu"] == 0.25
        assert peer.do("get") | {"first": 0} == before


def out_of_memory(*_):
    raise MemoryError


def test_a_push_that_fails_after_it_was_journalled_leaves_no_damage(tmp_path, monkeypatch):
    with served(tmp_path / "live") as peer:
        peer.do("open", spec=SPEC)
        with monkeypatch.context() as patch:
            patch.setattr(Filter, "process_flat", out_of_memory)
            assert peer.ask("push", **samples(50, 60))["code"] == "internal"
        push(peer, 0, 20)
        peer.do("flush")
        as_if_killed(tmp_path / "live", tmp_path / "killed")
    with served(tmp_path / "killed") as peer:
        close(weights(peer), uninterrupted(20).weights)


def test_a_stream_that_cannot_be_loaded_does_not_end_the_service(small, tmp_path, monkeypatch):
    monkeypatch.setattr(Filter, "from_bytes", out_of_memory)
    with served(shutil.copytree(small[0] / "killed", tmp_path / "state")) as peer:
        assert [peer.ask("get", name)["code"] for name in ("room", "other")] == ["internal"] * 2
        peer.do("open", "new", spec=SPEC)


@pytest.mark.slow
def test_killing_the_service_loses_nothing():
    script = Path(__file__).parents[1] / "scripts" / "crash"
    done = subprocess.run([sys.executable, script, "--rounds", "5"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("5 kills")
