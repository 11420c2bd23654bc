"""The divergence guard, for every rule: notice a blow-up, go back to good weights, restrain the step.

A large e is no proof of divergence, since the signals may have changed. So a filter has diverged only if e
is far larger than d and also far larger than the error of the last good weights on the same sample.
"""

from typing import Any

import numpy as np

from livetaps.kernels.block import Block, call_rule
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.state import Scratch, State, at, copy, energy, power

# What limits a rule's step: nothing known; μ‖u‖² < 2; μ < 2.
UNKNOWN, BY_POWER, ABSOLUTE = range(3)

SUSPECT = 1e3  # e's power over d's, which condemns a step known to be unstable
CERTAIN = 1e6  # and any other
OVERFLOW = 1e300
STRIKES = 3  # in a row, since d and the good weights' error can both be near zero by chance
GENTLE = 0.25  # μ‖u‖² for a step that was too large: stable, and with little misadjustment
MOST_PATIENCE = 256


@inlined
def load_factor(plan: Any, block: Block, i: int) -> float:
    """What a step is multiplied by for the test of stability."""
    if plan.stability == BY_POWER:
        load: float = energy(block.line, block.first + i * block.hop, block.width) + plan.constant_power
        return load
    return 1.0 + plan.constant_power if plan.stability == ABSOLUTE else 0.0


@kernel
def restrain(plan: Any, now: Any, block: Block) -> None:
    """Lower the steps that are unsafe, as is done for a while after a divergence."""
    usual = plan.taps * now.x_lasting + plan.constant_power if plan.stability == BY_POWER else 0.0
    for i in range(block.mu.size):
        asked = block.mu[at(i)]
        load = max(load_factor(plan, block, i), usual)
        unsafe = asked * (usual if usual else load) > 1.0
        mu = min(asked, now.ceiling, (GENTLE if unsafe else 1.0) / load)
        block.mu[at(i)] = mu
        now.restrained |= mu < asked


@kernel
def good_error(state: State, scratch: Scratch, sample: Block) -> float:
    """The last good weights' squared error on a block of one sample. Their output is left in scratch."""
    outputs, mu = sample.outputs, sample.mu[0]
    y = scratch.d[scratch.d.size - outputs :]
    sample.mu[0] = 0
    trial = Block(
        sample.line, sample.first, sample.hop, sample.width, outputs, sample.eps, sample.mu, sample.d, y
    )
    call_rule(state.plan[0].adapt, state.setup, state.good, scratch.work, trial)
    sample.mu[0] = mu
    total = 0.0
    for j in range(outputs):
        total += power(sample.d[j] - y[j])
    return total


@inlined
def any_suspect(now: Any, block: Block, e: Array, e_energy: float) -> bool:
    """A quick look at a whole block, which may raise a false alarm but misses nothing."""
    if e_energy <= SUSPECT * now.d_level:
        return False
    limit, suspects = SUSPECT * now.d_level / block.outputs, 0
    for j in range(block.d.size):
        suspects += not power(e[at(j)]) <= limit
    return suspects > 0


@inlined
def diverged(state: State, scratch: Scratch, sample: Block, d_power: float, e_power: float) -> bool:
    """Judge a block of one sample whose error is suspect."""
    plan, now = state.plan[0], state.progress[0]
    now.suspected = True
    if not e_power <= OVERFLOW:
        return True
    # A spike in d excuses the errors after it only briefly, unless d's usual level is not known yet.
    now.peak = max(d_power, now.peak * (0.25 if now.d_level else 1.0))
    limit = SUSPECT if sample.mu[0] * load_factor(plan, sample, 0) > 2.0 else CERTAIN
    if e_power > limit * max(now.peak, now.d_level):
        now.peak = max(now.peak, min(good_error(state, scratch, sample), OVERFLOW))
    now.strikes = now.strikes + 1 if e_power > limit * max(now.peak, now.d_level) else 0
    guilty: bool = now.strikes >= STRIKES
    return guilty


@inlined
def recover(state: State, scratch: Scratch, sample: Block) -> None:
    """Go back to the good weights, and let them answer for the sample that failed."""
    plan, now = state.plan[0], state.progress[0]
    sound = good_error(state, scratch, sample) <= OVERFLOW
    for j in range(sample.outputs):
        sample.y[j] = scratch.d[scratch.d.size - sample.outputs + j] if sound else 0
    copy(state.good, 0, state.learned, 0, state.good.size)
    copy(state.good, 0, state.candidate, 0, state.good.size)
    now.divergences += 1
    now.peak, now.strikes = 0.0, 0
    now.patience = min(2 * now.patience, MOST_PATIENCE) if now.patience else 2
    now.caution = now.patience
    if plan.stability == UNKNOWN and sample.mu[0] > 0:
        now.ceiling = sample.mu[0] / 4


@kernel
def review(now: Any, learned: Array, candidate: Array, good: Array) -> None:
    """At a period's end: trust the weights that it began with if it went well, and relax if that is safe."""
    calm = not now.suspected
    if calm and now.measured and now.e_energy <= 2 * now.d_energy:
        copy(candidate, 0, good, 0, good.size)
    copy(learned, 0, candidate, 0, good.size)

    if now.caution and calm and not (now.restrained and now.ceiling == np.inf):
        now.caution -= 1
        if not now.caution and now.restrained:  # by the ceiling, so try a higher one
            now.ceiling, now.caution = 2 * now.ceiling, now.patience
        elif not now.caution:
            now.ceiling = np.inf
    elif not now.caution and now.age // (now.period_end - now.period_start) % MOST_PATIENCE == 0:
        now.patience //= 2
    if now.d_level:
        now.peak = 0.0
    if calm:
        now.strikes = 0
    now.suspected = now.restrained = False
