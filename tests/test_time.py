"""Times: from a push to history, publications, export and the monitors; and wild ones."""

import asyncio
from datetime import UTC, datetime

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import plain_client
import test_history
from conftest import running
from livetaps import Refused
from livetaps.store import retention
from livetaps.timing import Clock
from livetaps_client import AsyncClient, Client, Monitor
from livetaps_client.dashboard.portrait import Portrait
from livetaps_client.recordings import open_recording
from livetaps_client.terminal.view import StreamView
from plain_client import SPEC, D, X, samples
from test_history import report, run

wires, in_small_pieces = plain_client.wires, test_history.in_small_pieces

T0 = 1_750_000_000.0  # 2025-06-15T15:06:40Z
TIMED = SPEC | {"rate": 100.0}
T = T0 + np.arange(len(X)) / 100


def times_in(peer, **range):
    return np.frombuffer(peer.do("history", **range)["t"])


def test_every_form_of_t_comes_back(wires):
    peer, events, errors = wires.peer, wires.subscribe("events/"), wires.subscribe("errors/")
    peer.do("push", spec=TIMED, **samples(0, 2))
    peer.do("push", t=T0, **samples(2, 4))
    peer.do("push", t=[T0 + 1, int(T0) + 3], **samples(4, 6))
    peer.do("push", t=np.array([T0 + 5, T0 + 6]).tobytes(), **samples(6, 8))
    peer.do("push", x=1.0, d=1.0)
    expected = T0 + np.array([np.nan, np.nan, 0, 0.01, 1, 3, 5, 6, 6.01])
    assert_array_equal(times_in(peer), expected)
    assert peer.do("get")["t"] == peer.do("list")["streams"][0]["t"] == expected[-1]
    published = [message.get("t", b"") for message in errors.until(lambda message: message["at"] == 8)]
    assert_array_equal(np.frombuffer(b"".join(published)), expected[2:])
    assert_array_equal(times_in(peer, since=T0 + 0.5, until=T0 + 6), expected[4:7])

    wires.feed().send("push", at=12, t=T0 + 7, x=1.0, d=1.0)
    assert events.until(lambda event: event["event"] == "gap")[-1]["t"] == T0 + 6.02


@pytest.mark.parametrize(
    ("t", "cause"),
    [
        (float("nan"), "t is nan"),
        (float("inf"), "t is inf"),
        (T0 * 1000, "milliseconds"),
        (int(T0) * 10**9, "nanoseconds"),
        ([T0, float("nan"), T0], "t is nan"),
        ([T0, T0], "2 times for 3 samples"),
        ([T0, "a", T0], "flat list"),
        (b"abc", "float64"),
        ([T0, T0 + 1e8, T0 + 0.02], r"from the times beside it"),
        ([T0, T0 + 0.01, T0 + 1e8], r"t[2]"),
    ],
)
def test_a_bad_t_is_refused_even_as_the_first(wires, t, cause):
    peer = wires.peer
    assert cause in peer.ask("push", spec=TIMED, t=t, **samples(0, 3))["error"]
    assert not peer.do("list")["streams"]
    peer.do("push", spec=TIMED, t=T0, **samples(0, 3))
    assert cause in peer.ask("push", t=t, **samples(3, 6))["error"]
    assert peer.do("push", t=T[3], **samples(3, 6))["count"] == 6


def taken(times, rate=100.0):
    clock, verdicts = Clock(), ""
    for t in times:
        try:
            clock.admit(float(t), 1, rate)
            verdicts += "+"
        except Refused:
            verdicts += "-"
    return verdicts


@pytest.mark.parametrize("far", [1e4, -1e4, 3e7, 3e9, -T0])
def test_a_wild_time_blocks_nothing_and_a_real_jump_gets_in(far):
    assert taken([T[0], T[1] + far, *T[1:4]]) == "+-+++"
    assert taken([*T[:2], *[T[2] + far] * 4, T[2], T[3] + far, T[3], T[4] + far]) == "++----+-+-"
    assert taken([*T[:2], *T[2:7] + far]) == "++--+++"
    assert taken([*T[:2], *T[2:5] + far, *T[5:7]]) == "++--+++"  # that jump was the mistake
    assert taken([T0 + far, *T[:4]]) == ("+++++" if abs(far) > 1e9 else "+-+++")


def test_slow_and_bursty_senders_are_not_wild():
    assert taken(T0 + 86400 * np.array([0, 30, 61, 91, 122]), rate=None) == "+++++"
    assert taken(T0 + 3600 * np.arange(7), rate=48000.0) == "+-+++++"


