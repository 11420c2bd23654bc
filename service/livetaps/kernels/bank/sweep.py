"""The LMS update for a group of members at once, one in each lane of the vectors.

It works in the group's tile, whose rows are vectors. An update is put off until the next sample's pass over
the weights. So each weight is read and written once for a sample, and a sample can be declined once e is
known.
"""

import math
from typing import Any, NamedTuple

from livetaps.kernels import losses
from livetaps.kernels.bank.lanes import (
    UNIT,
    add_square,
    as_lane,
    both_parts,
    everywhere,
    if_above,
    prefetch,
    width_of,
    within,
)
from livetaps.kernels.elementary import Lanes, decay, formula, tanh, where
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.pairs import add_conjugate, add_products, joined, over, powers, times
from livetaps.kernels.simd import lanes, load, store, zeros

# The tile's rows. The update that is owed is w ← (1 + LEAK) w + GAIN conj(u).
GAIN, EPS, E_LIMIT, D_LIMIT = range(4)  # the limits are on a sample's powers
X_ENERGY, STRETCH, MEASURED, CENTRE, D_SUM, D_SPREAD, E_SUM, E_ENERGY = range(4, 12)  # the period's so far
THRESHOLD, LEAK, OFFSET, WEIGHTS = range(12, 16)
# After the weights comes the line: a ring of taps + 1 rows, of which the one before the oldest tap's is free.

_AHEAD = 2  # groups, for which samples are fetched into the cache


class Columns(NamedTuple):
    """The group's samples: sample i of a lane is at first + i * stride + lane in each."""

    x: Array
    d: Array
    y: Array
    e: Array
    first: int
    stride: int


@inlined
def following(place: int, ring: int, step: int) -> int:
    return 0 if place + step == ring else place + step


@formula
def _if_known(test: Lanes, chosen: Lanes, otherwise: Lanes) -> Lanes:
    """Where the test is not NaN."""
    return where(test > -math.inf, chosen, otherwise)


@formula
def _size(power: Lanes) -> Lanes:
    return power.call("sqrt")


@formula
def _next_threshold(c: Lanes, size: Lanes) -> Lanes:
    moved = c + (losses.WIDTH * size.at_most(losses.OUTLIER * c) - c) * (1 / losses.MEMORY)
    return where(size > 0, moved, c)


@formula
def _tanh_over(ratio: Lanes) -> Lanes:
    return tanh(ratio) / ratio


@formula
def _bell(ratio: Lanes) -> Lanes:
    return decay(0.5 * ratio * ratio)


@kernel
def _shape(layout: Any, tile: Array, base: int, step: Any, e_power: Any, d_power: Any) -> Any:
    """step · ψ(e) / e, as in `losses`."""
    place, zero, one = base + THRESHOLD * width_of(tile), zeros(tile, UNIT), everywhere(tile, 1.0)
    c, size = everywhere(tile, layout.threshold), _size(e_power)
    if not layout.threshold:
        least = times(everywhere(tile, losses.NEGLIGIBLE**2), d_power)
        counted, before = _size(if_above(least, e_power, least, e_power)), load(tile, place, UNIT)
        c = if_above(before, zero, before, times(everywhere(tile, losses.WIDTH), counted))
        # As one choice, LLVM would make this a masked store, which is very slow on some processors.
        after = if_above(step, zero, _next_threshold(c, counted), zero) + if_above(step, zero, zero, before)
        store(tile, place, after)
    if layout.loss == losses.HUBER:
        share = if_above(size, c, over(c, size), one)
    elif layout.loss == losses.ABSOLUTE:
        share = over(c, size)
    elif layout.loss == losses.LOGCOSH:
        share = _tanh_over(over(size, c))
    elif layout.loss == losses.CORRENTROPY:
        share = _bell(over(size, c))
    else:
        share = times(over(size, c), over(size, c))
        share = share if layout.threshold else if_above(c, size, share, one)
    return if_above(size, zero, times(step, share), zero)


@inlined
def _add(tile: Array, place: int, value: Any) -> None:
    store(tile, place, load(tile, place, 1) + value)


@inlined
def _add_to_sums(tile: Array, base: int, samples: Columns, start: int, stop: int, plain: bool) -> None:
    """A register at a time, so that all the sums fit. If `plain`, d has its centre and no gaps."""
    width, zero = width_of(tile), zeros(tile, 1)
    for lane in range(0, width, lanes(tile)):
        top, x_energy, d_sum, d_spread, e_sum, e_energy = base + lane, zero, zero, zero, zero, zero
        measured, centre = load(tile, top + MEASURED * width, 1), load(tile, top + CENTRE * width, 1)
        for i in range(start, stop):
            place = samples.first + i * samples.stride + lane
            d, e = load(samples.d, place, 1), load(samples.e, place, 1)
            if not plain:
                known = both_parts(d)
                centre = if_above(measured, zero, centre, _if_known(known, d, zero))
                measured = measured + _if_known(known, zero + as_lane(tile, 1.0), zero)
                d, e = _if_known(known, d, centre), _if_known(known, e, zero)
            x_energy = add_square(load(samples.x, place, 1), x_energy)
            d_sum, d_spread = d_sum + (d - centre), add_square(d - centre, d_spread)
            e_sum, e_energy = e_sum + e, add_square(e, e_energy)
        if plain:
            measured = measured + as_lane(tile, float(stop - start))
        else:
            store(tile, top + CENTRE * width, centre)
        store(tile, top + MEASURED * width, measured)
        _add(tile, top + X_ENERGY * width, both_parts(x_energy))
        _add(tile, top + STRETCH * width, both_parts(x_energy))
        _add(tile, top + D_SUM * width, d_sum)
        _add(tile, top + D_SPREAD * width, both_parts(d_spread))
        _add(tile, top + E_SUM * width, e_sum)
        _add(tile, top + E_ENERGY * width, both_parts(e_energy))


