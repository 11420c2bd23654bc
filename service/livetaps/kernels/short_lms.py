"""The LMS update for one input, with weights so few that they stay in registers.

Such a loop waits on itself: y needs the weights, which need the y before. So each y is begun early, from
the weights as they stand, and the gains g that come in between add their part as they are known:

    y[i] = w[i − 3]·u[i] + Σ g[j] conj(u[j])·u[i]   for j from i − 3 to i − 1

`work` has a row of steps, and a row of those products for each lag, `span` apart. Each output's weights are
followed by zeros, to the length of the mask.
"""

from typing import Any

import numpy as np

from livetaps.kernels.block import SLACK, Block
from livetaps.kernels.jit import Array, inlined
from livetaps.kernels.lms import divisor_of, flush_leaked, gain_of
from livetaps.kernels.pairs import add_conjugate, add_products, doubled, joined, scaled, times
from livetaps.kernels.simd import (
    REGISTER_BYTES,
    conjugate,
    fma,
    lanes,
    load,
    load_field,
    mask_of,
    masked,
    store,
    total,
    zeros,
)
from livetaps.kernels.state import at

_LEAST_BYTES = 32  # narrower vectors would be one more kernel to compile, and hardly quicker


def plan_for(taps: int, period: int, dtype: np.dtype[Any]) -> dict[str, Any]:
    """The fields that `adapt` needs in its record. There are none if the taps are too many."""
    size = max(1 << (taps - 1).bit_length(), _LEAST_BYTES // dtype.itemsize)
    if size * dtype.itemsize > (2 if dtype.kind == "c" else 4) * REGISTER_BYTES:
        return {}
    return {
        "mask": mask_of(taps, size, dtype),
        "pitch": size,
        "span": period + SLACK,
        "end": 4 * (period + SLACK),
    }


@inlined
def _prepare(plan: Any, work: Array, block: Block) -> None:
    """Fill the rows of `work`, a register of samples at a time."""
    line, span, real = block.line, plan.span, block.mu.dtype.type
    bias, eps, tiny, normalised = real(plan.bias), real(block.eps), real(plan.tiny), plan.normalised
    for i in range(0, len(block.mu), lanes(work)):
        first = block.first + i
        x, x1, x2 = load(line, first, 1), load(line, first + 1, 1), load(line, first + 2, 1)
        r = r1 = r2 = r3 = zeros(work, 1) + bias
        for j in range(first + 3, first + 3 + block.width):
            own, x3 = conjugate(x), load(line, j, 1)
            r, r1, r2, r3 = fma(own, x, r), fma(own, x1, r1), fma(own, x2, r2), fma(own, x3, r3)
            x, x1, x2 = x1, x2, x3
        for lag, products in enumerate((r, r1, r2, r3)):
            store(work, lag * span + i, products)
    for i in range(len(block.mu)):
        work[at(i)] = block.mu[at(i)] / real(divisor_of(eps + work[at(i)].real, normalised, tiny))


@inlined
def _product(w: Any, block: Block, i: int) -> Any:
    zero = zeros(block.line, w)
    return total(joined(*add_products(w, load(block.line, block.first + i, w), (zero, zero))))


@inlined
def _adapt_output(plan: Any, learned: Array, work: Array, block: Block, output: int) -> None:
    number, real, outputs = learned.dtype.type, block.mu.dtype.type, block.outputs
    leak, bias, mask, span = real(plan.leak), real(plan.bias), load_field(plan.mask), plan.span
    w, offset = load(learned, output * plan.pitch, mask), learned[at(outputs * plan.pitch + output)]
    # For the next three samples, w·u is kept apart from the rest of y. It takes longest, so it is added last.
    y, rest, early = offset, (offset, offset, offset), (number(0), number(0), number(0))
    for i in range(4):
        y, early = offset + early[0], (early[1], early[2], _product(w, block, i))
    for i in range(len(block.mu)):
        step, place = work[at(i)].real, at(i * outputs + output)
        gain = number(gain_of(plan, learned, output, step, block.d[place], y, real(1)))
        block.y[place] = y
        if leak and step:
            keep = real(1) - block.mu[at(i)] * leak
            w, offset = times(doubled(keep, w), w), scaled(offset, keep)
            rest = scaled(rest[0], keep), scaled(rest[1], keep), scaled(rest[2], keep)
            early = scaled(early[0], keep), scaled(early[1], keep), scaled(early[2], keep)
        y = fma(gain, work[at(span + i)], rest[0] + early[0])
        u = masked(load(block.line, block.first + i, mask), mask)
        w, offset = add_conjugate(gain, u, w), fma(bias, gain, offset)
        rest = fma(gain, work[at(2 * span + i)], rest[1]), fma(gain, work[at(3 * span + i)], rest[2]), offset
        early = early[1], early[2], _product(w, block, i + 4)
    store(learned, output * plan.pitch, masked(w, mask))
    learned[at(outputs * plan.pitch + output)] = offset


def adapt(setup: Array, learned: Array, work: Array, block: Block) -> None:
    _prepare(setup[0], work, block)
    for output in range(block.outputs):
        _adapt_output(setup[0], learned, work, block, output)
    flush_leaked(setup[0], learned, block)
