"""The kernel for a small network with one hidden layer and linear outputs, updated at every sample.

Such a network's time goes in waiting for each result, not in arithmetic. So each update is put off until
the next sample, and one sweep over the weights does both, with a tile of hidden units held in registers
from the last sample's δ to its own outputs.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined
from livetaps.kernels.matrices import dot
from livetaps.kernels.network.activations import activated, slope
from livetaps.kernels.network.layout import admit, answer, prepare
from livetaps.kernels.network.standardise import can_slide, slide, standard_regressor
from livetaps.kernels.simd import fma, lanes, load, store, zeros

SAMPLES = 2  # the one whose update is due, and the one after it
SLIDE = 128  # elements by which a regressor may move along its row


def adapt(setup: Array, learned: Array, work: Array, block: Block) -> None:
    net, last, count = setup[0], setup[1], block.mu.size
    prepare(setup, learned, work, block)
    old = new = net.regressors  # the regressors of samples i − 1 and i
    keep, power, room = 1.0, 0.0, 0
    # Turn i applies the update of sample i − 1 and answers sample i. In between it admits sample i + 1, which
    # gives the processor something to do while it waits.
    for i in range(-1, count + 1):
        if i >= 0:
            turn = (net, last, learned, work, block.width, old, new, keep)
            _sweep_1(_sweep_2(_sweep_4(np.intp(0), *turn), *turn), *turn)
            old = new
        if i + 1 < count:
            if room >= net.inputs:
                power += slide(net, work, new, block, i + 1)
                new, room = new + net.inputs, room - net.inputs
            else:
                second = net.regressors + net.regressor_stride
                new = net.regressors if old >= second else second
                power = standard_regressor(net, work, new, block, i + 1)
                room = SLIDE if can_slide(net, work, block) else 0
            if admit(net, learned, work, block, i + 1, (i + 1) & 1, power, wide=False):
                room = 0
            if i < 0:
                old = new  # there is no update yet, but its δ of zero must meet finite numbers
        if 0 <= i < count:
            keep = 1 - block.mu[np.uintp(i)] * net.leak
            for o in range(block.outputs):
                bias = np.uintp(last.biases + o)
                output = learned[bias] + dot(
                    learned, last.weights + o * last.stride, work, net.outputs, net.units
                )
                error = answer(net, work, block, i, i & 1, o, output)
                work[np.uintp(last.deltas + o)], learned[bias] = error, keep * learned[bias] + error


def _sweeping(registers: int) -> Callable[..., int]:
    @inlined
    def rows(
        a: Any,
        delta: Any,
        w: Array,
        at: int,
        stride: int,
        z: Array,
        width: int,
        old: int,
        new: int,
        keep: float,
    ) -> Any:
        for m in range(width):
            row = fma(z[np.uintp(old + m)], delta, keep * load(w, at + m * stride, registers))
            store(w, at + m * stride, row)
            a = fma(z[np.uintp(new + m)], row, a)
        return a

    @inlined
    def tiles(
        j: int, net: Any, last: Any, learned: Array, work: Array, width: int, old: int, new: int, keep: float
    ) -> int:
        """Sweep the hidden units from j on, as far as whole tiles reach. It returns the next."""
        while j + registers * lanes(work) <= net.padded:
            hidden = load(work, net.outputs + j, registers)
            if j + registers * lanes(work) > net.units:
                hidden *= load(work, net.live + j, registers)
            delta = zeros(work, registers)
            for o in range(last.units):
                error, at = work[np.uintp(last.deltas + o)], last.weights + o * last.stride + j
                w = load(learned, at, registers)
                delta = fma(error, w, delta)
                store(learned, at, fma(error, hidden, keep * w))
            delta *= slope(net.activation, hidden)

            a = fma(keep, load(learned, net.biases + j, registers), delta)
            store(learned, net.biases + j, a)
            if keep == 1:  # the usual case, compiled without its multiplication
                a = rows(a, delta, learned, net.weights + j, net.stride, work, width, old, new, 1.0)
            else:
                a = rows(a, delta, learned, net.weights + j, net.stride, work, width, old, new, keep)
            store(work, net.outputs + j, activated(net.activation, a))
            j += registers * lanes(work)
        return j

    return tiles


_sweep_4, _sweep_2, _sweep_1 = map(_sweeping, (4, 2, 1))
