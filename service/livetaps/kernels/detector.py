"""Notices that the plant has changed, or that the filter has stalled.

A sample whose error is far beyond the usual opens a trial, in which the guard's good weights filter the
samples that follow. The plant has changed if they no longer fit, by more than x's level explains. A spike or
a bad step spoils only the present weights, so the good ones acquit it. All else is judged once a period.
"""

import math
from typing import Any

import numpy as np

from livetaps.kernels import guard
from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined, kernel, rare
from livetaps.kernels.state import ZERO, Scratch, State, any_beyond, at, energy, power

CONVERGING, STEADY, CHANGED = range(3)  # the phases
PERIOD, CHANGE, STALL = range(3)  # what a reading reports

# Ratios of e's power to its usual value
TRIGGER = 25.0  # of one sample: five standard deviations
CONVICTS = 5.0  # over a trial, and over its second half
RISEN = 3.0  # over a period, against the best that has lasted
MOST_NOVELTY = 1e12
_JUST_UNDER = 0.999  # which allows for rounding

HALF = 20  # samples in half a trial
MOST_APART = 256  # samples from the first half to the second, which waits for a spike to leave the taps
MOST_BENEFIT = 8.0  # see `_allowance`
FADING = 0.95  # of `burst`, in a period
RESTLESS, UNREST_PERIODS = 0.2, 16  # see `_wariness`
FALL = 0.8  # of the error, that counts as progress
SETTLED = 2  # periods with no progress, after which a filter is steady
UNFIT, STUCK = 3, 5  # periods with a risen, even error that mean a change if frozen, and that mean a stall
STILL = 0.005  # the weights' movement over e's power, below which they are not answering
LEAST_AGE, LEAST_MEASURED = 256, 32  # samples since the start and in a period, to know the usual error


@inlined
def _gain(x_power: float, x_usual: float) -> float:
    """How far x has risen."""
    return min(x_power / x_usual, MOST_NOVELTY) if x_power > x_usual else 1.0


@inlined
def _allowance(gain: float) -> float:
    """A few samples of a coloured x may show only part of a rise, so one that shows counts for more."""
    return gain * min(max(gain / 2, 1.0), MOST_BENEFIT)


@inlined
def _wariness(now: Any) -> float:
    """What the bars are multiplied by: about 1 on steady signals, and tens on speech."""
    unrest: float = (now.unrest / RESTLESS) ** 2
    return 1 + unrest * unrest


@inlined
def _ratio(error: float, expected: float) -> float:
    return error / expected if error < MOST_NOVELTY * expected else MOST_NOVELTY * (expected > 0)


@kernel
def _report(log: Array, now: Any, kind: int, count: int, onset: int, rise: float) -> Any:
    """Add a reading to the log, with none of a period's figures."""
    log[0].count = place = min(log[0].count + 1, log.size - 1)
    reading = log[at(place)]
    reading.kind, reading.member, reading.count, reading.onset = kind, log[0].member, count, onset
    reading.rise, reading.novelty = rise, now.novelty
    reading.mse = reading.reduction_db = reading.accuracy = reading.skipped_share = np.nan
    return reading


@inlined
def _convict(log: Array, now: Any, count: int, onset: int, rise: float) -> None:
    now.phase, now.unsettled, now.trigger, now.anchor = CHANGED, True, 0.0, 0.0
    _report(log, now, ZERO + CHANGE, count, onset, rise)


@inlined
def _open_trial(now: Any, onset: int) -> None:
    now.trial, now.onset = 1, onset
    now.first_half = now.second_half = now.trial_error = now.movement = now.trial_u = now.trial_x = 0.0


@inlined
def _verdict(plan: Any, now: Any, log: Array, count: int) -> None:
    gain = _gain(max(now.trial_u / plan.taps, now.trial_x) / (2 * HALF), now.x_lasting)
    whole = (now.first_half + now.second_half) / (2 * HALF)
    misfit, allowance = min(whole, now.second_half / HALF), _allowance(gain)
    novelty = _ratio((now.trial_error + now.movement) / (4 * HALF), now.usual_error * gain)
    now.trial, now.surprise, now.novelty = 0, max(now.surprise, novelty), max(now.novelty, novelty)
    # Before the error has settled, the good weights are as much worse as they are older.
    usual = now.usual_error if now.phase == STEADY else max(now.error_1, now.error_2)
    if now.trigger and misfit > max(CONVICTS * _wariness(now) * usual, 2 * now.burst) * allowance:
        _convict(log, now, count, now.onset, _ratio(whole, now.usual_error))
        return
    now.burst = max(now.burst, misfit / allowance)
    if now.trigger:  # so that a period holds few trials
        now.trigger = max(2 * now.trigger, TRIGGER * now.usual_error * gain)
    if now.risen >= STUCK and not now.stalled:
        if now.frozen or now.movement < STILL * now.trial_error:
            now.stalled = True
            _report(log, now, ZERO + STALL, count, count - 1, _ratio(now.error_1, now.best_error))
        elif now.error_1 > FALL * now.risen_from:  # the step is ample and gains nothing, so that is noise
            now.best_error = 0.0
        now.risen = 0


