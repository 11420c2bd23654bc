"""Correlations, out[i] += Σ conj(a[j]) x[i + j], in tiles of a few registers.

They are products with a Hankel matrix, and one of 2 × 2 blocks takes three multiplications, not four:

    | X0 X1 | | a0 |   | (X0 + X1) a0 + X1 (a1 − a0) |
    | X1 X2 | | a1 | = | (X1 + X2) a1 − X1 (a1 − a0) |

This is Karatsuba's split, or the fast FIR algorithm. Nested `levels` deep it multiplies a group of 2^levels
tiles in 3^levels terms. The sums of x are Hankel too, so each kind is one more line, made just once.

All operands lie in one array, `work`, and are named by where they start in it.
"""

from itertools import product
from typing import Any

import numpy as np
from numpy import uintp

from livetaps.kernels.either import either
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.simd import advance, fma, lanes, load, store, zeros

TILE = 4  # registers. Two sums, a window of x and a factor take 13, which every processor has
MOST_LEVELS = 4

_LOW, _HIGH, _DIFFERENCE = range(3)


def _terms(levels: int) -> list[tuple[int, int, int, int]]:
    """Each term's line, its shift along that in tiles, and the two earlier terms whose difference it takes.

    A term takes one of the three products at each level. The first 2^levels take the tiles as they are.
    """
    order = sorted(product(range(3), repeat=levels), key=lambda term: term.count(_DIFFERENCE))

    def bits(term: tuple[int, ...], but: int) -> int:
        return sum((choice != but) << level for level, choice in enumerate(reversed(term)))

    def operand(term: tuple[int, ...], half: int) -> int:
        if _DIFFERENCE not in term:
            return 0
        at = term.index(_DIFFERENCE)
        return order.index((*term[:at], half, *term[at + 1 :]))

    return [(bits(t, _DIFFERENCE), bits(t, _LOW), operand(t, _LOW), operand(t, _HIGH)) for t in order]


# The terms for a number of levels start at _FIRST[levels].
_LINE, _SHIFT, _MINUS, _PLUS = np.array([t for n in range(MOST_LEVELS + 1) for t in _terms(n)]).T.copy()
_FIRST = np.cumsum([0, *(3**levels for levels in range(MOST_LEVELS + 1))])


# Two sums hide the latency of the multiply-add. Real factors go to them by turns. A complex one gives a part
# to each, so that nothing is shuffled until they are joined.
_add_term = either(
    lambda a, x, sums: (sums[1], fma(a, x, sums[0])),
    lambda a, x, sums: (fma(a.real, x, sums[0]), fma(a.imag, x, sums[1])),
)
_joined = either(lambda _, sums: sums[0] + sums[1], lambda _, sums: fma(-1j, sums[1], sums[0]))
_can_pair = either(lambda _: True, lambda _: False)  # complex factors need the registers


@inlined
def correlate(work: Array, a: int, count: int, x: int) -> Any:
    """A tile whose lane i is Σ conj(a[j]) x[i + j] over j < count, which is a whole number of tiles."""
    step, sums = lanes(work), (zeros(work, TILE), zeros(work, TILE))
    # Each register of x that is loaded serves four.
    for phase in range(step):
        window = load(work, x + phase, TILE)
        for j in range(phase, count + phase, TILE * step):
            for k in range(j, j + TILE * step, 2 * step):
                sums = _add_term(work[uintp(a + k)], window, sums)
                window = advance(window, load(work, x + k + TILE * step, 1))
                sums = _add_term(work[uintp(a + k + step)], window, sums)
                window = advance(window, load(work, x + k + (TILE + 1) * step, 1))
    return _joined(work, sums)


@inlined
def add_to(work: Array, at: int, tile: Any) -> None:
    store(work, at, load(work, at, TILE) + tile)


@inlined
def fill(work: Array, start: int, stop: int, value: Any) -> None:
    """Whole tiles, so it may run past `stop`."""
    for at in range(start, stop, TILE * lanes(work)):
        store(work, at, value - zeros(work, TILE))


