"""Each kind of filter gets charts that suit it, of bounded size."""

import msgspec
import numpy as np
import pytest
from scipy.signal import welch

from livetaps.samples import Shapes
from livetaps.spec import resolve
from livetaps.spec.terms import group_sizes
from livetaps_client.dashboard.charts import peaks
from livetaps_client.dashboard.past import Curve
from livetaps_client.dashboard.portrait import Portrait
from livetaps_client.dashboard.signal_charts import power_density
from livetaps_client.messages import Message

NOTHING_RECENT = {"count": [], "mse": [], "mu": [], "t": [], "events": []}


def charts_of(keys, weights=None, fill=None, choice=(0, 0)):
    spec = resolve({"algorithm": "nlms"} | keys)
    shapes, random = Shapes(spec), np.random.default_rng(0)

    def values(*shape):
        return (random.standard_normal(shape) if fill is None else np.full(shape, fill)).astype(shapes.dtype)

    if not isinstance(weights, np.ndarray):
        weights = values(weights or shapes.outputs * sum(group_sizes(spec).values()))
    state = {"spec": spec, "stats": {"count": 64, "mu": 0.1}, "count": 64, "weights": weights}
    portrait = Portrait(state, NOTHING_RECENT, None, False)
    portrait.reductions = values(spec["bank"]).real if spec["bank"] else None
    portrait.take(Message("window", "s", {"at": 0} | {name: values(64, *shapes.y_row) for name in "dye"}))
    envelope = {"at": 0, "samples": 64, "step": 10, "rms": values(7, *shapes.y_row).real}
    portrait.take(Message("envelope", "s", envelope))
    picture = portrait.picture(*choice)
    assert len(msgspec.json.encode(picture)) < 500_000
    return {chart.title: chart for chart in picture["charts"]}


@pytest.mark.parametrize("fill", [None, 0.0, np.inf])
@pytest.mark.parametrize(
    ("keys", "weights", "titles"),
    [
        (
            {"taps": 1 << 16},
            None,
            {"Taps", "Frequency response", "History of the taps", "Signals", "Spectra"},
        ),
        ({"taps": 1, "inputs": 9, "outputs": 2}, None, {"Weights"}),
        ({"taps": 4, "inputs": 9}, None, {"Taps", "Frequency response"}),
        ({"taps": 8, "dtype": "complex64"}, None, {"Constellation"}),
        ({"taps": 8, "bank": 1000}, None, {"Members", "Weights of all members", "Taps, member 999"}),
        ({"tones": [50], "harmonics": 3, "rate": 1000}, None, {"Tones"}),
        ({"taps": 3, "volterra": 2, "feedback": 2}, None, {"Taps", "Products of x", "Feedback"}),
        (
            {"algorithm": "mlp", "taps": 2, "hidden": [3]},
            13,
            {"Layer 2 of 2", "Estimate against measurement"},
        ),
        ({"algorithm": "mlp", "taps": 2, "feedback": 3, "hidden": [3]}, 22, {"Layer 2 of 2"}),
        ({"algorithm": "mlp", "tones": [5], "rate": 100, "hidden": [3]}, 13, {"Layer 2 of 2"}),
        ({"algorithm": "bayes", "taps": 4, "classes": 3}, 12, {"Class means", "Classes"}),
        ({"algorithm": "pca", "taps": 1, "inputs": 4, "components": 2}, 8, {"Components"}),
    ],
)
def test_each_kind_has_its_charts_whatever_its_values(keys, weights, titles, fill):
    assert titles | {"Learning curve"} <= charts_of(keys, weights, fill, choice=(5000, 5000)).keys()


def test_the_frequency_response_is_in_hz_and_two_sided_when_complex():
    chart = charts_of({"taps": 2, "rate": 8000}, np.array([0.5, 0.5]))["Frequency response"]
    gain = chart.traces[0]
    assert (chart.x, np.interp([0, 2000], gain["x"], gain["y"]).tolist()) == ("frequency (Hz)", [0, -3.01])
    turning = np.exp(-2j * np.pi * 0.25 * np.arange(8))
    gain = charts_of({"taps": 8, "dtype": "complex128"}, turning)["Frequency response"].traces[0]
    assert gain["x"][np.argmax(gain["y"])] == pytest.approx(-0.25, abs=0.003)


def test_the_chosen_member_and_output_are_shown():
    weights = np.arange(24.0).reshape(3, 2, 4)
    taps = charts_of({"taps": 4, "bank": 3, "outputs": 2, "delay": 5}, weights, choice=(2, 1))[
        "Taps, member 2"
    ].traces[0]
    assert (taps["x"], taps["y"]) == ([5, 6, 7, 8], weights[2, 1].tolist())


def test_the_spectrum_is_welchs():
    samples = np.random.default_rng(0).standard_normal(4096).view(complex)
    expected = welch(samples, nperseg=512, return_onesided=False, detrend=False)[1]
    assert power_density(samples) == pytest.approx(expected)


def test_thinning_keeps_a_lone_tap():
    weights = np.zeros(100_001)
    weights[77_777] = -2
    places, values = peaks(weights, 1000)
    assert (len(places) <= 1000, values.min(), places[values.argmin()]) == (True, -2, 77_770)


def test_a_long_curve_stays_small_and_keeps_its_levels():
    curve = Curve()
    for block in range(200):
        curve.add(block * 256_000 + 1000 * np.arange(257), np.full(256, 1.0 if block < 100 else 0.01))
    samples, power = curve.points()
    assert 200 <= len(samples) <= 401
    assert (power[samples < 25e6], power[samples > 26e6]) == (pytest.approx(1), pytest.approx(0.01))
