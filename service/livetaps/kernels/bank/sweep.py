"""The LMS update for a group of members at once, one in each lane of the vectors.

It works in a tile, whose rows hold one quantity for each member. An update is put off until the next sample's
pass over the weights, so each weight is read and written once for a sample.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from livetaps.kernels.elementary import Lanes, formula, where
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.simd import INDEX, REGISTER_BYTES, fma, intrinsic, lanes, load, store, zeros

CACHE_LINE = 64  # bytes
UNIT = CACHE_LINE // REGISTER_BYTES  # registers in a vector
UNITS = 8  # in a row of the tile
_AHEAD = 2  # samples. A group's lie too far apart for the processor to foresee

# The tile's rows. After the weights come the line, the steps, and the samples that leave the delay.
GAIN, KEEP, X_ENERGY, D_SUM, D_SPREAD, E_SUM, E_ENERGY, CENTRE, EPS, OFFSET, WEIGHTS = range(11)


@inlined
def width_of(tile: Array) -> int:
    width: int = UNITS * UNIT * lanes(tile)
    return width


@intrinsic
def _prefetch(_: Any, array: Any, offset: Any) -> Any:
    """A hint, which is harmless beyond the array's end."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        place = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INDEX, INDEX, INDEX])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [builder.bitcast(place, cgutils.voidptr_t), INDEX(0), INDEX(3), INDEX(1)])

    return types.none(array, types.intp), emit


@formula
def _if_above(power: Lanes, tiny: Lanes, value: Lanes) -> Lanes:
    return where(power > tiny, value, 0)


@inlined
def _add(tile: Array, place: int, values: Any) -> None:
    store(tile, place, load(tile, place, UNIT) + values)


@inlined
def _add_squares(tile: Array, place: int, values: Any) -> None:
    store(tile, place, fma(values, values, load(tile, place, UNIT)))


@kernel
def sweep(
    layout: Any, tile: Array, count: int, start: int, stop: int, mu_stride: int,
    x: Array, x_stride: int, d: Array, d_stride: int, y: Array, e: Array, stride: int,
) -> None:  # fmt: skip
    """Samples `start` to `stop` of `count` members. x, d, y and e begin with the first of these."""
    width, taps, real = width_of(tile), layout.taps, tile.dtype.type
    leak, bias, tiny, normalised = real(layout.leak), layout.bias, real(layout.tiny), layout.normalised
    for i in range(stop - start):
        oldest, steps = (layout.line + start + i) * width, layout.steps * width + (start + i) * mu_stride
        for lane in range(0, count, UNIT * lanes(tile)):
            _prefetch(x, (i + _AHEAD) * x_stride + lane)
            _prefetch(d, (i + _AHEAD) * d_stride + lane)
            _prefetch(y, (i + _AHEAD) * stride + lane)
            _prefetch(e, (i + _AHEAD) * stride + lane)
            newest = load(x, i * x_stride + lane, UNIT)
            store(tile, oldest + taps * width + lane, newest)
            _add_squares(tile, X_ENERGY * width + lane, newest)

            gain, output = load(tile, GAIN * width + lane, UNIT), zeros(tile, UNIT)
            if leak:
                keep = load(tile, KEEP * width + lane, UNIT) + real(1)
                for place in range(OFFSET * width + lane, (WEIGHTS + taps) * width, width):
                    store(tile, place, keep * load(tile, place, UNIT))
            if bias:
                output = load(tile, OFFSET * width + lane, UNIT) + gain
                store(tile, OFFSET * width + lane, output)
            u, power = load(tile, oldest + lane, UNIT), load(tile, EPS * width + lane, UNIT)
            for j in range(taps):
                w = fma(gain, u, load(tile, (WEIGHTS + j) * width + lane, UNIT))
                store(tile, (WEIGHTS + j) * width + lane, w)
                u = load(tile, oldest + (j + 1) * width + lane, UNIT)
                output, power = fma(w, u, output), fma(u, u, power)

            wanted, mu = load(d, i * d_stride + lane, UNIT), load(tile, steps + lane, UNIT)
            error, step = wanted - output, mu
            if normalised:
                mu = _if_above(power, tiny, mu)
                step = _if_above(power, tiny, step / power)
            store(tile, GAIN * width + lane, step * error)
            if leak:
                store(tile, KEEP * width + lane, mu * -leak)
            store(y, i * stride + lane, output)
            store(e, i * stride + lane, error)

            wanted -= load(tile, CENTRE * width + lane, UNIT)
            _add(tile, D_SUM * width + lane, wanted)
            _add_squares(tile, D_SPREAD * width + lane, wanted)
            _add(tile, E_SUM * width + lane, error)
            _add_squares(tile, E_ENERGY * width + lane, error)
