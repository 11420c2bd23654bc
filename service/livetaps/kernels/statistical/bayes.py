"""A Gaussian for each class, by running maximum likelihood, and the posteriors that follow.

A class's covariance is kept as UᵀDU, with U unit upper triangular. Solving pᵀU = (u − mean)ᵀ gives the
innovations p, which are independent with variances D. They serve both the density and the update.

`learned` is rows of one stride, each laid out like a regressor. Each class has MEANS, SPREADS (the
covariance's diagonal), PIVOTS (D) and then U's rows. After the classes come MEANS and SPREADS of all samples
pooled, and then the counts. In `work` each class has what is LEFT of the regressor, p, and the rotations'
STEPS, and after them come the reciprocals of the pooled spreads.
"""

import math
from typing import Any

from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, kernel, summing
from livetaps.kernels.least_squares.rotations import eliminated
from livetaps.kernels.simd import lanes, load, store
from livetaps.kernels.state import at, fill

MEANS, SPREADS, PIVOTS, FACTOR = range(4)
LEFT, INNOVATIONS, STEPS, WORK_ROWS = range(4)
_FARTHEST = 1e300  # squared distance
_WIDEST, _FACTORS = 1e15, 16  # so many variances, of at most this size, have a product in range


@kernel
def _innovate(setup: Any, learned: Array, work: Array, block: Block, start: int) -> None:
    """Find each class's p. The classes take turns at each row, so that their waits overlap."""
    stride, width, size, classes = setup.stride, block.width, setup.class_size, block.outputs
    for k in range(classes):
        left = k * WORK_ROWS * stride
        for j in range(0, width, lanes(work)):
            store(work, left + j, load(block.line, start + j, 1) - load(learned, k * size + j, 1))
    for j in range(width):
        for k in range(classes):
            left, row = k * WORK_ROWS * stride, k * size + (FACTOR + j) * stride
            p = work[at(left + INNOVATIONS * stride + j)] = work[at(left + j)]
            column = (j + 1) & -lanes(work)
            while column < width:
                store(work, left + column, load(work, left + column, 1) - p * load(learned, row + column, 1))
                column += lanes(work)


@summing
def _log_density(setup: Any, learned: Array, work: Array, block: Block, start: int, k: int) -> float:
    """Up to a constant, in units of the pooled spreads. A feature that has never varied is left out."""
    stride, own, count = setup.stride, k * setup.class_size, learned[at(setup.counts + k)]
    innovations, units = (k * WORK_ROWS + INNOVATIONS) * stride, block.outputs * WORK_ROWS * stride
    few, share, floor = count <= block.width, 1 / (count + 1.0), setup.floor
    distance = log_volume = 0.0
    for first in range(0, block.width, _FACTORS):
        volume = 1.0
        for j in range(first, min(first + _FACTORS, block.width)):
            unit, spread = work[at(units + j)] * 1.0, learned[at(own + SPREADS * stride + j)]
            p, variance = work[at(innovations + j)], learned[at(own + PIVOTS * stride + j)] * unit
            change = block.line[at(start + j)] - learned[at(own + j)]
            if few | (spread == 0):  # maximum likelihood has no answer, so add a sample of the pooled spread
                p, variance = change, (count * (unit * spread) + 1) * share
            variance = min(max(variance, floor), _WIDEST) if unit else 1.0
            distance += p * unit * p / variance
            volume *= variance
        log_volume += math.log(volume)
    return -0.5 * ((distance if distance < _FARTHEST else _FARTHEST) + log_volume)


@kernel
def _posteriors(setup: Any, learned: Array, work: Array, block: Block, start: int, y: Array) -> None:
    """Before any class with a prior has been seen, they are the priors."""
    classes, stride = block.outputs, setup.stride
    for j in range(block.width):
        spread = learned[at(setup.pooled + SPREADS * stride + j)]
        work[at(classes * WORK_ROWS * stride + j)] = 1 / spread if spread > setup.tiny else 0
    best, priors = -math.inf, setup.priors
    for k in range(classes):
        y[k], prior = -math.inf, learned[at(priors + k)]
        if prior > 0 and learned[at(setup.counts + k)] > 0:
            y[k] = max(math.log(prior) + _log_density(setup, learned, work, block, start, k), setup.lowest)
            best = max(best, y[k])
    total = 0.0
    for k in range(classes):
        y[k] = math.exp(y[k] - best) if best > -math.inf else learned[at(priors + k)]
        total += y[k]
    for k in range(classes):
        y[k] /= total


@summing
def _average(setup: Any, learned: Array, own: int, counter: int, block: Block, start: int) -> float:
    """Take the regressor into a row of means and one of spreads. Gives its share, a."""
    learned[at(counter)] = min(setup.forget * learned[at(counter)] + 1, setup.longest)
    share: float = 1 / learned[at(counter)]
    spreads = own + SPREADS * setup.stride
    for j in range(block.width):
        change = block.line[at(start + j)] - learned[at(own + j)]
        learned[at(own + j)] += share * change
        learned[at(spreads + j)] = (1 - share) * (learned[at(spreads + j)] + share * change * change)
    return share


@kernel
def _learn(setup: Any, learned: Array, work: Array, block: Block, start: int, k: int) -> None:
    """C ← (1 − a)(C + a δδᵀ), where δ = u − mean, by Givens rotations without square roots."""
    stride, width, own, left = setup.stride, block.width, k * setup.class_size, k * WORK_ROWS * setup.stride
    for j in range(width):
        work[at(left + j)] = block.line[at(start + j)] - learned[at(own + j)]
    fill(work, left + width, stride - width, 0.0)
    overall = _average(setup, learned, setup.pooled, setup.counts + block.outputs, block, start)
    for other in range(block.outputs if setup.learns_priors else 0):
        prior = (1 - overall) * learned[at(setup.priors + other)] + overall * (other == k)
        learned[at(setup.priors + other)] = max(prior, setup.tiny)
    share = _average(setup, learned, own, setup.counts + k, block, start)
    if share == 1:
        return
    weight = share
    for j in range(width):
        # A pivot of 0 would take rounding error for a new direction.
        least = setup.ridge * learned[at(setup.pooled + SPREADS * stride + j)]
        before = max(learned[at(own + PIVOTS * stride + j)], least, setup.tiny)
        p = work[at(left + INNOVATIONS * stride + j)]
        after = before + weight * p * p
        gain = weight / after
        work[at(left + STEPS * stride + j)], weight = gain * p, gain * before
        learned[at(own + PIVOTS * stride + j)] = (1 - share) * after
    for j in range(width - 1):
        rotation = work[at(left + INNOVATIONS * stride + j)], work[at(left + STEPS * stride + j)]
        row, column = own + (FACTOR + j) * stride, (j + 1) & -lanes(work)
        while column < width:
            entry, rest = eliminated(load(learned, row + column, 1), load(work, left + column, 1), rotation)
            store(learned, row + column, entry)
            store(work, left + column, rest)
            column += lanes(work)


def adapt(setup: Array, learned: Array, work: Array, block: Block) -> None:
    classes = block.outputs
    for i in range(block.mu.size):
        start = block.first + i * block.hop
        _innovate(setup[0], learned, work, block, start)
        _posteriors(setup[0], learned, work, block, start, block.y[i * classes : (i + 1) * classes])
        if block.mu[at(i)] and block.age + i >= setup[0].filling:
            for k in range(classes):
                if block.d[at(i * classes + k)]:
                    _learn(setup[0], learned, work, block, start, k)
