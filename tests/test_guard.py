"""The divergence guard: it catches every blow-up, and touches nothing else."""

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

from livetaps import Diverged, Filter, FilterWarning
from signals import OTHER_PLANT, PLANT, distance, in_pieces, listening, noise, padded, through

SEEDS = range(20)
PLACES = [0, 1, 2, 14, 15, 16, 31, 63, 64, 127, 300, 511, 512, 1020, 1023, 1024, 1535, 2000]


def recovering(algorithm, **keys):
    f = Filter(algorithm, **keys)
    return f, listening(f)


@pytest.mark.parametrize(("mu", "jump"), [(1, 1), (0.05, 30), (0.4, 1), (1e6, 1), (0.05, 1e6), (1e300, 1)])
@pytest.mark.parametrize("before", [0, 500, 2047])
def test_lms_with_too_large_a_step_recovers(mu, jump, before):
    for seed in SEEDS:
        x = noise(before + 5000, seed)
        x[before:] *= jump
        f, events = recovering("lms", taps=4, mu=mu)
        y, e = f.process(x, through(PLANT, x) + 0.01 * noise(len(x), seed + 100))
        assert np.isfinite([y, e]).all()
        assert {event for event, _ in events} == {"diverged"}
        assert 1 <= f.stats["divergences"] <= 3
        assert distance(f, PLANT) < 0.05


@pytest.mark.parametrize(
    ("algorithm", "keys"),
    [
        ("lms", {"taps": 4, "mu": 0.05}),
        ("lms", {"taps": 4}),
        ("lms", {"taps": 1, "mu": 0.05}),
        ("lms", {"taps": 32}),
        ("nlms", {"taps": 4}),
        ("nlms", {"taps": 4, "mu": 0.1}),
        ("nlms", {"taps": 4, "eps": 1e-6}),
        ("nlms", {"taps": 1}),
        ("nlms", {"taps": 32}),
    ],
    ids=str,
)
@pytest.mark.parametrize("size", [1e3, 1e6, 1e30, 1e100, 1e200, np.inf, np.nan])
@pytest.mark.parametrize("column", [0, 1], ids=["x", "d"])
@pytest.mark.slow
def test_after_a_spike_it_follows_a_new_plant(algorithm, keys, size, column):
    old, new = (padded(plant, keys["taps"]) for plant in (PLANT, OTHER_PLANT))
    for seed, at in enumerate(3 * PLACES):
        x = noise(at + 1100, seed)
        d = np.append(through(old, x)[: at + 100], through(new, x)[at + 100 :])
        pair = np.array([x, d + 0.01 * noise(len(x), seed + 100)])
        pair[column, at] = size
        f, _ = recovering(algorithm, **keys)
        y, _ = f.process(*pair)
        assert np.isfinite(y).all()
        assert distance(f, new) < 0.05, at


@pytest.mark.parametrize("mu", [2.5, 100])
def test_nlms_with_too_large_a_step_recovers(mu):
    x = noise(5000)
    f, events = recovering("nlms", taps=32, mu=mu)
    f.process(x, through(PLANT, x))
    assert (len(events), f.stats["divergences"]) == (1, 1)
    assert distance(f, PLANT) < 1e-6


NETWORKS = [{}, {"normalize": False}, {"activation": "relu", "normalize": False}, {"batch": 3}]


@pytest.mark.slow
@pytest.mark.parametrize("keys", NETWORKS, ids=str)
@pytest.mark.parametrize("mu", [5, 1e6])
def test_a_network_with_too_large_a_step_recovers(keys, mu):
    for seed in range(5):
        x = noise(20_000, seed)
        d = through(PLANT, x)
        f, events = recovering("mlp", taps=4, mu=mu, seed=seed, **keys)
        y, e = f.process(x, d)
        assert events
        assert np.isfinite(y).all()
        assert np.isfinite(f.weights).all()
        assert np.median(e[10_000:] ** 2) < 0.1 * d.var()


@pytest.mark.slow
@pytest.mark.parametrize("keys", NETWORKS, ids=str)
@pytest.mark.parametrize("size", [1e6, 1e30, 1e100, 1e200])
@pytest.mark.parametrize("column", [0, 1], ids=["x", "d"])
def test_a_network_learns_on_after_a_spike(keys, size, column):
    for seed, at in enumerate(PLACES):
        x = noise(at + 6000, seed)
        pair = np.array([x, np.append(through(PLANT, x)[: at + 100], through(OTHER_PLANT, x)[at + 100 :])])
        pair[column, at] = size
        f, _ = recovering("mlp", taps=4, **keys)
        y, e = f.process(*pair)
        assert np.isfinite(y).all()
        assert np.mean(e[-500:] ** 2) < 0.05, at


