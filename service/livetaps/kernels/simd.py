"""Vectors as numba values, measured in the registers of the processor that they compile for."""

import operator
from collections.abc import Callable, Iterable
from typing import Any, cast

import numpy as np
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
    """A complex lane is two neighbouring floats, real part first. Complex vectors do not divide."""

    def __init__(self, dtype: Any, registers: float) -> None:
        self.dtype, self.registers = dtype, registers
        self.lanes = int(registers * REGISTER_BYTES * 8 // dtype.bitwidth)
        self.parts = 2 if isinstance(dtype, types.Complex) else 1  # floats in a lane
        super().__init__(f"Vector({dtype}, {registers:g})")


@extending.register_model(Vector)
class _VectorModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(getattr(vector.dtype, "underlying_float", vector.dtype)).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes * vector.parts))


def shuffled(builder: Any, left: Any, right: Any, picks: Iterable[int]) -> Any:
    picks = list(picks)
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(INDEX, len(picks)), picks))


def as_vector(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    """A vector as it is, or a scalar in every lane."""
    if isinstance(kind, Vector):
        return value
    scalar = context.cast(builder, value, kind, vector.dtype)
    one = ir.Constant(context.get_value_type(vector), None)
    for index, part in enumerate(cgutils.unpack_tuple(builder, scalar, 2) if vector.parts == 2 else [scalar]):
        one = builder.insert_element(one, part, INDEX(index))
    return shuffled(builder, one, one, [*range(vector.parts)] * vector.lanes)


def call_llvm(builder: Any, name: str, *vectors: Any) -> Any:
    """One of LLVM's lanewise intrinsics, such as `fmuladd` or `sqrt`."""
    kind = vectors[0].type
    signature = ir.FunctionType(kind, [kind] * len(vectors))
    suffix = (
        f"v{kind.count}{kind.element.intrinsic_name}"
        if isinstance(kind, ir.VectorType)
        else kind.intrinsic_name
    )
    full_name = f"llvm.{name}.{suffix}"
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


def _is_complex(*operands: Any) -> bool:
    return any(isinstance(operand, Vector) and operand.parts == 2 for operand in operands)


def _float_fma(builder: Any, left: Any, right: Any, addend: Any = None) -> Any:
    return builder.fmul(left, right) if addend is None else call_llvm(builder, "fmuladd", left, right, addend)


def swap_parts(builder: Any, value: Any) -> Any:
    return shuffled(builder, value, value, (i ^ 1 for i in range(value.type.count)))


def _real_part_fma(builder: Any, left: Any, right: Any, addend: Any = None) -> Any:
    return _float_fma(
        builder, shuffled(builder, left, left, (i & ~1 for i in range(left.type.count))), right, addend
    )


def _complex_fma(builder: Any, left: Any, right: Any, addend: Any = None) -> Any:
    """(a + bi)(c + di) = a (c, d) + (−b, b) (d, c), in pairs of floats."""
    floats = range(left.type.count)
    imaginary = shuffled(
        builder, builder.fneg(left), left, (i + len(floats) if i % 2 else i + 1 for i in floats)
    )
    return _float_fma(
        builder, imaginary, swap_parts(builder, right), _real_part_fma(builder, left, right, addend)
    )


def _fma_for(left: Any, right: Any, *addend: Any) -> Callable[..., Any]:
    """A real number on the left takes half the work of a complex one."""
    if not _is_complex(left, right, *addend):
        return _float_fma
    return _complex_fma if isinstance(left, Vector | types.Complex) else _real_part_fma


def _scalar_fma(kind: Any, left: Any) -> Any:
    """Each part of a complex result takes a multiply-add for each part of `left`."""
    real = getattr(kind, "underlying_float", kind)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if kind == real:
            return _float_fma(builder, *args)
        factor, (c, d), sums = args[0], *(cgutils.unpack_tuple(builder, value, 2) for value in args[1:])
        if signature.args[0] == kind:
            factor, b = cgutils.unpack_tuple(builder, factor, 2)
            sums = _float_fma(builder, builder.fneg(b), d, sums[0]), _float_fma(builder, b, c, sums[1])
        parts = [_float_fma(builder, factor, *pair) for pair in zip((c, d), sums, strict=True)]
        return cgutils.make_anonymous_struct(builder, parts, context.get_value_type(kind))

    return kind(kind if isinstance(left, types.Complex) else real, kind, kind), emit


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, vector: Vector) -> Any:
    fields = context.make_array(array_type)(context, builder, array)
    if config.BOUNDSCHECK:
        for index in (offset, builder.add(offset, offset.type(vector.lanes - 1))):
            cgutils.do_boundscheck(context, builder, index, fields.nitems)
    return builder.bitcast(builder.gep(fields.data, [offset]), context.get_value_type(vector).as_pointer())


