"""Vectors with a member in each lane. In a complex lane, a real quantity fills both parts."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from livetaps.kernels.either import either
from livetaps.kernels.elementary import Lanes, formula, where
from livetaps.kernels.jit import Array, inlined
from livetaps.kernels.simd import INDEX, REGISTER_BYTES, intrinsic, lanes, shuffled, zeros

CACHE_LINE = 64  # bytes, and so many has a vector
UNIT = CACHE_LINE // REGISTER_BYTES  # registers in a vector

as_lane = either(lambda _, value: value, lambda _, value: complex(value, value))
"""A real value, as it lies in such an array."""


@inlined
def width_of(values: Array) -> int:
    width: int = UNIT * lanes(values)
    return width


@inlined
def everywhere(values: Array, value: float) -> Any:
    return zeros(values, UNIT) + as_lane(values, value)


@intrinsic
def both_parts(_: Any, vector: Any) -> Any:
    """The sum of each lane's parts."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (value,) = args
        if vector.parts == 1:
            return value
        return builder.fadd(value, shuffled(builder, value, value, (i ^ 1 for i in range(value.type.count))))

    return vector(vector), emit


@intrinsic
def within(_: Any, left: Any, right: Any) -> Any:
    """A bit for each lane, which is set if left ≤ right there, so not for NaN."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = builder.fcmp_ordered("<=", *args)
        if left.parts == 2:  # as pairs, since picking out flags is slow
            pairs = ir.VectorType(ir.IntType(left.dtype.bitwidth), left.lanes)
            spread = builder.sext(
                flags, ir.VectorType(ir.IntType(left.dtype.bitwidth // 2), flags.type.count)
            )
            flags = builder.icmp_signed("<", builder.bitcast(spread, pairs), pairs(None))
        return builder.zext(
            builder.bitcast(flags, ir.IntType(left.lanes)), context.get_value_type(types.intp)
        )

    return types.intp(left, right), emit


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """A hint, which is harmless beyond the array's end."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        place = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INDEX, INDEX, INDEX])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [builder.bitcast(place, cgutils.voidptr_t), INDEX(0), INDEX(3), INDEX(1)])

    return types.none(array, types.intp), emit


@formula
def add_square(value: Lanes, total: Lanes) -> Lanes:
    """Part by part."""
    return value.call("fmuladd", value, total)


@formula
def if_above(left: Lanes, right: Lanes, chosen: Lanes, otherwise: Lanes) -> Lanes:
    return where(left > right, chosen, otherwise)
