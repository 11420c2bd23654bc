"""One call for any number of samples: regressor → step sizes → update rule → guard → detector."""

from typing import Any

import numpy as np

from livetaps.kernels import detector, guard, levels, plateau, regulariser
from livetaps.kernels.block import Block, call_rule
from livetaps.kernels.intake import take_samples
from livetaps.kernels.jit import Array, inlined, kernel, rare
from livetaps.kernels.schedules import fill_steps, is_constant
from livetaps.kernels.state import D_CENTRE, IGNORE, STOP, ZERO, Scratch, State, at, fill, power

DIVERGED, MOSTLY_SKIPPED, LOGGED = 1, 2, 4  # the bits of what `process` returns
_AFTER_TROUBLE = 32  # samples given to the rule at once after a setback, so that many cost little


@inlined
def _latest(state: State, scratch: Scratch, rows: int, y: Array) -> Block:
    """The samples that came last into the line."""
    plan, now = state.plan[0], state.progress[0]
    width = plan.taps * plan.inputs
    first = now.end - (rows - 1) * plan.inputs - width
    mu, d = scratch.mu[:rows], scratch.d[: rows * plan.outputs]
    return Block(
        state.line, first, plan.inputs, width, plan.outputs, plan.eps, mu, d, y, scratch.measured, now.age
    )


@inlined
def _scheduled(state: State, mu: Array) -> None:
    now = state.progress[0]
    fill_steps(state.schedule, now.adapted, state.plan[0].batch, now.lowered, mu)


@rare
def _blank(values: Array, columns: int, live: Array, rows: int, blank: Any, own: Array) -> None:
    """Replace the samples that are not live: by each column's `own` value if there are any, or by `blank`."""
    if columns == 1:  # without a branch, so that it is vectorised
        blank = values.dtype.type(own[0]) if own.size else blank
        for i in range(rows):
            value = values[at(i)]
            values[at(i)] = value if live[at(i)] else blank
        return
    for i in range(rows):
        for column in range(0 if live[at(i)] else columns):
            values[at(i * columns + column)] = own[at(column)] if own.size else blank


@inlined
def _choose_steps(state: State, live: Array, usable: int, mu: Array) -> None:
    now = state.progress[0]
    if now.frozen or not usable:
        fill(mu, ZERO, mu.size, 0.0)
        return
    source = mu.size if is_constant(state.schedule) else usable
    _scheduled(state, mu[:source])
    now.adapted += usable
    i = mu.size
    while source < i:  # spread them over the live samples
        i -= 1
        source -= live[at(i)]
        mu[at(i)] = mu[at(source)]
    if usable < mu.size:
        for i in range(mu.size):
            step = mu[at(i)]
            mu[at(i)] = step if live[at(i)] else 0


@rare
def _inspect(state: State, scratch: Scratch, block: Block, live: Array, index: int) -> int:
    """Judge each sample, up to one at which the weights must be replaced. Gives its place, or -1."""
    plan, now, outputs = state.plan[0], state.progress[0], block.outputs
    room, e_energy = regulariser.harmless_energy(now), now.e_energy
    for i in range(block.mu.size):
        d_power = e_power = 0.0
        for j in range(i * outputs, (i + 1) * outputs):
            d_power += power(block.d[at(j)])
            e_power += power(block.d[at(j)] - block.y[at(j)])
        if live[at(i)]:
            room += regulariser.THROWN * d_power - e_power
        if (
            plan.follows
            and room < 0
            and 0 < block.mu[at(i)] < 2
            and regulariser.learned_in_silence(plan, now, block.line, block.first + i * block.hop)
        ):
            now.excused = e_energy
            fill(block.y, i * outputs, outputs, 0.0)
            for weights in (state.learned, state.candidate, state.good):
                fill(weights, ZERO, weights.size, 0.0)
            return i
        e_energy += e_power if live[at(i)] else 0.0
        limit = guard.SUSPECT * now.d_level if live[at(i)] else guard.OVERFLOW
        if plan.on_divergence != IGNORE and not e_power <= limit:
            sample = guard.part_of(block, i, i + 1, block.eps)
            if guard.diverged(state, scratch, sample, d_power, e_power):
                now.diverged_at = index + i
                guard.recover(state, scratch, sample)
                return i
    return -1


@kernel
def _tally(now: Any, sums: Array, block: Block, live: Array, all_live: bool, e: Array) -> None:
    """Add the block to the period's sums, and make NaN of the errors that are not live, which are 0."""
    d, outputs, rows, measured, number = block.d, block.outputs, block.mu.size, block.mu.size, e.dtype.type
    for i in range(0 if now.measured else rows):
        if live[at(i)]:  # sums about a value of the signal's own lose nothing to an offset
            for column in range(outputs):
                sums[at(D_CENTRE * outputs + column)] = d[at(i * outputs + column)]
            break
    for i in range(0 if all_live else rows):
        measured -= not live[at(i)]
    if not all_live:
        _blank(d, outputs, live, rows, number(0), sums[D_CENTRE * outputs :])
    levels.add_to_sums(now, sums, d, e, outputs, rows, measured)
    if not all_live:
        _blank(e, outputs, live, rows, number(np.nan), sums[:0])


