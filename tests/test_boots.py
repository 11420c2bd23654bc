"""A sender's reboots, and indices that leap."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import plain_client
import test_client_restarts
from conftest import running
from plain_client import SPEC, X, samples, wired

wires, peer, served = plain_client.wires, plain_client.peer, test_client_restarts.served


def x_in(peer):
    return np.frombuffer(peer.do("history")["x"])


def events_of(peer, *kinds):
    events = peer.do("get", recent=32)["recent"]["events"]
    return [(event["event"], event["at"]) for event in events if event["event"] in kinds]


def fed(wires, pushes, **fields):
    """Each push is an `at`, with its place in the list as x, or a map."""
    feed, events = wires.feed(), wires.subscribe("events/")
    for n, push in enumerate(pushes):
        more = push if isinstance(push, dict) else {"at": push}
        feed.send("push", **{"spec": SPEC, "x": float(n), "d": 1.0} | fields | more)
    feed.send("flush")
    events.until(lambda event: "only push" in event["message"])
    x = x_in(wires.peer)
    return x[~np.isnan(x)].tolist(), len(x)


@pytest.mark.parametrize(("old", "new"), [("a", "b"), (0, 1), (b"\0", 2.5)])
def test_a_new_boot_starts_from_zero(peer, old, new):
    first = peer.do("push", boot=old, at=0, **samples(0, 10))
    assert peer.ask("push", boot=new, at=3, **samples(13, 15))["next"] == 0
    assert not events_of(peer, "reboot")
    second = peer.do("push", boot=new, at=0, **samples(10, 15))
    assert (second["at"], second["count"]) == (10, 15)
    assert peer.do("push", boot=new, at=0, **samples(10, 15))["e"] == second["e"]
    assert peer.do("push", boot=old, at=0, **samples(0, 10))["e"] == first["e"]
    for straggler in ({"at": 10}, {"at": 15}, {}):
        assert "too late" in peer.ask("push", boot=old, **straggler, **samples(10, 15))["error"]
    gap = peer.ask("push", boot=new, at=6, **samples(16, 17))
    assert (gap["code"], gap["count"], gap["next"]) == ("gap", 15, 5)
    peer.do("push", boot=new, at=5, **samples(15, 20))
    peer.do("push", boot=new, **samples(20, 25))
    assert_array_equal(x_in(peer), X[:25])
    assert events_of(peer, "reboot") == [("reboot", 10)]


@pytest.mark.parametrize("boot", [float("nan"), [1], {}, "a" * 129])
def test_a_bad_boot_is_refused(peer, boot):
    assert "boot" in peer.ask("push", boot=boot, **samples(0, 1))["error"]


def before_a_restart(peer):
    peer.do("push", spec=SPEC | {"rate": 1}, boot="a", at=0, t=100, **samples(0, 10))
    peer.do("push", boot="b", at=0, t=200, **samples(10, 20))


def after_a_restart(peer):
    assert peer.do("push", boot="b", at=0, t=200, **samples(10, 20))["at"] == 10
    assert peer.ask("push", boot="a", at=10, **samples(20, 30))["code"] == "conflict"
    assert "after the last" in peer.ask("push", boot="b", at=10, t=1.7e9, **samples(20, 30))["error"]
    assert peer.do("push", boot="b", at=10, **samples(20, 30))["count"] == 30
    times = b"".join(peer.do("history", at=at, samples=10)["t"] for at in (0, 10, 20))
    assert_array_equal(np.frombuffer(times), np.r_[100:110, 200:220])
    assert not events_of(peer, "reboot")


def test_boots_outlast_a_stop(tmp_path):
    for steps in (before_a_restart, after_a_restart):
        with running(state=tmp_path) as server, wired(server.endpoint) as sockets:
            steps(sockets.peer)


@pytest.mark.slow
def test_boots_outlast_sigkill(served):
    with wired(served.endpoint) as sockets:
        before_a_restart(sockets.peer)
    served.kill()
    served.start()
    with wired(served.endpoint) as sockets:
        after_a_restart(sockets.peer)


def test_the_feed_fills_gaps_within_a_boot(wires):
    order = [("a", 0), ("a", 2), ("b", 1), ("a", 3), ("b", 2), ("a", 4), ("b", 4)]
    assert fed(wires, [{"boot": boot, "at": at} for boot, at in order]) == ([0, 1, 2, 4, 6], 8)
    assert events_of(wires.peer, "reboot", "gap") == [("gap", 1), ("reboot", 3), ("gap", 3), ("gap", 6)]


@pytest.mark.parametrize("fields", [{}, {"boot": 7}], ids=["bare", "boot"])
@pytest.mark.parametrize(
    ("indices", "taken", "count"),
    [
        ([2**23, 0, 1], [1, 2], 2),
        ([0, 2**40, 2**40, 2**40, 1, 2**40 + 1, 2, 2**40 + 2, 3], [0, 4, 6, 8], 4),
        ([0, 5000, 1, 2, 4, 2], [0, 1, 2, 3, 4], 5005),
        ([0, 2**40, 2**40 + 1, 2**40 + 2, 2**40 + 3, 2**40 + 5], [0, 3, 4, 5], 7),
        ([0, 2**40, 2**40 + 1, 2**40 + 2, 1, 2], [0, 3, 4, 5], 6),
        ([0, 100, 101, 1, 102], [0, 1, 2, 4], 103),
    ],
    ids=["first", "wild", "filled by mistake", "away", "borne out by mistake", "late"],
)
def test_a_wild_index_blocks_nothing_and_a_real_leap_gets_in(wires, fields, indices, taken, count):
    assert fed(wires, indices, **fields) == (taken, count)


def test_a_wild_time_fills_nothing_and_is_no_reboot(wires):
    pushes = [{"at": 0, "t": 0}, {"at": 1, "t": 1}, {"at": 9, "t": 1e8}, {"boot": "b", "at": 0, "t": 1e12}]
    away = [{"at": 10**7 + n, "t": 10**7 + n} for n in range(4)]
    assert fed(wires, [*pushes, {"at": 2, "t": 2}, *away], boot="a") == ([0, 1, 4, 7, 8], 7)
    assert not events_of(wires.peer, "reboot")
