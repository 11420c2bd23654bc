"""The kernels for a network with one hidden layer and linear outputs, updated at every sample.

A small network's time goes in waiting for each result, not in arithmetic. So each update is put off until
the next sample, and one sweep over the weights does both, with a tile of hidden units held in registers
from the last sample's δ to its own outputs.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined
from livetaps.kernels.matrices import dot
from livetaps.kernels.network.activations import activated, slope
from livetaps.kernels.network.layout import admit, answer, prepare
from livetaps.kernels.network.standardise import can_slide, slide, standard_regressor
from livetaps.kernels.optimisers import (
    FLUSH_EVERY,
    Update,
    add_to_moments,
    descend,
    flush,
    next_update,
    step_by_moments,
)
from livetaps.kernels.simd import fma, lanes, load, store, zeros

SAMPLES = 2  # the one whose update is due, and the one after it
SLIDE = 128  # elements by which a regressor may move along its row
_BAND = 16  # rows whose moments stay in the nearest cache until their step


def _summing(step: Callable[..., Any]) -> Callable[..., Any]:
    @inlined
    def rows(
        update: Any,
        a: Any,
        delta: Any,
        w: Array,
        at: int,
        stride: int,
        z: Array,
        width: int,
        old: int,
        new: int,
        narrow: bool,
    ) -> Any:
        """Update a tile of the first layer along z[old:], and add its product with z[new:] to a."""
        other = zeros(w, a)
        for m in range(width):
            row = step(update, w, at + m * stride, z[np.uintp(old + m)], delta)
            a = fma(z[np.uintp(new + m)], row, a)
            if narrow:  # two sums take turns, so that each row need not wait for the last
                a, other = other, a
        return a + other if narrow else a

    return rows


class _Way(NamedTuple):
    """A way to learn."""

    update_for: Callable[..., Any]  # what all weights share in an update
    step: Callable[..., Any]  # applies that to a vector of weights, along factor · vector, and gives them
    rows: Callable[..., Any]  # `_summing(step)`, with the usual updates as constants that simplify its loop


@inlined
def _kept_share(net: Any, learned: Array, mu: float, age: int) -> float:
    keep: float = 1 - mu * net.leak
    return keep


@inlined
def _plain_step(keep: float, learned: Array, at: int, factor: float, vector: Any) -> Any:
    weights = fma(factor, vector, keep * load(learned, at, vector))
    store(learned, at, weights)
    return weights


@inlined
def _plain_rows(keep: float, rest: tuple[Any, ...]) -> Any:
    return _any_plain_rows(np.float64(1), *rest) if keep == 1 else _any_plain_rows(keep, *rest)


@inlined
def _optimiser_update(net: Any, learned: Array, mu: float, age: int) -> Update:
    if age % FLUSH_EVERY == 0:
        flush(learned, net.moments, net.corrections)
    return next_update(net, learned, mu, 1 - mu * net.leak) if mu else Update(0, 0, 0.0, 0.0, 0.0, 0.0, 1.0)


@inlined
def _optimiser_step(update: Update, learned: Array, at: int, factor: float, vector: Any) -> Any:
    return descend(update, learned, at, factor * vector, flushing=False)


@inlined
def _known_step(update: Update, learned: Array, at: int, factor: float, vector: Any) -> Any:
    """Of weights whose two moments have had the descent already."""
    m, v = load(learned, update.velocities + at, vector), load(learned, update.squares + at, vector)
    return step_by_moments(update, learned, at, m, v)


@inlined
def _optimiser_rows(update: Update, rest: tuple[Any, ...]) -> Any:
    velocities, squares, momentum, decay, epsilon, mu, keep = update
    if keep != 1 or not velocities:
        return _any_optimiser_rows(update, *rest)
    if not squares:
        return _any_optimiser_rows(Update(velocities, 0, momentum, decay, epsilon, mu, 1.0), *rest)
    a, delta, learned, at, stride, z, width, old, new, narrow = rest
    update = Update(velocities, squares, momentum, decay, epsilon, mu, 1.0)
    for first in range(0, width, _BAND):
        rows, start = min(_BAND, width - first), at + first * stride
        for m in range(rows):  # in one loop with the steps, more would be waiting than a processor can hold
            add_to_moments(update, learned, start + m * stride, z[np.uintp(old + first + m)] * delta, False)
        a = _known_rows(update, a, delta, learned, start, stride, z, rows, old + first, new + first, narrow)
    return a


_any_plain_rows = _summing(_plain_step)
_any_optimiser_rows, _known_rows = _summing(_optimiser_step), _summing(_known_step)


def _tiling(way: _Way, registers: int) -> Callable[..., int]:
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
            a = rows(
                update, (a, delta, learned, net.weights + j, net.stride, work, width, old, new, registers < 4)
            )
            store(work, net.outputs + j, activated(net.activation, a))
            j += registers * lanes(work)
        return j

    return tiles


def _learning(way: _Way) -> Callable[..., None]:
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


_plainly = _learning(_Way(_kept_share, _plain_step, _plain_rows))
_optimised = _learning(_Way(_optimiser_update, _optimiser_step, _optimiser_rows))


def adapt(setup: Array, learned: Array, work: Array, block: Block) -> None:
    _plainly(setup, learned, work, block)


def adapt_with_optimiser(setup: Array, learned: Array, work: Array, block: Block) -> None:
    _optimised(setup, learned, work, block)
