"""Products of runs of values, each given as an array and where it starts."""

from typing import Any

from livetaps.kernels.jit import Array, kernel, summing
from livetaps.kernels.state import at


@summing
def dot(left: Array, start: int, right: Array, first: int, count: int) -> Any:
    total = left.dtype.type(0)
    for j in range(count):
        total += left[at(start + j)] * right[at(first + j)]
    return total


@summing
def inner(values: Array, start: int, first: int, count: int) -> Any:
    """Of two runs in one array. The first is conjugated."""
    total = values.dtype.type(0)
    for j in range(count):
        total += values[at(start + j)].conjugate() * values[at(first + j)]
    return total


@kernel
def subtract(target: Array, to: int, factor: Any, source: Array, start: int, count: int) -> None:
    for j in range(count):
        target[at(to + j)] -= factor * source[at(start + j)]
