"""A bank of `lms` or `nlms` filters, vectorised across its members.

Members take seats in the tiles that `sweep` works in. One rises at a sample that needs more than the update:
a missing x, or work for the guard, the detector or the regulariser. It then goes through the pipeline, until
a run of samples begins with it calm. The delay is applied before either, so neither knows of it.
"""

from typing import Any

import numpy as np

from livetaps.kernels import plateau, regulariser
from livetaps.kernels.bank import seats
from livetaps.kernels.bank.in_turn import Bank, BankScratch, Signals, must_stop, run_all, run_member, state_of
from livetaps.kernels.bank.lanes import UNIT, as_lane, everywhere, width_of
from livetaps.kernels.bank.sweep import MEASURED, Columns, following, sweep
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.schedules import fill_steps, is_constant
from livetaps.kernels.simd import load, store
from livetaps.kernels.state import ZERO, State, at

# The rows of `places`: the sample of this run at which a lane's member rose, and the update that its column
# of steps begins with.
_ROSE, _FIRST_STEP = range(2)
_NO_STEPS = np.iinfo(np.intp).min


@inlined
def _copy_rows(
    source: Array, start: int, stride: int, target: Array, to: int, step: int, rows: int, count: int
) -> None:
    if count == width_of(source):
        for i in range(rows):
            store(target, to + i * step, load(source, start + i * stride, UNIT))
    else:
        for lane in range(count):
            for i in range(rows):
                target[at(to + i * step + lane)] = source[at(start + i * stride + lane)]


@inlined
def _staged(bank: Bank, scratch: BankScratch, given: Columns, first: int, count: int, rows: int) -> Columns:
    """The samples in whole vectors, as they leave the delay."""
    width, room, lag = width_of(given.x), scratch.columns, bank.held.shape[1]
    samples = Columns(room[0], room[1], room[2], room[3], ZERO, width)
    _copy_rows(given.x, given.first, given.stride, samples.x, ZERO, width, rows, count)
    _copy_rows(given.d, given.first, given.stride, samples.d, ZERO, width, rows, count)
    values, cursor = samples.d if bank.plan[0].holds_d else samples.x, bank.progress[0].cursor
    for i in range(rows if lag else 0):
        for lane in range(count):
            here, there = at(i * width + lane), (at(first + lane), at(cursor))
            values[here], bank.held[there] = bank.held[there], values[here]
        cursor = following(cursor, lag, ZERO + 1)
    return samples


@inlined
def _schedule(bank: Bank, scratch: BankScratch, first: int, seated: int, done: int, rows: int) -> None:
    """Fill the lanes' steps. Mostly they are still there from the group before."""
    width, mu = width_of(scratch.steps), scratch.member.mu
    for lane in range(width):
        if seated >> lane & 1:
            own = bank.tiles[seats.top_of(bank.tiles, scratch.layout[0], first + lane) :]
            update = bank.seats[at(first + lane)].adapted + int(seats.real_in(own, MEASURED)) - done
            if update != scratch.places[_FIRST_STEP, at(lane)]:
                scratch.places[_FIRST_STEP, at(lane)], start = update, max(-update, 0)
                fill_steps(bank.schedule, update + start, ZERO + 1, ZERO, mu[start:rows])
                for i in range(start, rows):
                    scratch.steps[at(i * width + lane)] = as_lane(scratch.steps, mu[at(i)])


@inlined
def _end_stretches(bank: Bank, scratch: BankScratch, group: Any, first: int, done: int) -> int:
    layout, count, news = scratch.layout[0], group.count, 0
    due = count + regulariser.STRETCH
    for lane in range(width_of(bank.tiles)):
        if group.seated >> lane & 1:
            member = first + lane
            seat, own = bank.seats[at(member)], bank.tiles[seats.top_of(bank.tiles, layout, member) :]
            end = seats.stretch_end(seat, count - 1)
            if end > count:
                due = min(due, end)
            elif not seats.pass_stretch(seat, own, count):
                news |= seats.rise(bank, scratch, member, np.True_)
                scratch.places[_ROSE, at(lane)] = done
                if seats.can_sit(bank.plan[0], bank.progress[at(member)]):
                    seats.sit(bank, layout, member)
    group.due = due
    return news