@inlined
def _adapt(state: State, scratch: Scratch, block: Block, usable: int, x_energy: float, e: Array) -> None:
    """Run the rule over the block, in parts that end where eps changes or the weights are replaced."""
    plan, now, rows = state.plan[0], state.progress[0], block.mu.size
    done = heard = ZERO
    most, eps = rows, block.eps
    while done < rows:
        while done == heard:
            if plan.follows:
                eps = regulariser.eps_now(plan, now)
                heard = regulariser.listen(plan, now, block, heard, x_energy)
            else:
                heard = rows
        part = guard.part_of(block, done, min(heard, done + most), eps)
        errors, live = e[done * block.outputs :], scratch.live[done:]
        if now.caution:
            guard.restrain(plan, now, part)
        call_rule(plan.adapt, state.setup, state.learned, scratch.work, part)
        e_energy = levels.fill_errors(part, errors)
        if usable:
            thrown = plan.follows and e_energy > regulariser.harmless_energy(now)
            doubtful = thrown or guard.any_suspect(now, part, errors, e_energy)
        else:
            doubtful = not e_energy <= guard.OVERFLOW
        replaced = _inspect(state, scratch, part, live, now.count + done) if doubtful else -1
        if replaced >= 0:  # the samples after it must be run again
            part, most = guard.part_of(part, ZERO, replaced + 1, eps), _AFTER_TROUBLE
            e_energy = levels.fill_errors(part, errors)
        if usable:
            if usable < rows:
                _blank(errors, block.outputs, live, part.mu.size, e.dtype.type(0), state.sums[:0])
            if detector.any_doubt(now, errors, part.mu.size, block.outputs, e_energy):
                detector.examine(state, scratch, part, errors, done)
            if plan.classifies:
                levels.count_correct(now, part, live)
            _tally(now, state.sums, part, live, usable == rows, errors)
        else:
            fill(errors, ZERO, part.d.size, np.nan)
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


@rare
def _review(state: State, log: Array) -> int:
    plan, now = state.plan[0], state.progress[0]
    news = MOSTLY_SKIPPED * _mostly_skipped(plan, now)
    guard.review(now, state.learned, state.candidate, state.good)
    measured, skipped_share = now.measured, now.period_skipped / (now.period_end - now.period_start)
    levels.close_period(plan, now, state.sums)
    regulariser.review(plan, now, measured)
    detector.review(plan, now, log, measured, skipped_share)
    return news


@inlined
def advance(state: State, log: Array, rows: int) -> int:
    """Count the samples that were taken, and review the period if they end it. Gives the news."""
    now = state.progress[0]
    now.count += rows
    now.age += rows
    news = _review(state, log) if now.age == now.period_end else 0
    return news | (LOGGED if log[0].count else 0)


@rare
def _next_step(state: State, scratch: Scratch) -> None:
    plan, now = state.plan[0], state.progress[0]
    _scheduled(state, scratch.mu[:1])
    if now.caution:
        strain = now.strain
        guard.restrain(plan, now, _latest(state, scratch, ZERO + 1, scratch.d))
        now.strain = strain


def process(state: State, scratch: Scratch, x: Array, d: Array, y: Array, e: Array) -> int:
    """Fill y and e. An empty d means that there is none.

    Given no samples, it changes nothing and leaves in scratch.mu[0] the step that the next one would get.
    """
    if not y.size:
        _next_step(state, scratch)
    plan, now = state.plan[0], state.progress[0]
    outputs, divergences = plan.outputs, now.divergences
    start, stop, news = ZERO, y.size // outputs, 0
    while start < stop:
        rows = min(stop - start, plan.rows, now.period_end - now.age)
        watched = plateau.is_watching(state.schedule) and not now.frozen
        if watched:
            rows = min(rows, plateau.left_of_stretch(plan, now))
        usable, x_energy = take_samples(state, scratch, x, d, start, rows)
        low, high = start * outputs, (start + rows) * outputs
        block = _latest(state, scratch, rows, y[low:high])
        _choose_steps(state, scratch.live, usable, block.mu)
        _adapt(state, scratch, block, usable, x_energy, e[low:high])
        if watched and usable:
            plateau.watch(plan, now, state.schedule, scratch.live, e[low:high])

        start += rows
        if d.size:
            now.skipped += rows - usable
            now.period_skipped += rows - usable
        news |= advance(state, scratch.log, rows)
        if now.divergences > divergences:
            news |= DIVERGED
            if plan.on_divergence == STOP:
                break
    return news
