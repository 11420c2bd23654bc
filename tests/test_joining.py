"""Sources with their own clocks, lined up on a stream's grid."""

import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plain_client
from commands import report, run
from conftest import running
from devices import RATE, START, Plant
from disks import FaultyDisk
from livetaps import Filter
from livetaps.errors import Diverged, Refused
from livetaps.joining.inbox import Inbox
from livetaps.joining.joiner import Joiner
from livetaps.joining.layout import Layout
from livetaps.joining.rows import DRAIN
from livetaps.server import joined_feed
from livetaps.spec import resolve
from livetaps_client import Client
from plain_client import wired
from stored import as_if_killed
from waiting import eventually

wires = plain_client.wires

SPEC = {"algorithm": "nlms", "taps": 4, "rate": 10}
PLANT = {"algorithm": "nlms", "taps": 48, "mu": 0.3, "rate": RATE}
NAN = np.nan


def opened(client, name="room", wait=1.0, join=None, **keys):
    return client.open(name, settings={"join": {"wait": wait} | (join or {})}, **SPEC | keys)


def joined(pushes, every=1, **join):
    """x and d from (source, t, value, at), which are run so many at a time; and the joiner."""
    layout = Layout(resolve(SPEC | {"rate": 100}), {"wait": 0.5} | join)
    inbox, joiner, blocks = Inbox(layout), Joiner(layout), []
    for n, (source, t, value, at) in enumerate(pushes, 1):
        if not inbox.add_one(source, t, value, at, None):
            inbox.add(np.array([t]), {source: np.array([[value]])}, at, None)
        if n == len(pushes):
            inbox.add_rows(layout.orders(DRAIN))
        if n % every == 0 or n == len(pushes):
            joiner.put(inbox.as_rows(inbox.take()))
            while block := joiner.ahead():
                blocks.append(np.hstack(block[1:]))
                joiner.passed(joiner.count + len(block.d))
    return np.concatenate(blocks), joiner


@given(
    st.integers(0, 2**32),
    st.sampled_from([23, 97, 100, 430]),
    st.sampled_from(["numbered", "patient", "steady"]),
    st.integers(1, 400),
)
def test_reordering_within_the_wait_changes_nothing(seed, d_rate, kind, every):
    random, pushes = np.random.default_rng(seed), []
    for source, rate in enumerate((100, d_rate)):
        jitter = random.uniform(-1, 1, 2 * rate) * (0.08 if kind == "steady" else 0.45)
        for n, t in enumerate((np.arange(2 * rate) + jitter) / rate):
            if not n or random.random() > 0.02:
                pushes.append((source, START + t, random.normal(), n if kind == "numbered" else None))
    pushes.sort(key=lambda push: push[1])
    # Without numbers or patience, a source must first show its pace.
    calm = START + (0.2 if kind == "steady" else -1)
    shuffled = sorted(
        pushes + pushes[::7], key=lambda push: push[1] + random.uniform(0, 0.3) * (push[1] > calm)
    )
    expected, _ = joined(pushes, patient=kind == "patient")
    got, joiner = joined(shuffled, every, patient=kind == "patient")
    np.testing.assert_array_equal(got, expected)
    assert np.isfinite(got).mean() > 0.9
    assert d_rate > 100 or joiner.stats()["late"] == 0


def test_short_holes_are_bridged_and_long_ones_are_missing():
    kept = [n for n in range(60) if n not in (20, 21, *range(30, 36))]
    pushes = [(source, n / 100, float(n), None) for n in kept for source in (0, 1)]
    expected = np.arange(60.0)
    np.testing.assert_allclose(joined(pushes, hole=0.1)[0][:, 1], expected)
    expected[30:36] = NAN
    np.testing.assert_allclose(joined(pushes)[0][:, 1], expected)


def test_what_is_held_is_bounded_by_the_grid():
    pushes = [(0, t, 1.0, None) for t in np.arange(0, 1.5, 1e-4).tolist()]
    assert len(joined(pushes, 1000)[1].state()["held"]) < 40_000


def test_a_sample_goes_through_once_every_source_has_reached_it(client):
    room = opened(client)
    assert len(room.offer(START, x=[0, 1, 2, 3, 4]).y) == 0
    assert room.stats["waiting"] == 5
    released = room.offer(START + np.array([0, 0.25]), d=[0, 5])
    y, e = Filter(**SPEC).process([0, 1, 2], [0, 2, 4])
    np.testing.assert_allclose([released.y, released.e], [y, e], atol=1e-5)
    np.testing.assert_allclose([released.t - START, room.history().t - START], [[0, 0.1, 0.2]] * 2, atol=1e-6)
    room.flush()
    assert room.count == 3
    room.flush(drain=True)
    np.testing.assert_allclose(room.history().d, [0, 2, 4, NAN, NAN], atol=1e-5)


