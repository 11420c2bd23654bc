"""Vectors of a whole number of registers, as numba values, sized for the processor that they compile for."""

import operator
from collections.abc import Callable, Iterable
from typing import Any, cast

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, codegen, config

_FEATURES = (codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(
    ","
)
REGISTER_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16
REGISTERS = 32 if "+avx512f" in _FEATURES or "+neon" in _FEATURES else 16

INDEX = ir.IntType(32)


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """numba's `intrinsic`, for which a constant argument arrives as a literal."""
    return cast("Callable[..., Any]", extending.intrinsic(prefer_literal=True)(definition))


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, registers: int) -> None:
        self.dtype, self.registers = dtype, registers
        self.lanes: int = registers * REGISTER_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype}, {registers})")


@extending.register_model(Vector)
class _VectorModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def shuffled(builder: Any, left: Any, right: Any, picks: Iterable[int]) -> Any:
    picks = list(picks)
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(INDEX, len(picks)), picks))


def as_vector(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    """A vector as it is, or a scalar in every lane."""
    if isinstance(kind, Vector):
        return value
    scalar = context.cast(builder, value, kind, vector.dtype)
    one = builder.insert_element(ir.Constant(context.get_value_type(vector), None), scalar, INDEX(0))
    return shuffled(builder, one, one, [0] * vector.lanes)


def call_llvm(builder: Any, name: str, *vectors: Any) -> Any:
    """One of LLVM's lanewise intrinsics, such as `fmuladd` or `sqrt`."""
    kind = vectors[0].type
    signature = ir.FunctionType(kind, [kind] * len(vectors))
    full_name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, full_name), vectors)


def lanewise(emit_lanes: Callable[..., Any], *operands: Any) -> Any:
    """The typing of an intrinsic that applies `emit_lanes(builder, *vectors)`. Scalars fill every lane."""
    vectors = {operand for operand in operands if isinstance(operand, Vector)}
    if len(vectors) != 1:
        return None
    (vector,) = vectors

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        return emit_lanes(builder, *(as_vector(context, builder, *pair, vector) for pair in pairs))

    return vector(*operands), emit


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, vector: Vector) -> Any:
    fields = context.make_array(array_type)(context, builder, array)
    if config.BOUNDSCHECK:
        for index in (offset, builder.add(offset, offset.type(vector.lanes - 1))):
            cgutils.do_boundscheck(context, builder, index, fields.nitems)
    return builder.bitcast(builder.gep(fields.data, [offset]), context.get_value_type(vector).as_pointer())


@intrinsic
def lanes(_: Any, array: Any) -> Any:
    """How many of the array's elements fill one register: a constant."""
    count = Vector(array.dtype, 1).lanes
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def load(_: Any, array: Any, offset: Any, registers: Any) -> Any:
    """That many registers from array[offset:]. `registers` is a constant."""
    vector = Vector(array.dtype, registers.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _pointer(context, builder, array, args[0], args[1], vector)
        return builder.load(pointer, align=1, typ=context.get_value_type(vector))

    return vector(array, types.intp, registers), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _pointer(context, builder, array, args[0], args[1], vector), align=1)

    return types.none(array, types.intp, vector), emit


@intrinsic
def zeros(_: Any, array: Any, registers: Any) -> Any:
    """A zero vector of the array's element type."""
    vector = Vector(array.dtype, registers.literal_value)
    return vector(array, registers), lambda context, *_: ir.Constant(context.get_value_type(vector), None)


@intrinsic
def fma(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """left * right + addend."""
    return lanewise(lambda builder, *vectors: call_llvm(builder, "fmuladd", *vectors), left, right, addend)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes. Their number is a power of two."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        while half := value.type.count // 2:
            low, high = (shuffled(builder, value, value, range(start, start + half)) for start in (0, half))
            value = builder.fadd(low, high)
        return builder.extract_element(value, INDEX(0))

    return vector.dtype(vector), emit


def _define_operator(python_operator: Callable[..., Any], instruction: str) -> None:
    def typing(_: Any) -> Any:
        def result(left: Any, right: Any) -> Any:
            return next((operand for operand in (left, right) if isinstance(operand, Vector)), None)

        return result

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _, apply = lanewise(
            lambda builder, *vectors: getattr(builder, instruction)(*vectors), *signature.args
        )
        return apply(context, builder, signature, args)

    extending.type_callable(python_operator)(typing)
    for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        extending.lower_builtin(python_operator, *operands)(emit)


for _name in ("add", "sub", "mul", "truediv"):
    for _prefix in ("", "i"):
        _define_operator(getattr(operator, _prefix + _name), "f" + _name.removeprefix("true"))
