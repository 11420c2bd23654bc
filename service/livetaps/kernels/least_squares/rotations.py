"""Givens rotations without square roots, which take a batch of samples into U, g and z.

A row of U needs a sample only as the rows above have left it. So the whole batch passes through one small
piece of U before the next, and the divisions of one sample overlap those of another. Each entry still meets
the same operations in the same order, however the samples fall into batches.

`learned` holds U's rows and then more rows of the same stride: g, the inputs' levels, the counters, each
output's z, and each output's base. A row is laid out like a regressor, followed by the constant of `bias`.
`work` begins with a slot for each sample: its regressor as such a row, and then its notes. A table
follows, with each sample's ceilings on g: one for each input, and one for the constant.
"""

from typing import Any

from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined
from livetaps.kernels.simd import lanes, load, store, zeros
from livetaps.kernels.state import at, power

GROUP = 4  # rows of U that are swept together
GAINS, LEVELS, COUNTERS, TARGETS = range(4)  # the rows after U
ALPHA = 2 * GROUP  # the last of the notes, after a pivot and a step for each row of the group


@inlined
def _four(values: Array, start: int) -> Any:
    return values[at(start)], values[at(start + 1)], values[at(start + 2)], values[at(start + 3)]


@inlined
def _put(values: Array, start: int, new: Any) -> None:
    for k in range(len(new)):
        values[at(start + k)] = new[k]


@inlined
def _rotation(work: Array, notes: int, row: int) -> tuple[Any, Any]:
    return work[at(notes + 2 * row)], work[at(notes + 2 * row + 1)]


@inlined
def _source(setup: Any, column: int) -> Any:
    """Which of a sample's ceilings a column has. Padding has a g of 0, so any will do."""
    if column >= setup.width:
        return setup.sources - 1
    return column % setup.inputs if setup.inputs > 1 else 0


@inlined
def _rotate(setup: Any, work: Array, notes: int, row: int, ceiling: Any, g: Any, p: Any, alpha: Any) -> Any:
    """One pivot p: α ← α + g|p|², and g shrinks by the same ratio, then forgets. Gives g, the step and α."""
    g = min(ceiling.real, g)
    after = alpha + g * power(p)
    share = g / after
    g, step = share * (alpha * setup.growth), share * p.conjugate()
    work[at(notes + 2 * row)], work[at(notes + 2 * row + 1)] = p, step
    return g, step, after


@inlined
def eliminated(entry: Any, x: Any, rotation: tuple[Any, Any]) -> tuple[Any, Any]:
    """An entry of U, or a vector of them, after a rotation, and what is left of x for the rows below."""
    p, step = rotation
    x -= p * entry
    return entry + step * x, x


@inlined
def _answer(learned: Array, z: int, y: Any, d: Any, p: Any, step: Any) -> Any:
    value = learned[at(z)]
    y += p * value
    learned[at(z)] = value + step * (d - y)
    return y