@inlined
def any_doubt(now: Any, e: Array, rows: int, outputs: int, e_energy: float) -> bool:
    """A quick look at a whole block, which may raise a false alarm but misses nothing."""
    if now.trial or not 0 < now.trigger < e_energy:
        return bool(now.trial)
    return any_beyond(e, ZERO, rows * outputs, math.sqrt(_JUST_UNDER * now.trigger / outputs))


@inlined
def _testify(state: State, scratch: Scratch, now: Any, sample: Block) -> None:
    """Add a sample to the trial. The weights' movement is measured by what it does to y."""
    misfit = guard.good_error(state, scratch, sample)
    for j in range(sample.outputs):
        now.trial_error += power(sample.d[j] - sample.y[j])
        now.movement += power(sample.y[j] - scratch.d[scratch.d.size - sample.outputs + j])
    if now.trial <= HALF:
        now.first_half += misfit
    else:
        now.second_half += misfit
    now.trial_u += energy(sample.line, sample.first, sample.width)
    now.trial_x += energy(sample.line, sample.first + sample.width - sample.hop, sample.hop)


@rare
def examine(state: State, scratch: Scratch, block: Block, e: Array, done: int) -> None:
    """Judge each sample of a block, which begins `done` samples after `count`."""
    plan, now, outputs = state.plan[0], state.progress[0], block.outputs
    apart = min(max(plan.taps, HALF), MOST_APART)
    for i in range(block.mu.size):
        if not (scratch.live[at(done + i)] and scratch.intact[at(done + i)]):
            continue
        if not now.trial:
            if 0 < now.trigger < energy(e, i * outputs, outputs):
                _open_trial(now, now.count + done + i)
            continue
        if not HALF < now.trial <= apart:
            _testify(state, scratch, now, guard.part_of(block, i, i + 1, block.eps))
        now.trial += 1
        if now.trial > apart + HALF:
            _verdict(plan, now, scratch.log, now.count + done + i + 1)


@inlined
def _follow_rise(plan: Any, now: Any, log: Array, error: float, lasting: float) -> None:
    """Count the periods for which the error has stayed level, well above the best that it has been."""
    if not (now.best_error and error > RISEN * now.best_error * _gain(now.x_highest, now.best_x)):
        now.risen, now.stalled = 0, False
        if not now.best_error or lasting < now.best_error or now.x_lasting > RISEN * now.best_x:
            now.best_error, now.best_x = lasting, now.x_lasting
        return
    if not (now.risen and now.risen_from / 2 < error < 2 * now.risen_from):
        now.risen, now.risen_from = 0, error
    now.risen += 1
    if now.frozen and now.phase == CHANGED:  # it stays so until it fits again
        now.level_periods = 0
    elif now.frozen and now.risen == UNFIT:
        _convict(log, now, now.count, max(now.count - UNFIT * plan.period, 0), _ratio(error, now.best_error))
    if now.risen >= STUCK and not (now.stalled or now.trial):
        _open_trial(now, now.count)


@inlined
def _follow_error(plan: Any, now: Any, log: Array) -> None:
    error = max(now.last_e_energy, plan.rounding * now.last_d_energy) / now.last_measured
    novelty = _ratio(error, now.usual_error * _gain(now.x_highest, now.x_lasting))
    now.novelty, now.surprise, now.burst = max(novelty, now.surprise), 0.0, FADING * now.burst
    if now.unsettled or not error < np.inf:  # the period holds errors from before and after
        now.unsettled, now.trigger, now.error_1, now.error_2 = False, 0.0, 0.0, 0.0
        return
    before = max(now.error_1, now.error_2)
    now.error_1, now.error_2, now.trigger = error, now.error_1, 0.0
    if now.age < max(LEAST_AGE, 2 * plan.taps):
        return
    rise = 1 - now.error_2 / error if 0 < now.error_2 < error else 0.0
    now.unrest += (2 * rise - now.unrest) / UNREST_PERIODS
    if not now.anchor or error < FALL * now.anchor:
        now.anchor, now.level_periods = error, 0
    else:
        now.level_periods += 1
    if now.level_periods >= SETTLED or not error:
        now.phase = STEADY
    now.usual_error = min(error, before) if before else error  # a rise must last, or it was a spike
    if now.last_measured >= LEAST_MEASURED and not plan.blind:
        if 2 * now.last_e_spread < now.last_d_spread:  # or there is no plant to speak of
            now.trigger = TRIGGER * _wariness(now) * now.usual_error
        if now.best_error or now.trigger:
            _follow_rise(plan, now, log, error, max(error, before))


@kernel
def review(plan: Any, now: Any, log: Array, measured: int, skipped_share: float) -> None:
    """After a period has been closed."""
    if measured:
        _follow_error(plan, now, log)
    if now.reporting:
        reading = _report(log, now, ZERO + PERIOD, now.count, now.count - 1, 0.0)
        reading.skipped_share = skipped_share
        if measured:
            reading.mse = now.last_e_energy / (measured * plan.outputs)
            reading.accuracy = now.last_correct / measured if plan.classifies else np.nan
        if measured and now.last_d_spread > 0:
            reading.reduction_db = 10 * np.log10(now.last_d_spread / max(now.last_e_spread, 0.0))
