"""A bank of short, real `lms` or `nlms` filters, vectorised across its members.

A group is swept on copies of its state, in the hope that nothing happens: no missing sample, no change of
eps, no work for the guard or the detector. Where the sums then bear that out, the member takes the result.
Any other member is as it was, and takes the same samples through the pipeline.
"""

from typing import Any

import numpy as np

from livetaps.kernels import guard, levels, pipeline, plateau, regulariser
from livetaps.kernels.bank.in_turn import PADDING, BankScratch, Signals, must_stop, run_members, state_of
from livetaps.kernels.bank.sweep import (
    CENTRE,
    D_SPREAD,
    D_SUM,
    E_ENERGY,
    E_PEAK,
    E_SUM,
    EPS,
    GAIN,
    KEEP,
    OFFSET,
    UNIT,
    WEIGHTS,
    X_ENERGY,
    Rows,
    following,
    sweep,
    width_of,
)
from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.schedules import fill_steps, is_constant
from livetaps.kernels.simd import lanes
from livetaps.kernels.state import D_CENTRE, ZERO, State, at, fill

NARROW = 64  # members in a group, unless they are in step: each one's period ends the sweep for all
STEPS_STRIDE = NARROW + PADDING
_FEW = 8  # changes of period from one member to the next, in a group that still counts as in step
_STAGED = 8  # lanes whose x is staged at once, since they share cache lines
_RECENT = 3 * regulariser.STRETCH  # samples, which are all that the regulariser mostly needs
_LONG = 32  # samples, from which a wide group gains more by reading memory in order than it loses in cache


@inlined
def _is_calm(plan: Any, now: Any) -> bool:
    """Whether the member comes with nothing that the sweep would ignore."""
    return not (
        now.caution | now.tainted | now.missing_run | now.smudged | now.trial
        or (plan.holds_d and now.x_before)
    )


@inlined
def _share_steps(bank: State, first: int, count: int) -> bool:
    """Whether the members get the same steps."""
    now, apart = bank.progress[at(first)], 0
    for member in range(first, first + (0 if is_constant(bank.schedule) or now.frozen else count)):
        apart += bank.progress[at(member)].adapted != now.adapted
    return not apart


@inlined
def _in_step(bank: State, first: int, count: int) -> bool:
    """Whether so few members have periods of their own, after a reset, that a sweep of all would be long."""
    period, apart = bank.plan[0].period, 0
    for member in range(first + 1, first + count):
        apart += (bank.progress[at(member)].age - bank.progress[at(member - 1)].age) & (period - 1) != 0
    return apart <= _FEW and _share_steps(bank, first, count)


@inlined
def _steps(bank: State, scratch: BankScratch, first: int, count: int, rows: int) -> Rows:
    mu, shared = scratch.member.mu[:rows], _share_steps(bank, first, count)
    for lane in range(1 if shared else count):
        fill_steps(bank.schedule, bank.progress[at(first + lane)].adapted, ZERO + 1, ZERO, mu)
        for i in range(0 if shared else rows):
            scratch.steps[at(i * STEPS_STRIDE + lane)] = mu[at(i)]
    if bank.progress[0].frozen:
        fill(mu, ZERO, rows, 0.0)
    return Rows(mu, ZERO + 1) if shared else Rows(scratch.steps, ZERO + STEPS_STRIDE)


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
        cursor = following(cursor, lag, ZERO + 1)
    first_d = column[at(layout.leaving * width)] if plan.holds_d else d[at(lane)]
    column[at(CENTRE * width)] = bank.sums[m, D_CENTRE] if now.measured else first_d
    column[at(OFFSET * width)] = bank.learned[m, at(layout.size - 1)]
    column[at(EPS * width)] = layout.bias + (regulariser.eps_now(plan, now) if plan.follows else plan.eps)


@kernel
def _stage_x(
    bank: State, scratch: BankScratch, x: Array, first: int, count: int, start: int, stop: int
) -> None:
    """Lay these lanes' x end to end for the regulariser, as it was after any delay."""
    layout, width, staged = scratch.layout[0], width_of(scratch.tile), scratch.staged[0]
    lag, stride = 0 if bank.plan[0].holds_d else bank.held.shape[1], layout.rows + PADDING
    for i in range(start, stop):
        row = scratch.tile[(layout.leaving + i) * width :] if i < lag else x[(i - lag) * bank.progress.size :]
        for lane in range(count):
            staged[at((first % _STAGED + lane) * stride + i)] = row[at(first + lane)]


@inlined
def _eps_held(
    bank: State, now: Any, scratch: BankScratch, given: Array, d: Array, lane: int, rows: int
) -> bool:
    """Let the regulariser hear the samples, and take that back if eps changed among them."""
    plan, stride, wanted = bank.plan[0], bank.progress.size, scratch.staged[1]
    x = scratch.staged[0][at(lane % _STAGED * (scratch.layout[0].rows + PADDING)) :]
    x_energy = np.float64(scratch.tile[at(X_ENERGY * width_of(scratch.tile) + lane)])
    heard = regulariser.first_heard(plan, now, rows, x_energy)
    if heard < rows - _RECENT:
        _stage_x(bank, scratch, given, lane, ZERO + 1, heard, rows - _RECENT)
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
        and not 0 < now.trigger < column[at(E_PEAK * width)]
        and (not plan.follows or e_energy <= regulariser.harmless_energy(now))
    )
    return uneventful