def test_a_source_that_never_comes_is_missing_and_a_late_one_is_counted(client):
    room = opened(client)
    room.offer(START, x=np.ones(31))
    assert (room.count, room.stats["missing"]) == (21, 21)
    room.offer(START + 0.5, d=[1, 2])
    room.offer(START + 2.9, x=[1, 1])
    assert (room.count, room.stats["late"], room.stats["repeated"]) == (21, 2, 2)
    events = {event["event"]: event["message"] for event in room.recent()["events"]}
    assert "21 of d" in events["gap"]
    assert "2 of d" in events["late"]


@pytest.mark.parametrize("wild", [0.0, START + 3600, START - 3600, START * 1000, NAN, np.inf])
def test_a_wild_time_is_refused_and_blocks_nothing(wires, wild):
    peer = wires.peer
    peer.do("open", spec=SPEC, settings={"join": {"wait": 1}})
    for n in range(20):
        assert peer.do("push", t=START + n / 10, x=1.0)["count"] == n
        assert n % 5 != 4 or peer.ask("push", t=wild, d=9.0)["code"] == "bad_request"
        assert peer.do("push", t=START + n / 10, d=1.0)["count"] == (n and n + 1)


def test_a_wild_first_time_and_a_real_outage_are_got_over(wires):
    peer = wires.peer
    peer.do("open", spec=SPEC, settings={"join": {"wait": 1}})
    peer.do("push", t=5e9, x=1.0)
    for start, count in ((START, 29), (START + 86400, 57), (START, 57)):
        for n in range(30):
            peer.ask("push", t=start + n / 10, x=1.0)
            peer.ask("push", t=start + n / 10, d=1.0)
        assert abs(peer.do("get")["count"] - count) <= 2


@pytest.mark.slow
def test_inputs_come_by_name_or_number_with_several_complex_outputs(client):
    keys = {"inputs": 2, "outputs": 3, "dtype": "complex128"}
    room = opened(client, join={"inputs": ["flow", "heat"]}, **keys)
    x, d = (np.random.default_rng(0).normal(size=(8, n, 2)) @ [1, 1j] for n in (2, 3))
    room.offer(START, x[:5, 0], input="flow")
    room.offer(START, d=d[:5])
    assert len(room.offer(START, x[:5, 1], input=1).y) == 5
    room.process(x[5:], d[5:], t=START + 0.5)
    np.testing.assert_allclose(room.history().x, x, rtol=1e-6)
    np.testing.assert_allclose(room.history().d, d, rtol=1e-6)
    with pytest.raises(Refused, match="flow"):
        room.offer(START, 1.0, input="flaw")


def test_a_long_push_of_both_is_not_taken_for_one_source_running_ahead(client):
    x, d = np.random.default_rng(0).normal(size=(2, 50_000))
    got = opened(client).process(x, d, t=START)
    np.testing.assert_allclose(got, Filter(**SPEC).process(x, d), atol=1e-9)


def test_one_x_feeds_many_streams(client, wires):
    a, b, c = (opened(client, name) for name in "abc")
    for stream in (a, b, c):
        stream.offer(START, d=np.ones(6))
    a.offer(START, x=[1, 2, 3], also=["b", "c"])
    assert [a.count, b.count, c.count] == [3, 3, 3]
    reply = wires.peer.do("push", "a", t=START + 0.3, x=4.0, also=["nobody", "b"])
    assert (reply["also"]["nobody"]["code"], reply["also"]["b"]["count"]) == ("unknown_stream", 4)
    errors = wires.subscribe("errors/c/")
    wires.feed().send("push", "b", t=START + 0.3, x=[4.0, 5.0], also=["c"])
    assert errors.receive()["at"] == 3


def test_a_bank_is_joined_from_the_feed_and_synced_unasked(tmp_path):
    x, d = np.random.default_rng(0).normal(size=(2, 30, 3))
    with running(state=tmp_path, sync="always") as server, wired(server.endpoint) as wires:
        wires.peer.do("open", spec=SPEC | {"bank": 3}, settings={"join": {"wait": 1}})
        errors, feed = wires.subscribe("errors/room/"), wires.feed()
        for n in np.arange(30).reshape(-1, 3)[:, ::-1].ravel().tolist():
            feed.send("push", t=START + n / 10, x=x[n].tolist())
            feed.send("push", t=START + n / 10, d=d[n].tobytes())
        heard = errors.until(lambda message: message["at"] + message["shape"][0] == 30)
        assert wires.peer.do("get")["synced"] == 30
    got = np.frombuffer(b"".join(message["e"] for message in heard)).reshape(30, 3)
    np.testing.assert_allclose(got, Filter(**SPEC, bank=3).process(x, d)[1], atol=1e-9)


