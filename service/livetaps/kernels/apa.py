"""Affine projection: with U the last `order` regressors learned from, and e their errors as they stand,

    w ← (1 − μ·leak) w + μ Uᴴ a,   where (U Uᴴ + eps I) a = ψ(e).

Only the newest row of U Uᴴ is new, and the older errors follow from the update before. A regressor's share
of the updates is gathered in one number, and added to the weights once, as it leaves U. So the true weights
are those kept plus Uᴴ·shares.

Samples go in runs that are all learned from. Within one, U is read from the line, its products slide, and
U Uᴴ is factored for a register of samples at once. So a sample costs 2 taps + order² + order³ / (6 lanes).

Between runs the regressors lie in a ring, where the slot of the oldest is free. All else is in order of age,
newest first.
"""

from typing import Any, NamedTuple

from livetaps.kernels.block import Block
from livetaps.kernels.elementary import Lanes, formula, where
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.lms import flush_leaked
from livetaps.kernels.losses import SQUARED, slope, threshold_for
from livetaps.kernels.pairs import doubled, scaled, times
from livetaps.kernels.registers import local
from livetaps.kernels.rows import as_regressor, copy_regressor, dot, inner, regressor, step_along, sweep
from livetaps.kernels.simd import conjugate, fma, lanes, load, store, zeros
from livetaps.kernels.state import ZERO, at, copy
from livetaps.kernels.windows import Line, inner_products, onward

LONGEST = 256  # samples in a run
UNROLLED = 4  # the highest order that has a kernel of its own
_COLUMNS = 4 * UNROLLED


class Run(NamedTuple):
    start: int  # in the block
    samples: int
    free: int  # the ring's slot for its first regressor


@inlined
def _order(plan: Any) -> int:
    """A low order is in the record's type too. As a constant, it unrolls the loops over U's rows."""
    order: int = len(plan.unrolled) - 1 or plan.order
    return order


@inlined
def _in_ring(plan: Any, run: Run, n: int) -> int:
    """Where the ring has the regressor of the run's sample n, which is at least −order and at most 0."""
    slot = run.free - n
    place: int = plan.regressors + (slot if slot < _order(plan) else slot - _order(plan)) * plan.row
    return place


@inlined
def _product(plan: Any, lag: int, n: int) -> int:
    """Where `work` has u[n]·conj(u[n − lag]). So entry (i, j ≥ i) of U Uᴴ is at lag j − i of n − i."""
    place: int = plan.products + lag * (_order(plan) + LONGEST) + _order(plan) + n
    return place


@kernel
def _multiply(plan: Any, learned: Array, work: Array, block: Block, run: Run) -> None:
    """Make the products of the run's regressors with those before them."""
    us = onward(Line(block.line, block.first, block.hop), run.start)
    copy(work, plan.energies + run.start, work, _product(plan, ZERO, ZERO), run.samples)
    for n in range(min(run.samples, _order(plan) - 1)):
        u = regressor(plan, us.values, us.first + n * us.hop)
        for lag in range(n + 1, _order(plan)):
            work[at(_product(plan, lag, n))] = inner(learned, _in_ring(plan, run, n - lag), u)
    for lag in range(1, min(run.samples, _order(plan))):
        to, later = _product(plan, lag, lag), onward(us, lag)
        inner_products(work, to, run.samples - lag, us, later, block.width, plan.bias)


@formula
def _inverse(pivot: Lanes, least: Lanes, tiny: Lanes) -> Lanes:
    return where(pivot > least.at_least(tiny), 1 / pivot, 0)


@inlined
def _factor(plan: Any, work: Array, n: int, eps: float) -> None:
    """U Uᴴ + eps I = Rᴴ D R, with R's diagonal of ones replaced by 1/D, and the rest of Rᴴ D below it.

    Each entry is a register, for the samples from n on. A regressor that the newer ones all but span gets
    1/D = 0, which leaves it out.
    """
    order, factors, step = _order(plan), plan.factors, lanes(work)
    across = order * step
    for i in range(order):
        row, column = factors + i * across, factors + i * step
        inverse = whole = load(work, _product(plan, ZERO, n - i), 1)
        for j in range(i, order):
            spanned = zeros(work, 1)
            for k in range(i):
                above = load(work, factors + k * across + j * step, 1)
                spanned = fma(load(work, row + k * step, 1), above, spanned)
            value = load(work, _product(plan, j - i, n - i), 1) - spanned
            if j == i:
                least = times(doubled(plan.dependent, value), doubled(whole + eps, value))
                inverse = _inverse(doubled(value + eps, value), least, doubled(plan.tiny, value))
                store(work, row + i * step, inverse)
            else:
                store(work, column + j * across, conjugate(value))
                store(work, row + j * step, times(value, inverse))


