"""`Analyzer`: takes a recording in blocks of any size, in memory that does not grow with its length."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from livetaps.analysis.bowl import Analysis, Recording
from livetaps.analysis.delay import DelayFinder
from livetaps.analysis.moments import Moments
from livetaps.analysis.signals import Signals
from livetaps.analysis.wiener import Statistics, limit_terms
from livetaps.errors import Refused
from livetaps.samples import Array, Shapes, numbers
from livetaps.spec import Spec, resolve
from livetaps.spec.keys import TERMS
from livetaps.spec.terms import group_shapes, group_sizes, has_terms

_REGRESSOR_KEYS = ("taps", "inputs", "outputs", "bias", "delay", "predict", "rate", *TERMS)
_LARGEST = 1e140  # beyond this a filter, too, takes a value as missing
_FAINTEST = 1e-150  # below this, squares underflow


def _spec_for(keys: Mapping[str, Any], x: Any, d: Any) -> Spec:
    """The `lms` filter with this regressor. The columns and the dtype follow the samples unless given."""
    found: dict[str, Any] = {"algorithm": "lms"}
    for name, key, values in (("x", "inputs", x), ("d", "outputs", d)):
        if values is not None:
            dimensions = numbers(name, values, np.dtype(complex)).shape
            found |= {key: dimensions[1]} if len(dimensions) == 2 else {}
            found |= {"dtype": "complex128"} if np.iscomplexobj(values) else {}
    given = resolve(found | {key: value for key, value in keys.items() if value is not None})
    if given["bank"]:
        raise Refused("a bank's filters are independent, so leave bank out and analyse each by itself")
    spec = {key: given.get(key) for key in _REGRESSOR_KEYS} | {"notch": 0 if given.get("tones") else None}
    return resolve(spec | {"algorithm": "lms", "dtype": np.result_type(given["dtype"], float).name})


class _Frames:
    """Recuts samples into frames of one length, so that results do not depend on the blocks."""

    def __init__(self, length: int, spec: Spec, take: Callable[[Array, Array], None]) -> None:
        self._x, self._d = (np.empty((length, spec[key]), spec["dtype"]) for key in ("inputs", "outputs"))
        self._take, self._filled = take, 0

    def add(self, x: Array, d: Array) -> None:
        while len(d):
            start = self._filled
            count = min(len(d), len(self._d) - start)
            self._filled += count
            self._x[start : self._filled], self._d[start : self._filled] = x[:count], d[:count]
            x, d = x[count:], d[count:]
            if self._filled == len(self._d):
                self.flush()

    def waiting(self) -> tuple[Array, Array]:
        """Copies of the samples not yet passed on, with NaN for every missing value."""
        x, d = (held[: self._filled] for held in (self._x, self._d))
        return np.where(abs(x) <= _LARGEST, x, np.nan), np.where(abs(d) <= _LARGEST, d, np.nan)

    def flush(self) -> None:
        if self._filled:
            self._take(*self.waiting())
        self._filled = 0


class _Sums:
    """All that is kept of a recording."""

    def __init__(self, spec: Spec) -> None:
        limit_terms(sum(group_sizes(spec).values()) + spec["outputs"] - 1)
        self.spec, self.shapes = spec, Shapes(spec)
        self._signals, self._finder = Signals(spec), DelayFinder(spec["inputs"] * spec["outputs"])
        self._moments = Moments(self._signals.layout, self.shapes.dtype)
        self._frames = _Frames(self._signals.frame, spec, self._take)
        self._long_frames = _Frames(self._finder.frame, spec, self._finder.add)
        self._peaks = np.zeros(spec["inputs"] + spec["outputs"])

    def add(self, x: Array, d: Array) -> None:
        self._frames.add(x, d)
        if not self.shapes.predicts:
            self._long_frames.add(x, d)

    def _take(self, x: Array, d: Array) -> None:
        self._peaks = np.fmax(self._peaks, [np.fmax.reduce(abs(column)) for column in (*x.T, *d.T)])
        with np.errstate(over="ignore", invalid="ignore"):  # which `_covariance` reports
            self._moments.add(*self._signals.of(x, d))

    def _covariance(self) -> tuple[Array, Array]:
        signals = self._signals
        if not self._moments.count:
            raise Refused(
                f"too few samples: none of the {signals.count:,} has full taps and nothing missing; "
                f"this spec needs at least {signals.filling + 1:,} in a row"
            )
        with np.errstate(over="ignore", invalid="ignore"):
            mean, covariance = self._moments.mean_and_covariance()
            finite = np.isfinite(abs(mean) ** 2).all() and np.isfinite(covariance).all()
        if not finite or ((self._peaks > 0) & (self._peaks < _FAINTEST)).any():
            raise Refused("the squares of these samples or of their powers do not fit a float; rescale them")
        return mean, covariance

    def result(self) -> Analysis:
        self._frames.flush()
        spec, signals, finder = self.spec, self._signals, copy.copy(self._finder)
        mean, covariance = self._covariance()
        variance = covariance.diagonal().real.clip(0)
        u, x, d = signals.u, signals.x, signals.d
        statistics = Statistics(
            covariance=covariance[np.ix_(u, u)],
            cross=covariance[np.ix_(u, d)],
            d_variance=variance[d],
            mean=mean[u],
            d_mean=mean[d],
            levels=self._moments.of_signal(variance)[u],
            bias=spec["bias"],
        )
        finder.add(*self._long_frames.waiting())
        x_row, d_row = self.shapes.x_row, self.shapes.d_row
        recording = Recording(
            spec=spec,
            samples=self._moments.count,
            skipped=signals.count - signals.filling - self._moments.count,
            max_power=signals.max_power,
            x_mean=mean[x].reshape(x_row)[()] if spec["taps"] else None,
            x_variance=variance[x].reshape(x_row)[()] if spec["taps"] else None,
            d_mean=mean[d].reshape(d_row)[()],
            d_variance=variance[d].reshape(d_row)[()],
            taps_needed=signals.taps_needed,
            find_delay=None if self.shapes.predicts else finder.find,
        )
        row = (len(u),) if has_terms(spec) else group_shapes(spec)["taps"]
        return Analysis(statistics, d_row, row, recording)


class Analyzer:
    """Takes the keys of a spec, then x and d block by block. `result` may be asked for at any time."""

    def __init__(self, **keys: Any) -> None:
        self._keys = keys
        self._sums: _Sums | None = None

    def add(self, x: Any = None, d: Any = None) -> None:
        """Take the next samples, in the shapes that `Filter.process` takes."""
        if d is None:
            raise Refused("d is missing: an analysis needs x and d, or d=d alone with predict or tones")
        # The first sample is enough to tell the columns and the dtype.
        heads = (v[:1] if isinstance(v, np.ndarray) and v.ndim else v for v in (x, d))
        sums = self._sums or _Sums(_spec_for(self._keys, *heads))
        x, d, _ = sums.shapes.flatten(x, d)
        d = d.reshape(-1, sums.shapes.outputs)
        if len(d):
            self._sums = sums
            sums.add(d if sums.shapes.predicts else x.reshape(len(d), -1), d)

    def result(self) -> Analysis:
        """The analysis of all the samples so far."""
        if not self._sums:
            raise Refused("too few samples: there are none to analyse")
        return self._sums.result()
