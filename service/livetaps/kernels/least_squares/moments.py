"""The means and covariances that a memory holds, and the weights that fit them.

The columns are a regressor's and then d's, made up with zeros to a stride of whole registers. A covariance
has a row of E[conj(zᵢ) zⱼ] for each of the regressor's columns, and only j ≥ i matters. So it is kept in
panels of four rows, each from the register that holds its diagonal. Moments are kept as averages about the
mean, so that neither an offset nor a long run costs precision.
"""

import math
from typing import Any

import numpy as np

from livetaps.kernels.jit import Array, inlined, kernel, summing
from livetaps.kernels.matrices import ADD, REPLACE, ROWS, Matrix, multiply
from livetaps.kernels.products import dot
from livetaps.kernels.simd import conjugate, fma, lanes, load, store, zeros
from livetaps.kernels.state import at, power

# A memory's numbers: its weight in samples, that of its plain mean, the samples since it was last solved,
# and the evidence that it does better than the main memory.
MASS, PLAIN_MASS, FRESH, EVIDENCE = range(4)

SHRINKAGE = 0.25  # of the ridge that suits weights which share d's variance equally

_ROWS: Any = np.intp(ROWS)  # a plain literal would compile `multiply` once more


@inlined
def measure(setup: Any, learned: Array, work: Array, rows: int) -> None:
    """The moments of the gathered samples, into `work`. The samples are left centred."""
    stride, samples, share = setup.stride, setup.samples, learned.dtype.type(1 / rows).real
    for j in range(0, stride, lanes(work)):
        mean = squares = zeros(work, 1)
        if setup.bias:
            first = load(learned, samples + j, 1)  # about which a constant column's mean is exact
            for n in range(rows):
                mean += load(learned, samples + n * stride + j, 1) - first
            mean = fma(mean, share, first)
        for n in range(rows):
            centred = load(learned, samples + n * stride + j, 1) - mean
            store(learned, samples + n * stride + j, centred)
            squares = fma(conjugate(centred), centred, squares)
        store(work, setup.span_mean + j, mean)
        store(work, setup.span_variance + j, share * squares)
    panel = setup.span_products
    for i in range(0, setup.width, ROWS):
        left = i & -lanes(work)
        across, down = Matrix(learned, samples + left, stride), Matrix(learned, samples + i, 1)
        multiply(
            Matrix(work, panel, stride - left), down, stride, across, _ROWS, rows, stride - left, REPLACE
        )
        panel += ROWS * (stride - left)


@inlined
def merge(setup: Any, learned: Array, work: Array, memory: int, rows: int, shares: Any) -> None:
    """Give what `measure` found a share of a memory, and another of its plain mean."""
    number, stride, steps = learned.dtype.type, setup.stride, setup.pivots
    share, plain_share, kept = number(shares[0]).real, number(shares[1]).real, number(1 - shares[0]).real
    for j in range(0, stride, lanes(work)):
        mean, plain, variance = memory + setup.mean + j, memory + setup.plain + j, memory + setup.variance + j
        fresh, old = load(work, setup.span_mean + j, 1), load(learned, variance, 1)
        step = fresh - load(learned, mean, 1)
        store(work, steps + j, step)
        store(learned, mean, fma(share, step, load(learned, mean, 1)))
        store(learned, plain, fma(plain_share, fresh - load(learned, plain, 1), load(learned, plain, 1)))
        new = fma(kept * conjugate(step), step, load(work, setup.span_variance + j, 1))
        store(learned, variance, fma(share, new - old, old))
    place, covariance, products, each = (
        0,
        memory + setup.covariance,
        setup.span_products,
        number(1 / rows).real,
    )
    for i in range(0, setup.width, ROWS):
        left, own = i & -lanes(work), work[at(steps + i) :]
        between = kept * own[0], kept * own[1], kept * own[2], kept * own[3]
        for j in range(left, stride, lanes(work)):
            step = load(work, steps + j, 1)
            for row in range(ROWS):
                k = place + row * (stride - left) + j - left
                old = load(learned, covariance + k, 1)
                change = fma(between[row].conjugate(), step, each * load(work, products + k, 1) - old)
                store(learned, covariance + k, fma(share, change, old))
        place += ROWS * (stride - left)


@inlined
def _variance(setup: Any, learned: Array, memory: int, column: int) -> float:
    variance: float = learned[at(memory + setup.variance + column)].real
    return variance


@inlined
def _choose_ridges(setup: Any, learned: Array, work: Array, memory: int, errors: int) -> None:
    """They follow the variances and the share of d that is left unexplained.

    So they are the same at any scale, and vanish with the noise.
    """
    width, unexplained = setup.width, 0.0
    for output in range(setup.outputs):
        whole = _variance(setup, learned, setup.main, width + output) + setup.tiny
        unexplained += min(work[at(errors + output)].real / whole, 1.0)
    strength = SHRINKAGE * width * unexplained / (setup.outputs * learned[at(memory + MASS)].real)
    for first in range(setup.inputs):  # an input's highest variance, as its older taps learn of a rise late
        highest, i = 0.0, first
        while i < width:
            highest, i = max(highest, _variance(setup, learned, setup.main, i)), i + setup.inputs
        while i > first:
            i -= setup.inputs
            own = _variance(setup, learned, memory, i)
            work[at(setup.pivots + i)] = strength * highest + setup.rounding * own + setup.tiny


