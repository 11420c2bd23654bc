"""Running statistics that put a network's inputs and targets into standard units.

Each column of x and d has a mean and a variance. They are revised every few samples, from earlier samples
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
from livetaps.kernels.elementary import Lanes, formula
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.simd import fma, lanes, load, store, total, zeros

MEMORY = 65536  # samples. Up to here all count alike; from then on the old ones fade
INTERVAL = 32  # the most samples between revisions
CLIP = 10.0  # standard deviations
GROWTH = 4.0  # the reach, as a multiple of the furthest deviation
OPENING = 3  # changes
FULL_POWER = 32.0  # a regressor with more power than this has its gradient scaled down by the excess

# The state is these two numbers, and then the fields of each column in turn.
FRESH, WAIT, HEADER = range(3)  # samples since the last revision, and until the next
MEAN, VARIANCE, COUNT, REACH, SUM, SQUARES, CHANGES, ANCHOR, CENTRE, SCALE, GAIN, FIELDS = range(12)

SETUP = [
    ("inputs", np.intp),
    ("columns", np.intp),  # how many have statistics: those of x, then those of d
    ("centred", np.intp),  # how many of them have their mean removed, and are not just scaled
    ("statistics", np.intp),  # where the state starts in `learned`
    ("centres", np.intp),  # where in `work` each element of the regressor has its centre,
    ("gains", np.intp),  # and 1 / its scale
    ("least_variance", np.float64),  # smaller changes are silence
]


@formula
def _clipped(value: Lanes, limit: Lanes) -> Lanes:
    return value.at_most(limit).at_least(-limit)


@inlined
def standard_regressor(net: Any, work: Array, to: int, block: Block, i: int) -> float:
    """Write regressor i to work[to:] in standard units, and return the weight of its gradient.

    A safe step is inversely proportional to the regressor's power. So the weight lets one step size
    serve for any number of taps, and through a burst.
    """
    start, power = block.first + i * block.hop, zeros(work, 1)
    limit = CLIP if net.columns else np.inf
    for j in range(0, block.width, lanes(work)):
        deviation = load(block.line, start + j, 1) - load(work, net.centres + j, 1)
        value = _clipped(deviation * load(work, net.gains + j, 1), limit)
        store(work, to + j, value)
        power = fma(value, value, power)
    return FULL_POWER / max(FULL_POWER, float(total(power))) if net.columns else 1.0


@inlined
def standard_target(net: Any, learned: Array, output: int, d: float) -> tuple[float, float, float]:
    """d in standard units, and the centre and scale that lead back from them."""
    if net.columns <= net.inputs:
        return d, 0.0, 1.0
    at = net.statistics + HEADER + (net.inputs + output) * FIELDS
    centre, scale = learned[np.uintp(at + CENTRE)], learned[np.uintp(at + SCALE)]
    return min(max((d - centre) * learned[np.uintp(at + GAIN)], -CLIP), CLIP), centre, scale


@inlined
def observe(net: Any, learned: Array, work: Array, block: Block, i: int) -> None:
    """Let sample i move the statistics."""
    state = learned[net.statistics :]
    newest, due = block.first + i * block.hop + block.width - net.inputs, state[WAIT] <= 1
    for c in range(net.columns):
        if c < net.inputs:
            value = block.line[np.uintp(newest + c)]
        else:
            value = block.d[np.uintp(i * block.outputs + c - net.inputs)]
        at = HEADER + c * FIELDS
        deviation, reach = value - state[np.uintp(at + MEAN)], state[np.uintp(at + REACH)]
        if state[np.uintp(at + COUNT)]:
            deviation = min(max(deviation, -reach), reach)
            state[np.uintp(at + SUM)] += deviation
            state[np.uintp(at + SQUARES)] += deviation * deviation
            state[np.uintp(at + REACH)] = max(reach, GROWTH * abs(deviation))
            due |= abs(deviation) > CLIP * state[np.uintp(at + SCALE)]
        elif deviation * deviation > net.least_variance:
            if not reach or abs(deviation) < reach:  # neither end of the least change is a spike
                state[np.uintp(at + REACH)], state[np.uintp(at + ANCHOR)] = abs(deviation), value
            state[np.uintp(at + MEAN)] = value
            state[np.uintp(at + CHANGES)] += 1
            due = True
    state[FRESH] += 1
    state[WAIT] -= 1
    if due:
        _revise(net, state)
        spread(net, learned, work, block.width)


@kernel
def _revise(net: Any, state: Array) -> None:
    fresh, wait = state[FRESH], float(INTERVAL)
    for c in range(net.columns):
        column = state[HEADER + c * FIELDS :]
        if column[COUNT]:
            column[COUNT] += fresh
            if column[SQUARES] > net.least_variance:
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
            column = learned[net.statistics + HEADER + c * FIELDS :]
            centre, gain, known = column[CENTRE], column[GAIN], column[COUNT]
        j = width - net.inputs + c
        while j >= 0:
            work[np.uintp(net.centres + j)] = centre
            work[np.uintp(net.gains + j)] = gain if known > 0 else 0.0
            j, known = j - net.inputs, known - 1
