"""The joiner's loop. It takes one row at a time, so how the rows were cut into calls changes nothing.

Each source's samples are held in order of time. A point of the grid goes through early only if no sample
that is still on its way could fall between its two neighbours; otherwise it waits. So all orders of arrival
within the wait give the same values.
"""

import math

import numpy as np

from livetaps.joining.rows import BOOT, DRAIN, FOLLOWS, INDEX, MORE, RESTART, SOURCE, TIME, VALUES
from livetaps.kernels.jit import Array, kernel

# Of the grid. Point k is at ORIGIN + k / rate, and NEXT is the first that has not gone through. Points up to
# HORIZON wait no longer. PARTIAL: the last row had MORE. DISORDER: a sample has been overtaken.
# GIVEN counts the points of this grid and of those before.
ORIGIN, NEXT, NEWEST, HORIZON, PARTIAL, DISORDER, GIVEN = range(7)
# Of a source. Its samples are rows up to END, and HEAD is the next point's left neighbour, if it has one.
# LEAST and WIDEST are among the SEEN spacings on arrival. USUAL follows those that the grid has passed.
HEAD, END, LEAST, WIDEST, SEEN, USUAL, LATE, REPEATED, MISSING = range(9)
RATE, WAIT, HOLE, PATIENT, CLASSES = range(5)  # of the rules

REMEMBERED = 128  # passed samples of a source by which a repeat is told from a late one
_CLOSE = 1.75  # times the least spacing: too short to hide another sample
_BRIDGED = 4.5  # times the usual spacing: a hole of three lost samples
_ENOUGH = 16  # spacings that show a source's pace, however uneven


def new_grid() -> Array:
    return np.array([np.nan, 0, -np.inf, -np.inf, 0, 0, 0])


def advance(
    rows: Array, held: Array, sources: Array, grid: Array, rules: Array, out: Array, given: int, before: Array
) -> tuple[int, int, bool]:
    """The rows taken, the points now in `out`, and whether `held` needs more room.

    It also stops when `out` is full, and before another grid. `before` gets GIVEN as each row found it.
    """
    taken = 0
    while True:
        if not grid[PARTIAL] and (not math.isnan(grid[ORIGIN]) or _begin(held, sources, grid, rules)):
            while given < len(out) and _give(held, sources, grid, rules, out, given):
                given += 1
        if given == len(out) or taken == len(rows):
            return taken, given, False
        if rows[taken, SOURCE] == DRAIN:
            grid[HORIZON] = grid[NEWEST]
        elif rows[taken, SOURCE] == RESTART:
            if given:
                return taken, given, False
            grid[ORIGIN], grid[NEXT], grid[NEWEST], grid[HORIZON] = np.nan, 0, -np.inf, -np.inf
            for source in range(len(sources)):
                sources[source, HEAD] = sources[source, END] = 0
        elif sources[int(rows[taken, SOURCE]), END] == held.shape[1]:
            return taken, given, True
        else:
            _hold(rows, taken, held, sources, grid, rules)
            grid[PARTIAL], grid[NEWEST] = rows[taken, MORE], max(grid[NEWEST], rows[taken, TIME])
            grid[HORIZON] = max(grid[HORIZON], grid[NEWEST] - rules[WAIT])
        before[taken] = grid[GIVEN]
        taken += 1


@kernel
def _rounding(time: float, rate: float) -> float:
    """Times that differ by no more are the same."""
    return min(0.25 / rate, max(1e-6 / rate, 5e-16 * abs(time)))


@kernel
def _begin(held: Array, sources: Array, grid: Array, rules: Array) -> bool:
    """Lay the grid: through the sources' first samples if they agree, else on multiples of 1 / rate."""
    first, rate = np.inf, rules[RATE]
    for source in range(len(sources)):
        if sources[source, END]:
            first = min(first, held[source, 0, TIME])
    if first == np.inf:
        return False
    slack = _rounding(first, rate)
    in_phase = together = shown = from_zero = True
    several = False
    for source in range(len(sources)):
        end, after, index = sources[source, END], held[source, 0, TIME] - first, held[source, 0, INDEX]
        if end and abs(after - np.rint(after * rate) / rate) > slack:
            in_phase = False
        if not end or index < 0 or index % BOOT:
            from_zero = False
        if not end or index >= 0:
            together = shown = False
        if after > slack:
            together = False
        several |= end > 1
        if end < (2 if held[source, 1, INDEX] == FOLLOWS else 3):
            shown = False
    # With no sign that an earlier sample is on its way, the start need not wait.
    early = from_zero or (((together and several) or shown) and not grid[DISORDER])
    if first > grid[HORIZON] + slack and (rules[PATIENT] or not early):
        return False
    grid[ORIGIN] = first if in_phase else np.ceil((first - slack) * rate) / rate
    return True