@inlined
def _factor_panel(setup: Any, work: Array, i: int) -> None:
    """Turn what is left of these rows, negated, into rows of U. Each ridge gives way to 1 / U[i, i]."""
    stride, number = setup.stride, work.dtype.type
    a = setup.factor + i * stride
    b, c, d = a + stride, a + 2 * stride, a + 3 * stride
    scale_a = _scale(setup, work, i, work[at(a + i)].real)
    ab, ac, ad = scale_a * work[at(a + i + 1)], scale_a * work[at(a + i + 2)], scale_a * work[at(a + i + 3)]
    ba, ca, da = ab.conjugate(), ac.conjugate(), ad.conjugate()
    scale_b = _scale(setup, work, i + 1, work[at(b + i + 1)].real + power(ab))
    bc, bd = scale_b * (work[at(b + i + 2)] + ba * ac), scale_b * (work[at(b + i + 3)] + ba * ad)
    cb, db = bc.conjugate(), bd.conjugate()
    scale_c = _scale(setup, work, i + 2, work[at(c + i + 2)].real + power(ac) + power(bc))
    dc = number(scale_c * (work[at(c + i + 3)] + ca * ad + cb * bd)).conjugate()
    scale_d = _scale(setup, work, i + 3, work[at(d + i + 3)].real + power(ad) + power(bd) + power(dc))
    for j in range(i & -lanes(work), stride, lanes(work)):
        first = scale_a * load(work, a + j, 1)
        second = scale_b * fma(ba, first, load(work, b + j, 1))
        third = scale_c * fma(cb, second, fma(ca, first, load(work, c + j, 1)))
        fourth = scale_d * fma(dc, third, fma(db, second, fma(da, first, load(work, d + j, 1))))
        store(work, a + j, first)
        store(work, b + j, second)
        store(work, c + j, third)
        store(work, d + j, fourth)


@inlined
def _scale(setup: Any, work: Array, i: int, left: float) -> Any:
    """−1 / U[i, i]. It is 0 in the padding, and where rounding has swallowed the pivot."""
    ridge = work[at(setup.pivots + i)].real
    pivot = ridge - left
    scale = work.dtype.type(
        math.sqrt(pivot) * (1 / pivot) if i < setup.width and 2 * pivot > ridge else 0
    ).real
    work[at(setup.pivots + i)] = scale
    return -scale


@summing
def _later_terms(work: Array, row: int, stride: int, w: int, count: int) -> Any:
    """The products of w with a panel's rows."""
    a = b = c = d = work.dtype.type(0)
    for j in range(count):
        value = work[at(w + j)]
        a += work[at(row + j)] * value
        b += work[at(row + stride + j)] * value
        c += work[at(row + 2 * stride + j)] * value
        d += work[at(row + 3 * stride + j)] * value
    return a, b, c, d


@inlined
def _substitute(setup: Any, work: Array, column: int) -> None:
    """Solve U w = that column of the factor, into `solution`."""
    stride, width, w = setup.stride, setup.width, setup.solution
    for i in range((width - 1) & -ROWS, -1, -ROWS):
        panel = setup.factor + i * stride
        later = _later_terms(work, panel + i + ROWS, stride, w + i + ROWS, width - i - ROWS)
        for row in range(ROWS - 1, -1, -1):
            rest = work[at(panel + row * stride + column)] - later[row]
            for j in range(ROWS - 1, row, -1):
                rest -= work[at(panel + row * stride + i + j)] * work[at(w + i + j)]
            work[at(w + i + row)] = rest * work[at(setup.pivots + i + row)].real if i + row < width else 0


@kernel
def solve(setup: Any, learned: Array, work: Array, memory: int, anchor: int, errors: int) -> None:
    """Set a memory's weights from (R + ridge) w = r + ridge · anchor, by Cholesky's R + ridge = UᴴU.

    `work[errors:]` has the power of what is left unexplained. The columns of r ride along with those of R.
    """
    width, stride, factor, panel = setup.width, setup.stride, setup.factor, memory + setup.covariance
    _choose_ridges(setup, learned, work, memory, errors)
    for i in range(0, width, ROWS):
        left = i & -lanes(work)
        for j in range(left, stride, lanes(work)):
            for row in range(ROWS):
                values = load(learned, panel + row * (stride - left) + j - left, 1)
                store(work, factor + (i + row) * stride + j, zeros(work, 1) - values)
        for output in range(setup.outputs):
            for row in range(i, min(i + ROWS, width)):
                pull = work[at(setup.pivots + row)].real * learned[at(anchor + output * setup.row + row)]
                work[at(factor + row * stride + width + output)] -= pull
        rest, above = Matrix(work, factor + i * stride + left, stride), Matrix(work, factor + left, stride)
        if i:
            multiply(rest, Matrix(work, factor + i, 1), stride, above, _ROWS, i, stride - left, ADD)
        _factor_panel(setup, work, i)
        panel += ROWS * (stride - left)

    for output in range(setup.outputs):
        w = memory + setup.weights + output * setup.row
        _substitute(setup, work, width + output)
        for j in range(width):
            value = work[at(setup.solution + j)]
            learned[at(w + j)] = value if power(value) < setup.huge else 0
        fitted = dot(learned, w, learned, memory + setup.plain, width)
        learned[at(w + width)] = learned[at(memory + setup.plain + width + output)] - fitted
    learned[at(memory + FRESH)] = 0
