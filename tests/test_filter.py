"""`Filter`'s verbs, its agreement with known answers, and what it refuses."""

import copy
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import padasip
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from livetaps import Filter, FilterWarning, Refused
from signals import PLANT, distance, listening, noise, through
from twins import pipeline

X = noise(3000)
D = through(PLANT, X) + 0.01 * noise(3000, 1)
HALVING = {"schedule": "inverse", "start": 0.5, "scale": 1}


@pytest.mark.parametrize(
    ("keys", "errors", "weights"),
    [
        ({"algorithm": "lms", "mu": 0.1}, [1, -0.2, 1.86], [0.618, 0.352]),
        ({"algorithm": "nlms", "mu": 0.5, "eps": 0}, [1, -1, 1.3], [0.45, 0]),
    ],
)
def test_worked_examples(keys, errors, weights):
    f = Filter(taps=2, **keys)
    assert_allclose(f.process([1, 2, 3], [1, 0, 2])[1], errors)
    assert_allclose(f.weights, weights, atol=1e-15)


def test_a_schedule_goes_on_across_calls_and_restarts():
    f = Filter("lms", taps=1, mu=HALVING)
    for expected in (0.5, 0.625, 0.6875):
        f.process(1, 1)
        f = Filter.from_bytes(f.to_bytes())
        assert f.weights[0] == pytest.approx(expected)


@pytest.mark.parametrize("taps", [4, 37, 300])
@pytest.mark.parametrize(
    ("peer", "keys"), [("FilterLMS", {"mu": 0.002}), ("FilterNLMS", {"mu": 0.5, "eps": 0.001})]
)
def test_agrees_with_padasip(taps, peer, keys):
    rows = np.lib.stride_tricks.sliding_window_view(np.append(np.zeros(taps - 1), X), taps)[:, ::-1]
    theirs = getattr(padasip.filters, peer)(taps, w="zeros", **keys)
    ours = Filter(peer.removeprefix("Filter").lower(), taps=taps, **keys)
    assert_allclose(ours.process(X, D), theirs.run(D, rows)[:2], atol=1e-9, rtol=0)
    assert_allclose(ours.weights, theirs.w, atol=1e-9, rtol=0)


@pytest.mark.parametrize("taps", [4, 37, 300])
@pytest.mark.parametrize("loud", [100, 1500])
def test_after_a_passage_180_db_louder_it_agrees_with_the_plain_loop(taps, loud):
    x = np.append(1e9 * X[:loud], X[loud:])
    d = through(PLANT, x) + 0.01 * noise(len(x), 1)
    f = Filter("nlms", taps=taps, eps=1e-6)
    _, expected, weights, _ = pipeline.run(f.spec, f.weights, x, d)
    assert_allclose(f.process(x, d)[1][loud + taps :], expected[loud + taps :, 0], atol=1e-9, rtol=0)
    assert_allclose(f.weights, weights, atol=1e-9, rtol=0)


def test_without_d_it_is_lfilter():
    f = Filter("nlms", taps=4)
    f.set(weights=PLANT)
    y, e = f.process(X)
    assert_allclose(y, lfilter(f.weights, 1, X), atol=1e-12)
    assert np.isnan(e).all()
    assert (f.count, f.stats["skipped"]) == (len(X), 0)
    assert_array_equal(f.weights, PLANT)


@pytest.mark.parametrize(
    ("keys", "x", "d", "shape"),
    [
        ({}, 1.0, 2.0, ()),
        ({}, 1, np.int16(2), ()),
        ({}, np.float32(1), None, ()),
        ({}, np.ones(1), np.ones(1), (1,)),
        ({}, [], [], (0,)),
        ({}, np.ones((5, 1)), np.ones(5), (5,)),
        ({"inputs": 2}, [1, 2], 3, ()),
        ({"outputs": 3}, 1.0, [1, 2, 3], (3,)),
        ({"outputs": 3}, np.ones(3), None, (3, 3)),
        ({"predict": 1}, None, 1.0, ()),
    ],
)
def test_results_have_the_shape_of_d(keys, x, d, shape):
    for result in Filter("lms", taps=2, **keys).process(x, d):
        assert (np.shape(result), np.result_type(result)) == (shape, np.float64)
        assert isinstance(result, np.ndarray if shape else float)


