"""The kernel of `auto`: it answers from the main memory's weights, and gathers samples for `memories`."""

import math
from typing import Any

from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined
from livetaps.kernels.least_squares.memories import (
    BEFORE,
    COLOUR,
    EACH,
    EXCESS,
    GATHERED,
    LATELY,
    OPENED,
    STEADY,
    close_span,
    span_length,
)
from livetaps.kernels.rows import TILE, Regressor, dot, regressor
from livetaps.kernels.simd import lanes, load, store
from livetaps.kernels.state import ZERO, at, copy, power

# Page's test for a louder error: in units of the last span's power, what is allowed for each sample, and the
# sum of the excess that is a surprise.
ALLOWED, SURPRISE = 2.0, 20.0


@inlined
def _open(setup: Any, learned: Array, block: Block, i: int) -> None:
    """The offset starts as the first d, and is d's mean until the taps are full."""
    opened = learned[OPENED].real
    opens = setup.bias and opened >= 0 and block.mu[at(i)] != 0
    learned[OPENED] += opens
    u = regressor(setup, block.line, block.first + i * block.hop)
    for output in range(block.outputs):
        w, j = setup.main + setup.weights + output * setup.row, at(i * block.outputs + output)
        offset, block.y[j] = at(w + block.width), dot(learned, w, u)
        if opens:
            change = (block.d[j] - learned[offset]) * (1 / (opened + 1))
            learned[offset] += change
            block.y[j] += 0 if opened else change


@inlined
def _loudness(learned: Array, each: int, block: Block, i: int, outputs: int) -> Any:
    """The power of a sample's whitened error, over that of the last span."""
    loudness = block.mu.dtype.type(-0.0)  # which adds nothing, and so costs nothing
    for output in range(outputs):
        own, j = each + output * EACH, at(i * outputs + output)
        error = block.d[j] - block.y[j]
        white = power(error - learned[at(own + COLOUR)] * learned[at(own + BEFORE)])
        loudness += white / learned[at(own + LATELY)].real
        learned[at(own + BEFORE)] = error
    return loudness


@inlined
def _keep(learned: Array, to: int, block: Block, i: int, u: Regressor, outputs: int) -> None:
    """The regressor's last tile may spill zeros into the next row, and d takes the place of its 1."""
    for j in range(0, u.last, TILE * lanes(learned)):
        store(learned, to + j, load(u.values, u.start + j, TILE))
    store(learned, to + u.last, u.end)
    for output in range(outputs):
        learned[at(to + block.width + output)] = block.d[at(i * outputs + output)]


@inlined
def _gather(
    setup: Any, learned: Array, block: Block, i: int, stop: int, is_long: bool, outputs: int
) -> tuple[int, bool]:
    """Answer these samples and put them in the span, up to the first surprise.

    Gives the next sample, and whether the last was a surprise.
    """
    real, weights, excess = block.mu.dtype.type, setup.main + setup.weights, learned[EXCESS].real
    each, stride, row, surprised = setup.each, setup.stride, int(learned[GATHERED].real), False
    to, allowed = setup.samples + row * stride, real(ALLOWED * outputs)
    limit = real(SURPRISE * outputs if is_long else math.inf)
    while i < stop and not surprised:
        u = regressor(setup, block.line, block.first + i * block.hop)
        for output in range(outputs):
            block.y[at(i * outputs + output)] = dot(learned, weights + output * setup.row, u)
        if block.mu[at(i)]:
            excess = max(excess + (_loudness(learned, each, block, i, outputs) - allowed), real(0))
            _keep(learned, to, block, i, u, outputs)
            to, row, surprised = to + stride, row + 1, excess > limit
        i += 1
    learned[GATHERED], learned[EXCESS] = row, excess if is_long else 0
    return i, surprised


def adapt(setups: Array, learned: Array, work: Array, block: Block) -> None:
    setup, i = setups[0], ZERO
    length = span_length(setup, learned)
    if not 0 <= learned[GATHERED].real < length:  # a loaded file may hold anything
        learned[GATHERED] = 0
    while i < block.mu.size:
        filling = block.age + i < setup.filling
        if filling or (setup.bias and learned[OPENED] == 0):
            _open(setup, learned, block, i)
            if filling or block.mu[at(i)] == 0:
                i += 1
                continue
        stop = min(block.mu.size, i + length - int(learned[GATHERED].real))
        if block.outputs == 1:  # as a constant, which takes the inner loops away
            i, surprised = _gather(setup, learned, block, i, stop, length > setup.span, ZERO + 1)
        else:
            i, surprised = _gather(setup, learned, block, i, stop, length > setup.span, block.outputs)
        rows = int(learned[GATHERED].real)
        if surprised:
            learned[STEADY], length = -rows, setup.span
        if rows >= length:
            left = int(
                rows > length
            )  # a surprise begins the next span, so that the steady samples stay apart
            learned[GATHERED], learned[EXCESS] = left, 0
            length = close_span(setup, learned, work, rows - left)
            if left:
                copy(learned, setup.samples + (rows - 1) * setup.stride, learned, setup.samples, setup.stride)
