"""Moves a member's state between its own rows and its lane of a tile.

While a member is seated, its weights, line and sums are those in the tile, and its counts are as they were
when it sat down. It may stay so between calls, so nothing else may read a bank until all its members are up.
"""

from typing import Any

import numpy as np

from livetaps.kernels import guard, levels, pipeline, regulariser
from livetaps.kernels.bank.in_turn import Bank, BankScratch, state_of
from livetaps.kernels.bank.lanes import as_lane, width_of
from livetaps.kernels.bank.sweep import (
    CENTRE,
    D_LIMIT,
    D_SPREAD,
    D_SUM,
    E_ENERGY,
    E_LIMIT,
    E_SUM,
    EPS,
    GAIN,
    LEAK,
    MEASURED,
    OFFSET,
    STRETCH,
    THRESHOLD,
    WEIGHTS,
    X_ENERGY,
    following,
)
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.simd import fma
from livetaps.kernels.state import D_CENTRE, ZERO, at
from livetaps.kernels.state import D_SUM as OWN_D_SUM
from livetaps.kernels.state import E_SUM as OWN_E_SUM

GROUP = np.dtype(
    [
        ("count", "i8"),  # the bank's, or 0 while all its members are up
        ("due", "i8"),  # the count at which a seated member's stretch next ends
        ("oldest", "i8"),  # the place of the oldest tap's row in the line
        ("seated", "i8"),  # a bit for each lane
    ]
)

SEAT = np.dtype(
    [
        ("period_end", "i8"),  # as a count
        ("adapted", "i8"),  # less the period's measurements
        ("stretch_1", "f8"),
        ("stretch_2", "f8"),
        ("notable", "f8"),  # x's energy in a stretch that the regulariser must hear of
        ("room", "f8"),  # e's energy, beyond which the limit on a sample's is no longer safe for a stretch
    ]
)

_LEAST_AGE = 4 * levels.FIRST_PERIOD  # before which d has no level, and every error is suspect


@inlined
def can_sit(plan: Any, now: Any) -> bool:
    """Whether the member comes with nothing that the sweep would ignore."""
    calm: bool = (
        not now.caution | now.tainted | now.missing_run | now.smudged | now.trial
        and now.age >= _LEAST_AGE
        and now.period_end % regulariser.STRETCH == 0
        and now.e_energy <= plan.largest**2
    )
    return calm


@inlined
def top_of(tiles: Array, layout: Any, member: int) -> np.uintp:
    """Where its lane begins. Its value in row r is r · width further on."""
    width = width_of(tiles)
    return at((member & -width) * layout.height + (member & (width - 1)))


@inlined
def real_in(lane: Array, row: int) -> float:
    return np.float64(lane[at(row * width_of(lane))].real)


@inlined
def _put_real(lane: Array, row: int, value: float) -> None:
    lane[at(row * width_of(lane))] = as_lane(lane, value)


@inlined
def stretch_end(seat: Any, count: int) -> int:
    end: int = count + 1 + ((seat.period_end - count - 1) & (regulariser.STRETCH - 1))
    return end


@inlined
def pass_stretch(seat: Any, lane: Array, count: int) -> bool:
    """End the member's stretch, unless more is to be done then. Gives whether it did."""
    stretch = real_in(lane, STRETCH)
    if count == seat.period_end or stretch > seat.notable or real_in(lane, E_ENERGY) > seat.room:
        return False
    seat.stretch_1, seat.stretch_2 = stretch, seat.stretch_1
    _put_real(lane, STRETCH, 0.0)
    return True


@inlined
def _set_limits(plan: Any, now: Any, layout: Any, seat: Any, lane: Array) -> None:
    """They may raise a false alarm, but miss nothing that the pipeline acts on."""
    e_limit = min(guard.SUSPECT * now.d_level, now.trigger if now.trigger else np.inf, layout.loudest)
    seat.notable = seat.room = np.inf
    if plan.follows:
        harmless = regulariser.harmless_energy(now)
        e_limit = min(e_limit, harmless / (2 * regulariser.STRETCH))
        seat.notable = regulariser.notable_energy(plan, now)
        seat.room = now.e_energy + harmless - regulariser.STRETCH * e_limit
    _put_real(lane, E_LIMIT, e_limit)
    _put_real(lane, D_LIMIT, min(layout.loudest, now.d_limit if now.x_before else np.inf))