@kernel
def add_correlation(work: Array, out: int, size: int, a: int, count: int, x: int) -> None:
    """The direct form, for `size` lanes of `out`."""
    for i in range(0, size, TILE * lanes(work)):
        add_to(work, out + i, correlate(work, a, count, x + i))


@kernel
def add_short_correlation(work: Array, out: int, size: int, a: int, x: int) -> None:
    """The same where `a` is one tile. Two tiles of `out` at a time share its factors, which saves loads."""
    step, tile = lanes(work), TILE * lanes(work)
    paired = size & -2 * tile if _can_pair(work) else 0
    for i in range(0, paired, 2 * tile):
        low, high = load(work, out + i, TILE), load(work, out + i + tile, TILE)
        for phase in range(step):
            window = load(work, x + i + phase, TILE)
            for j in range(phase, phase + tile, step):
                low = fma(work[uintp(a + j)].conjugate(), window, low)
                window = advance(window, load(work, x + i + j + tile, 1))
            for j in range(phase, phase + tile, step):
                high = fma(work[uintp(a + j)].conjugate(), window, high)
                window = advance(window, load(work, x + i + j + 2 * tile, 1))
        store(work, out + i, low)
        store(work, out + i + tile, high)
    for i in range(paired, size, tile):
        add_to(work, out + i, correlate(work, a, tile, x + i))


@kernel
def sum_lines(work: Array, x: int, length: int, span: int, levels: int) -> None:
    """Make the other lines from that at x. They follow it, `span` apart."""
    tile = TILE * lanes(work)
    for level in range(levels):
        lines = 1 << level
        for line in range(x, x + lines * span, span):
            for at in range(line, line + length, tile):
                store(work, at + lines * span, load(work, at, TILE) + load(work, at + lines * tile, TILE))


@inlined
def _place(work: Array, group: int, extra: int, levels: int, term: int) -> int:
    """A group's first terms are its own tiles. The others lie in a scratch area, `extra`."""
    tile: int = TILE * lanes(work)
    return (extra if term >> levels else group) + term * tile


@kernel
def split(work: Array, a: int, extra: int, levels: int) -> None:
    """Make the differences of a group's tiles."""
    first = _FIRST[levels]
    for term in range(1 << levels, _FIRST[levels + 1] - first):
        plus = load(work, _place(work, a, extra, levels, _PLUS[uintp(first + term)]), TILE)
        minus = load(work, _place(work, a, extra, levels, _MINUS[uintp(first + term)]), TILE)
        store(work, extra + term * TILE * lanes(work), plus - minus)


@kernel
def multiply(
    work: Array, out: int, out_extra: int, a: int, a_extra: int, x: int, span: int, levels: int
) -> None:
    """Add the product of a group that has been split to one that is yet to be merged."""
    first, tile = _FIRST[levels], TILE * lanes(work)
    for term in range(_FIRST[levels + 1] - first):
        line = x + _LINE[uintp(first + term)] * span + _SHIFT[uintp(first + term)] * tile
        result = correlate(work, _place(work, a, a_extra, levels, term), tile, line)
        add_to(work, _place(work, out, out_extra, levels, term), result)


@kernel
def merge(work: Array, out: int, extra: int, levels: int) -> None:
    """Share out the products of differences among a group's tiles, which leaves `extra` zero."""
    first = _FIRST[levels]
    for term in range(_FIRST[levels + 1] - first - 1, (1 << levels) - 1, -1):
        at = extra + term * TILE * lanes(work)
        shared = load(work, at, TILE)
        store(work, at, zeros(work, TILE))
        add_to(work, _place(work, out, extra, levels, _MINUS[uintp(first + term)]), shared)
        high = _place(work, out, extra, levels, _PLUS[uintp(first + term)])
        store(work, high, load(work, high, TILE) - shared)
