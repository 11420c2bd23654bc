"""The forms in which samples travel: from a push to bytes of the stream's dtype, and results back."""

import math
import struct
from typing import Any

import numpy as np

from livetaps import wire
from livetaps.errors import Refused, TooLarge, unknown
from livetaps.samples import Array, Shape, Shapes, numbers

_DOUBLE = struct.Struct("<d")


class Forms:
    """For one spec. A form is the shape of the results as plain numbers, or None for `bin`."""

    __slots__ = ("_unchecked", "d_bytes", "doubles", "dtype", "most", "shapes", "x_bytes", "y_bytes")

    def __init__(self, shapes: Shapes) -> None:
        self.shapes, self.dtype = shapes, shapes.dtype.name  # which NumPy takes microseconds to give
        self.x_bytes = 0 if shapes.predicts else shapes.inputs * shapes.dtype.itemsize  # of one sample
        self.d_bytes = shapes.targets * shapes.dtype.itemsize
        self.y_bytes = shapes.outputs * shapes.dtype.itemsize
        self._unchecked = self.x_bytes and self.d_bytes and not shapes.classes  # any values will do
        self.doubles = shapes.plain and shapes.dtype == np.float64
        self.most = wire.MOST_MESSAGE // max(self.x_bytes, self.y_bytes)  # samples in a push

    def read(self, push: wire.Push) -> tuple[bytes, bytes, int, Shape | None]:
        """x and d (empty if left out), the number of samples, and the form."""
        x, d = push.x, push.d
        if push.dtype is None and self._unchecked:
            if type(x) is bytes and type(d) is bytes:
                count = len(d) // self.d_bytes
                if len(x) == count * self.x_bytes and len(d) == count * self.d_bytes:
                    return x, d, count, None
            elif type(x) is float and type(d) is float and self.doubles:
                return _DOUBLE.pack(x), _DOUBLE.pack(d), 1, ()

        shapes, dtype = self.shapes, self.dtype_of(push.dtype)
        x_flat, d_flat, shape = shapes.flatten(
            self.array("x", x, dtype, shapes.x_row), self.array("d", d, dtype, shapes.d_row)
        )
        count = shape[0] if len(shape) > len(shapes.y_row) else 1
        self._limit(count)
        return (
            x_flat.tobytes(),
            d_flat.tobytes(),
            count,
            None if type(d if x is None else x) is bytes else shape,
        )

    def measurements(self, request: wire.Learn) -> Array:
        """Its d, shaped as `Filter.learn` takes it."""
        shapes = self.shapes
        flat, time = shapes.measurements(
            self.array("d", request.d, self.dtype_of(request.dtype), shapes.d_row)
        )
        return flat.reshape(time + shapes.d_row)

    def add_results(
        self, reply: dict[str, Any], push: wire.Push, form: Shape | None, y: bytes, e: bytes
    ) -> None:
        if form is not None:
            reply["y"], reply["e"] = self._plain(y, form), self._plain(e, form)
        else:
            reply["y"], reply["e"] = y, e
            if push.dtype is not None:
                reply["dtype"] = self.dtype

    def dtype_of(self, name: str | None) -> np.dtype[Any]:
        if name is not None and name not in wire.SAMPLE_TYPES:
            raise unknown("dtype", name, wire.SAMPLE_TYPES)
        return wire.SAMPLE_TYPES[name] if name else self.shapes.dtype

    def _plain(self, results: bytes, form: Shape) -> Any:
        if self.doubles and not form:
            return _DOUBLE.unpack(results)[0]
        return wire.plain(np.frombuffer(results, self.shapes.dtype).reshape(form))

    def array(self, name: str, values: wire.Numbers, dtype: np.dtype[Any], row: Shape) -> Array | None:
        if not isinstance(values, bytes):
            return None if values is None else from_plain(name, values, self.shapes.dtype)
        size = dtype.itemsize * math.prod(row)
        if len(values) % size:
            each = f"{size} bytes ({size // dtype.itemsize} × {dtype.name})"
            raise Refused(f"{name} has {len(values):,} bytes, which is no whole number of samples of {each}")
        self._limit(len(values) // size)
        return np.frombuffer(values, dtype).reshape(-1, *row)

    def _limit(self, count: int) -> None:
        if count > self.most:
            raise TooLarge(f"the push has {count:,} samples; the limit for this stream is {self.most:,}")


def from_plain(name: str, values: Any, dtype: np.dtype[Any]) -> Array:
    """Numbers and lists as an array. For a complex dtype, the innermost lists are pairs."""
    _refuse_text(name, values, 5)
    parts = numbers(name, values, np.finfo(dtype).dtype)
    if dtype.kind != "c" or not parts.size:
        return parts
    if parts.shape[-1:] != (2,):
        raise Refused(
            f"{name} has shape {parts.shape}, but each complex number must be a pair [real, imaginary]"
        )
    return parts.view(dtype)[..., 0]


def _refuse_text(name: str, values: Any, depth: int) -> None:
    """Before NumPy sees it: one long string in a list would widen every element to its length."""
    kinds = set(map(type, values)) if type(values) is list else {type(values)}
    if kinds == {list} and depth:
        _refuse_text(name, [value for row in values for value in row], depth - 1)
    elif not kinds <= {float, int}:
        raise Refused(
            f"{name} must be bin, a number, or lists of numbers (NaN for a missing one), evenly nested"
        )
