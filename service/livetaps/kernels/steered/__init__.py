"""LMS with its update steered:

    w ← (1 − μ·leak) w + μ ψ(e) conj(v) / (eps + conj(v)·u)

v is a direction made from u, the step may tune itself, and updates may wait for the end of a batch and go
through an optimiser. These all break the identity on which the kernels that look ahead rest. The offset is
the last weight of its row.

Whatever does not depend on the weights is made first, for many samples: see `directions`. Then each output
takes one sweep over its weights for each sample, or two correlations for a batch.
"""

import math
from typing import Any

from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.lms import divisor_of, flush_leaked
from livetaps.kernels.losses import SQUARED, shaped
from livetaps.kernels.optimisers import end_batch
from livetaps.kernels.pairs import scaled
from livetaps.kernels.rows import as_regressor, dot, regressor, step_along, sweep
from livetaps.kernels.state import ZERO, at, fill
from livetaps.kernels.steered import proportions
from livetaps.kernels.steered.directions import PROPORTIONATE, Run, prepare
from livetaps.kernels.steered.tuning import tuned
from livetaps.kernels.windows import combine, onward

_SHORTEST = 4  # samples, of the batches that repay their correlations


@inlined
def _slope(plan: Any, learned: Array, output: int, d: Any, y: Any) -> Any:
    return d - y if plan.loss == SQUARED else learned.dtype.type(shaped(plan, learned, output, d, y))


@inlined
def _part_in_batch(plan: Any, mu: float) -> float:
    """Without an optimiser each sample of a batch has its own step, which the guard may have lowered."""
    part: float = (1.0 if plan.optimised else mu) / plan.batch
    return part


@inlined
def _one_by_one(plan: Any, learned: Array, work: Array, block: Block, run: Run, output: int) -> None:
    """The second row is a batch's sum, or else a tuned step's trace."""
    number, real, us, vs = learned.dtype.type, block.mu.dtype.type, run.us, run.vs
    w, second = output * plan.row, plan.changes + output * plan.row
    keep, gain, second_keep, second_gain = real(1), number(0), real(1), number(0)
    v, mix = regressor(plan, us.values, us.first + run.start * us.hop), (real(1), real(0))
    for i in range(run.start, run.stop):
        u, place = regressor(plan, us.values, us.first + i * us.hop), at(i * block.outputs + output)
        power, effect = work[at(plan.energies + i)].real, number(0)
        if plan.tune:
            effect = sweep(learned, second, second_keep, second_gain, v, u)
        if plan.direction == PROPORTIONATE:
            before = regressor(plan, us.values, us.first + max(i - 1, run.start) * us.hop)
            y, mix, weighted = proportions.sweep(plan, learned, w, keep, gain, mix, before, u)
            power = mix[0] * power + mix[1] * weighted
        else:
            y = sweep(learned, w, keep, gain, v, u)
        block.y[place] = y
        keep, gain, second_keep, second_gain = real(1), number(0), real(1), number(0)
        mu, d = block.mu[at(i)], block.d[place]
        if not mu:
            continue
        if plan.direction != PROPORTIONATE:
            v = regressor(plan, vs.values, vs.first + i * vs.hop)
        elif plan.tune or plan.batches or i + 1 == run.stop:  # its own sweep does without
            v = proportions.direction(plan, learned, w, work, mix, u)
        divisor = divisor_of(block.eps + power, plan.normalised, plan.tiny)
        if divisor == math.inf:
            continue
        slope, scale = _slope(plan, learned, output, d, y), work[at(plan.scales + i)].real
        if plan.batches:
            step = _part_in_batch(plan, mu) * scale / divisor
            step_along(learned, second, keep, scaled(slope, real(step)), v)
            continue
        keep, step = real(1 - mu * plan.leak), mu / divisor
        if plan.tune:
            step, fading, push = tuned(plan, learned, output, mu, divisor, d, slope, effect)
            second_keep, second_gain = real(fading), scaled(number(push), scale)
        gain = scaled(slope, real(step * scale))
    step_along(learned, w, keep, gain, v)
    step_along(learned, second, second_keep, second_gain, v)


@kernel
def _at_once(plan: Any, learned: Array, work: Array, block: Block, run: Run, output: int) -> None:
    """Within a batch the weights stand still. `work` takes y, then the gains in its place, then their sum."""
    number, real, us, count = learned.dtype.type, block.mu.dtype.type, run.us, run.stop - run.start
    w, width, gains = output * plan.row, block.width, plan.gains - run.start
    offset, offset_change = learned[at(w + width)] if plan.bias else number(0), number(0)
    if us.hop == 1:
        combine(work, plan.gains, count, learned, w, width, onward(us, run.start))
    for i in range(run.start, run.stop):
        if us.hop == 1:
            y = work[at(gains + i)] + offset
        else:
            y = dot(learned, w, regressor(plan, us.values, us.first + i * us.hop))
        place, mu, gain = at(i * block.outputs + output), block.mu[at(i)], number(0)
        divisor = divisor_of(block.eps + work[at(plan.energies + i)].real, plan.normalised, plan.tiny)
        if mu and divisor < math.inf:
            step = _part_in_batch(plan, mu) * work[at(plan.scales + i)].real / divisor
            gain = scaled(_slope(plan, learned, output, block.d[place], y), real(step)).conjugate()
        block.y[place], work[at(gains + i)], offset_change = y, gain, offset_change + gain
    combine(work, plan.sum, width, work, plan.gains, count, onward(run.vs, run.start))
    fill(work, plan.sum + width, plan.row - width, 0.0)
    work[at(plan.sum + width)] = offset_change
    step_along(learned, plan.changes + w, real(1), number(1), as_regressor(plan, work, plan.sum))


@inlined
def _fill_batch(plan: Any, learned: Array, mu: Array, start: int, stop: int) -> int:
    """Count samples into the batch, and give the place after the last that it takes."""
    filled = int(learned[at(plan.filled)].real) if 0 <= learned[at(plan.filled)].real < plan.batch else 0
    while start < stop and filled < plan.batch:
        filled, start = filled + (mu[at(start)] != 0), start + 1
    learned[at(plan.filled)] = filled
    return start


def adapt(setup: Array, learned: Array, work: Array, block: Block) -> None:
    plan, start = setup[0], ZERO
    while start < len(block.mu):
        ready = prepare(plan, learned, work, block, start)
        while start < ready.stop:
            stop = _fill_batch(plan, learned, block.mu, start, ready.stop) if plan.batches else ready.stop
            run = Run(start, stop, ready.us, ready.vs)
            for output in range(block.outputs):
                if plan.batches and stop - start >= _SHORTEST and plan.direction != PROPORTIONATE:
                    _at_once(plan, learned, work, block, run, output)
                else:
                    _one_by_one(plan, learned, work, block, run, output)
            if plan.batches and learned[at(plan.filled)].real >= plan.batch:
                mu = float(block.mu[at(stop - 1)])
                end_batch(plan, learned, 1.0, mu if plan.optimised else 1.0, 1 - mu * plan.leak)
            start = stop
    flush_leaked(plan, learned, block)
