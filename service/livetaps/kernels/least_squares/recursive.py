"""Recursive least squares and the Kalman filter, by Givens rotations without square roots.

The inverse of P is kept as Uᴴ diag(1/g) U, with U unit upper triangular, and the weights as base + U⁻¹z.
So it cannot stop being positive definite, a sample costs two multiply-adds for each entry of a triangle, and
a ceiling on g stops wind-up in the directions that the input leaves alone without moving the weights.
The g that is kept has already forgotten for the next sample. `rotations` describes the layout.
"""

from typing import Any

from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.least_squares.rotations import (
    ALPHA,
    COUNTERS,
    GAINS,
    LEVELS,
    TARGETS,
    eliminated,
    sweep,
)
from livetaps.kernels.products import dot
from livetaps.kernels.simd import conjugate, fma, lanes, load, store, total, zeros
from livetaps.kernels.state import ZERO, at, fill, power

BATCH = 64  # the most samples that are swept together. It divides FLUSH
# The counters: samples left with the opening floor, the next weight to drift, and whether there is a base.
OPENING, TURN, BASED = range(3)

OPENING_FLOOR = 1e-3  # of an input's energy under the taps: what stands in for delta
USUAL_DRIFT = 1e-6  # over an input's power, which gives a memory of about 1,000 samples
LEVEL_TURNS = 16  # over which that power is averaged
FLUSH = 1024  # samples between searches for values that are sinking into the slow denormals


@inlined
def _clear_padding(setup: Any, work: Array, slots: int) -> None:
    """A sweep leaves these zeros as they are."""
    slot_size = setup.slot
    for j in range(setup.width & -lanes(work), setup.stride, lanes(work)):
        for i in range(slots):
            store(work, i * slot_size + j, zeros(work, 1))


@inlined
def _take(setup: Any, block: Block, i: int, work: Array, slot: int) -> Any:
    """Copy a regressor into its slot, and give its energy."""
    u, squares, j = block.first + i * block.hop, zeros(work, 2), 0
    while j < block.width & -2 * lanes(work):
        values = load(block.line, u + j, 2)
        store(work, slot + j, values)
        squares = fma(conjugate(values), values, squares)
        j += 2 * lanes(work)
    energy = total(squares).real
    while j < block.width:
        work[at(slot + j)] = value = block.line[at(u + j)]
        energy += power(value)
        j += 1
    if setup.bias:
        work[at(slot + block.width)] = 1
    return energy


@kernel
def _input_energy(setup: Any, work: Array, slot: int, column: int) -> float:
    """Under all the taps of the input that a column belongs to."""
    if column >= setup.width:
        return 1.0
    energy, j = 0.0, column if setup.inputs == setup.width else column % setup.inputs
    while j < setup.width:
        energy += power(work[at(slot + j)])
        j += setup.inputs
    return energy


@inlined
def _floors(setup: Any, learned: Array, work: Array, slot: int, floors: int, energy: Any) -> None:
    """What is known of a direction never falls below a tiny share of what this sample brings."""
    floor, opening = setup.floor, at((setup.rows + COUNTERS) * setup.stride + OPENING)
    if learned[opening].real > 0 and energy > 0:
        learned[opening] -= 1
        floor = OPENING_FLOOR
    if setup.inputs == 1:
        work[at(floors)] = floor * energy + setup.tiny
    else:
        for source in range(setup.inputs):
            own = _input_energy(setup, work, slot, source)
            work[at(floors + source)] = floor * own + setup.slightest * energy + setup.tiny
    if setup.bias:
        work[at(floors + setup.inputs)] = floor


