"""LMS with its update steered, a sample at a time:

    w ← (1 − μ·leak) w + μ ψ(e) conj(v) / (eps + conj(v)·u)

v is a direction made from u, the step may tune itself, and updates may wait for the end of a batch and go
through an optimiser. These all break the identity on which the kernels that look ahead rest. The offset is
the last weight of its row. `work` holds u, and then v if that differs.
"""

import math
from typing import Any

from numpy import uintp

from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined
from livetaps.kernels.lms import divisor_of, flush_leaked
from livetaps.kernels.losses import shaped
from livetaps.kernels.optimisers import end_batch
from livetaps.kernels.rows import clear_end, copy_regressor, dot, inner, step_along
from livetaps.kernels.steered import cosines, directions, tuning

STRAIGHT, SIGNS, PROPORTIONATE, WHITENED = range(4)


@inlined
def _steer(plan: Any, learned: Array, work: Array, w: int) -> None:
    if plan.direction == SIGNS:
        directions.signs(work, plan.row, plan.normalised)
    elif plan.direction == PROPORTIONATE:
        directions.in_proportion(work, plan.row, learned, w, plan.count, plan.proportionate)
    elif plan.direction == WHITENED:
        directions.whitened(plan, learned, work)


def adapt(setup: Array, learned: Array, work: Array, block: Block) -> None:
    plan, outputs, row = setup[0], block.outputs, setup[0].row
    v = 0 if plan.direction == STRAIGHT else row
    clear_end(work, 0, row)
    for i in range(len(block.mu)):
        if plan.direction == WHITENED:
            cosines.transform(plan, learned, work, block, i)
        else:
            copy_regressor(work, 0, block, i, plan.bias)
        mu, power = block.mu[i], 0.0
        keep = 1 - mu * plan.leak
        # Without an optimiser each sample of a batch has its own step, which the guard may have lowered.
        each, whole = (1.0, float(mu)) if plan.momentum or plan.decay else (float(mu), 1.0)
        for output in range(outputs):
            w, place = output * row, uintp(i * outputs + output)
            block.y[place] = y = dot(learned, w, work, 0, row)
            if not mu:
                continue
            if not output or plan.direction == PROPORTIONATE:  # only that one depends on the weights
                _steer(plan, learned, work, w)
                power = inner(work, v, work, 0, row).real if plan.normalised else 0.0
            divisor = divisor_of(block.eps + power, plan.normalised, plan.tiny)
            if divisor == math.inf:
                continue
            d = block.d[place]
            slope = shaped(plan, learned, output, d, y)
            step = each / divisor
            if plan.tune:
                step = tuning.tuned(plan, learned, work, v, output, mu, divisor, d, slope)
            if plan.direct:
                step_along(learned, w, keep, step * slope, work, v, row)
            else:
                step_along(learned, plan.changes + w, 1.0, step / plan.batch * slope, work, v, row)
        if mu and not plan.direct:
            learned[uintp(plan.filled)] += 1
            if learned[uintp(plan.filled)].real >= plan.batch:
                end_batch(plan, learned, 1.0, whole, keep)
    flush_leaked(plan, learned, block)
