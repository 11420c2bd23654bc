"""The posteriors that follow from `gaussians`.

Where maximum likelihood has an answer, a class's cost, −2 log(prior × density), is Σ p² / D + log(Π D) −
log(prior²). The precisions 1 / D and both products are kept in `work`, since little changes with each sample.
No logarithm is taken: binary exponents join the cost, and mantissas scale the odds at the end.
"""

import math
from typing import Any

from numba import types

from livetaps.kernels.block import Block
from livetaps.kernels.elementary import LN2, Lanes, decay, formula, where
from livetaps.kernels.jit import Array, inlined, kernel, summing
from livetaps.kernels.simd import fma, intrinsic, lanes, load, shuffled, store, total, zeros
from livetaps.kernels.state import ZERO, at, copy
from livetaps.kernels.statistical.gaussians import (
    FLOORS,
    INNOVATIONS,
    LIVE,
    PIVOTS,
    PRECISIONS,
    SPREADS,
    at_least,
    average,
    innovate,
    own_row,
    widen,
)

_WIDEST, _FACTORS = 1e15, 16  # so many variances, of at most this size, have a product in range


@formula
def _odds(cost: Lanes, scale: Lanes) -> Lanes:
    return decay(0.5 * cost) * scale.call("sqrt")


@formula
def _precision(pivot: Lanes, spread: Lanes, least_spread: Lanes) -> Lanes:
    """Without enough spread, it is too high to be taken."""
    return 1 / where(spread > least_spread, pivot, 0).at_least(pivot.format.tiny)


@formula
def _floor(pooled: Lanes, share: Lanes) -> Lanes:
    """The least variance. None is enough for a feature that has all but never varied."""
    return where(pooled > float(pooled.format.tiny / pooled.format.eps), share * pooled, pooled.format.max)


@formula
def _mantissa(x: Lanes) -> Lanes:
    places, bias = x.format.nmant, x.format.maxexp - 1
    return x.bitwise("and_", (1 << places) - 1).bitwise("or_", bias << places)


@formula
def _exponent(x: Lanes) -> Lanes:
    places, bias = x.format.nmant, x.format.maxexp - 1
    return x.bitwise("lshr", places).bitwise("or_", (bias + places) << places) - (2.0**places + bias)


@intrinsic
def _product(_: Any, vector: Any) -> Any:
    """Of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        while half := value.type.count // 2:
            value = builder.fmul(*(shuffled(builder, value, value, range(s, s + half)) for s in (0, half)))
        return builder.extract_element(value, context.get_constant(types.int32, 0))

    return vector.dtype(vector), emit


@inlined
def _summarise(setup: Any, learned: Array, work: Array, k: int) -> None:
    """A class's precisions, and its Π D: the logarithm of its powers of 2, over a register, and the rest."""
    stride, own, precisions = setup.stride, k * setup.class_size, own_row(setup, k, PRECISIONS)
    least = 0.0 if learned[at(setup.counts + k)] > setup.width else math.inf
    volume, exponents = 1.0 + zeros(work, 1), zeros(work, 1)
    for j in range(0, setup.width, lanes(work)):
        pivot, live = load(learned, own + PIVOTS * stride + j, 1), load(work, LIVE * stride + j, 1)
        spread = load(learned, own + SPREADS * stride + j, 1)
        store(work, precisions + j, live * _precision(pivot, spread, least))
        volume *= at_least(pivot, 1.0 - live)
        volume, exponents = _mantissa(volume), exponents + _exponent(volume)
    store(work, setup.log_volumes + k * lanes(work), LN2 * exponents)
    work[at(setup.volumes + k)] = _product(volume)


@inlined
def _take_priors(setup: Any, learned: Array, work: Array, label: int, share: float) -> None:
    """Give that share of the priors to a class, and split each prior² in the same way."""
    for k in range(0, setup.classes, lanes(work)):
        priors = load(learned, setup.priors + k, 1)
        if share:
            chosen = load(setup.unit, lanes(work) - min(max(label - k, -1), lanes(work)), 1)
            priors = at_least(
                fma(share, chosen, (1 - share) * priors), setup.least_pivot
            )  # above the denormals
            store(learned, setup.priors + k, priors)
        store(work, setup.log_priors + k, 2 * LN2 * _exponent(priors))
        store(work, setup.prior_squares + k, _mantissa(priors) * _mantissa(priors))


@inlined
def _is_possible(setup: Any, learned: Array, k: int) -> bool:
    possible: bool = (learned[at(setup.priors + k)] > 0) & (learned[at(setup.counts + k)] > 0)
    return possible


@inlined
def _plain_costs(setup: Any, learned: Array, work: Array, y: Array) -> bool:
    """Gives whether maximum likelihood has an answer for every class that is possible."""
    stride, width, floors = setup.stride, setup.width, FLOORS * setup.stride
    highest, costs = 1.0 + zeros(work, 1), 0.0  # of a floor over its variance
    for k in range(setup.classes):
        cost, innovations = math.inf, own_row(setup, k, INNOVATIONS)
        if _is_possible(setup, learned, k):
            squares = load(work, setup.log_volumes + k * lanes(work), 1)
            for j in range(0, width, lanes(work)):
                p, precision = (
                    load(work, innovations + j, 1),
                    load(work, innovations + PRECISIONS * stride + j, 1),
                )
                squares = fma(p * precision, p, squares)
                highest = at_least(highest, precision * load(work, floors + j, 1))
            cost = total(squares)
            costs += cost
        y[at(k)] = cost
    plain: bool = costs < setup.farthest and total(highest) == lanes(work)
    return plain


