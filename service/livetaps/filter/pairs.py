"""A recording as (u, d) pairs that can be fetched in any order. Each u is made only when it is asked for."""

import numpy as np

from livetaps.kernels.jit import Array
from livetaps.kernels.terms.powers import products_of
from livetaps.samples import filled
from livetaps.spec import Spec
from livetaps.spec.terms import filling_of, frequencies, has_terms, shares_taps

# In a stream these pass over the zeros before the start, which are far from a signal's mean.
WAIT_FOR_TAPS = ("auto", "bayes", "pca")


def _after_zeros(signal: Array, count: int) -> Array:
    return np.concatenate([np.zeros((count, signal.shape[1]), signal.dtype), signal]) if count else signal


def _held_back(signal: Array, lag: int) -> Array:
    return _after_zeros(signal, min(lag, len(signal)))[: len(signal)] if lag > 0 else signal


class _Windows:
    """For each sample, the last `taps` rows of a signal, oldest first."""

    def __init__(self, signal: Array, taps: int) -> None:
        padded = np.ascontiguousarray(_after_zeros(signal, taps - 1))
        self._dtype, self._shape, row = signal.dtype, (taps, signal.shape[1]), padded[0].nbytes
        # Each is one opaque item, which NumPy fetches twice as fast as a row of a view.
        self._items: Array = np.ndarray(len(signal), f"V{taps * row}", padded, strides=row)

    def __getitem__(self, samples: Array) -> Array:
        return self._items[samples].view(self._dtype).reshape(-1, *self._shape)


def surely_good(signal: Array, largest: float) -> bool:
    """A quick test for missing values, which may raise a false alarm."""
    return bool(np.vdot(signal, signal).real <= largest**2)


def mended(x: Array, largest: float) -> Array:
    """With the last good value in place of each missing one."""
    if surely_good(x, largest):
        return x
    return filled(x, ~(abs(x) <= largest), np.zeros_like(x[0]))


class Terms:
    """Lays each u out as the rule that learns from it expects: see `kernels.terms.feeding`."""

    def __init__(self, spec: Spec) -> None:
        taps, self.filling = spec["taps"] or 1, filling_of(spec)
        self._has_x, self._order = bool(spec["taps"]), spec.get("polynomial") or 1
        self._in_line = not has_terms(spec) or shares_taps(spec)
        self._products = products_of(taps * spec["inputs"], spec.get("volterra") or 1).reshape(-1, 3)
        self._cycles = np.divide(frequencies(spec), spec["rate"]) if spec.get("tones") else None

    def regressors(self, x: Array, past: Array | None, ages: Array) -> Array:
        """For each sample, from the rows of x under the taps, oldest first, and those of d, newest first."""
        if self._order > 1:
            factor = abs(x) if x.dtype.kind == "c" else x
            x = np.concatenate([x * factor**power for power in range(self._order)], -1)
        if self._in_line:
            return x.reshape(len(x), -1)
        terms = [self._with_products(x[:, ::-1].swapaxes(1, 2).reshape(len(x), -1))] if self._has_x else []
        if past is not None:
            terms.append(past.swapaxes(1, 2).reshape(len(x), -1))
        if self._cycles is not None:
            phasors = np.exp(2j * np.pi * (np.outer(ages, self._cycles) % 1))
            terms.append(phasors if x.dtype.kind == "c" else phasors.view(float))
        return np.hstack(terms, dtype=x.dtype)

    def _with_products(self, taps: Array) -> Array:
        if not len(self._products):
            return taps
        end = taps.shape[1]
        terms = np.pad(taps, ((0, 0), (0, self._products[:, 2].sum())))
        for tap, start, count in self._products:
            terms[:, end : end + count] = terms[:, tap, None] * terms[:, start : start + count]
            end += count
        return terms


class Pairs:
    def __init__(self, spec: Spec, x: Array, d: Array, live: Array, largest: float) -> None:
        """x and d have a row for each sample. `live` marks those that a stream would learn from."""
        lag, self._terms = spec["predict"] or spec["delay"], Terms(spec)
        x, self.d = mended(_held_back(x, lag), largest), _held_back(d, -lag)
        self._x, self._past = _Windows(x, spec["taps"] or 1), None
        if past := spec.get("feedback"):
            before = _held_back(self.d, 1)
            self._past = _Windows(before, past)
            gaps = np.cumsum(~(abs(before) <= largest).all(1))[:, None]
            live = live & (gaps == _held_back(gaps, past))[:, 0]  # a stream would put its own y there
        self.usable = np.flatnonzero(live)

    def regressors(self, samples: Array) -> Array:
        past = None if self._past is None else self._past[samples][:, ::-1]
        return self._terms.regressors(self._x[samples], past, samples)
