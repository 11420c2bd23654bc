"""`rls` and `kalman`: the textbook's results, and stability where the textbook has none."""

import numpy as np
import padasip
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from livetaps import Filter, Refused
from signals import OTHER_PLANT, PLANT, distance, in_pieces, listening, noise, through

slow = pytest.mark.slow
in_both_precisions = pytest.mark.parametrize("dtype", ["float64", pytest.param("float32", marks=slow)])


def learn(f, plant, x, seed=1):
    return f.process(x, through(plant, x) + 0.01 * noise(len(x), seed))[1]


def rms(values):
    return np.sqrt(np.mean(values**2))


def test_the_example_by_hand():
    f = Filter("rls", taps=2, forget=1, delta=1)
    assert_allclose(f.process([1, 2, 3], [1, 0, 2])[1], [1, -1, 1.75])
    assert_allclose(f.weights, [5 / 13, 2 / 13])


@pytest.mark.parametrize(("taps", "forget"), [(3, 0.9), (8, 1.0), (37, 0.99), (16, 0.99)])
def test_equals_padasip(taps, forget):
    x, d = through([1, 0.8], noise(200 if forget < 0.99 else 1000)), noise(1000, 1)
    rows = np.lib.stride_tricks.sliding_window_view(np.append(np.zeros(taps - 1), x), taps)[:, ::-1]
    peer = padasip.filters.FilterRLS(taps, mu=forget, eps=0.01, w="zeros")
    f = Filter("rls", taps=taps, forget=forget, delta=0.01)
    assert_allclose(f.process(x, d[: len(x)])[1], peer.run(d[: len(x)], rows)[1], atol=1e-6)
    assert_allclose(f.weights, peer.w, atol=1e-6)


@in_both_precisions
def test_it_lasts_through_ten_million_samples_and_silence(dtype):
    f = Filter("rls", taps=4, forget=0.99, dtype=dtype)
    events = listening(f)
    learn(f, PLANT, noise(10_000_000))
    assert distance(f, PLANT) < 0.02
    learn(f, OTHER_PLANT, np.append(np.zeros(100_000), noise(1000)))
    assert distance(f, OTHER_PLANT) < 0.02
    assert not events


@in_both_precisions
def test_a_single_tone_does_not_wind_it_up(dtype):
    f, x = Filter("rls", taps=4, forget=0.9, dtype=dtype), np.sin(0.3 * np.arange(1_000_000))
    events, d = listening(f), through(PLANT, x) + 0.01 * noise(len(x))
    d[900_000:] *= -1
    e = f.process(x, d)[1]
    assert max(rms(e[100:200]), rms(e[100:900_000]), rms(e[900_200:900_300]), rms(e[900_200:])) < 0.05
    learn(f, PLANT, noise(200))
    assert distance(f, PLANT) < 0.02
    assert not events


@in_both_precisions
@pytest.mark.parametrize("keys", [{"algorithm": "rls", "forget": 0.98}, {"algorithm": "kalman"}])
@pytest.mark.parametrize("column", [0, 1])
@pytest.mark.parametrize("spike", [1e4, 1e12])
def test_it_recovers_from_a_spike(dtype, keys, column, spike):
    f, x = Filter(taps=4, dtype=dtype, **keys), noise(40_000)
    listening(f)
    pair = np.array([x, through(PLANT, x) + 0.01 * noise(len(x), 1)])
    pair[column, 3000] = spike
    assert np.isfinite(f.process(*pair)[0]).all()
    assert distance(f, PLANT) < 0.02


@pytest.mark.parametrize("algorithm", ["rls", "kalman"])
@pytest.mark.parametrize("scales", [(1e-9, 1e-9), (1e9, 1e-20)])
def test_the_defaults_work_at_any_scale_of_each_input(algorithm, scales):
    x = noise((500, 2))
    d = through(PLANT, x[:, 0]) + x[:, 1] + 0.01 * noise(500, 1)
    plain, scaled = (Filter(algorithm, taps=4, inputs=2).process(x * by, d)[1] for by in (1, scales))
    assert_allclose(scaled, plain, atol=1e-6)
    assert rms(plain[50:]) < 0.012


def test_given_weights_are_read_back_exactly_and_learned_from():
    f, x = Filter("rls", taps=4, forget=0.98), noise(1000)
    learn(f, PLANT, x)
    f.set(weights=OTHER_PLANT)
    assert_array_equal(f.weights, OTHER_PLANT)
    assert_allclose(f.process(x)[0][3:], through(OTHER_PLANT, x)[3:], atol=1e-12)
    learn(f, PLANT, x)
    assert distance(f, PLANT) < 0.01


def test_kalman_tracks_a_random_walk_as_theory_says():
    taps, step, deviation, x = 8, 1e-4, 0.02, noise(40_000)
    rows = np.lib.stride_tricks.sliding_window_view(np.append(np.zeros(taps - 1), x), taps)
    clean = (rows * np.cumsum(step * noise(rows.shape, 1), 0)).sum(1)
    f = Filter("kalman", taps=taps, drift=(step / deviation) ** 2)
    y = f.process(x, clean + deviation * noise(len(x), 2))[0]
    assert rms((y - clean)[2000:]) ** 2 == pytest.approx(taps * step * deviation, rel=0.2)


@pytest.mark.parametrize("taps", [1, 5, 20])
@pytest.mark.parametrize("drift", [1e-6, 1e-4])
@pytest.mark.parametrize("colour", [0, 0.95])
def test_kalman_tracks_as_well_as_the_textbook(taps, drift, colour):
    x = through(colour ** np.arange(80), noise(20_000))
    rows = np.lib.stride_tricks.sliding_window_view(np.append(np.zeros(taps - 1), x / x.std()), taps)
    clean = (rows * np.cumsum(drift**0.5 * noise(rows.shape, 1), 0)).sum(1)
    d, w, p, textbook = clean + noise(len(x), 2), np.zeros(taps), np.eye(taps), []
    for u, wanted in zip(rows, d, strict=True):
        textbook.append(w @ u)
        gain = p @ u / (1 + u @ p @ u)
        w, p = w + gain * (wanted - w @ u), p - np.outer(gain, u @ p) + drift * np.eye(taps)
    y = Filter("kalman", taps=taps, drift=drift, delta=1).process(x / x.std(), d)[0]
    assert rms((y - clean)[2000:]) == pytest.approx(rms((textbook - clean)[2000:]), rel=0.03)


@pytest.mark.parametrize("algorithm", ["rls", "kalman"])
@pytest.mark.parametrize("taps", [3, 21])
def test_it_learns_exactly_the_same_however_samples_and_gaps_are_cut(algorithm, taps):
    x = noise(3000)
    d = np.where(noise(3000, 1) > 0.3, np.nan, through(PLANT, x) + noise(3000, 2))
    whole, cut = (Filter(algorithm, taps=taps, bias=True) for _ in range(2))
    listening(whole), listening(cut)
    assert_allclose(in_pieces(cut, x, d), whole.process(x, d), atol=1e-9)
    assert_array_equal(cut.weights, whole.weights)


@pytest.mark.parametrize(
    ("keys", "cause"), [({"mu": 0.1}, "mu"), ({"forget": 1.1}, "forget"), ({"taps": 5000}, "limit")]
)
def test_refusals(keys, cause):
    with pytest.raises(Refused, match=cause):
        Filter("rls", **{"taps": 4} | keys)
