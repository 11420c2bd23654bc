"""A bank of short, real `lms` or `nlms` filters, vectorised across its members.

A group is swept on copies of its state, in the hope that nothing happens: no missing sample, no change of
eps, no work for the guard. Where the sums then bear that out, the member takes the result. Any other member
is as it was, and takes the same samples through the pipeline.
"""

from typing import Any

import numpy as np

from livetaps.kernels import guard, levels, pipeline, regulariser
from livetaps.kernels.bank.in_turn import BankScratch, Signals, must_stop, run_members, state_of
from livetaps.kernels.bank.sweep import (
    CENTRE,
    D_SPREAD,
    D_SUM,
    E_ENERGY,
    E_SUM,
    EPS,
    GAIN,
    KEEP,
    OFFSET,
    UNIT,
    WEIGHTS,
    X_ENERGY,
    sweep,
    width_of,
)
from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.schedules import fill_steps
from livetaps.kernels.simd import lanes
from livetaps.kernels.state import D_CENTRE, ZERO, State, at, fill

LANE = np.dtype([("position", "i8"), ("filled", "i8"), ("calm", "?")], align=True)
"""Where in the schedule the lane's steps begin, how many the tile holds, and whether its sweep may count."""


@inlined
def _is_calm(plan: Any, now: Any) -> bool:
    """Whether the member comes with nothing that the sweep would ignore."""
    return not (now.caution | now.tainted | now.missing_run or (plan.holds_d and now.x_before))


@inlined
def _is_constant(bank: State) -> bool:
    constant: bool = bank.schedule.size == 3 or bank.progress[0].frozen
    return constant


@inlined
def _load_steps(bank: State, scratch: BankScratch, now: Any, lane: int, rows: int) -> None:
    """Members are mostly at one place in the schedule, so a lane's steps serve the next group too."""
    kept, tile, mu = scratch.lanes[at(lane)], scratch.tile, scratch.member.mu
    position, rows = (ZERO, ZERO + 1) if _is_constant(bank) else (now.adapted, rows)
    if kept.position != position or kept.filled < rows:
        kept.position, kept.filled = position, rows
        fill_steps(bank.schedule, position, ZERO + 1, mu[:rows])
        for i in range(rows):
            tile[at((scratch.layout[0].steps + i) * width_of(tile) + lane)] = 0 if now.frozen else mu[at(i)]


@inlined
def _load(bank: State, scratch: BankScratch, d: Array, member: int, lane: int, rows: int) -> None:
    plan, layout, now = bank.plan[0], scratch.layout[0], bank.progress[at(member)]
    m, column, width = at(member), scratch.tile[at(lane) :], width_of(scratch.tile)
    for j in range(layout.taps):
        column[at((WEIGHTS + j) * width)] = bank.learned[m, at(j)]
        column[at((layout.line + j) * width)] = bank.line[m, at(j)]
    lag, cursor = bank.held.shape[1], now.cursor
    for i in range(min(lag, rows)):
        column[at((layout.leaving + i) * width)] = bank.held[m, at(cursor)]
        cursor = 0 if cursor + 1 == lag else cursor + 1
    first_d = column[at(layout.leaving * width)] if plan.holds_d else d[at(lane)]
    column[at(CENTRE * width)] = bank.sums[m, D_CENTRE] if now.measured else first_d
    column[at(OFFSET * width)] = bank.learned[m, at(layout.size - 1)]
    column[at(EPS * width)] = layout.bias + (regulariser.eps_now(plan, now) if plan.follows else plan.eps)
    _load_steps(bank, scratch, now, lane, rows)


@inlined
def _eps_held(
    plan: Any, now: Any, scratch: BankScratch, column: Array, d: Array, stride: int, rows: int
) -> bool:
    """Let the regulariser hear the samples, and take that back if eps changed among them."""
    width, x, wanted = width_of(column), scratch.staged[0], scratch.staged[1]
    x_energy, newest = np.float64(column[at(X_ENERGY * width)]), scratch.layout[0].line + plan.taps
    for i in range(regulariser.first_heard(plan, now, rows, x_energy), rows):
        x[at(i)] = column[at((newest + i) * width)]
    for i in range(rows if now.x_before else 0):
        if d[at(i * stride)] ** 2 > now.d_limit:
            return False
    one, member = ZERO + 1, scratch.member
    block = Block(x, ZERO, one, one, one, 0.0, member.mu[:rows], wanted[:0], wanted, member.measured, now.age)
    before = now.quiet, now.x_level, now.stretch, now.stretch_1, now.stretch_2
    if regulariser.listen(plan, now, block, ZERO, x_energy) == rows:
        return True
    now.quiet, now.x_level, now.stretch, now.stretch_1, now.stretch_2 = before
    return False


@inlined
def _was_uneventful(plan: Any, now: Any, column: Array) -> bool:
    """Each test fails on NaN. They may raise a false alarm, but miss nothing that the pipeline acts on."""
    width, limit = width_of(column), plan.largest**2
    centre, e_energy = column[at(CENTRE * width)], column[at(E_ENERGY * width)]
    uneventful: bool = (
        column[at(X_ENERGY * width)] <= limit
        and 2 * (column[at(D_SPREAD * width)] + centre * centre) <= limit
        and e_energy <= guard.SUSPECT * now.d_level
        and (not plan.follows or e_energy <= regulariser.harmless_energy(now))
    )
    return uneventful


