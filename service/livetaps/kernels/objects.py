"""Python's objects as numba values, for a kernel that reads its own arguments and makes its own results.

Such a kernel holds the GIL. It reaches NumPy through its C API, and reads arrays as that API's macros do.
"""

import ctypes
from importlib import import_module
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils

from livetaps.kernels.simd import intrinsic

_POINTER, _WORD, _INT = cgutils.voidptr_t, cgutils.intp_t, cgutils.int32_t
_HEAD = ir.ArrayType(ir.IntType(8), object.__basicsize__)
_FIELDS = {  # of PyArrayObject_fields
    "head": _HEAD,
    "data": _POINTER,
    "nd": _INT,
    "dimensions": _WORD.as_pointer(),
    "strides": _WORD.as_pointer(),
    "base": _POINTER,
    "descr": _POINTER,
    "flags": _INT,
    "weakreflist": _POINTER,
}
_CONTIGUOUS_AND_ALIGNED, _OWN_AND_WRITABLE = 0x101, 0x404
_API = {"PyArray_Scalar": 60, "PyArray_Empty": 184}  # places in NumPy's table, which never change


def _name_numpys_functions() -> None:
    opened = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    capsule = import_module("numpy._core._multiarray_umath")._ARRAY_API  # as NumPy's `import_array` does
    table = opened(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    for name, place in _API.items():
        binding.add_symbol(f"livetaps_{name}", table[place])


_name_numpys_functions()


class Object(types.Opaque):  # type: ignore[misc]
    """Borrowed if it is an argument, and owned if it is a result. It may be known to hold a numba type."""

    needs_gil = True

    def __init__(self, holds: Any = None) -> None:
        self.holds = holds
        super().__init__(f"Object({holds})")

    @property
    def key(self) -> Any:
        return self.holds


extending.register_model(Object)(extending.models.OpaqueModel)
extending.unbox(Object)(lambda _, value, __: extending.NativeValue(value))
extending.box(Object)(lambda _, value, __: value)
ANY = Object()


def _field(builder: Any, array: Any, name: str) -> Any:
    fields = builder.bitcast(array, ir.LiteralStructType(_FIELDS.values()).as_pointer())
    return builder.load(cgutils.gep_inbounds(builder, fields, 0, list(_FIELDS).index(name)))


def _has_flags(builder: Any, array: Any, flags: int) -> Any:
    return builder.icmp_signed("==", builder.and_(_field(builder, array, "flags"), _INT(flags)), _INT(flags))


def _extent(builder: Any, array: Any, axis: Any, name: str = "dimensions") -> Any:
    return builder.load(builder.gep(_field(builder, array, name), [axis]))


def _array(context: Any, builder: Any, kind: Any, data: Any, shape: list[Any], strides: Any = None) -> Any:
    array = context.make_array(kind)(context, builder)
    step = context.get_abi_sizeof(context.get_data_type(kind.dtype))
    context.populate_array(
        array,
        data=builder.bitcast(data, array.data.type),
        shape=shape,
        strides=strides or [_WORD(step)],
        itemsize=_WORD(step),
        meminfo=None,
    )
    return array._getvalue()


def _viewed(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Array):
        shape, strides = (
            [_extent(builder, value, _WORD(axis), name) for axis in range(kind.ndim)]
            for name in ("dimensions", "strides")
        )
        return _array(context, builder, kind, _field(builder, value, "data"), shape, strides)
    items = builder.bitcast(builder.gep(value, [_WORD(tuple.__basicsize__)]), _POINTER.as_pointer())
    parts = [
        _viewed(context, builder, part, builder.load(builder.gep(items, [_WORD(index)])))
        for index, part in enumerate(kind)
    ]
    return context.make_tuple(builder, kind, parts)


@intrinsic
def contents(_: Any, given: Any) -> Any:
    """The array that it is known to hold, or the tuple of arrays and such tuples."""
    return given.holds(given), lambda context, builder, _, args: _viewed(context, builder, given.holds, *args)


@intrinsic
def flat(_: Any, array: Any) -> Any:
    """array.ravel(), of a contiguous one. numba's needs its runtime."""
    kind = array.copy(ndim=1)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        fields = context.make_array(array)(context, builder, args[0])
        return _array(context, builder, kind, fields.data, [fields.nitems])

    return kind(array), emit


@intrinsic
def identity(_: Any, given: Any) -> Any:
    """id(given)"""
    return types.intp(given), lambda _, builder, __, args: builder.ptrtoint(args[0], _WORD)


@intrinsic
def type_of(_: Any, given: Any) -> Any:
    """id(type(given))"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        last = builder.gep(args[0], [_WORD(_HEAD.count - np.dtype(np.intp).itemsize)])  # of the head
        return builder.load(builder.bitcast(last, _WORD.as_pointer()))

    return types.intp(given), emit


@intrinsic
def plain_dtype(_: Any, array: Any) -> Any:
    """id(array.dtype), or 0 unless the array is contiguous and aligned."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        plain = _has_flags(builder, args[0], _CONTIGUOUS_AND_ALIGNED)
        return builder.select(plain, builder.ptrtoint(_field(builder, args[0], "descr"), _WORD), _WORD(0))

    return types.intp(array), emit


@intrinsic
def references(_: Any, given: Any) -> Any:
    """1 if it has just one. Later Pythons keep flags beside the count, which then only seems higher."""
    return types.intp(given), lambda _, builder, __, args: builder.load(
        builder.bitcast(args[0], _WORD.as_pointer())
    )


@intrinsic
def is_private(_: Any, array: Any) -> Any:
    """Whether it owns its data, may be written, and has no weak reference."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        unwatched = cgutils.is_null(builder, _field(builder, args[0], "weakreflist"))
        return builder.and_(_has_flags(builder, args[0], _OWN_AND_WRITABLE), unwatched)

    return types.boolean(array), emit


@intrinsic
def shape_of(_: Any, array: Any) -> Any:
    """array.shape, as an array."""
    kind = types.Array(types.intp, 1, "C")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        axes = builder.sext(_field(builder, args[0], "nd"), _WORD)
        return _array(context, builder, kind, _field(builder, args[0], "dimensions"), [axes])

    return kind(array), emit


@intrinsic
def values_of(_: Any, array: Any, size: Any, like: Any) -> Any:
    """The first values of a contiguous array, flat. They have the type of those of `like`."""
    return like(array, types.intp, like), lambda context, builder, _, args: _array(
        context, builder, like, _field(builder, args[0], "data"), [args[1]]
    )


@intrinsic
def value_of(_: Any, scalar: Any, like: Any) -> Any:
    """That of a NumPy scalar, as a writable array like this one."""
    return like(scalar, like), lambda context, builder, _, args: _array(
        context, builder, like, builder.gep(args[0], [_WORD(_HEAD.count)]), [_WORD(1)]
    )


@intrinsic
def number(_: Any, given: Any, like: Any) -> Any:
    """float(given), or complex(given) if `like` is an array of such. It is infinite if that overflows."""
    kind = types.complex128 if isinstance(like.dtype, types.Complex) else types.float64

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        python = context.get_python_api(builder)
        converted = python.to_native_value(kind, args[0])
        with builder.if_then(converted.is_error, likely=False):
            python.err_clear()
        infinite = context.get_constant_generic(builder, kind, kind.cast_python_value(np.inf))
        return builder.select(converted.is_error, infinite, converted.value)

    return kind(given, like), emit


def _checked(context: Any, builder: Any, made: Any) -> Any:
    """If making it failed, the exception is passed on."""
    with builder.if_then(cgutils.is_null(builder, made), likely=False):
        context.call_conv.return_exc(builder)
    return made


def _made(context: Any, builder: Any, name: str, *arguments: Any) -> Any:
    """What one of NumPy's functions returns."""
    signature = ir.FunctionType(_POINTER, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"livetaps_{name}")
    return _checked(context, builder, builder.call(function, arguments))


@intrinsic
def new_array(_: Any, axes: Any, lengths: Any, dtype: Any) -> Any:
    """np.empty(lengths[:axes]), given the id of the dtype."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shape = builder.bitcast(cgutils.alloca_once_value(builder, args[1]), _WORD.as_pointer())
        descr = builder.inttoptr(args[2], _POINTER)
        context.get_python_api(builder).incref(descr)  # the call takes this reference
        return _made(context, builder, "PyArray_Empty", builder.trunc(args[0], _INT), shape, descr, _INT(0))

    return ANY(types.intp, types.UniTuple(types.intp, len(lengths)), types.intp), emit


@intrinsic
def new_scalar(_: Any, values: Any, dtype: Any) -> Any:
    """values[0], given the id of their dtype."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = builder.bitcast(context.make_array(values)(context, builder, args[0]).data, _POINTER)
        return _made(
            context, builder, "PyArray_Scalar", data, builder.inttoptr(args[1], _POINTER), _POINTER(None)
        )

    return ANY(values, types.intp), emit


@intrinsic
def new_reference(_: Any, given: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        context.get_python_api(builder).incref(args[0])
        return args[0]

    return ANY(given), emit


@intrinsic
def new_none(_: Any) -> Any:
    return ANY(), lambda context, builder, *_: context.get_python_api(builder).make_none()


@intrinsic
def new_pair(_: Any, first: Any, second: Any) -> Any:
    """(first, second). It takes over both."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        python = context.get_python_api(builder)
        pair = _checked(context, builder, python.tuple_new(2))
        for index, item in enumerate(args):
            python.tuple_setitem(pair, index, item)
        return pair

    return ANY(first, second), emit


@intrinsic
def new_list(_: Any, first: Any, second: Any, integer: Any) -> Any:
    """[first, second, integer], likewise."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        python = context.get_python_api(builder)
        items = *args[:2], _checked(context, builder, python.long_from_ssize_t(args[2]))
        made = _checked(context, builder, python.list_new(_WORD(len(items))))
        for index, item in enumerate(items):
            python.list_setitem(made, _WORD(index), item)
        return made

    return ANY(first, second, types.intp), emit


def _list(builder: Any, given: Any) -> Any:
    """The rest of a PyListObject: its length, and where its items lie."""
    fields = ir.LiteralStructType([_WORD, _POINTER.as_pointer()])
    return builder.load(builder.bitcast(builder.gep(given, [_WORD(_HEAD.count)]), fields.as_pointer()))


@intrinsic
def length(_: Any, given: Any) -> Any:
    """len(given), of a list."""
    return types.intp(given), lambda _, builder, __, args: builder.extract_value(_list(builder, *args), 0)


@intrinsic
def item(_: Any, given: Any, index: Any) -> Any:
    """given[index], of a list. It is borrowed."""
    return ANY(given, types.intp), lambda _, builder, __, args: builder.load(
        builder.gep(builder.extract_value(_list(builder, args[0]), 1), [args[1]])
    )


@intrinsic
def set_item(_: Any, given: Any, index: Any, value: Any) -> Any:
    """given[index] = value, of a list. It takes over the value. Releasing the old may run any code."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        context.get_python_api(builder).list_setitem(*args)

    return types.none(given, types.intp, value), emit