@inlined
def _tap(tile: Array, weight: int, sample: int, gain: Any, running: tuple[Any, ...]) -> tuple[Any, ...]:
    """Update a weight by the sample that was under it, and then apply it to the one that is now.

    Two sets of sums take turns, which halves the wait for them.
    """
    older, (output, power), other = running
    w, u = add_conjugate(gain, older, load(tile, weight, UNIT)), load(tile, sample, UNIT)
    store(tile, weight, w)
    return u, other, (add_products(w, u, output), add_square(u, power))


@inlined
def _filter(layout: Any, tile: Array, base: int, oldest: int, x: Any, gain: Any) -> tuple[Any, Any]:
    """Make the update that is owed, and give y and ‖u‖² with x as the newest sample."""
    width, taps, output = width_of(tile), layout.taps, zeros(tile, UNIT)
    line, ring = base + layout.line * width, (taps + 1) * width
    newest = line + (oldest if oldest else ring) - width
    store(tile, newest, x)
    if layout.leaks:
        keep = load(tile, base + LEAK * width, UNIT) + everywhere(tile, 1.0)
        store(tile, base + LEAK * width, output)
        for place in range(base + OFFSET * width, line, width):
            store(tile, place, times(keep, load(tile, place, UNIT)))
    if layout.biased:
        output = load(tile, base + OFFSET * width, UNIT) + gain
        store(tile, base + OFFSET * width, output)
    weight, place = base + WEIGHTS * width, oldest
    zero = zeros(tile, UNIT)
    running = load(tile, line + oldest, UNIT), ((zero, zero), zero), ((zero, zero), zero)
    if taps & 1:
        place = following(place, ring, width)
        weight, running = weight + width, _tap(tile, weight, line + place, gain, running)
    for _pair in range(taps >> 1):  # two at a time, so that u need not move between registers
        for _half in range(2):
            place = following(place, ring, width)
            weight, running = weight + width, _tap(tile, weight, line + place, gain, running)
    _, (first, first_power), (second, second_power) = running
    y = joined(first[0] + second[0], first[1] + second[1])
    return y + output if layout.biased else y, both_parts(first_power + second_power)


@inlined
def sweep(
    layout: Any,
    tile: Array,
    base: int,
    group: Any,
    samples: Columns,
    steps: Array,
    varied: bool,
    start: int,
    stop: int,
) -> tuple[int, int]:
    """Take samples, in the tile that begins at `base`, up to one that some members cannot take here.

    Gives its place and a bit for each of those. A d of NaN is merely not learned from. But it holds its
    member's steps back, so where those are `varied` it ends the sweep.
    """
    width, zero, oldest, seated = width_of(tile), zeros(tile, UNIT), group.oldest, group.seated
    loudest, tiny = everywhere(tile, layout.loudest), everywhere(tile, layout.tiny)
    plain = not seated & within(load(tile, base + MEASURED * width, UNIT), zero)
    gain, i, alarms = load(tile, base + GAIN * width, UNIT), start, 0
    while i < stop:
        place = samples.first + i * samples.stride
        prefetch(samples.x, place + _AHEAD * width)
        prefetch(samples.d, place + _AHEAD * width)
        prefetch(samples.y, place + _AHEAD * width)
        prefetch(samples.e, place + _AHEAD * width)
        y, power = _filter(layout, tile, base, oldest, load(samples.x, place, UNIT), gain)
        d = load(samples.d, place, UNIT)
        e, mu = d - y, load(steps, i * width, UNIT)
        e_power, d_power = powers(e), powers(d)
        store(samples.y, place, y)
        store(samples.e, place, e)
        doubts = seated & ~(
            within(e_power, load(tile, base + E_LIMIT * width, UNIT))
            & within(d_power, load(tile, base + D_LIMIT * width, UNIT))
            & within(power, loudest)
        )
        if doubts:
            alarms = doubts & (within(zero, d_power) | ~within(powers(y) + power, loudest))
            if alarms:
                gain = zero
                break
            store(samples.e, place, _if_known(d_power, e, zero + math.nan))
            e, mu = _if_known(d_power, e, zero), _if_known(d_power, mu, zero)
            plain, stop = False, i + 1 if varied else stop
        step = mu
        if layout.normalised:
            power = power + load(tile, base + EPS * width, UNIT)
            step = if_above(power, tiny, over(mu, power), zero)
        if layout.leaks:
            leak = times(everywhere(tile, -layout.leak), mu)
            store(tile, base + LEAK * width, if_above(step, zero, leak, zero))
        if layout.loss:
            step = _shape(layout, tile, base, step, e_power, d_power)
        gain = times(step, e)
        oldest, i = following(oldest, (layout.taps + 1) * width, width), i + 1
    store(tile, base + GAIN * width, gain)
    group.oldest = oldest
    _add_to_sums(tile, base, samples, start, i, plain)
    return i, alarms
