"""Givens rotations without square roots, which take a batch of samples into U, g and z.

A row of U needs a sample only as the rows above have left it. So the whole batch passes through one group of
rows before the next, and within a group each row works one sample behind the row above. That gives a vector
of rotations at each step, with a lane for each row. Each entry still meets the same operations in the same
order, however the samples fall into batches.

`learned` holds U's rows and then more rows of the same stride: g, what `drift` keeps, the counters, each
output's z, and each output's base. A row is laid out like a regressor, followed by the constant of `bias`.

In `work` each sample has a slot, which is its regressor as such a row, and a line in the ledger: α, each
output's y and d, and the ceilings on g, one for each input and one for the constant. An α of 0 marks a sample
that is answered but not learned from. The notes are one group's rotations: negated pivots, and steps.
"""

from typing import Any

from livetaps.kernels.elementary import Lanes, formula, where
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.matrices import Matrix
from livetaps.kernels.pairs import doubled, over, powers, times
from livetaps.kernels.registers import local, negated, pushed, width_of
from livetaps.kernels.simd import conjugate, fma, lane, lanes, load, load_field, partwise_fma, store, zeros
from livetaps.kernels.state import ZERO, at

GROUP = 8  # the most rows in a group
_SQUARE, _TILE = (
    GROUP * GROUP,
    GROUP * 32,
)  # the most elements in its corner, and in two registers of each row
GAINS, LEVELS, OWED, COUNTERS, TARGETS = range(5)  # the rows after U
ALPHA, ANSWERS = range(2)  # in a line of the ledger


@formula
def _if_learned(alpha: Lanes, new: Lanes, old: Lanes) -> Lanes:
    return where(alpha > 0, new, old)


@formula
def _at_most(values: Lanes, most: Lanes) -> Lanes:
    return values.at_most(most)


@inlined
def _eliminated(entry: Any, x: Any, minus_p: Any, step: Any) -> tuple[Any, Any]:
    """Entries of U after a rotation, and what is left of x for the rows below."""
    x = fma(minus_p, entry, x)
    return fma(step, x, entry), x


@inlined
def _answered(work: Array, place: int, done: int, rotation: tuple[Any, Any], state: Any) -> Any:
    """One step for an output. Its y and d are at `place`, and y goes to `done` as it leaves the last row."""
    (p, step), (z, y, d) = rotation, state
    y, d = fma(p, z, pushed(work[at(place)], y)), pushed(work[at(place + 1)], d)
    work[at(done)] = lane(y, width_of(y) - 1)
    return fma(step, d - y, z), y, d


@inlined
def source_of(setup: Any, column: int) -> Any:
    """Which of a sample's ceilings a column has. Padding has a g of 0, so any will do."""
    if column >= setup.width:
        return setup.sources - 1
    return column % setup.inputs if setup.inputs > 1 else 0


