"""Backpropagation, sample by sample.

Most weights are in the first layer, and its inputs z are known in advance. So it takes a group of samples
at a time, as two matrix products: one forward, with the weights W at the group's start, and one to learn.
When every sample updates the weights, by z[j] δ[j]ᵀ, sample s still gets its exact sums by looking ahead:

    a[s] = Wᵀz[s] + sum over j < s of (z[j] · z[s]) δ[j]

The later layers take one sample at a time. Their weights lie with a row for each unit, so that a layer with
a single output wastes no lanes. Here δ is minus the gradient of the cost by a.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from livetaps.kernels import standardise
from livetaps.kernels.activations import LINEAR, activated, slope
from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.matrices import WIDE, Matrix, multiply, project
from livetaps.kernels.simd import fma, lanes, load, store, zeros
from livetaps.kernels.standardise import observe, spread, standard_regressor, standard_target

_LAYER = [
    ("units", np.intp),
    ("padded", np.intp),  # the units, in whole registers
    ("activation", np.intp),
    # In `learned`:
    ("biases", np.intp),
    ("weights", np.intp),
    ("stride", np.intp),
    # In `work`, padded to WIDE registers:
    ("outputs", np.intp),
    ("deltas", np.intp),
]
_NETWORK = [
    ("leak", np.float64),
    ("batch", np.intp),
    ("direct", np.bool_),  # each sample's gradient goes straight into the weights, as plain descent
    ("group", np.intp),
    # In `learned`, which starts with all the weights:
    ("size", np.intp),  # of those. Unless `direct`, the batch's summed descent follows, laid out alike
    ("filled", np.intp),  # how many samples are in that sum
    # In `work`, with a row for each sample of the group:
    ("regressors", np.intp),  # each has a 1 just before it, for the bias
    ("regressor_stride", np.intp),
    ("sums", np.intp),  # the first layer's a
    ("pending", np.intp),  # and its δ
    ("span", np.intp),  # the stride of those two
    ("targets", np.intp),
    ("scales", np.intp),
    ("shares", np.intp),  # the weight of each gradient
    ("ones", np.intp),
    ("products", np.intp),
    ("cleared", np.intp),  # `work` must start as zeros up to here
]
# A record for each layer. What concerns the whole network is read from the first.
SETUP = np.dtype(_LAYER + _NETWORK + standardise.SETUP, align=True)


def adapt(setup: Array, learned: Array, work: Array, block: Block) -> None:
    net, last, outputs = setup[0], setup[-1], block.outputs
    _prepare(net, learned, work, block)
    rows = Matrix(work, net.regressors - 1, net.regressor_stride)
    pending = Matrix(work, net.pending, net.span)
    sink = 0 if net.direct else net.size  # where gradients go
    start = 0
    while start < block.mu.size:
        count = min(net.group, block.mu.size - start)
        if not net.direct:
            count = min(count, net.batch - int(learned[net.filled]))
        _standardise(net, learned, work, block, start, count)
        weights, sums = Matrix(learned, net.biases, net.stride), Matrix(work, net.sums, net.span)
        multiply(sums, rows, np.intp(1), weights, count, block.width + 1, net.padded, np.bool_(False))

        taught, kept, mu = 0, 1.0, 0.0  # `kept` is what the leak has left of W
        for s in range(count):
            _forward(setup, learned, work, block.width, s, s if net.direct and taught else 0, kept)
            mu = block.mu[np.uintp(start + s)]
            rate = work[np.uintp(net.shares + s)] * (mu if net.direct else 1.0)
            for o in range(outputs):
                y, at = work[np.uintp(last.outputs + o)], s * outputs + o
                block.y[np.uintp(start * outputs + at)] += work[np.uintp(net.scales + at)] * y
                work[np.uintp(last.deltas + o)] = rate * (work[np.uintp(net.targets + at)] - y)
            if mu:
                keep = 1 - mu * net.leak if net.direct else 1.0
                if keep != 1:
                    _shrink(work, net.pending, s * net.span, keep)
                    kept *= keep
                _backward(setup, learned, work, s, sink, keep)
                taught += 1
            else:
                _clear(work, net.pending + s * net.span, net.padded)

        if taught:
            if kept != 1:
                _shrink(learned, net.biases, (block.width + 1) * net.stride, kept)
            target, columns = Matrix(learned, sink + net.biases, net.stride), Matrix(work, rows.start, 1)
            multiply(
                target, columns, rows.stride, pending, block.width + 1, count, net.padded, np.bool_(True)
            )
            if not net.direct:
                learned[net.filled] += taught
                if learned[net.filled] == net.batch:
                    _step(net, learned, mu)
        start += count


@kernel
def _step(net: Any, learned: Array, mu: float) -> None:
    """Turn a full batch's gradient into a step. This is the optimiser: `direct` is a short cut past it."""
    keep, rate = 1 - mu * net.leak, mu / net.batch
    for j in range(0, net.size, lanes(learned)):
        descent = load(learned, net.size + j, 1)
        store(learned, j, fma(rate, descent, keep * load(learned, j, 1)))
        store(learned, net.size + j, zeros(learned, 1))
    learned[net.filled] = 0


