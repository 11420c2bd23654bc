"""Tones, feedback, and polynomial and Volterra terms."""

import json
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

from livetaps import Filter, Refused, saved, weight_groups
from livetaps.spec import ALGORITHMS, resolve
from signals import PLANT, in_pieces, listening, noise, through
from twins import pipeline

slow = pytest.mark.slow
HUM = {"tones": [50], "rate": 1000}
TERMS = {
    "tones alone": HUM | {"taps": None, "tones": [50.7], "harmonics": 2},
    "tones alone, columns": HUM | {"taps": None, "outputs": 2, "bias": True},
    "tones beside x": HUM | {"tones": [50, 130.5], "notch": 0},
    "notch beside x": HUM | {"notch": 3, "outputs": 2, "bias": True},
    "tones and predict": HUM | {"predict": 2},
    "feedback": {"feedback": 2},
    "feedback of columns": {"feedback": 2, "inputs": 2, "outputs": 2, "delay": -3},
    "polynomial": {"polynomial": 3, "inputs": 2, "taps": 2},
    "volterra": {"volterra": 3},
    "everything": HUM | {"polynomial": 2, "feedback": 1, "notch": 2, "taps": 2},
}
TAKERS = [name for name, algorithm in ALGORITHMS.items() if "tones" in algorithm.keys]


def case(algorithm, terms, dtype):
    keys = {"algorithm": algorithm, "taps": 3, "dtype": dtype} | TERMS[terms]
    keys |= getattr(pipeline.twin_of(algorithm), "NEEDS", {})
    keys |= {"eps": 0.01} if "eps" in ALGORITHMS[algorithm].keys else {}
    keys |= {"notch": None} if algorithm == "mlp" else {}
    spec, random = resolve(keys), np.random.default_rng(2)
    x = random.uniform(-1, 1, (1300, spec["inputs"]))
    x = x + 1j * random.uniform(-1, 1, x.shape) if "complex" in dtype else x
    d = (x + 0.3 * x**2).sum(1)[:, None] + 0.1 * random.standard_normal((1300, spec["outputs"]))
    d += np.cos(0.1 * np.pi * np.arange(1300))[:, None]
    x[[40, 200, 201, 511], -1] = d[[3, 41, 300, 511, 512], 0] = d[800:840] = np.nan
    x, d = (each.astype(dtype).squeeze() for each in (x, d))
    return keys, x if spec["taps"] and not spec["predict"] else None, d


@pytest.mark.parametrize(
    ("algorithm", "terms", "dtype"),
    [
        pytest.param(name, terms, "float64", marks=[] if name in ("lms", "nlms") else slow)
        for name in TAKERS
        for terms in TERMS
    ]
    + [
        pytest.param("nlms", terms, dtype, marks=slow)
        for terms in TERMS
        for dtype in ("float32", "complex128", "complex64")
    ],
)
def test_equals_its_twin_however_it_is_cut_and_saved(algorithm, terms, dtype):
    keys, x, d = case(algorithm, terms, dtype)
    whole, ragged, wide = Filter(**keys), Filter(**keys), np.result_type(dtype, np.float64)
    assert resolve(json.loads(json.dumps(whole.spec))) == whole.spec
    y, e, weights, skipped = pipeline.run(
        whole.spec, whole.weights.astype(wide), x if x is None else x.astype(wide), d.astype(wide)
    )
    tolerance = 2e-3 if wide != dtype else 1e-9 if "mu" in whole.spec else 1e-6
    for f, results in ((whole, whole.process(x, d)), (ragged, in_pieces(ragged, x, d))):
        assert_allclose(results, np.reshape([y, e], (2, *d.shape)), tolerance, tolerance)
        assert_allclose(f.weights.ravel(), weights, tolerance, tolerance)
        assert f.stats["skipped"] == skipped
    assert_array_equal(Filter.from_bytes(whole.to_bytes()).process(x, d), whole.process(x, d))
    ragged.set(weights=whole.weights)
    assert_allclose(ragged.weights, whole.weights, tolerance, tolerance)


