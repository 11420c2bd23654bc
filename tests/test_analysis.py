"""`analyze` on samples, against regressors that are written out in full."""

import tracemalloc
from itertools import combinations_with_replacement

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import butter, lfilter

from livetaps import Filter, analyze
from livetaps.analysis import Analyzer, signals

SPECS = [
    {"taps": 1},
    {"taps": 5},
    {"taps": 40, "bias": True},
    {"taps": 3, "inputs": 3, "outputs": 2, "bias": True},
    {"taps": 14, "inputs": 3, "outputs": 2},
    {"taps": 4, "delay": 7},
    {"taps": 4, "delay": -7, "feedback": 2},
    {"taps": 6, "predict": 3, "outputs": 2},
    {"tones": [50, 61.3], "harmonics": 2, "rate": 1000},
    {"taps": 3, "inputs": 2, "polynomial": 3, "tones": [50], "rate": 1000, "bias": True},
    {"taps": 2, "inputs": 2, "volterra": 3, "feedback": 14, "outputs": 2},
]


def noise(seed, *shape, dtype=float):
    rng = np.random.default_rng(seed)
    return rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if dtype is complex else 0)


def samples_for(spec, dtype, count=600):
    d = noise(1, count, spec.get("outputs", 1), dtype=dtype) + 2
    has_x = "taps" in spec and "predict" not in spec
    return noise(2, count, spec.get("inputs", 1), dtype=dtype) + 0.5 if has_x else None, d


def written_out(x, d, taps=0, bias=False, delay=0, predict=0, feedback=0, **spec):
    """The usable samples' places, regressors and targets, one sample at a time."""
    d = np.reshape(d, (len(d), -1))
    x = (d if x is None else np.reshape(x, (len(x), -1))).copy()
    x_lag, d_lag = predict or max(delay, 0), max(-delay, 0)
    missing = ~np.isfinite(x).all(1)
    for n in np.flatnonzero(missing):
        x[n] = np.where(np.isfinite(x[n]), x[n], x[n - 1] if n else 0)
    places, rows = [], []
    for n in range(max(x_lag + taps - 1, d_lag + feedback), len(d)):
        i, j = n - x_lag, n - d_lag
        recent = missing[max(i - taps, 0) : i + 1]
        if missing[i] or (recent[1:] & recent[:-1]).any() or not np.isfinite(d[j - feedback : j + 1]).all():
            continue
        line = x[i - np.arange(taps)].T.ravel()
        factor = abs(line) if np.iscomplexobj(line) else line
        terms = [line * factor**k for k in range(spec.get("polynomial", 1))]
        for order in range(2, spec.get("volterra", 1) + 1):
            terms.append([np.prod(each) for each in combinations_with_replacement(line, order)])
        terms.append(d[j - 1 - np.arange(feedback)].T.ravel())
        for tone in spec.get("tones", ()):
            multiples = np.arange(1, spec.get("harmonics", 1) + 1)
            terms.append(np.exp(2j * np.pi * tone * multiples * n / spec["rate"]).view(d.dtype))
        places.append(n)
        rows.append(np.concatenate([*terms, [1] * bias]))
    return np.array(places), np.array(rows), d[np.array(places) - d_lag]


def assert_least_squares(x, d, tolerance=1e-9, **spec):
    found, (places, u, targets) = analyze(x, d, **spec), written_out(x, d, **spec)
    best, _, rank, _ = np.linalg.lstsq(u, targets, rcond=1e-11)
    assert (found.samples, found.rank) == (len(places), rank)
    assert_allclose(np.atleast_2d(found.optimum), best.T, rtol=0, atol=tolerance * abs(best).max())
    error = np.mean(abs(targets - u @ best) ** 2)
    assert found.min_mse == pytest.approx(error, rel=1e-6, abs=1e-12 * targets.var() + 1e-25 * found.d_power)
    return found, u, targets


def with_gaps(values, seed):
    if values is not None:
        values[np.random.default_rng(seed).random(len(values)) < 0.02, 0] = np.nan
        values[[0, 100 * seed, 100 * seed + 1, 100 * seed + 3], -1] = np.inf
    return values


@pytest.mark.parametrize("gaps", [pytest.param(False, marks=pytest.mark.slow), True])
@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("spec", SPECS, ids=str)
def test_the_statistics_are_those_of_the_regressors(spec, dtype, gaps, monkeypatch):
    x, d = samples_for(spec, dtype)
    if gaps:
        x, d = with_gaps(x, 1), with_gaps(d, 2)
        monkeypatch.setattr(signals, "_FRAME_VALUES", 303)  # so that frames end inside gaps and delays
    found, u, targets = assert_least_squares(x, d, **spec)
    assert_allclose(found.R, u.conj().T @ u / len(u), atol=1e-10)
    assert_allclose(np.atleast_2d(found.r), targets.T @ u.conj() / len(u), atol=1e-10)
    assert_allclose([found.d_mean, found.d_variance], np.squeeze([targets.mean(0), targets.var(0)]))
    assert found.d_power == pytest.approx(np.mean(abs(targets) ** 2))
    assert found.max_power >= (abs(u) ** 2).sum(1).max() * (1 - 1e-12)
    assert found.min_mse_by_taps[-1] == pytest.approx(found.min_mse)


