"""The bowl's predictions, against closed forms and against LMS itself."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import toeplitz
from scipy.signal import lfilter

from livetaps import Filter, analyze
from livetaps.analysis import bowl
from test_analysis import noise

PLANT = np.array([1.0, -0.6, 0.4, 0.3, -0.2, 0.1, 0.05, -0.3])


def coloured(seed, *shape, dtype=float):
    """Settled AR(1) input of power 1 in each part, and the plant's output in noise of power 0.01."""
    x = lfilter([0.8], [1, -0.6], noise(seed, shape[0] + 50, *shape[1:], dtype=dtype), axis=0)
    return x[50:], lfilter(PLANT, 1, x, axis=0)[50:] + 0.1 * noise(seed + 1, *shape)


@pytest.fixture(params=[float, complex])
def found(request):
    return analyze(*coloured(0, 2000, dtype=request.param), taps=8)


def cost(found, w):
    return found.d_power + np.sum(w.conj() * (w @ found.R.T - 2 * found.r), -1).real


def test_a_textbook_bowl():
    found = analyze(R=[[2, 1], [1, 2]], r=[3, 0], d_power=7)
    assert_allclose(found.wiener, [2, -1])
    assert_allclose([found.min_mse, found.spread, found.mu_max, found.misadjustment(0.1)], [1, 3, 2 / 3, 0.2])
    assert_allclose(found.time_constants(0.5), [1 / np.log(2)] * 2)
    assert_allclose(found.gradient_search(0.1, 2), [[0, 0], [0.3, 0], [0.54, -0.03]])
    assert_allclose(found.steepest_descent(1, start=[0, 0]), [[0, 0], [1.5, 0]])
    assert_allclose(found.learning_curve(0.1, 1), [7, 5.38])
    assert found.mu_suggested < 2 / (3 * 4)
    assert found.delay is found.samples is found.min_mse_by_taps is None
    assert analyze(R=2, r=3).min_mse == pytest.approx(0, abs=1e-15)


def test_given_statistics_give_what_their_samples_do(found):
    given = analyze(R=found.R, r=found.r, d_power=found.d_power)
    assert_allclose(given.wiener, found.wiener)
    assert given.min_mse == pytest.approx(found.min_mse)


def test_a_singular_textbook_bowl():
    found = analyze(R=[[1, 1], [1, 1]], r=[2, 2])
    assert_allclose(found.wiener, [1, 1])
    assert_allclose(found.time_constants(0.5), [np.inf, 0], atol=0.03)
    assert_allclose(found.steepest_descent(50, start=[3, 0])[-1], [2.5, -0.5])


def test_gradient_search_follows_the_modes(found):
    mu, start, q = 0.3 * found.mu_max, noise(5, 8), found.eigenvectors
    assert_allclose(found.R @ q, q * found.eigenvalues, atol=1e-12)
    path, k = found.gradient_search(mu, 200, start), np.arange(201)[:, None]
    modes = (1 - mu * found.eigenvalues) ** k * (q.conj().T @ (start - found.wiener))
    assert_allclose(path, found.wiener + modes @ q.T, rtol=0, atol=1e-9)
    assert_allclose(abs(modes[:20] / modes[0]), np.exp(-k[:20] / found.time_constants(mu)))
    assert_allclose(found.learning_curve(mu, 200, start), cost(found, path), rtol=1e-9)


def test_mu_max_is_the_edge(found):
    assert_allclose(found.gradient_search(0.99 * found.mu_max, 2000)[-1], found.wiener, atol=1e-9)
    assert abs(found.gradient_search(1.01 * found.mu_max, 2000)[-1]).max() > 1e9
    assert found.time_constants(1.01 * found.mu_max)[-1] < 0
    assert found.learning_curve(9 * found.mu_max, 1000)[-1] == np.inf


