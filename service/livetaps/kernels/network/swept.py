"""The kernels for a network with one hidden layer and linear outputs, updated at every sample.

A small network's time goes in waiting for each result, not in arithmetic. So each update is put off until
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
from livetaps.kernels.network.ways import OPTIMISED, PLAIN, Tile, Way
from livetaps.kernels.simd import fma, lanes, load, store, zeros

SAMPLES = 2  # the one whose update is due, and the one after it
SLIDE = 128  # elements by which a regressor may move along its row


def _tiling(way: Way, registers: int) -> Callable[..., int]:
    step, rows = way.step, way.rows

    @inlined
    def tiles(
        j: int, net: Any, last: Any, learned: Array, work: Array, width: int, old: int, new: int, update: Any
    ) -> int:
        """Sweep the hidden units from j on, as far as whole tiles reach. It returns the next."""
        while j + registers * lanes(work) <= net.padded:
            hidden = load(work, net.outputs + j, registers)
            if j + registers * lanes(work) > net.units:
                hidden *= load(work, net.live + j, registers)
            delta = zeros(work, registers)
            for o in range(last.units):
                error, at = work[np.uintp(last.deltas + o)], last.weights + o * last.stride + j
                delta = fma(error, load(learned, at, registers), delta)
                step(update, learned, at, error, hidden)
            delta *= slope(net.activation, hidden)

            a = step(update, learned, net.biases + j, work.dtype.type(1), delta)
            tile = Tile(a, delta, learned, net.weights + j, net.stride, work, width, old, new, registers < 4)
            a = rows(update, tile)
            store(work, net.outputs + j, activated(net.activation, a))
            j += registers * lanes(work)
        return j

    return tiles


def _learning(way: Way) -> Callable[..., None]:
    update_for, step, _ = way
    fours, twos, ones = (_tiling(way, registers) for registers in (4, 2, 1))

    @inlined
    def run(setup: Array, learned: Array, work: Array, block: Block) -> None:
        net, last, count = setup[0], setup[1], block.mu.size
        prepare(setup, learned, work, block)
        old = new = net.regressors  # the regressors of samples i − 1 and i
        update, power, room = update_for(net, learned, 0.0, np.intp(1)), 0.0, 0
        # Turn i applies the update of sample i − 1 and answers sample i. In between it admits sample i + 1,
        # which gives the processor something to do while it waits.
        for i in range(-1, count + 1):
            if i >= 0:
                turn = (net, last, learned, work, block.width, old, new, update)
                ones(twos(fours(np.intp(0), *turn), *turn), *turn)
                for j in range(0, last.units, lanes(work)):
                    step(update, learned, last.biases + j, work.dtype.type(1), load(work, last.deltas + j, 1))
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
                if admit(net, learned, work, block, i + 1, (i + 1) & 1, power):
                    room = 0
                if i < 0:
                    old = new  # there is no update yet, but its δ of zero must meet finite numbers
            if 0 <= i < count:
                update = update_for(net, learned, np.float64(block.mu[np.uintp(i)]), block.age + i)
                for o in range(block.outputs):
                    output = learned[np.uintp(last.biases + o)] + dot(
                        learned, last.weights + o * last.stride, work, net.outputs, net.units
                    )
                    work[np.uintp(last.deltas + o)] = answer(net, work, block, i, i & 1, o, output)

    return run


_plainly, _optimised = _learning(PLAIN), _learning(OPTIMISED)


def adapt(setup: Array, learned: Array, work: Array, block: Block) -> None:
    _plainly(setup, learned, work, block)


def adapt_with_optimiser(setup: Array, learned: Array, work: Array, block: Block) -> None:
    _optimised(setup, learned, work, block)