def test_a_wild_send_takes_no_other_with_it(client):
    room = client.open("room", **TIMED)
    for n in range(50):
        room.send(X[n], D[n], t=T[n])
        if n % 10 == 0:
            with pytest.raises(Refused, match="after the last sample's time"):
                room.send(0.0, 0.0, t=T0 + 1e7)
    for n in (50, 51):
        with pytest.raises(Refused, match="before the last"):
            room.send(0.0, 0.0, t=T[n] - 1e7)
    room.send(X[50:60], D[50:60], t=T[52] - 1e7)
    past = room.history()
    assert_array_equal(past.x, X[:60])
    assert_allclose(past.t, np.r_[T[:50], T[52:62] - 1e7], rtol=0, atol=1e-6)
    assert room.span(since=T[10], until=T[20]) == range(10, 20)
    assert [event["at"] for event in room.recent()["events"] if event["event"] == "jumped"] == [50]
    room.send(1.0, 1.0, t=T0 + 1e8, sure=True)
    assert room.get()["t"] == T0 + 1e8


def test_times_outlast_chapters_restarts_and_cloning(tmp_path, monkeypatch):
    monkeypatch.setattr(retention, "_MOST_CHAPTER", 1)
    t = T[:12_000] + np.random.default_rng(0).uniform(0, 0.009, 12_000)
    t[7000:] += 3 * 86400
    with running(state=tmp_path / "s") as server, Client(server.endpoint) as client:
        client.open("room", **SPEC).process(X[:12_000], D[:12_000], t=t)
    with running(state=tmp_path / "s") as server, Client(server.endpoint) as client:
        room = client.stream("room")
        for first, last in ((5, 11_000), (6999, 7001), (5, 9)):
            assert room.span(since=t[first], until=t[last] - 1e-4) == range(first, last)
        assert not room.span(since=t[-1] + 1)
        assert_array_equal(room.history(6900, until=t[7100]).t, t[6900:7100])
        other = room.clone("other", at=6000)
        assert other.get()["t"] == t[5999]
        other.process(1.0, 1.0, t=t[6000])
        with pytest.raises(Refused, match="before the last"):
            room.process(1.0, 1.0, t=T0)
        with pytest.raises(Refused, match="needs a rate"):
            room.process(X[:2], D[:2], t=t[-1])
        with pytest.raises(Refused, match="has no times"):
            client.open("plain", **SPEC).history(since=T0)


def test_dates_of_any_kind_and_the_asyncio_client(endpoint):
    async def program():
        async with AsyncClient(endpoint) as client:
            room = await client.open("room", **TIMED)
            await room.process(1.0, 1.0, t=datetime.fromtimestamp(T0, UTC))
            await room.send([1, 2], [1, 2], t=np.datetime64("2025-06-15T15:06:41") + np.arange(2))
            await room.send(1.0, 1.0, t="2025-06-15T17:06:43+02:00")
            return (await room.history()).t

    assert_array_equal(asyncio.run(program()), T0 + np.arange(4))


@pytest.mark.parametrize("name", ["a.csv", "a.npz", "a.parquet"])
def test_export_writes_times_that_replay_reads(client, endpoint, name, tmp_path):
    room = client.open("room", **TIMED)
    room.process(X[:2000], D[:2000], t=T0)
    for start, stop in (("2025-06-15T15:06:41Z", "1750000015.0"), ("1750000001", "1500")):
        told = report(f"export room --out {name} --start {start} --stop {stop}", endpoint)
        assert (told["at"], told["samples"], told["t_first"]) == (100, 1400, T0 + 1)
    recording = open_recording(tmp_path / name)
    assert [recording.names[column] for column in recording.time_columns] == ["time"]
    replayed = report(f"replay {name} --algorithm nlms --taps 4")
    assert (replayed["samples"], replayed["spec"]["rate"], replayed["spec"]["inputs"]) == (1400, 100, 1)
    assert "ISO 8601" in run(f"export room --out {name} --start noon", endpoint).stderr


@pytest.mark.parametrize("name", ["a.csv", "a.npz", "a.parquet"])
def test_an_export_with_missing_and_uneven_times_replays(client, endpoint, name):
    room = client.open("room", **SPEC)
    room.process(X[:5], D[:5])
    room.process(X[5:300], D[5:300], t=T0 + np.cumsum(abs(X[5:300])))
    report(f"export room --out {name}", endpoint)
    assert_allclose(report(f"replay {name} --algorithm nlms --taps 4")["weights"], room.weights)


def test_the_monitors_show_time(client, endpoint):
    room, view = client.open("room", **TIMED), StreamView("room")
    with Monitor(endpoint, ["room"]) as monitor:
        room.process(X[:1000], D[:1000], t=T0)
        room.reset()
        while not (view.stats.get("count") and "reset" in "".join(map(str, view.frame(110, 30)))):
            message = monitor.receive(10)
            view.take(message.kind, message.fields)
    text = "\n".join(map(str, view.frame(110, 30)))
    assert "2025-06-15T15:06:40.000Z" in text
    assert "(2025-06-15T15:06:50.000Z), reset" in text

    picture = Portrait(room.get(), room.recent(), room.history(), False).picture(0, 0)
    curve = picture["charts"][0]
    assert curve.dated
    assert curve.marks[-1]["x"] == pytest.approx(1000 * (T0 + 10), abs=1)
    assert 1000 * T0 <= min(curve.traces[0]["x"]) < max(curve.traces[0]["x"]) <= 1000 * (T0 + 10)