@inlined
def _keep(
    bank: State, scratch: BankScratch, column: Array, entering: Array, member: int, rows: int, oldest: int
) -> int:
    """Make the sweep's result the member's own, with the update that is still owed. Gives the news."""
    now, m, width, real = bank.progress[at(member)], at(member), width_of(column), column.dtype.type
    layout, log = scratch.layout[0], scratch.member.log
    gain, keep = column[at(GAIN * width)], real(1) + column[at(KEEP * width)]
    floor = layout.tiny if layout.leak and not now.frozen else 0.0  # as `lms.flush_leaked`
    row = oldest
    for j in range(layout.taps):
        bank.line[m, at(j)] = u = column[at((layout.line + row) * width)]
        row = following(row, layout.taps + 1, ZERO + 1)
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
            cursor = following(cursor, lag, ZERO + 1)
        now.cursor = cursor

    state = state_of(bank, member, column, layout.size)
    state.sums[D_CENTRE] = column[at(CENTRE * width)]
    d_sum, d_spread = np.float64(column[at(D_SUM * width)]), np.float64(column[at(D_SPREAD * width)])
    e_sum, e_energy = np.float64(column[at(E_SUM * width)]), np.float64(column[at(E_ENERGY * width)])
    levels.add_column(now, state.sums, ZERO + 1, ZERO, rows, (d_sum, d_spread, e_sum, e_energy))
    now.measured += rows
    now.x_energy += column[at(X_ENERGY * width)]
    now.adapted += 0 if now.frozen else rows
    log[0].member = member
    return pipeline.advance(state, log, rows)


@inlined
def _sweep(
    bank: State, scratch: BankScratch, signals: Signals, steps: Rows, corner: int, count: int, rows: int
) -> None:
    """First the samples that leave the delay, and then those that come straight from x and d."""
    plan, layout, tile, members = bank.plan[0], scratch.layout[0], scratch.tile, bank.progress.size
    width, delayed = width_of(tile), min(bank.held.shape[1], rows)
    for start, stop in ((ZERO, delayed), (delayed, rows)):
        here = corner + start * members
        early = Rows((signals.d if plan.holds_d else signals.x)[corner:], members)
        if start < delayed:
            early = Rows(tile[layout.leaving * width :], width)
        x = Rows(signals.x[here:], members) if plan.holds_d else early
        d = early if plan.holds_d else Rows(signals.d[here:], members)
        mu, e = Rows(steps.values[start * steps.stride :], steps.stride), Rows(signals.e[here:], members)
        sweep(layout, tile, count, start, stop - start, mu, x, d, signals.y[here:], e)


@kernel
def _try_group(
    bank: State, scratch: BankScratch, signals: Signals, first: int, count: int, start: int, rows: int
) -> int:
    """The samples lie within one period of each member. Those that took them are left marked as calm."""
    plan, layout, tile, members = bank.plan[0], scratch.layout[0], scratch.tile, bank.progress.size
    corner, news = start * members + first, 0
    x, d, oldest = signals.x[corner:], signals.d[corner:], rows % (layout.taps + 1)
    for row in range(CENTRE):
        fill(tile, row * width_of(tile), count, 0.0)
    for lane in range(count):
        _load(bank, scratch, d, first + lane, lane, rows)
    _sweep(bank, scratch, signals, _steps(bank, scratch, first, count, rows), corner, count, rows)
    for lane in range(count):
        if plan.follows and lane % _STAGED == 0:
            _stage_x(bank, scratch, x, lane, ZERO + _STAGED, max(rows - _RECENT, 0), rows)
        now, column, own_x, own_d = (
            bank.progress[at(first + lane)],
            tile[at(lane) :],
            x[at(lane) :],
            d[at(lane) :],
        )
        scratch.calm[at(lane)] = calm = (
            _is_calm(plan, now)
            and _was_uneventful(plan, now, column)
            and (not plan.follows or _eps_held(bank, now, scratch, x, own_d, lane, rows))
        )
        if calm:
            told = _keep(bank, scratch, column, own_d if plan.holds_d else own_x, first + lane, rows, oldest)
            scratch.news[at(first + lane)] |= told
            news |= told
    return news


@inlined
def _run_group(
    bank: State, scratch: BankScratch, signals: Signals, first: int, count: int, start: int, most: int
) -> tuple[int, int]:
    """Take samples up to the next end of a member's period. Gives their number, and the news."""
    sweeps = most and signals.d.size and not plateau.is_watching(bank.schedule)
    whole = count - count % (UNIT * lanes(scratch.tile)) if sweeps else ZERO
    if whole > NARROW and not _share_steps(bank, first, whole):  # some have just missed samples
        whole = ZERO + NARROW
    rows, news, lane = most, 0, ZERO
    for member in range(first, first + whole):
        now = bank.progress[at(member)]
        rows = min(rows, now.period_end - now.age)
    if whole:
        news |= _try_group(bank, scratch, signals, first, whole, start, rows)
    while lane < count:
        end, last = lane, min(lane + scratch.layout[0].together, count)
        while end < last and not (end < whole and scratch.calm[at(end)]):
            end += 1
        if end > lane:
            news |= run_members(bank, scratch, signals, first + lane, end - lane, start, rows)
        lane = max(end, lane + 1)
    return rows, news


def process(bank: State, scratch: BankScratch, x: Array, d: Array, y: Array, e: Array) -> int:
    """As `pipeline.process` does for one filter."""
    members, signals = bank.progress.size, Signals(x, d, y, e)
    samples, most, news = y.size // members, scratch.layout[0].rows, 0
    for start in range(0, max(samples, 1), most):
        stop, first = min(start + most, samples), ZERO
        while first < members:
            count, done = min(scratch.calm.size, members - first), start
            if stop - start < _LONG or not _in_step(bank, first, count):
                count = min(count, NARROW)
            while True:
                rows, told = _run_group(bank, scratch, signals, first, count, done, stop - done)
                done, news = done + rows, news | told
                if must_stop(bank, news):
                    return news
                if done == stop:
                    break
            first += count
    return news