@pytest.mark.parametrize(
    ("algorithm", "mu", "column"), [("lms", 0.05, 0), ("lms", 0.12, 1), ("nlms", 0.5, 1), ("nlms", 1.5, 1)]
)
def test_the_step_grows_back_when_that_is_safe(algorithm, mu, column):
    x = noise(12_000)
    pair = np.array([x, through(PLANT, x) + 0.01 * noise(len(x), 1)])
    pair[column, 2000] = 1e9
    f, events = recovering(algorithm, taps=4, mu=mu)
    f.process(*pair[:, :8000])
    assert len(events) == 1
    fresh = Filter(algorithm, taps=4, mu=mu)
    fresh.process(*pair[:, 4000:8000])
    assert_allclose(f.process(*pair[:, 9000:])[1][2000:], fresh.process(*pair[:, 9000:])[1][2000:], atol=1e-3)
    assert f.stats["mu"] == mu


def test_the_step_stays_low_only_while_x_is_loud():
    x = noise(30_000)
    x[2000:20_000] *= 30
    d = through(PLANT, x) + 0.01 * noise(len(x), 1)
    f, _ = recovering("lms", taps=4, mu=0.05)
    f.process(x[:20_000], d[:20_000])
    assert f.stats["mu"] < 1 / (4 * 30**2)
    f.process(x[20_000:], d[20_000:])
    assert (f.stats["mu"], f.stats["divergences"]) == (0.05, 1)


@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize("column", [0, 1], ids=["x", "d"])
def test_spike_after_spike_does_not_wear_a_networks_step_down(activation, column):
    x = noise(50_000)
    pair = np.array([x, np.append(through(PLANT, x)[:45_000], through(OTHER_PLANT, x)[45_000:])])
    pair[column, 2000:44_000:2000] = 1e9
    f, _ = recovering("mlp", taps=32, activation=activation, normalize=False)
    assert np.mean(f.process(*pair)[1][-500:] ** 2) < 0.1
    assert f.stats["mu"] == 0.01


@pytest.mark.parametrize("algorithm", ["lms", "nlms"])
@pytest.mark.parametrize("spacing", [1, 100, 700])
def test_spike_after_spike_in_d(algorithm, spacing):
    x = noise(6000)
    d = through(PLANT, x)
    spikes = 2000 + spacing * np.arange(2 if spacing == 1 else 5)
    d[spikes] = 1e100
    f, _ = recovering(algorithm, taps=4)
    f.process(x, d)
    assert distance(f, PLANT) < 1e-3


def troubled():
    x = noise(6000)
    x[3000:4500] *= 30
    d = through(PLANT, x) + 0.01 * noise(len(x), 1)
    x[1023], d[2000], d[2001] = 1e6, 1e30, np.nan
    return x, d


TROUBLED = pytest.mark.parametrize(
    "keys",
    [
        {"algorithm": "lms", "taps": 4, "mu": 0.05},
        {"algorithm": "lms", "taps": 32},
        {"algorithm": "lms", "taps": 32, "delay": -9},
        {"algorithm": "nlms", "taps": 32},
        {"algorithm": "mlp", "taps": 4, "normalize": False, "activation": "linear"},
    ],
    ids=str,
)


@TROUBLED
@pytest.mark.parametrize("sizes", [(1,), (7,), (100, 1, 333)])
def test_recovery_is_the_same_however_it_is_cut_or_restarted(keys, sizes):
    x, d = troubled()
    (whole, _), (cut, events) = recovering(**keys), recovering(**keys)
    expected = whole.process(x, d)
    assert_allclose(in_pieces(cut, x, d, sizes)[0], expected[0], rtol=1e-6, atol=1e-6)
    assert cut.stats["divergences"] == whole.stats["divergences"] >= len(events) > 0

    first, _ = recovering(**keys)
    stop = events[0][1] - 1 + sum(sizes)
    first.process(x[:stop], d[:stop])
    second = Filter.from_bytes(first.to_bytes())
    listening(second)
    assert_allclose(second.process(x[stop:], d[stop:]), first.process(x[stop:], d[stop:]), atol=1e-9)


@TROUBLED
def test_stop_takes_the_samples_up_to_the_one_that_failed(keys):
    x, d = troubled()
    recovered, events = recovering(**keys)
    y, e = in_pieces(recovered, x, d, (1,))
    at = events[0][1]
    for start in (0, 1000, at):
        f = Filter(**keys, on_divergence="stop")
        f.process(x[:start], d[:start])
        with pytest.raises(Diverged, match=f"sample {at:,}") as caught:
            f.process(x[start:], d[start:])
        assert caught.value.count == f.count == at
        assert_allclose([caught.value.y, caught.value.e], [y[start:at], e[start:at]], rtol=1e-6, atol=1e-9)
        assert np.abs(f.weights).max() < 10


def test_a_stopped_filter_stays_so_until_it_is_set():
    x = noise(2000)
    d = through(PLANT, x)
    f = Filter("lms", taps=4, mu=1, on_divergence="stop")
    with pytest.raises(Diverged):
        f.process(x, d)
    f, count = Filter.from_bytes(f.to_bytes()), f.count
    with pytest.raises(Diverged):
        f.process(1.0, 1.0)
    assert (f.count, f.stats["stopped"], f.stats["divergences"]) == (count, True, 1)
    f.set(mu=0.05)
    f.process(x[count:], d[count:])
    assert distance(f, PLANT) < 1e-6


