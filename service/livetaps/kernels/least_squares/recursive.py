"""Recursive least squares and the Kalman filter, by Givens rotations without square roots.

The inverse of P is kept as Uᴴ diag(1/g) U, with U unit upper triangular, and the weights as base + U⁻¹z.
So it cannot stop being positive definite, a sample costs two multiply-adds for each entry of a triangle, and
a ceiling on g stops wind-up in the directions that the input leaves alone without moving the weights.

`learned` holds U's rows and then more rows of the same stride: g, the inputs' levels, the counters, each
output's z, and each output's base. A row is laid out like a regressor, followed by the constant of `bias`.
"""

from typing import Any

from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined, kernel, summing
from livetaps.kernels.least_squares.products import dot
from livetaps.kernels.simd import fma, lanes, load, store
from livetaps.kernels.state import ZERO, at, fill, power

GROUP = 4  # rows of U that are swept together
GAINS, LEVELS, COUNTERS, TARGETS = range(4)  # the rows after U
# The counters: samples left with the opening floor, the next weight to drift, and whether there is a base.
OPENING, TURN, BASED = range(3)
WEIGHTS = 1  # the row of `work` after the regressor's

OPENING_FLOOR = 1e-3  # of an input's energy under the taps: what stands in for delta
USUAL_DRIFT = 1e-6  # over an input's power, which gives a memory of about 1,000 samples
LEVEL_TURNS = 16  # over which that power is averaged
FLUSH = 1024  # samples between searches for values that are sinking into the slow denormals


@summing
def _take(block: Block, first: int, work: Array) -> Any:
    """Copy a regressor, and give its energy."""
    total = block.mu.dtype.type(0)
    for j in range(block.width):
        work[at(j)] = value = block.line[at(first + j)]
        total += power(value)
    return total


@kernel
def _input_energy(setup: Any, u: Array, column: int) -> float:
    """Under all the taps of the input that a column belongs to."""
    if column >= setup.width:
        return 1.0
    total, j = 0.0, column if setup.inputs == setup.width else column % setup.inputs
    while j < setup.width:
        total += power(u[at(j)])
        j += setup.inputs
    return total


@inlined
def _forget(setup: Any, learned: Array, u: Array, energy: Any) -> None:
    """g ← g/λ, but what is known of a direction never falls below a tiny share of what this sample brings."""
    g, opening = (setup.rows + GAINS) * setup.stride, at((setup.rows + COUNTERS) * setup.stride + OPENING)
    floor = setup.floor
    if learned[opening].real > 0 and energy > 0:
        learned[opening] -= 1
        floor = OPENING_FLOOR
    if setup.inputs == 1:
        ceiling = type(energy)(1 / (floor * energy + setup.tiny))
        for j in range(setup.width):
            learned[at(g + j)] = min(learned[at(g + j)].real * setup.growth, ceiling)
    else:
        for first in range(setup.inputs):
            least = floor * _input_energy(setup, u, first) + setup.slightest * energy + setup.tiny
            for j in range(first, setup.width, setup.inputs):
                learned[at(g + j)] = min(learned[at(g + j)].real * setup.growth, 1 / least)
    if setup.bias:
        learned[at(g + setup.width)] = min(learned[at(g + setup.width)].real * setup.growth, 1 / floor)


@inlined
def _rotate(learned: Array, g: int, p: Any, alpha: Any) -> tuple[Any, Any]:
    """One pivot p: α ← α + g|p|², and g shrinks by the same ratio. Gives the row's step, and α."""
    gain = learned[at(g)].real
    after = alpha + gain * power(p)
    share = gain / after
    learned[at(g)] = share * alpha
    return share * p.conjugate(), after


@inlined
def _eliminate(learned: Array, entry: int, x: Any, p: Any, step: Any) -> Any:
    value = learned[at(entry)]
    x -= p * value
    learned[at(entry)] = value + step * x
    return x


@inlined
def _eliminate_lanes(learned: Array, entry: int, x: Any, minus_p: Any, step: Any) -> Any:
    values = load(learned, entry, 1)
    x = fma(minus_p, values, x)
    store(learned, entry, fma(step, x, values))
    return x


@inlined
def _answer(learned: Array, z: int, y: Any, d: Any, p: Any, step: Any) -> Any:
    value = learned[at(z)]
    y += p * value
    learned[at(z)] = value + step * (d - y)
    return y


