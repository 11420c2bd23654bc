"""Affine projection: with U the last `order` regressors learned from, and e their errors as they stand,

    w ← (1 − μ·leak) w + μ Uᴴ a,   where (U Uᴴ + eps I) a = ψ(e).

Only the newest row of U Uᴴ is new, and the older errors follow from the update before. A regressor's share
of the updates is gathered in one number, and added to the weights once, as it leaves U. So the true weights
are those kept plus Uᴴ·shares, and a sample costs (order + 2) taps + order³/6.

The regressors lie in a ring. All else is in order of age, newest first.
"""

import math
from typing import Any

from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.lms import divisor_of, flush_leaked
from livetaps.kernels.losses import slope, threshold_for
from livetaps.kernels.rows import clear_end, copy_regressor, dot, inner, step_along
from livetaps.kernels.state import ZERO, at, copy


@inlined
def _regressor(plan: Any, newest: int, age: int) -> int:
    slot = newest + age
    place: int = plan.regressors + (slot if slot < plan.order else slot - plan.order) * plan.row
    return place


@inlined
def _admit(plan: Any, learned: Array, work: Array) -> None:
    """Move U Uᴴ on by a sample. Entry (i, j) is u[i]·conj(u[j]), and is kept for j ≥ i."""
    order, gram = plan.order, plan.gram
    for i in range(order - 1, 0, -1):
        for j in range(i, order):
            learned[at(gram + i * order + j)] = learned[at(gram + (i - 1) * order + j - 1)]
    for j in range(order):
        learned[at(gram + j)] = work[at(plan.products + j)]


@inlined
def _factor(plan: Any, learned: Array, work: Array, eps: float) -> None:
    """U Uᴴ + eps I = Rᴴ D R, with R's diagonal of ones replaced by 1/D, and D R below it.

    A regressor that the newer ones all but span gets 1/D = 0, which leaves it out.
    """
    order, factors = plan.order, plan.factors
    for i in range(order):
        inverse = 0.0
        for j in range(i, order):
            value = learned[at(plan.gram + i * order + j)]
            whole = value.real + eps
            for k in range(i):
                value -= work[at(factors + i * order + k)] * work[at(factors + k * order + j)]
            if j == i:
                pivot = value.real + eps
                inverse = 1 / pivot if pivot > max(plan.dependent * whole, plan.tiny) else 0.0
                work[at(factors + i * order + i)] = inverse
            else:
                work[at(factors + j * order + i)] = value.conjugate()
                work[at(factors + i * order + j)] = value * inverse


@inlined
def _solve(plan: Any, work: Array) -> None:
    """In place."""
    order, factors, a = plan.order, plan.factors, plan.solution
    for i in range(order):
        value = work[at(a + i)]
        for k in range(i):
            value -= work[at(factors + i * order + k)] * work[at(a + k)]
        work[at(a + i)] = value * work[at(factors + i * order + i)].real
    for i in range(order - 2, -1, -1):
        value = work[at(a + i)]
        for k in range(i + 1, order):
            value -= work[at(factors + i * order + k)] * work[at(a + k)]
        work[at(a + i)] = value


@kernel
def _project(plan: Any, learned: Array, work: Array, output: int, mu: float, d: Any, y: Any) -> None:
    """Update one output's shares, and its y for the regressors in U."""
    order, a, keep = plan.order, plan.solution, 1 - mu * plan.leak
    shares, ds, ys = plan.shares + output * order, plan.targets + output * order, plan.fits + output * order
    for j in range(order - 1, 0, -1):
        for each in (shares, ds, ys):
            learned[at(each + j)] = learned[at(each + j - 1)]
    learned[at(shares)], learned[at(ds)], learned[at(ys)] = 0, d, y
    threshold = threshold_for(plan, learned, output, d, d - y)
    for j in range(order):
        work[at(a + j)] = mu * slope(plan, learned[at(ds + j)] - learned[at(ys + j)], threshold)
    _solve(plan, work)
    for i in range(order):
        change = work.dtype.type(0)
        for j in range(i):
            change += learned[at(plan.gram + j * order + i)].conjugate() * work[at(a + j)]
        for j in range(i, order):
            change += learned[at(plan.gram + i * order + j)] * work[at(a + j)]
        learned[at(ys + i)] = keep * learned[at(ys + i)] + change
        learned[at(shares + i)] = keep * learned[at(shares + i)] + work[at(a + i)]


def adapt(setup: Array, learned: Array, work: Array, block: Block) -> None:
    """Between samples U's oldest regressor has already been added to the weights, and its slot is free."""
    plan, outputs = setup[0], block.outputs
    order, row, products = plan.order, plan.row, plan.products
    free = int(learned[at(plan.free)].real) if 0 <= learned[at(plan.free)].real < order else 0
    clear_end(work, 0, row)
    for i in range(len(block.mu)):
        copy_regressor(work, 0, block, i, plan.bias)
        work[at(products)] = inner(work, 0, work, 0, row).real
        for j in range(1, order):
            work[at(products + j)] = inner(learned, _regressor(plan, free, j), work, 0, row)
        for output in range(outputs):
            y = dot(learned, output * row, work, 0, row)
            for j in range(1, order):
                y += learned[at(plan.shares + output * order + j - 1)] * work[at(products + j)]
            block.y[at(i * outputs + output)] = y
        mu = block.mu[i]
        if not mu or divisor_of(block.eps + work[at(products)].real, plan.normalised, plan.tiny) == math.inf:
            continue
        copy(work, ZERO, learned, _regressor(plan, free, 0), row)
        _admit(plan, learned, work)
        _factor(plan, learned, work, block.eps)
        oldest = _regressor(plan, free, order - 1)
        for output in range(outputs):
            place, last = at(i * outputs + output), at(plan.shares + (output + 1) * order - 1)
            _project(plan, learned, work, output, mu, block.d[place], block.y[place])
            step_along(learned, output * row, 1 - mu * plan.leak, learned[last], learned, oldest, row)
            learned[last] = 0
        free = (free or order) - 1
    learned[at(plan.free)] = free
    flush_leaked(plan, learned, block)
