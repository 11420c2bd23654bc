"""The LMS update for a stride of samples at a time, with the sample-by-sample result.

With gains g[i] = step[i] ψ(e[i]), and w the weights at the stride's start,

    y[i] = w·u[i] + Σ g[j] conj(u[j])·u[i]   over j < i.

So a stride costs two correlations, for w·u and for the change in w, which run near the processor's peak, and
a forward substitution whose products of regressors slide along at two multiplications for each lag.

Sliding sums keep the rounding error of the loudest samples that they have met. So they are made afresh for
each run: a stretch over which the regressor's power stays within a set range. Leak stays out of the inner
loops: within a run the true weights are those in `work` times a scale, which shrinks.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import uintp

from livetaps.kernels.block import ALIGNMENT, Block
from livetaps.kernels.correlation import (
    MOST_LEVELS,
    TILE,
    add_correlation,
    add_short_correlation,
    add_to,
    fill,
    merge,
    multiply,
    split,
    sum_lines,
)
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.lms import divisor_of, flush_leaked, gain_of, learns, one_by_one
from livetaps.kernels.simd import (
    REGISTER_BYTES,
    Vector,
    conjugate,
    fma,
    intrinsic,
    lane,
    lanes,
    load,
    rotate,
    shuffled,
    store,
    total,
    zeros,
)
from livetaps.kernels.state import ZERO, energy

_HALF = TILE // 2
_MOST_LINES = 1 << 23  # elements of scratch beyond which no more is spent on saving multiplications


class Run(NamedTuple):
    start: int  # in the block
    samples: int
    levels: int  # of the correlations' split
    stride: int  # 2^levels tiles
    padded: int  # the taps, made up with zero weights to a whole number of strides
    tiled: int  # the taps that go by tiles. The few beyond them are cheaper one by one


class Tile(NamedTuple):
    at: int  # its first sample, in the run
    output: int
    pending: int  # where its y lie in `work`


def tile_for(dtype: np.dtype[Any]) -> int:
    """Fewer taps than this cost as much."""
    return TILE * REGISTER_BYTES // dtype.itemsize


def plan_for(taps: int, inputs: int, outputs: int, period: int, dtype: np.dtype[Any]) -> dict[str, Any]:
    """The fields that `adapt` needs in its record: sizes, and where each array starts in `work`."""
    tile = tile_for(dtype)

    def padded(levels: int) -> int:
        return taps + -taps % (tile << levels)

    def cost(levels: int) -> float:
        """Of a sample, in multiply-adds of one lane. The factors are measured."""
        # Most loads for the longer lags are unaligned, and at the widest all of those straddle cache lines.
        splitting, sliding = (
            (1.1, 1) if dtype.kind == "c" else (1.25, 3 if REGISTER_BYTES == ALIGNMENT else 1)
        )
        correlations = 2 * padded(levels) * (splitting * 0.75**levels if levels else 1)
        longer_lags = sliding * ((tile << levels) - tile)
        recursion = (4 * inputs + 3 * outputs) * tile + (5 * inputs + outputs) * longer_lags
        return recursion + inputs * outputs * correlations

    most = MOST_LEVELS - (REGISTER_BYTES == ALIGNMENT and dtype.kind != "c")  # or its terms outgrow the cache
    allowed = [n for n in range(most + 1) if not n or inputs * (taps + period) << n <= _MOST_LINES]
    levels = min(allowed, key=cost)
    stride, terms = tile << levels, tile * 3**levels
    row = padded(levels) + tile
    span = ((row + period + 3 * stride) // tile | 1) * tile  # odd, so that lines do not share cache sets
    sizes = {
        "products": stride,  # conj(u[j])·u[j + lag] from lag 1, for the next sample j
        "table": (tile + 1) * stride,  # a row of those for each sample of one tile, and one to spare
        "steps": period,
        "scales": period + tile,
        "pending": outputs * stride,  # y so far, which gives way to the gains
        "differences": terms,
        "shared": terms,
        "weights": outputs * inputs * row,  # conjugated, in a row for each input
        "lines": inputs * span << levels,  # each input, and the sums of it that the correlations need
    }
    starts = dict(zip([*sizes, "end"], np.cumsum([0, *sizes.values()]).tolist(), strict=True))
    return starts | {"taps": taps, "inputs": inputs, "levels": levels, "row": row, "span": span}


@inlined
def _scan_powers(plan: Any, work: Array, block: Block, start: int, hop: int) -> int:
    """How many regressors from `start` have powers within the range. Writes those where the steps go."""
    line, width, real = block.line, block.width, block.mu.dtype.type
    at, spread, powers = block.first + start * hop, real(plan.spread), plan.steps
    power = least = most = real(energy(line, at, width) + plan.bias)
    work[uintp(powers)] = power
    for i in range(1, len(block.mu) - start):
        for j in range(hop):
            leaving, entering = line[uintp(at + j)], line[uintp(at + j + width)]
            power += (entering * entering.conjugate() - leaving * leaving.conjugate()).real
        at += hop
        least, most = (least if least < power else power), (most if most > power else power)
        if most > spread * least:
            return i
        work[uintp(powers + i)] = power
    return len(block.mu) - start


@kernel
def _scan(plan: Any, work: Array, block: Block, start: int) -> int:
    """The length of the run that begins at `start`. Writes its scales, and its steps divided by those."""
    if block.hop == 1:  # as a constant, which takes the inner loop away
        count = _scan_powers(plan, work, block, start, ZERO + 1)
    else:
        count = _scan_powers(plan, work, block, start, block.hop)
    real, mu = block.mu.dtype.type, block.mu[start:]
    leak, normalised, tiny, eps = plan.leak, plan.normalised, real(plan.tiny), real(block.eps)
    steps, scales, scale, least = plan.steps, plan.scales, 1.0, 1 / plan.spread
    fill(work, scales, scales + count + 1, 1.0)
    for i in range(count if leak else 0):
        if divisor_of(eps + work[uintp(steps + i)].real, normalised, tiny) < math.inf:
            scale *= 1 - mu[uintp(i)] * leak
        if scale < least:
            count = i
            break
        work[uintp(scales + i + 1)] = scale
    for i in range(count):
        divisor = real(divisor_of(eps + work[uintp(steps + i)].real, normalised, tiny))
        work[uintp(steps + i)] = mu[uintp(i)] / (divisor * work[uintp(scales + i + 1)].real)
    return count


@kernel
def _gather(
    work: Array, to: int, room: int, source: Array, first: int, hop: int, count: int, conjugated: Any
) -> None:
    """Copy one input's values, and follow them with zeros until they fill `room`."""
    for j in range(count):
        value = source[uintp(first + j * hop)]
        work[uintp(to + j)] = value.conjugate() if conjugated else value
    fill(work, to + count, to + room, 0.0)


