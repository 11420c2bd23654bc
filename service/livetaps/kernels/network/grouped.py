"""The kernel for any network that takes a plain step at every sample.

Most weights are in the first layer, and its inputs z are known in advance. So it takes a group of samples
at a time, as two matrix products: one forward, with the weights W at the group's start, and one to learn.
Though each sample j updates the weights, by z[j] δ[j]ᵀ, sample s still gets its exact sums by looking ahead:

    a[s] = Wᵀz[s] + sum over j < s of (z[j] · z[s]) δ[j]

The later layers take one sample at a time.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined
from livetaps.kernels.matrices import ADD, REPLACE, WIDE, Matrix, clear, multiply, project, shrink
from livetaps.kernels.network.activations import LINEAR, activate, activated, slope
from livetaps.kernels.network.layout import admit_in_row, answer, prepare
from livetaps.kernels.simd import fma, lanes, load, store, zeros

_BAND = 16  # rows of a later layer that go back together


def adapt(setup: Array, learned: Array, work: Array, block: Block) -> None:
    net, last = setup[0], setup[setup[0].layers - 1]
    prepare(setup, learned, work, block)
    rows = Matrix(work, net.regressors - 1, net.regressor_stride)
    columns = Matrix(work, rows.start, 1)  # the transpose
    sums, pending = Matrix(work, net.sums, net.span), Matrix(work, net.pending, net.span)
    weights, fan_in = Matrix(learned, net.biases, net.stride), block.width + 1
    start = 0
    while start < block.mu.size:
        count = min(net.group, block.mu.size - start)
        for s in range(count):
            admit_in_row(net, learned, work, block, start + s, s)
            work[np.uintp(net.ones + s)] = 1
        multiply(sums, rows, columns.stride, weights, count, fan_in, net.padded, REPLACE)

        taught, kept = 0, 1.0  # `kept` is what the leak has left of W
        for s in range(count):
            _forward(setup, learned, work, block.width, s, s if taught else 0, kept)
            mu = block.mu[np.uintp(start + s)]
            for o in range(block.outputs):
                output = work[np.uintp(last.outputs + o)]
                work[np.uintp(last.deltas + o)] = answer(net, work, block, start + s, s, o, output)
            if mu:
                keep = 1 - mu * net.leak
                if keep != 1:
                    shrink(work, net.pending, s * net.span, keep)
                    kept *= keep
                _backward(setup, learned, work, s, keep)
                taught += 1
            else:
                clear(work, net.pending + s * net.span, net.padded)

        if taught:
            if kept != 1:
                shrink(learned, net.biases, fan_in * net.stride, kept)
            multiply(weights, columns, rows.stride, pending, fan_in, count, net.padded, ADD)
        start += count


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
        store(work, net.outputs + j, activated(net.activation, a) * load(work, net.live + j, WIDE))
    if net.softmax:
        activate(net, work, 1)

    for depth in range(1, net.layers):
        layer, below = setup[np.uintp(depth)], setup[np.uintp(depth - 1)]
        weights = Matrix(learned, layer.weights, layer.stride)
        project(work, layer.outputs, weights, layer.biases, below.outputs, layer.units, below.units)
        activate(layer, work, 1)


def _passing_back(registers: int) -> Callable[..., int]:
    @inlined
    def rows(layer: Any, learned: Array, work: Array, band: Any, j: int, inputs: Any, keep: float) -> Any:
        deltas, first, stride = layer.deltas, layer.weights + j, layer.stride
        sums = others = zeros(work, registers)
        for unit in range(band[0], band[1]):
            delta, at = work[np.uintp(deltas + unit)], first + unit * stride
            sums = fma(delta, load(learned, at, registers), sums)
            store(learned, at, fma(delta, inputs, keep * load(learned, at, registers)))
            if registers < 4:  # two sums take turns, so that each row need not wait for the last
                sums, others = others, sums
        return sums + others if registers < 4 else sums

    @inlined
    def tiles(
        layer: Any, below: Any, learned: Array, work: Array, band: Any, to: int, keep: float, j: int
    ) -> int:
        """A band of units learns, and adds to δ of the layer below, from its unit j on in whole tiles."""
        across = registers * lanes(work)
        while j + across <= below.padded:
            inputs = load(work, below.outputs + j, registers)
            if keep == 1:  # the usual case, compiled without its multiplication
                sums = rows(layer, learned, work, band, j, inputs, np.float64(1))
            else:
                sums = rows(layer, learned, work, band, j, inputs, keep)
            if band[1] < layer.units:
                sums += load(work, to + j, registers)
            store(work, to + j, sums if band[0] else sums * slope(below.activation, inputs))
            j += across
        return j

    return tiles


_back_wide, _back_narrow = _passing_back(WIDE), _passing_back(1)


@inlined
def _backward(setup: Array, learned: Array, work: Array, s: int, keep: float) -> None:
    """From the errors, let the later layers learn, and leave the first layer's δ pending."""
    net = setup[0]
    last, pending = setup[net.layers - 1], net.pending + s * net.span
    if last.activation != LINEAR or net.layers == 1:
        to = pending if net.layers == 1 else last.deltas
        for j in range(0, last.units, lanes(work)):
            slopes = slope(last.activation, load(work, last.outputs + j, 1))
            store(work, to + j, load(work, last.deltas + j, 1) * slopes)
    for depth in range(net.layers - 1, 0, -1):
        layer, below = setup[np.uintp(depth)], setup[np.uintp(depth - 1)]
        to = pending if depth == 1 else below.deltas
        # From the last rows, which going forward has just left in the nearest cache.
        for first in range((layer.units - 1) & -_BAND, -1, -_BAND):
            band = (layer, below, learned, work, (first, min(first + _BAND, layer.units)), to, keep)
            _back_narrow(*band, _back_wide(*band, np.intp(0)))
        for j in range(0, layer.units, lanes(work)):
            at = layer.biases + j
            store(learned, at, fma(keep, load(learned, at, 1), load(work, layer.deltas + j, 1)))
