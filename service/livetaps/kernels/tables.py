"""Constants of any length. A record holds their address, so that its type does not depend on the length."""

from typing import Any

import numpy as np
from numba import types

from livetaps.kernels.jit import Array
from livetaps.kernels.simd import intrinsic


def place_of(values: Array) -> Array:
    """The record's field for a contiguous array, which the rule must keep alive."""
    return np.array([values.ctypes.data, values.size], np.intp)


@intrinsic
def table(_: Any, place: Any, dtype: Any) -> Any:
    """The array that such a field stands for, flat."""
    kind = types.Array(dtype.dtype, 1, "C")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word, element = context.get_value_type(types.intp), context.get_data_type(kind.dtype)
        words = context.make_array(place)(context, builder, args[0]).data
        address, size = (builder.load(builder.gep(words, [word(index)]), typ=word) for index in (0, 1))
        array, step = context.make_array(kind)(context, builder), word(context.get_abi_sizeof(element))
        data = builder.inttoptr(address, element.as_pointer())
        context.populate_array(array, data=data, shape=[size], strides=[step], itemsize=step, meminfo=None)
        return array._getvalue()

    return kind(place, dtype), emit
