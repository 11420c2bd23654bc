"""Every algorithm, with every set of options that it takes, under every check."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from livetaps import Filter
from livetaps.spec import ALGORITHMS
from signals import as_taken, in_pieces, listening, same_stats
from twins import pipeline

SAMPLES = 1300  # past two whole periods
CURVE = {"start": 0.02, "end": 0.002, "scale": 300}
OPTIONS = {
    "plain": {},
    "long": {"taps": 37},
    "inputs": {"taps": 2, "inputs": 2},
    "outputs": {"outputs": 3},
    "inputs and outputs": {"taps": 16, "inputs": 2, "outputs": 2, "delay": 3},
    "bias": {"bias": True},
    "leak": {"leak": 0.05, "bias": True},
    "delay": {"delay": 600},
    "negative delay": {"delay": -5, "outputs": 2},
    "predict": {"predict": 3},
    "predict columns": {"taps": 2, "predict": 1, "outputs": 2},
    "batch": {"batch": 3, "mu": {"schedule": "linear"} | CURVE},
    "inverse": {"mu": {"schedule": "inverse", "power": 0.7} | CURVE},
    "exponential": {"mu": {"schedule": "exponential"} | CURVE},
    "linear": {"mu": {"schedule": "linear"} | CURVE},
    "cosine": {"mu": {"schedule": "cosine", "repeat": True} | CURVE},
    "piecewise": {"mu": {"schedule": "piecewise", "points": [[0, 0.02], [100, 0], [150, 0.005]]}},
    "stop": {"on_divergence": "stop"},
}


def options_for(algorithm):
    """Those above that it takes, with its twin's OPTIONS, which may replace them or drop them with None."""
    options = OPTIONS | getattr(pipeline.twin_of(algorithm), "OPTIONS", {})
    keys = ALGORITHMS[algorithm].keys.keys()
    return {
        label: chosen for label, chosen in options.items() if chosen is not None and chosen.keys() <= keys
    }


def marks_for(algorithm, label):
    """The quick run leaves out fdaf, which is slow to compile, and crosses only nlms with options."""
    quick = label in OPTIONS if algorithm == "nlms" else label == "plain" and algorithm != "fdaf"
    return () if quick else pytest.mark.slow


class Case:
    def __init__(self, algorithm, options, gaps):
        self.keys = (
            {"algorithm": algorithm, "taps": 4} | getattr(pipeline.twin_of(algorithm), "NEEDS", {}) | options
        )
        spec, random = self.new().spec, np.random.default_rng(1)
        x = random.standard_normal((SAMPLES, spec["inputs"]))
        d = x @ random.standard_normal((spec["inputs"], spec["outputs"]))
        d += 0.5 * np.roll(d, 1, 0) + 0.1 * random.standard_normal(d.shape) + 0.3
        if gaps:
            x[[0, 40, 200, 201, 510, 511, 512, 513, 650], -1] = np.nan
            x[90, 0] = np.inf
            d[[3, 41, 300, 301, 649, 1023], 0] = np.nan
            d[800:840] = -np.inf
        self.x, self.d = None if spec["predict"] else x.squeeze(), as_taken(spec, d.squeeze())

    def new(self, **keys):
        return Filter(**self.keys | keys)

    def part(self, start, stop=None):
        return [None if signal is None else signal[start:stop] for signal in (self.x, self.d)]


@pytest.fixture(
    params=[
        pytest.param(
            (name, options, gaps), id=f"{name}, {label}{', gaps' * gaps}", marks=marks_for(name, label)
        )
        for name in ALGORITHMS
        for label, options in options_for(name).items()
        for gaps in (False, True)
    ]
)
def case(request):
    return Case(*request.param)


def assert_close(ours, theirs):
    assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)


def test_equals_its_twin(case):
    f = case.new(eps=0.01) if "eps" in case.new().spec else case.new()
    y, e, weights, skipped = pipeline.run(f.spec, f.weights, case.x, case.d, frozen=range(400, 500))
    results = []
    for start, stop, frozen in ((0, 400, False), (400, 500, True), (500, None, False)):
        f.set(frozen=frozen)
        results.append(f.process(*case.part(start, stop)))
    assert_close(np.concatenate(results, 1), np.squeeze([y, e]))
    assert_close(f.weights.ravel(), weights)
    assert (f.count, f.stats["skipped"]) == (SAMPLES, skipped)


def test_the_same_however_it_is_cut(case):
    whole, ragged, single = case.new(), case.new(), case.new()
    expected = whole.process(case.x, case.d)
    assert_close(in_pieces(ragged, case.x, case.d), expected)
    xs, ds = ([None] * SAMPLES if signal is None else signal for signal in case.part(0))
    assert_close(np.swapaxes(list(map(single.process, xs, ds)), 0, 1), expected)
    for f in (ragged, single):
        assert_close(f.weights, whole.weights)
        assert same_stats(f.stats, whole.stats)


def test_saved_and_loaded_it_carries_on_exactly(case):
    steady, restarted = case.new(), case.new()
    for start, stop in ((0, 1), (1, 202), (202, 512), (512, 821), (821, None)):
        restarted = Filter.from_bytes(restarted.to_bytes())
        assert_array_equal(
            restarted.process(*case.part(start, stop)), steady.process(*case.part(start, stop))
        )
    assert_array_equal(restarted.weights, steady.weights)
    assert same_stats(restarted.stats, steady.stats)


def test_reading_changes_nothing(case):
    def read(f):
        f.weights.fill(9)
        f.spec.clear()
        f.stats.clear()
        f.to_bytes()
        if f.spec["predict"]:
            f.forecast(5)

    watched, alone = case.new(), case.new()
    assert_array_equal(in_pieces(watched, case.x, case.d, between=read), in_pieces(alone, case.x, case.d))
    assert watched.to_bytes() == alone.to_bytes()


def read_only(values):
    return np.frombuffer(values.tobytes()).reshape(values.shape)


def strided(values):
    return np.repeat(values, 2, 0)[::2]


def test_inputs_of_any_layout_are_taken_and_not_modified(case):
    def each(change, pair):
        return [None if values is None else change(values) for values in pair]

    pair = each(np.round, case.part(0, 300))
    forms = [np.copy, read_only, strided, np.asfortranarray, np.float32, lambda v: v.astype(">f8")]
    if all(values is None or np.isfinite(values).all() for values in pair):
        forms += [np.int16, lambda values: values.astype(int).tolist()]
    expected = case.new().process(*each(np.copy, pair))
    for form in forms:
        given = each(form, pair)
        assert_array_equal(case.new().process(*given), expected)
        for after, before in zip(given, pair, strict=True):
            assert_array_equal(after, before)


@pytest.mark.parametrize("filler", [0.0, np.nan])
def test_silence_and_missing_samples_leave_it_finite(case, filler):
    f = case.new()
    events = listening(f)
    blank = [None if values is None else np.full_like(values, filler) for values in case.part(0)]
    for pair in (blank, case.part(0), blank, case.part(0)):
        assert np.isfinite(f.process(*pair)[0]).all()
    assert np.isfinite(f.weights).all()
    assert {event for event, _ in events} == ({"skipped"} if np.isnan(filler) else set())


def test_reset_equals_new(case):
    used, new = case.new(), case.new()
    used.process(*case.part(0, 821))
    used.reset()
    assert_array_equal(used.process(case.x, case.d), new.process(case.x, case.d))
    assert used.count == 821 + SAMPLES
