"""Measurements that come after their samples."""

import asyncio
import copy
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from conftest import running
from livetaps import Filter
from livetaps.errors import Conflict, Diverged, Expired, Gap, Refused, TooLarge
from livetaps_client import AsyncClient, Client
from plain_client import wired
from stored import weights
from waiting import eventually

pytestmark = pytest.mark.filterwarnings("ignore::livetaps.errors.FilterWarning")

PLANT = np.array([0.8, -0.4, 0.2, 0.1])
NLMS = {"algorithm": "nlms", "taps": 4, "eps": 0.01}
FALLING = {"schedule": "inverse", "start": 0.05, "end": 0.001, "scale": 50}


def slow(**spec):
    return pytest.param(spec, marks=pytest.mark.slow)


SPECS = [
    NLMS,
    NLMS | {"bias": True, "delay": 7, "inputs": 2, "outputs": 2},
    NLMS | {"delay": -3},
    NLMS | {"taps": 40},
    {"algorithm": "lms", "taps": 4, "mu": FALLING, "leak": 0.01},
    {"algorithm": "rls", "taps": 4, "bias": True},
    slow(**NLMS | {"taps": 300}),
    slow(**NLMS | {"dtype": "complex128"}),
    slow(**NLMS | {"polynomial": 3, "inputs": 2}),
    slow(**NLMS | {"volterra": 2, "tones": [50], "rate": 1000, "mu": 0.3}),
    slow(algorithm="kalman", taps=4),
    slow(algorithm="auto", taps=4, delay=2),
    slow(algorithm="mlp", taps=2, hidden=[5], batch=4, normalize=False),
    slow(algorithm="bayes", taps=1, inputs=3, classes=3),
]


def signals(n, spec=NLMS):
    generator = np.random.default_rng(1)
    x = generator.standard_normal((n, spec.get("inputs", 1)))
    d = np.convolve(x[:, 0], PLANT)[:n, None] + 0.01 * generator.standard_normal((n, spec.get("outputs", 1)))
    if "classes" in spec:
        d = x.argmax(1)
    return np.squeeze(x), np.squeeze(d)


def waiting(n=100, **keys):
    f, (x, d) = Filter(**NLMS | keys), signals(n)
    f.process(x)
    return f, d


@pytest.mark.parametrize("spec", SPECS, ids=str)
def test_late_measurements_teach_what_timely_ones_would(spec):
    x, d = signals(700, spec)
    x[[100, 200, 201]] = np.nan
    lag = max(-spec.get("delay", 0), 0)
    timely, late = Filter(**spec), Filter(**spec)
    y, e = timely.process(x, d)
    late.process(x[:150])
    late.process(x[150:202], np.full_like(d[150:202], np.nan, float))
    for row in x[202:220]:
        late.process(row)
    late = copy.copy(late)
    late.process(x[220:])
    singly, known = copy.copy(late), len(d) - lag
    results = late.learn(d[:known], at=0)
    one_by_one = [singly.learn(d[i], at=i) for i in range(known)]
    for got in (results, [np.array(each) for each in zip(*one_by_one, strict=True)]):
        np.testing.assert_allclose(got[0][10:], y[lag + 10 :], atol=1e-7)
        np.testing.assert_allclose(got[1][10:], e[lag + 10 :], atol=1e-7)
    np.testing.assert_allclose(late.weights, timely.weights, atol=1e-7)
    np.testing.assert_allclose(singly.weights, timely.weights, atol=1e-7)
    assert late.count == 700
    assert late.stats["mu"] == pytest.approx(timely.stats["mu"])


@pytest.mark.slow
def test_the_regressor_holds_the_past_that_was_fed_back():
    f, (x, d) = Filter(**NLMS, feedback=2), signals(300)
    f.process(x[:200], d[:200])
    d[[250, 251]] = np.nan
    y = np.concatenate([f.process(x[part], d[part])[0] for part in (slice(200, 250), slice(250, 300))])
    u = np.r_[x[251:247:-1], y[50], d[249]]
    assert copy.copy(f).learn(1.0, at=251)[0] == pytest.approx(f.weights @ u)


@pytest.mark.parametrize("algorithm", ["nlms", "rls", pytest.param("auto", marks=pytest.mark.slow)])
@pytest.mark.parametrize("nan", [False, True])
def test_a_soft_sensor_converges_with_one_d_in_100_that_is_5000_samples_late(algorithm, nan):
    f, (x, d) = Filter(algorithm, taps=4), signals(60_000)
    for at in range(0, len(x), 100):
        f.process(x[at : at + 100], np.full(100, np.nan) if nan else None)
        if at >= 5000:
            f.learn(d[at - 5000], at=at - 5000)
    np.testing.assert_allclose(f.weights, PLANT, atol=0.02)
    assert f.stats["mse"] < 1e-3
    assert f.stats["reduction_db"] > 25
    assert f.count == 60_000


