"""Step sizes for a block of samples, from a schedule.

A schedule travels as a table of float64: its kind, its numbers, and last its warm-up. A constant is one piece
of `piecewise`, and `plateau` follows the error. Every other schedule is a curve from `start` to `end`. To add
one, give it keys in `spec.schedules` and a line in `CURVES`, under the same name.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from livetaps.kernels.elementary import Lanes, decay, log, quarter_sine, switch, where
from livetaps.kernels.jit import Array, inlined, kernel, rare
from livetaps.kernels.simd import Vector, as_vector, intrinsic

_STEPS = Vector(types.float64, 2)
_AT_ONCE = _STEPS.lanes
_PIECEWISE, PLATEAU = -1, -2
START, END, SCALE, FACTOR, JUMP = range(1, 6)  # places in the table of `plateau`


def _cosine(k: Lanes, scale: Lanes) -> Lanes:
    """(1 + cos(πk / scale)) / 2, as a square, which keeps its precision as it nears 0."""
    root = quarter_sine((scale - k).at_least(0) * (1 / scale))
    return where(k > 0, (root * root).at_most(1), 1)


def _modulo(k: Lanes, scale: Lanes) -> Lanes:
    """The fused product is exact, so no rounding moves a restart."""
    rest = (-(k / scale).call("floor")).call("fma", scale, k)
    return where(rest < 0, rest + scale, rest)


# The share of `start` in step k: 1 at first, and falling towards 0.
CURVES: dict[str, Callable[[Lanes, Lanes, Lanes], Lanes]] = {
    "inverse": lambda k, scale, _: scale / (scale + k),
    "inverse to a power": lambda k, scale, power: decay(power * log(1 + k * (1 / scale))),
    "exponential": lambda k, scale, _: decay(k * (1 / scale)),
    "linear": lambda k, scale, _: (scale - k).at_least(0) / scale,
    "cosine": lambda k, scale, _: _cosine(k, scale),
    "cosine repeated": lambda k, scale, _: _cosine(_modulo(k, scale), scale),
}


def encode(mu: float | dict[str, Any]) -> Array:
    """The table for a step size that the spec has resolved."""
    if not isinstance(mu, dict):
        return np.array([_PIECEWISE, 0, mu, 0], np.float64)
    return np.array([*_numbers(mu), mu["warmup"]], np.float64)


def _numbers(mu: dict[str, Any]) -> list[float]:
    if mu["schedule"] == "constant":
        return [_PIECEWISE, 0, mu["start"]]
    if mu["schedule"] == "piecewise":
        return [_PIECEWISE, *(number for point in mu["points"] for number in point)]
    if mu["schedule"] == "plateau":
        return [PLATEAU, *(mu[key] for key in ("start", "end", "scale", "factor", "jump"))]
    power = mu.get("power", 1)
    curve = mu["schedule"] + (" repeated" if mu.get("repeat") else " to a power" if power != 1 else "")
    scale = max(mu["scale"], 1e-290)  # so that k / scale is finite
    return [list(CURVES).index(curve), mu["start"], mu["end"], scale, power]


@inlined
def is_constant(table: Array) -> bool:
    return table.size == 4 and not table[3]


@kernel
def fill_steps(table: Array, k: int, batch: int, lowered: int, out: Array) -> None:
    """out[i] = mu((k + i) // batch). `lowered` counts the plateaus."""
    if is_constant(table):
        _fill(out, 0, out.size, table[2])
    elif out.size:
        _fill_varying(table, k, batch, lowered, out)


@rare
def _fill_varying(table: Array, k: int, batch: int, lowered: int, out: Array) -> None:
    update, taken, updates = k, 0, out.size
    if batch > 1:
        update, taken = k // batch, k % batch
        updates = (taken + out.size - 1) // batch + 1
    if table[0] == _PIECEWISE:
        _fill_pieces(table, update, updates, out)
    elif table[0] == PLATEAU:
        _fill(out, 0, updates, table[END] + (table[START] - table[END]) * table[FACTOR] ** float(lowered))
    else:
        curve, start, end, scale, power = int(table[0]), table[1], table[2], table[3], table[4]
        for i in range(0, updates, _AT_ONCE):
            _put(out, i, updates - i, _curve_steps(curve, update + i, start, end, scale, power))
    warmup = table[table.size - 1]
    for i in range(min(updates, int(warmup) - update)):
        out[np.uintp(i)] *= (update + i + 1) / warmup
    if batch > 1:  # spread each update's step over its samples, from the back so that none is overwritten
        for j in range(updates - 1, -1, -1):
            _fill(out, max(j * batch - taken, 0), min((j + 1) * batch - taken, out.size), out[j])


@inlined
def _fill(out: Array, start: int, stop: int, step: float) -> None:
    for i in range(start, stop):
        out[np.uintp(i)] = step


@inlined
def _fill_pieces(table: Array, update: int, updates: int, out: Array) -> None:
    """Point p is k = table[2p + 1], mu = table[2p + 2]."""
    points = table.size // 2 - 1
    point, beyond = 0, points
    while beyond - point > 1:
        middle = (point + beyond) // 2
        if int(table[2 * middle + 1]) <= update:
            point = middle
        else:
            beyond = middle
    done = 0
    while done < updates:
        stop = min(int(table[2 * point + 3]) - update, updates) if point + 1 < points else updates
        _fill(out, done, stop, table[2 * point + 2])
        done, point = stop, point + 1


@intrinsic
def _curve_steps(_: Any, curve: Any, k: Any, start: Any, end: Any, scale: Any, power: Any) -> Any:
    """The steps from update k on, by the curve at that place in `CURVES`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args[1:], signature.args[1:], strict=True)
        k, start, end, scale, power = (Lanes(builder, as_vector(context, builder, *p, _STEPS)) for p in pairs)
        k += Lanes(builder, ir.Constant(k.value.type, [float(lane) for lane in range(_AT_ONCE)]))
        share = switch(args[0], CURVES.values(), k, scale, power)
        return (start * share + end * (1 - share)).value

    return _STEPS(types.intp, k, start, end, scale, power), emit


@intrinsic
def _put(_: Any, out: Any, offset: Any, most: Any, steps: Any) -> Any:
    """Store at most `most` of the steps at out[offset:], in the type of `out`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.VectorType(context.get_value_type(out.dtype), _AT_ONCE)
        values = args[3] if out.dtype == types.float64 else builder.fptrunc(args[3], kind)
        pointer = builder.gep(context.make_array(out)(context, builder, args[0]).data, [args[1]])
        with builder.if_else(builder.icmp_signed(">=", args[2], args[2].type(_AT_ONCE))) as (whole, part):
            with whole:
                builder.store(values, builder.bitcast(pointer, kind.as_pointer()), align=1)
            with part:
                for lane in map(args[2].type, range(_AT_ONCE - 1)):
                    with builder.if_then(builder.icmp_signed("<", lane, args[2])):
                        builder.store(builder.extract_element(values, lane), builder.gep(pointer, [lane]))

    return types.none(out, types.intp, types.intp, steps), emit
