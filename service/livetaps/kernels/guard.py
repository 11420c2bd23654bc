"""The divergence guard, for every rule: notice a blow-up, go back to good weights, restrain the step.

A large e is no proof of divergence, since the signals may have changed. So a filter has diverged only if e
is far larger than d and also far larger than the error of the last good weights on the same sample.
"""

from typing import Any

import numpy as np

from livetaps.kernels.block import Block, call_rule
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.levels import FADING
from livetaps.kernels.state import ZERO, Scratch, State, at, copy, energy, power

# What limits a rule's step: nothing known; μ‖u‖² < 2; μ < 2.
UNKNOWN, BY_POWER, ABSOLUTE = range(3)

SUSPECT = 1e3  # e's power over d's, which condemns an unstable step or a great spike
CERTAIN = 1e6  # and whatever else
OVERFLOW = 1e300
STRIKES = 3  # in a row, since d and the good weights' error can both be near zero by chance
GENTLE = 0.25  # μ‖u‖² for a step that was too large: stable, and with little misadjustment
MOST_PATIENCE = 256  # periods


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
    by_power = plan.stability == BY_POWER
    # A step by power is safe well inside its limit of 2, since that power varies from sample to sample.
    usual, safe = (plan.taps * now.x_lasting + plan.constant_power, 1.0) if by_power else (0.0, 2.0)
    for i in range(block.mu.size):
        asked = block.mu[at(i)]
        if plan.stability == UNKNOWN:
            now.strain += asked > now.ceiling
            block.mu[at(i)] = min(asked, now.ceiling)
        elif asked:
            load = load_factor(plan, block, i)
            now.strain += min(asked * load, 4 * safe) - safe
            if asked * (usual if by_power else load) > safe:
                block.mu[at(i)] = GENTLE / max(load, usual)
            elif asked * load > safe:
                block.mu[at(i)] = safe / load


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
    # A burst in d is signal, and the weights that learned it are not to blame when it stops.
    now.burst = max(now.burst, min(d_power, now.suspect_d_1, now.suspect_d_2))
    now.suspect_d_1, now.suspect_d_2 = d_power, now.suspect_d_1
    usual = max(now.d_level, now.burst)
    # A spike excuses the errors after it only briefly, unless nothing else is known of d.
    now.peak = max(d_power, now.peak * (0.25 if usual else 1.0))
    now.shock = max(d_power, now.shock)
    now.unstable |= sample.mu[0] * load_factor(plan, sample, ZERO) > 2.0
    if not sample.mu[0] or (plan.stability == ABSOLUTE and not now.unstable and now.shock <= SUSPECT * usual):
        return False  # nothing can have blown the weights up
    limit = SUSPECT if now.unstable or now.shock > CERTAIN * usual else CERTAIN
    if e_power > limit * max(now.peak, usual):
        now.peak = max(now.peak, min(good_error(state, scratch, sample), OVERFLOW))
    now.strikes = now.strikes + 1 if e_power > limit * max(now.peak, usual) else 0
    guilty: bool = now.strikes >= STRIKES
    return guilty


@inlined
def recover(state: State, scratch: Scratch, sample: Block) -> None:
    """Go back to the good weights, and let them answer for the sample that failed."""
    plan, now = state.plan[0], state.progress[0]
    sound = good_error(state, scratch, sample) <= OVERFLOW
    for j in range(sample.outputs):
        sample.y[j] = scratch.d[scratch.d.size - sample.outputs + j] if sound else 0
    copy(state.good, ZERO, state.learned, ZERO, state.good.size)
    copy(state.good, ZERO, state.candidate, ZERO, state.good.size)
    now.divergences += 1
    now.peak, now.shock, now.strikes, now.unstable = 0.0, 0.0, 0, False
    now.patience = min(2 * now.patience, MOST_PATIENCE) if now.patience else 2
    now.caution = now.patience
    if plan.stability == UNKNOWN and sound and sample.mu[0] > 0:
        now.ceiling = sample.mu[0] / 4


@kernel
def review(now: Any, learned: Array, candidate: Array, good: Array) -> None:
    """At a period's end: trust the weights that it began with if it went well, and relax if that is safe."""
    calm = not now.suspected
    if calm and now.measured and now.e_energy <= 2 * now.d_energy:
        copy(candidate, ZERO, good, ZERO, good.size)
    copy(learned, ZERO, candidate, ZERO, good.size)

    restrained = now.strain > 0
    if now.caution and calm and not (restrained and now.ceiling == np.inf):
        now.caution -= 1
        if not now.caution and restrained:  # by the ceiling, so try a higher one
            now.ceiling, now.caution = 2 * now.ceiling, now.patience
        elif not now.caution:
            now.ceiling = np.inf
    elif not now.caution and now.age // (now.period_end - now.period_start) % MOST_PATIENCE == 0:
        now.patience //= 2
    if now.d_level:
        now.peak, now.burst = 0.0, min(FADING * now.burst, CERTAIN**2 * now.d_level)
    if calm:
        now.strikes, now.shock, now.unstable = 0, 0.0, False
    now.suspected, now.strain = False, 0.0
