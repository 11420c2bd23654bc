"""A recording as (u, d) pairs that can be fetched in any order. Each u is made only when it is asked for."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from livetaps.kernels.jit import Array
from livetaps.kernels.terms.powers import products_of
from livetaps.spec import Spec
from livetaps.spec.terms import frequencies, has_terms, shares_taps


def _after_zeros(signal: Array, count: int) -> Array:
    return np.concatenate([np.zeros((count, signal.shape[1]), signal.dtype), signal]) if count else signal


def _held_back(signal: Array, lag: int) -> Array:
    return _after_zeros(signal, min(lag, len(signal)))[: len(signal)] if lag > 0 else signal


def _newest_first(signal: Array, taps: int) -> Array:
    """A view: for each sample and column, the last `taps` values."""
    return sliding_window_view(_after_zeros(signal, taps - 1), taps, axis=0)[..., ::-1]


def surely_good(signal: Array, largest: float) -> bool:
    """A quick test for missing values, which may raise a false alarm."""
    return bool(np.vdot(signal, signal).real <= largest**2)


def _mended(x: Array, largest: float) -> Array:
    """With the last good value in place of each missing one."""
    if surely_good(x, largest):
        return x
    good = abs(x) <= largest
    last_good = np.maximum.accumulate(np.where(good, np.arange(1, len(x) + 1)[:, None], 0))
    return np.take_along_axis(_after_zeros(x, 1), last_good, 0)


class Pairs:
    """Each u is laid out as the rule that learns from it expects: see `kernels.terms.feeding`."""

    def __init__(self, spec: Spec, x: Array, d: Array, live: Array, largest: float) -> None:
        """x and d have a row for each sample. `live` marks those that a stream would learn from."""
        lag, taps = spec["predict"] or spec["delay"], spec["taps"] or 1
        x, self.d = _mended(_held_back(x, lag), largest), _held_back(d, -lag)
        if order := spec.get("polynomial"):
            factor = abs(x) if x.dtype.kind == "c" else x
            x = np.hstack([x * factor**power for power in range(order)])

        self._in_line = not has_terms(spec) or shares_taps(spec)
        if self._in_line:
            line, hop = _after_zeros(x, taps - 1).ravel(), x.shape[1]
            self._taps = sliding_window_view(line, taps * hop)[::hop]
        else:
            self._taps = _newest_first(x if spec["taps"] else x[:, :0], taps)
        self._products = products_of(taps * x.shape[1], spec.get("volterra") or 1).reshape(-1, 3)
        self._cycles = np.divide(frequencies(spec), spec["rate"]) if spec.get("tones") else None

        self._past, past = None, spec.get("feedback") or 0
        if past:
            before = _held_back(self.d, 1)
            self._past = _newest_first(before, past)
            gaps = np.cumsum(~(abs(before) <= largest).all(1))[:, None]
            live = live & (gaps == _held_back(gaps, past))[:, 0]  # a stream would put its own y there
        self.usable = np.flatnonzero(live)
        self.filling = max(taps - 1 + lag, past - min(lag, 0))  # pairs that reach back before the start

    def regressors(self, samples: Array) -> Array:
        u: Array = self._taps[samples]
        if self._in_line:
            return u
        terms = [self._with_products(u.reshape(len(samples), -1))]
        if self._past is not None:
            terms.append(self._past[samples].reshape(len(samples), -1))
        if self._cycles is not None:
            phasors = np.exp(2j * np.pi * (np.outer(samples, self._cycles) % 1))
            terms.append(phasors if u.dtype.kind == "c" else phasors.view(float))
        return np.hstack(terms, dtype=u.dtype)

    def _with_products(self, taps: Array) -> Array:
        if not len(self._products):
            return taps
        end = taps.shape[1]
        terms = np.pad(taps, ((0, 0), (0, self._products[:, 2].sum())))
        for tap, start, count in self._products:
            terms[:, end : end + count] = terms[:, tap, None] * terms[:, start : start + count]
            end += count
        return terms
