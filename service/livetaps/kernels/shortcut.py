"""The way in for short calls, where checking the arguments in Python would take longer than the filter.

It takes samples that are already as the pipeline needs them, and have their d. It declines all else, so every
conversion and refusal is still that of `Shapes`. It keeps the GIL, which could take milliseconds to get back.
"""

from typing import Any

import numpy as np

from livetaps.kernels import objects
from livetaps.kernels.block import call_pipeline
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.state import ZERO, any_beyond, power

_ONE, _UNFIT = -1, -2  # in place of the length of the time axis

_LARGEST_INTEGER = 2.0**63  # NumPy takes no int beyond it for a number

REAL_NUMBERS = (float, np.float64, np.float32, int, np.int64, np.int32, np.int16)
COMPLEX_NUMBERS = (complex, np.complex128, np.complex64)

FORM = np.dtype(
    [
        ("process", "i8"),  # the address of the pipeline, or of a bank's
        ("most", "i8"),  # values of d in a call that counts as short
        ("largest", "f8"),
        ("flat", "?"),  # x and d are rows end to end, and known to agree
        ("predicts", "?"),  # d stands for x too
        ("reconstructs", "?"),  # or x for d
        ("x_row", "i8", 3),  # the number of axes in a sample, and their lengths
        ("d_row", "i8", 3),
        # The ids of Python's objects
        ("none", "i8"),
        ("ndarray", "i8"),
        ("dtype", "i8"),
        (
            "numbers",
            "i8",
            len(REAL_NUMBERS + COMPLEX_NUMBERS),
        ),  # the types that may stand for an array of one value
    ],
    align=True,
)


@inlined
def _time_in(shape: Array, row: Array) -> tuple[int, int]:
    """The length of the time axis of an array of such rows, and its size."""
    extra, size = shape.size - row[0], 1
    if not shape.size or not 0 <= extra <= 1:
        return _UNFIT, 0
    for axis in range(row[0]):
        if shape[extra + axis] != row[1 + axis]:
            return _UNFIT, 0
        size *= row[1 + axis]
    return (shape[0], shape[0] * size) if extra else (_ONE, size)


@kernel
def _samples(form: Any, given: Any, row: Array, spare: Array) -> tuple[int, Array]:
    """The length of its time axis, and its values. A number is put in `spare`."""
    kind = objects.type_of(given)
    if kind == form.ndarray and objects.plain_dtype(given) == form.dtype:
        time, size = _time_in(objects.shape_of(given), row)
        return time, objects.values_of(given, size, spare)
    for index in range(ZERO if row[0] else form.numbers.size):
        if kind == form.numbers[index]:
            spare[0] = value = objects.number(given, spare)
            return _ONE if power(value) < _LARGEST_INTEGER**2 else _UNFIT, spare
    return _UNFIT, spare


def process(forms: Any, room: Any, bars: Any, state: Any, x: Any, d: Any) -> Any:
    """Gives the tuple (y, e), or the list [y, e, news] if there is any, or None if it declines.

    `room` is the scratch and an array of four values. `bars` is a list, which must be empty.
    """
    form, (scratch, spare) = objects.contents(forms)[0], objects.contents(room)
    if form.predicts and objects.identity(x) == form.none:
        x = d
    elif form.reconstructs and objects.identity(d) == form.none:
        d = x
    elif form.predicts or form.reconstructs:
        return objects.new_none()
    x_time, x_values = _samples(form, x, form.x_row, spare[:1])
    d_time, d_values = _samples(form, d, form.d_row, spare[1:2])
    size = d_values.size
    fit = min(x_time, d_time) != _UNFIT and (form.flat or x_time == d_time) and 0 < size <= form.most
    if not fit or any_beyond(d_values, ZERO, size, form.largest) or objects.length(bars):
        return objects.new_none()

    scalar = d_time == _ONE and not form.d_row[0]
    y, e, y_values, e_values = d, d, spare[2:3], spare[3:]
    if not scalar:
        y, e = objects.new_like(d), objects.new_like(d)
        y_values, e_values = objects.values_of(y, size, spare), objects.values_of(e, size, spare)
    arrays = objects.contents(state)
    news = call_pipeline(form.process, arrays, scratch, x_values, d_values, y_values, e_values)
    if scalar:
        y, e = objects.new_scalar(y_values, form.dtype), objects.new_scalar(e_values, form.dtype)
    return objects.new_list(y, e, news) if news else objects.new_pair(y, e)
