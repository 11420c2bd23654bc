"""Formulas on whole vectors, and the elementary functions that they need.

A formula is plain Python on `Lanes`. It runs once, as its kernel compiles, and each operation emits an
instruction. That compiles many times faster than a function that numba has to type.
"""

import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from livetaps.kernels.simd import call_llvm, intrinsic, lanewise

LN2 = math.log(2)


def _arithmetic(instruction: str, swapped: bool = False) -> Callable[["Lanes", "Operand"], "Lanes"]:
    def method(self: "Lanes", other: "Operand") -> "Lanes":
        operands = (self.value, self.like(other).value)[:: -1 if swapped else 1]
        return Lanes(self.builder, getattr(self.builder, instruction)(*operands, flags=("contract",)))

    return method


def _comparison(symbol: str) -> Callable[["Lanes", "Operand"], "Lanes"]:
    def method(self: "Lanes", other: "Operand") -> "Lanes":
        return Lanes(self.builder, self.builder.fcmp_ordered(symbol, self.value, self.like(other).value))

    return method


@dataclass(frozen=True)
class Lanes:
    """A vector inside a formula. A number beside it fills every lane."""

    builder: Any
    value: Any

    __add__ = __radd__ = _arithmetic("fadd")
    __mul__ = __rmul__ = _arithmetic("fmul")
    __sub__, __rsub__ = _arithmetic("fsub"), _arithmetic("fsub", swapped=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv"), _arithmetic("fdiv", swapped=True)
    __lt__, __gt__ = _comparison("<"), _comparison(">")

    def __neg__(self) -> "Lanes":
        return Lanes(self.builder, self.builder.fneg(self.value))

    def like(self, other: "Operand") -> "Lanes":
        if isinstance(other, Lanes):
            return other
        return Lanes(self.builder, ir.Constant(self.value.type, [float(other)] * self.value.type.count))

    def call(self, name: str, *others: "Operand") -> "Lanes":
        """One of LLVM's lanewise functions, such as `floor` or `sqrt`."""
        values = (self.like(other).value for other in others)
        return Lanes(self.builder, call_llvm(self.builder, name, self.value, *values))

    def at_most(self, limit: "Operand") -> "Lanes":
        """The lesser of the two. NaN stays NaN."""
        return where(self > limit, self.like(limit), self)

    def at_least(self, limit: "Operand") -> "Lanes":
        return where(self < limit, self.like(limit), self)

    @property
    def format(self) -> "np.finfo[Any]":
        return np.finfo(np.float64 if isinstance(self.value.type.element, ir.DoubleType) else np.float32)

    def bitwise(self, instruction: str, operand: int) -> "Lanes":
        """An integer instruction, such as `shl`, on the bits of each lane."""
        kind = self.value.type
        integers = ir.VectorType(ir.IntType(self.format.bits), kind.count)
        bits = self.builder.bitcast(self.value, integers)
        result = getattr(self.builder, instruction)(bits, ir.Constant(integers, [operand] * kind.count))
        return Lanes(self.builder, self.builder.bitcast(result, kind))


Operand = Lanes | float


def formula(function: Callable[..., Lanes]) -> Callable[..., Any]:
    """Let kernels call a function of `Lanes`, with vectors of one size and numbers."""

    def emit(builder: Any, *values: Any) -> Any:
        return function(*(Lanes(builder, value) for value in values)).value

    def typing(_: Any, *operands: Any) -> Any:
        return lanewise(emit, *operands)

    context = inspect.Parameter("_", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = inspect.signature(function).parameters.values()
    vars(typing)["__signature__"] = inspect.Signature([context, *parameters])
    typing.__name__ = function.__name__
    return intrinsic(typing)


def where(condition: Lanes, chosen: Lanes, otherwise: Operand) -> Lanes:
    builder = condition.builder
    return Lanes(builder, builder.select(condition.value, chosen.value, chosen.like(otherwise).value))


def switch(index: Any, functions: Iterable[Callable[..., Lanes]], *operands: Lanes) -> Lanes:
    """The function at this place in the list, of these operands. The index is known only at run time."""
    builder = operands[0].builder
    result = cgutils.alloca_once(builder, operands[0].value.type)
    cases = [(function, builder.append_basic_block()) for function in functions]
    jump, after = builder.switch(index, cases[0][1]), builder.append_basic_block()
    for place, (function, case) in enumerate(cases):
        jump.add_case(index.type(place), case)
        builder.position_at_end(case)
        builder.store(function(*operands).value, result)
        builder.branch(after)
    builder.position_at_end(after)
    return Lanes(builder, builder.load(result))


def polynomial(x: Lanes, coefficients: Sequence[Operand]) -> Lanes:
    """Lowest power first. Estrin's scheme pairs the terms, for a far shorter chain than Horner's."""
    if len(coefficients) == 1:
        return x.like(coefficients[0])
    pairs = [low + high * x for low, high in zip(coefficients[::2], coefficients[1::2], strict=False)]
    return polynomial(x * x, [*pairs, *coefficients[2 * len(pairs) :]])


def _reduced(x: Lanes, factor: float, shift: int = 0) -> tuple[Lanes, Lanes]:
    """2^(n + shift) and r, where factor·x = n + r and |r| ≤ 1/2."""
    magic = 1.5 * 2.0**x.format.nmant + x.format.maxexp - 1 + shift  # rounds the exponent into the last bits
    rounded = x.call("fmuladd", factor, magic)
    return rounded.bitwise("shl", x.format.nmant), x.call("fmuladd", factor, magic - rounded)


def decay(x: Lanes) -> Lanes:
    """exp(−x) for x ≥ 0. It is 0 well before it would be denormal."""
    limit = -0.9 * LN2 * x.format.minexp
    power, r = _reduced(x.at_most(limit), -1 / LN2)
    return where(x < limit, power * polynomial(r, [LN2**n / math.factorial(n) for n in range(12)]), 0)


def log(x: Lanes) -> Lanes:
    """For finite x ≥ 1, as n ln 2 + 2 atanh(s), where 2ⁿ is the nearest power and s = (x − 2ⁿ) / (x + 2ⁿ)."""
    places, bias = x.format.nmant, x.format.maxexp - 1
    exponent = (x * math.sqrt(2)).bitwise("lshr", places)
    power = exponent.bitwise("shl", places)
    n = exponent.bitwise("or_", (bias + places) << places) - (2.0**places + bias)
    s = (x - power) / (x + power)
    return n * LN2 + s * polynomial(s * s, [2 / (2 * k + 1) for k in range(9)])


def quarter_sine(x: Lanes) -> Lanes:
    """sin(πx/2) for |x| ≤ 1."""
    terms = [(-1) ** k * (math.pi / 2) ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(10)]
    return x * polynomial(x * x, terms)


def tanh(x: Lanes) -> Lanes:
    """(e²ˣ − 1) / (e²ˣ + 1), with e²ˣ = 2ⁿ (even + odd) / (even − odd): one division, and good to 1e-13.

    odd / even equals tanh(r ln 2 / 2) where r² is one of the four Chebyshev nodes of [0, 1/4].
    """
    half_power, r = _reduced(x.at_most(20).at_least(-20), 2 / LN2, -1)
    square = r * r
    even = (square + 374.9798591051726) * square + 7284.863473578437
    odd = (28.873152611950772 * square + 2524.7412887373503) * r
    excess, both = half_power - 0.5, even + odd
    return excess.call("fmuladd", both, odd) / excess.call("fmuladd", both, even)
