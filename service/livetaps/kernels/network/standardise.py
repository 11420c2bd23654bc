"""Running statistics that put a network's inputs and targets into standard units.

Each column of x and d has a mean and a variance. They are revised at intervals, from earlier samples
only, so that a sample costs just two sums. Three things keep them sound on raw data:

- A value counts as no further from the mean than the column's reach, a few times the furthest so far. A
  lone spike is therefore harmless, while a level that lasts or recurs is reached in a few samples.
- The first reach is the least of the column's first three changes, of which a spike can make only two.
  Until then the column is opening: its scale is 0, and its mean is its last value.
- Standard values are clipped, and one that is clipped brings the next revision forward.
"""

import math
from typing import Any

import numpy as np

from livetaps.kernels.block import Block
from livetaps.kernels.elementary import Lanes, formula, where
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.simd import fma, lanes, load, store, total, zeros

MEMORY = 65536  # samples. Up to here all count alike; from then on the old ones fade
INTERVAL = 128  # the most samples between revisions
CLIP = 10.0  # standard deviations
GROWTH = 4.0  # the reach, as a multiple of the furthest deviation
OPENING = 3  # changes
FULL_POWER = 32.0  # a regressor with more power than this has its gradient scaled down by the excess

# The state is these two numbers, and then a row for each field, with a place for each column.
FRESH, WAIT, HEADER = range(3)  # samples since the last revision, and between it and the next
(
    MEAN,
    VARIANCE,
    COUNT,  # samples behind them, which is 0 while the column is opening
    REACH,
    USUAL,  # a smaller deviation neither extends the reach nor is clipped
    SUM,  # of the deviations since the last revision
    SQUARES,
    CHANGES,  # so far in the opening
    ANCHOR,  # the value after the least of them
    CENTRE,  # a standard value is (value − centre) / scale
    SCALE,
    GAIN,  # 1 / scale, or 0
    FIELDS,
) = range(13)

SETUP = [
    ("inputs", np.intp),
    ("columns", np.intp),  # how many have statistics: those of x, then those of d
    ("centred", np.intp),  # how many of them have their mean removed, and are not just scaled
    ("statistics", np.intp),  # where the state starts in `learned`
    ("centres", np.intp),  # where in `work` each element of the regressor has its centre,
    ("gains", np.intp),  # and 1 / its scale
    ("clip", np.float64),
    ("tiny", np.float64),  # just above the denormals. A smaller variance is silence
]


@formula
def _clipped(value: Lanes, limit: Lanes) -> Lanes:
    return value.at_most(limit).at_least(-limit)


@formula
def _beyond(deviation: Lanes, usual: Lanes) -> Lanes:
    return where(deviation.call("fabs") < usual, deviation.like(0), 1)


@inlined
def _place(net: Any, field: int, c: int) -> int:
    """Where in `learned` column c has this field."""
    return int(net.statistics + HEADER + field * net.columns + c)


@inlined
def _fields(net: Any, c: int) -> slice:
    """Where it has them all."""
    return slice(_place(net, 0, c), None, net.columns)


@inlined
def standard_regressor(net: Any, work: Array, to: int, block: Block, i: int) -> float:
    """Write regressor i to work[to:] in standard units, padded with zeros, and return its power."""
    start, centres, gains, limit = block.first + i * block.hop, net.centres, net.gains, net.clip
    squares = zeros(work, 1)
    for j in range(0, block.width, lanes(work)):
        deviation = load(block.line, start + j, 1) - load(work, centres + j, 1)
        value = _clipped(deviation * load(work, gains + j, 1), limit)
        store(work, to + j, value)
        squares = fma(value, value, squares)
    return float(total(squares))


@inlined
def can_slide(net: Any, work: Array, block: Block) -> bool:
    """Whether, until the next revision, each standard regressor is the last one moved along by a sample."""
    if block.hop != net.inputs or block.width < lanes(work) * net.inputs:  # with few taps it gains nothing
        return False
    oldest, newest, same = net.gains, net.gains + block.width - net.inputs, True
    for c in range(net.inputs):
        same &= work[np.uintp(oldest + c)] == work[np.uintp(newest + c)]
    return same


@inlined
def slide(net: Any, work: Array, row: int, block: Block, i: int) -> float:
    """Append sample i to standard regressor i − 1, at work[row:], and return the change in power."""
    newest, change = block.first + i * block.hop + block.width - net.inputs, 0.0
    for c in range(net.inputs):
        deviation = block.line[np.uintp(newest + c)] - work[np.uintp(net.centres + c)]
        entering = min(max(deviation * work[np.uintp(net.gains + c)], -net.clip), net.clip)
        work[np.uintp(row + block.width + c)], leaving = entering, work[np.uintp(row + c)]
        change += entering * entering - leaving * leaving
    return change


@inlined
def gradient_weight(net: Any, power: float) -> float:
    """A safe step falls with the regressor's power, so this lets one mu serve any taps, and bursts too."""
    return FULL_POWER / power if net.columns and power > FULL_POWER else 1.0