@pytest.mark.parametrize(
    "spec", [*SPECS[:3], *(pytest.param(spec, marks=pytest.mark.slow) for spec in SPECS[3:])], ids=str
)
def test_a_filter_with_the_wiener_weights_leaves_the_least_error_on_the_same_samples(spec):
    x, d = samples_for(spec, float)
    x, d = with_gaps(x, 1), with_gaps(d, 2)
    found, places = analyze(x, d, **spec), written_out(x, d, **spec)[0]
    f = Filter(**found.spec)
    assert found.wiener.shape == f.weights.shape
    f.set(weights=found.wiener, frozen=True, **{"offset": found.offset} if "bias" in spec else {})
    e = f.process(x, d)[1].reshape(len(d), -1)
    assert np.mean(e[places] ** 2) == pytest.approx(found.min_mse)
    if "feedback" not in spec:
        assert np.isnan(e[places[0] :]).any(1).sum() == len(d) - places[0] - found.samples


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_any_share_of_d_may_be_missing(share):
    x, d = noise(1, 2, 3000)
    d[np.random.default_rng(0).random(3000) < share] = np.nan
    found = assert_least_squares(x, d, taps=20)[0]
    assert found.skipped == np.isnan(d[19:]).sum()


N = np.arange(500)
SINGULAR = {
    "a tone": np.sin(0.3 * N),
    "a tone on an offset": 5 + np.sin(0.3 * N),
    "a complex tone": np.exp(0.3j * N),
    "a constant": np.full(500, 0.1),
    "silence": np.zeros(500),
    "an early impulse": (N == 3) * 1.0,
    "an input twice": np.outer(noise(0, 500) + 3, [1, -20]),
    "a dead input": np.outer(noise(0, 500), [0, 1]),
    "fewer samples than taps": noise(0, 22),
}


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("name", SINGULAR)
def test_a_singular_r_gives_the_solution_of_least_norm(name, bias):
    x = SINGULAR[name]
    found = assert_least_squares(x, noise(1, len(x)).astype(x.dtype) + 1, taps=16, bias=bias)[0]
    assert found.spread == np.inf
    assert np.count_nonzero(found.eigenvalues) == found.rank
    assert 0 < found.mu_suggested < found.mu_max
    assert found.min_mse_by_taps[-1] == pytest.approx(found.min_mse, abs=1e-6)


@pytest.mark.parametrize("bias", [False, True])
def test_a_large_offset_costs_no_digits(bias):
    x, h = noise(0, 2000) + 1e8, noise(1, 20)
    found = analyze(x, lfilter(h, 1, x) + 1e8 * bias, taps=20, bias=bias)
    assert_allclose(found.wiener, h, atol=1e-7)


@pytest.mark.parametrize(("x_scale", "d_scale"), [(1e-140, 1e-140), (1e130, 1e130), (1e-60, 1e70)])
def test_any_scale(x_scale, d_scale):
    x = noise(0, 1000) + 1
    d = lfilter([0, 0, 1, 0.5], 1, x) + 0.1 * noise(1, 1000)
    plain, scaled = analyze(x, d, taps=16), analyze(x * x_scale, d * d_scale, taps=16)
    assert scaled.delay == 2
    assert scaled.mu_suggested * x_scale**2 == pytest.approx(plain.mu_suggested)
    assert_allclose(scaled.wiener * x_scale / d_scale, plain.wiener)
    assert_allclose(scaled.steepest_descent(3) * x_scale / d_scale, plain.steepest_descent(3))
    assert_allclose(scaled.learning_curve(0.01 / x_scale**2, 9) / d_scale**2, plain.learning_curve(0.01, 9))


def test_inputs_in_very_different_units_all_count():
    x, units = noise(0, 500, 2), np.array([1e-12, 1e12])
    assert_allclose(analyze(x * units, x @ [2, 3], taps=1).wiener[:, 0] * units, [2, 3])


