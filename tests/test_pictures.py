"""The publications for monitors that draw: overview, envelope and window, and a stream's recent history."""

import asyncio
import time
import warnings
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import plain_client
from livetaps import Refused, wire
from livetaps.samples import Shapes
from livetaps.server import overview
from livetaps.server.envelope import MOST_BINS, Envelope
from livetaps.server.recent import Recent
from livetaps.spec import resolve
from livetaps_client import AsyncMonitor, Monitor
from livetaps_client.messages import with_arrays
from plain_client import SPEC, D, X, samples

wires, peer = plain_client.wires, plain_client.peer


def assert_envelope_of(e, fields):
    e = np.abs(e) if np.iscomplexobj(e) else e
    own = e[fields["at"] : fields["at"] + fields["samples"]].astype(float)
    bins = np.split(own, range(fields["step"], len(own), fields["step"]))
    assert len(bins) <= MOST_BINS
    with warnings.catch_warnings(action="ignore"):  # of bins that are all NaN
        assert_array_equal(fields["low"], [np.nanmin(each, 0) for each in bins])
        assert_array_equal(fields["high"], [np.nanmax(each, 0) for each in bins])
        assert_allclose(fields["rms"], [np.sqrt(np.nanmean(each**2, 0)) for each in bins])


def until(monitor, wanted):
    messages = [monitor.receive(20)]
    while not wanted(messages[-1]):
        messages.append(monitor.receive(20))
    return messages


