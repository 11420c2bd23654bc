"""The scikit-learn estimators."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency

from livetaps import Filter, Refused
from livetaps.sklearn import FilterClassifier, FilterRegressor

X = np.random.default_rng(0).standard_normal((600, 3))
TARGETS = X @ [[1, 0], [2, -1], [0, 3]] + 5 + np.random.default_rng(1).normal(0, 0.1, (600, 2))
LABELS = np.array(["same", "opposite"])[(X[:, 0] * X[:, 1] < 0).astype(int)]

ALL_CHECKS = """
from livetaps.sklearn import FilterClassifier, FilterRegressor
from sklearn.utils.estimator_checks import check_estimator
print({{check["status"] for estimator in [{}] for check in check_estimator(estimator)}})
"""


def python(program, **environment):
    command = [sys.executable, "-W", "error", "-c", program]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)


@pytest.mark.slow
def test_they_pass_every_check_of_scikit_learn():
    """One of the checks runs only if SciPy was imported with this setting."""
    regressors = ", ".join(f"FilterRegressor({name!r})" for name in ("auto", "rls", "nlms", "mlp"))
    estimators = f"{regressors}, FilterClassifier(), FilterClassifier('bayes')"
    result = python(ALL_CHECKS.format(estimators), SCIPY_ARRAY_API="1")
    assert (result.stdout, result.stderr) == ("{'passed'}\n", "")


def test_column_names_are_checked():
    check_dataframe_column_names_consistency("FilterClassifier", FilterClassifier("bayes"))


def test_the_regressor_finds_least_squares_with_an_intercept():
    ours = FilterRegressor("rls", forget=1).fit(X, TARGETS)
    assert_allclose(ours.predict(X), LinearRegression().fit(X, TARGETS).predict(X), atol=1e-3)


def test_partial_fit_is_the_filter_with_the_same_keys():
    ours, f = FilterRegressor("nlms", taps=2, mu=0.1, bias=False), Filter("nlms", taps=2, inputs=3, mu=0.1)
    for rows in np.array_split(np.arange(600), 7):
        ours.partial_fit(X[rows], TARGETS[rows, 0])
        f.process(X[rows], TARGETS[rows, 0])
    assert ours.filter_.to_bytes() == f.to_bytes()


def test_predicting_changes_nothing_and_a_pickle_carries_on():
    ours = FilterRegressor("nlms", taps=2).partial_fit(X, TARGETS)
    loaded = pickle.loads(pickle.dumps(ours))
    ours.predict(X)
    assert_array_equal(*(each.partial_fit(X, TARGETS).predict(X) for each in (ours, loaded)))


def test_bayes_is_the_quadratic_discriminant_in_one_pass_or_in_parts():
    whole, parts = FilterClassifier("bayes").fit(X, LABELS), FilterClassifier("bayes")
    for label in ("same", "opposite"):
        parts.partial_fit(X[label == LABELS], LABELS[label == LABELS], classes=["same", "opposite"])
    peer = QuadraticDiscriminantAnalysis().fit(X, LABELS)
    assert whole.history_.epochs == 1
    for ours in (whole, parts):
        assert_allclose(ours.predict_proba(X), peer.predict_proba(X), atol=1e-12)
        assert_array_equal(ours.predict(X), peer.predict(X))


def test_a_grid_search_sets_the_keys_of_the_spec():
    search = GridSearchCV(FilterClassifier(epochs=40), {"hidden": [[1], [12]]}, cv=2).fit(X, LABELS)
    assert search.best_estimator_.filter_.spec["hidden"] == [12]
    assert search.best_score_ > 0.9


def test_a_refused_partial_fit_learns_nothing():
    ours = FilterClassifier("bayes")
    with pytest.raises(Refused, match="first call"):
        ours.partial_fit(X, LABELS)
    before = ours.partial_fit(X, LABELS, classes=LABELS).filter_.to_bytes()
    with pytest.raises(Refused, match="'other', but the classes are '"):
        ours.partial_fit(X[:2], ["same", "other"])
    with pytest.raises(Refused, match="must stay"):
        ours.partial_fit(X, LABELS, classes=["same", "opposite", "other"])
    assert ours.filter_.to_bytes() == before


@pytest.mark.parametrize(
    ("estimator", "words"),
    [
        (FilterClassifier("nlms"), "algorithm must be one of mlp, bayes"),
        (FilterClassifier("bayes", hidden=4), "bayes does not take hidden"),
        (FilterRegressor(dtype="complex128"), "float64, float32"),
        (FilterRegressor("nlms", epochs=0), "epochs must be"),
    ],
)
def test_refusals(estimator, words):
    with pytest.raises(Refused, match=words):
        estimator.fit(X, X[:, 0] > 0)


def test_without_scikit_learn_the_import_gives_the_install_command():
    result = python("import sys; sys.modules['sklearn'] = None; import livetaps.sklearn")
    assert "pip install 'livetaps[sklearn]'" in result.stderr
