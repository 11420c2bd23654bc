"""Arithmetic on rows: vectors made up with zeros to whole tiles, each named by its array and its start.

A regressor is read where it lies in its line. Only its last tile is made apart, with any bias and the zeros.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uintp

from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined
from livetaps.kernels.pairs import add_conjugate, add_products, doubled, joined, times
from livetaps.kernels.simd import (
    REGISTER_BYTES,
    conjugate,
    lanes,
    load,
    load_field,
    mask_of,
    masked,
    store,
    total,
    zeros,
)

TILE = 2  # registers


class Regressor(NamedTuple):
    values: Array
    start: int
    last: int  # where its last tile begins, from its start
    end: Any  # that tile


def fields_for(width: int, bias: bool, dtype: np.dtype[Any]) -> dict[str, Any]:
    """What the record needs: a row's length, and what turns values of the line into a last tile."""
    tile = TILE * REGISTER_BYTES // dtype.itemsize
    last = (width + bias - 1) // tile * tile
    one = bias * (np.arange(tile) == width - last)
    return {"row": last + tile, "mask": mask_of(width - last, tile, dtype), "one": one.astype(dtype)}


@inlined
def regressor(plan: Any, line: Array, start: int) -> Regressor:
    last = plan.row - TILE * lanes(line)
    end = masked(load(line, start + last, TILE), load_field(plan.mask)) + load_field(plan.one)
    return Regressor(line, start, last, end)


@inlined
def as_regressor(plan: Any, rows: Array, start: int) -> Regressor:
    """A row, which has its bias and its zeros already."""
    last = plan.row - TILE * lanes(rows)
    return Regressor(rows, start, last, load(rows, start + last, TILE))


@inlined
def copy_regressor(array: Array, at: int, block: Block, sample: int, bias: float) -> None:
    """The sample's regressor, followed by a 1 if there is a bias. The padding is left as it is."""
    first, step = block.first + sample * block.hop, lanes(array)
    whole = block.width & -step
    for j in range(0, whole, step):
        store(array, at + j, load(block.line, first + j, 1))
    for j in range(whole, block.width):
        array[uintp(at + j)] = block.line[uintp(first + j)]
    if bias:
        array[uintp(at + block.width)] = bias


@inlined
def _products(rows: Array, w: int, u: Regressor) -> Any:
    sums = zeros(rows, TILE), zeros(rows, TILE)
    for j in range(0, u.last, TILE * lanes(rows)):
        sums = add_products(load(rows, w + j, TILE), load(u.values, u.start + j, TILE), sums)
    return add_products(load(rows, w + u.last, TILE), u.end, sums)


@inlined
def dot(rows: Array, w: int, u: Regressor) -> Any:
    """Σ w u."""
    straight, crossed = _products(rows, w, u)
    return total(joined(straight, crossed))


@inlined
def inner(rows: Array, w: int, u: Regressor) -> Any:
    """Σ conj(w) u."""
    straight, crossed = _products(rows, w, u)
    return total(joined(conjugate(straight), conjugate(crossed)))


@inlined
def stepped(rows: Array, at: int, keep: Any, gain: Any, v: Any) -> Any:
    """One tile of `step_along`."""
    w = add_conjugate(gain, v, times(doubled(keep, v), load(rows, at, TILE)))
    store(rows, at, w)
    return w


@inlined
def step_along(rows: Array, w: int, keep: Any, gain: Any, v: Regressor) -> None:
    """w ← keep · w + gain · conj(v)."""
    if gain or keep != 1:
        for j in range(0, v.last, TILE * lanes(rows)):
            stepped(rows, w + j, keep, gain, load(v.values, v.start + j, TILE))
        stepped(rows, w + v.last, keep, gain, v.end)


@inlined
def sweep(rows: Array, w: int, keep: Any, gain: Any, v: Regressor, u: Regressor) -> Any:
    """`step_along` v, and then `dot` with u, in one pass. So a rule puts each update off for a sample."""
    if keep == 1 and not gain:
        return dot(rows, w, u)
    sums = zeros(rows, TILE), zeros(rows, TILE)
    for j in range(0, u.last, TILE * lanes(rows)):
        tile = stepped(rows, w + j, keep, gain, load(v.values, v.start + j, TILE))
        sums = add_products(tile, load(u.values, u.start + j, TILE), sums)
    straight, crossed = add_products(stepped(rows, w + u.last, keep, gain, v.end), u.end, sums)
    return total(joined(straight, crossed))