@kernel
def _begin(plan: Any, learned: Array, work: Array, block: Block, run: Run) -> None:
    """Copy in the run's inputs and the weights, and make the first regressor's products."""
    taps, inputs, first = plan.taps, plan.inputs, block.first + run.start * block.hop
    line, values, length = block.line, taps + run.samples - 1, run.padded + run.samples + run.stride
    fill(work, plan.shared, plan.weights, 0.0)
    fill(work, plan.products, plan.products + run.stride, plan.bias)
    for column in range(inputs):
        x, w = plan.lines + (column * plan.span << plan.levels), plan.weights + column * plan.row
        _gather(work, x, length + run.stride, line, first + column, inputs, values, np.False_)
        sum_lines(work, x, length, plan.span, run.levels)
        # The first regressor borrows the weights' row, to be padded as they are.
        _gather(work, w, run.padded, line, first + column, inputs, taps, np.False_)
        add_correlation(work, plan.products, run.stride, w, run.padded, x + 1)
        for output in range(block.outputs):
            row = w + output * inputs * plan.row
            _gather(work, row, run.padded, learned, output * plan.pitch + column, inputs, taps, np.True_)


@inlined
def _predict(plan: Any, work: Array, run: Run, at: int, output: int, offset: Any) -> None:
    """Start the stride's y as w·u."""
    y = plan.pending + output * run.stride
    fill(work, y, y + run.stride, offset)
    for column in range(plan.inputs):
        x = plan.lines + (column * plan.span << plan.levels) + at
        w = plan.weights + (output * plan.inputs + column) * plan.row
        if run.levels:
            for j in range(0, run.padded, run.stride):
                split(work, w + j, plan.differences, run.levels)
                multiply(work, y, plan.shared, w + j, plan.differences, x + j, plan.span, run.levels)
        else:
            add_correlation(work, y, run.stride, w, run.tiled, x)
            for j in range(run.tiled, plan.taps):
                add_to(work, y, work[uintp(w + j)].conjugate() * load(work, x + j, TILE))
    if run.levels:
        merge(work, y, plan.shared, run.levels)


