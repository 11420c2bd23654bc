"""Block LMS in the frequency domain: W ← W + conj(X) E / divisor, where E holds the steps."""

from typing import Any

from livetaps.kernels.block import Block
from livetaps.kernels.frequency import partitions
from livetaps.kernels.frequency.partitions import input_row, own_start, reals
from livetaps.kernels.frequency.spectra import get, larger, plus_against, put, scaled, squared
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.simd import lanes, load, store, total, zeros
from livetaps.kernels.state import ZERO, fill

ERRORS, GAINS, WORK = 0, 2, 3  # places in the scratch, in units of M
KEEP = 0.8  # of a bin's power from one frame to the next, when it falls
FLOOR = 0.003  # of the bins' mean power, added to each: one with none would learn only from leakage


@inlined
def _normalise(plan: Any, state: Array, eps: float, gains: Array) -> None:
    """The reciprocal of each bin's power under the taps, on the scale of ‖u‖²."""
    bins, sums = plan.bins, zeros(state, 1)
    fill(gains, ZERO, bins, plan.tiny)
    for x in range(plan.ring, plan.ring + plan.rows * 2 * bins, 2 * bins):
        for k in range(0, bins, lanes(state)):
            store(gains, k, load(gains, k, 1) + squared(get(state, x + k, bins)))
    for k in range(0, bins, lanes(state)):
        now = load(gains, k, 1) * (plan.frame / plan.window)
        power = larger(now, KEEP * load(state, plan.power + k, 1) + (1 - KEEP) * now)
        store(state, plan.power + k, power)
        sums += power
    floor = eps + FLOOR * total(sums) / bins
    for k in range(0, bins, lanes(state)):
        store(gains, k, 1.0 / (load(state, plan.power + k, 1) + floor))


@kernel
def _update(plan: Any, state: Array, work: Array, age: int, eps: float) -> None:
    bins, errors, gains = plan.bins, work[ERRORS * plan.bins :], work[GAINS * plan.bins :]
    if plan.normalised:
        _normalise(plan, state, eps, gains)
    else:
        fill(gains, ZERO, bins, 1 / plan.frame)
    for output in range(plan.outputs):
        own = state[own_start(plan, output) :]
        partitions.learn_offset(plan, own, 1 / plan.frame)
        partitions.transform_frame(plan, own, plan.errors, errors)
        for row in range(plan.rows):
            x, w = input_row(plan, age, row), plan.spectra + row * 2 * bins
            for k in range(0, bins, lanes(state)):
                gain = scaled(get(state, x + k, bins), load(gains, k, 1))  # 0 in silence
                put(own, w + k, bins, plus_against(get(own, w + k, bins), get(errors, k, bins), gain))


def adapt(setup: Array, learned: Array, work: Array, block: Block) -> None:
    plan, state, scratch, i = setup[0], reals(learned), reals(work), ZERO
    partitions.resume(plan, state, block)
    while i < len(block.mu):
        i, due = partitions.advance(plan, learned, work, block, i)
        if due:
            _update(plan, state, scratch, block.age + i, block.eps)
            partitions.conclude(plan, state, block.age + i)
