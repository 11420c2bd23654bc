"""Sums over windows that move along a line, for many samples at once."""

from typing import Any, NamedTuple

from livetaps.kernels.jit import Array, inlined, kernel, summing
from livetaps.kernels.products import dot
from livetaps.kernels.simd import fma, lanes, load, store, zeros
from livetaps.kernels.state import ZERO, at

_TILE = 4  # registers, which hide the latency of a multiply-add


class Line(NamedTuple):
    """Window i begins at values[first + i * hop]."""

    values: Array
    first: int
    hop: int


@inlined
def onward(line: Line, windows: int) -> Line:
    return Line(line.values, line.first + windows * line.hop, line.hop)


@inlined
def _term(left: Line, right: Line, j: int) -> Any:
    return left.values[at(left.first + j)].conjugate() * right.values[at(right.first + j)]


@summing
def _sum(left: Array, a: int, right: Array, b: int, count: int) -> Any:
    total = left.dtype.type(0)
    for j in range(count):
        total += left[at(a + j)].conjugate() * right[at(b + j)]
    return total


@inlined
def _add_ends(out: Array, to: int, count: int, left: Line, right: Line, width: int, hop: int) -> None:
    before = after = out.dtype.type(0)
    for i in range(1, count):
        for j in range(hop):
            before += _term(left, right, (count - 1 - i) * hop + j)
            after += _term(left, right, width + (i - 1) * hop + j)
        out[at(to + count - 1 - i)] += before
        out[at(to + i)] += after


@kernel
def inner_products(out: Array, to: int, size: int, left: Line, right: Line, width: int, bias: float) -> None:
    """out[to + i] = bias + Σ conj(left) right over window i of both lines, for i < size.

    Windows that overlap share a middle, to which each adds its own two ends. Nothing is ever subtracted,
    so a loud sample leaves no rounding error behind it, and silence sums to zero.
    """
    hop, number = left.hop, out.dtype.type
    most = width // hop if hop == 1 or width > _TILE * lanes(out) * hop else 1  # the ends are not vectorised
    while size > 0:
        count = min(most, size)
        low = (count - 1) * hop
        middle = number(bias) + _sum(
            left.values, left.first + low, right.values, right.first + low, width - low
        )
        for i in range(count):
            out[at(to + i)] = middle
        if hop == 1:  # as a constant, which takes the inner loop away
            _add_ends(out, to, count, left, right, width, ZERO + 1)
        else:
            _add_ends(out, to, count, left, right, width, hop)
        left, right, to, size = onward(left, count), onward(right, count), to + count, size - count


@kernel
def combine(out: Array, to: int, size: int, factors: Array, first: int, count: int, line: Line) -> None:
    """out[to:][:size] = Σ factors[first + k] · window k, over k < count. It may spill `SLACK` values."""
    values, tile = line.values, _TILE * lanes(out)
    for j in range(0, size, tile):
        if line.hop == 1 and 2 * (size - j) < tile:
            for i in range(j, size):
                out[at(to + i)] = dot(factors, first, values, line.first + i, count)
        else:
            sums = zeros(out, _TILE)
            for k in range(count):
                sums = fma(factors[at(first + k)], load(values, line.first + k * line.hop + j, _TILE), sums)
            store(out, to + j, sums)