@kernel
def sit(bank: Bank, layout: Any, member: int) -> None:
    plan, m, width = bank.plan[0], at(member), width_of(bank.tiles)
    now, seat, group = bank.progress[m], bank.seats[m], bank.groups[at(member // width)]
    lane, place = bank.tiles[top_of(bank.tiles, layout, member) :], group.oldest
    for j in range(layout.taps):
        lane[at((WEIGHTS + j) * width)] = bank.learned[m, at(j)]
        lane[at(layout.line * width + place)] = bank.line[m, at(j)]
        place = following(place, (layout.taps + 1) * width, width)
    lane[GAIN * width] = lane[LEAK * width] = 0
    lane[OFFSET * width] = bank.learned[m, at(layout.offset)] if layout.biased else 0
    _put_real(lane, THRESHOLD, bank.learned[m, at(layout.size - 1)].real)
    _put_real(lane, EPS, layout.bias + (regulariser.eps_now(plan, now) if plan.follows else plan.eps))
    _put_real(lane, X_ENERGY, now.x_energy)
    _put_real(lane, STRETCH, now.stretch)
    _put_real(lane, MEASURED, np.float64(now.measured))
    _put_real(lane, D_SPREAD, now.d_spread)
    _put_real(lane, E_ENERGY, now.e_energy)
    lane[CENTRE * width] = bank.sums[m, D_CENTRE]
    lane[D_SUM * width], lane[E_SUM * width] = bank.sums[m, OWN_D_SUM], bank.sums[m, OWN_E_SUM]
    _set_limits(plan, now, layout, seat, lane)
    seat.period_end, seat.adapted = now.count + now.period_end - now.age, now.adapted - now.measured
    seat.stretch_1, seat.stretch_2 = now.stretch_1, now.stretch_2
    due = stretch_end(seat, now.count)
    group.due = min(group.due, due) if group.seated else due
    group.seated |= 1 << (member % width)


@inlined
def _take_weights(bank: Bank, layout: Any, member: int, lane: Array, place: int) -> None:
    """With the update that is still owed."""
    m, width, number = at(member), width_of(lane), lane.dtype.type
    gain, keep = lane[GAIN * width], number(1).real + lane[LEAK * width].real
    floor = layout.tiny if layout.leaks and not bank.progress[m].frozen else 0.0  # as `lms.flush_leaked`
    for j in range(layout.taps):
        bank.line[m, at(j)] = u = lane[at(layout.line * width + place)]
        place = following(place, (layout.taps + 1) * width, width)
        w = fma(gain, u.conjugate(), number(keep * lane[at((WEIGHTS + j) * width)]))
        bank.learned[m, at(j)] = number(0) if abs(w.real) + abs(w.imag) < floor else w
    if layout.biased:
        w = number(keep * lane[OFFSET * width]) + gain
        bank.learned[m, at(layout.offset)] = number(0) if abs(w.real) + abs(w.imag) < floor else w
    if layout.loss and not layout.threshold:
        bank.learned[m, at(layout.size - 1)] = real_in(lane, THRESHOLD)


@kernel
def rise(bank: Bank, scratch: BankScratch, member: int, stretch_ends: Any) -> int:
    """Make the lane's state the member's own, and do what is due at this sample. Gives the news."""
    plan, layout, m, width = bank.plan[0], scratch.layout[0], at(member), width_of(bank.tiles)
    now, seat, group = bank.progress[m], bank.seats[m], bank.groups[at(member // width)]
    lane, state = (
        bank.tiles[top_of(bank.tiles, layout, member) :],
        state_of(bank, member, scratch.line, layout.size),
    )
    group.seated &= ~(1 << (member % width))
    _take_weights(bank, layout, member, lane, group.oldest)

    rows, measured = group.count - now.count, int(real_in(lane, MEASURED))
    learned_from = measured - now.measured
    now.adapted += 0 if now.frozen else learned_from
    now.skipped += rows - learned_from
    now.period_skipped += rows - learned_from
    now.measured, now.x_energy = measured, real_in(lane, X_ENERGY)
    now.d_energy = now.d_spread = now.e_energy = 0.0
    sums, wide = state.sums, state.sums.dtype.type
    sums[D_CENTRE], sums[OWN_D_SUM], sums[OWN_E_SUM] = lane[CENTRE * width], 0, 0
    d_sum, e_sum = wide(lane[D_SUM * width]), wide(lane[E_SUM * width])
    totals = d_sum, real_in(lane, D_SPREAD), e_sum, real_in(lane, E_ENERGY)
    levels.add_column(now, sums, ZERO + 1, ZERO, measured, totals)
    if plan.follows:
        now.stretch, now.stretch_1, now.stretch_2 = real_in(lane, STRETCH), seat.stretch_1, seat.stretch_2
        if stretch_ends:
            regulariser.end_stretch(plan, now)
    scratch.member.log[0].member = member
    news = pipeline.advance(state, scratch.member.log, rows)
    scratch.news[m] |= news
    return news
