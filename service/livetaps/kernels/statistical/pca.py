"""Principal components: a running covariance C, and orthogonal iteration that keeps up with it.

Unless `forget` is given, the memory grows for as long as that does no harm. The judge is a rival, which
learns from the last span of samples alone: while it leaves clearly less unexplained, the memory is cut.

`learned` is rows of one stride, each laid out like a regressor. A basis is a mean and then the components.
First come the filter's basis, the rival's, and the sums for the rival's next. Then come C, the δ of
each sample that waits to enter it, their shares, and the counters.
`work` is δ = u − mean, its conjugate, and then a value for each component.
"""

import math
from typing import Any

from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.products import dot, inner, subtract
from livetaps.kernels.simd import conjugate, lane, lanes, load, store
from livetaps.kernels.state import ZERO, at, copy, energy, fill, power

# The counters. MEMORY is the weight of all samples in C, over the newest one's. The powers are of this span.
MEMORY, WAITED, STRIKES, SPAN_LENGTH, POWER, UNEXPLAINED, RIVAL_UNEXPLAINED, COUNTERS = range(8)

SWEEPS = 128  # in each length of the memory, where there are that many samples
LONGEST_WAIT = 64  # samples between sweeps
MARGIN = 1.25  # the ratio of unexplained powers by which the rival wins a span
PATIENCE = 6  # spans won in a row, from which each one cuts the memory
CUT = 4.0


@inlined
def _counter(setup: Any, learned: Array, name: int) -> float:
    value: float = learned[at(setup.counters + name)].real * 1.0
    return value


@inlined
def _add(setup: Any, learned: Array, name: int, amount: float) -> float:
    learned[at(setup.counters + name)] += amount
    return _counter(setup, learned, name)


@kernel
def _scale(values: Array, start: int, count: int, factor: float) -> None:
    for j in range(count):
        values[at(start + j)] *= factor


@kernel
def _orthogonalise(setup: Any, learned: Array, basis: int, row: int) -> float:
    """Take the components above out of this one, and make its length 1. Gives the length that was left."""
    for _ in range(2):  # the second time removes the rounding error of the first
        for above in range(basis + setup.stride, row, setup.stride):
            subtract(learned, row, inner(learned, above, row, setup.width), learned, above, setup.width)
    length = math.sqrt(energy(learned, row, setup.width))
    if length > setup.noise:
        _scale(learned, row, setup.width, 1 / length)
    return length


@kernel
def _project(setup: Any, learned: Array, work: Array, basis: int, u: Array) -> tuple[float, float]:
    """Put δ in `work`, and qᴴδ for each component. Gives the power of δ, and the part that they leave."""
    width, stride = setup.width, setup.stride
    for j in range(width):
        work[at(j)] = u[at(j)] - learned[at(basis + j)]
        work[at(stride + j)] = work[at(j)].conjugate()
    unexplained = total = energy(work, ZERO, width)
    for k in range(setup.components):
        score = dot(learned, basis + (k + 1) * stride, work, stride, width).conjugate()
        work[at(2 * stride + k)], unexplained = score, unexplained - power(score)
    return total, unexplained


@inlined
def _iterate(setup: Any, learned: Array, work: Array, row: int, total: float) -> float:
    """q ← Cq, orthonormal to those above, unless C has nothing there. Gives qᴴCq over C's trace."""
    width, stride = setup.width, setup.stride
    for axis in range(width):  # those above may have taken its place, but they cannot take every axis
        if _orthogonalise(setup, learned, ZERO, row) > setup.noise:
            break
        fill(learned, row, width, 0.0)
        learned[at(row + axis)] = 1
    copy(learned, row, work, ZERO, width)
    strength = 0.0
    for j in range(width):
        learned[at(row + j)] = dot(learned, setup.covariance + j * stride, work, ZERO, width) * (1 / total)
        strength += (work[at(j)].conjugate() * learned[at(row + j)]).real
    if _orthogonalise(setup, learned, ZERO, row) > setup.noise:
        return strength
    copy(work, ZERO, learned, row, width)
    return 0.0


@kernel
def _sweep(setup: Any, learned: Array, work: Array) -> None:
    """One step of orthogonal iteration, which also puts the components in order of strength."""
    width, stride, total = setup.width, setup.stride, 0.0
    for j in range(width):
        total += learned[at(setup.covariance + j * stride + j)].real
    if not total > setup.tiny:
        return
    strengths = work[2 * stride :]
    for k in range(setup.components):
        strengths[k] = _iterate(setup, learned, work, (k + 1) * stride, total)
    for last in range(1, setup.components):
        k = last
        while k and strengths[k].real > strengths[k - 1].real + setup.noise:
            strengths[k - 1], strengths[k] = strengths[k], strengths[k - 1]
            for j in range(k * stride, k * stride + width):
                learned[at(j)], learned[at(j + stride)] = learned[at(j + stride)], learned[at(j)]
            k -= 1