@inlined
def _drift(setup: Any, learned: Array, work: Array, outputs: int, energy: float) -> None:
    """Add to one weight's variance all that it has drifted since its last turn.

    The change is one more unknown, whose row is rotated up through U and then dropped. `energy` is that of
    the regressor in the first slot.
    """
    rows, stride, columns = setup.rows, setup.stride, setup.columns
    counter = at((rows + COUNTERS) * stride + TURN)
    turn = int(learned[counter].real) if 0 <= learned[counter].real < columns else 0
    learned[counter] = turn + 1
    variance = setup.drift
    if variance < 0:
        place = at((rows + LEVELS) * stride + turn)
        level, heard = learned[place].real, energy
        if setup.inputs > 1 or turn >= setup.width:
            heard = _input_energy(setup, work, ZERO, turn)
        heard *= setup.inputs / setup.width if turn < setup.width else 1.0
        if heard > setup.tiny:
            learned[place] = level + (heard - level) / LEVEL_TURNS if level else heard
        variance = USUAL_DRIFT / learned[place].real if learned[place].real else 0.0
    variance *= columns
    spare, number = setup.spare, learned.dtype.type
    for output in range(1, outputs):
        work[at(spare + stride + output)] = 0
    first_output, lowest = number(0), columns + -columns % lanes(work)  # of the change's vectors so far
    for i in range(turn, -1, -1):
        g, row, z = at((rows + GAINS) * stride + i), i * stride, (rows + TARGETS) * stride + i
        a = learned[at(row + turn)] if i < turn else number(1)
        before = learned[g].real
        learned[g] = after = before + variance * power(a)
        share = variance / after
        rotation, variance, k = (a, number(share * a.conjugate())), share * before, i & -lanes(work)
        while lowest > k:
            lowest -= lanes(work)
            store(work, spare + lowest, zeros(work, 1))
        diagonal = load(setup.unit, lanes(work) - (i - k), 1)  # U's 1, which is not kept
        change, values = eliminated(load(work, spare + k, 1), load(learned, row + k, 1) + diagonal, rotation)
        store(work, spare + k, change)
        store(learned, row + k, values - diagonal)
        while (k := k + lanes(work)) < columns:
            change, values = eliminated(load(work, spare + k, 1), load(learned, row + k, 1), rotation)
            store(work, spare + k, change)
            store(learned, row + k, values)
        first_output, learned[at(z)] = eliminated(first_output, learned[at(z)], rotation)
        for output in range(1, outputs):
            own, last = at(z + output * stride), at(spare + stride + output)
            work[last], learned[own] = eliminated(work[last], learned[own], rotation)


@kernel
def _solve(setup: Any, learned: Array, work: Array, outputs: int) -> None:
    """U⁻¹z, into the spare rows of `work`."""
    stride, columns = setup.stride, setup.columns
    for output in range(outputs):
        w, z = setup.spare + output * stride, (setup.rows + TARGETS + output) * stride
        for j in range(columns - 1, -1, -1):
            later = dot(learned, j * stride + j + 1, work, w + j + 1, columns - j - 1)
            work[at(w + j)] = learned[at(z + j)] - later


@kernel
def _flush(setup: Any, values: Array, start: int, count: int) -> None:
    for j in range(start, start + count):
        value = values[at(j)]
        values[at(j)] = 0 if abs(value.real) + abs(value.imag) < setup.tiny else value


@inlined
def _gather(setup: Any, learned: Array, work: Array, block: Block, first: int) -> tuple[int, float]:
    """Fill slots with the samples from `first` that can be swept together.

    Gives their number, and the energy of the last.
    """
    most = 1 if setup.drift else min(block.mu.size - first, BATCH - (block.age + first) % BATCH)
    count, energy = 0, block.mu.dtype.type(0)
    while count < most and block.mu[at(first + count)] != 0:
        slot = count * setup.slot
        energy = _take(setup, block, first + count, work, slot)
        _floors(setup, learned, work, slot, setup.ceilings + count * setup.sources, energy)
        work[at(slot + setup.stride + ALPHA)] = 1
        count += 1
    table = work[setup.ceilings :]
    for k in range(count * setup.sources):  # apart, so that the divisions are vectorised
        table[k] = 1 / table[k].real
    return count, energy


@inlined
def _predict(setup: Any, weights: Array, start: int, work: Array, slot: int, block: Block, i: int) -> None:
    """Add wᵀu to y. Each output's w is a row of `weights`, from `start` on."""
    for output in range(block.outputs):
        w = start + output * setup.stride
        block.y[at(i * block.outputs + output)] += dot(weights, w, work, slot, setup.columns)


def adapt(setups: Array, learned: Array, work: Array, block: Block) -> None:
    setup, outputs, solved, first = setups[0], block.outputs, False, ZERO
    stride, targets = setup.stride, setup.rows + TARGETS
    based = learned[at((setup.rows + COUNTERS) * stride + BASED)] != 0
    _clear_padding(setup, work, min(block.mu.size, BATCH))
    fill(block.y, ZERO, block.mu.size * outputs, 0.0)
    while first < block.mu.size:
        learns, count, energy = block.mu[at(first)] != 0, 1, 0.0
        if learns:
            count, energy = _gather(setup, learned, work, block, first)
        else:
            _take(setup, block, first, work, ZERO)
        for i in range(count if based else 0):
            _predict(setup, learned, (targets + outputs) * stride, work, i * setup.slot, block, first + i)
        if learns:
            if setup.drift:
                _drift(setup, learned, work, outputs, energy)
            sweep(setup, learned, work, block, first, count)
        else:
            if not solved:
                _solve(setup, learned, work, outputs)
            _predict(setup, work, setup.spare, work, ZERO, block, first)
        solved, first = not learns, first + count
        if learns and (block.age + first) % FLUSH == 0:
            _flush(setup, learned, ZERO, setup.rows * stride)
            _flush(setup, learned, targets * stride, outputs * stride)