def test_results_are_never_overwritten_by_later_calls():
    f = Filter("nlms", taps=4)
    kept = [f.process(X[i : i + 1], D[i : i + 1]) for i in range(200)]
    assert_allclose(np.concatenate(kept, 1), Filter("nlms", taps=4).process(X[:200], D[:200]), atol=1e-9)


def test_weights_are_by_output_then_input_then_age():
    x = noise((4000, 2))
    d = np.column_stack([through([0, 0, 3], x[:, 1]) + 5, through([2], x[:, 0])])
    f = Filter("nlms", taps=3, inputs=2, outputs=2, bias=True)
    f.process(x, d)
    assert_allclose(f.weights, [[[0, 0, 0], [0, 0, 3]], [[2, 0, 0], [0, 0, 0]]], atol=1e-9)
    assert_allclose(f.offset, [5, 0], atol=1e-9)
    assert Filter("nlms", taps=3).offset is None


def test_masked_and_enormous_samples_are_missing():
    f = Filter("lms", taps=2)
    _, e = f.process([1, 1e200, 1, 1], np.ma.array([1, 1, 1, 1], mask=[0, 0, 1, 0]))
    assert np.isnan(e).tolist() == [False, True, True, False]


def test_it_warns_once_when_most_samples_are_skipped():
    f = Filter("nlms", taps=4)
    with pytest.warns(FilterWarning, match="skipped") as caught:
        [f.process(X, D * np.nan) for _ in range(3)]
    assert len(caught) == 1


@pytest.mark.parametrize("predict", [1, 3])
def test_forecast_continues_a_tone(predict):
    tone = np.sin(0.7 * np.arange(5010))
    f = Filter("nlms", taps=4, predict=predict)
    f.process(d=tone[:5000])
    forecast = f.forecast(steps=10)
    assert_allclose(forecast, tone[5000:], atol=1e-6)
    assert forecast[0] == pytest.approx(f.process(d=99.0)[0])


def test_a_new_mu_starts_its_schedule_afresh():
    f = Filter("lms", taps=1, mu=0.01)
    f.process(X, D)
    f.set(mu=HALVING, weights=[0])
    f.process([1, 1, 1], [1, 1, 1])
    assert f.weights[0] == pytest.approx(0.6875)
    assert (f.spec["mu"]["schedule"], f.stats["mu"]) == ("inverse", 0.125)


def test_a_frozen_filter_keeps_its_weights_whatever_comes():
    f = Filter("nlms", taps=4)
    f.process(X[:40], D[:40])
    f.set(frozen=True)
    weights, d = f.weights, 1e-9 * D
    d[500] = 1e30
    f.process(X * 1e6, d)
    assert_array_equal(f.weights, weights)


def test_stats_measure_recent_samples_despite_an_offset_and_an_old_spike():
    d = 1e6 + D
    d[700] = 1e100
    f = Filter("nlms", taps=4, bias=True, mu=0)
    f.set(weights=PLANT, offset=1e6)
    f.process(X, d)
    assert f.stats["mse"] == pytest.approx(1e-4, rel=0.2)
    assert f.stats["reduction_db"] == pytest.approx(41.2, abs=1)
    assert Filter("nlms", taps=4).stats["mse"] is None


@pytest.mark.parametrize(
    ("old", "new", "carried"),
    [
        ({"algorithm": "nlms", "taps": 4}, {"algorithm": "lms", "taps": 32}, True),
        ({"algorithm": "nlms", "taps": 32}, {"algorithm": "nlms", "taps": 4}, True),
        ({"algorithm": "mlp", "taps": 4}, {"algorithm": "mlp", "taps": 4, "mu": 0.001}, True),
        ({"algorithm": "mlp", "taps": 4}, {"algorithm": "mlp", "taps": 4, "hidden": [8]}, False),
        ({"algorithm": "mlp", "taps": 4}, {"algorithm": "lms", "taps": 4}, False),
        ({"algorithm": "nlms", "taps": 4}, {"algorithm": "mlp", "taps": 4}, False),
        ({"algorithm": "nlms", "taps": 4}, {"algorithm": "nlms", "taps": 4, "delay": 9}, False),
    ],
)
def test_take_over_carries_the_weights_that_mean_the_same(old, new, carried):
    before, after = Filter(**old), Filter(**new)
    before.process(X[:2990], D[:2990])
    after.take_over(before)
    assert after.count == 2990
    assert np.array_equal(after.weights, Filter(**new).weights) != carried
    assert (np.abs(after.process(X[2990:], D[2990:])[1]).max() < 0.4) == carried