@summing
def _careful_cost(setup: Any, learned: Array, work: Array, k: int) -> float:
    """For any class, in units of the pooled spreads. A feature that has never varied is left out."""
    stride, own, count = setup.stride, k * setup.class_size, learned[at(setup.counts + k)]
    innovations, pooled = own_row(setup, k, INNOVATIONS), setup.pooled + SPREADS * stride
    few, share, floor = count <= setup.width, 1 / (count + 1.0), setup.floor
    distance = log_volume = 0.0
    for first in range(0, setup.width, _FACTORS):
        volume = 1.0
        for j in range(first, min(first + _FACTORS, setup.width)):
            unit = 1.0 / learned[at(pooled + j)] if learned[at(pooled + j)] > setup.tiny else 0.0
            p, variance = work[at(innovations + j)], learned[at(own + PIVOTS * stride + j)] * unit
            change, spread = work[at(j)] - learned[at(own + j)], learned[at(own + SPREADS * stride + j)]
            if few | (spread == 0):  # maximum likelihood has no answer, so add a sample of the pooled spread
                p, variance = change, (count * (unit * spread) + 1) * share
            variance = min(max(variance, floor), _WIDEST) if unit else 1.0
            distance += p * unit * p / variance
            volume *= variance
        log_volume += math.log(volume)
    return (distance if distance < setup.farthest else setup.farthest) + log_volume


@inlined
def _costs(setup: Any, learned: Array, work: Array, y: Array, scales: int) -> bool:
    """Each class's cost less the lowest, and its odds' scale squared. Gives whether any is possible."""
    plain, best = _plain_costs(setup, learned, work, y), math.inf
    for k in range(setup.classes):
        if not plain and _is_possible(setup, learned, k):
            y[at(k)] = _careful_cost(setup, learned, work, k)
        work[at(scales + k)] = work[at(setup.prior_squares + k)] / (
            work[at(setup.volumes + k)] if plain else 1
        )
        y[at(k)] -= work[at(setup.log_priors + k)]
        best = min(best, y[at(k)])
    for k in range(setup.classes):
        y[at(k)] -= best
    return best < math.inf


@kernel
def _to_posteriors(y: Array, classes: int, work: Array, scales: int) -> None:
    """From the costs of any number of samples. It uses up the first register of `work`."""
    whole = len(y) & -lanes(y)
    for j in range(0, whole, lanes(y)):
        store(y, j, _odds(load(y, j, 1), load(work, scales + j, 1)))
    copy(y, whole, work, ZERO, len(y) - whole)
    store(work, 0, _odds(load(work, 0, 1), load(work, scales + whole, 1)))
    copy(work, ZERO, y, whole, len(y) - whole)
    for first in range(0, len(y), classes):
        odds = 0.0
        for j in range(first, first + classes):
            odds += y[at(j)]
        for j in range(first, first + classes):
            y[at(j)] *= 1 / odds


@inlined
def _learn(setup: Any, learned: Array, work: Array, k: int) -> None:
    overall = average(setup, learned, work, setup.pooled, setup.counts + setup.classes)
    if setup.learns_priors:
        _take_priors(setup, learned, work, k, overall)
    share = average(setup, learned, work, k * setup.class_size, setup.counts + k)
    if share < 1:
        widen(setup, learned, work, k, share)
    _summarise(setup, learned, work, k)


def adapt(setups: Array, learned: Array, work: Array, block: Block) -> None:
    setup, classes, unanswered = setups[0], block.outputs, 0
    for j in range(setup.stride):
        work[at(LIVE * setup.stride + j)] = j < setup.width
    _take_priors(setup, learned, work, ZERO, 0.0)
    for k in range(classes):
        _summarise(setup, learned, work, k)
    for i in range(block.mu.size):
        for j in range(0, setup.width, lanes(work)):
            u = load(block.line, block.first + i * block.hop + j, 1)
            store(work, j, u * load(work, LIVE * setup.stride + j, 1))
            pooled = load(learned, setup.pooled + SPREADS * setup.stride + j, 1)
            store(work, FLOORS * setup.stride + j, _floor(pooled, setup.floor))
        innovate(setup, learned, work)
        answered = _costs(setup, learned, work, block.y[at(i * classes) :], setup.scales + i * classes)
        if not answered:  # none with a prior has been seen yet
            copy(learned, setup.priors, block.y, i * classes, classes)
            unanswered = i + 1
        label = -1
        for k in range(classes):
            label = k if block.d[at(i * classes + k)] else label
        if block.mu[at(i)] and label >= 0 and block.age + i >= setup.filling:
            _learn(setup, learned, work, label)
    _to_posteriors(
        block.y[unanswered * classes : block.mu.size * classes],
        classes,
        work,
        setup.scales + unanswered * classes,
    )