@inlined
def _renew_rival(setup: Any, learned: Array, total: float) -> None:
    """A step of orthogonal iteration on the span. Where that gives nothing, it tries the filter's own."""
    width, rival, sums = setup.width, setup.basis, 2 * setup.basis
    subtract(learned, rival, learned.dtype.type(-1), learned, sums, width)
    for row in range(rival + setup.stride, sums, setup.stride):
        for j in range(width):
            learned[at(row + j)] = learned[at(row + setup.basis + j)] * (1 / max(total, setup.tiny))
        if not _orthogonalise(setup, learned, rival, row) > setup.noise:
            copy(learned, row - rival, learned, row, width)
            _orthogonalise(setup, learned, rival, row)
    fill(learned, sums, setup.basis, 0.0)


@kernel
def _judge(setup: Any, learned: Array, work: Array, u: Array, unexplained: float) -> None:
    """Set what the filter left of this sample against what the rival leaves."""
    stride, sums, share = setup.stride, 2 * setup.basis, 1 / setup.span
    total, rivals = _project(setup, learned, work, setup.basis, u)
    subtract(learned, sums, learned.dtype.type(-share), work, ZERO, setup.width)
    for k in range(setup.components):
        factor = learned.dtype.type(-share * work[at(2 * stride + k)].conjugate())
        subtract(learned, sums + (k + 1) * stride, factor, work, ZERO, setup.width)
    total = _add(setup, learned, POWER, share * total)
    unexplained = _add(setup, learned, UNEXPLAINED, share * unexplained)
    rivals = _add(setup, learned, RIVAL_UNEXPLAINED, share * rivals)
    if _add(setup, learned, SPAN_LENGTH, 1.0) < setup.span:
        return
    fill(learned, setup.counters + SPAN_LENGTH, ZERO + COUNTERS - SPAN_LENGTH, 0.0)
    _renew_rival(setup, learned, total)
    if not unexplained > MARGIN * rivals + setup.floor * total:
        learned[at(setup.counters + STRIKES)] = 0
    elif _add(setup, learned, STRIKES, 1.0) >= PATIENCE:
        learned[at(setup.counters + MEMORY)] = _counter(setup, learned, MEMORY) / CUT


@inlined
def _update_strip(setup: Any, learned: Array, column: int, waited: int, kept: float, registers: int) -> None:
    """C ← kept·C + Σ δδᴴ, for a strip of columns from the diagonal down, and for its mirror image."""
    stride, first, count = setup.stride, setup.waiting, registers * lanes(learned)
    for j in range(column, setup.width):
        place, row = setup.covariance + j * stride + column, first
        entries = kept * load(learned, place, registers)
        while row < first + waited * stride:
            entries += learned[at(row + j)] * conjugate(load(learned, row + column, registers))
            row += stride
        store(learned, place, entries)
        if j >= column + count:
            for k in range(count):
                learned[at(setup.covariance + (column + k) * stride + j)] = lane(entries, k).conjugate()


@kernel
def _update(setup: Any, learned: Array, waited: int) -> None:
    """C ← (1 − a)(C + a δδᴴ) for each sample that has waited, where a is its share, in one pass over C."""
    kept = 1.0
    for i in range(waited - 1, -1, -1):
        share = learned[at(setup.shares + i)].real
        kept *= 1 - share
        _scale(learned, setup.waiting + i * setup.stride, setup.width, math.sqrt(share * kept))
    column = 0
    while column + 4 * lanes(learned) <= setup.stride:
        _update_strip(setup, learned, column, waited, kept, 4)
        column += 4 * lanes(learned)
    while column < setup.stride:
        _update_strip(setup, learned, column, waited, kept, 1)
        column += lanes(learned)


@kernel
def _learn(setup: Any, learned: Array, work: Array) -> None:
    """Move the mean by its share of δ, which then waits for the next sweep."""
    memory = min(setup.forget * _counter(setup, learned, MEMORY) + 1, setup.longest)
    waited = _counter(setup, learned, WAITED)
    slot = int(waited) if 0 <= waited < LONGEST_WAIT else ZERO  # a loaded file may hold anything
    subtract(learned, ZERO, learned.dtype.type(-1 / memory), work, ZERO, setup.width)
    copy(work, ZERO, learned, setup.waiting + slot * setup.stride, setup.width)
    learned[at(setup.shares + slot)], learned[at(setup.counters + MEMORY)] = 1 / memory, memory
    learned[at(setup.counters + WAITED)] = slot + 1
    if slot + 1 >= min(max(memory / SWEEPS, setup.components / 16), LONGEST_WAIT):
        learned[at(setup.counters + WAITED)] = 0
        _update(setup, learned, slot + 1)
        _sweep(setup, learned, work)


def adapt(setups: Array, learned: Array, work: Array, block: Block) -> None:
    setup, width, outputs = setups[0], block.width, block.outputs
    stride, newest = setup.stride, width - outputs
    for i in range(block.mu.size):
        u, y = block.line[block.first + i * block.hop :], block.y[i * outputs :]
        unexplained = _project(setup, learned, work, ZERO, u)[1]
        copy(learned, newest, y, ZERO, outputs)
        for k in range(setup.components):
            subtract(y, ZERO, -work[at(2 * stride + k)], learned, (k + 1) * stride + newest, outputs)
        if block.mu[at(i)] and not _counter(setup, learned, MEMORY):  # the first sample is its own mean
            copy(u, newest, y, ZERO, outputs)
        if block.mu[at(i)] and block.age + i >= setup.filling:
            _learn(setup, learned, work)
            if setup.span:
                _judge(setup, learned, work, u, unexplained)