def test_ignore_lets_it_blow_up():
    f = Filter("lms", taps=4, mu=1, on_divergence="ignore")
    f.process(noise(5000), noise(5000, 1))
    assert not np.isfinite(f.weights).any()
    assert f.stats["divergences"] == 0


def test_it_warns_at_the_callers_line():
    with pytest.warns(FilterWarning, match="diverged at sample") as caught:
        Filter("lms", taps=4, mu=1).process(noise(500), noise(500, 1))
    assert [warning.filename for warning in caught] == [__file__]


def test_weights_that_have_just_overflowed_are_never_shown_or_saved():
    f = Filter("lms", taps=1, mu=1e300)
    f.process(np.append(np.zeros(15), 1e100), np.append(np.zeros(15), 1e100))
    assert np.isfinite(f.weights).all()
    assert np.float64(np.inf).tobytes() not in f.to_bytes()


def healthy(kind, at, seed):
    """x has at most unit power."""
    x, hiss = noise(at + 3000, seed), noise(at + 3000, seed + 100)
    before, late = np.arange(len(x)) < at, np.append(np.zeros(20), PLANT)
    if kind in ("up", "down", "up, late", "down, late"):
        level = np.where(before == kind.startswith("up"), 1e-3, 1)
        return level * x, through(late if "late" in kind else PLANT, level * x) + 1e-5 * hiss
    if kind == "sparse":
        x *= np.abs(x) > 3
        return x, through(PLANT[: 1 + seed % 4], x) + 1e-4 * hiss
    d = through(PLANT, x)
    return x, {
        "large weights": 1e9 * d,
        "new plant": np.where(before, d, through(OTHER_PLANT, x)),
        "louder plant": np.where(before, 1e-3 * d, d),
        "quieter plant": np.where(before, d, 1e-3 * d),
        "muted": np.where(before, d, 0),
        "unmuted": np.where(before, 0, d),
        "briefly unmuted": np.where(before | (np.arange(len(x)) > at + 300), 1e-5 * hiss, d),
        "uncorrelated": hiss,
    }[kind]


def assert_untouched(x, d, **keys):
    guarded, bare = Filter(**keys), Filter(**keys, on_divergence="ignore")
    assert_array_equal(guarded.process(x, d), bare.process(x, d))
    assert_array_equal(guarded.weights, bare.weights)


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        pytest.param({"algorithm": "lms", "taps": 1, "mu": 0.1}, marks=pytest.mark.slow),
        {"algorithm": "lms", "taps": 4, "mu": 0.1},
        pytest.param({"algorithm": "lms", "taps": 32}, marks=pytest.mark.slow),
        pytest.param({"algorithm": "nlms", "taps": 1, "mu": 1}, marks=pytest.mark.slow),
        pytest.param({"algorithm": "nlms", "taps": 1, "eps": 0}, marks=pytest.mark.slow),
        pytest.param({"algorithm": "nlms", "taps": 2, "eps": 0, "mu": 1.5}, marks=pytest.mark.slow),
        {"algorithm": "nlms", "taps": 4},
        pytest.param({"algorithm": "nlms", "taps": 32, "bias": True}, marks=pytest.mark.slow),
        pytest.param({"algorithm": "nlms", "taps": 32, "eps": 1e-12}, marks=pytest.mark.slow),
        pytest.param({"algorithm": "nlms", "taps": 300}, marks=pytest.mark.slow),
        {"algorithm": "mlp", "taps": 4},
        pytest.param({"algorithm": "mlp", "taps": 32}, marks=pytest.mark.slow),
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "kind",
    [
        *("up", "down", "up, late", "down, late", "large weights", "new plant", "louder plant"),
        *("quieter plant", "muted", "unmuted", "briefly unmuted", "uncorrelated", "sparse"),
    ],
)
def test_a_healthy_filter_is_never_touched(keys, kind):
    for seed, at in enumerate([*PLACES, 5000]):
        assert_untouched(*healthy(kind, at, seed), **keys)


@pytest.mark.parametrize("name", ["drift", "long", "doubletalk", "noecho"])
@pytest.mark.parametrize(
    "keys",
    [
        {"algorithm": "lms", "taps": 256},
        {"algorithm": "nlms", "taps": 4},
        {"algorithm": "nlms", "taps": 1024},
        {"algorithm": "nlms", "taps": 256, "eps": 1e-6},
        {"algorithm": "mlp", "taps": 4},
    ],
    ids=str,
)
def test_nor_on_recorded_speech(recordings, name, keys):
    x, d = (soundfile.read(recordings / "echo" / f"{name}_{end}.wav", 200_000)[0] for end in ("far", "mic"))
    assert_untouched(x[: len(d)], d[: len(x)], **keys)
