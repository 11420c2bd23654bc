from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neural_network import MLPClassifier, MLPRegressor

from livetaps import Filter, Refused
from livetaps.errors import TooLarge
from livetaps.spec.optimisers import OPTIMISERS
from signals import in_pieces, listening, noise, through
from twins import pipeline

COSINE = {"schedule": "cosine", "start": 0.005, "end": 0.001, "scale": 100}
ADAPTIVE = [name for name in OPTIMISERS if name != "sgd"]


def weights_of(peer):
    return np.concatenate(
        [np.vstack(layer).ravel() for layer in zip(peer.intercepts_, peer.coefs_, strict=True)]
    )


def start_alike(peer, f, x, d, **first_call):
    """Give the peer our weights. It makes its layers on its first call, and its optimiser on any."""
    peer.partial_fit(x, d, **first_call)
    del peer._optimizer
    ends = np.cumsum([0, *(w.size + w.shape[1] for w in peer.coefs_)])
    for (start, stop), biases, weights in zip(pairwise(ends), peer.intercepts_, peer.coefs_, strict=True):
        layer = f.weights[start:stop].reshape(-1, biases.size)
        biases[:], weights[:] = layer[0], layer[1:]


@pytest.mark.parametrize(
    ("optimizer", "batch"), [("adam", 1), ("adam", 32), ("adam", 200), ("momentum", 1), ("momentum", 8)]
)
@pytest.mark.parametrize(("activation", "classes"), [("tanh", None), ("relu", None), ("tanh", 3)])
def test_it_agrees_with_scikit_learn_from_the_same_start(optimizer, batch, activation, classes):
    x = np.random.default_rng(0).standard_normal((max(8 * batch, 64), 5))
    d = x[:, :3].argmax(1) if classes else np.sin(x[:, 0]) * x[:, 1]
    keys = {"inputs": 5, "hidden": [9, 6], "activation": activation, "classes": classes, "normalize": False}
    f = Filter("mlp", taps=1, optimizer=optimizer, batch=batch, mu=0.01, **keys)
    peer = (MLPClassifier if classes else MLPRegressor)(
        hidden_layer_sizes=[9, 6],
        activation=activation,
        solver="adam" if optimizer == "adam" else "sgd",
        nesterovs_momentum=False,
        learning_rate_init=0.01,
        batch_size=batch,
        alpha=0,
        shuffle=False,
    )
    start_alike(peer, f, x, d, **({"classes": range(classes)} if classes else {}))
    start = f.weights
    for _ in range(3):
        f.process(x, d)
        peer.partial_fit(x, d)
    assert np.abs(f.weights - start).max() > 0.05
    assert_allclose(f.weights, weights_of(peer), rtol=0, atol=1e-9)
    assert_allclose(f.process(x)[0], peer.predict_proba(x) if classes else peer.predict(x), rtol=0, atol=1e-9)


@pytest.mark.parametrize("batch", [1, 5])
@pytest.mark.parametrize("optimizer", ADAPTIVE)
@pytest.mark.parametrize(
    "dtype", ["float64", *(pytest.param(name, marks=pytest.mark.slow) for name in ("complex128", "float32"))]
)
def test_lms_equals_its_twin_and_carries_on_when_loaded(dtype, optimizer, batch):
    f = Filter("lms", taps=5, optimizer=optimizer, batch=batch, mu=COSINE, bias=True, leak=0.1, dtype=dtype)
    x = noise(600) + 1j * noise(600, 1) if dtype == "complex128" else noise(600)
    d = through([1, 0.5], x) + 0.1 * noise(600, 2)
    d[100:103] = np.nan
    y, _, weights, _ = pipeline.run(f.spec, f.weights, x, d)
    tolerance = 2e-3 if dtype == "float32" else 1e-9
    assert_allclose(in_pieces(f, x, d)[0], y.ravel(), rtol=0, atol=tolerance)
    assert_allclose(f.weights, weights, rtol=0, atol=tolerance)
    assert_array_equal(Filter.from_bytes(f.to_bytes()).process(x, d), f.process(x, d))


