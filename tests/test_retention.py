"""How much of the past is kept."""

from contextlib import suppress

import numpy as np

from disks import QuickDisk
from livetaps.store import Store, records
from plain_client import SPEC, X, samples
from stored import as_if_killed, close, files_of, history, push, served, uninterrupted, weights
from waiting import eventually

ALL = len(X)  # samples, which take 1.6 MB


def size_of(state, pattern="*"):
    total = 0
    for path in state.glob(f"slots/*/{pattern}"):
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def test_the_oldest_goes_first_and_is_then_expired(tmp_path):
    with served(tmp_path, keep="600KiB") as peer:
        peer.do("open", spec=SPEC)
        peer.do("set", at=0, mu=0.5)
        results = push(peer, 0, ALL, 1000)
        eventually(lambda: size_of(tmp_path) <= 600 << 10)
    with served(tmp_path) as peer:
        first = peer.do("get")["first"]
        assert 400 << 10 < (ALL - first) * 16 <= 600 << 10
        close(history(peer, first, ALL)[2:], results[:, first:])
        for op, fields in [
            ("push", {"at": first - 1, **samples(first - 1, first + 1)}),
            ("history", {"at": first - 1}),
            ("clone", {"at": first - 1, "to": "new"}),
            ("set", {"at": 0, "mu": 0.5}),
        ]:
            reply = peer.ask(op, **fields)
            assert (reply["code"], reply["count"], reply["first"]) == ("expired", ALL, first)


def test_a_busy_stream_does_not_push_out_quiet_ones(tmp_path):
    quiet = [f"quiet {n}" for n in range(30)]
    with served(tmp_path, keep="700KiB") as peer:
        for name in ("room", *quiet):
            peer.do("open", name, spec=SPEC)
            push(peer, 0, 600, stream=name)
        push(peer, 600, ALL // 2, 2000)
        push(peer, ALL // 2, ALL)  # by itself, more than the limit
        eventually(lambda: size_of(tmp_path) <= 700 << 10)
        assert [peer.do("get", name)["first"] for name in quiet] == [0] * 30


def test_a_stream_s_own_limit_can_be_lowered_at_any_time(tmp_path):
    with served(tmp_path) as peer:
        peer.do("open", spec=SPEC)
        push(peer, 0, ALL, 10_000)
        assert peer.do("get")["first"] == 0
        peer.do("set", settings={"keep": "200KiB"})
        eventually(lambda: size_of(tmp_path) <= 200 << 10)
        peer.do("push", **samples(0, ALL))  # and then silence
        eventually(lambda: size_of(tmp_path) <= 200 << 10)


def test_a_lower_total_holds_after_a_restart_with_no_requests(tmp_path):
    with served(tmp_path) as peer:
        peer.do("open", spec=SPEC)
        push(peer, 0, ALL)
    with served(tmp_path, keep="100KiB"):
        eventually(lambda: size_of(tmp_path) <= 100 << 10)


def test_what_recovery_needs_is_never_dropped(tmp_path):
    with served(tmp_path / "live", keep=1) as peer:
        peer.do("open", spec=SPEC)
        push(peer, 0, 20_000, 1000)
        eventually(lambda: size_of(tmp_path / "live") < 10_000)
        push(peer, 20_000, 20_010)
        peer.do("flush")
        as_if_killed(tmp_path / "live", tmp_path / "killed")
    for ending in ("live", "killed"):
        with served(tmp_path / ending, keep=1) as peer:
            close(weights(peer), uninterrupted(20_010).weights)


def test_without_a_recording_only_recent_pushes_stay(tmp_path):
    with served(tmp_path) as peer:
        peer.do("open", spec=SPEC, settings={"record": False})
        for _ in range(12):
            last = peer.do("push", **samples(0, ALL))
        eventually(lambda: len(files_of(tmp_path)) == 2)
        assert size_of(tmp_path) < 10 << 20
        assert peer.do("push", at=last["at"], **samples(0, ALL))["y"] == last["y"]
        before = weights(peer)
    assert size_of(tmp_path) < 10_000
    with served(tmp_path) as peer:
        np.testing.assert_array_equal(weights(peer), before)


def test_many_idle_streams_do_not_cut_a_busy_one_into_crumbs(tmp_path):
    store = Store(tmp_path, keep=64 << 20, disk=QuickDisk())
    try:
        journal = [store.create(str(n), 0, b"label", b"filter") for n in range(200)][-1]
        for at in range(256):
            if journal.due:
                journal.begin_chapter(at, b"label", b"filter")
            journal.append(records.SAMPLES, at, 1, bytes(1 << 16))
        assert len(journal.chapters) < 50
    finally:
        store.close()
