"""The way in for short calls, where checking the arguments in Python would take longer than the filter.

It takes samples that are already as the pipeline needs them. It declines all else, so every conversion and
refusal is still that of `Shapes`. It keeps the GIL, which could take milliseconds to get back.
"""

from typing import Any

import numpy as np

from livetaps.kernels import objects
from livetaps.kernels.block import call_pipeline
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.keeping import keep, lacks
from livetaps.kernels.state import ZERO, fill, power

PAST = 4
_ONE, _UNFIT = -1, -2  # in place of the length of the time axis

_LARGEST_INTEGER = 2.0**63  # NumPy takes no int beyond it for a number

REAL_NUMBERS = (float, np.float64, np.float32, int, np.int64, np.int32, np.int16)
COMPLEX_NUMBERS = (complex, np.complex128, np.complex64)

FORM = np.dtype(
    [
        ("process", "i8"),  # the address of the pipeline, or of a bank's
        ("most", "i8"),  # values of y in a call that counts as short
        ("inputs", "i8"),  # values in a sample of x
        ("outputs", "i8"),
        ("classes", "i8"),  # if d is the number of one
        ("keeps", "?"),  # samples without d wait for it
        ("flat", "?"),  # x and d are rows end to end, and known to agree
        ("predicts", "?"),  # d stands for x too
        ("reconstructs", "?"),  # or x for d
        ("x_row", "i8", 3),  # the number of axes in a sample, and their lengths
        ("d_row", "i8", 3),
        ("y_row", "i8", 3),
        # The ids of Python's objects
        ("none", "i8"),
        ("ndarray", "i8"),
        ("scalar", "i8"),
        ("dtype", "i8"),
        ("numbers", "i8", len(REAL_NUMBERS + COMPLEX_NUMBERS)),  # types that may stand for one value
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


@inlined
def _are_classes(d: Array, classes: int) -> bool:
    strays = 0
    for value in d:
        strays += not (0 <= value.real < classes and value.real == int(value.real))
    return not strays


@kernel
def _result(form: Any, past: Any, which: int, time: int, size: int, spare: Array) -> tuple[Any, Array]:
    """An array or a scalar for y or e, and its values.

    Making one takes as long as filtering a few samples. So one that only `past` refers to is used again.
    """
    axes, first, second = form.y_row[0], form.y_row[1], form.y_row[2]
    scalar, rows = time == _ONE and not axes, size if form.flat else time
    for slot in range(which, PAST, 2):
        old = objects.item(past, slot)
        if objects.references(old) != 1 or objects.type_of(old) != (form.scalar if scalar else form.ndarray):
            continue
        if scalar:
            return objects.new_reference(old), objects.value_of(old, spare)
        alike = (
            objects.plain_dtype(old) == form.dtype and _time_in(objects.shape_of(old), form.y_row)[0] == rows
        )
        if alike and objects.is_private(old):
            return objects.new_reference(old), objects.values_of(old, size, spare)
    if scalar:
        new = objects.new_scalar(spare, form.dtype)
        return new, objects.value_of(new, spare)
    if time == _ONE:
        new = objects.new_array(axes, (first, second), form.dtype)
    else:
        new = objects.new_array(axes + 1, (rows, first, second), form.dtype)
    return new, objects.values_of(new, size, spare)


@inlined
def _remember(past: Any, which: int, result: Any) -> None:
    """Two calls' results are kept, since a loop still holds the last ones as it makes its next call."""
    if objects.references(result) == 1:
        latest = objects.new_reference(objects.item(past, which))
        objects.set_item(past, which, objects.new_reference(result))
        objects.set_item(past, which + 2, latest)


def process(forms: Any, past: Any, room: Any, bars: Any, arrays: Any, backlog: Any, x: Any, d: Any) -> Any:
    """Gives the tuple (y, e), or the list [y, e, news] if there is any, or None if it declines.

    `room` is the scratch and an array of two values. `bars` is a list, which must be empty.
    `past` is a list of `PAST` earlier results.
    """
    form, (scratch, spare) = objects.contents(forms)[0], objects.contents(room)
    if form.predicts and objects.identity(x) == form.none:
        x = d
    elif form.reconstructs and objects.identity(d) == form.none:
        d = x
    elif form.predicts or form.reconstructs:
        return objects.new_none()
    time, x_values = _samples(form, x, form.x_row, spare[:1])
    d_time, d_values = time, spare[:0]
    if objects.identity(d) != form.none:
        d_time, d_values = _samples(form, d, form.d_row, spare[1:2])
    size = x_values.size // form.inputs * form.outputs
    fit = min(time, d_time) != _UNFIT and (form.flat or time == d_time) and 0 < size <= form.most
    if not fit or objects.length(bars) or (form.classes and not _are_classes(d_values, form.classes)):
        return objects.new_none()
    state, rings = objects.contents(arrays), objects.contents(backlog)
    waits = form.keeps and lacks(d_values, state.plan[0].largest)
    if waits and not keep(state.plan, state.progress, objects.flat(state.line), x_values, d_values, rings):
        return objects.new_none()

    y, y_values = _result(form, past, ZERO, time, size, spare)
    e, e_values = _result(form, past, ZERO + 1, time, size, spare)
    if form.classes and d_values.size:  # the aims borrow e, which the pipeline writes after it has read them
        fill(e_values, ZERO, size, 0.0)
        for i in range(d_values.size):
            e_values[i * form.classes + int(d_values[i].real)] = 1
        d_values = e_values
    news = call_pipeline(form.process, state, scratch, x_values, d_values, y_values, e_values)
    _remember(past, ZERO, y)
    _remember(past, ZERO + 1, e)
    return objects.new_list(y, e, news) if news else objects.new_pair(y, e)
