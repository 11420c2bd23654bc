"""Power cuts, full disks and failing ones."""

import random
import shutil
import subprocess

import numpy as np
import pytest

from disks import FaultyDisk, LossyDisk, lay_out
from livetaps import Filter
from plain_client import SPEC, D, X, samples
from stored import close, files_of, history, push, served, uninterrupted, weights
from waiting import eventually

NAMES = ("a", "b")


class Story:
    """Random requests, with each state that a stream has had and the oldest that a power cut may leave."""

    def __init__(self, chance):
        self.chance, self.twins = chance, {}
        self.states = {name: [None] for name in NAMES}
        self.promised = dict.fromkeys(NAMES, 0)

    def step(self, peer):
        name, other = self.chance.sample(NAMES, 2)
        twin, roll = self.twins.get(name), self.chance.random()
        if twin is None and other in self.twins:
            self._change(peer, name, Filter.from_bytes(self.twins[other].to_bytes()), "clone", other, to=name)
        elif twin is None:
            self._change(peer, name, Filter(**SPEC), "open", name, spec=SPEC)
        elif roll < 0.08:
            self._change(peer, name, None, "delete", name)
        elif roll < 0.2:
            twin.set(weights=(new := [roll] * 4))
            self._change(peer, name, twin, "set", name, weights=new)
        elif roll < 0.25:
            self._change(peer, name, twin, "flush", name)
        else:
            start, stop = twin.count, twin.count + self.chance.choice([1, 40, 2500])
            twin.process(X[start:stop], D[start:stop])
            self._note(name, twin)
            synced, states = peer.do("push", name, **samples(start, stop))["synced"], self.states[name]
            while states[self.promised[name]][0] < synced:
                self.promised[name] += 1

    def _change(self, peer, name, twin, *request, **fields):
        self._note(name, twin)
        peer.do(*request, **fields)
        self.promised[name] = len(self.states[name]) - 1

    def _note(self, name, twin):
        self.states[name].append(twin and (twin.count, twin.weights))
        self.twins = {key: value for key, value in (self.twins | {name: twin}).items() if value}


def check(peer, name, allowed):
    reply = peer.ask("get", name)
    if not reply["ok"]:
        assert reply["code"] == "unknown_stream", reply
        assert None in allowed
        return
    found = np.frombuffer(reply["weights"])
    assert any(s and s[0] == reply["count"] and np.abs(s[1] - found).max() < 1e-9 for s in allowed)
    if (last := reply["count"] - 1) >= reply["first"]:  # so a writer can repeat what was not answered
        peer.do("push", name, at=last, **samples(last, last + 1))
    peer.do("push", name, at=reply["count"], **samples(0, 1))


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 4))])
def test_a_power_cut_at_any_moment_keeps_every_promise(tmp_path, seed):
    story, disk, cuts, chance = (
        Story(random.Random(seed)),
        LossyDisk(tmp_path / "state"),
        [],
        random.Random(0),
    )

    def cut():
        for luck in (None, chance):
            promised = dict(story.promised)  # before the cut, and the states that it may show after
            files = disk.after_power_cut(luck)
            cuts.append((files, {name: story.states[name][promised[name] :] for name in NAMES}))

    disk.before_sync = cut
    with served(disk.root, disk, keep="200KiB") as peer:
        for _ in range(40):
            story.step(peer)
            cut()
    cut()
    for files, allowed in chance.sample(cuts, len(cuts) if seed else 50):
        lay_out(files, tmp_path / "cut")
        with served(tmp_path / "cut" / "state") as peer:
            for name in NAMES:
                check(peer, name, allowed[name])
        shutil.rmtree(tmp_path / "cut")


def count_after_power_cut(disk, folder):
    lay_out(disk.after_power_cut(), folder)
    with served(folder / "state") as peer:
        count = peer.do("get")["count"]
        close(weights(peer), uninterrupted(count).weights)
    return count


def test_synced_catches_up_by_itself_and_is_true(tmp_path):
    disk = LossyDisk(tmp_path / "state")
    with served(disk.root, disk) as peer:
        peer.do("open", spec=SPEC)
        assert peer.do("push", **samples(0, 100))["synced"] in (0, 100)
        eventually(lambda: peer.do("get")["synced"] == 100)
        assert count_after_power_cut(disk, tmp_path / "cut") == 100


