from itertools import pairwise

import numpy as np
import pytest

from livetaps import Filter, Refused
from livetaps.kernels.network.standardise import MEMORY
from livetaps.spec.families.network import ACTIVATIONS
from twins.mlp import Twin

LEARNED_DB = 12  # of `plant`, of which the best linear filter removes 9 dB

# Between them these take every kernel, and every width of tile, through whole and ragged rows.
SHAPES = [
    {"taps": 5, "hidden": [7]},
    {"taps": 9, "inputs": 2, "hidden": [59], "outputs": 3, "activation": "sigmoid", "leak": 0.2},
    {"taps": 70, "hidden": [75], "leak": 0.3},
    {"taps": 3, "inputs": 2, "outputs": 3, "hidden": [43, 6], "activation": ["sigmoid", "relu", "tanh"]},
    {"taps": 1, "inputs": 5, "outputs": 2, "hidden": []},
    {"taps": 4, "hidden": [9, 21], "activation": "sigmoid", "batch": 5, "leak": 0.1},
    {"taps": 8, "hidden": [20], "activation": ["tanh", "relu"], "batch": 40},
    {"taps": 3, "hidden": [5], "optimizer": "adam", "outputs": 2},
    {"taps": 9, "hidden": [59], "outputs": 11, "optimizer": "adam", "leak": 0.1},
    {"taps": 35, "hidden": [59], "optimizer": "adam"},
    {"taps": 4, "hidden": [43, 37], "leak": 0.1},
    {"taps": 17, "hidden": [59], "optimizer": "momentum", "activation": "relu"},
    {"taps": 5, "hidden": [12], "optimizer": "rmsprop"},
    {"taps": 5, "hidden": [12, 3], "optimizer": "adam"},
    {"taps": 21, "hidden": [38, 13, 8], "outputs": 5, "optimizer": "adam", "batch": 101, "mu": 0.02},
    {"taps": 2, "hidden": [], "optimizer": "momentum", "batch": 2, "leak": 1},
    {"taps": 6, "hidden": [10], "activation": ["relu", "sigmoid"], "optimizer": "rmsprop", "batch": 7},
    {"taps": 2, "inputs": 19, "hidden": [4], "batch": 3},
]


def plant(samples=4000):
    """White noise through a soft limiter with an echo."""
    x = np.random.default_rng(0).standard_normal(samples)
    return x, np.tanh(2 * x) + 0.5 * np.append(0, x[:-1])


def reduction_db(d, e):
    return 10 * np.log10(np.var(d) / np.mean(e**2))


def in_pieces(f, x, d, cuts):
    """y, with the filter saved and loaded at each cut, and the filter at the end."""
    pieces = []
    for start, stop in pairwise([0, *cuts, len(x)]):
        pieces.append(f.process(x[start:stop].squeeze(), d[start:stop].squeeze())[0].ravel())
        f = Filter.from_bytes(f.to_bytes())
    return np.concatenate(pieces), f


