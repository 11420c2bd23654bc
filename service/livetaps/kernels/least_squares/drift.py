"""The Kalman filter's random walk: P grows by the drift times I, for many samples' drift at once.

Each weight's change is one more unknown, which is rotated up through U's rows and then dropped. That is the
arithmetic of `rotations` with the parts exchanged: a group of changes stands for the rows, with their
variances as g, and U's rows pass through them as samples, with their g as α.
"""

import math
from typing import Any

from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.least_squares.rotations import (
    ALPHA,
    ANSWERS,
    COUNTERS,
    GAINS,
    LEVELS,
    OWED,
    TARGETS,
    corner,
    source_of,
    tile,
)
from livetaps.kernels.matrices import Matrix, clear
from livetaps.kernels.registers import width_of
from livetaps.kernels.simd import lanes, load_field, zeros
from livetaps.kernels.state import ZERO, at

# The counters: the next weight to drift, the samples since any did, and the sum of their drift times ‖u‖².
TURN, WAITED, STRAYED = range(3)

USUAL_DRIFT = 1e-6  # over an input's power, which gives a memory of about 1,000 samples
LEVEL_SAMPLES = 16  # for each weight, over which that power is averaged
TOGETHER = 8  # weights that take their turn. A whole number of groups on any processor
LONGEST_WAIT = 128


@inlined
def hear(setup: Any, learned: Array, source: int, energy: float) -> None:
    """Follow an input's power, from its energy under the taps."""
    place = at((setup.rows + LEVELS) * setup.stride + source)
    level = learned[place].real
    if energy > setup.tiny:
        learned[place] = level + (energy - level) * setup.level_share if level else energy


@inlined
def is_due(setup: Any, learned: Array, energy: float) -> bool:
    """Count a sample. It waits for up to half of the shortest memory there can be, 1 / √(drift ‖u‖²)."""
    counters = (setup.rows + COUNTERS) * setup.stride
    learned[at(counters + WAITED)] += 1
    learned[at(counters + STRAYED)] += (
        USUAL_DRIFT * setup.columns if setup.drift < 0 else setup.drift * energy
    )
    waited, strayed = learned[at(counters + WAITED)].real, learned[at(counters + STRAYED)].real
    due: bool = waited >= min(setup.columns, TOGETHER) and (waited * strayed > 0.25 or waited >= LONGEST_WAIT)
    return due


@inlined
def _variance(setup: Any, learned: Array, column: int) -> float:
    """Of one sample's step."""
    drift: float = setup.drift
    if drift >= 0 or column >= setup.width:
        return drift if drift >= 0 else USUAL_DRIFT
    level = learned[at((setup.rows + LEVELS) * setup.stride + source_of(setup, column))].real
    return USUAL_DRIFT * setup.width / (setup.inputs * level) if level else 0.0


@inlined
def _loosen(setup: Any, learned: Array, work: Array, j: int) -> None:
    """Add to the variances of a group of weights all that they are owed."""
    stride, outputs, size = setup.stride, setup.outputs, width_of(load_field(setup.group))
    gains, owed, z = (
        (setup.rows + GAINS) * stride,
        (setup.rows + OWED) * stride,
        (setup.rows + TARGETS) * stride,
    )
    count, changes = min(j + size, setup.columns), Matrix(work, setup.changes, len(setup.tile))
    variances = changes.start + size * changes.stride  # the changes' z follow
    clear(work, changes.start, (size + 1 + outputs) * changes.stride)
    for column in range(j, count):
        variance = _variance(setup, learned, column) * learned[at(owed + column)].real
        work[at(variances + column - j)], learned[at(owed + column)] = variance, 0
    for i in range(count):
        line = setup.ledger + (count - 1 - i) * setup.line
        work[at(line + ALPHA)] = max(learned[at(gains + i)].real, setup.tiny)
        work[at(line + setup.ceilings)] = math.inf
        for output in range(outputs):
            answer = line + ANSWERS + 2 * output
            work[at(answer)], work[at(answer + 1)] = 0, learned[at(z + output * stride + i)]
    lowest = (count - 1) * stride
    xs = Matrix(learned, lowest + j, -stride)
    corner(setup, work, changes, variances, variances + changes.stride, xs, count, ZERO - 1)
    for i in range(count):
        line = setup.ledger + (count - 1 - i) * setup.line
        learned[at(gains + i)] = work[at(line + ALPHA)]
        for output in range(outputs):
            learned[at(z + output * stride + i)] -= work[at(line + ANSWERS + 2 * output)]
    for k in range(0, setup.columns, 2 * lanes(work)):
        clear(work, changes.start, size * changes.stride)
        first = max(count - k - 2 * lanes(work), 0)  # the rows below have only zeros here
        tile(setup, work, changes, Matrix(learned, lowest + k, -stride), first, count, zeros(work, 2))


@kernel
def drift(setup: Any, learned: Array, work: Array) -> None:
    """Give a turn to a weight for each sample that has waited."""
    counters, owed = (setup.rows + COUNTERS) * setup.stride, (setup.rows + OWED) * setup.stride
    columns, waited, turn = (
        setup.columns,
        learned[at(counters + WAITED)].real,
        learned[at(counters + TURN)].real,
    )
    j, left = int(turn) & -TOGETHER if 0 <= turn < columns else 0, min(waited, columns)
    for column in range(columns):
        learned[at(owed + column)] += waited
        learned[at(column * setup.stride + column)] = 1  # U's diagonal, which is not saved
    while left > 0:
        for group in range(j, min(j + TOGETHER, columns), width_of(load_field(setup.group))):
            _loosen(setup, learned, work, group)
        left -= min(TOGETHER, columns - j)
        j = j + TOGETHER if j + TOGETHER < columns else 0
    learned[at(counters + TURN)] = j
    learned[at(counters + WAITED)] = learned[at(counters + STRAYED)] = 0
