"""Recursive least squares and the Kalman filter, by Givens rotations without square roots.

The inverse of P is kept as Uᴴ diag(1/g) U, with U unit upper triangular, and the weights as base + U⁻¹z.
So it cannot stop being positive definite, a sample costs two multiply-adds for each entry of a triangle, and
a ceiling on g stops wind-up in the directions that the input leaves alone without moving the weights.
The g that is kept has already forgotten for the next sample. `rotations` describes the layout.
"""

from typing import Any

from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.least_squares.drift import STRAYED, drift, hear, is_due
from livetaps.kernels.least_squares.rotations import ALPHA, ANSWERS, COUNTERS, TARGETS, sweep
from livetaps.kernels.products import dot
from livetaps.kernels.rows import TILE, regressor
from livetaps.kernels.simd import lanes, load, load_field, partwise_fma, store, total, zeros
from livetaps.kernels.state import ZERO, at, power

BATCH = 128  # the most samples that are swept together. It divides FLUSH
LONGEST_GAP = 4  # samples in a batch that are not learned from. For more, it is quicker to find the weights
# The counters after those of the drift: samples left with the opening floor, and whether there is a base.
OPENING, BASED = STRAYED + 1, STRAYED + 2

OPENING_FLOOR = 1e-3  # of an input's energy under the taps: what stands in for delta
FLUSH = 1024  # samples between searches for values that are sinking into the slow denormals


@inlined
def _take(setup: Any, block: Block, i: int, work: Array, slot: int) -> Any:
    """Copy a regressor into its slot, with zeros that may spill into the next, and give its energy."""
    u = regressor(setup, block.line, block.first + i * block.hop)
    squares = partwise_fma(u.end, u.end, zeros(work, TILE))
    for j in range(0, u.last, TILE * lanes(work)):
        values = load(u.values, u.start + j, TILE)
        store(work, slot + j, values)
        squares = partwise_fma(values, values, squares)
    store(work, slot + u.last, u.end)
    store(work, slot + setup.row, zeros(work, load_field(setup.tile)))
    if setup.bias:
        work[at(slot + block.width)] = 1
    energy = total(squares)
    return energy.real + energy.imag


@inlined
def _input_energy(setup: Any, work: Array, slot: int, source: int) -> float:
    """Under all the taps of one input."""
    energy, j = 0.0, source
    while j < setup.width:
        energy += power(work[at(slot + j)])
        j += setup.inputs
    return energy


@inlined
def _ceilings(setup: Any, learned: Array, work: Array, slot: int, ceilings: int, energy: Any) -> None:
    """What is known of a direction never falls below a tiny share of what this sample brings."""
    floor, opening = setup.floor, at((setup.rows + COUNTERS) * setup.stride + OPENING)
    if learned[opening].real > 0 and energy > 0:
        learned[opening] -= 1
        floor = OPENING_FLOOR
    if setup.inputs == 1:
        work[at(ceilings)] = 1 / (floor * energy + setup.tiny)
        if setup.drift < 0:
            hear(setup, learned, ZERO, energy)
    else:
        for source in range(setup.inputs):
            own = _input_energy(setup, work, slot, source)
            work[at(ceilings + source)] = 1 / (floor * own + setup.slightest * energy + setup.tiny)
            if setup.drift < 0:
                hear(setup, learned, source, own)
    if setup.bias:
        work[at(ceilings + setup.inputs)] = 1 / floor


@kernel
def _solve(setup: Any, learned: Array, work: Array, outputs: int) -> None:
    """The weights, base + U⁻¹z, into `solution`."""
    stride, columns = setup.stride, setup.columns
    for output in range(outputs):
        w, z = setup.solution + output * stride, (setup.rows + TARGETS + output) * stride
        for j in range(columns - 1, -1, -1):
            later = dot(learned, j * stride + j + 1, work, w + j + 1, columns - j - 1)
            work[at(w + j)] = learned[at(z + j)] - later
        for j in range(columns):
            work[at(w + j)] += learned[at(z + outputs * stride + j)]


@kernel
def _flush(setup: Any, values: Array, start: int, count: int) -> None:
    for j in range(start, start + count):
        value = values[at(j)]
        values[at(j)] = 0 if abs(value.real) + abs(value.imag) < setup.tiny else value


@inlined
def _gather(
    setup: Any, learned: Array, work: Array, block: Block, first: int, outputs: int
) -> tuple[int, bool]:
    """Fill the slots and the ledger with the samples from `first` that can be swept together.

    Gives their number, and whether the weights must drift after them.
    """
    most, count, gap, due = min(block.mu.size - first, BATCH - (block.age + first) % BATCH), 0, 0, False
    while count + gap < most and gap <= LONGEST_GAP and not due:
        n = count + gap
        slot, line, learns = n * setup.slot, setup.ledger + n * setup.line, block.mu[at(first + n)] != 0
        energy = _take(setup, block, first + n, work, slot)
        work[at(line + ALPHA)] = learns
        for output in range(outputs):
            answer = line + ANSWERS + 2 * output
            work[at(answer)], work[at(answer + 1)] = 0, block.d[at((first + n) * outputs + output)]
        if learns:
            _ceilings(setup, learned, work, slot, line + setup.ceilings, energy)
            count, gap, due = n + 1, 0, setup.drift != 0 and is_due(setup, learned, energy)
        else:
            gap += 1
    return count, due


@inlined
def _learn(setup: Any, learned: Array, work: Array, block: Block, first: int) -> int:
    """Take a batch of samples, of which the first and the last are learned from. Gives their number."""
    outputs, stride, targets = block.outputs, setup.stride, (setup.rows + TARGETS) * setup.stride
    if outputs == 1:  # as a constant, which takes the inner loop away
        count, due = _gather(setup, learned, work, block, first, ZERO + 1)
    else:
        count, due = _gather(setup, learned, work, block, first, outputs)
    for output in range(outputs if learned[at((setup.rows + COUNTERS) * stride + BASED)] else 0):
        base, y = targets + (outputs + output) * stride, setup.ledger + ANSWERS + 2 * output
        for i in range(count):
            work[at(y + i * setup.line)] = dot(learned, base, work, i * setup.slot, setup.columns)
    sweep(setup, learned, work, count)
    for output in range(outputs):
        y, line = setup.ledger + ANSWERS + 2 * output, setup.line
        for i in range(count):
            block.y[at((first + i) * outputs + output)] = work[at(y + i * line)]
    if due:
        drift(setup, learned, work)
    if (block.age + first + count) % FLUSH == 0:
        _flush(setup, learned, ZERO, setup.rows * stride)
        _flush(setup, learned, targets, outputs * stride)
    return count


def adapt(setups: Array, learned: Array, work: Array, block: Block) -> None:
    setup, outputs, first = setups[0], block.outputs, ZERO
    while first < block.mu.size:
        if block.mu[at(first)]:
            first += _learn(setup, learned, work, block, first)
            continue
        _solve(setup, learned, work, outputs)
        while first < block.mu.size and not block.mu[at(first)]:
            _take(setup, block, first, work, ZERO)
            for output in range(outputs):
                w = setup.solution + output * setup.stride
                block.y[at(first * outputs + output)] = dot(work, w, work, ZERO, setup.columns)
            first += 1
