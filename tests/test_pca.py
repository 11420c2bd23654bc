"""Principal components: beside the SVD, and on streams that change."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import subspace_angles

from livetaps import Filter
from livetaps.errors import Refused, TooLarge


def mixed(samples, strengths, seed=0, complex_=False):
    """Sources of these sizes along random orthonormal directions, about a mean of 10."""
    random, width = np.random.default_rng(seed), len(strengths)
    drawn = random.standard_normal((samples + width, width, 2)) @ [1, 1j if complex_ else 0]
    return 10 + drawn[width:] * strengths @ np.linalg.qr(drawn[:width])[0]


def by_svd(x, components):
    return np.linalg.svd(x - x.mean(0), full_matrices=False)[2][:components]


def degrees(ours, theirs):
    return np.degrees(subspace_angles(ours.T, theirs.T).max())


def trained(x, components=3, **keys):
    f = Filter("pca", inputs=x.shape[1], components=components, **keys)
    f.process(x)
    return f


def assert_orthonormal(w, tolerance=1e-13):
    assert_allclose(w @ w.conj().T, np.eye(len(w)), atol=tolerance)


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [
        ("float64", 1e-120),
        ("float64", 1e120),
        pytest.param("complex128", 1, marks=pytest.mark.slow),
        pytest.param("float32", 1e12, marks=pytest.mark.slow),
        pytest.param("complex64", 1e-12, marks=pytest.mark.slow),
    ],
)
def test_it_finds_each_component_that_the_svd_does(dtype, scale):
    x = mixed(50_000, 0.85 ** np.arange(13), complex_="complex" in dtype)
    f = trained(x * scale, dtype=dtype)
    assert_orthonormal(f.weights, 100 * np.finfo(dtype).eps)
    assert max(degrees(*pair) for pair in zip(f.weights[:, None], by_svd(x, 3)[:, None], strict=True)) < 0.2
    assert_allclose(f.offset / scale, x.mean(0), 1e-4)


def test_it_finds_components_a_million_times_weaker_than_the_first():
    x = mixed(3000, [1e6, 1e3, 1, 0.1, 0.1])
    assert degrees(trained(x).weights, by_svd(x, 3)) < 0.1


def test_one_pass_over_the_sonar_returns_finds_their_subspace(recordings):
    x = np.loadtxt(recordings / "tables/sonar.csv", delimiter=",", usecols=range(60))
    assert degrees(trained(x).weights, by_svd(x, 3)) < 1


def test_y_is_the_projection_and_e_is_what_is_left():
    x = mixed(500, [3, 2, 1, 0.5, 0.5])
    f = trained(x)
    f.set(frozen=True)
    y, e = f.process(x)
    assert_allclose(y, f.offset + (x - f.offset) @ f.weights.T @ f.weights)
    assert_array_equal(e, x - y)


@pytest.mark.parametrize("forget", [None, 0.995])
def test_it_follows_a_subspace_that_turns(forget):
    x, angle = mixed(40_000, [0.1] * 6), np.linspace(0, np.pi / 2, 40_000)
    direction = np.column_stack([np.cos(angle), np.sin(angle)]) @ np.eye(2, 6)
    x += 3 * np.random.default_rng(1).standard_normal((len(x), 1)) * direction
    assert degrees(trained(x, 1, forget=forget).weights, direction[-1:]) < 4
    assert degrees(trained(x, 1, forget=1).weights, direction[-1:]) > 40


@pytest.mark.parametrize("noise", [0, 0.3])
def test_after_a_jump_it_settles_on_the_new_subspace(noise):
    before, after = (mixed(n, [3, 2, 1.5, *[noise] * 5], seed) for seed, n in enumerate([50_000, 5000]))
    assert degrees(trained(np.vstack([before, after])).weights, by_svd(after, 3)) < 1


def test_a_spike_is_forgotten():
    x = mixed(10_000, [3, 2, 1.5, 0.3, 0.3, 0.3])
    expected, x[1000, 0] = by_svd(x, 3), 1e6
    assert degrees(trained(x).weights, expected) < 1


@pytest.mark.parametrize("axes", [[], [3], [3, 1]])
def test_components_stay_orthonormal_where_x_has_fewer_directions(axes):
    x = np.ones((300, 4))
    x[:, axes] = np.random.default_rng(0).standard_normal((300, len(axes)))
    f = Filter("pca", inputs=4, components=4)
    f.set(weights=np.eye(4))
    _, e = f.process(x)
    assert_orthonormal(f.weights)
    assert_allclose(e, 0, atol=1e-12)
    assert_allclose(np.square(f.weights[: len(axes), axes]).sum(1), 1)


def test_with_taps_it_takes_a_tone_out_of_noise():
    tone = 1000 + np.sin(0.3 * np.arange(5000))
    y, _ = Filter("pca", taps=32, components=2).process(tone + np.random.default_rng(0).normal(0, 0.3, 5000))
    assert np.std((y - tone)[1000:]) < 0.1
    assert abs(y - tone).max() < 3  # the offset is no error, even at the start


def test_weights_that_are_set_become_orthonormal():
    f = Filter("pca", inputs=3, components=2)
    f.set(weights=[[2, 0, 0], [1, 0, -3]])
    assert_allclose(f.weights, [[1, 0, 0], [0, 0, -1]], atol=1e-15)


@pytest.mark.parametrize(
    ("keys", "error", "words"),
    [
        ({"inputs": 3, "components": 4}, Refused, "at most taps × inputs, which is 3"),
        ({"inputs": 5000}, TooLarge, "the limit is"),
    ],
)
def test_refusals(keys, error, words):
    with pytest.raises(error, match=words):
        Filter("pca", **keys)