def test_a_change_of_the_setting_loses_nothing(client):
    room = opened(client)
    room.offer(START, x=[1, 2, 3])
    room.set(settings={"join": {"wait": 5}})
    assert len(room.offer(START, d=[1, 2]).y) == 2
    room.set(settings={"join": False})
    room.process(4.0, 4.0)
    np.testing.assert_array_equal(room.history().x, [1, 2, 3, 4])


def test_a_stopped_filter_refuses_more(client):
    room = opened(client, algorithm="lms", mu=10.0, on_divergence="stop")
    for start in (START, START + 100):
        with pytest.raises(Diverged):
            room.offer(start, *np.ones((2, 1000)))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"x": 1.0, "d": 1.0}, "needs t"),
        ({"t": START}, "no x and no d"),
        ({"t": START, "d": 1.0, "input": 0}, "no x for its input"),
        ({"t": START, "x": 1.0, "input": 1}, "from 0 to 0"),
        ({"t": [START, START + 99], "x": [1.0, 2.0]}, "apart"),
        ({"t": START, "x": [1.0, 2.0], "d": 1.0}, "x has 2"),
        ({"t": START, "x": 1.0, "boot": [1]}, "boot"),
    ],
)
def test_a_bad_push_is_refused(wires, fields, words):
    wires.peer.do("open", spec=SPEC, settings={"join": {"wait": 1}})
    assert words in wires.peer.ask("push", **fields)["error"]
    assert wires.peer.do("get")["stats"]["waiting"] == 0


def test_a_setting_that_does_not_fit_is_refused(client):
    for words, keys in (
        ("rate", {"rate": None}),
        ("limit", {"wait": 1e8}),
        ("names 2", {"join": {"inputs": ["a", "b"]}}),
    ):
        with pytest.raises(Refused, match=words):
            opened(client, **keys)
    assert client.list() == []


def test_what_waits_outlives_a_restart(tmp_path):
    with running(state=tmp_path) as server, Client(server.endpoint) as client:
        client.open("room", **SPEC)
        assert run("set room --join wait=2,inputs=Flow --to", server.endpoint).exit_code == 0
        client.stream("room").offer(START, [1, 2, 3], input="Flow")
    with running(state=tmp_path) as server, Client(server.endpoint) as client:
        assert len(client.stream("room").offer(START, d=[1, 2, 3]).y) == 3


@pytest.mark.parametrize("burst", [1, 2])
def test_the_feed_is_journalled_as_it_is_read_however_late_it_is_run(tmp_path, monkeypatch, burst):
    async def never(self):
        pass

    monkeypatch.setattr(joined_feed.JoinedFeed, "_run_in_spare_time", never)
    monkeypatch.setattr(joined_feed, "_BURST", burst)
    with running(state=tmp_path / "state") as server, wired(server.endpoint) as wires:
        wires.peer.do("open", spec=SPEC, settings={"join": {"wait": 1}})
        wires.peer.do("open", "last", spec=SPEC)
        feed = wires.feed()
        for n in range(500):
            feed.send("push", t=START + n / 10, x=float(n))
            feed.send("push", t=START + n / 10, d=1.0)
        feed.send("push", "last", x=1.0, d=1.0)
        eventually(lambda: wires.peer.do("get", "last")["count"])
        for _ in range(2):  # turns of the loop in which it finds no more
            wires.peer.do("info")
        killed = as_if_killed(tmp_path / "state", tmp_path / "killed")
    for state in (killed, tmp_path / "state"):
        with running(state=state) as server, Client(server.endpoint) as client:
            np.testing.assert_allclose(client.stream("room").history().x, np.arange(500), atol=1e-5)


def test_a_full_disk_refuses_a_push_of_the_feed_whole():
    with running(disk=(disk := FaultyDisk())) as server, wired(server.endpoint) as wires:
        wires.peer.do("open", spec=SPEC, settings={"join": {"wait": 1}})
        events, feed, disk.room = wires.subscribe("events/room/"), wires.feed(), 0
        feed.send("push", t=START, x=[9.0, 9.0], d=[9.0, 9.0])
        assert events.receive()["event"] == "refused"
        disk.room = None
        feed.send("push", t=START, x=[1.0, 2.0], d=[1.0, 2.0])
        eventually(lambda: np.frombuffer(wires.peer.do("history")["x"]).tolist() == [1, 2])


