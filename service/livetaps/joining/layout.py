"""A stream's sources, and how their values become rows and come back as x and d."""

import math
from typing import Any

import numpy as np

from livetaps.errors import Refused, TooLarge, shown, unknown
from livetaps.joining.rows import INDEX, MORE, SOURCE, TIME, VALUES
from livetaps.joining.setting import MOST_SOURCES
from livetaps.samples import Array, Shape, Shapes, numbers
from livetaps.spec import Spec

MOST_WAITING = 1 << 22  # numbers in the samples of one wait


def x_row(shapes: Shapes, one_input: bool) -> Shape:
    """The shape of one sample of x, or of one of its inputs."""
    return shapes.members if one_input else shapes.x_row


def by_sample(shapes: Shapes, x: Any, d: Any, one_input: bool = False) -> tuple[Array | None, Array | None]:
    """Either or both, each with a row for each sample. One sample may come without the time axis."""
    shapes.require(x is not None or not shapes.predicts, d is not None)
    xs = ds = None
    if x is not None:
        xs, row = numbers("x", x, shapes.dtype), x_row(shapes, one_input)
        if xs.shape not in (row, (0,)) and not (xs.ndim and xs.shape[1:] in (row, (*row, 1))):
            wanted = ", ".join(["n", *map(str, row)])
            raise Refused(f"x has shape {xs.shape}, but it must have shape ({wanted}), or that without n")
        xs = xs.reshape(-1, math.prod(row))
    if d is not None:
        ds = shapes.measurements(d)[0].reshape(-1, shapes.targets)
    if xs is not None and ds is not None and len(xs) != len(ds):
        raise Refused(f"x and d share the push's times, but x has {len(xs):,} samples and d has {len(ds):,}")
    return xs, ds


class Layout:
    """The sources are x, or each of its inputs if there are a few, and then d."""

    def __init__(self, spec: Spec, join: dict[str, Any]) -> None:
        if not spec["rate"]:
            raise Refused("join needs a rate in the spec: the samples a second of the grid")
        self.join, self.shapes = join, (shapes := Shapes(spec))
        self.rate, self.wait = float(spec["rate"]), float(join["wait"])
        inputs = 0 if shapes.predicts else spec["inputs"]
        self.named: list[str] = join.get("inputs", [])
        if self.named and len(self.named) != inputs:
            raise Refused(f"join names {len(self.named)} inputs, but the filter has {inputs:,}")
        self.x_sources = inputs if inputs <= MOST_SOURCES else 1
        self._apart = inputs == self.x_sources
        unnamed = ["x"] if self.x_sources == 1 else [f"input {n}" for n in range(self.x_sources)]
        self.names = (self.named or unnamed) + ["d"] * bool(shapes.targets)
        self._exact = np.dtype(complex if shapes.dtype.kind == "c" else float)
        self._parts = parts = self._exact.itemsize // 8
        self._x_width = parts * shapes.inputs // self.x_sources if inputs else 0
        self._d_width = parts * shapes.targets
        self.width = max(self._x_width, self._d_width)
        self.single = (
            self.width == 1 and bool(shapes.targets) and not shapes.classes
        )  # any number is a sample
        if self.wait > (longest := MOST_WAITING / (self.rate * self.width * len(self.names))):
            raise TooLarge(
                f"join's wait is {self.wait:g} s; at this rate and width the limit is {longest:.3g}"
            )
        usual = min(max(30.0, 100 / self.rate), MOST_WAITING / self.rate)
        self.leap: float = join.get("leap") or max(usual, 4 * self.wait)
        if self.leap > (longest := 4 * MOST_WAITING / self.rate):
            raise TooLarge(f"join's leap is {self.leap:g} s; at this rate the limit is {longest:.3g}")
        self.form = [self.rate, self.x_sources, self._x_width, self._d_width, parts]  # what rows depend on

    def source_of(self, name: str | int) -> int:
        """For an input's name, or its number from 0."""
        if not (self._apart and self.x_sources):
            raise Refused(f"input is for a filter with 1 to {MOST_SOURCES} inputs")
        if isinstance(name, str):
            if not self.named:
                raise Refused(
                    f"there is no input {shown(name)}: name them in join's inputs, or give a number"
                )
            if name not in self.named:
                raise unknown("input", name, self.named)
            return self.named.index(name)
        if not 0 <= name < self.x_sources:
            raise Refused(f"input must be a name or a number from 0 to {self.x_sources - 1}, not {name}")
        return name

    def split(self, x: Array | None, d: Array | None, source: int | None = None) -> dict[int, Array]:
        """Each source's values, as float64 with a row for each sample. With `source`, x is that input."""
        parts = {}
        if x is not None:
            sources = range(self.x_sources) if source is None else [source]
            columns = x.reshape(-1, self._x_width // self._parts, len(sources))
            parts = {source: columns[:, :, n] for n, source in enumerate(sources)}
        if d is not None:
            parts[self.x_sources] = d.reshape(-1, self.shapes.targets)
        return {source: np.ascontiguousarray(v, self._exact).view(float) for source, v in parts.items()}

    def rows(self, times: Array, indices: Array, parts: dict[int, Array]) -> Array:
        rows = np.zeros((len(times), len(parts), VALUES + self.width))
        rows[:, :-1, MORE], rows[:, :, TIME], rows[:, :, INDEX] = 1, times[:, None], indices[:, None]
        for n, (source, values) in enumerate(parts.items()):
            rows[:, n, SOURCE], rows[:, n, VALUES : VALUES + values.shape[1]] = source, values
        return rows.reshape(-1, VALUES + self.width)

    def orders(self, *kinds: float) -> Array:
        """Rows of DRAIN or RESTART."""
        rows = np.zeros((len(kinds), VALUES + self.width))
        rows[:, SOURCE] = kinds
        return rows

    def signals(self, joined: Array) -> tuple[Array, Array]:
        """x and d, with a row for each sample, from values by sample and source."""
        count, sources, dtype = len(joined), self.x_sources, self.shapes.dtype
        x = joined[:, :sources, : self._x_width].view(self._exact).transpose(0, 2, 1)
        d = joined[:, -1, : self._d_width].view(self._exact)
        return x.astype(dtype, order="C").reshape(count, math.prod(x.shape[1:])), d.astype(dtype)