@pytest.mark.parametrize("spec", [{}, {"bias": True, "feedback": 1}, {"volterra": 2}, {"polynomial": 2}])
def test_min_mse_by_taps_is_that_of_shorter_filters_on_the_same_samples(spec):
    x, d = noise(0, 400, 2) + 1, noise(1, 400) + 1
    curve = analyze(x, d, taps=5, **spec).min_mse_by_taps
    shorter = [analyze(x[5 - taps :], d[5 - taps :], taps=taps, **spec).min_mse for taps in range(2, 6)]
    assert_allclose(curve[2:], shorter)


def test_the_blocks_do_not_matter_nor_does_asking_on_the_way():
    x = noise(0, 140_000)
    d = with_gaps((np.roll(x, 300) + noise(1, len(x)))[:, None], 1)
    cuts = [0, 1, 2, 2, 50, 65_536, 131_073]
    blocks = list(zip(np.split(x, cuts), np.split(d, cuts), strict=True))
    whole, analyzer = analyze(x, d, taps=20), Analyzer(taps=20)
    assert np.array_equal(analyze(iter(blocks), taps=20).wiener, whole.wiener)
    for index, block in enumerate(blocks):
        analyzer.add(*block)
        if index == 4:
            early = analyzer.result()
    assert_allclose(analyzer.result().wiener, whole.wiener, atol=1e-14)
    assert analyzer.result().delay == whole.delay == 300
    assert np.array_equal(early.wiener, analyze(x[:50], d[:50], taps=20).wiener)
    assert whole.max_power == pytest.approx(
        np.convolve(x**2, np.ones(20))[: len(x)][np.isfinite(d[:, 0])].max()
    )


def test_memory_does_not_grow_with_the_length():
    def peak(blocks):
        tracemalloc.start()
        analyze((block for _ in range(blocks)), taps=64)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    block = tuple(noise(0, 2, 50_000))
    assert peak(24) < 1.2 * peak(6)


COLOURS = {"white": (1, 1), "red": (1, [1, -0.99]), "a walk": (1, [1, -1]), "low": butter(6, 0.2)}


@pytest.mark.parametrize("colour", COLOURS)
@pytest.mark.parametrize("delay", [0, 3, -40, 9000])
def test_the_delay_is_found_far_beyond_the_taps(delay, colour):
    source = lfilter(*COLOURS[colour], noise(0, 50_000))
    x, d = source[10_000:][:30_000], lfilter([-1, -0.3], 1, source)[10_000 - delay :][:30_000]
    found = analyze(x + 100, with_gaps((d + 0.1 * noise(1, 30_000) - 7)[:, None], 1), taps=4, delay=2)
    assert (found.delay, found.delay_is_clear) == (delay, True)


@pytest.mark.parametrize("colour", COLOURS)
@pytest.mark.parametrize("count", [200, 20_000])
def test_unrelated_signals_have_no_delay(colour, count):
    found = analyze(*lfilter(*COLOURS[colour], noise(3, 2, count)), taps=4)
    assert (found.delay, found.delay_is_clear) == (0, False)


def test_the_delay_of_complex_signals_of_many_inputs_and_of_none():
    x = noise(0, 300, 3, dtype=complex)
    assert analyze(x, 1j * np.roll(x[:, 2], 11), taps=2).delay == 11
    assert analyze(d=x, taps=2, predict=1).delay is None


def test_any_filters_spec_may_be_given():
    x, d = noise(0, 2, 100)
    found = analyze(x, d + 5, algorithm="auto", taps=3, dtype="float32")
    assert_allclose(found.optimum, analyze(x, d + 5, taps=3, bias=True).optimum)


@pytest.mark.parametrize(
    ("arguments", "keys", "message"),
    [
        ((N, N), {}, "needs taps"),
        ((N, N), {"tap": 3}, "did you mean taps"),
        ((N, N[1:]), {"taps": 3}, "same number of samples"),
        ((N,), {"taps": 3}, "d is missing"),
        (([1, 2, 3],), {"taps": 3}, "each a pair"),
        ((N, N), {"taps": 3, "predict": 1}, "there is no x"),
        ((N, N), {"taps": 501}, "too few samples.*at least 501"),
        ((N, N * np.nan), {"taps": 3}, "too few samples"),
        (([], []), {"taps": 3}, "too few samples"),
        ((N, N), {"taps": 8193}, "limit is 8,192"),
        ((N, N), {"taps": 100, "volterra": 3}, "limit is"),
        ((N, N), {"taps": 3, "bank": 2}, "leave bank out"),
        ((["a"], [1]), {"taps": 1}, "holds text"),
        ((N * 1e-170, N), {"taps": 3}, "rescale"),
        ((N * 1e100, N), {"taps": 3, "polynomial": 4}, "rescale"),
        (([(N, N), (N * 1j, N)],), {"taps": 3}, "x is complex"),
    ],
)
def test_refusals(arguments, keys, message):
    with pytest.raises(ValueError, match=message):
        analyze(*arguments, **keys)
