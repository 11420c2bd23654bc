"""The Gaussian classifier: beside scikit-learn's, and where maximum likelihood has no answer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis

from livetaps import Filter
from livetaps.errors import Refused, TooLarge


def clouds(samples=900, width=5, shares=(0.5, 0.3, 0.2), apart=1.0):
    """Overlapping classes, each with its own mean and covariance."""
    random, classes = np.random.default_rng(0), len(shares)
    means = apart * random.standard_normal((classes, width))
    shapes = np.eye(width) + random.standard_normal((classes, width, width)) / width
    d = random.choice(classes, samples, p=shares)
    return means[d] + np.einsum("ni,nij->nj", random.standard_normal((samples, width)), shapes[d]), d


def trained(x, d, classes=3, **keys):
    f = Filter("bayes", inputs=x.shape[1], classes=classes, **keys)
    f.process(x, d)
    return f


def posteriors(x, d, **keys):
    return trained(x, d, **keys).process(x)[0]


@pytest.mark.parametrize(("width", "priors"), [(2, None), (5, [0.1, 0.1, 0.8]), (23, None)])
def test_equals_the_quadratic_discriminant(width, priors):
    x, d = clouds(width=width, apart=0.3)
    f, peer = trained(x, d, priors=priors), QuadraticDiscriminantAnalysis(priors=priors).fit(x, d)
    assert_allclose(f.process(x)[0], peer.predict_proba(x), atol=1e-11)
    assert_allclose(f.weights, peer.means_, atol=1e-12)


def test_equals_the_quadratic_discriminant_on_the_sonar_returns(recordings):
    table = np.loadtxt(recordings / "tables/sonar.csv", str, delimiter=",")
    x, d = table[:, :60].astype(float), table[:, 60] == "M"
    peer = QuadraticDiscriminantAnalysis(tol=1e-12).fit(x, d)
    f = trained(x, d.astype(int), classes=2)
    assert_allclose(f.process(x)[0], peer.predict_proba(x), atol=1e-9)


@pytest.mark.parametrize("scale", [1e-120, 1e120, np.logspace(-30, 30, 5)])
def test_units_and_offsets_change_nothing(scale):
    x, d = clouds()
    assert_allclose(posteriors((x + 1e4) * scale, d), posteriors(x, d), atol=1e-8)


def test_constant_and_collinear_features_change_nothing():
    x, d = clouds()
    padded = np.column_stack([np.full(len(x), 0.1), x[:, 0], x[:, 0] / 3, x[:, 1:], x.sum(1), 0 * d])
    assert_allclose(posteriors(padded, d), posteriors(x, d), atol=1e-8)


def test_a_feature_that_one_class_has_never_varied_does_not_rule_it_out():
    x, d = clouds(apart=5)
    x[d == 0, 0] = 0
    y, _ = trained(x, d).process(x[d == 0] + [0.01, 0, 0, 0, 0])
    assert y[:, 0].min() > 0.99


def test_it_classifies_with_fewer_samples_than_features():
    x, d = clouds(width=100)
    y, _ = trained(x[:20], d[:20]).process(x[20:])
    assert np.mean(y.argmax(1) == d[20:]) > 0.95


def test_a_class_is_impossible_until_it_has_been_seen():
    x, d = clouds()
    y, _ = Filter("bayes", inputs=5, classes=4, priors=[1, 1, 1, 5]).process(x, d)
    assert_array_equal(y[0], [0.125, 0.125, 0.125, 0.625])
    assert not y[1:, 3].any()
    assert_allclose(y.sum(1), 1)


def test_a_sample_far_from_every_class_still_gets_probabilities():
    x, d = clouds()
    y, _ = trained(x * 1e-100, d).process(x * 1e130)
    assert_allclose(y.sum(1), 1)


def test_forgetting_follows_classes_that_change_places():
    x, d = clouds(3000, apart=3)
    d[1500:] = (d[1500:] + 1) % 3
    forgetful, steady = trained(x, d, forget=0.97), trained(x, d)
    assert forgetful.stats["accuracy"] > 0.95 > steady.stats["accuracy"]


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_float32_agrees_with_float64(scale):
    x, d = clouds(5000)
    padded = np.column_stack([x, x.sum(1), 0 * d + 1])
    assert_allclose(posteriors(padded * scale, d, dtype="float32"), posteriors(x, d), atol=2e-3)


@pytest.mark.parametrize(
    ("keys", "error", "words"),
    [
        ({}, Refused, "bayes needs classes"),
        ({"classes": 3, "priors": [1, 2]}, Refused, "each of the 3 classes, not 2"),
        ({"classes": 2, "priors": [0, 0]}, Refused, "priors are all 0"),
        ({"classes": 2, "priors": [-1, 2]}, Refused, "each of priors"),
        ({"classes": 2, "dtype": "complex128"}, Refused, "real samples"),
        ({"classes": 2, "inputs": 5000}, TooLarge, "the limit is"),
    ],
)
def test_refusals(keys, error, words):
    with pytest.raises(error, match=words):
        Filter("bayes", **keys)
