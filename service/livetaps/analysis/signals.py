"""A spec's regressor and target as a few signals, each seen at some lags, and the samples that count."""

from itertools import combinations_with_replacement

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from livetaps.samples import Array, filled
from livetaps.spec import Spec
from livetaps.spec.terms import cycles_of, filling_of, group_sizes

_FRAME_VALUES = 1 << 20


class _Past:
    """Puts the rows that came before in front of each frame."""

    def __init__(self, length: int, columns: int, dtype: str, fill: float) -> None:
        self._rows = np.full((length, columns), fill, dtype)

    def before(self, frame: Array) -> Array:
        joined = np.concatenate([self._rows, frame])
        self._rows = joined[len(frame) :].copy()
        return joined


def moving_sum(values: Array, width: int) -> Array:
    """Of each `width` values in a row, the first of all left out."""
    total = np.cumsum(values)
    return np.asarray(total[width:] - total[: len(total) - width])


def _energy(signals: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", signals, signals.conj()).real)


class Signals:
    """`layout` is (columns, lags) of three groups: x and its powers, d, and the terms that have no lags.

    Counting each column's lags in turn, `u`, `x` and `d` are the places of the regressor, x[n] and d[n].
    """

    def __init__(self, spec: Spec) -> None:
        self._spec, sizes = spec, group_sizes(spec)
        inputs, outputs, dtype = spec["inputs"], spec["outputs"], spec["dtype"]
        self._taps, self._feedback = taps, feedback = spec["taps"] or 0, spec["feedback"] or 0
        self._lag = lag = spec["predict"] or spec["delay"]
        self._products = [
            np.array([*combinations_with_replacement(range(inputs * taps), order)])
            for order in range(2, (spec["volterra"] or 1) + 1)
        ]
        self._cycles = cycles_of(spec)

        tapped, products = inputs * (spec["polynomial"] or 1) if taps else 0, sizes.get("volterra", 0)
        plain = products + sizes.get("tones", 0)
        self.layout = [(tapped, taps or 1), (outputs, feedback + 1), (plain, 1)]
        self.frame = min(_FRAME_VALUES // (inputs + tapped + outputs + plain), 1 << 16)
        of_x = np.arange(tapped * taps)
        of_d = len(of_x) + np.arange(outputs * (feedback + 1)).reshape(outputs, -1)
        rest = len(of_x) + of_d.size + np.arange(plain)
        self.u = np.concatenate([of_x, rest[:products], of_d[:, 1:].ravel(), rest[products:]])
        self.x, self.d = of_x[:: taps or 1][:inputs], of_d[:, 0]
        oldest = np.concatenate([of_x % taps, *((each % taps).max(1) for each in self._products)])
        # For each term of u, the fewest taps with which a filter has it.
        self.taps_needed = np.pad(oldest + 1, (0, len(self.u) - len(oldest)))

        self.filling = filling_of(spec)
        self.count, self.max_power = 0, 0.0
        self._held = _Past(lag, inputs, dtype, 0) if lag > 0 else _Past(-lag, outputs, dtype, np.nan)
        self._x, self._d = _Past(taps or 1, inputs, dtype, 0), _Past(feedback + 1, outputs, dtype, np.nan)
        self._missing = _Past(taps + 1, 1, "bool", False)
        self._last_good = np.zeros((1, inputs), dtype)

    def of(self, x: Array, d: Array) -> tuple[list[Array], Array]:
        """The next frame's groups, each after as many earlier rows as it has lags, and its usable samples."""
        count, taps, feedback = len(d), self._taps, self._feedback
        if self._lag > 0:
            x = self._held.before(x)[:count]
        elif self._lag < 0:
            d = self._held.before(d)[:count]
        x, spoilt = self._mended(x) if taps else (x, np.zeros(count, bool))
        x, d = self._x.before(x), self._d.before(d)
        tapped = self._powers(x) if taps else x[:, :0]
        plain = np.hstack([*self._products_of(x), self._tones(count)])

        absent = np.asarray(np.isnan(d).any(1))
        adapts = ~(spoilt | absent[feedback + 1 :])
        power = moving_sum(_energy(tapped), taps or 1) + _energy(plain) + self._spec["bias"]
        if feedback:
            power += moving_sum(np.where(absent, 0, _energy(d)), feedback)[:-1]
        self.max_power = float(power.max(where=adapts, initial=self.max_power))

        # Where d's past is missing a filter puts its own y, which no statistics of the recording can tell.
        usable = adapts & (moving_sum(absent, feedback + 1) == 0)
        usable[: max(self.filling - self.count, 0)] = False
        self.count += count
        return [tapped, d, np.pad(plain, ((1, 0), (0, 0)))], usable

    def _mended(self, x: Array) -> tuple[Array, Array]:
        """x with the last good value for each missing one, and the samples that this spoils."""
        absent = np.isnan(x)
        x = filled(x, absent, self._last_good)
        self._last_good = x[-1:].copy()
        missing = self._missing.before(np.asarray(absent.any(1, keepdims=True)))[:, 0]
        in_a_row = missing[1:] & missing[:-1]
        return x, missing[-len(x) :] | (moving_sum(in_a_row, self._taps) > 0)

    def _powers(self, x: Array) -> Array:
        factor = abs(x) if np.iscomplexobj(x) else x
        powers = [x]
        for _ in range(1, self._spec["polynomial"] or 1):
            powers.append(powers[-1] * factor)
        return np.hstack(powers)

    def _products_of(self, x: Array) -> list[Array]:
        if not self._products:
            return []
        taps = sliding_window_view(x[1:], self._taps, 0)[..., ::-1].reshape(len(x) - self._taps, -1)
        return [taps[:, factors.T].prod(1) for factors in self._products]

    def _tones(self, count: int) -> Array:
        """In whole 2⁻⁶⁴ cycles, which wrap by themselves, so that the phase is exact at any age."""
        first, step = (
            np.array([int(cycles * age % 1 * 2**64) for cycles in self._cycles], np.uint64)
            for age in (self.count, 1)
        )
        phases = first + np.arange(count, dtype=np.uint64)[:, None] * step
        return np.asarray(np.exp(2j * np.pi / 2.0**64 * phases).view(self._spec["dtype"]))