def test_a_repeat_gets_the_same_answer_and_changes_nothing():
    f, d = waiting()
    first = f.learn(d[[50, 20, 30]], at=[50, 20, 30])
    f.learn(d[60], at=60)
    f = copy.copy(f)
    before = f.to_bytes()
    assert f.learn(d[20], at=20) == (first[0][1], first[1][1])
    np.testing.assert_array_equal(f.learn(d[[50, 20, 30]], at=[50, 20, 30]), first)
    assert f.to_bytes() == before
    y, e = f.learn([d[29], d[30], np.nan], at=29)
    assert y[1] == first[0][2]
    assert np.isnan(e).tolist() == [False, False, True]
    assert np.isfinite(f.learn(d[31], at=31)[1])


@pytest.mark.parametrize(
    ("d", "at", "error", "words"),
    [
        ([1.0, 2.0], 69, Conflict, "sample 70 was already given another d"),
        ([1.0, 2.0], 99, Conflict, "sample 100 came with its measurement"),
        ([1.0, 2.0], [80, 101], Gap, "no sample 101"),
        (1.0, 50, Expired, "the first that can be measured is 51"),
        (1.0, -1, Refused, "whole number from 0"),
        (1.0, 60.5, Refused, "whole number from 0"),
        (1.0, True, Refused, "whole number from 0"),
        (1.0, None, Refused, "at must"),
        ([1.0, 2.0], [60, 60], Refused, "more than once"),
        ([1.0, 2.0], [60], Refused, "one for each"),
        ([[1.0, 2.0]], 60, Refused, "shape"),
        (None, 60, Refused, "d is missing"),
    ],
)
def test_a_refusal_changes_nothing(d, at, error, words):
    f, _ = waiting(reach=50)
    f.process(1.0, 1.0)
    f.learn(0.5, at=70)
    before = f.to_bytes()
    with pytest.raises(error, match=words):
        f.learn(d, at=at)
    assert f.to_bytes() == before


@pytest.mark.parametrize("delay", [0, 5, -5])
def test_what_waits_does_not_depend_on_the_cuts(delay):
    x, d = signals(20_000)
    generator = np.random.default_rng(2)
    d[generator.random(len(d)) < 0.02] = np.nan
    x[generator.random(len(d)) < 0.05] = np.nan
    whole, cut = (Filter(**NLMS, delay=delay, reach=400) for _ in range(2))
    for f in (whole, cut):
        f.set(weights=PLANT, frozen=True)
    whole.process(x, d)
    for part in np.split(np.arange(19_000), np.sort(generator.choice(19_000, 300))):
        cut.process(x[part], d[part])
    for i in range(19_000, 20_000):
        cut.process(*((x[i], d[i]) if i % 2 else (x[i : i + 1], d[i : i + 1])))
        cut = copy.copy(cut) if np.isnan(d[i]) else cut
    late = 19_600 + np.flatnonzero(np.isnan(d[19_600:19_995]))
    assert len(late) > 3
    np.testing.assert_array_equal(*(f.learn(np.ones(len(late)), at=late) for f in (whole, cut)))
    for at in sorted(set(range(19_600, 19_995)) - set(late)):
        with pytest.raises(Conflict):
            cut.learn(1.0, at=at)


def test_a_frozen_filter_scores_but_does_not_adapt():
    f, d = waiting()
    f.set(frozen=True)
    np.testing.assert_array_equal(f.learn(d, at=0)[1], d)
    assert not f.weights.any()
    assert f.stats["mse"] == pytest.approx(np.mean(d**2))


def test_a_reset_lets_go_of_what_waited():
    f, _ = waiting()
    f.reset()
    with pytest.raises(Expired, match="reset"):
        copy.copy(f).learn(1.0, at=99)


def test_the_guard_watches_late_measurements():
    x, d = signals(3000)
    recovers, stops = (Filter("lms", taps=4, mu=3.0, on_divergence=policy) for policy in ("recover", "stop"))
    recovers.process(x)
    recovers.learn(d, at=0)
    assert recovers.events[0].event == "diverged"
    np.testing.assert_allclose(recovers.weights, PLANT, atol=0.05)
    stops.process(x)
    with pytest.raises(Diverged, match=f"at sample {recovers.events[0].at}"):
        stops.learn(d, at=0)
    assert stops.stats["stopped"]
    stops.set(mu=0.05)
    stops.learn(d, at=0)
    np.testing.assert_allclose(stops.weights, PLANT, atol=0.05)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"algorithm": "apa", "eps": None}, "apa cannot"),
        ({"bank": 2}, "a bank"),
        ({"tones": [50], "rate": 1000}, "notch=0"),
    ],
)
def test_a_reach_is_refused_where_it_has_no_meaning(keys, words):
    with pytest.raises(Refused, match=words):
        Filter(**NLMS | keys, reach=10)


