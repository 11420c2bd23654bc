"""Arithmetic on rows: vectors made up with zeros to whole tiles, each named by its array and its start."""

from typing import Any

import numpy as np
from numpy import uintp

from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined
from livetaps.kernels.simd import REGISTER_BYTES, conjugate, fma, lanes, load, store, total, zeros

TILE = 4  # registers


def row_for(size: int, dtype: np.dtype[Any]) -> int:
    return size + -size % (TILE * REGISTER_BYTES // dtype.itemsize)


@inlined
def clear_end(array: Array, at: int, row: int) -> None:
    """Zero a row's last tile, which holds all its padding."""
    store(array, at + row - TILE * lanes(array), zeros(array, TILE))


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
def dot(left: Array, a: int, right: Array, b: int, row: int) -> Any:
    """Σ a b."""
    sums = zeros(left, TILE)
    for j in range(0, row, TILE * lanes(left)):
        sums = fma(load(left, a + j, TILE), load(right, b + j, TILE), sums)
    return total(sums)


@inlined
def inner(left: Array, a: int, right: Array, b: int, row: int) -> Any:
    """Σ conj(a) b."""
    sums = zeros(left, TILE)
    for j in range(0, row, TILE * lanes(left)):
        sums = fma(conjugate(load(left, a + j, TILE)), load(right, b + j, TILE), sums)
    return total(sums)


@inlined
def step_along(target: Array, w: int, keep: float, gain: Any, source: Array, v: int, row: int) -> None:
    """w ← keep · w + gain · conj(v)."""
    for j in range(0, row, TILE * lanes(target)):
        kept = load(target, w + j, TILE) if keep == 1 else keep * load(target, w + j, TILE)
        store(target, w + j, fma(gain, conjugate(load(source, v + j, TILE)), kept))