def _sized(array: Any, registers: Any) -> Vector:
    return Vector(
        array.dtype, registers.registers if isinstance(registers, Vector) else registers.literal_value
    )


@intrinsic
def lanes(_: Any, array: Any) -> Any:
    """How many of the array's elements fill one register: a constant."""
    count = Vector(array.dtype, 1).lanes
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def load(_: Any, array: Any, offset: Any, registers: Any) -> Any:
    """That many registers from array[offset:]. `registers` is a constant, or a vector of that size."""
    vector = _sized(array, registers)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _pointer(context, builder, array, args[0], args[1], vector)
        return builder.load(pointer, align=1, typ=context.get_value_type(vector))

    return vector(array, types.intp, registers), emit


@intrinsic
def load_field(_: Any, field: Any) -> Any:
    """A record's array as one vector. So a record's type can set the size that a kernel is compiled for."""
    vector = Vector(field.dtype, field.shape[0] / Vector(field.dtype, 1).lanes)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _pointer(context, builder, field, args[0], context.get_constant(types.intp, 0), vector)
        return builder.load(pointer, align=1, typ=context.get_value_type(vector))

    return vector(field), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _pointer(context, builder, array, args[0], args[1], vector), align=1)

    return types.none(array, types.intp, vector), emit


@intrinsic
def zeros(_: Any, array: Any, registers: Any) -> Any:
    """A zero vector of the array's element type. `registers` is as for `load`."""
    vector = _sized(array, registers)
    return vector(array, registers), lambda context, *_: ir.Constant(context.get_value_type(vector), None)


