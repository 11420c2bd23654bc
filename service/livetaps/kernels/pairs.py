"""Vectors taken float by float, so that a complex lane is a pair. On real vectors these are the plain thing.

A general complex product takes three shuffles. Knowing more of its factors, these take one or none.
"""

from typing import Any

from livetaps.kernels.either import either
from livetaps.kernels.simd import call_llvm, intrinsic, lanewise, shuffled, swap_parts

scaled = either(lambda z, factor: z * factor, lambda z, factor: complex(z.real * factor, z.imag * factor))
"""A number times a real one, which numba would make complex first."""


def _interleave(builder: Any, real: Any, imaginary: Any) -> Any:
    """The real parts of one vector with the imaginary parts of another."""
    floats = real.type.count
    return shuffled(builder, real, imaginary, (i + floats * (i % 2) for i in range(floats)))


def _both(builder: Any, value: Any, part: int, parts: int) -> Any:
    return shuffled(builder, value, value, (i - i % parts + part for i in range(value.type.count)))


def _power(builder: Any, value: Any, parts: int) -> Any:
    squares = builder.fmul(value, value)
    return squares if parts == 1 else builder.fadd(squares, swap_parts(builder, squares))


@intrinsic
def doubled(_: Any, value: Any, like: Any) -> Any:
    """The real part of a number or a vector, in both parts of each lane of a vector like the second."""
    return lanewise(lambda builder, value, _: _both(builder, value, 0, like.parts), value, like)


@intrinsic
def times(_: Any, left: Any, right: Any) -> Any:
    """Float by float: the product, if one factor is doubled."""
    return lanewise(lambda builder, *factors: builder.fmul(*factors, flags=("contract",)), left, right)


@intrinsic
def over(_: Any, left: Any, right: Any) -> Any:
    """Float by float: the quotient, if the divisor is doubled."""
    return lanewise(lambda builder, *operands: builder.fdiv(*operands), left, right)


@intrinsic
def powers(_: Any, vector: Any) -> Any:
    """|z|², doubled."""
    return lanewise(lambda builder, value: _power(builder, value, vector.parts), vector)


@intrinsic
def sizes(_: Any, vector: Any) -> Any:
    """|z|, doubled."""
    if vector.parts == 1:
        return lanewise(lambda builder, value: call_llvm(builder, "fabs", value), vector)
    return lanewise(lambda builder, value: call_llvm(builder, "sqrt", _power(builder, value, 2)), vector)


@intrinsic
def add_conjugate(_: Any, gain: Any, vector: Any, addend: Any) -> Any:
    """gain · conj(vector) + addend, as (a + bi)(c − di) = (a, −a) (c, d) + (b, b) (d, c)."""

    def emit(builder: Any, gain: Any, value: Any, addend: Any) -> Any:
        if vector.parts == 2:
            addend = call_llvm(
                builder, "fmuladd", _both(builder, gain, 1, 2), swap_parts(builder, value), addend
            )
            real = _both(builder, gain, 0, 2)
            gain = _interleave(builder, real, builder.fneg(real))
        return call_llvm(builder, "fmuladd", gain, value, addend)

    return lanewise(emit, gain, vector, addend)


@intrinsic
def add_products(_: Any, left: Any, right: Any, sums: Any) -> Any:
    """For (a + bi)(c + di), add (ac, bd) to the first of two sums, and (ad, bc) to the second."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = args[2]
        for index, factor in enumerate([args[1], swap_parts(builder, args[1])][: left.parts]):
            total = call_llvm(builder, "fmuladd", args[0], factor, builder.extract_value(result, index))
            result = builder.insert_value(result, total, index)
        return result

    return sums(left, right, sums), emit


@intrinsic
def joined(_: Any, straight: Any, crossed: Any) -> Any:
    """The products that those two sums stand for: (ac − bd, ad + bc)."""

    def emit(builder: Any, first: Any, second: Any) -> Any:
        if straight.parts == 1:
            return first
        others = swap_parts(builder, _interleave(builder, second, builder.fneg(first)))
        return builder.fadd(_interleave(builder, first, second), others)

    return lanewise(emit, straight, crossed)