def twin_outputs(twin, x, d):
    taps, mu = twin.spec["taps"], twin.spec["mu"]
    line = np.concatenate([np.zeros((taps - 1, x.shape[1])), x])
    regressors = (line[n : n + taps][::-1].T.ravel() for n in range(len(x)))
    return np.ravel(
        [twin.step(u, row, mu * np.isfinite(row).all()) for u, row in zip(regressors, d, strict=True)]
    )


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_it_agrees_with_the_twin_however_it_is_cut_and_saved(shape, normalize):
    f = Filter("mlp", normalize=normalize, on_divergence="ignore", **shape)
    twin, random = Twin(f.spec, f.weights), np.random.default_rng(1)
    x, d = (random.standard_normal((700, f.spec[columns])) for columns in ("inputs", "outputs"))
    d[random.random(len(d)) < 0.1] = np.nan
    if normalize:
        x, d = 50 + x, 1e-3 * d
        x[:20], x[300], d[350], x[500:] = 0, 1e9, -1e9, 30 * x[500:]
        x[400, x.shape[1] // 2] = -1e9
    y, f = in_pieces(f, x, d, [1, 2, 5, 33, 34, 170])
    np.testing.assert_allclose(y, twin_outputs(twin, x, d), atol=1e-11)
    np.testing.assert_allclose(f.weights, twin.weights, atol=1e-10)


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_backpropagation_against_finite_differences(activation, batch):
    spec = {"taps": 1, "inputs": 3, "hidden": [5, 4], "outputs": 2, "activation": [activation] * 3}
    f = Filter("mlp", mu=0.1, batch=batch, normalize=False, **spec)
    random = np.random.default_rng(5)
    x, d, w = (
        random.normal(size=(batch, 3)),
        random.normal(size=(batch, 2)),
        random.normal(0.2, 0.5, f.weights.size),
    )

    def cost(weights):
        f.set(weights=weights)
        return np.sum((f.process(x)[0] - d) ** 2) / (2 * batch)

    gradient = np.array([cost(w + nudge) - cost(w - nudge) for nudge in 1e-5 * np.eye(w.size)]) / 2e-5
    f.set(weights=w)
    f.process(x, d)
    assert np.abs(gradient[:20]).max() > 1e-4  # it reaches the first layer
    np.testing.assert_allclose((w - f.weights) / 0.1, gradient, atol=1e-8)


@pytest.mark.parametrize("leak", [0, 0.1])
def test_with_no_hidden_layer_it_is_lms_with_bias(leak):
    x, d = plant(1000)
    lms = Filter("lms", taps=6, mu=0.02, leak=leak, bias=True)
    mlp = Filter("mlp", taps=6, mu=0.02, leak=leak, hidden=[], normalize=False)
    mlp.set(weights=np.zeros(7))
    np.testing.assert_allclose(mlp.process(x, d + 1), lms.process(x, d + 1), atol=1e-12)
    np.testing.assert_allclose(mlp.weights, [lms.offset, *lms.weights], atol=1e-12)


def test_tanh_keeps_its_precision_from_tiny_to_huge():
    f = Filter("mlp", taps=1, hidden=[1], normalize=False)
    f.set(weights=[0, 1, 0, 1])
    x = np.concatenate([np.linspace(-25, 25, 5001), np.logspace(-100, 100, 201)])
    np.testing.assert_allclose(f.process(x)[0], np.tanh(x), rtol=1e-13)


def test_the_schedule_counts_batches():
    mu = {"schedule": "piecewise", "points": [[0, 0.5], [1, 0.25]]}
    f = Filter("mlp", taps=1, hidden=[], batch=2, mu=mu, normalize=False)
    f.set(weights=[0, 0])
    y, _ = f.process(np.zeros(6), [1, 3, 5, np.nan, 5, 0])
    assert y.tolist() == [0, 0, 1, 1, 1, 2]


def test_the_seed_draws_the_weights():
    first, again, other = (Filter("mlp", taps=4, seed=seed).weights for seed in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()


def test_leaking_weights_reach_zero_instead_of_sticking_as_denormals():
    f = Filter("mlp", taps=2, mu=0.1, leak=1, normalize=False)
    f.process(np.zeros(10_000), np.zeros(10_000))
    assert not f.weights.any()


@pytest.mark.parametrize("offset", [0, 1e4])
@pytest.mark.parametrize(("x_scale", "d_scale"), [(1, 1), (1e-6, 1e6), (1e6, 1e-6), (1e100, 1e-100)])
@pytest.mark.parametrize("delay", [0, 50])
def test_it_learns_in_any_units(x_scale, d_scale, offset, delay):
    x, d = plant()
    d = d_scale * (np.roll(d, delay) - offset)
    _, e = Filter("mlp", taps=4, delay=delay).process(x_scale * (x + offset), d)
    assert reduction_db(d, e[2000:]) > LEARNED_DB


def test_y_never_sees_the_present_d():
    x, d = plant(300)
    for n in (0, 1, 2, 3, 4, 10, 299):
        other = np.append(d[:n], 1e3)
        assert (
            len({Filter("mlp", taps=4).process(x[: n + 1], each)[0][n] for each in (d[: n + 1], other)}) == 1
        )


@pytest.mark.parametrize("activation", ["tanh", "relu", "linear"])
def test_the_first_outputs_are_not_wild(activation):
    for seed in range(100):
        x, d = np.random.default_rng(seed).standard_normal((2, 100))
        f = Filter("mlp", taps=32, activation=activation, seed=seed, on_divergence="ignore")
        assert np.abs(f.process(1e4 + x, 1e-6 * d)[0]).max() < 3e-6 * np.abs(d).max()


@pytest.mark.parametrize("at", [0, 1, 2, 3, 4, 50, 1900])
@pytest.mark.parametrize("signal", [0, 1], ids=["x", "d"])
@pytest.mark.parametrize("silence", [0, 100])
def test_one_wild_spike_is_soon_forgotten(at, signal, silence):
    x, d = signals = np.array(plant())
    signals[:, :silence] = 0
    signals[signal, at] = 1e139
    _, e = Filter("mlp", taps=4, on_divergence="ignore").process(x, d)
    assert reduction_db(d[2000:], e[2000:]) > LEARNED_DB


@pytest.mark.parametrize("level", [0, 7.3])
def test_it_carries_on_after_a_long_silence(level):
    x, d = plant()
    f = Filter("mlp", taps=4, on_divergence="stop")
    for _ in range(2):
        y, _ = f.process(np.full(3 * MEMORY, level), np.full(3 * MEMORY, level))
        assert y[-1] == pytest.approx(level, abs=1e-3)
        _, e = f.process(level + np.tile(x, 5), level + np.tile(d, 5))
        assert reduction_db(d, e[-2000:]) > LEARNED_DB


def test_a_constant_input_does_no_harm():
    x, d = plant()
    _, e = Filter("mlp", taps=4, inputs=2).process(np.column_stack([np.full_like(x, 1e6), x]), d)
    assert reduction_db(d, e[2000:]) > LEARNED_DB


def test_the_default_step_is_stable_with_many_taps():
    x, d = plant(20_000)
    _, e = Filter("mlp", taps=500, activation="relu", on_divergence="ignore").process(x, d)
    assert reduction_db(d, e[-2000:]) > 3


def test_a_bounded_output_keeps_the_units_of_d():
    x, _ = plant()
    y, _ = Filter("mlp", taps=1, activation=["tanh", "sigmoid"], mu=0.5).process(1e3 * x + 5e3, x > 0)
    assert np.mean(y[2000:].round() == (x[2000:] > 0)) > 0.97


def test_the_defaults_learn_a_heat_exchanger_in_its_own_units(recordings):
    _, x, d = np.loadtxt(recordings / "plants/exchanger.csv", delimiter=",", skiprows=1, unpack=True)
    _, e = Filter("mlp", taps=32).process(x, d)
    assert reduction_db(d[2000:], e[2000:]) > 7


@pytest.mark.parametrize(
    "shape",
    [
        {"classes": 2, "hidden": [12]},
        {"classes": 3, "hidden": [], "leak": 0.1},
        {"classes": 19, "hidden": [7, 6], "optimizer": "adam", "batch": 9},
        {"classes": 5, "hidden": [], "batch": 2},
    ],
    ids=str,
)
def test_classes_agree_with_the_twin_however_they_are_cut_and_saved(shape):
    f, random = Filter("mlp", taps=2, inputs=3, **shape), np.random.default_rng(2)
    twin, x = Twin(f.spec, f.weights), 50 + random.standard_normal((400, 3))
    d = random.integers(shape["classes"], size=(400, 1)).astype(float)
    d[random.random(len(d)) < 0.1] = np.nan
    one_hot = np.where(np.isnan(d), np.nan, d == np.arange(shape["classes"]))
    y, f = in_pieces(f, x, d, [1, 2, 5, 33, 170])
    np.testing.assert_allclose(y, twin_outputs(twin, x, one_hot), atol=1e-11)
    np.testing.assert_allclose(f.weights, twin.weights, atol=1e-10)


def test_probabilities_stay_sound_however_large_the_sums():
    f = Filter("mlp", taps=1, classes=3, hidden=[], normalize=False)
    f.set(weights=[0, 0, 0, 1, 2, 2])
    y, _ = f.process([1e100, -1e100, 0])
    np.testing.assert_allclose(y, [[0, 0.5, 0.5], [1, 0, 0], [1 / 3] * 3], atol=1e-15)


def test_the_defaults_tell_classes_apart_in_raw_units():
    x = np.random.default_rng(0).standard_normal((20_000, 2))
    d = np.where(np.hypot(*x.T) < 0.8, 2, x[:, 0] > 0)
    y, _ = Filter("mlp", taps=1, inputs=2, classes=3).process(x * [1e-4, 1e5] + [7, -1e7], d)
    assert np.mean(y[-1000:].argmax(1) == d[-1000:]) > 0.95


def test_classes_refuse_another_output_activation():
    with pytest.raises(Refused, match="softmax"):
        Filter("mlp", taps=1, classes=2, activation=["tanh", "sigmoid"])
