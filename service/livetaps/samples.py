"""The shapes of x, d, y and e: from what users pass to the flat arrays that filters and messages hold."""

import math
from typing import Any

import numpy as np

from livetaps.errors import Refused, shown
from livetaps.spec import ALGORITHMS, Spec
from livetaps.spec.keys import results_of

Array = np.ndarray[Any, Any]
Shape = tuple[int, ...]

_MOST_INDEX = 1 << 53
ONE_NUMBER = frozenset((float, np.float64, np.float32))  # the types that get the quickest path


def numbers(name: str, values: Any, dtype: np.dtype[Any]) -> Array:
    """`values` as a contiguous array of the dtype, copied only if need be."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise Refused(f"{name} must be an array of numbers, but its rows differ in length") from None
    if array.dtype.kind not in "biufc":
        held = "text" if array.dtype.kind in "SUT" else "other things"
        raise Refused(f"{name} must hold numbers (NaN for a missing one), but it holds {held}")
    if array.dtype.kind == "c" and dtype.kind != "c":
        raise Refused(f"{name} is complex, but the filter's dtype is {dtype.name}")
    if type(values) is not np.ndarray and hasattr(values, "filled"):  # a masked array
        array = values.astype(dtype).filled(np.nan)
    if array.dtype.itemsize > dtype.itemsize:
        with np.errstate(over="ignore"):  # what overflows is infinite, and so missing
            return array.astype(dtype, order="C")
    return np.asarray(array, dtype, order="C")


def indices(at: Any, count: int) -> Array:
    """The samples that so many measurements are for: `at` is the first of a run, or lists them all."""
    if type(at) is int and 0 <= at < _MOST_INDEX:
        return np.arange(at, at + count)
    given = np.asarray(at if isinstance(at, range) else numbers("at", at, np.dtype(float)))
    strays = given[~((given >= 0) & (given < _MOST_INDEX) & (given == np.rint(given)))]
    if strays.size or np.asarray(at).dtype == bool:
        stray = strays[0].item() if strays.size else bool(given.any())
        raise Refused(f"at must be a sample's index, a whole number from 0, not {shown(stray)}")
    if not given.ndim:
        return np.arange(count) + int(given)
    if given.shape != (count,):
        raise Refused(f"at must be one index, or one for each of d's {count:,}, but has shape {given.shape}")
    samples, times = np.unique(given, return_counts=True)
    if len(samples) < count:
        raise Refused(f"at names sample {int(samples[times.argmax()]):,} more than once")
    return given.astype(int)


def shaped(y: Array, e: Array, shape: Shape) -> tuple[Any, Any]:
    """Flat results as users get them. With no axis they are NumPy's scalars."""
    if len(shape) == 1:
        return y, e
    return (y.reshape(shape), e.reshape(shape)) if shape else (y[0], e[0])