@kernel
def _hold(rows: Array, row: int, held: Array, sources: Array, grid: Array, rules: Array) -> None:
    source, time, rate = int(rows[row, SOURCE]), rows[row, TIME], rules[RATE]
    head, end, slack = int(sources[source, HEAD]), int(sources[source, END]), _rounding(time, rate)
    place, oldest = end, max(0, head - REMEMBERED)
    while place > oldest and held[source, place - 1, TIME] > time:
        place -= 1
    late = grid[NEXT] > 0 and time <= grid[ORIGIN] + (grid[NEXT] - 1) / rate + slack
    if place > oldest and held[source, place - 1, TIME] == time:
        same = True
        for column in range(VALUES, rows.shape[1]):
            old, new = held[source, place - 1, column], rows[row, column]
            same &= old == new or (math.isnan(old) and math.isnan(new))
        sources[source, LATE if late and not same else REPEATED] += 1
        return
    if late:
        sources[source, LATE] += 1
        if end and place <= head and held[source, head, TIME] <= grid[ORIGIN] + grid[NEXT] / rate:
            return  # or else it is still the best left neighbour of the next point
    if place < end:
        grid[DISORDER] = 1
        _note_spacing(sources, source, held[source, place, TIME] - time)
    if place:
        _note_spacing(sources, source, time - held[source, place - 1, TIME])

    # Of three samples between two points, the middle one is nobody's neighbour. That bounds what is held.
    if place > head + 1 and _between_points(held[source, place - 2, TIME], time, grid, rate):
        if place < end and _between_points(time, held[source, place, TIME], grid, rate):
            return
        place -= 1
    elif head < place < end and _between_points(
        held[source, place - 1, TIME], held[source, place, TIME], grid, rate
    ):
        return
    elif place + 1 >= end or not _between_points(time, held[source, place + 1, TIME], grid, rate):
        for later in range(end, place, -1):
            for column in range(rows.shape[1]):
                held[source, later, column] = held[source, later - 1, column]
        sources[source, END] += 1
    for column in range(rows.shape[1]):
        held[source, place, column] = rows[row, column]


@kernel
def _between_points(early: float, late: float, grid: Array, rate: float) -> bool:
    """Whether no point of the grid lies at or between the two times. False until the grid is laid."""
    slack = _rounding(late, rate)
    return bool(np.ceil((early - slack - grid[ORIGIN]) * rate) > (late + slack - grid[ORIGIN]) * rate)


@kernel
def _note_spacing(sources: Array, source: int, spacing: float) -> None:
    least = sources[source, LEAST] if sources[source, SEEN] else spacing
    sources[source, LEAST], sources[source, WIDEST] = (
        min(least, spacing),
        max(sources[source, WIDEST], spacing),
    )
    sources[source, SEEN] += 1


@kernel
def _is_settled(held: Array, sources: Array, source: int, time: float, rate: float) -> bool:
    """Whether the source has reached the time, with nothing to come that would be a better neighbour."""
    head, end, slack = int(sources[source, HEAD]), int(sources[source, END]), _rounding(time, rate)
    if not end:
        return False
    left, index = held[source, head, TIME], held[source, head, INDEX]
    if abs(left - time) <= slack:
        return True
    if left > time:  # the source began later
        return bool(index % BOOT == 0 if index >= 0 else left - time < 1 / rate)
    if head + 1 == end:
        return False
    following, least, seen = held[source, head + 1, INDEX], sources[source, LEAST], sources[source, SEEN]
    if following == FOLLOWS or min(index, following) >= 0:
        return bool(following in (FOLLOWS, index + 1))
    if seen < _ENOUGH and (seen < 2 or sources[source, WIDEST] > 1.25 * least):
        least = min(least, 1 / rate)
    return bool(held[source, head + 1, TIME] - left < _CLOSE * least)


@kernel
def _give(held: Array, sources: Array, grid: Array, rules: Array, out: Array, row: int) -> bool:
    """The next point, if it may go through."""
    rate = rules[RATE]
    time = grid[ORIGIN] + grid[NEXT] / rate
    slack = _rounding(time, rate)
    if time > grid[HORIZON] + slack:
        if rules[PATIENT]:
            return False
        for source in range(len(sources)):
            # HEAD moves only as a point goes through, so that USUAL sees the same spacings in any order.
            head = sources[source, HEAD]
            sources[source, HEAD] = _left_of(held, sources, source, time + slack)
            settled = _is_settled(held, sources, source, time, rate)
            sources[source, HEAD] = head
            if not settled:
                return False
    for source in range(len(sources)):
        head, usual = _left_of(held, sources, source, time + slack), sources[source, USUAL]
        if head > sources[source, HEAD]:
            passed = int(sources[source, HEAD])
            spacing = max(held[source, passed + 1, TIME] - held[source, passed, TIME], 1 / rate)
            usual = usual + (min(spacing, _BRIDGED * usual) - usual) / 8 if usual else spacing
        sources[source, HEAD], sources[source, USUAL] = head, usual
        left, end = held[source, head, TIME], sources[source, END]
        span = held[source, head + 1, TIME] - left if head + 1 < end else np.inf
        if end and abs(left - time) <= slack:
            share = 0.0
        elif left < time and span < (rules[HOLE] + slack if rules[HOLE] else _BRIDGED * usual or np.inf):
            share = (time - left) / span
            if rules[CLASSES] and source == len(sources) - 1:  # there is no class between two
                share = np.rint(share)
        else:
            share = np.nan
            sources[source, MISSING] += 1
        for column in range(out.shape[2]):
            value = held[source, head, VALUES + column]
            if math.isnan(share):
                value = np.nan
            elif share:
                value += share * (held[source, head + 1, VALUES + column] - value)
            out[row, source, column] = value
    grid[NEXT] += 1
    grid[GIVEN] += 1
    return True


@kernel
def _left_of(held: Array, sources: Array, source: int, time: float) -> int:
    head = int(sources[source, HEAD])
    while head + 1 < sources[source, END] and held[source, head + 1, TIME] <= time:
        head += 1
    return head