@inlined
def _clear(values: Array, start: int, size: int) -> None:
    for j in range(start, start + size, lanes(values)):
        store(values, j, zeros(values, 1))


@inlined
def _shrink(values: Array, start: int, size: int, keep: float) -> None:
    for j in range(start, start + size, lanes(values)):
        store(values, j, keep * load(values, j, 1))


@inlined
def _prepare(net: Any, learned: Array, work: Array, block: Block) -> None:
    _clear(work, np.intp(0), net.cleared)
    spread(net, learned, work, block.width)
    for s in range(min(net.group, block.mu.size)):
        work[np.uintp(net.regressors + s * net.regressor_stride - 1)] = work[np.uintp(net.ones + s)] = 1


@inlined
def _standardise(net: Any, learned: Array, work: Array, block: Block, start: int, count: int) -> None:
    """Lay out a group's regressors and targets. y starts as the centre, to which the network adds."""
    for s in range(count):
        i = start + s
        share = standard_regressor(net, work, net.regressors + s * net.regressor_stride, block, i)
        work[np.uintp(net.shares + s)] = share
        for o in range(block.outputs):
            at, sample = s * block.outputs + o, np.uintp(i * block.outputs + o)
            target, centre, scale = standard_target(net, learned, o, block.d[sample])
            work[np.uintp(net.targets + at)], work[np.uintp(net.scales + at)] = target, scale
            block.y[sample] = centre
        if net.columns and block.mu[np.uintp(i)]:
            observe(net, learned, work, block, i)


@inlined
def _forward(setup: Array, learned: Array, work: Array, width: int, s: int, ahead: int, kept: float) -> None:
    """Every layer's outputs for sample s, which looks ahead over that many updates."""
    net, across = setup[0], WIDE * lanes(work)
    earlier = Matrix(work, net.regressors, net.regressor_stride)
    project(work, net.products, earlier, net.ones, earlier.start + s * earlier.stride, ahead, width)
    for j in range(0, net.units, across):
        a = load(work, net.sums + s * net.span + j, WIDE)
        if kept != 1:
            a *= kept
        for k in range(ahead):
            a = fma(work[np.uintp(net.products + k)], load(work, net.pending + k * net.span + j, WIDE), a)
        store(work, net.outputs + j, activated(net.activation, a))

    for depth in range(1, setup.size):
        layer, below = setup[np.uintp(depth)], setup[np.uintp(depth - 1)]
        for j in range(below.units, below.padded):  # or the padding would learn weights of its own
            work[np.uintp(below.outputs + j)] = 0
        weights = Matrix(learned, layer.weights, layer.stride)
        project(work, layer.outputs, weights, layer.biases, below.outputs, layer.units, below.units)
        if layer.activation != LINEAR:
            for j in range(layer.outputs, layer.outputs + layer.units, across):
                store(work, j, activated(layer.activation, load(work, j, WIDE)))


def _passing_back(registers: int) -> Callable[..., int]:
    @inlined
    def tiles(
        layer: Any, below: Any, learned: Array, work: Array, to: int, sink: int, keep: float, j: int
    ) -> int:
        """δ of the layer below from its unit j on, as far as whole tiles reach, while this layer learns."""
        across = registers * lanes(work)
        while j + across <= below.padded:
            inputs, sums = load(work, below.outputs + j, registers), zeros(work, registers)
            for unit in range(layer.units):
                delta, at = work[np.uintp(layer.deltas + unit)], layer.weights + unit * layer.stride + j
                w = load(learned, at, registers)
                sums = fma(delta, w, sums)
                if sink:
                    w = load(learned, sink + at, registers)
                elif keep != 1:
                    w *= keep
                store(learned, sink + at, fma(delta, inputs, w))
            store(work, to + j, sums * slope(below.activation, inputs))
            j += across
        return j

    return tiles


_back_wide, _back_narrow = _passing_back(WIDE), _passing_back(1)


@inlined
def _backward(setup: Array, learned: Array, work: Array, s: int, sink: int, keep: float) -> None:
    """From the errors, let the later layers learn, and leave the first layer's δ pending."""
    last, pending = setup[-1], setup[0].pending + s * setup[0].span
    if last.activation != LINEAR or setup.size == 1:
        to = pending if setup.size == 1 else last.deltas
        for j in range(0, last.units, lanes(work)):
            slopes = slope(last.activation, load(work, last.outputs + j, 1))
            store(work, to + j, load(work, last.deltas + j, 1) * slopes)
    for depth in range(setup.size - 1, 0, -1):
        layer, below = setup[np.uintp(depth)], setup[np.uintp(depth - 1)]
        to = pending if depth == 1 else below.deltas
        done = _back_wide(layer, below, learned, work, to, sink, keep, np.intp(0))
        _back_narrow(layer, below, learned, work, to, sink, keep, done)
        for unit in range(layer.units):
            at = np.uintp(sink + layer.biases + unit)
            learned[at] = keep * learned[at] + work[np.uintp(layer.deltas + unit)]
