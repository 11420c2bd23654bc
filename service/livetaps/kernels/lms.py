"""The LMS update as the textbook has it, a sample at a time. The faster kernels give the same.

`learned` holds a row of weights for each output, laid out like a regressor and made up with zeros to `pitch`.
Then come each output's offset, and any thresholds of the loss.
"""

import math
from typing import Any

import numpy as np
from numba import types
from numpy import uintp

from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined, kernel, summing
from livetaps.kernels.losses import shaped
from livetaps.kernels.pairs import add_conjugate, add_products, doubled, joined, times
from livetaps.kernels.simd import (
    REGISTER_BYTES,
    fma,
    intrinsic,
    load,
    load_field,
    mask_of,
    masked,
    partwise_fma,
    store,
    total,
    zeros,
)
from livetaps.kernels.state import ZERO


def settings_for(leak: float, bias: bool, normalised: bool, dtype: np.dtype[Any]) -> dict[str, Any]:
    """The fields that these kernels need in their record."""
    limits = np.finfo(dtype)
    tiny = float(limits.tiny / limits.eps)  # a power, or a leaky weight, below this counts as zero
    spread = float(limits.eps) ** (-1 / 3)  # of the power that sums slide over: a third of the digits may go
    return {
        "leak": float(leak),
        "bias": float(bias),
        "normalised": normalised,
        "tiny": tiny,
        "spread": spread,
    }


@inlined
def _plain_gain(step: Any, d: Any, y: Any, scale: Any) -> Any:
    """It is multiplied out so that just one operation waits for y."""
    return fma(-step * scale, y, step * d)


@inlined
def _shaped_gain(settings: Any, learned: Array, output: int, step: Any, d: Any, y: Any, scale: Any) -> Any:
    return learned.dtype.type(step * shaped(settings, learned, output, d, scale * y) if step else 0.0)


@intrinsic
def gain_of(
    typing: Any, settings: Any, learned: Any, output: Any, step: Any, d: Any, y: Any, scale: Any
) -> Any:
    """step · ψ(d − scale · y). Where the record has no field `loss`, ψ(e) = e and no other is compiled."""
    given = (settings, learned, output, step, d, y, scale)
    function, unused = (_shaped_gain, 0) if "loss" in settings.fields else (_plain_gain, 3)
    callee = types.Dispatcher(function)
    called = callee.get_call_type(typing, given[unused:], {})

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return context.get_function(callee, called)(builder, args[unused:])

    return called.return_type(*given[:unused], *called.args), emit


@inlined
def divisor_of(power: float, normalised: bool, tiny: float) -> float:
    """step = mu / this. It is infinite where there is to be no update."""
    if not normalised:
        return 1.0
    return power if power > tiny else math.inf


@summing
def output_and_power(w: Array, u: Array) -> tuple[Any, Any]:
    y, power = w.dtype.type(0), w.dtype.type(0).real
    for j in range(len(w)):
        y += w[j] * u[j]
        power += (u[j] * u[j].conjugate()).real
    return y, power


def rows_for(width: int, dtype: np.dtype[Any]) -> dict[str, Any]:
    """The fields that `one_by_one` needs too: the length of a row of weights, and the mask of its end."""
    tile = 2 * REGISTER_BYTES // dtype.itemsize
    return {"pitch": width + -width % tile, "tail": mask_of((width - 1) % tile + 1, tile, dtype)}


@inlined
def _tile(learned: Array, at: int, old: Any, new: Any, update: Any, sums: Any) -> Any:
    w, (learning, keep, gain) = load(learned, at, old), update
    if learning:
        w = add_conjugate(gain, old, w if keep == 1 else times(doubled(keep, w), w))
        store(learned, at, w)
    return add_products(w, new, sums[0]), partwise_fma(new, new, sums[1])


@inlined
def _sweep(settings: Any, learned: Array, w: int, line: Array, old: int, new: int, update: Any) -> Any:
    """Update a row of weights along the regressor at `old`. Gives w·u and ‖u‖² of the one at `new`."""
    tail = load_field(settings.tail)
    zero = zeros(line, tail)
    sums, last = ((zero, zero), zero), settings.pitch - len(settings.tail)
    for k in range(0, last, len(settings.tail)):
        sums = _tile(learned, w + k, load(line, old + k, tail), load(line, new + k, tail), update, sums)
    ends = masked(load(line, old + last, tail), tail), masked(load(line, new + last, tail), tail)
    (straight, crossed), squares = _tile(learned, w + last, ends[0], ends[1], update, sums)
    power = total(squares)
    return total(joined(straight, crossed)), power.real + power.imag


@kernel
def one_by_one(settings: Any, learned: Array, block: Block, start: int, stop: int) -> None:
    """Each update waits for the next sample, so that one pass over the weights serves both."""
    outputs, line, number, real = block.outputs, block.line, learned.dtype.type, block.mu.dtype.type
    for output in range(outputs):
        w, place = output * settings.pitch, uintp(outputs * settings.pitch + output)
        offset, at, learning, keep, gain = learned[place], ZERO, False, real(1), number(0)
        for i in range(start, stop):
            old, at, mu = at, block.first + i * block.hop, block.mu[uintp(i)]
            if learning:
                y, power = _sweep(settings, learned, w, line, old, at, (np.True_, keep, gain))
            else:
                y, power = _sweep(settings, learned, w, line, at, at, (np.False_, keep, gain))
            block.y[uintp(i * outputs + output)] = y = number(y) + offset
            divisor = divisor_of(block.eps + settings.bias + power, settings.normalised, settings.tiny)
            learning = mu != 0 and divisor < math.inf
            if learning:
                d = block.d[uintp(i * outputs + output)]
                gain = number(gain_of(settings, learned, output, real(mu / divisor), d, y, real(1)))
                keep = real(1 - mu * settings.leak)
                offset = fma(real(settings.bias), gain, keep * offset)
        if learning:
            _sweep(settings, learned, w, line, at, at, (np.True_, keep, gain))
        learned[place] = offset


@kernel
def learns(mu: Array) -> bool:
    for step in mu:  # noqa: SIM110, as numba has no generator expressions
        if step:
            return True
    return False


@kernel
def flush_leaked(settings: Any, learned: Array, block: Block) -> None:
    """Zero the weights that have all but leaked away, or they would stick among the slow denormals."""
    if settings.leak and learns(block.mu):
        tiny = settings.tiny
        for j in range(len(learned)):
            w = learned[j]
            learned[j] = 0 if abs(w.real) + abs(w.imag) < tiny else w
