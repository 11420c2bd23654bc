"""From samples as they come to finite regressors and targets: the delay, the line, and missing samples."""

from typing import Any

import numpy as np

from livetaps.kernels.block import SLACK
from livetaps.kernels.jit import Array, inlined, rare, summing
from livetaps.kernels.state import ZERO, Scratch, State, at, copy, energy, fill, flag_whole_rows, power


@summing
def _take(source: Array, start: int, target: Array, to: int, count: int) -> float:
    """Copy, and give the energy, which is also the quickest way to learn that all is finite."""
    total = 0.0
    for i in range(count):
        value = source[at(start + i)]
        target[at(to + i)] = value
        total += power(value)
    return total


@rare
def _hold_back(now: Any, held: Array, values: Array, start: int, count: int) -> float:
    """Exchange values for those that have waited in the ring, and give the energy of these."""
    done = 0
    while done < count:
        run, cursor = min(count - done, held.size - now.cursor), now.cursor
        for i in range(run):
            here, there = at(start + done + i), at(cursor + i)
            values[here], held[there] = held[there], values[here]
        now.cursor = 0 if cursor + run == held.size else cursor + run
        done += run
    return energy(values, start, count)


@rare
def _mend_x(plan: Any, now: Any, line: Array, live: Array, intact: Array, rows: int) -> float:
    """Replace each missing input by the one before it, and mark the samples that this spoils."""
    inputs, taps, limit, end = plan.inputs, plan.taps, plan.largest**2, now.end
    run, tainted, missing, row, row_end = now.missing_run, now.tainted, False, 0, end + inputs
    for j in range(end, end + rows * inputs):
        if not power(line[at(j)]) <= limit:
            line[at(j)], missing = line[at(j - inputs)], True
        if j + 1 == row_end:
            if missing or run or tainted or now.smudged:
                intact[at(row)] = not (missing or now.smudged)
                now.smudged = taps - 1 if missing else max(now.smudged - 1, 0)
                run = run + 1 if missing else 0
                tainted = taps if run >= 2 else tainted
                live[at(row)] = not (missing or tainted)
                tainted, missing = max(tainted - 1, 0), False
            row, row_end = row + 1, row_end + inputs
    now.missing_run, now.tainted = run, tainted
    return energy(line, end, rows * inputs)


@rare
def _mend_d(plan: Any, d: Array, live: Array, measured: Array, rows: int) -> None:
    limit, blind = plan.largest**2, plan.blind
    flag_whole_rows(measured[:rows], d, plan.outputs, plan.largest)
    for i in range(rows):
        live[at(i)] &= measured[at(i)] | blind
    for j in range(rows * plan.outputs):
        value = d[at(j)]
        d[at(j)] = value if power(value) <= limit else 0


@inlined
def take_samples(
    state: State, scratch: Scratch, x: Array, d: Array, start: int, rows: int
) -> tuple[int, float]:
    """Append x to the line, put d in scratch, and mark the samples that can be learned from.

    Gives their number, and x's energy.
    """
    plan, now, line, live = state.plan[0], state.progress[0], state.line, scratch.live
    history, x_count, d_count = plan.history, rows * plan.inputs, rows * plan.outputs
    if now.end + x_count + SLACK > line.size:
        copy(line, now.end - history, line, ZERO + SLACK, history)
        now.end = SLACK + history

    x_energy = _take(x, start * plan.inputs, line, now.end, x_count)
    if d.size:
        d_energy = _take(d, start * plan.outputs, scratch.d, ZERO, d_count)
    else:
        d_energy = np.nan
        fill(scratch.d, ZERO, d_count, d_energy)
    if plan.holds_d:
        d_energy = _hold_back(now, state.held, scratch.d, ZERO, d_count)
    elif state.held.size:
        x_energy = _hold_back(now, state.held, line, now.end, x_count)

    for row in range(rows):
        live[at(row)] = scratch.measured[at(row)] = scratch.intact[at(row)] = True
    usable, limit = rows, plan.largest**2
    bad_x = now.tainted + now.missing_run + now.smudged > 0 or not x_energy <= limit
    bad_d = not d_energy <= limit
    if bad_x:
        x_energy = _mend_x(plan, now, line, live, scratch.intact, rows)
    if bad_d:
        _mend_d(plan, scratch.d, live, scratch.measured, rows)
    for row in range(rows if bad_x or bad_d else 0):
        usable -= not live[at(row)]
    now.x_energy += x_energy
    now.end += x_count
    return usable, x_energy