@inlined
def _project(plan: Any, learned: Array, work: Array, n: int, output: int, step: Any, d: Any, y: Any) -> None:
    """Take a sample into one output's U, and update its shares and its y for the regressors there."""
    (mu, keep, eps), order, number, apart = step, _order(plan), learned.dtype.type, lanes(work)
    shares, ds, ys = plan.shares + output * order, plan.targets + output * order, plan.fits + output * order
    factors, across = plan.factors + (n & apart - 1), order * apart
    # Four columns: a, what the forward substitution leaves of each μ ψ(e), and the shares and ys so far.
    columns = local(y, _COLUMNS) if len(plan.unrolled) > 1 else work[at(plan.columns) :]
    a, rests, new_shares, new_ys = columns, columns[order:], columns[2 * order :], columns[3 * order :]
    threshold, share, plain = threshold_for(plan, learned, output, d, d - y), number(0), plan.loss == SQUARED
    for i in range(order):  # the older samples move down a place as it goes
        row = factors + i * across
        wanted = rest = scaled(d - y if plain else number(slope(plan, d - y, threshold)), mu)
        for k in range(i):
            rest -= work[at(row + k * apart)] * a[at(k)]
        a[at(i)], rests[at(i)] = scaled(rest, work[at(row + i * apart)].real), rest
        new_shares[at(i)], share = scaled(share, keep), learned[at(shares + i)]
        learned[at(ds + i)], d = d, learned[at(ds + i)]
        new_ys[at(i)], y = scaled(y, keep) + wanted, learned[at(ys + i)]
    for i in range(order - 1, -1, -1):
        column, rest = factors + i * apart, rests[at(i)]
        for k in range(order - 1, i, -1):
            rest -= work[at(column + k * across)].conjugate() * a[at(k)]
        inverse = work[at(column + i * across)].real
        a[at(i)] = share = scaled(rest, inverse)
        learned[at(shares + i)] = new_shares[at(i)] + share
        unmet = scaled(share, eps) if inverse else rest  # U Uᴴ a is μ ψ(e) less this
        learned[at(ys + i)] = new_ys[at(i)] - unmet


@inlined
def _unsettled(plan: Any, learned: Array, work: Array, n: int, output: int) -> Any:
    """What the shares add to y."""
    y = learned.dtype.type(0)
    for lag in range(_order(plan) - 1, 0, -1):
        y += learned[at(plan.shares + output * _order(plan) + lag - 1)] * work[at(_product(plan, lag, n))]
    return y


@inlined
def _leaving(plan: Any, learned: Array, block: Block, run: Run, n: int) -> Any:
    """The regressor that leaves U as sample n comes in."""
    if n < _order(plan):
        return as_regressor(plan, learned, _in_ring(plan, run, n - _order(plan)))
    return regressor(plan, block.line, block.first + (run.start + n - _order(plan)) * block.hop)


@kernel
def _learn(plan: Any, learned: Array, work: Array, block: Block, run: Run) -> int:
    """Gives the ring's free slot after the run."""
    order, real, outputs = _order(plan), block.mu.dtype.type, block.outputs
    for i in range(1, order):
        for j in range(i, order):
            work[at(_product(plan, j - i, -i))] = learned[at(plan.gram + (i - 1) * order + j - 1)]
    keep = real(1)
    for n in range(run.samples):
        if n % lanes(work) == 0:
            _factor(plan, work, n, block.eps)
        i, v = run.start + n, _leaving(plan, learned, block, run, n)
        u, mu = regressor(plan, block.line, block.first + i * block.hop), block.mu[at(i)]
        kept, keep = keep, real(1 - mu * plan.leak)
        for output in range(outputs):
            place, share = at(i * outputs + output), learned[at(plan.shares + (output + 1) * order - 1)]
            y = sweep(learned, output * plan.row, kept, share, v, u)
            block.y[place] = y = y + _unsettled(plan, learned, work, n, output)
            _project(plan, learned, work, n, output, (mu, keep, real(block.eps)), block.d[place], y)

    v = _leaving(plan, learned, block, run, run.samples)
    for output in range(outputs):
        last = at(plan.shares + (output + 1) * order - 1)
        step_along(learned, output * plan.row, keep, learned[last], v)
        learned[last] = 0
    for i in range(order):
        for j in range(i, order):
            learned[at(plan.gram + i * order + j)] = work[at(_product(plan, j - i, run.samples - 1 - i))]
    after = Run(run.start + run.samples, ZERO, (run.free - run.samples) % order)
    for n in range(-min(run.samples, order - 1), 0):
        copy_regressor(learned, _in_ring(plan, after, n), block, after.start + n, plan.bias)
    return after.free


@inlined
def _is_learned(plan: Any, work: Array, block: Block, i: int) -> bool:
    return bool(block.mu[at(i)] and block.eps + work[at(plan.energies + i)].real > plan.tiny)


def adapt(setup: Array, learned: Array, work: Array, block: Block) -> None:
    plan, samples, start = setup[0], len(block.mu), ZERO
    free = int(learned[at(plan.free)].real) if 0 <= learned[at(plan.free)].real < _order(plan) else 0
    us = Line(block.line, block.first, block.hop)
    inner_products(work, plan.energies, samples, us, us, block.width, plan.bias)
    while start < samples:
        stop, limit = start, min(start + LONGEST, samples)
        while stop < limit and _is_learned(plan, work, block, stop):
            stop += 1
        run = Run(start, max(stop - start, 1), free)
        _multiply(plan, learned, work, block, run)
        if stop > start:
            free = _learn(plan, learned, work, block, run)
        else:
            u = regressor(plan, us.values, us.first + start * us.hop)
            for output in range(block.outputs):
                y = dot(learned, output * plan.row, u) + _unsettled(plan, learned, work, ZERO, output)
                block.y[at(start * block.outputs + output)] = y
        start += run.samples
    learned[at(plan.free)] = free
    flush_leaked(plan, learned, block)
