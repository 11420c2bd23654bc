"""The means and covariances that a memory holds, and the weights that fit them.

The columns are a regressor's and then d's. A covariance is the lower triangle of E[conj(zᵢ) zⱼ], row by row,
without the products of one output with another. Moments are kept as averages about the mean, so that neither
an offset nor a long run costs precision.
"""

from typing import Any

from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.least_squares.products import dot, inner, subtract
from livetaps.kernels.state import at, copy, power

# A memory's numbers: its weight in samples, that of its plain mean, the samples since it was last solved,
# and the evidence that it does better than the main memory.
MASS, PLAIN_MASS, FRESH, EVIDENCE = range(4)

SHRINKAGE = 0.25  # of the ridge that suits weights which share d's variance equally


@inlined
def _row(setup: Any, i: int) -> int:
    """Where a row starts. It ends with its variance, at min(i, width)."""
    within: int = min(i, setup.width)
    return (within * (within + 1) >> 1) + (i - within) * (within + 1)


@inlined
def measure(setup: Any, learned: Array, work: Array, rows: int) -> None:
    """The mean and covariance of the gathered samples, into `work`. The samples are left centred."""
    number = learned.dtype.type
    for i in range(setup.columns):
        column, mean = setup.samples + i * setup.span, number(0)
        if setup.bias:
            first = learned[at(column)]  # about which a constant column's mean is exact
            for n in range(rows):
                mean += learned[at(column + n)] - first
            mean = number(first + mean * (1 / rows))
            for n in range(rows):
                learned[at(column + n)] -= mean
        work[at(setup.span_mean + i)] = mean
        last = min(i, setup.width)
        for j in range(last + 1):
            product = inner(learned, column, setup.samples + (j if j < last else i) * setup.span, rows)
            work[at(setup.span_covariance + _row(setup, i) + j)] = product * (1 / rows)


@inlined
def merge(setup: Any, learned: Array, work: Array, memory: int, share: float, plain_share: float) -> None:
    """Give what `measure` found those shares of a memory."""
    number, step = learned.dtype.type, setup.pivots
    for i in range(setup.columns):
        fresh, mean, plain = work[at(setup.span_mean + i)], memory + setup.mean + i, memory + setup.plain + i
        work[at(step + i)] = fresh - learned[at(mean)]
        learned[at(mean)] += share * work[at(step + i)]
        learned[at(plain)] += plain_share * (fresh - learned[at(plain)])
        between, part = number((1 - share) * work[at(step + i)].conjugate()), number(share).real
        row, new = memory + setup.covariance + _row(setup, i), setup.span_covariance + _row(setup, i)
        last = min(i, setup.width)
        work[at(step + last)] = work[at(step + i)]  # an output's own step follows the regressor's
        for j in range(last + 1):
            old = learned[at(row + j)]
            learned[at(row + j)] = old + part * (work[at(new + j)] + between * work[at(step + j)] - old)


@inlined
def _variance(setup: Any, learned: Array, memory: int, column: int) -> float:
    variance: float = learned[at(memory + setup.covariance + _row(setup, column + 1) - 1)].real
    return variance


@kernel
def solve(setup: Any, learned: Array, work: Array, memory: int, anchor: int, errors: int) -> None:
    """Set a memory's weights from (R + ridge) w = r + ridge · anchor, by Cholesky's method.

    The ridge follows the variances and the share of d that is left unexplained, of which `work[errors:]` has
    the power. So it is the same at any scale, and vanishes with the noise.
    """
    width, factor, pivots, unexplained = setup.width, setup.factor, setup.pivots, 0.0
    for output in range(setup.outputs):
        whole = _variance(setup, learned, setup.main, width + output) + setup.tiny
        unexplained += min(work[at(errors + output)].real / whole, 1.0) / setup.outputs
    strength = SHRINKAGE * width * unexplained / learned[at(memory + MASS)].real
    copy(learned, memory + setup.covariance, work, factor, _row(setup, setup.columns))
    for first in range(setup.inputs):  # an input's highest variance, as its older taps learn of a rise late
        highest = 0.0
        for i in range(first, width, setup.inputs):
            highest = max(highest, _variance(setup, learned, setup.main, i))
        for i in range(first, width, setup.inputs):
            work[at(pivots + i)] = highest
    for i in range(width):
        own = _variance(setup, learned, memory, i)
        ridge = strength * work[at(pivots + i)].real + setup.rounding * own + setup.tiny
        for output in range(setup.outputs):
            pull = ridge * learned[at(anchor + output * (width + 1) + i)].conjugate()
            work[at(factor + _row(setup, width + output) + i)] += pull
        pivot = own + ridge - _substitute(setup, work, i, i)
        work[at(pivots + i)] = pivot**-0.5 if 2 * pivot > ridge else 0.0  # or rounding has swallowed it

    for output in range(setup.outputs):
        row, w = factor + _row(setup, width + output), memory + setup.weights + output * (width + 1)
        _substitute(setup, work, width + output, width)
        for j in range(width - 1, -1, -1):
            value = work[at(row + j)] * work[at(pivots + j)]
            subtract(work, row, value, work, factor + _row(setup, j), j)
            learned[at(w + j)] = value.conjugate() if power(value) < setup.huge else 0
        fitted = dot(learned, w, learned, memory + setup.plain, width)
        learned[at(w + width)] = learned[at(memory + setup.plain + width + output)] - fitted
    learned[at(memory + FRESH)] = 0


@kernel
def _substitute(setup: Any, work: Array, i: int, count: int) -> float:
    """Turn the start of a covariance's row into the factor's, and give its energy."""
    row, other, total = setup.factor + _row(setup, i), setup.factor, 0.0
    for j in range(count):
        value = (work[at(row + j)] - inner(work, other, row, j)) * work[at(setup.pivots + j)].real
        work[at(row + j)] = value
        total += power(value)
        other += j + 1
    return total