@pytest.mark.parametrize("terms", ["tones alone", "everything"])
def test_the_members_of_a_bank_equal_single_filters(terms):
    keys, x, d = case("nlms", terms, "float64")
    both = [None if each is None else np.column_stack([each, each[::-1]]) for each in (x, d)]
    bank, single = Filter(bank=2, **keys), Filter(**keys)
    y, _ = bank.process(*both)
    assert_allclose(y[:, 1], single.process(x if x is None else x[::-1], d[::-1])[0], atol=1e-9)
    assert_allclose(bank.weights[1], single.weights, atol=1e-9)


def band(values, low, high):
    hertz, powers = signal.periodogram(values[2000:], 1000, "hann")
    return 10 * np.log10(powers[(low <= hertz) & (hertz <= high)].sum())


@pytest.mark.parametrize("algorithm", ["lms", "nlms", "auto", pytest.param("rls", marks=slow)])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_the_default_notch_takes_the_hum_out_of_an_ecg(recordings, algorithm, scale):
    d = scale * np.loadtxt(recordings / "ecg" / "ecg50hz.dat")
    y, e = Filter(algorithm, **HUM).process(d=d)
    assert band(e, 49.5, 50.5) < band(d, 49.5, 50.5) - 30
    assert band(y, 1, 40) < band(d, 1, 40) - 20


@pytest.mark.parametrize("algorithm", ["nlms", pytest.param("auto", marks=slow)])
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_tones_beside_x_follow_a_line_that_is_off_its_frequency(algorithm, scale):
    x, hum = noise(8000), 3 * np.sin(2 * np.pi * 0.04995 * np.arange(8000))
    d = through(PLANT, x) + hum + 0.01 * noise(8000, 1)
    f = Filter(algorithm, taps=4, **HUM)
    _, e = f.process(scale * x, d)
    assert band(e, 49.5, 50.5) < band(d, 49.5, 50.5) - 30
    assert_allclose(scale * weight_groups(f.spec, f.weights)["taps"], PLANT, atol=0.1)


@pytest.mark.parametrize("algorithm", ["lms", "nlms", "auto"])
def test_a_notch_is_as_wide_as_asked(algorithm):
    d = np.cos(2 * np.pi * 0.051 * np.arange(6000))
    _, e = Filter(algorithm, notch=2, **HUM).process(d=d)
    assert e[3000:].var() / d.var() == pytest.approx(0.5, abs=0.02)


def test_tones_are_read_as_amplitudes_of_cos_and_sin():
    angle, f = 0.1 * np.pi * np.arange(4000), Filter("nlms", harmonics=3, **HUM)
    f.process(d=2 * np.cos(angle) - 0.5 * np.sin(3 * angle))
    assert_allclose(weight_groups(f.spec, f.weights)["tones"], [[2, 0], [0, 0], [0, -0.5]], atol=1e-9)


def test_the_phase_is_exact_after_1e15_samples():
    f, age = Filter("lms", tones=[49.95], rate=1000), 10**15 + 7
    f.set(weights=[1, 0])
    contents = saved.unpack(f.to_bytes())
    contents["scalars"] |= {"age": age, "period_start": age, "period_end": age + 512}
    y, _ = Filter.from_bytes(saved.pack(contents)).process(d=np.full(100, np.nan))
    cycles = [float(Fraction(4995, 100_000) * n % 1) for n in range(age, age + 100)]
    assert_allclose(y, np.cos(2 * np.pi * np.array(cycles)), atol=1e-12)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_feedback_finds_a_recursive_plant_and_runs_free(scale):
    x = scale * noise(6000)
    d = signal.lfilter([1, 0.5], [1, -1.2, 0.6], x)
    f = Filter("nlms", taps=2, feedback=2)
    f.process(x[:5000], d[:5000])
    groups = weight_groups(f.spec, f.weights)
    assert_allclose([groups["taps"], groups["feedback"]], [[1, 0.5], [1.2, -0.6]], atol=1e-6)
    assert_allclose(f.process(x[5000:])[0], d[5000:], atol=1e-5 * scale)