@pytest.mark.parametrize("optimizer", OPTIMISERS)
def test_lms_and_a_network_with_no_hidden_layer_take_the_same_steps(optimizer):
    keys, x = {"taps": 6, "optimizer": optimizer, "batch": 3, "mu": COSINE}, noise(500)
    lms, mlp = Filter("lms", bias=True, **keys), Filter("mlp", hidden=[], normalize=False, **keys)
    mlp.set(weights=np.zeros(7))
    assert_allclose(mlp.process(x, np.abs(x)), lms.process(x, np.abs(x)), atol=1e-12)


@pytest.mark.parametrize("algorithm", ["lms", "mlp"])
@pytest.mark.parametrize("optimizer", OPTIMISERS)
def test_the_default_step_learns(algorithm, optimizer):
    x = noise(6000)
    d = through([1, 0.5, -0.3], x)
    _, e = Filter(algorithm, taps=8, optimizer=optimizer).process(x, d)
    assert np.var(e[-1000:]) < 0.01 * np.var(d)


@pytest.mark.parametrize("optimizer", ADAPTIVE)
def test_moments_decay_to_zero_instead_of_sticking_as_denormals(optimizer):
    f = Filter("lms", taps=2, optimizer=optimizer)
    f.process(noise(100), noise(100, 1))
    f.process(np.zeros(800_000), np.zeros(800_000))
    parts = f._design.rule.parts(f._state.learned)
    assert not np.any([parts[name] for name in OPTIMISERS[optimizer].moments])


@pytest.mark.parametrize("hidden", [[], [3]])
def test_so_do_those_of_a_network_that_steps_at_every_sample(hidden):
    f = Filter("mlp", taps=1, hidden=hidden, normalize=False, optimizer="momentum")
    f.process(noise(100), noise(100, 1))
    f.process(np.zeros(8000), noise(8000))
    biases, weights = f._design.rule.parts(f._state.learned)["momentum velocities"][:2]
    assert biases.all()
    assert not weights.any()


def test_the_root_of_v_keeps_its_precision_from_tiny_to_huge():
    sizes = np.append(0, np.logspace(-160, 130, 4000))
    f = Filter("lms", taps=1, inputs=len(sizes), optimizer="rmsprop", mu=1.0, on_divergence="ignore")
    f.process(sizes, 1.0)
    assert_allclose(f.weights.ravel(), sizes / (np.sqrt(0.1) * sizes + 1e-8), rtol=1e-12)


def test_a_gradient_whose_square_overflows_does_not_stop_learning_for_good():
    x = noise(20_000)
    d = x.copy()
    x[0] = d[0] = 1e139
    f = Filter("lms", taps=1, optimizer="rmsprop")
    f.process(x, d)
    assert f.weights == pytest.approx([1], abs=0.01)


def test_momentum_that_diverges_recovers_and_learns():
    f, x = Filter("lms", taps=4, optimizer="momentum", mu=1.0), noise(30_000)
    events = listening(f)
    assert np.isfinite(f.process(x, through([1, 0.5], x))[0]).all()
    assert {event for event, _ in events} == {"diverged"}
    assert_allclose(f.weights, [1, 0.5, 0, 0], atol=0.05)


def test_a_bank_keeps_the_optimiser():
    x = noise(8 * 200).reshape(200, 8)
    y, _ = Filter("lms", taps=3, optimizer="adam", bank=8).process(x, 2 * x)
    assert_allclose(y[:, 5], Filter("lms", taps=3, optimizer="adam").process(x[:, 5], 2 * x[:, 5])[0])


def test_what_is_refused():
    with pytest.raises(Refused, match="sgd, momentum, rmsprop, adam"):
        Filter("lms", taps=2, optimizer="adagrad")
    with pytest.raises(Refused, match="nlms does not take optimizer"):
        Filter("nlms", taps=2, optimizer="adam")
    for algorithm, keys in (("lms", {"outputs": 8}), ("mlp", {"hidden": 8})):
        with pytest.raises(TooLarge):
            Filter(algorithm, taps=1 << 20, optimizer="adam", **keys)