@inlined
def _sweep(setup: Any, learned: Array, work: Array, block: Block, i: int) -> None:
    """Solve pᵀU = uᵀ, add pᵀz to y, and rotate u and d into U and z on the way. It uses up u, in `work`."""
    rows, stride, outputs = setup.rows, setup.stride, block.outputs
    j, a, alpha = 0, 0, block.mu.dtype.type(1)
    while j < rows:
        b, c, d, g = a + stride, a + 2 * stride, a + 3 * stride, (rows + GAINS) * stride + j
        p0 = work[at(j)]
        s0, alpha = _rotate(learned, g, p0, alpha)
        p1 = _eliminate(learned, a + j + 1, work[at(j + 1)], p0, s0)
        p2 = _eliminate(learned, a + j + 2, work[at(j + 2)], p0, s0)
        p3 = _eliminate(learned, a + j + 3, work[at(j + 3)], p0, s0)
        s1, alpha = _rotate(learned, g + 1, p1, alpha)
        p2 = _eliminate(learned, b + j + 2, p2, p1, s1)
        p3 = _eliminate(learned, b + j + 3, p3, p1, s1)
        s2, alpha = _rotate(learned, g + 2, p2, alpha)
        p3 = _eliminate(learned, c + j + 3, p3, p2, s2)
        s3, alpha = _rotate(learned, g + 3, p3, alpha)
        for output in range(outputs):
            z, n = (rows + TARGETS + output) * stride + j, at(i * outputs + output)
            target = block.d[n]
            y = _answer(learned, z, block.y[n], target, p0, s0)
            y = _answer(learned, z + 1, y, target, p1, s1)
            y = _answer(learned, z + 2, y, target, p2, s2)
            block.y[n] = _answer(learned, z + 3, y, target, p3, s3)
        k = j = j + GROUP
        while k < rows:
            x = _eliminate_lanes(learned, a + k, load(work, k, 1), -p0, s0)
            x = _eliminate_lanes(learned, b + k, x, -p1, s1)
            x = _eliminate_lanes(learned, c + k, x, -p2, s2)
            store(work, k, _eliminate_lanes(learned, d + k, x, -p3, s3))
            k += lanes(work)
        a += GROUP * stride


@kernel
def _drift(setup: Any, learned: Array, work: Array, outputs: int) -> None:
    """Add to one weight's variance all that it has drifted since its last turn.

    The change is one more unknown, whose row is rotated up through U and then dropped.
    """
    rows, stride, columns = setup.rows, setup.stride, setup.columns
    counter = at((rows + COUNTERS) * stride + TURN)
    turn = int(learned[counter].real) if 0 <= learned[counter].real < columns else 0
    learned[counter] = turn + 1
    variance = setup.drift
    if variance < 0:
        place = at((rows + LEVELS) * stride + turn)
        level, heard = learned[place].real, _input_energy(setup, work, turn)
        heard *= setup.inputs / setup.width if turn < setup.width else 1.0
        if heard > setup.tiny:
            learned[place] = level + (heard - level) / LEVEL_TURNS if level else heard
        variance = USUAL_DRIFT / learned[place].real if learned[place].real else 0.0
    variance *= columns
    spare, number = WEIGHTS * stride, learned.dtype.type
    fill(work, spare, stride + outputs, 0.0)
    for i in range(turn, -1, -1):
        g, row = at((rows + GAINS) * stride + i), i * stride
        a = learned[at(row + turn)] if i < turn else number(1)
        before = learned[g].real
        learned[g] = after = before + variance * power(a)
        step = number(variance / after * a.conjugate())
        variance *= before / after
        for k in range(i + 1, columns):
            work[at(spare + k)] += step * _less(learned, row + k, a * work[at(spare + k)])
        work[at(spare + i)] = step
        for output in range(outputs):
            z, k = (rows + TARGETS + output) * stride + i, at(spare + stride + output)
            work[k] += step * _less(learned, z, a * work[k])


@inlined
def _less(values: Array, index: int, amount: Any) -> Any:
    values[at(index)] -= amount
    return values[at(index)]


@kernel
def _solve(setup: Any, learned: Array, work: Array, outputs: int) -> None:
    """U⁻¹z, into `work`."""
    stride, columns = setup.stride, setup.columns
    for output in range(outputs):
        w, z = (WEIGHTS + output) * stride, (setup.rows + TARGETS + output) * stride
        for j in range(columns - 1, -1, -1):
            later = dot(learned, j * stride + j + 1, work, w + j + 1, columns - j - 1)
            work[at(w + j)] = learned[at(z + j)] - later


@kernel
def _flush(setup: Any, values: Array, start: int, count: int) -> None:
    for j in range(start, start + count):
        value = values[at(j)]
        values[at(j)] = 0 if abs(value.real) + abs(value.imag) < setup.tiny else value


def adapt(setups: Array, learned: Array, work: Array, block: Block) -> None:
    setup, outputs, solved = setups[0], block.outputs, False
    stride, targets = setup.stride, setup.rows + TARGETS
    based = learned[at((setup.rows + COUNTERS) * stride + BASED)] != 0
    fill(work, ZERO, stride, 0.0)
    for i in range(block.mu.size):
        energy, learns = _take(block, block.first + i * block.hop, work), block.mu[at(i)] != 0
        if setup.padded:
            for j in range(GROUP):
                work[at(block.width + j)] = setup.bias and j == 0
        for output in range(outputs):
            base = (targets + outputs + output) * stride
            block.y[at(i * outputs + output)] = dot(learned, base, work, ZERO, setup.columns) if based else 0
        if learns:
            if setup.drift:
                _drift(setup, learned, work, outputs)
            _forget(setup, learned, work, energy)
            _sweep(setup, learned, work, block, i)
        else:
            if not solved:
                _solve(setup, learned, work, outputs)
            for output in range(outputs):
                w = (WEIGHTS + output) * stride
                block.y[at(i * outputs + output)] += dot(work, w, work, ZERO, setup.columns)
        solved = not learns
        if learns and (block.age + i + 1) % FLUSH == 0:
            _flush(setup, learned, ZERO, setup.rows * stride)
            _flush(setup, learned, targets * stride, outputs * stride)
