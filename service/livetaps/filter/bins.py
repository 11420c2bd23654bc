"""A signal of any length in a fixed number of bins, each with its least, its greatest and its RMS."""

import functools
from collections.abc import Callable

import numba
import numpy as np

from livetaps.kernels.jit import Array, compiled, summing

_LOW, _HIGH, _ENERGY, _MEASURED = range(4)
_EMPTY = (np.inf, -np.inf, 0.0, 0.0)
_FLOAT = np.dtype(np.float64)


@summing
def _energy(values: Array, count: int, stride: int) -> tuple[float, int]:
    """Of those that are not NaN, and their number."""
    energy, measured = 0.0, 0
    for row in range(count):
        value = values[np.uintp(row * stride)]
        energy += value * value if value == value else 0.0
        measured += value == value
    return energy, measured


def _accumulate(values: Array, bins: Array, first: int, step: int) -> None:
    """`values` are whole rows, from sample `first` on. NaN fails every comparison, and so is left out."""
    columns = bins.shape[1]
    start, samples = 0, len(values) // columns
    while start < samples:
        index = (first + start) // step
        stop = min(samples, (index + 1) * step - first)
        for column in range(columns):
            own, run = bins[index, column], values[start * columns + column :]
            low, high = own[_LOW], own[_HIGH]
            for row in range(stop - start):
                value = run[np.uintp(row * columns)]
                low, high = value if value < low else low, value if value > high else high
            energy, measured = _energy(run, stop - start, columns)
            own[_LOW], own[_HIGH] = low, high
            own[_ENERGY] += energy
            own[_MEASURED] += measured
        start = stop


@functools.cache
def accumulator() -> Callable[[Array, Array, int, int], None]:
    """The first call may compile. NumPy's three passes would cost a fast stream a fifth of its speed."""
    return compiled(_accumulate, numba.float64[::1], numba.float64[:, :, ::1], numba.intp, numba.intp).call


class Bins:
    """`step`, the samples to a bin, doubles as often as the samples need."""

    def __init__(self, most: int, columns: int) -> None:
        self.samples, self.step = 0, 1
        self._most, self._columns, self._accumulate = most, columns, accumulator()
        self._bins = np.full((most, columns, len(_EMPTY)), _EMPTY)

    def add(self, values: Array) -> None:
        """Whole rows, of any shape. Complex values count by their magnitude."""
        if values.dtype is not _FLOAT:
            values = (np.abs(values) if values.dtype.kind == "c" else values).astype(_FLOAT, copy=False)
        samples = self.samples + values.size // self._columns
        if samples > self.step * self._most:
            self._widen(samples)
        self._accumulate(values.ravel(), self._bins, self.samples, self.step)
        self.samples = samples

    @np.errstate(invalid="ignore")
    def read(self) -> dict[str, Array]:
        """`low`, `high` and `rms`, a row for each bin in use. They are NaN where nothing was measured."""
        low, high, energy, measured = np.moveaxis(self._used(), -1, 0)
        low, high = np.where(measured > 0, (low, high), np.nan)
        return {"low": low, "high": high, "rms": np.sqrt(energy / measured)}

    def _used(self) -> Array:
        return self._bins[: -(-self.samples // self.step)]

    @np.errstate(over="ignore")
    def _widen(self, samples: int) -> None:
        factor = 1 << ((samples - 1) // (self.step * self._most)).bit_length()
        used, self._bins = self._used(), np.full(self._bins.shape, _EMPTY)
        cuts = np.arange(0, len(used), factor)
        for part, join in enumerate((np.minimum, np.maximum, np.add, np.add)):
            self._bins[: len(cuts), :, part] = join.reduceat(used[..., part], cuts)
        self.step *= factor
