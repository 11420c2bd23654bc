"""The divergence guard, for every rule: notice a blow-up, go back to good weights, restrain the step.

A large e is no proof of divergence, since the signals may have changed. So a filter has diverged only if e
is far larger than d and also far larger than the error of the last good weights on the same sample.
"""

from typing import Any

import numpy as np

from livetaps.kernels.block import Block, call_rule
from livetaps.kernels.jit import Array, inlined, kernel, rare
from livetaps.kernels.levels import FADING
from livetaps.kernels.state import ZERO, Scratch, State, at, copy, energy, power

# What limits a rule's step: nothing known; μ‖u‖² < 2; μ < 2.
UNKNOWN, BY_POWER, ABSOLUTE = range(3)

SUSPECT = 1e3  # e's power over d's, which condemns an unstable step or a great spike
CERTAIN = 1e6  # and whatever else
OVERFLOW = 1e300
STRIKES = 3  # in a row, since d and the good weights' error can both be near zero by chance
GENTLE = 0.25  # μ‖u‖² for a step that was too large: stable, and with little misadjustment
SWELL = 10.0  # ‖u‖² over its usual value, beyond which a step with no known limit is scaled down
MOST_PATIENCE = 1 << 16  # periods
FORGIVING = 256  # periods, in which patience halves


@inlined
def part_of(block: Block, start: int, stop: int, eps: float) -> Block:
    low, high = start * block.outputs, stop * block.outputs
    first, mu, d = block.first + start * block.hop, block.mu[start:stop], block.d[low:high]
    y, measured, age = block.y[low:high], block.measured[start:], block.age + start
    return Block(block.line, first, block.hop, block.width, block.outputs, eps, mu, d, y, measured, age)


@inlined
def _load(plan: Any, block: Block, i: int) -> float:
    """What a step is multiplied by for the test of stability."""
    load: float = plan.constant_power
    if plan.stability == ABSOLUTE:
        return load + 1.0
    return load + energy(block.line, block.first + i * block.hop, block.width)


@inlined
def _usual_load(plan: Any, now: Any) -> float:
    load: float = plan.constant_power + (1.0 if plan.stability == ABSOLUTE else plan.taps * now.x_lasting)
    return load


@rare
def restrain(plan: Any, now: Any, block: Block) -> None:
    """Lower the steps that are unsafe, as is done for a while after a divergence."""
    # A step by power is safe only well inside its limit of 2, since the power varies from sample to sample.
    usual, safe = _usual_load(plan, now), 1.0 if plan.stability == BY_POWER else 2.0
    for i in range(block.mu.size):
        asked, load = block.mu[at(i)], _load(plan, block, i)
        if plan.stability == UNKNOWN:
            now.strain += asked > now.ceiling
            block.mu[at(i)] = min(asked, now.ceiling) * (
                SWELL * usual / load if load > SWELL * usual else 1.0
            )
        elif asked:
            now.strain += min(asked * load, 4 * safe) - safe
            if asked * usual > safe:
                block.mu[at(i)] = GENTLE / max(load, usual)
            elif asked * load > safe:
                block.mu[at(i)] = safe / load


@kernel
def good_error(state: State, scratch: Scratch, sample: Block) -> float:
    """The last good weights' squared error on a block of one sample. Their output is left in scratch."""
    outputs, mu = sample.outputs, sample.mu[0]
    y = scratch.d[scratch.d.size - outputs :]
    sample.mu[0] = 0
    line, first, measured = sample.line, sample.first, sample.measured
    trial = Block(
        line,
        first,
        sample.hop,
        sample.width,
        outputs,
        sample.eps,
        sample.mu,
        sample.d,
        y,
        measured,
        sample.age,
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
    # What d has reached three times is signal, and the weights that learned it are not to blame.
    now.recurring = max(now.recurring, min(d_power, now.second))
    now.second = max(now.second, min(d_power, now.highest))
    now.highest, now.shock = max(now.highest, d_power), max(now.shock, d_power)
    usual, load = max(now.d_level, now.recurring), _load(plan, sample, ZERO)
    # A spike excuses the errors after it only briefly, unless nothing else is known of d.
    now.peak = max(d_power, now.peak * (0.25 if usual else 1.0))
    now.unstable |= plan.stability != UNKNOWN and sample.mu[0] * load > 2.0
    now.jolted |= now.x_lasting > 0 and load > SUSPECT * _usual_load(plan, now)
    if not e_power <= OVERFLOW:
        return True
    if not sample.mu[0] or (plan.stability == ABSOLUTE and not now.unstable and now.shock <= SUSPECT * usual):
        return False  # nothing can have blown the weights up
    limit = SUSPECT if now.unstable or now.shock > SUSPECT * CERTAIN * usual else CERTAIN
    if e_power > limit * max(now.peak, usual):
        now.peak = max(now.peak, min(good_error(state, scratch, sample), OVERFLOW))
    now.strikes = now.strikes + 1 if e_power > limit * max(now.peak, usual) else 0
    guilty: bool = now.strikes >= STRIKES
    return guilty


@inlined
def _acquit(now: Any) -> None:
    now.strikes, now.shock, now.unstable, now.jolted = 0, 0.0, False, False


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
    if now.jolted or now.shock > SUSPECT * max(now.d_level, now.recurring) > 0:  # the step is not to blame
        now.patience = max(now.patience, 2)
        now.caution = max(now.caution, 2)
    else:
        now.caution = now.patience = min(max(2 * now.patience, 2), MOST_PATIENCE)
        if plan.stability == UNKNOWN and sound and sample.mu[0] > 0:
            now.ceiling = sample.mu[0] / 4
    now.peak, now.highest, now.second = 0.0, now.recurring, now.recurring
    _acquit(now)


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
    elif not now.caution and now.age // (now.period_end - now.period_start) % FORGIVING == 0:
        now.patience //= 2
    if now.d_level:
        most = CERTAIN**2 * now.d_level
        now.peak, now.highest = 0.0, min(FADING * now.highest, most)
        now.second, now.recurring = min(FADING * now.second, most), min(FADING * now.recurring, most)
    if calm:
        _acquit(now)
    now.suspected, now.strain = False, 0.0
