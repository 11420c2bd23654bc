"""Filters as scikit-learn estimators. They need the `sklearn` extra."""

import copy
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any, Self

import numpy as np

from livetaps.errors import Refused, listed, shown
from livetaps.extras import require
from livetaps.filter import Filter
from livetaps.samples import Array
from livetaps.spec import ALGORITHMS, KEYS
from livetaps.spec.kinds import Choice, checked
from livetaps.spec.training import TRAINING

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets, unique_labels  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

__all__ = ["FilterClassifier", "FilterRegressor"]

_FROM_THE_DATA = ("inputs", "outputs", "classes", "labels")
_UNFIT = ("bank", "delay", "predict", "feedback")  # with these, X's row no longer gives y's row
_DTYPES = Choice(("float64", "float32"))


def _constructor(default: str, algorithms: tuple[str, ...]) -> Callable[..., None]:
    """An `__init__` whose signature, where scikit-learn finds an estimator's parameters, is the spec's."""
    taken = {key for name in algorithms for key in ALGORITHMS[name].keys} - {*_FROM_THE_DATA, *_UNFIT}
    names = dict.fromkeys([*(key for key in KEYS if key in taken), *TRAINING])
    signature = Signature(
        [
            Parameter("self", Parameter.POSITIONAL_OR_KEYWORD),
            Parameter("algorithm", Parameter.POSITIONAL_OR_KEYWORD, default=default),
            *(Parameter(name, Parameter.KEYWORD_ONLY, default=None) for name in names),
        ]
    )

    def __init__(*args: Any, **keys: Any) -> None:
        given = signature.bind(*args, **keys)
        given.apply_defaults()
        vars(given.arguments.pop("self")).update(given.arguments)

    vars(__init__)["__signature__"] = signature
    return __init__


class _FilterEstimator(BaseEstimator):  # type: ignore[misc]
    _algorithms: tuple[str, ...]

    def _new_filter(self, **shape: int) -> Filter:
        given = {name: value for name, value in self.get_params(deep=False).items() if value is not None}
        algorithm = Choice(self._algorithms).check("algorithm", given.pop("algorithm", None))
        _DTYPES.check("dtype", given.get("dtype", "float64"))
        taken = ALGORITHMS[algorithm].keys
        keys = {name: value for name, value in given.items() if name in taken or name not in TRAINING}
        usual = {"taps": 1} | ({"bias": True} if "bias" in taken else {})
        return Filter(algorithm, inputs=self.n_features_in_, **usual | keys | shape)

    def _train(self, new: Filter, x: Array, d: Array) -> None:
        options = {name: getattr(self, name) for name in TRAINING}
        if options["epochs"] is None and "mu" not in new.spec:  # it takes no steps, so one pass is enough
            options["epochs"] = 1
        self.history_ = new.fit(x, d, **checked("fit", TRAINING, options))
        self.filter_ = new

    def _outputs(self, x: Any) -> Array:
        check_is_fitted(self, "filter_")
        y: Array = copy.copy(self.filter_).process(validate_data(self, x, reset=False))[0]
        return y


class FilterRegressor(MultiOutputMixin, RegressorMixin, _FilterEstimator):  # type: ignore[misc]
    """A filter that learns y from the rows of X. Once fitted, it is `filter_`.

    The parameters are the keys of a spec and the options of `Filter.fit`. None stands for the default.

    >>> FilterRegressor("rls").fit([[0], [1], [2]], [1, 3, 5]).predict([[3]]).round(1)
    array([7.])
    """

    _algorithms = tuple(name for name, algorithm in ALGORITHMS.items() if "bias" in algorithm.keys)
    __init__ = _constructor("auto", _algorithms)

    def fit(self, X: Any, y: Any) -> Self:
        """Start afresh, and train in epochs. `history_` gets the learning curves."""
        x, d = self._checked(X, y, first=True)
        self._train(self._new_filter(outputs=d[0].size), x, d)
        return self

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Learn from each row once, in order."""
        first = not hasattr(self, "filter_")
        x, d = self._checked(X, y, first)
        if first:
            self.filter_ = self._new_filter(outputs=d[0].size)
        self.filter_.process(x, d)
        return self

    def predict(self, X: Any) -> Array:
        return self._outputs(X)

    def _checked(self, x: Any, y: Any, first: bool) -> tuple[Array, Array]:
        return tuple(validate_data(self, x, y, reset=first, multi_output=True, y_numeric=True))


class FilterClassifier(ClassifierMixin, _FilterEstimator):  # type: ignore[misc]
    """A filter that learns the class of each row of X. Once fitted, it is `filter_`.

    The parameters are the keys of a spec and the options of `Filter.fit`. None stands for the default.

    >>> FilterClassifier("bayes").fit([[0], [1], [8], [9]], ["low", "low", "high", "high"]).predict([[7]])
    array(['high'], dtype='<U4')
    """

    _algorithms = tuple(name for name, algorithm in ALGORITHMS.items() if "classes" in algorithm.keys)
    __init__ = _constructor("mlp", _algorithms)

    def fit(self, X: Any, y: Any) -> Self:
        """Start afresh, and train in epochs. `history_` gets the learning curves."""
        x, y = validate_data(self, X, y)
        check_classification_targets(y)
        classes, d = np.unique(y, return_inverse=True)
        self._train(self._filter_for(classes), x, d)
        self.classes_ = classes
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn from each row once, in order. The first call must name all the classes."""
        first = not hasattr(self, "filter_")
        if first and classes is None:
            raise Refused(
                "classes must be passed on the first call to partial_fit: all that y will ever hold"
            )
        x, y = validate_data(self, X, y, reset=first)
        check_classification_targets(y)
        known = self.classes_ if classes is None else unique_labels(classes)
        if not (first or np.array_equal(known, self.classes_)):
            raise Refused(f"classes must stay as they were first given: {listed(self.classes_.tolist())}")
        if strays := y[~np.isin(y, known)].tolist():
            raise Refused(f"y holds {shown(strays[0])}, but the classes are {listed(known.tolist())}")
        if first:
            self.filter_, self.classes_ = self._filter_for(known), known
        self.filter_.process(x, np.searchsorted(known, y))
        return self

    def predict_proba(self, X: Any) -> Array:
        """With a column for each of `classes_`."""
        return self._outputs(X)

    def predict(self, X: Any) -> Array:
        likeliest = self.predict_proba(X).argmax(1)
        labels: Array = self.classes_[likeliest]
        return labels

    def _filter_for(self, classes: Array) -> Filter:
        if len(classes) < 2:
            raise Refused(f"a classifier needs 2 classes or more, but was given {len(classes)} class")
        return self._new_filter(classes=len(classes))