@inlined
def standard_target(net: Any, learned: Array, output: int, d: float) -> tuple[float, float, float]:
    """d in standard units, and the centre and scale that lead back from them."""
    if net.columns <= net.inputs:
        return d, 0.0, 1.0
    c = net.inputs + output
    centre, scale = learned[np.uintp(_place(net, CENTRE, c))], learned[np.uintp(_place(net, SCALE, c))]
    return min(max((d - centre) * learned[np.uintp(_place(net, GAIN, c))], -CLIP), CLIP), centre, scale


@inlined
def _observe_usual(net: Any, learned: Array, line: Array, newest: int, rows: tuple[int, ...]) -> int:
    """Take whole registers of x's columns, up to one with an unusual value. It returns the next column."""
    means, usual, sums, squares = rows
    c, inputs = 0, net.inputs
    while c + lanes(line) <= inputs:
        deviation = load(line, newest + c, 1) - load(learned, means + c, 1)
        if total(_beyond(deviation, load(learned, usual + c, 1))):
            break
        store(learned, sums + c, load(learned, sums + c, 1) + deviation)
        store(learned, squares + c, fma(deviation, deviation, load(learned, squares + c, 1)))
        c += lanes(line)
    return c


@inlined
def observe(net: Any, learned: Array, work: Array, block: Block, i: int) -> bool:
    """Let sample i move the statistics, and return whether they were revised."""
    state = net.statistics
    newest, fresh = (
        block.first + i * block.hop + block.width - net.inputs,
        learned[np.uintp(state + FRESH)] + 1,
    )
    learned[np.uintp(state + FRESH)], due = fresh, fresh >= learned[np.uintp(state + WAIT)]
    rows = _place(net, MEAN, 0), _place(net, USUAL, 0), _place(net, SUM, 0), _place(net, SQUARES, 0)
    means, usual, sums, squares = rows
    for c in range(_observe_usual(net, learned, block.line, newest, rows), net.columns):
        if c < net.inputs:
            value = block.line[np.uintp(newest + c)]
        else:
            value = block.d[np.uintp(i * block.outputs + c - net.inputs)]
        deviation = value - learned[np.uintp(means + c)]
        if abs(deviation) >= learned[np.uintp(usual + c)]:
            deviation, urgent = _unusual(learned[_fields(net, c)], value, net.tiny)
            due |= urgent
        learned[np.uintp(sums + c)] += deviation
        learned[np.uintp(squares + c)] += deviation * deviation
    if due:
        _revise(net, learned)
        spread(net, learned, work, block.width)
    return bool(due)


@inlined
def _unusual(column: Array, value: float, tiny: float) -> tuple[float, bool]:
    """The deviation that this value counts as, and whether it calls for a revision at once."""
    deviation, reach = value - column[MEAN], column[REACH]
    if column[COUNT]:
        deviation = min(max(deviation, -reach), reach)
        column[REACH] = max(reach, GROWTH * abs(deviation))
        return deviation, abs(deviation) > CLIP * column[SCALE]
    changed = deviation * deviation > tiny
    if changed:
        if not reach or abs(deviation) < reach:  # neither end of the least change is a spike
            column[REACH], column[ANCHOR] = abs(deviation), value
        column[MEAN] = value
        column[CHANGES] += 1
    return column.dtype.type(0), changed


@kernel
def _revise(net: Any, learned: Array) -> None:
    state = learned[net.statistics :]
    fresh, wait = state[FRESH], float(INTERVAL)
    for c in range(net.columns):
        column = learned[_fields(net, c)]
        if column[COUNT]:
            column[COUNT] += fresh
            if column[SQUARES] > net.tiny:
                share = 1 / min(column[COUNT], MEMORY)
                shift, kept = share * column[SUM], 1 - share * fresh
                column[MEAN] += shift
                column[VARIANCE] = kept * column[VARIANCE] + share * column[SQUARES] - shift * shift
                column[REACH] *= kept if column[COUNT] > MEMORY else 1.0
            column[SUM] = column[SQUARES] = 0
        elif column[CHANGES] == OPENING:
            column[MEAN], column[VARIANCE], column[COUNT] = column[ANCHOR], column[REACH] * column[REACH], 1
        column[CENTRE] = column[MEAN] if c < net.centred or not column[COUNT] else 0.0
        if column[COUNT]:
            offset = column[MEAN] - column[CENTRE]
            column[SCALE] = math.sqrt(column[VARIANCE] + offset * offset)
            column[GAIN] = 1 / column[SCALE]
            column[REACH] = max(column[REACH], GROWTH * column[SCALE])
            column[USUAL] = min(column[REACH] / GROWTH, CLIP * column[SCALE])
            wait = min(wait, column[COUNT] / 4)
    state[FRESH], state[WAIT] = 0, wait


@kernel
def spread(net: Any, learned: Array, work: Array, width: int) -> None:
    """Give each element of the regressor its column's centre and gain.

    Taps older than the statistics get no gain: they may be the zeros before the start, far from any mean.
    """
    for c in range(net.inputs):
        centre, gain, known = 0.0, 1.0, np.inf
        if net.columns:
            column = learned[_fields(net, c)]
            centre, gain, known = column[CENTRE], column[GAIN], column[COUNT]
        j = width - net.inputs + c
        while j >= 0:
            work[np.uintp(net.centres + j)] = centre
            work[np.uintp(net.gains + j)] = gain if known > 0 else 0.0
            j, known = j - net.inputs, known - 1
