"""One call for any number of samples: regressor → step sizes → update rule → guard."""

from typing import Any

import numpy as np

from livetaps.kernels import guard, levels
from livetaps.kernels.block import Block, call_rule
from livetaps.kernels.intake import take_samples
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.schedules import fill_steps
from livetaps.kernels.state import D_CENTRE, IGNORE, STOP, Scratch, State, at, fill, power

DIVERGED, MOSTLY_SKIPPED = 1, 2  # the bits of what `process` returns
_AFTER_TROUBLE = 32  # samples given to the rule at once after a setback, so that many cost little


@inlined
def _part(block: Block, start: int, stop: int) -> Block:
    low, high = start * block.outputs, stop * block.outputs
    first, mu = block.first + start * block.hop, block.mu[start:stop]
    return Block(
        block.line,
        first,
        block.hop,
        block.width,
        block.outputs,
        block.eps,
        mu,
        block.d[low:high],
        block.y[low:high],
    )


@inlined
def _choose_steps(state: State, live: Array, usable: int, mu: Array) -> None:
    now = state.progress[0]
    if now.frozen:
        fill(mu, 0, mu.size, 0.0)
        return
    fill_steps(state.schedule, now.adapted, state.plan[0].batch, mu[:usable])
    now.adapted += usable
    i = mu.size
    while usable < i:  # spread them over the live samples
        i -= 1
        usable -= live[at(i)]
        mu[at(i)] = mu[at(usable)] if live[at(i)] else 0


@kernel
def _inspect(state: State, scratch: Scratch, block: Block, live: Array, index: int) -> int:
    """Judge each sample, up to one at which the weights must be replaced. Gives its place, or -1."""
    plan, now, outputs = state.plan[0], state.progress[0], block.outputs
    room, e_energy = levels.harmless_energy(now), now.e_energy
    for i in range(block.mu.size):
        d_power = e_power = 0.0
        for j in range(i * outputs, (i + 1) * outputs):
            d_power += power(block.d[at(j)])
            e_power += power(block.d[at(j)] - block.y[at(j)])
        if live[at(i)]:
            room += levels.THROWN * d_power - e_power
        if (
            plan.follows
            and room < 0
            and 0 < block.mu[at(i)] < 2
            and levels.learned_in_silence(plan, now, block.line, block.first + i * block.hop)
        ):
            now.excused = e_energy
            fill(block.y, i * outputs, outputs, 0.0)
            for weights in (state.learned, state.candidate, state.good):
                fill(weights, 0, weights.size, 0.0)
            return i
        e_energy += e_power if live[at(i)] else 0.0
        limit = guard.SUSPECT * now.d_level if live[at(i)] else guard.OVERFLOW
        if plan.on_divergence != IGNORE and not e_power <= limit:
            sample = _part(block, i, i + 1)
            if guard.diverged(state, scratch, sample, d_power, e_power):
                now.diverged_at = index + i
                guard.recover(state, scratch, sample)
                return i
    return -1


@kernel
def _tally(state: State, block: Block, live: Array, all_live: bool, e: Array) -> None:
    """Add the block to the period's sums, and blank the errors of samples that had no measurement."""
    outputs, rows, measured = block.outputs, block.mu.size, block.mu.size
    for i in range(0 if all_live else rows):
        if not live[at(i)]:
            measured -= 1
            for column in range(outputs):
                j = at(i * outputs + column)
                block.d[j], e[j] = state.sums[at(D_CENTRE * outputs + column)], 0
    levels.add_to_sums(state.progress[0], state.sums, block.d, e, outputs, rows, measured)
    for i in range(0 if all_live else rows):
        if not live[at(i)]:
            fill(e, i * outputs, outputs, np.nan)


@inlined
def _adapt(state: State, scratch: Scratch, block: Block, all_live: bool, e: Array) -> None:
    plan, now, rows = state.plan[0], state.progress[0], block.mu.size
    done, most = np.intp(0), rows
    while done < rows:
        part = _part(block, done, min(rows, done + most))
        errors, live = e[done * block.outputs :], scratch.live[done:]
        if now.caution:
            guard.restrain(plan, now, part)
        call_rule(plan.adapt, state.setup, state.learned, scratch.work, part)
        e_energy = levels.fill_errors(part, errors)
        if (plan.follows and e_energy > levels.harmless_energy(now)) or guard.any_suspect(
            now, part, errors, e_energy
        ):
            replaced = _inspect(state, scratch, part, live, now.count + done)
            if replaced >= 0:  # the samples after it must be run again
                part, most = _part(part, 0, replaced + 1), _AFTER_TROUBLE
                levels.fill_errors(part, errors)
        _tally(state, part, live, all_live, errors)
        done += part.mu.size


@inlined
def _mostly_skipped(plan: Any, now: Any) -> bool:
    """At a period's end: whether to tell the user, who hears of it once until it is over."""
    if now.period_end - now.period_start < plan.period:
        mostly = 2 * now.skipped > now.count
    else:
        mostly = 2 * now.period_skipped > plan.period
    news: bool = mostly and not now.told_of_skips
    now.told_of_skips = mostly or (now.told_of_skips and now.period_skipped > 0)
    return news


@inlined
def _next_step(state: State, scratch: Scratch) -> None:
    plan, now = state.plan[0], state.progress[0]
    fill_steps(state.schedule, now.adapted, plan.batch, scratch.mu[:1])
    if now.caution:
        width, restrained = plan.taps * plan.inputs, now.restrained
        last = Block(
            state.line,
            now.end - width,
            plan.inputs,
            width,
            plan.outputs,
            0.0,
            scratch.mu[:1],
            scratch.d,
            scratch.d,
        )
        guard.restrain(plan, now, last)
        now.restrained = restrained


def process(state: State, scratch: Scratch, x: Array, d: Array, y: Array, e: Array) -> int:
    """Fill y and e. An empty d means that there is none.

    Given no samples, it changes nothing and leaves in scratch.mu[0] the step that the next one would get.
    """
    if not y.size:
        _next_step(state, scratch)
    plan, now = state.plan[0], state.progress[0]
    outputs, width = plan.outputs, plan.taps * plan.inputs
    start, stop, news, divergences = np.intp(0), y.size // outputs, 0, now.divergences
    while start < stop:
        rows = min(stop - start, plan.rows, now.period_end - now.age)
        usable = take_samples(state, scratch, x, d, start, rows)
        first = now.end - (rows - 1) * plan.inputs - width
        low, high = start * outputs, (start + rows) * outputs
        eps, mu = levels.regulariser(plan, now), scratch.mu[:rows]
        block = Block(
            state.line, first, plan.inputs, width, outputs, eps, mu, scratch.d[: high - low], y[low:high]
        )
        _choose_steps(state, scratch.live, usable, mu)
        _adapt(state, scratch, block, usable == rows, e[low:high])

        start += rows
        now.count += rows
        now.age += rows
        if d.size:
            now.skipped += rows - usable
            now.period_skipped += rows - usable
        if now.age == now.period_end:
            news |= MOSTLY_SKIPPED * _mostly_skipped(plan, now)
            guard.review(now, state.learned, state.candidate, state.good)
            levels.close_period(plan, now, state.sums)
        if now.divergences > divergences:
            news |= DIVERGED
            if plan.on_divergence == STOP:
                break
    return news