@pytest.mark.parametrize("count", [1, 256, 257, 700_001])
@pytest.mark.parametrize("keys", [{}, {"dtype": "float32", "outputs": 2}, {"dtype": "complex128"}])
def test_an_envelope_is_the_same_however_the_samples_were_cut(keys, count):
    shapes, random = Shapes(resolve(SPEC | keys)), np.random.default_rng(count)
    e = random.standard_normal((count, *shapes.y_row)).astype(shapes.dtype)
    e *= 1j if shapes.dtype.kind == "c" else 1
    e[count // 2 : count // 2 + count // 50] = np.nan
    envelope = Envelope(shapes, 0)
    for piece in np.split(e, np.unique(random.integers(1, count, 60)) if count > 1 else []):
        envelope.add(piece.ravel())
    fields = with_arrays(envelope.fields())
    assert fields["samples"] == count
    assert_envelope_of(e, fields)


def test_envelopes_cover_every_sample_once(client):
    room = client.open("room", **SPEC)
    with Monitor(client.endpoint, "room", "envelope") as monitor:
        e = []
        for start, stop in pairwise([0, 1, 7, 5000, 5001, 90_000, 100_000]):
            e.append(room.process(X[start:stop], D[start:stop])[1])
            time.sleep(0.06)
        messages = until(monitor, lambda message: message.at + message.samples == 100_000)
    assert [message.at for message in messages] == [0, *np.cumsum([m.samples for m in messages[:-1]])]
    for message in messages:
        assert_envelope_of(np.concatenate(e), message.fields)


def test_a_window_has_the_latest_samples_without_a_break(client):
    room, x = client.open("room", **SPEC), X.copy()
    x[2990] = np.nan  # e is NaN there, but d is known
    with Monitor(client.endpoint, "room", "window") as monitor:
        results = []
        for start, stop in pairwise([0, 100, 2900, 3000]):
            results.append(room.process(x[start:stop], D[start:stop]))
            window = until(monitor, lambda message, stop=stop: message.at + len(message.e) == stop)[-1]
            assert window.at == max(0, stop - 2048)
            y, e = np.concatenate(results, axis=1)
            assert_array_equal([window.d, window.y, window.e], np.array([D[:stop], y, e])[:, window.at :])
    assert window.mu == room.stats["mu"]


def test_pictures_follow_a_filter_that_is_replaced_by_one_of_another_shape(client):
    with Monitor(client.endpoint, "room", ["envelope", "window"]) as monitor:
        client.open("room", **SPEC).process(X[:10], D[:10])
        room = client.open("room", **SPEC, outputs=2, delay=-3, replace=True)
        d = D[:40].reshape(20, 2)
        room.process(X[:20], d)
        messages = until(monitor, lambda message: message.kind == "window" and message.at == 10)
    assert [(m.at, m.low.shape) for m in messages if m.kind == "envelope"] == [(0, (10,)), (10, (20, 2))]
    assert_allclose(messages[-1].d[3:], d[:-3])  # as y and e are, it is held back


def test_a_window_has_no_break_where_nobody_was_subscribed(wires, peer):
    for start in (0, 20):
        subscriber = wires.subscribe("window/room/")
        peer.do("push", **samples(start, start + 10))
        window = subscriber.receive()
        assert (window["at"], window["d"]) == (start, samples(start, start + 10)["d"])
        subscriber.socket.close()
        wires.wait_for("window/room/", False)
        peer.do("push", **samples(start + 10, start + 20))


def test_windows_of_pushes_in_other_forms(wires):
    subscriber, peer = wires.subscribe("window/"), wires.peer
    counts = np.arange(4, dtype=np.int16).tobytes()
    peer.do("push", "int16", spec=SPEC, x=counts, d=counts, dtype="int16")
    peer.do("push", "predict", spec=SPEC | {"predict": 1}, d=[1, 2])
    peer.do("push", "no d", spec=SPEC, x=1.0)
    stopping = {"algorithm": "lms", "taps": 4, "mu": 5, "on_divergence": "stop"}
    taken = peer.ask("push", "stops", spec=stopping, **samples(0, 1000))["count"]
    windows = {each["stream"]: with_arrays(each)["d"] for each in (subscriber.receive() for _ in range(4))}
    for name, d in {"int16": range(4), "predict": [1, 2], "no d": [np.nan], "stops": D[:taken]}.items():
        assert_array_equal(windows[name], d)


def test_they_are_made_only_for_a_subscription_that_names_them(wires, peer):
    subscriber = wires.subscribe("")
    peer.do("push", **samples(0, 10))
    kinds = set()
    while subscriber.socket.poll(600):
        kinds.add(subscriber.socket.recv_multipart()[0].partition(b"/")[0].decode())
    assert "errors" in kinds
    assert kinds <= set(wire.KINDS)


def test_the_overview_comes_with_no_streams_and_then_has_the_rows_of_list(client, monkeypatch):
    monkeypatch.setattr(overview, "_ROWS", 2)
    with Monitor(client.endpoint, kinds="overview") as monitor:
        assert monitor.receive(20).fields == {
            "stream": "",
            "streams": [],
            "total": 0,
            "last": True,
            "damaged": {},
        }
        for name in "abc":
            client.open(name, **SPEC).process(X[:50], D[:50])
        until(monitor, lambda message: message.last and message.total == 3)
        messages = until(monitor, lambda message: message.last)
    rows = [row for message in messages for row in message.streams]
    timeless = {"idle": 0, "speed": 0, "damaged": None}
    assert [row | timeless for row in rows] == [row | timeless for row in client.list()]
    assert len(messages) == 2


def test_an_async_monitor_gets_them_too(client):
    async def kinds():
        found = {}
        async with AsyncMonitor(client.endpoint, "room", wire.NAMED_KINDS) as monitor:
            client.open("room", **SPEC).process(X[:5], D[:5])
            while len(found) < 3:
                message = await monitor.receive(20)
                found[message.kind] = message
        return found

    found = asyncio.run(kinds())
    assert_array_equal(found["envelope"].high, found["window"].e)


def test_a_late_monitor_can_ask_for_recent_figures_and_events(client):
    room, figures = client.open("room", **SPEC), []
    for stop in (1000, 2000):
        room.process(X[stop - 1000 : stop], D[stop - 1000 : stop])
        figures.append(room.stats["mse"])
        while room.recent()["count"][-1:] != [stop]:
            time.sleep(0.02)
    room.reset()
    recent = room.recent()
    assert (recent["count"], recent["mse"]) == ([1000, 2000], figures)
    assert recent["age"][0] > recent["age"][1] > 0
    assert [(event["event"], event["at"]) for event in recent["events"]] == [("opened", 0), ("reset", 2000)]
    assert client.list(recent=1)[0]["recent"]["count"] == [2000]
    assert "recent" not in client.list()[0]
    with pytest.raises(Refused, match="points"):
        room.recent(0)


@pytest.mark.parametrize(("streams", "points", "events"), [(1, 240, 32), (100_000, 20, 4)])
def test_recent_history_is_bounded_for_each_stream_and_for_all(streams, points, events):
    recent = Recent()
    for count in range(300):
        recent.add_point({"count": count, "mse": None, "reduction_db": 1.0, "mu": 0.5}, streams)
        recent.add_event({"event": "changed", "at": count, "message": ""}, streams)
    latest = recent.latest(1000)
    assert (latest["count"], latest["mse"]) == (list(range(300 - points, 300)), [None] * points)
    assert [event["at"] for event in latest["events"]] == list(range(300 - events, 300))
