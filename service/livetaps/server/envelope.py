"""The `envelope` publication: the least, the greatest and the RMS of the errors, in bins of equal length."""

from typing import Any, NamedTuple

import numpy as np

from livetaps.samples import Array, Shapes

MOST_BINS = 256  # in a message
_MOST_VALUES = 4096  # in each of its arrays, unless one bin has more
_HELD = 1 << 15  # values that wait to be reduced together: enough to pay for NumPy's calls, and in cache
_MOST_PARTS = 16


class _Part(NamedTuple):
    """A row for each run of samples. No run crosses a multiple of the step."""

    starts: Array
    low: Array
    high: Array
    energy: Array
    measured: Array


class Envelope:
    """Of one stream's consecutive samples, for one message. Its step doubles as often as they need."""

    def __init__(self, shapes: Shapes, at: int) -> None:
        self.shapes, self._at = shapes, at
        self._most_bins = max(1, min(MOST_BINS, _MOST_VALUES // shapes.outputs))
        self._samples, self._step = 0, 1
        self._held: list[Array] = []
        self._held_values = 0
        self._parts: list[_Part] = []

    def add(self, e: Array) -> None:
        self._held.append(e)
        self._held_values += e.size
        if self._held_values >= _HELD:
            self._reduce()

    def fields(self) -> dict[str, Any]:
        if self._held:
            self._reduce()
        bins = self._merged()
        with np.errstate(invalid="ignore"):
            arrays = {"low": bins.low, "high": bins.high, "rms": np.sqrt(bins.energy / bins.measured)}
        return {
            "at": self._at,
            "samples": self._samples,
            "step": self._step,
            "dtype": "float64",
            "shape": (len(bins.starts), *self.shapes.y_row),
        } | {name: values.astype(np.float64).tobytes() for name, values in arrays.items()}

    @np.errstate(over="ignore", invalid="ignore")
    def _reduce(self) -> None:
        e = self._held[0] if len(self._held) == 1 else np.concatenate(self._held, axis=None)
        e = (np.abs(e) if e.dtype.kind == "c" else e).reshape(-1, self.shapes.outputs)
        self._held, self._held_values = [], 0
        start, self._samples = self._samples, self._samples + len(e)
        while self._samples > self._step * self._most_bins:
            self._step *= 2
        edges = np.arange(-(start % self._step), len(e) + self._step, self._step).clip(0, len(e))
        cuts, squares = edges[:-1], np.square(e, dtype=np.float64)
        energy, measured = np.add.reduceat(squares, cuts), (edges[1:] - cuts)[:, None]
        if np.isnan(energy).any():
            known = ~np.isnan(e)
            energy = np.add.reduceat(np.where(known, squares, 0), cuts)
            measured = np.add.reduceat(known, cuts, dtype=np.int64)
        low, high = np.fmin.reduceat(e, cuts), np.fmax.reduceat(e, cuts)
        self._parts.append(_Part(start + cuts, low, high, energy, np.broadcast_to(measured, energy.shape)))
        if len(self._parts) > _MOST_PARTS:
            self._parts = [self._merged()]

    @np.errstate(over="ignore")
    def _merged(self) -> _Part:
        starts, *columns = map(np.concatenate, zip(*self._parts, strict=True))
        cuts = np.flatnonzero(starts % self._step == 0)
        joins = zip((np.fmin, np.fmax, np.add, np.add), columns, strict=True)
        return _Part(starts[cuts], *(join.reduceat(column, cuts) for join, column in joins))
