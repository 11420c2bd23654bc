"""The LMS update as the textbook has it, a sample at a time. The faster kernels give the same.

`learned` holds each output's weights, laid out like a regressor, then each output's offset, and then any
thresholds of the loss.
"""

import math
from typing import Any

import numpy as np
from numba import types

from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined, kernel, summing
from livetaps.kernels.losses import shaped
from livetaps.kernels.simd import fma, intrinsic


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


@kernel
def one_by_one(settings: Any, learned: Array, block: Block, start: int, stop: int) -> None:
    width, outputs, number, real = block.width, block.outputs, learned.dtype.type, block.mu.dtype.type
    for i in range(start, stop):
        u, mu = block.line[block.first + i * block.hop :], block.mu[i]
        for output in range(outputs):
            w, offset = learned[output * width : (output + 1) * width], outputs * width + output
            y, power = output_and_power(w, u)
            y += learned[offset]
            block.y[i * outputs + output] = y
            divisor = divisor_of(block.eps + settings.bias + power, settings.normalised, settings.tiny)
            if mu and divisor < math.inf:
                d = block.d[i * outputs + output]
                gain = number(gain_of(settings, learned, output, mu / divisor, d, y, 1.0))
                keep = real(1 - mu * settings.leak)
                learned[offset] = keep * learned[offset] + settings.bias * gain
                for j in range(len(w)):
                    w[j] = keep * w[j] + gain * u[j].conjugate()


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


def adapt(setup: Array, learned: Array, work: Array, block: Block) -> None:
    one_by_one(setup[0], learned, block, 0, len(block.mu))
    flush_leaked(setup[0], learned, block)
