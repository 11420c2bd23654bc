"""Products of small dense matrices that lie, row by row, inside flat arrays.

Rows that are read as vectors are padded with zeros to whole registers.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.simd import (
    REGISTER_BYTES,
    REGISTERS,
    fma,
    lanes,
    load,
    store,
    total,
    totals,
    zeros,
)

ROWS = 4  # in a tile of a product
TILE = REGISTERS // 8  # registers across that tile, so that its sums take half of them all
WIDE = min(4, 128 // REGISTER_BYTES)  # registers in flight along a single row, to hide latency

REPLACE: Any = np.False_  # plain literals would compile `multiply` twice
ADD: Any = np.True_


class Matrix(NamedTuple):
    """Element (i, j) is values[start + i * stride + j]."""

    values: Array
    start: int
    stride: int


def _four_rows(registers: int) -> Callable[..., int]:
    @inlined
    def tiles(c: Matrix, a: Matrix, step: int, b: Matrix, depth: int, add: bool, j: int, columns: int) -> int:
        """Four rows of `multiply` from column j on, as far as whole tiles reach. It returns that column."""
        out, factors, across = c.values, a.values, registers * lanes(c.values)
        while j + across <= columns:
            to = c.start + j
            c0 = c1 = c2 = c3 = zeros(out, registers)
            if add:
                c0, c1 = load(out, to, registers), load(out, to + c.stride, registers)
                c2, c3 = load(out, to + 2 * c.stride, registers), load(out, to + 3 * c.stride, registers)
            for k in range(depth):
                row, at = load(b.values, b.start + j + k * b.stride, registers), a.start + k * step
                c0 = fma(factors[np.uintp(at)].conjugate(), row, c0)
                c1 = fma(factors[np.uintp(at + a.stride)].conjugate(), row, c1)
                c2 = fma(factors[np.uintp(at + 2 * a.stride)].conjugate(), row, c2)
                c3 = fma(factors[np.uintp(at + 3 * a.stride)].conjugate(), row, c3)
            store(out, to, c0)
            store(out, to + c.stride, c1)
            store(out, to + 2 * c.stride, c2)
            store(out, to + 3 * c.stride, c3)
            j += across
        return j

    return tiles


def _one_row(registers: int) -> Callable[..., int]:
    @inlined
    def tiles(c: Matrix, a: Matrix, step: int, b: Matrix, depth: int, add: bool, j: int, columns: int) -> int:
        across = registers * lanes(c.values)
        while j + across <= columns:
            sums = load(c.values, c.start + j, registers) if add else zeros(c.values, registers)
            for k in range(depth):
                row = load(b.values, b.start + j + k * b.stride, registers)
                sums = fma(a.values[np.uintp(a.start + k * step)].conjugate(), row, sums)
            store(c.values, c.start + j, sums)
            j += across
        return j

    return tiles


_four_wide, _four_narrow, _one_wide, _one_narrow = _four_rows(TILE), _four_rows(1), _one_row(4), _one_row(1)


@kernel
def multiply(
    c: Matrix, a: Matrix, step: int, b: Matrix, rows: int, depth: int, columns: int, add: bool
) -> None:
    """C = conj(A) B, or with `add`, C + that. A's columns lie `step` apart, so that it may be a transpose."""
    i = 0
    while i < rows:
        out = Matrix(c.values, c.start + i * c.stride, c.stride)
        left = Matrix(a.values, a.start + i * a.stride, a.stride)
        if i + ROWS <= rows:
            done = _four_wide(out, left, step, b, depth, add, np.intp(0), columns)
            _four_narrow(out, left, step, b, depth, add, done, columns)
            i += ROWS
        else:
            done = _one_wide(out, left, step, b, depth, add, np.intp(0), columns)
            _one_narrow(out, left, step, b, depth, add, done, columns)
            i += 1