def test_an_unstable_model_that_runs_free_stays_finite():
    f = Filter("nlms", taps=1, feedback=1)
    events = listening(f)
    f.set(weights=[1, 3])
    assert np.isfinite(f.process(noise(2000))[0]).all()
    assert events[0][0] == "diverged"


def test_volterra_weights_are_in_dictionary_order():
    x = noise(20_000)
    x1 = np.append(0, x[:-1])
    f = Filter("nlms", taps=2, volterra=3)
    f.process(x, x + 0.2 * x * x1 - 0.1 * x * x1**2)
    assert_allclose(weight_groups(f.spec, f.weights)["volterra"], [0, 0.2, 0, 0, 0, -0.1, 0], atol=1e-6)


def test_a_quiet_passage_does_not_throw_polynomial_weights():
    x = 30 * noise(12_000)
    x[8000:] *= 0.01
    d, f = x + 0.1 * x**2 + 3 * noise(12_000, 1), Filter("nlms", taps=2, polynomial=2)
    f.process(x, d)
    assert_allclose(weight_groups(f.spec, f.weights)["polynomial"], [[0.1, 0]], atol=0.01)


@pytest.mark.parametrize("terms", [{"feedback": 2}, {"volterra": 2}, HUM])
def test_the_guard_recovers_from_too_large_a_step(terms):
    f, x = Filter("lms", taps=4, mu=2.0, **terms), noise(20_000)
    events = listening(f)
    _, e = f.process(x, through(PLANT, x))
    assert events
    assert np.isfinite(e).all()
    assert np.median(abs(e[-5000:])) < 0.05


@pytest.mark.parametrize("signal_hit", [0, 1])
@pytest.mark.parametrize("spike", [1e12, 1e100])
def test_a_spike_does_not_throw_a_notch_for_long(signal_hit, spike):
    f, x = Filter("nlms", taps=4, **HUM), noise(7000)
    pair = [x, through(PLANT, x) + np.sin(0.1 * np.pi * np.arange(7000))]
    pair[signal_hit][5000] = spike
    listening(f)
    assert abs(f.process(*pair)[1][6000:]).max() < 0.01


@slow
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize("algorithm", ["rls", "auto"])
def test_a_memory_polynomial_models_a_power_amplifier(recordings, algorithm, scale):
    def pair(name):
        files = (recordings / "radio" / f"{name}_{end}.csv" for end in ("input", "output"))
        return [scale * np.loadtxt(file, delimiter=",", skiprows=1) @ [1, 1j] for file in files]

    f, (x, d) = Filter(algorithm, taps=16, polynomial=5, dtype="complex128"), pair("test")
    f.process(*pair("train"))
    f.set(frozen=True)
    _, e = f.process(x, d)
    assert 10 * np.log10(np.vdot(e, e).real / np.vdot(d, d).real) < -33


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"tones": 50}, "need rate"),
        ({"tones": []}, "needs taps"),
        (HUM | {"harmonics": 10}, "between 0 and 500 Hz .* one is at 500 Hz"),
        (HUM | {"tones": [-50]}, "between 0 and 500 Hz"),
        (HUM | {"tones": [50, 100], "harmonics": 2}, "100 Hz comes twice"),
        (HUM | {"notch": 200}, "at most 159 Hz"),
        (HUM | {"notch": 2, "mu": 0.1}, "notch sets mu"),
        (HUM | {"notch": 2, "algorithm": "mlp"}, "has no notch"),
        (HUM | {"delay": 2}, "delay must be 0"),
        (HUM | {"predict": 2}, "needs taps"),
        (HUM | {"volterra": 2}, "needs taps"),
        ({"taps": 4, "harmonics": 2}, "give tones too"),
        ({"taps": 4, "volterra": 2, "polynomial": 2}, "not both"),
        ({"taps": 4, "feedback": 2, "predict": 1}, "leave feedback out"),
        ({"taps": 2**20, "volterra": 15}, "limit is 65,536"),
        ({"taps": 2**20, "polynomial": 9, "outputs": 2}, "weights; the limit"),
    ],
)
def test_a_refusal_names_the_cause(keys, cause):
    with pytest.raises(Refused, match=cause):
        resolve({"algorithm": "nlms"} | keys)