@inlined
def _keep(bank: State, layout: Any, column: Array, entering: Array, member: int, rows: int) -> int:
    """Make the sweep's result the member's own, with the update that is still owed. Gives the news."""
    now, m, width, real = bank.progress[at(member)], at(member), width_of(column), column.dtype.type
    gain, keep = column[at(GAIN * width)], real(1) + column[at(KEEP * width)]
    floor = layout.tiny if layout.leak and not now.frozen else 0.0  # as `lms.flush_leaked`
    for j in range(layout.taps):
        bank.line[m, at(j)] = u = column[at((layout.line + rows + j) * width)]
        w = keep * column[at((WEIGHTS + j) * width)] + gain * u
        bank.learned[m, at(j)] = real(0) if abs(w) < floor else w
    if layout.bias:
        w = keep * column[at(OFFSET * width)] + gain
        bank.learned[m, at(layout.size - 1)] = real(0) if abs(w) < floor else w
    lag = bank.held.shape[1]
    if lag:
        cursor = now.cursor if rows <= lag else (now.cursor + rows) % lag
        for i in range(max(rows - lag, 0), rows):
            bank.held[m, at(cursor)] = entering[at(i * bank.progress.size)]
            cursor = 0 if cursor + 1 == lag else cursor + 1
        now.cursor = cursor

    state = state_of(bank, member, column, layout.size)
    state.sums[D_CENTRE] = column[at(CENTRE * width)]
    d_sum, d_spread = np.float64(column[at(D_SUM * width)]), np.float64(column[at(D_SPREAD * width)])
    e_sum, e_energy = np.float64(column[at(E_SUM * width)]), np.float64(column[at(E_ENERGY * width)])
    levels.add_column(now, state.sums, ZERO + 1, ZERO, rows, (d_sum, d_spread, e_sum, e_energy))
    now.measured += rows
    now.x_energy += column[at(X_ENERGY * width)]
    now.adapted += 0 if now.frozen else rows
    return pipeline.advance(state, rows)


@inlined
def _sweep(bank: State, scratch: BankScratch, signals: Signals, corner: int, count: int, rows: int) -> None:
    """First the samples that leave the delay, and then those that come straight from x and d."""
    plan, layout, tile, members = bank.plan[0], scratch.layout[0], scratch.tile, bank.progress.size
    width, delayed = width_of(tile), min(bank.held.shape[1], rows)
    mu_stride = ZERO if _is_constant(bank) else width
    for start, stop in ((ZERO, delayed), (delayed, rows)):
        here = corner + start * members
        early, stride = (signals.d if plan.holds_d else signals.x)[corner:], members
        if start < delayed:
            early, stride = tile[layout.leaving * width :], width
        x, x_stride, d, d_stride = early, stride, signals.d[here:], members
        if plan.holds_d:
            x, x_stride, d, d_stride = signals.x[here:], members, early, stride
        y, e = signals.y[here:], signals.e[here:]
        sweep(layout, tile, count, start, stop, mu_stride, x, x_stride, d, d_stride, y, e, members)


@kernel
def _try_group(
    bank: State, scratch: BankScratch, signals: Signals, first: int, count: int, start: int, rows: int
) -> int:
    """The samples lie within one period of each member. Those that took them are left marked as calm."""
    plan, layout, tile, members = bank.plan[0], scratch.layout[0], scratch.tile, bank.progress.size
    corner, news = start * members + first, 0
    d, entering = signals.d[corner:], (signals.d if plan.holds_d else signals.x)[corner:]
    fill(tile, ZERO, CENTRE * width_of(tile), 0.0)
    for lane in range(count):
        _load(bank, scratch, d, first + lane, lane, rows)
    _sweep(bank, scratch, signals, corner, count, rows)
    for lane in range(count):
        now, column = bank.progress[at(first + lane)], tile[at(lane) :]
        scratch.lanes[at(lane)].calm = calm = (
            _is_calm(plan, now)
            and _was_uneventful(plan, now, column)
            and (not plan.follows or _eps_held(plan, now, scratch, column, d[at(lane) :], members, rows))
        )
        if calm:
            told = _keep(bank, layout, column, entering[at(lane) :], first + lane, rows)
            scratch.news[at(first + lane)] |= told
            news |= told
    return news


@inlined
def _run_group(
    bank: State, scratch: BankScratch, signals: Signals, first: int, count: int, start: int, most: int
) -> tuple[int, int]:
    """Take samples up to the next end of a member's period. Gives their number, and the news."""
    whole = count - count % (UNIT * lanes(scratch.tile)) if most and signals.d.size else ZERO
    rows, news, lane = most, 0, ZERO
    for member in range(first, first + whole):
        now = bank.progress[at(member)]
        rows = min(rows, now.period_end - now.age)
    if whole:
        news |= _try_group(bank, scratch, signals, first, whole, start, rows)
    while lane < count:
        end, last = lane, min(lane + scratch.layout[0].together, count)
        while end < last and not (end < whole and scratch.lanes[at(end)].calm):
            end += 1
        if end > lane:
            news |= run_members(bank, scratch, signals, first + lane, end - lane, start, rows)
        lane = max(end, lane + 1)
    return rows, news


def process(bank: State, scratch: BankScratch, x: Array, d: Array, y: Array, e: Array) -> int:
    """As `pipeline.process` does for one filter."""
    members, width, signals = bank.progress.size, width_of(scratch.tile), Signals(x, d, y, e)
    samples, most, news = y.size // members, scratch.layout[0].rows, 0
    for lane in range(width):
        scratch.lanes[lane].filled = 0
    for start in range(0, max(samples, 1), most):
        stop = min(start + most, samples)
        for first in range(0, members, width):
            done = start
            while True:
                rows, told = _run_group(
                    bank, scratch, signals, first, min(width, members - first), done, stop - done
                )
                done, news = done + rows, news | told
                if must_stop(bank, news):
                    return news
                if done == stop:
                    break
    return news
