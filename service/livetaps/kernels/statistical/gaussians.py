"""A Gaussian for each class, by running maximum likelihood.

A class's covariance is kept as UᵀDU, with U unit upper triangular. Solving pᵀU = (u − mean)ᵀ gives the
innovations p, which are independent with variances D. They serve both the density and the update.

`learned` is rows of one stride, each laid out like a regressor. Each class has MEANS, SPREADS (the
covariance's diagonal), PIVOTS (D) and then U's rows. After the classes come MEANS and SPREADS of all samples
pooled. `work` is such rows too: first those that the classes share, and then each one's own.
"""

from typing import Any

from livetaps.kernels.elementary import Lanes, formula
from livetaps.kernels.jit import Array, inlined
from livetaps.kernels.simd import fma, intrinsic, lane, lanes, load, shuffled, store, zeros
from livetaps.kernels.state import ZERO, at

MEANS, SPREADS, PIVOTS, FACTOR = range(4)
# The regressor, padded with zeros; 1 for each feature; the rotations' steps; the pooled floors.
REGRESSOR, LIVE, STEPS, FLOORS, SHARED_ROWS = range(5)
INNOVATIONS, PRECISIONS, OWN_ROWS = range(3)


@formula
def at_least(values: Lanes, least: Lanes) -> Lanes:
    return values.at_least(least)


@formula
def _surprise(p: Lanes, step: Lanes) -> Lanes:
    """p² / D, small enough to be summed."""
    return (p * step).at_most(p.format.max * p.format.eps)


@intrinsic
def _without(_: Any, vector: Any, index: Any) -> Any:
    """With 0 in that lane."""
    return vector(vector, index), lambda context, builder, _, args: builder.insert_element(
        args[0], context.get_constant(vector.dtype, 0), args[1]
    )


@intrinsic
def _sums_before(_: Any, vector: Any) -> Any:
    """In each lane, the sum of those before it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def shifted(values: Any, by: int) -> Any:
            return shuffled(builder, values.type(None), values, range(size - by, 2 * size - by))

        size = vector.lanes
        sums = shifted(args[0], 1)
        for level in range((size - 2).bit_length()):
            sums = builder.fadd(sums, shifted(sums, 1 << level))
        return sums

    return vector(vector), emit


@inlined
def own_row(setup: Any, k: int, row: int) -> int:
    """Where in `work` class k has it."""
    start: int = (SHARED_ROWS + k * OWN_ROWS + row) * setup.stride
    return start


@inlined
def innovate(setup: Any, learned: Array, work: Array) -> None:
    """Find each class's p, a register at a time. The classes take turns, so that their waits overlap."""
    stride, width, size = setup.stride, setup.width, setup.class_size
    classes, across = setup.classes, lanes(work)
    first, apart = own_row(setup, ZERO, INNOVATIONS), OWN_ROWS * stride
    for column in range(0, width, across):
        u = load(work, column, 1)
        for k in range(classes):
            p, entry = first + k * apart, k * size + column + FACTOR * stride
            a = load(learned, k * size + column, 1)
            b = c = d = zeros(work, 1)
            while p < first + k * apart + column:
                for _ in range(across):
                    a, b, c, d = b, c, d, fma(work[at(p)], load(learned, entry, 1), a)
                    p, entry = p + 1, entry + stride
            store(work, p, u - ((a + b) + (c + d)))
        for k in range(classes if column + 1 < width else 0):  # the triangle on the diagonal
            left, corner = (
                load(work, first + k * apart + column, 1),
                k * size + (FACTOR + column) * stride + column,
            )
            for j in range(across - 1):
                if column + j + 1 < width:
                    left -= lane(left, j) * _without(load(learned, corner + j * stride, 1), j)
            store(work, first + k * apart + column, left)


@inlined
def average(setup: Any, learned: Array, work: Array, own: int, counter: int) -> float:
    """Take the regressor into a row of means and one of spreads. Gives its share, a."""
    learned[at(counter)] = min(setup.forget * learned[at(counter)] + 1, setup.longest)
    share: float = 1 / learned[at(counter)]
    spreads = own + SPREADS * setup.stride
    for j in range(0, setup.width, lanes(work)):
        change = load(work, j, 1) - load(learned, own + j, 1)
        store(learned, own + j, load(learned, own + j, 1) + share * change)
        store(learned, spreads + j, (1 - share) * (load(learned, spreads + j, 1) + share * change * change))
    return share


@inlined
def _rotate(setup: Any, learned: Array, work: Array, k: int, end: int, registers: int) -> int:
    """The columns of U just before `end`, from the diagonal up. Gives the first of them."""
    stride, column, p = setup.stride, int(end - registers * lanes(work)), own_row(setup, k, INNOVATIONS)
    below, top = zeros(work, registers), k * setup.class_size + FACTOR * stride + column  # of pᵀU, by row
    for j in range(min(end, setup.width) - 1, -1, -1):
        entries = load(learned, top + j * stride, registers)
        store(learned, top + j * stride, fma(work[at(STEPS * stride + j)], below, entries))
        below = fma(work[at(p + j)], entries, below)
    return column


@inlined
def widen(setup: Any, learned: Array, work: Array, k: int, share: float) -> None:
    """C ← (1 − a)(C + a δδᵀ), where δ = u − mean, by Givens rotations without square roots.

    α starts as 1 / a and gains p² / D at each pivot, which grows by the same ratio.
    """
    stride, across, alpha = setup.stride, lanes(work), 1 / share + zeros(work, 1)
    pivots, innovations = k * setup.class_size + PIVOTS * stride, own_row(setup, k, INNOVATIONS)
    for j in range(0, setup.width, across):
        # A pivot of 0 would take rounding error for a new direction.
        least = setup.ridge * load(learned, setup.pooled + SPREADS * stride + j, 1)
        pivot = at_least(load(learned, pivots + j, 1), at_least(least, setup.least_pivot))
        p = load(work, innovations + j, 1)
        gained = _surprise(p, p / pivot)
        before = alpha + _sums_before(gained)
        after = before + gained
        store(work, STEPS * stride + j, p / pivot / after)
        store(learned, pivots + j, (1 - share) * pivot * (after / before))
        alpha = lane(after, across - 1) - zeros(work, 1)
    end = stride
    while end >= 4 * across:
        end = _rotate(setup, learned, work, k, end, 4)
    if end >= 2 * across:
        end = _rotate(setup, learned, work, k, end, 2)
    if end:
        _rotate(setup, learned, work, k, end, 1)