def test_with_sync_always_every_answered_push_survives(tmp_path):
    disk = LossyDisk(tmp_path / "state")
    with served(disk.root, disk, sync="always") as peer:
        peer.do("open", spec=SPEC)
        for at in range(0, 30, 10):
            assert peer.do("push", **samples(at, at + 10))["synced"] == at + 10
            assert count_after_power_cut(disk, tmp_path / f"cut{at}") == at + 10


def check_full_disk(peer, make_room):
    before = peer.do("get")
    refused = [
        peer.ask("push", **samples(100, 2100)),
        peer.ask("set", mu={"schedule": "piecewise", "points": [[k, 0.1] for k in range(500)]}),
        peer.ask("open", spec=SPEC | {"taps": 8}, replace=True),
        peer.ask("open", "new", spec=SPEC),
        peer.ask("clone", to="new"),
    ]
    assert [reply["code"] for reply in refused] == ["storage"] * 5
    assert all("No space left" in reply["error"] for reply in refused)
    assert peer.do("get") == before
    assert [row["stream"] for row in peer.do("list")["streams"]] == ["room"]
    make_room()
    push(peer, 100, 200)
    peer.do("open", "new", spec=SPEC)
    assert peer.do("flush")["synced"] == 200
    close(weights(peer), uninterrupted(200).weights)
    close(history(peer, 0, 200)[:2], [X[:200], D[:200]])


@pytest.mark.parametrize("room", [0, 700])
def test_a_full_disk_refuses_and_changes_nothing(tmp_path, room):
    disk = LossyDisk(tmp_path / "state")
    with served(disk.root, disk) as peer:
        peer.do("open", spec=SPEC)
        push(peer, 0, 100)
        peer.do("flush")
        disk.room = room
        check_full_disk(peer, lambda: setattr(disk, "room", None))
        assert count_after_power_cut(disk, tmp_path / "cut") == 200


@pytest.fixture
def small_disk(tmp_path):
    command = ["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", tmp_path]
    if not shutil.which("mount") or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("a tmpfs cannot be mounted here")
    yield tmp_path
    subprocess.run(["umount", tmp_path], check=True)


@pytest.mark.slow
def test_a_real_disk_that_is_full(small_disk):
    with served(small_disk / "state") as peer:
        peer.do("open", spec=SPEC)
        push(peer, 0, 100)
        peer.do("flush")
        (small_disk / "ballast").write_bytes(bytes(shutil.disk_usage(small_disk).free))
        check_full_disk(peer, (small_disk / "ballast").unlink)


def test_a_full_disk_can_be_stopped_started_and_emptied(tmp_path):
    disk = FaultyDisk()
    with served(tmp_path, disk) as peer:
        peer.do("open", spec=SPEC)
        push(peer, 0, 100)
        disk.room = 0
    with served(tmp_path, disk) as peer:
        close(weights(peer), uninterrupted(100).weights)
        peer.do("delete")
    assert not files_of(tmp_path)


@pytest.mark.parametrize("sync", ["grouped", "always"])
def test_a_failed_sync_is_never_reported_as_synced(tmp_path, sync):
    disk = LossyDisk(tmp_path / "state")
    with served(disk.root, disk, sync=sync) as peer:
        peer.do("open", spec=SPEC)
        push(peer, 0, 100)
        peer.do("flush")
        disk.broken = True
        assert peer.ask("push", at=100, **samples(100, 200))["ok"] == (sync == "grouped")
        for _ in range(10):
            assert peer.ask("flush")["code"] == "storage"
            assert peer.ask("push", at=200, **samples(200, 300))["code"] == "storage"
        assert peer.do("get")["synced"] == 100
        eventually(lambda: len(files_of(disk.root)) <= 3)

        # The system may have dropped what it failed to write, so a later sync of that file proves nothing.
        disk.broken = False
        push(peer, 200, 300)
        assert peer.do("flush")["synced"] == 300
        assert count_after_power_cut(disk, tmp_path / "cut") == 300
        assert files_of(disk.root)[-1].name.endswith("-200.journal")
