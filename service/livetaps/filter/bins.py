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


@summing
def _widen(bins: Array) -> None:
    """Each bin becomes twice as long. It is written only after it has been read."""
    for index in range(len(bins)):
        for column in range(bins.shape[1]):
            low, high, energy, measured = _EMPTY
            for half in range(2 * index, min(2 * index + 2, len(bins))):
                old = bins[half, column]
                low, high = min(low, old[_LOW]), max(high, old[_HIGH])
                energy, measured = energy + old[_ENERGY], measured + old[_MEASURED]
            own = bins[index, column]
            own[_LOW], own[_HIGH], own[_ENERGY], own[_MEASURED] = low, high, energy, measured


def _accumulate(values: Array, bins: Array, first: int, step: int) -> int:
    """`values` are whole rows, from sample `first` on. Gives the step that they needed.

    NaN fails every comparison, and so is left out.
    """
    columns = bins.shape[1]
    start, samples = 0, len(values) // columns
    while first + samples > step * len(bins):
        _widen(bins)
        step *= 2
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
    return step


@functools.cache
def accumulator() -> Callable[[Array, Array, int, int], int]:
    """The first call may compile. NumPy's three passes would cost a fast stream a fifth of its speed."""
    return compiled(_accumulate, numba.float64[::1], numba.float64[:, :, ::1], numba.intp, numba.intp).call


class Bins:
    """`step`, the samples to a bin, doubles as often as the samples need."""

    def __init__(self, most: int, columns: int) -> None:
        self.samples, self.step = 0, 1
        self._columns, self._accumulate = columns, accumulator()
        self._bins = np.full((most, columns, len(_EMPTY)), _EMPTY)

    def add(self, values: Array) -> None:
        """Whole rows, of any shape. Complex values count by their magnitude."""
        if values.dtype is not _FLOAT:
            values = (np.abs(values) if values.dtype.kind == "c" else values).astype(_FLOAT, copy=False)
        self.step = self._accumulate(values.ravel(), self._bins, self.samples, self.step)
        self.samples += values.size // self._columns

    @np.errstate(invalid="ignore")
    def read(self) -> dict[str, Array]:
        """`low`, `high` and `rms`, a row for each bin in use. They are NaN where nothing was measured."""
        low, high, energy, measured = self._bins[: -(-self.samples // self.step)].transpose(2, 0, 1)
        low, high = np.where(measured > 0, (low, high), np.nan)
        return {"low": low, "high": high, "rms": np.sqrt(energy / measured)}