@kernel
def _run_alone(bank: Bank, scratch: BankScratch, samples: Columns, member: int, start: int, stop: int) -> int:
    rows, place = stop - start, samples.first + start * samples.stride + member % width_of(samples.x)
    room = scratch.staged
    own = Signals(room[0][:rows], room[1][:rows], room[2][:rows], room[3][:rows])
    for i in range(rows):
        j = at(place + i * samples.stride)
        own.x[at(i)], own.d[at(i)] = samples.x[j], samples.d[j]
    whole = state_of(bank, member, scratch.line, scratch.layout[0].size)
    state = State(scratch.plan, *whole[1:4], whole.held[:0], *whole[5:])
    news = run_member(bank, scratch, member, state, own)
    for i in range(rows):
        j = at(place + i * samples.stride)
        samples.y[j], samples.e[j] = own.y[at(i)], own.e[at(i)]
    return news


@inlined
def _run_group(
    bank: Bank, scratch: BankScratch, samples: Columns, first: int, count: int, rows: int, varied: bool
) -> int:
    layout, group, rose = (
        scratch.layout[0],
        bank.groups[at(first // width_of(bank.tiles))],
        scratch.places[_ROSE],
    )
    everyone, start, done, news = (1 << count) - 1, group.count, ZERO, 0
    for lane in range(count if group.seated != everyone else 0):
        rose[at(lane)] = 0
        if not group.seated >> lane & 1 and seats.can_sit(bank.plan[0], bank.progress[at(first + lane)]):
            seats.sit(bank, layout, first + lane)
    while done < rows and group.seated:
        if varied:
            _schedule(bank, scratch, first, group.seated, done, rows)
        stop, base = min(rows, group.due - start), first * layout.height
        done, alarms = sweep(layout, bank.tiles, base, group, samples, scratch.steps, varied, done, stop)
        group.count = start + done
        for lane in range(count if alarms else 0):
            if alarms >> lane & 1:
                news |= seats.rise(bank, scratch, first + lane, np.False_)
                rose[at(lane)] = done
        if group.count == group.due:
            news |= _end_stretches(bank, scratch, group, first, done)
    group.count = start + rows
    for lane in range(count if group.seated != everyone else 0):
        if not group.seated >> lane & 1 and rose[at(lane)] < rows:
            news |= _run_alone(bank, scratch, samples, first + lane, rose[at(lane)], rows)
    return news


@inlined
def _run(bank: Bank, scratch: BankScratch, signals: Signals, start: int, rows: int) -> int:
    """These samples for each group in turn."""
    members, width, lag, news = bank.progress.size, width_of(bank.tiles), bank.held.shape[1], 0
    frozen = bank.progress[0].frozen
    varied = not (frozen or is_constant(bank.schedule))
    fill_steps(bank.schedule, ZERO, ZERO + 1, ZERO, scratch.member.mu[:1])
    for i in range(rows):
        store(scratch.steps, i * width, everywhere(scratch.steps, 0.0 if frozen else scratch.member.mu[0]))
    for lane in range(width):
        scratch.places[_FIRST_STEP, at(lane)] = _NO_STEPS
    for first in range(0, members, width):
        count = min(width, members - first)
        samples = given = Columns(
            signals.x, signals.d, signals.y, signals.e, start * members + first, members
        )
        if lag or count < width:
            samples = _staged(bank, scratch, given, first, count, rows)
        news |= _run_group(bank, scratch, samples, first, count, rows, varied)
        if lag or count < width:
            _copy_rows(samples.y, ZERO, width, given.y, given.first, members, rows, count)
            _copy_rows(samples.e, ZERO, width, given.e, given.first, members, rows, count)
    if lag:
        bank.progress[0].cursor = (bank.progress[0].cursor + rows) % lag
    return news


@kernel
def _settle(bank: Bank, scratch: BankScratch) -> None:
    width = width_of(bank.tiles)
    for member in range(bank.progress.size):
        if bank.groups[at(member // width)].seated >> (member % width) & 1:
            seats.rise(bank, scratch, member, np.False_)
        bank.progress[at(member)].cursor = bank.progress[0].cursor
    for group in range(bank.groups.size):
        bank.groups[at(group)].count = 0


def process(bank: Bank, scratch: BankScratch, x: Array, d: Array, y: Array, e: Array) -> int:
    """As `pipeline.process` does for one filter. But given no samples, a bank that is unsettled only settles.

    Then all its members are up.
    """
    signals, settled = Signals(x, d, y, e), not bank.groups[0].count
    if not d.size or plateau.is_watching(bank.schedule):
        if not settled:
            _settle(bank, scratch)
        return run_all(bank, scratch, signals) if settled or y.size else 0
    for group in range(bank.groups.size if settled else 0):
        bank.groups[at(group)].count = bank.progress[0].count
    samples, most, news = y.size // bank.progress.size, scratch.layout[0].run, 0
    for start in range(0, samples, most):
        news |= _run(bank, scratch, signals, start, min(most, samples - start))
        if must_stop(bank, news):
            break
    return news