@intrinsic
def fma(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    """left * right + addend, of vectors or scalars. Where there are other products, it says which to fuse."""
    if not any(isinstance(operand, Vector) for operand in (left, right, addend)):
        return _scalar_fma(typing.unify_types(left, right, addend), left)
    return lanewise(_fma_for(left, right, addend), left, right, addend)


@intrinsic
def partwise_fma(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """The same with real parts by real parts and imaginary by imaginary, which needs no shuffling."""
    return lanewise(_float_fma, left, right, addend)


def mask_of(kept: int, size: int, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """The lanes of a mask that keeps the first `kept` of `size`."""
    return np.frombuffer((b"\xff" * kept * dtype.itemsize).ljust(size * dtype.itemsize, b"\0"), dtype)


@intrinsic
def masked(_: Any, vector: Any, mask: Any) -> Any:
    """The bits of the vector that are set in `mask`, a vector of the same type."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = ir.VectorType(INDEX, vector.lanes * vector.dtype.bitwidth // INDEX.width)
        return builder.bitcast(builder.and_(*(builder.bitcast(value, bits) for value in args)), args[0].type)

    return vector(vector, vector), emit


@intrinsic
def conjugate(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        floats = args[0].type.count
        picks = (i + floats * (i % vector.parts) for i in range(floats))
        return shuffled(builder, args[0], builder.fneg(args[0]), picks)

    return vector(vector), emit


@intrinsic
def advance(_: Any, vector: Any, fresh: Any) -> Any:
    """Drop the vector's first register, and bring in the one register of `fresh` after its last."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole, one = (value.type.count for value in args)
        widened = shuffled(builder, args[1], args[1], (i % one for i in range(whole)))
        return shuffled(builder, args[0], widened, range(one, one + whole))

    return vector(vector, fresh), emit


@intrinsic
def rotate(_: Any, vector: Any) -> Any:
    """Move every lane down by one, and the first to the end."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, floats, parts = args[0], args[0].type.count, vector.parts
        if REGISTER_BYTES != 32:
            return shuffled(builder, value, value, ((i + parts) % floats for i in range(floats)))
        # Each register takes the next one's first lane and then turns. Without the fence LLVM would
        # merge the two steps into slower shuffles.
        one = int(floats / vector.registers)
        value = shuffled(
            builder, value, value, ((i + one * (i % one < parts)) % floats for i in range(floats))
        )
        value = call_llvm(builder, "arithmetic.fence", value)
        return shuffled(builder, value, value, (i - i % one + (i + parts) % one for i in range(floats)))

    return vector(vector), emit


def _lane(context: Any, builder: Any, vector: Vector, value: Any, index: Any) -> Any:
    if vector.parts == 1:
        return builder.extract_element(value, index)
    real = builder.add(index, index)
    parts = [builder.extract_element(value, at) for at in (real, builder.add(real, real.type(1)))]
    return cgutils.make_anonymous_struct(builder, parts, context.get_value_type(vector.dtype))


@intrinsic
def lane(_: Any, vector: Any, index: Any) -> Any:
    """One lane. It is quick where the index is a constant once loops are unrolled."""
    return vector.dtype(vector, types.intp), lambda context, builder, _, args: _lane(
        context, builder, vector, *args
    )


def _folded(builder: Any, left: Any, right: Any, floats: int, half: int) -> Any:
    """In the first floats of the two, each stretch of `half` plus the next."""
    sides = ([i for i in range(floats) if i // half % 2 == side] for side in (0, 1))
    return builder.fadd(*(shuffled(builder, left, right, side) for side in sides), flags=("contract",))


def _summed(builder: Any, values: list[Any], vector: Vector) -> Any:
    """A lane for each vector's sum. Those within a register are folded in pairs, to share the shuffles."""
    half = vector.lanes * vector.parts
    while (half := half // 2) >= vector.parts or len(values) > 1:
        floats, pairs = values[0].type.count, zip(values[::2], values[1::2], strict=True)
        if half < vector.parts:
            values = [shuffled(builder, *pair, range(2 * floats)) for pair in pairs]
        elif len(values) > 1 and floats * vector.dtype.bitwidth <= 8 * REGISTER_BYTES * vector.parts:
            values = [_folded(builder, *pair, 2 * floats, half) for pair in pairs]
        else:
            values = [_folded(builder, value, value, floats, half) for value in values]
    return values[0]


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes. Their number is a power of two."""
    return vector.dtype(vector), lambda context, builder, _, args: _lane(
        context, builder, vector, _summed(builder, [*args], vector), INDEX(0)
    )


@intrinsic
def totals(_: Any, vectors: Any) -> Any:
    """A vector of the `total` of each of a tuple. Their number is a power of two as well."""
    each = vectors.dtype
    result = Vector(each.dtype, each.registers * len(vectors) / each.lanes)
    return result(vectors), lambda _, builder, __, args: _summed(
        builder, cgutils.unpack_tuple(builder, *args), each
    )


def _define_operator(python_operator: Callable[..., Any], instruction: str) -> None:
    def typing(_: Any) -> Any:
        def result(left: Any, right: Any) -> Any:
            if instruction == "fdiv" and _is_complex(left, right):
                return None
            return next((operand for operand in (left, right) if isinstance(operand, Vector)), None)

        return result

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emit_lanes = (
            _fma_for(*signature.args) if instruction == "fmul" else getattr(ir.IRBuilder, instruction)
        )
        _, apply = lanewise(emit_lanes, *signature.args)
        return apply(context, builder, signature, args)

    extending.type_callable(python_operator)(typing)
    for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        extending.lower_builtin(python_operator, *operands)(emit)


for _name in ("add", "sub", "mul", "truediv"):
    for _prefix in ("", "i"):
        _define_operator(getattr(operator, _prefix + _name), "f" + _name.removeprefix("true"))
