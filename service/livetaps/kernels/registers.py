"""What a kernel needs to keep a small matrix in registers, and to move values along their lanes."""

from typing import Any

from numba import types
from numba.core import cgutils

from livetaps.kernels.simd import intrinsic, lanewise, shuffled


@intrinsic
def local(_: Any, like: Any, most: Any) -> Any:
    """An array of a constant size, of numbers like that one, which lasts as long as the call.

    It holds anything at first. Where every index is a constant once loops are unrolled, it is registers.
    """
    kind = types.Array(like, 1, "C")

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        from numba.np.arrayobj import populate_array  # slow to import, and needed only to compile

        element, array = context.get_data_type(like), context.make_array(kind)(context, builder)
        size, count = (
            context.get_constant(types.intp, n) for n in (context.get_abi_sizeof(element), most.literal_value)
        )
        populate_array(
            array, cgutils.alloca_once(builder, element, most.literal_value), [count], [size], size, None
        )
        return array._getvalue()

    return kind(like, most), emit


@intrinsic
def pushed(_: Any, first: Any, vector: Any) -> Any:
    """Move every lane up by one, and put this number in the first. The last is dropped."""
    floats = vector.lanes * vector.parts
    picks = range(floats - vector.parts, 2 * floats - vector.parts)
    return lanewise(lambda builder, new, old: shuffled(builder, new, old, picks), first, vector)


@intrinsic
def negated(_: Any, vector: Any) -> Any:
    """Unlike 0 − vector, it folds into a multiply-add."""
    return lanewise(lambda builder, value: builder.fneg(value), vector)


@intrinsic
def width_of(_: Any, vector: Any) -> Any:
    """Its lanes: a constant."""
    return types.intp(vector), lambda context, *_: context.get_constant(types.intp, vector.lanes)
