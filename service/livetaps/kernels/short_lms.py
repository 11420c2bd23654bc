"""The LMS update for weights so few that they stay in registers.

Such a loop waits on itself: y needs the weights, which need the y before. Looking one sample ahead halves
the wait, since w[n]·u[n + 1] does not depend on the gain g[n]:

    y[n + 1] = keep · w[n]·u[n + 1] + g[n] conj(u[n])·u[n + 1]
"""

import math
from typing import Any

import numpy as np
from numpy import uintp

from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array
from livetaps.kernels.lms import divisor_of, flush_leaked, gain_of, sum_of_parts
from livetaps.kernels.simd import (
    REGISTER_BYTES,
    conjugate,
    fma,
    load,
    load_field,
    mask_of,
    masked,
    partwise_fma,
    store,
    total,
    zeros,
)


def mask_for(width: int, dtype: np.dtype[Any]) -> Array | None:
    """The record's field `mask`: whole registers, all ones over a regressor. None if it needs too many."""
    used = width * dtype.itemsize
    for size in (REGISTER_BYTES, 2 * REGISTER_BYTES, 4 * REGISTER_BYTES):
        if used <= size <= 128:
            return mask_of(width, size // dtype.itemsize, dtype)
    return None


def adapt(setup: Array, learned: Array, work: Array, block: Block) -> None:
    """Each output's weights are followed by zeros, to the length of the mask."""
    settings, line, outputs, number = setup[0], block.line, block.outputs, learned.dtype.type
    real, leak, normalised = block.mu.dtype.type, settings.leak, settings.normalised
    bias, floor, tiny = real(settings.bias), real(block.eps + settings.bias), real(settings.tiny)
    mask, row = load_field(settings.mask), len(settings.mask)
    for output in range(outputs):
        w, offset = load(learned, output * row, mask), learned[uintp(outputs * row + output)]
        at, following = block.first, load(line, block.first, mask)
        y = total(w * following) + offset
        for i in range(len(block.mu)):
            at += block.hop
            u, following = masked(following, mask), load(line, at, mask)
            divisor = divisor_of(floor + sum_of_parts(partwise_fma(u, u, zeros(line, u))), normalised, tiny)
            step, d = block.mu[i] / real(divisor), block.d[uintp(i * outputs + output)]
            gain = number(gain_of(settings, learned, output, step, d, y, real(1)))
            block.y[uintp(i * outputs + output)] = y
            if leak and divisor < math.inf:
                keep = real(1 - block.mu[i] * leak)
                w, offset = keep * w, keep * offset
            y = fma(gain, total(conjugate(u) * following) + bias, total(w * following) + offset)
            w, offset = fma(gain, conjugate(u), w), fma(bias, gain, offset)
        store(learned, output * row, masked(w, mask))
        learned[uintp(outputs * row + output)] = offset
    flush_leaked(settings, learned, block)
