"""The LMS update for one real input and a middling number of taps, in groups of four samples.

It rests on the same identity as `lookahead`. With w the weights at the group's start,

    y[i] = w·u[i] + Σ g[j] u[j]·u[i]   over j < i.

So short a look ahead leaves a group just six such terms, which need no shuffling of lanes. And in vectors of
four, one group's update and the next one's w·u read the same values, so they share a sweep over the weights.

`work` holds four products for each sample i: u[j]·u[i] for j from i − 3 to i, the last being its power.
"""

import math
from typing import Any

import numpy as np
from numpy import uintp

from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.lms import divisor_of, flush_leaked, gain_of, learns, one_by_one
from livetaps.kernels.products import dot
from livetaps.kernels.simd import (
    REGISTER_BYTES,
    fma,
    lane,
    load,
    load_field,
    mask_of,
    masked,
    store,
    total,
    zeros,
)

GROUP = 4
_LAGS = GROUP - 1
_SHORTEST = 8  # samples, of the blocks that repay their setting up


def plan_for(taps: int, inputs: int, leak: float, period: int, dtype: np.dtype[Any]) -> dict[str, Any]:
    """The fields that `adapt` needs in its record. There are none where another kernel suits better.

    The limits are measured with AVX2. Wider registers would be half empty, and `lookahead` fills them.
    """
    most = 64 if dtype == np.float32 else 100 if leak else 160  # four float32 fill only half a register
    if REGISTER_BYTES != 32 or dtype.kind == "c" or inputs > 1 or not 2 * GROUP < taps <= most:
        return {}
    row = taps + -taps % GROUP
    return {"mask": mask_of(GROUP - (row - taps), GROUP, dtype), "row": row, "end": GROUP * period}


@kernel
def _make_products(plan: Any, work: Array, block: Block, samples: int) -> None:
    """They slide along, and so keep the rounding error of the loudest values that they have met.

    When the power falls too far below that of those values, they are made afresh.
    """
    line, taps, mask = block.line, block.width, load_field(plan.mask)
    products, loudest, share = zeros(work, mask), math.inf, 1 / plan.spread
    for i in range(samples):
        at, to = block.first + i, GROUP * i
        old, new = at - 1, at + taps - 1
        lost = line[uintp(old)] * load(line, old - _LAGS, mask)
        products += line[uintp(new)] * load(line, new - _LAGS, mask) - lost
        store(work, to, products)
        power = lane(products, _LAGS)
        loudest = loudest if loudest > power else power
        if not power >= share * loudest:
            lags = min(i, _LAGS)  # longer ones reach into the slack, which must not sway the rounding
            for lag in range(lags + 1):
                work[uintp(to + _LAGS - lag)] = dot(line, at - lag, line, at, taps) + plan.bias
            products = load(work, to, mask)
            if lags == _LAGS:
                loudest = dot(line, at - lags, line, at - lags, taps + lags) + plan.bias


@inlined
def _regressors(line: Array, at: int, mask: Any) -> Any:
    """A vector from each of a group's regressors."""
    return load(line, at, mask), load(line, at + 1, mask), load(line, at + 2, mask), load(line, at + 3, mask)


@inlined
def _add_terms(y: Any, w: Any, u: Any) -> Any:
    return fma(w, u[0], y[0]), fma(w, u[1], y[1]), fma(w, u[2], y[2]), fma(w, u[3], y[3])


@inlined
def _sweep(weights: Array, row: int, mask: Any, line: Array, at: int, gains: Any, learning: bool) -> Any:
    """Update the weights for the group whose first regressor is at `at`, and give w·u for the next group."""
    w = zeros(weights, mask)
    y = w, w, w, w
    for k in range(0, row, GROUP):
        u = _regressors(line, at + k, mask)
        y = _add_terms(y, w, u)  # in the next group's regressors, these values come one vector earlier
        w = load(weights, k, mask)
        if learning:
            for j in range(GROUP):
                w = fma(gains[j], u[j], w)
            store(weights, k, w)
    w = masked(w, mask)
    store(weights, row - GROUP, w)
    y = _add_terms(y, w, _regressors(line, at + row, mask))
    return total(y[0]), total(y[1]), total(y[2]), total(y[3])


@kernel
def _adapt_output(
    plan: Any, learned: Array, work: Array, block: Block, samples: int, output: int, offset: Any
) -> Any:
    """Gives the new offset."""
    row, mask, number, learning = plan.row, load_field(plan.mask), work.dtype.type, learns(block.mu)
    leak, bias, normalised, tiny = plan.leak, number(plan.bias), plan.normalised, plan.tiny
    weights, zero, one = learned[output * plan.pitch :], number(0), number(1)
    gains, start = (zero, zero, zero, zero), 0  # the newest gain is last
    while True:
        predicted = _sweep(weights, row, mask, block.line, block.first + start - GROUP, gains, learning)
        if start == samples:
            return offset
        kept, first_offset = one, offset
        for j in range(GROUP):
            i = start + j
            products, place, mu = GROUP * i, uintp(i * block.outputs + output), block.mu[uintp(i)]
            y = fma(kept, predicted[j], kept * first_offset)
            for k in range(_LAGS - j, _LAGS):
                y = fma(gains[k + 1], work[uintp(products + k)], y)
            divisor = divisor_of(block.eps + work[uintp(products + _LAGS)], normalised, tiny)
            gain = gain_of(plan, learned, output, number(mu / divisor), block.d[place], y, one)
            block.y[place] = y
            if leak and divisor < math.inf:
                keep = number(1 - mu * leak)
                kept, offset = keep * kept, keep * offset
                gains = zero, keep * gains[1], keep * gains[2], keep * gains[3]
            gains, offset = (gains[1], gains[2], gains[3], gain), fma(bias, gain, offset)
        for k in range(0, row if leak else 0, GROUP):
            store(weights, k, kept * load(weights, k, mask))
        start += GROUP


def adapt(setup: Array, learned: Array, work: Array, block: Block) -> None:
    plan, samples = setup[0], len(block.mu)
    grouped = samples & -GROUP if samples >= _SHORTEST and block.hop == 1 else 0
    if grouped:
        _make_products(plan, work, block, grouped)
        for output in range(block.outputs):
            offset = uintp(block.outputs * plan.pitch + output)
            learned[offset] = _adapt_output(plan, learned, work, block, grouped, output, learned[offset])
    one_by_one(plan, learned, block, grouped, samples)
    flush_leaked(plan, learned, block)