@inlined
def _slid(work: Array, products: Any, old: int, taps: int, lag: int, inputs: int, apart: int) -> Any:
    """A tile of the products beyond `lag`, one sample on. The first input's oldest value is at `old`."""
    while True:  # faster than `for` when there is one input
        new = old + taps
        products = fma(work[uintp(new)].conjugate(), load(work, new + lag + 1, TILE), products)
        products = fma(-work[uintp(old)].conjugate(), load(work, old + lag + 1, TILE), products)
        old, inputs = old + apart, inputs - 1
        if not inputs:
            return products


@intrinsic
def _front(_: Any, vector: Any, registers: Any) -> Any:
    """A vector's first registers. Their number is a constant, or a vector of that size."""
    front = registers if isinstance(registers, Vector) else Vector(vector.dtype, registers.literal_value)
    floats = range(front.lanes * front.parts)
    return front(vector, registers), lambda _, builder, __, args: shuffled(builder, args[0], args[0], floats)


@inlined
def _substitute_half(
    plan: Any, learned: Array, work: Array, block: Block, run: Run, tile: Tile, first: int, carried: Any
) -> Any:
    """It carries along the next sample's y, a vector of y that begins with it, and its products."""
    (at, output, pending), (now, y, products) = tile, carried
    x, taps, inputs, apart = plan.lines + at, plan.taps, plan.inputs, plan.span << plan.levels
    table, steps, scales = plan.table, plan.steps + at, plan.scales + at
    tabulates = run.levels > 0 or block.outputs > 1
    for j in range(first, min(first + _HALF * lanes(work), run.samples - at)):
        step, scale = work[uintp(steps + j)].real, work[uintp(scales + j)].real
        place = uintp((run.start + at + j) * block.outputs + output)
        gain = gain_of(plan, learned, output, step, block.d[place], now, scale)
        block.y[place], work[uintp(pending + j)] = scale * now, gain
        y = rotate(y)
        now = fma(gain, lane(products, 0), lane(y, 0))  # as a scalar it is ready sooner
        y = fma(gain, _front(products, y), y)
        if output:  # the first has left them
            products = load(work, table + (j + 1) * run.stride, TILE)
            continue
        if tabulates:
            store(work, table + j * run.stride, products)
        products = _slid(work, products, x + j, taps, ZERO, inputs, apart)
    return now, y, products


@inlined
def _substitute(plan: Any, learned: Array, work: Array, block: Block, run: Run, tile: Tile) -> None:
    """Finish y for a tile of samples, and leave their gains in its place."""
    y, products = (
        load(work, tile.pending, TILE),
        load(work, plan.table if tile.output else plan.products, TILE),
    )
    store(work, tile.pending, zeros(work, TILE))
    now, y, products = _substitute_half(
        plan, learned, work, block, run, tile, ZERO, (lane(y, 0), y, products)
    )
    rest = now, _front(y, _HALF), products  # half of y is done with
    products = _substitute_half(plan, learned, work, block, run, tile, _HALF * lanes(work), rest)[2]
    if not tile.output:
        store(work, plan.products, products)


