"""From samples as they come to finite regressors and targets: the delay, the line, and missing samples."""

from typing import Any

import numpy as np

from livetaps.kernels.block import SLACK
from livetaps.kernels.jit import Array, inlined, kernel, summing
from livetaps.kernels.state import Scratch, State, at, copy, energy, fill, power


@summing
def _take(source: Array, start: int, target: Array, to: int, count: int) -> float:
    """Copy, and give the energy, which is also the quickest way to learn that all is finite."""
    total = 0.0
    for i in range(count):
        value = source[at(start + i)]
        target[at(to + i)] = value
        total += power(value)
    return total


@kernel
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


@kernel
def _mend_x(plan: Any, now: Any, line: Array, live: Array, rows: int) -> float:
    """Replace each missing input by the one before it, and mark the samples that this spoils."""
    for row in range(rows):
        missing = False
        for j in range(now.end + row * plan.inputs, now.end + (row + 1) * plan.inputs):
            if not power(line[at(j)]) <= plan.largest**2:
                line[at(j)], missing = line[at(j - plan.inputs)], True
        now.missing_run = now.missing_run + 1 if missing else 0
        if now.missing_run >= 2:
            now.tainted = plan.taps
        live[at(row)] = not missing and now.tainted == 0
        now.tainted = max(now.tainted - 1, 0)
    return energy(line, now.end, rows * plan.inputs)


@kernel
def _mend_d(plan: Any, d: Array, live: Array, rows: int) -> None:
    for row in range(rows):
        for j in range(row * plan.outputs, (row + 1) * plan.outputs):
            if not power(d[at(j)]) <= plan.largest**2:
                d[at(j)], live[at(row)] = 0, False


@inlined
def take_samples(state: State, scratch: Scratch, x: Array, d: Array, start: int, rows: int) -> int:
    """Append x to the line and put d in scratch. Marks, and counts, the samples that can be learned from."""
    plan, now, line, live = state.plan[0], state.progress[0], state.line, scratch.live
    history, x_count, d_count = plan.taps * plan.inputs, rows * plan.inputs, rows * plan.outputs
    if now.end + x_count + SLACK > line.size:
        copy(line, now.end - history, line, SLACK, history)
        now.end = SLACK + history

    x_energy = _take(x, start * plan.inputs, line, now.end, x_count)
    if d.size:
        d_energy = _take(d, start * plan.outputs, scratch.d, 0, d_count)
    else:
        d_energy = np.nan
        fill(scratch.d, 0, d_count, d_energy)
    if plan.holds_d:
        d_energy = _hold_back(now, state.held, scratch.d, 0, d_count)
    elif state.held.size:
        x_energy = _hold_back(now, state.held, line, now.end, x_count)

    for row in range(rows):
        live[at(row)] = True
    usable = rows
    if now.tainted or now.missing_run or not x_energy + d_energy <= plan.largest**2:
        x_energy = _mend_x(plan, now, line, live, rows)
        _mend_d(plan, scratch.d, live, rows)
        for row in range(rows):
            usable -= not live[at(row)]
    now.x_energy += x_energy
    now.end += x_count
    return usable