def test_the_reach_is_bounded_in_bytes():
    assert Filter(**NLMS).reach == 65_536
    assert Filter(**NLMS | {"inputs": 1000}).reach == (32 << 20) // 8017
    with pytest.raises(TooLarge, match="reach can be at most"):
        Filter(**NLMS, inputs=1000, reach=1 << 24)
    with pytest.raises(Refused, match="reach=0"):
        waiting(reach=0)[0].learn(1.0, at=99)


def test_a_filter_that_always_gets_its_d_keeps_nothing():
    f, (x, d) = Filter(**NLMS), signals(20_000)
    f.process(x, d)
    tracemalloc.start()
    f.process(x, d)
    f.process(x[:100], d[:100])
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 4096


def test_a_stream_learns_as_a_filter_does(client):
    twin, (x, d) = Filter(**NLMS), signals(200)
    room = client.open("room", **NLMS)
    twin.process(x)
    room.send(x)
    for measured, at in ((d[7], 7), (d[20:90], np.int64(20)), (d[[150, 3]], np.array([150, 3])), (d[7], 7)):
        np.testing.assert_array_equal(room.learn(measured, at), twin.learn(measured, at))
    assert room.stats == twin.stats
    for at, error in ((7, Conflict), (200, Gap), (None, Refused)):
        with pytest.raises(error):
            room.learn(1.0, at)
    np.testing.assert_array_equal(room.weights, twin.weights)


def test_the_asyncio_client_learns_by_time(endpoint):
    twin, d = waiting()

    async def main():
        async with AsyncClient(endpoint) as client:
            room = await client.open("room", **NLMS, rate=10)
            await room.process(signals(100)[0], t=1e9)
            for t, error in ((1e9 + 10, Gap), (1e9 - 1, Expired)):
                with pytest.raises(error):
                    await room.learn(1.0, t=t)
            await room.learn(d[42], t=1e9 + 4.21)
            return await room.weights

    twin.learn(d[42], at=42)
    np.testing.assert_array_equal(asyncio.run(main()), twin.weights)


def test_the_feed_takes_plain_numbers(endpoint):
    twin, d = waiting()
    with wired(endpoint) as wires:
        peer, feed = wires.peer, wires.feed()
        peer.do("push", spec=NLMS, x=signals(100)[0].tolist())
        feed.send("learn", d=d[5], at=5)
        y, e = twin.learn(d[5], at=5)
        eventually(lambda: weights(peer).any())
        assert peer.do("learn", d=d[5], at=5) == {"ok": True, "at": 5, "count": 100, "y": y, "e": e}
        np.testing.assert_array_equal(weights(peer), twin.weights)


def test_a_stream_that_stops_says_so(client):
    room, (x, d) = client.open("room", "lms", taps=4, mu=3.0, on_divergence="stop"), signals(500)
    room.process(x)
    for _ in range(2):
        with pytest.raises(Diverged):
            room.learn(d, at=0)
    assert room.clone("copy", 500).stats == room.stats


def test_what_was_learned_outlasts_a_kill_and_is_in_history_and_clones(tmp_path):
    twin, (x, d), estimates = Filter(**NLMS), signals(900), []
    command = [sys.executable, "-m", "livetaps_client", "serve", "--state", tmp_path, "--bind"]
    endpoint = f"ipc://{tmp_path}/socket"
    with subprocess.Popen([*command, endpoint], stderr=subprocess.DEVNULL) as service:
        try:
            with Client(endpoint, connect_timeout=60) as client:
                room = client.open("room", **NLMS)
                for at in range(0, 900, 100):
                    room.send(x[at : at + 100])
                    estimates.append(twin.process(x[at : at + 100])[0])
                    answer = room.learn(d[at // 2], at // 2)
                    twin.learn(d[at // 2], at // 2)
                    if at == 400:
                        then = copy.copy(twin)
        finally:
            service.kill()
    with running(state=tmp_path) as server, Client(server.endpoint) as client:
        room = client.stream("room")
        np.testing.assert_array_equal(room.history().y, np.concatenate(estimates))
        np.testing.assert_array_equal(room.clone("then", 500).weights, then.weights)
        assert room.learn(d[400], 400) == answer
        assert room.learn(d[1], 1) == twin.learn(d[1], 1)
        assert room.stats == twin.stats