class Shapes:
    """The shapes that one spec takes and gives. y's is d's, unless d is a class's number or there is none."""

    def __init__(self, spec: Spec) -> None:
        self.dtype: np.dtype[Any] = np.dtype(spec["dtype"])
        self.members: Shape = (spec["bank"],) if spec["bank"] else ()
        self.x_row, self.d_row, self.y_row = (
            self.members + ((columns,) if columns > 1 else ())
            for columns in (spec["inputs"], spec["outputs"], results_of(spec))
        )
        self.classes: int | None = spec.get("classes")
        self.reconstructs = ALGORITHMS[spec["algorithm"]].reconstructs  # there is no d
        self.inputs: int = math.prod(self.x_row)  # values in one sample of x, for all members together
        self.targets: int = 0 if self.reconstructs else math.prod(self.d_row)  # of d
        self.outputs: int = math.prod(self.y_row)  # of y
        self.predicts = bool(spec["predict"]) or spec["taps"] is None  # there is no x
        self.plain = not (self.x_row or self.y_row or self.predicts or self.reconstructs)
        self.nothing: Array = np.empty(0, self.dtype)

    def flatten(self, x: Any, d: Any) -> tuple[Array, Array, Shape]:
        """x and d as flat, contiguous arrays (empty if left out), and the shape that y and e will have."""
        if type(x) is type(d) is np.ndarray and x.dtype is d.dtype is self.dtype and self.plain:
            shape = x.shape
            if len(shape) == 1 and shape == d.shape:
                return x.ravel(), d.ravel(), shape
        self.require(x is not None, d is not None)
        x_flat, x_time = self._flat("x", x, self.x_row, "inputs")
        d_flat, d_time = self._flat("d", d, self.d_row, "outputs")
        if x is not None and d is not None and x_time != d_time:
            x_count, d_count = (f"{t[0]:,}" if t else "one, with no time axis" for t in (x_time, d_time))
            raise Refused(
                f"x and d must have the same number of samples, but x has {x_count} and d has {d_count}"
            )
        if self.classes:
            self._check_classes(d_flat, self.classes)
        return x_flat, d_flat, (d_time if x is None else x_time) + self.y_row

    def measurements(self, d: Any) -> tuple[Array, Shape]:
        """A d that comes alone, flat, and its time axis if it has one."""
        if d is None:
            raise Refused("d is missing: learn needs the measurement")
        if type(d) in ONE_NUMBER and self.plain and self.dtype == np.float64:
            return np.array([d], self.dtype), ()
        flat, time = self._flat("d", d, self.d_row, "outputs")
        if self.classes:
            self._check_classes(flat, self.classes)
        return flat, time

    def aims(self, x: Array, d: Array) -> Array:
        """What y should be, from flat arrays: d, or 1 for d's class and 0 for the others, or x."""
        if not self.classes:
            return x if self.reconstructs else d
        aims, known = np.zeros(d.size * self.classes, d.dtype), np.isfinite(d)
        aims[np.arange(0, aims.size, self.classes) + np.where(known, d, 0).astype(int)] = 1
        aims.reshape(-1, self.classes)[np.flatnonzero(~known)] = np.nan
        return aims

    def rows(self) -> dict[str, Shape]:
        """The shape of one sample of each signal that there is."""
        given = ({} if self.predicts else {"x": self.x_row}) | ({"d": self.d_row} if self.targets else {})
        return given | dict.fromkeys("ye", self.y_row)

    def count(self, x: Array, d: Array) -> int:
        """The samples in flat arrays."""
        return len(d) // self.outputs if self.predicts else len(x) // self.inputs

    def require(self, has_x: bool, has_d: bool) -> None:
        if self.predicts and (has_x or not has_d):
            raise Refused(
                "with predict, or tones and no taps, there is no x: give d alone, as in process(d=d)"
            )
        if not self.predicts and not has_x:
            raise Refused("x is missing: only a filter with predict, or tones and no taps, takes d alone")
        if self.reconstructs and has_d:
            raise Refused("this filter reconstructs x, so there is no d: give x alone, as in process(x)")

    @staticmethod
    def _check_classes(d: Array, classes: int) -> None:
        if d.size == 1 and (number := d.item()).is_integer() and 0 <= number < classes:
            return  # the rest would take longer than the filter does
        strays = d[(d != np.rint(d).clip(0, classes - 1)) & np.isfinite(d)]
        if strays.size:
            raise Refused(
                f"with classes={classes}, d must be a whole number from 0 to {classes - 1} "
                f"(NaN for a missing one), not {strays[0]:g}"
            )

    def _flat(self, name: str, values: Any, row: Shape, key: str) -> tuple[Array, Shape]:
        if values is None:
            return self.nothing, ()
        array = numbers(name, values, self.dtype)
        shape = array.shape
        if shape == row:
            return array.ravel(), ()
        columns = row[len(self.members) :] or (1,)
        if shape and (shape[1:] in (row, self.members + columns) or shape == (0,)):
            return array.ravel(), shape[:1]
        wanted = (
            f"(n, {', '.join(map(str, row))}), or {row} for one sample" if row else "(n,), or be one number"
        )
        keys = "".join(f"bank={size} and " for size in self.members) + f"{key}={columns[0]}"
        raise Refused(f"{name} has shape {shape}, but with {keys} it must have shape {wanted}")


def filled(rows: Array, missing: Array, before: Array) -> Array:
    """With its column's last good value for each missing one, as a filter has x. `before` is a good row."""
    if not missing.any():
        return rows
    last_good = np.maximum.accumulate(np.where(missing, 0, np.arange(1, len(rows) + 1)[:, None]))
    return np.take_along_axis(np.vstack([before, rows]), last_good, 0)