def test_sends_and_offers_that_a_power_cut_lost_go_again(tmp_path_factory):
    root, x = tmp_path_factory.mktemp("s"), np.arange(20.0)
    bind = f"ipc://{root}/s"
    with Client(bind, 60) as client:
        with running(bind, state=root / "state"):
            room, hall = opened(client, wait=9), opened(client, "hall", wait=9)
            as_if_killed(root / "state", root / "after the cut")
            room.offer(START, x=x, also="hall")
            room.send(d=x[:10], t=START)
        with running(bind, state=root / "after the cut"):
            room.send(d=x[10:], t=START + 1)
            hall.send(d=x, t=START)
            for stream in (room, hall):
                past = stream.history()
                np.testing.assert_allclose([past.x, past.d], [x, x], atol=1e-5)


def error_db(x, d, weights):
    """On clean pairs, so that interpolation cannot flatter the figure by smoothing the noise."""
    return 10 * np.log10(np.mean((d - np.convolve(x, weights)[: len(x)])[100:] ** 2))


def deliver(peer, pushes):
    for start in range(0, len(pushes), 200):
        for push in (window := pushes[start : start + 200]):
            peer.send("push", results=False, **push)
        assert all(peer.receive()["ok"] for _ in window)


@pytest.mark.parametrize("numbered", [True, False])
def test_untidy_devices_identify_a_plant_as_well_as_clean_pairs(client, wires, numbered):
    plant, spec = Plant(60), {"algorithm": "rls", "taps": 48, "forget": 1.0, "rate": RATE}
    room, clean = client.open("room", settings={"join": {"wait": 0.5}}, **spec), Filter(**spec)
    deliver(wires.peer, plant.pushes(numbered))
    clean.process(*plant.paired())
    fresh = plant.paired()
    assert error_db(*fresh, room.weights) < error_db(*fresh, clean.weights) + 1 < -25
    assert [event["event"] for event in room.recent()["events"]].count("reboot") == 1


@contextmanager
def killed_afterwards(state):
    serve = [
        sys.executable,
        "-m",
        "livetaps_client",
        "serve",
        "--bind",
        "tcp://127.0.0.1:*",
        "--state",
        state,
    ]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as child:
        try:
            with wired(
                next(m[0] for line in child.stdout if (m := re.search(r"tcp://[\d.]+:\d+", line)))
            ) as wires:
                yield wires.peer
        finally:
            child.kill()


@pytest.mark.slow
def test_the_result_is_the_same_across_a_sigkill(tmp_path, wires):
    pushes, opening = Plant(20).pushes(), {"spec": PLANT, "settings": {"join": {"wait": 0.5}}}
    wires.peer.do("open", **opening)
    deliver(wires.peer, pushes)
    with killed_afterwards(tmp_path) as peer:
        peer.do("open", **opening)
        deliver(peer, pushes[:1500])
        for push in pushes[1500:1600]:  # the kill comes among these
            peer.send("push", **push)
        peer.receive()
    with killed_afterwards(tmp_path) as peer:
        deliver(peer, pushes[1500:])
        got, expected = (each.do("history") for each in (peer, wires.peer))
    assert (got["count"], got["x"], got["d"]) == (expected["count"], expected["x"], expected["d"])
    np.testing.assert_allclose(np.frombuffer(got["e"]), np.frombuffer(expected["e"]), atol=1e-9)


@pytest.mark.usefixtures("in_a_scratch_folder")
@pytest.mark.parametrize("dated", [False, True])
def test_replay_joins_two_timestamped_files(client, wires, dated):
    pushes = Plant(10).pushes(numbered=False)
    for name in "xd":
        rows = sorted((round(push["t"], 6), push[name]) for push in pushes if name in push)
        rows[300:300] = [(1000.0, 99.0)]
        as_text = (lambda t: np.datetime64(round(t * 1e6), "us")) if dated and name == "d" else repr
        Path(f"{name}.csv").write_text(
            f"time,{name}\n" + "".join(f"{as_text(t)},{value!r}\n" for t, value in rows)
        )
    result = report("replay x.csv d.csv --algorithm nlms --taps 48 --mu 0.3 --rate 100 --out o.npz")
    room = client.open("room", settings={"join": {"wait": 0.5}}, **PLANT)
    deliver(wires.peer, pushes)
    room.flush(drain=True)
    assert result["samples"] == room.count
    np.testing.assert_allclose(result["weights"], room.weights, atol=1e-3)
    np.testing.assert_allclose(np.load("o.npz")["time"], room.history().t, rtol=0, atol=1e-6)
    assert report("replay x.csv d.csv --algorithm nlms --join none")["samples"] == len(rows)