@inlined
def _corner(setup: Any, learned: Array, work: Array, j: int, block: Block, first: int, count: int) -> None:
    """The triangle at U[j, j], which gives the group's rotations. The first output fills its waits."""
    stride, slot_size, table, sources = setup.stride, setup.slot, setup.ceilings, setup.sources
    a, g, z = j * stride + j, (setup.rows + GAINS) * stride + j, (setup.rows + TARGETS) * stride + j
    b, c, gains = a + stride, a + 2 * stride, _four(learned, g)
    g0, g1, g2, g3 = gains[0].real, gains[1].real, gains[2].real, gains[3].real
    (_, a1, a2, a3), (_, _, b2, b3), c3 = _four(learned, a), _four(learned, b), learned[at(c + 3)]
    k0, k1, k2, k3 = _source(setup, j), _source(setup, j + 1), _source(setup, j + 2), _source(setup, j + 3)
    for i in range(count):
        notes, n = i * slot_size + stride, at((first + i) * block.outputs)
        p0, p1, p2, p3 = _four(work, i * slot_size + j)
        tops, alpha = table + i * sources, work[at(notes + ALPHA)].real
        g0, step, alpha = _rotate(setup, work, notes, 0, work[at(tops + k0)], g0, p0, alpha)
        a1, p1 = eliminated(a1, p1, (p0, step))
        a2, p2 = eliminated(a2, p2, (p0, step))
        a3, p3 = eliminated(a3, p3, (p0, step))
        y = _answer(learned, z, block.y[n], block.d[n], p0, step)
        g1, step, alpha = _rotate(setup, work, notes, 1, work[at(tops + k1)], g1, p1, alpha)
        b2, p2 = eliminated(b2, p2, (p1, step))
        b3, p3 = eliminated(b3, p3, (p1, step))
        y = _answer(learned, z + 1, y, block.d[n], p1, step)
        g2, step, alpha = _rotate(setup, work, notes, 2, work[at(tops + k2)], g2, p2, alpha)
        c3, p3 = eliminated(c3, p3, (p2, step))
        y = _answer(learned, z + 2, y, block.d[n], p2, step)
        g3, step, alpha = _rotate(setup, work, notes, 3, work[at(tops + k3)], g3, p3, alpha)
        work[at(notes + ALPHA)] = alpha
        block.y[n] = _answer(learned, z + 3, y, block.d[n], p3, step)
    _put(learned, a + 1, (a1, a2, a3))
    _put(learned, b + 2, (b2, b3))
    learned[at(c + 3)] = c3
    _put(learned, g, (g0, g1, g2, g3))


@inlined
def _other_outputs(
    setup: Any, learned: Array, work: Array, j: int, block: Block, first: int, count: int
) -> None:
    stride, slot_size, outputs = setup.stride, setup.slot, block.outputs
    for output in range(1, outputs):
        z = (setup.rows + TARGETS + output) * stride + j
        for i in range(count):
            n = at((first + i) * outputs + output)
            y = block.y[n]
            for row in range(GROUP):
                p, step = _rotation(work, i * slot_size + stride, row)
                y = _answer(learned, z + row, y, block.d[n], p, step)
            block.y[n] = y


@inlined
def _through(tile: Any, work: Array, u: int, notes: int) -> Any:
    """Pass the part of one regressor that begins at work[u] through a tile's rows, and give them back."""
    a, x = eliminated(tile[0], load(work, u, tile[0]), _rotation(work, notes, 0))
    b, x = eliminated(tile[1], x, _rotation(work, notes, 1))
    c, x = eliminated(tile[2], x, _rotation(work, notes, 2))
    d, x = eliminated(tile[3], x, _rotation(work, notes, 3))
    store(work, u, x)
    return a, b, c, d


@inlined
def _tile(
    stride: int, slot_size: int, learned: Array, work: Array, j: int, k: int, count: int, size: Any
) -> None:
    """The group's rows from U[j, k], for as many columns as the vector `size` has lanes."""
    a = j * stride + k
    b, c, d = a + stride, a + 2 * stride, a + 3 * stride
    tile = load(learned, a, size), load(learned, b, size), load(learned, c, size), load(learned, d, size)
    slot, last = 0, (count - 1) * slot_size
    while slot < last:  # one at a time, LLVM would copy the tile between registers for each
        tile = _through(tile, work, slot + k, slot + stride)
        tile = _through(tile, work, slot + slot_size + k, slot + slot_size + stride)
        slot += 2 * slot_size
    if slot == last:
        tile = _through(tile, work, slot + k, slot + stride)
    for row in range(GROUP):
        store(learned, a + row * stride, tile[row])


@inlined
def sweep(setup: Any, learned: Array, work: Array, block: Block, first: int, count: int) -> None:
    """For each sample solve pᵀU = uᵀ, add pᵀz to y, and rotate u and d into U and z. It uses up the slots."""
    rows, stride, slot_size = setup.rows, setup.stride, setup.slot
    for j in range(0, rows, GROUP):
        _corner(setup, learned, work, j, block, first, count)
        _other_outputs(setup, learned, work, j, block, first, count)
        k = j + GROUP
        while k + lanes(work) < rows:
            _tile(stride, slot_size, learned, work, j, k, count, zeros(work, 2))
            k += 2 * lanes(work)
        if k < rows:
            _tile(stride, slot_size, learned, work, j, k, count, zeros(work, 1))