def test_mu_max_of_many_terms_needs_no_other_eigenvalue(found, monkeypatch):
    monkeypatch.setattr(bowl, "_FEW_TERMS", 4)
    monkeypatch.delattr(bowl, "eigh")
    assert found.mu_max == pytest.approx(2 / np.linalg.eigvalsh(found.R)[-1], rel=1e-12)


def test_steepest_descent_turns_at_right_angles_and_then_stays_at_the_bottom(found):
    path = found.steepest_descent(1000)
    g = path[:30] @ found.R.T - found.r
    g /= np.linalg.norm(g, axis=1, keepdims=True)
    assert abs(np.sum(g[1:].conj() * g[:-1], 1)).max() < 1e-9
    assert_allclose(path[-1], found.wiener, atol=1e-12)


def test_paths_are_shaped_like_the_weights_or_flat():
    found = analyze(noise(0, 300, 3), noise(1, 300, 2) + 1, taps=4, bias=True)
    assert_allclose(found.steepest_descent(200, start=np.ones((2, 3, 4)))[-1], found.wiener)
    flat = found.gradient_search(0.5, 200, start=np.ones((2, 13)), flat=True)
    assert_allclose(flat[-1, :, -1], found.offset)
    assert_allclose(found.learning_curve(0.5, 200)[[0, -1]], [found.d_power, found.min_mse])


def test_lms_follows_gradient_search_on_average_and_settles_as_predicted():
    R = toeplitz(0.6 ** np.arange(8))
    theory = analyze(R=R, r=R @ PLANT, d_power=PLANT @ R @ PLANT + 0.01)
    mu, (x, d) = 0.05 / theory.trace, coloured(0, 8008, 200)
    weights = np.empty((200, 80, 8))
    f = Filter("lms", taps=8, mu=mu, on_divergence="ignore")
    for run, (inputs, targets) in enumerate(zip(x.T.copy(), d.T.copy(), strict=True)):
        f.reset()
        f.process(inputs[:8])
        for k, block in enumerate(zip(inputs[8:].reshape(80, -1), targets[8:].reshape(80, -1), strict=True)):
            f.process(*block)
            weights[run, k] = f.weights
    assert_allclose(weights.mean(0), theory.gradient_search(mu, 8000)[100::100], atol=0.025)
    astray = weights[:, 50:] - PLANT
    excess = np.mean(np.sum(astray * (astray @ R), -1))
    assert excess == pytest.approx(theory.misadjustment(mu) * theory.min_mse, rel=0.15)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"R": np.eye(2)}, "R and r"),
        ({"R": np.eye(2), "r": [1, 1], "taps": 2}, "either"),
        ({"R": np.ones((2, 3)), "r": [1, 1]}, "square"),
        ({"R": np.eye(2), "r": [1, 1, 1]}, r"must be \(2,\)"),
        ({"R": [[1, 0.5], [0, 1]], "r": [1, 1]}, "symmetric"),
        ({"R": [[1, 0.5j], [0.5j, 1]], "r": [1, 1]}, "Hermitian"),
        ({"R": [[1, 2], [2, 1]], "r": [1, 1]}, "negative eigenvalue"),
        ({"R": -1e-30, "r": 1}, "negative eigenvalue"),
        ({"R": np.eye(2), "r": [1, np.nan]}, "finite"),
        ({"R": np.ones((2, 2)), "r": [1, 0]}, "not in its range"),
        ({"R": np.eye(2), "r": [1, 1], "d_power": 1}, "at least 2"),
    ],
)
def test_statistics_that_no_signals_have_are_refused(given, message):
    with pytest.raises(ValueError, match=message):
        analyze(**given)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((-1, 5), "mu must"),
        ((0.1, -1), "steps must"),
        ((0.1, 10**12), "steps must"),
        ((0.1, 5, [1]), "start must"),
    ],
)
def test_bad_searches_are_refused(arguments, message):
    found = analyze(R=np.eye(2), r=[1, 1])
    for search in (found.gradient_search, found.learning_curve):
        with pytest.raises(ValueError, match=message):
            search(*arguments)