@kernel
def corner(
    setup: Any, work: Array, u: Matrix, gains: int, targets: int, xs: Matrix, count: int, j: int
) -> None:
    """Pass samples through a group's triangle, which `u` begins with, and leave its rotations in the notes.

    For each pivot p, α ← α + g|p|², and g shrinks by the same ratio and then forgets. The group's g and z are
    in `u` too, at those places. If its first column, j, is negative, there is no forgetting and no ceiling.
    """
    nothing, values = zeros(work, load_field(setup.group)), u.values
    size, line, ledger, notes, stage = width_of(nothing), setup.line, setup.ledger, setup.notes, setup.stage
    diagonals, rests, tops, ceilings = (
        local(work[0], _SQUARE),
        local(work[0], _SQUARE),
        local(work[0], GROUP),
        local(ZERO, GROUP),
    )
    for k in range(size):  # lane r of diagonal k is U[r, r + k], and likewise of the sample that row r is at
        store(work, stage + k * size, nothing)
        store(rests, k * size, nothing)
        ceilings[k] = ledger + setup.ceilings + (source_of(setup, j + k) if j >= 0 else 0) - k * line
    for r in range(size):
        for k in range(1, size - r):
            work[at(stage + k * size + r)] = values[at(u.start + r * u.stride + r + k)]
    for k in range(1, size):
        store(diagonals, k * size, load(work, stage + k * size, nothing))
    g, growth = (
        doubled(load(values, gains, nothing), nothing),
        doubled(setup.growth if j >= 0 else 1, nothing),
    )
    alpha, state = nothing, (load(values, targets, nothing), nothing, nothing)
    for s in range(count + size - 1):
        own, x = ledger + min(s, count - 1) * line, xs.start + min(s, count - 1) * xs.stride
        done = ledger + (s + 1 - size) * line
        for k in range(size):
            tops[k] = work[at(ceilings[k] + s * line)]
        alpha = doubled(pushed(work[at(own + ALPHA)] if s < count else 0, alpha), nothing)
        p = pushed(xs.values[at(x)], load(rests, size, nothing))
        capped = _at_most(g, doubled(load(tops, 0, nothing), nothing))
        after = partwise_fma(capped, powers(p), alpha)
        share = over(capped, after)
        g = _if_learned(alpha, times(share, times(alpha, growth)), g)
        step, alpha = _if_learned(alpha, times(share, conjugate(p)), 0), _if_learned(alpha, after, 0)
        for k in range(1, size):
            rest = pushed(xs.values[at(x + k)], load(rests, (k + 1) % size * size, nothing))
            entries, rest = _eliminated(load(diagonals, k * size, nothing), rest, negated(p), step)
            store(diagonals, k * size, entries)
            store(rests, k * size, rest)
        store(work, notes + 2 * s * size, negated(p))
        store(work, notes + (2 * s + 1) * size, step)
        work[at(done + ALPHA)] = lane(alpha, size - 1).real
        state = _answered(work, own + ANSWERS, done + ANSWERS, (p, step), state)
    for k in range(1, size):
        store(work, stage + k * size, load(diagonals, k * size, nothing))
    for r in range(size):
        values[at(gains + r)] = lane(g, r).real
        for k in range(1, size - r):
            values[at(u.start + r * u.stride + r + k)] = work[at(stage + k * size + r)]
    store(values, targets, state[0])
    for output in range(1, setup.outputs):
        z, place = targets + output * u.stride, ledger + ANSWERS + 2 * output
        state = load(values, z, nothing), nothing, nothing
        for s in range(count + size - 1):
            rotation = (
                negated(load(work, notes + 2 * s * size, nothing)),
                load(work, notes + (2 * s + 1) * size, nothing),
            )
            state = _answered(
                work, place + min(s, count - 1) * line, place + (s + 1 - size) * line, rotation, state
            )
        store(values, z, state[0])


@inlined
def tile(setup: Any, work: Array, u: Matrix, xs: Matrix, first: int, count: int, across: Any) -> None:
    """Apply the notes to as many columns as `across` has lanes, for the samples from `first` on."""
    size, rows, width = width_of(load_field(setup.group)), local(work[0], _TILE), width_of(across)
    for r in range(size):
        store(rows, r * width, load(u.values, u.start + r * u.stride, across))
    notes, place = setup.notes + 2 * size * first, xs.start + first * xs.stride
    for _ in range(first, count):
        x = load(xs.values, place, across)
        for r in range(size):
            note = notes + r * (2 * size + 1)
            entries, x = _eliminated(load(rows, r * width, across), x, work[at(note)], work[at(note + size)])
            store(rows, r * width, entries)
        store(xs.values, place, x)
        notes, place = notes + 2 * size, place + xs.stride
    for r in range(size):
        store(u.values, u.start + r * u.stride, load(rows, r * width, across))


@inlined
def sweep(setup: Any, learned: Array, work: Array, count: int) -> None:
    """For each sample solve pᵀU = uᵀ, add pᵀz to y, and rotate u and d into U and z. It uses up the slots."""
    columns, stride, slot, size = setup.columns, setup.stride, setup.slot, width_of(load_field(setup.group))
    gains, targets = (setup.rows + GAINS) * stride, (setup.rows + TARGETS) * stride
    for j in range(0, columns, size):
        u = Matrix(learned, j * stride + j, stride)
        corner(setup, work, u, gains + j, targets + j, Matrix(work, j, slot), count, j)
        k = j + size
        while k < columns:
            u, xs = Matrix(learned, j * stride + k, stride), Matrix(work, k, slot)
            if k + lanes(work) < columns:
                tile(setup, work, u, xs, ZERO, count, zeros(work, 2))
            else:
                tile(setup, work, u, xs, ZERO, count, zeros(work, 1))
            k += 2 * lanes(work)
