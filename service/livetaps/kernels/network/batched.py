"""The kernel for batches and optimisers.

The weights stand still until a batch is full. So a group of samples, a row for each, goes through every layer
as matrix products: O = f(O′ W) forward, Δ′ = f′ · (Δ Wᵀ) back, and O′ᵀ Δ for the descent, where ′ marks the
layer below. A batch of one sample needs no sum, so its descent goes straight into the optimiser.
"""

from typing import Any

import numpy as np

from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.matrices import ADD, REPLACE, Matrix, multiply, project_rows
from livetaps.kernels.network.activations import LINEAR, activate, apply_slopes
from livetaps.kernels.network.layout import admit_in_row, answer, prepare
from livetaps.kernels.optimisers import FLUSH_EVERY, Update, descend, end_batch, flush, next_update
from livetaps.kernels.simd import lanes, load, store, zeros

_ONE: Any = np.intp(1)  # a plain literal would compile `multiply` once more


def adapt(setup: Array, learned: Array, work: Array, block: Block) -> None:
    net = setup[0]
    prepare(setup, learned, work, block)
    start = updates = 0
    while start < block.mu.size:
        count, taught, room = 0, 0, max(net.batch - learned[net.filled], 1)
        while count < net.group and taught < room and start + count < block.mu.size:
            admit_in_row(net, learned, work, block, start + count, count)
            taught += block.mu[np.uintp(start + count)] != 0
            count += 1
        _forward(setup, learned, work, block.width, count)
        _answer(net, setup[net.layers - 1], work, block, start, count)
        start += count
        if not taught:
            continue
        mu = float(block.mu[np.uintp(start - 1)])
        _pass_back(setup, learned, work, count)
        if net.batch == 1 and not learned[net.filled]:
            update = next_update(net, learned, mu, 1 - mu * net.leak)
            _descend(setup, learned, work, block.width, count - 1, update)
            if updates % FLUSH_EVERY == 0:
                flush(learned, net.moments, net.corrections)
            updates += 1
        else:
            _gather(setup, learned, work, block.width, count)
            learned[net.filled] += taught
            if taught >= room:
                end_batch(net, learned, 1 / net.batch, mu, 1 - mu * net.leak)


@inlined
def _clear_padding(layer: Any, work: Array, start: int, count: int) -> None:
    for s in range(count):
        store(work, start + s * layer.span + layer.padded - lanes(work), zeros(work, 1))


@inlined
def _forward(setup: Array, learned: Array, work: Array, width: int, count: int) -> None:
    net = setup[0]
    inputs = Matrix(work, net.regressors - 1, net.regressor_stride)
    for depth in range(net.layers):
        layer = setup[np.uintp(depth)]
        outputs = Matrix(work, layer.outputs, layer.span)
        if depth:
            _clear_padding(layer, work, layer.outputs, count)
            weights, fan_in = Matrix(learned, layer.weights, layer.stride), setup[np.uintp(depth - 1)].units
            project_rows(outputs, weights, layer.biases, inputs, count, layer.units, fan_in)
        else:
            weights = Matrix(learned, net.biases, net.stride)
            multiply(outputs, inputs, _ONE, weights, count, width + 1, net.padded, REPLACE)
        activate(layer, work, count)
        inputs = outputs


@inlined
def _answer(net: Any, last: Any, work: Array, block: Block, start: int, count: int) -> None:
    """Write y, and leave the errors as the last layer's δ."""
    _clear_padding(last, work, last.deltas, count)
    for s in range(count):
        row, learns = s * last.span, block.mu[np.uintp(start + s)] != 0
        for o in range(block.outputs):
            error = answer(net, work, block, start + s, s, o, work[np.uintp(last.outputs + row + o)])
            work[np.uintp(last.deltas + row + o)] = error if learns else 0


@inlined
def _pass_back(setup: Array, learned: Array, work: Array, count: int) -> None:
    """Every layer's δ, from the errors."""
    for depth in range(setup[0].layers - 1, -1, -1):
        layer = setup[np.uintp(depth)]
        if layer.activation != LINEAR:
            apply_slopes(layer, work, count)
        if depth:
            below, weights = setup[np.uintp(depth - 1)], Matrix(learned, layer.weights, layer.stride)
            deltas, passed = Matrix(work, layer.deltas, layer.span), Matrix(work, below.deltas, below.span)
            multiply(passed, deltas, _ONE, weights, count, layer.units, below.padded, REPLACE)


@inlined
def _gather(setup: Array, learned: Array, work: Array, width: int, count: int) -> None:
    """Add the group's descent to the batch's."""
    net = setup[0]
    columns = Matrix(work, net.regressors - 1, 1)  # the regressors' transpose. Its first row is all ones
    for depth in range(net.layers):
        layer = setup[np.uintp(depth)]
        deltas = Matrix(work, layer.deltas, layer.span)
        # The first layer's biases are followed by its other weights, so one product serves both.
        descent, rows = Matrix(learned, net.changes + layer.biases, layer.stride), 1 if depth else width + 1
        multiply(descent, columns, net.regressor_stride, deltas, rows, count, layer.padded, ADD)
        if depth:
            below, by_unit = setup[np.uintp(depth - 1)], Matrix(work, layer.deltas, 1)
            inputs = Matrix(work, below.outputs, below.span)
            descent = Matrix(learned, net.changes + layer.weights, layer.stride)
            multiply(descent, by_unit, layer.span, inputs, layer.units, count, below.padded, ADD)


@kernel
def _descend_outer(
    update: Update, weights: Matrix, work: Array, left: int, rows: int, right: int, columns: int
) -> None:
    """Along the outer product of two vectors in `work`."""
    for i in range(rows):
        factor, row, j = work[np.uintp(left + i)], weights.start + i * weights.stride, 0
        while j + lanes(work) < columns:
            descend(update, weights.values, row + j, factor * load(work, right + j, 2), flushing=False)
            j += 2 * lanes(work)
        if j < columns:
            descend(update, weights.values, row + j, factor * load(work, right + j, 1), flushing=False)


@inlined
def _descend(setup: Array, learned: Array, work: Array, width: int, s: int, update: Update) -> None:
    """Along the descent of sample s alone."""
    net = setup[0]
    inputs = net.regressors - 1 + s * net.regressor_stride  # from the 1 that the biases take
    for depth in range(net.layers):
        layer = setup[np.uintp(depth)]
        deltas, rows = layer.deltas + s * layer.span, 1 if depth else width + 1
        _descend_outer(
            update, Matrix(learned, layer.biases, layer.stride), work, inputs, rows, deltas, layer.padded
        )
        if depth:
            below, weights = setup[np.uintp(depth - 1)], Matrix(learned, layer.weights, layer.stride)
            _descend_outer(
                update, weights, work, deltas, layer.units, below.outputs + s * below.span, below.padded
            )
