"""The LMS update for a group of members at once, one in each lane of the vectors.

It works in a tile, whose rows hold one quantity for each member. An update is put off until the next sample's
pass over the weights, so each weight is read and written once for a sample.
"""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from livetaps.kernels.elementary import Lanes, formula, where
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.simd import INDEX, REGISTER_BYTES, fma, intrinsic, lanes, load, store, zeros

CACHE_LINE = 64  # bytes
UNIT = CACHE_LINE // REGISTER_BYTES  # registers in a vector
PITCH = 129 * CACHE_LINE  # bytes in a row of the tile: an odd number of lines, to use every set of the cache
_SUMMED = 8  # samples added to the sums at once, while they are still in the cache

# The tile's rows. After the weights come the line, and then the samples that leave the delay.
# The line is a ring of taps + 1 rows, whose first holds the oldest tap's sample when the sweep begins.
GAIN, KEEP, X_ENERGY, D_SUM, D_SPREAD, E_SUM, E_ENERGY, E_PEAK, CENTRE, EPS, OFFSET, WEIGHTS = range(12)


class Rows(NamedTuple):
    """The group's samples: sample i of a lane is values[i * stride + lane]."""

    values: Array
    stride: int


@inlined
def width_of(tile: Array) -> int:
    width: int = PITCH // REGISTER_BYTES * lanes(tile)
    return width


@inlined
def following(place: int, ring: int, step: int) -> int:
    return 0 if place + step == ring else place + step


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


@formula
def _peak(so_far: Lanes, value: Lanes) -> Lanes:
    square = value * value
    return where(square > so_far, square, so_far)


@inlined
def _add_to_sums(tile: Array, count: int, start: int, stop: int, x: Rows, d: Rows, e: Rows) -> None:
    width = width_of(tile)
    for lane in range(0, count, UNIT * lanes(tile)):
        x_energy, centre = load(tile, X_ENERGY * width + lane, UNIT), load(tile, CENTRE * width + lane, UNIT)
        d_sum, d_spread = load(tile, D_SUM * width + lane, UNIT), load(tile, D_SPREAD * width + lane, UNIT)
        e_sum, e_energy = load(tile, E_SUM * width + lane, UNIT), load(tile, E_ENERGY * width + lane, UNIT)
        e_peak = load(tile, E_PEAK * width + lane, UNIT)
        for i in range(start, stop):
            value = load(x.values, i * x.stride + lane, UNIT)
            x_energy = fma(value, value, x_energy)
            value = load(d.values, i * d.stride + lane, UNIT) - centre
            d_sum, d_spread = d_sum + value, fma(value, value, d_spread)
            value = load(e.values, i * e.stride + lane, UNIT)
            e_sum, e_energy, e_peak = e_sum + value, fma(value, value, e_energy), _peak(e_peak, value)
        store(tile, X_ENERGY * width + lane, x_energy)
        store(tile, D_SUM * width + lane, d_sum)
        store(tile, D_SPREAD * width + lane, d_spread)
        store(tile, E_SUM * width + lane, e_sum)
        store(tile, E_ENERGY * width + lane, e_energy)
        store(tile, E_PEAK * width + lane, e_peak)


@inlined
def _tap(tile: Array, weight: int, sample: int, gain: Any, running: tuple[Any, ...]) -> tuple[Any, ...]:
    """Update a weight by the sample that was under it, and then apply it to the one that is now."""
    older, output, power = running
    w, u = fma(gain, older, load(tile, weight, UNIT)), load(tile, sample, UNIT)
    store(tile, weight, w)
    return u, fma(w, u, output), fma(u, u, power)


@kernel
def sweep(
    layout: Any,
    tile: Array,
    count: int,
    done: int,
    rows: int,
    steps: Rows,
    x: Rows,
    d: Rows,
    y: Array,
    e: Rows,
) -> None:
    """Take `rows` samples after those that are done. Steps with a stride of 1 are the same for all lanes."""
    width, taps, real = width_of(tile), layout.taps, tile.dtype.type
    leak, tiny, line = real(layout.leak), real(layout.tiny), layout.line * width
    leaks, biased, normalised = layout.leaks, layout.biased, layout.normalised
    ring, oldest = (taps + 1) * width, done % (taps + 1) * width
    for i in range(rows):
        newest, shared = (
            (oldest if oldest else ring) - width,
            zeros(tile, UNIT) + steps.values[i * steps.stride],
        )
        x_at, d_at, e_at = i * x.stride, i * d.stride, i * e.stride
        for lane in range(0, count, UNIT * lanes(tile)):
            _prefetch(x.values, x_at + x.stride + lane)
            _prefetch(d.values, d_at + d.stride + lane)
            _prefetch(y, e_at + e.stride + lane)
            _prefetch(e.values, e_at + e.stride + lane)
            store(tile, line + newest + lane, load(x.values, x_at + lane, UNIT))

            gain, output = load(tile, GAIN * width + lane, UNIT), zeros(tile, UNIT)
            if leaks:
                keep = load(tile, KEEP * width + lane, UNIT) + real(1)
                for row in range(OFFSET, WEIGHTS + taps):
                    store(tile, row * width + lane, keep * load(tile, row * width + lane, UNIT))
            if biased:
                output = load(tile, OFFSET * width + lane, UNIT) + gain
                store(tile, OFFSET * width + lane, output)
            u, power = load(tile, line + oldest + lane, UNIT), load(tile, EPS * width + lane, UNIT)
            weight, place, running = WEIGHTS * width + lane, oldest, (u, output, power)
            for _pair in range(taps >> 1):  # two at a time, so that u need not move between registers
                for _half in range(2):
                    place = following(place, ring, width)
                    weight, running = weight + width, _tap(tile, weight, line + place + lane, gain, running)
            if taps & 1:
                running = _tap(tile, weight, line + newest + lane, gain, running)
            _, output, power = running

            mu = shared if steps.stride == 1 else load(steps.values, i * steps.stride + lane, UNIT)
            error = load(d.values, d_at + lane, UNIT) - output
            store(
                tile, GAIN * width + lane, error * (_if_above(power, tiny, mu / power) if normalised else mu)
            )
            if leaks:
                store(tile, KEEP * width + lane, (_if_above(power, tiny, mu) if normalised else mu) * -leak)
            store(y, e_at + lane, output)
            store(e.values, e_at + lane, error)

        oldest = following(oldest, ring, width)
        if i % _SUMMED == _SUMMED - 1 or i == rows - 1:
            _add_to_sums(tile, count, i - i % _SUMMED, i + 1, x, d, e)