@inlined
def project(work: Array, to: int, a: Matrix, addend: int, vector: int, rows: int, columns: int) -> None:
    """work[to + i] = a.values[addend + i] + (row i of A) · work[vector:], for each of the rows."""
    values, across, i = a.values, lanes(work), 0
    while i + ROWS <= rows:
        s0 = s1 = s2 = s3 = zeros(work, 1)
        for j in range(0, columns, across):
            part, at = load(work, vector + j, 1), a.start + i * a.stride + j
            s0 = fma(load(values, at, 1), part, s0)
            s1 = fma(load(values, at + a.stride, 1), part, s1)
            s2 = fma(load(values, at + 2 * a.stride, 1), part, s2)
            s3 = fma(load(values, at + 3 * a.stride, 1), part, s3)
        _store_totals(work, to + i, values, addend + i, (s0, s1, s2, s3))
        i += ROWS
    while i < rows:
        product = dot(values, a.start + i * a.stride, work, vector, columns)
        work[np.uintp(to + i)] = values[np.uintp(addend + i)] + product
        i += 1


@kernel
def project_rows(c: Matrix, a: Matrix, addend: int, b: Matrix, count: int, rows: int, columns: int) -> None:
    """`project` each of B's rows into that row of C, two at a time so that they share the loads of A."""
    work, values, tiled, paired = c.values, a.values, rows - rows % ROWS, count - count % 2
    for i in range(0, tiled, ROWS):
        for s in range(0, paired, 2):
            p0 = p1 = p2 = p3 = q0 = q1 = q2 = q3 = zeros(work, 1)
            at, vector, to = a.start + i * a.stride, b.start + s * b.stride, c.start + s * c.stride + i
            for j in range(0, columns, lanes(work)):
                p, q = load(work, vector + j, 1), load(work, vector + b.stride + j, 1)
                a0, a1 = load(values, at + j, 1), load(values, at + a.stride + j, 1)
                a2, a3 = load(values, at + 2 * a.stride + j, 1), load(values, at + 3 * a.stride + j, 1)
                p0, p1, p2, p3 = fma(a0, p, p0), fma(a1, p, p1), fma(a2, p, p2), fma(a3, p, p3)
                q0, q1, q2, q3 = fma(a0, q, q0), fma(a1, q, q1), fma(a2, q, q2), fma(a3, q, q3)
            _store_totals(work, to, values, addend + i, (p0, p1, p2, p3))
            _store_totals(work, to + c.stride, values, addend + i, (q0, q1, q2, q3))
    for s in range(paired if tiled == rows else 0, count):
        i = tiled if s < paired else 0
        rest, to = Matrix(values, a.start + i * a.stride, a.stride), c.start + s * c.stride + i
        project(work, to, rest, addend + i, b.start + s * b.stride, rows - i, columns)


@inlined
def dot(left: Array, left_start: int, right: Array, right_start: int, size: int) -> float:
    j, across, even, odd = 0, lanes(left), zeros(left, 1), zeros(left, 1)
    while j + across < size:
        even = fma(load(left, left_start + j, 1), load(right, right_start + j, 1), even)
        odd = fma(load(left, left_start + j + across, 1), load(right, right_start + j + across, 1), odd)
        j += 2 * across
    if j < size:
        even = fma(load(left, left_start + j, 1), load(right, right_start + j, 1), even)
    product: float = total(even + odd)
    return product


@inlined
def _store_totals(out: Array, to: int, addends: Array, at: int, vectors: Any) -> None:
    """out[to + i] = addends[at + i] + total(vectors[i])."""
    sums = totals(vectors)
    store(out, to, sums + load(addends, at, sums))


@inlined
def clear(values: Array, start: int, size: int) -> None:
    for j in range(start, start + size, lanes(values)):
        store(values, j, zeros(values, 1))


@inlined
def shrink(values: Array, start: int, size: int, keep: float) -> None:
    for j in range(start, start + size, lanes(values)):
        store(values, j, keep * load(values, j, 1))