@inlined
def _slide(plan: Any, work: Array, run: Run, at: int) -> None:
    """Fill the table's longer lags for the tile of samples from `at`."""
    x, taps, inputs, apart = plan.lines + at, plan.taps, plan.inputs, plan.span << plan.levels
    tile, table = TILE * lanes(work), plan.table
    for lag in range(tile, run.stride, tile):
        products = load(work, plan.products + lag, TILE)
        for j in range(tile):
            store(work, table + j * run.stride + lag, products)
            products = _slid(work, products, x + j, taps, lag, inputs, apart)
        store(work, plan.products + lag, products)


@inlined
def _pass_on(plan: Any, work: Array, run: Run, gains: int, ahead: int) -> None:
    """Add the effect of one tile's gains to the y that follow them in the stride."""
    tile = TILE * lanes(work)
    for lag in range(tile, ahead, tile):
        y, table = load(work, gains + lag, TILE), plan.table + lag - 1
        for j in range(tile):
            y = fma(work[uintp(gains + j)], load(work, table + j * (run.stride - 1), TILE), y)
        store(work, gains + lag, y)


@inlined
def _update(plan: Any, work: Array, run: Run, at: int, output: int) -> None:
    gains = plan.pending + output * run.stride
    if run.levels:
        split(work, gains, plan.differences, run.levels)
    for column in range(plan.inputs):
        x = plan.lines + (column * plan.span << plan.levels) + at
        w = plan.weights + (output * plan.inputs + column) * plan.row
        if run.levels:
            for j in range(0, run.padded, run.stride):
                multiply(work, w + j, plan.shared, gains, plan.differences, x + j, plan.span, run.levels)
                merge(work, w + j, plan.shared, run.levels)
        else:
            add_short_correlation(work, w, run.tiled, gains, x)
            for j in range(run.tiled, plan.taps):
                work[uintp(w + j)] += total(conjugate(load(work, gains, TILE)) * load(work, x + j, TILE))
        fill(work, w + plan.taps, w + run.tiled, 0.0)


@kernel
def _end(plan: Any, learned: Array, work: Array, block: Block, run: Run) -> None:
    """Copy the weights back."""
    scale, inputs = work[uintp(plan.scales + run.samples)].real, plan.inputs
    for output in range(block.outputs):
        learned[uintp(block.outputs * plan.pitch + output)] *= scale
        for column in range(inputs):
            w, to = plan.weights + (output * inputs + column) * plan.row, output * plan.pitch + column
            for j in range(plan.taps):
                learned[uintp(to + j * inputs)] = scale * work[uintp(w + j)].conjugate()


def adapt(setup: Array, learned: Array, work: Array, block: Block) -> None:
    plan, tile, offsets = setup[0], TILE * lanes(work), block.outputs * setup[0].pitch
    shortest = 3 * tile // 4  # of the runs that repay their setting up
    start, end = ZERO, len(block.mu)
    while start < end:
        count = _scan(plan, work, block, start) if end - start >= shortest and block.hop == plan.inputs else 0
        if count < shortest:
            stop = min(start + shortest, end)
            one_by_one(plan, learned, block, start, stop)
            start = stop
            continue
        levels = plan.levels
        while levels and 4 * tile << levels > count:
            levels -= 1 + (levels == 2)  # one level alone saves less than it costs
        stride = tile << levels
        padded, over = (plan.taps + stride - 1) & -stride, plan.taps & (tile - 1)
        run = Run(
            start, count, levels, stride, padded, padded if levels or 3 * over > tile else plan.taps - over
        )
        learning = learns(block.mu[start : start + count])
        _begin(plan, learned, work, block, run)
        for at in range(0, count, stride):
            for output in range(block.outputs):
                _predict(plan, work, run, at, output, learned[uintp(offsets + output)])
            for done in range(0, stride, tile):
                _slide(plan, work, run, at + done)
                for output in range(block.outputs):
                    gains = plan.pending + output * stride + done
                    _substitute(plan, learned, work, block, run, Tile(at + done, output, gains))
                    _pass_on(plan, work, run, gains, stride - done)
                    if plan.bias:
                        learned[uintp(offsets + output)] += total(load(work, gains, TILE))
            for output in range(block.outputs if learning else 0):
                _update(plan, work, run, at, output)
        _end(plan, learned, work, block, run)
        start += count
    flush_leaked(plan, learned, block)