def test_a_copy_is_a_filter_of_its_own():
    f = Filter("nlms", taps=4)
    twin = copy.copy(f)
    f.process(X, D)
    assert (twin.count, twin.weights.any()) == (0, False)


def test_threads_may_share_a_filter_and_a_spec():
    shared, separate = Filter("nlms", taps=32), [Filter("nlms", taps=32) for _ in range(16)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda f: (f.process(X, D), shared.process(X, D))[0], separate))
    assert_array_equal(results, [Filter("nlms", taps=32).process(X, D)] * 16)
    assert shared.count == 16 * len(X)
    assert distance(shared, PLANT) < 0.2


def test_an_idle_filter_is_small():
    saved = (first := Filter("nlms", taps=32)).to_bytes()
    tracemalloc.start()
    filters = [first.from_bytes(saved) for _ in range(200)]
    used = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert used / len(filters) < 12 * 1024


@pytest.mark.parametrize(
    ("keys", "call", "cause"),
    [
        ({}, lambda f: f.process(X, D[:5]), "x has 3,000 and d has 5"),
        ({}, lambda f: f.process(X[:1], 1.0), "no time axis"),
        ({}, lambda f: f.process(np.ones((5, 2)), D[:5]), r"\(5, 2\).*inputs=1"),
        ({}, lambda f: f.process(X[:5], np.ones((5, 2))), "outputs=1"),
        ({"inputs": 2}, lambda f: f.process(X, D), r"\(n, 2\)"),
        ({"inputs": 2}, lambda f: f.process(1.0, 1.0), r"\(n, 2\)"),
        ({}, lambda f: f.process(X + 0j, D), "x is complex"),
        ({}, lambda f: f.process(1.0, 1j), "d is complex"),
        ({}, lambda f: f.process(["1"], [1]), "text"),
        ({}, lambda f: f.process(b"12", [1]), "text"),
        ({}, lambda f: f.process([1, None], [1, 2]), "NaN for a missing one"),
        ({}, lambda f: f.process([[1], [1, 2]], [1, 2]), "differ in length"),
        ({}, lambda f: f.process(d=D), "x is missing"),
        ({"predict": 1}, lambda f: f.process(X, D), "d alone"),
        ({"predict": 1}, lambda f: f.process(D), "d alone"),
        ({}, lambda f: f.forecast(), "predict"),
        ({"predict": 1}, lambda f: f.forecast(0), "steps must be a whole number from 1"),
        ({}, lambda f: f.set(taps=3), "what can: mu, frozen, weights, alerts$"),
        ({}, lambda f: f.set(offset=1), "offset"),
        ({}, lambda f: f.set(frozen=True, mu=-1), "mu must be"),
        ({}, lambda f: f.set(mu=0.1, frozen="no"), "true or false"),
        ({}, lambda f: f.set(mu=0.1, weights=[1, 2]), r"\(2,\).*\(4,\)"),
        ({}, lambda f: f.set(weights=[1, 2, 3, np.nan]), "finite"),
    ],
)
def test_bad_input_names_the_cause_and_changes_nothing(keys, call, cause):
    f = Filter("nlms", taps=4, **keys)
    events, before = listening(f), f.to_bytes()
    with pytest.raises(Refused, match=cause):
        call(f)
    assert (f.to_bytes(), events) == (before, [])


@pytest.mark.parametrize("outputs", [2, 3, 11])
def test_the_stats_of_several_outputs_do_not_depend_on_the_cuts(outputs):
    """Long and short calls add them up in different ways."""
    x = noise(1024)
    d = 1000 * np.arange(outputs) + x[:, None] + noise(1024 * outputs, 1).reshape(-1, outputs)
    d[700:900:7, -1] = np.nan
    whole, cut = (Filter("nlms", taps=2, outputs=outputs, bias=True) for _ in range(2))
    e = whole.process(x, d)[1][512:]
    for start in range(0, 1024, 8):
        cut.process(x[start : start + 8], d[start : start + 8])
    known = np.isfinite(d[512:]).all(1)
    assert np.isnan(e[~known]).all()
    reduction = 10 * np.log10(d[512:][known].var(0).sum() / e[known].var(0).sum())
    for f in (whole, cut):
        assert f.stats["mse"] == pytest.approx(np.mean(e[known] ** 2), rel=1e-9)
        assert f.stats["reduction_db"] == pytest.approx(reduction, rel=1e-9)
