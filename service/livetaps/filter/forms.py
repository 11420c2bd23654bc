"""What the shortcut is told of a spec, so that it knows which arguments it can take."""

import sys

import numpy as np

from livetaps.kernels.shortcut import COMPLEX_NUMBERS, FORM, REAL_NUMBERS
from livetaps.samples import Array, Shapes


def form_for(shapes: Shapes, process: int, most: int, keeps: bool, flat: bool) -> Array:
    most *= getattr(sys, "_is_gil_enabled", lambda: True)()  # the GIL is its only lock
    numbers = REAL_NUMBERS + COMPLEX_NUMBERS * (shapes.dtype.kind == "c")
    form = np.zeros(1, FORM)
    form[["process", "most", "keeps", "flat"]] = process, most, keeps, flat
    known = None, np.ndarray, shapes.dtype.type, shapes.dtype
    form[["none", "ndarray", "scalar", "dtype"]] = tuple(map(id, known))
    form["numbers"][0, : len(numbers)] = list(map(id, numbers))
    form[["inputs", "outputs"]] = shapes.inputs, shapes.outputs
    if not flat:
        form[["predicts", "reconstructs", "classes"]] = (
            shapes.predicts,
            shapes.reconstructs,
            shapes.classes or 0,
        )
        d_row = shapes.x_row if shapes.reconstructs else shapes.d_row
        for name, row in (("x_row", shapes.x_row), ("d_row", d_row), ("y_row", shapes.y_row)):
            form[name][0, : 1 + len(row)] = len(row), *row
    return form
