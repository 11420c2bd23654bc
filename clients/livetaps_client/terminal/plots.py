"""Plots made of Braille characters, each of which is 2 dots wide and 4 high."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from rich.text import Text

Values = NDArray[np.float64]

MARGIN = 10  # characters left of the plot, for the labels and the axis
_DB_PER_ROW = (2, 3, 4, 5, 6, 8, 10, 15, 20, 30, 50, 100, 200, 500, 1000, 5000)
_BRAILLE = 0x2800
_DOT_BITS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])


def sparkline(parts: Values, ascii_only: bool = False) -> str:
    """A bar for each value, from 0 to 1. NaN leaves a blank."""
    shapes = "_.-=*#" if ascii_only else "▁▂▃▄▅▆▇█"
    heights = np.rint(parts.clip(0, 1) * (len(shapes) - 1))
    return "".join(" " if np.isnan(height) else shapes[int(height)] for height in heights)


class Plot:
    """A box of `width` by `height` characters, axes included."""

    def __init__(self, width: int, height: int, ascii_only: bool = False) -> None:
        self.columns, self.rows = width - MARGIN, height - 2
        self.dots = 2 * self.columns
        self._ascii = ascii_only

    def curve(
        self,
        levels: Values,
        first: int,
        last: int,
        marks: Sequence[int] = (),
        times: tuple[str, str] | None = None,
    ) -> list[Text]:
        """A line through `levels` in dB, which span those samples and times, with marks at some."""
        line = levels[np.arange(self.dots) * len(levels) // self.dots]
        before = np.concatenate([line[:1], line[:-1]])
        before = np.where(np.isnan(before), line, before)
        for step in _DB_PER_ROW:
            top = step * round(np.nanmax(line) / step)
            bottom = top - step * (self.rows - 1)
            if bottom - step / 2 <= np.nanmin(line):
                break
        body = self._body(np.minimum(line, before), np.maximum(line, before), bottom, top, "cyan")
        labels = {row: f"{top - step * row} dB" for row in range(0, self.rows, 1 + self.rows // 8)}
        places = [(at - first) * self.columns // (last - first) for at in marks if first <= at < last]
        scale = (f"{first:,}", "sample", f"{last:,}")
        if times and sum(map(len, times)) < self.columns:
            scale = (times[0], f"samples {first:,} to {last:,}", times[1])
        return self._framed(body, labels, scale, places)

    def stems(self, values: Values, unit: str) -> list[Text]:
        """A stem from zero for each value. Where several share a dot, it spans their extremes."""
        values = np.where(np.isfinite(values), values, 0.0)
        low, high = np.zeros((2, self.dots))
        places = (2 * np.arange(len(values)) + 1) * self.dots // (2 * len(values))
        starts = np.flatnonzero(np.diff(places, prepend=-1))
        low[places[starts]] = np.minimum(np.minimum.reduceat(values, starts), 0)
        high[places[starts]] = np.maximum(np.maximum.reduceat(values, starts), 0)
        bottom, top = low.min(), high.max()
        if bottom == top:
            bottom, top = -1.0, 1.0
        half_a_dot = (top / 8 - bottom / 8) / (self.rows - 1)  # less could round either way
        low[low > -half_a_dot] = high[high < half_a_dot] = 0.0
        zero = int(self._depth(np.zeros(1), bottom, top)[0]) // 4
        labels = {zero: "0", 0: f"{top:.2g}", self.rows - 1: f"{bottom:.2g}"}
        body = self._body(low, high, bottom, top, "green")
        return self._framed(body, labels, ("0", unit, f"{len(values) - 1:,}"))

    def bars(self, parts: Values) -> Text:
        """One line, with a bar for each column of the plot, from 0 to 1."""
        return Text(" " * MARGIN + sparkline(parts, self._ascii), "magenta")

    def _depth(self, values: Values, bottom: float, top: float) -> Values:
        """Dots down from the top. The limits lie in the middle of the outer rows, beside their labels."""
        size = max(abs(top), abs(bottom))  # dividing by it first keeps huge and tiny values in range
        part = (top / size - values / size) / (top / size - bottom / size)
        return np.rint(1.5 + part * 4 * (self.rows - 1)).clip(0, 4 * self.rows - 1)

    def _body(self, low: Values, high: Values, bottom: float, top: float, style: str) -> list[Text]:
        depth = np.arange(4 * self.rows)[:, None]
        lit = (self._depth(high, bottom, top) <= depth) & (depth <= self._depth(low, bottom, top))
        cells = np.einsum("ricj,ij->rc", lit.reshape(self.rows, 4, self.columns, 2), _DOT_BITS)
        codes = np.where(cells, ord("*") if self._ascii else _BRAILLE + cells, ord(" "))
        return [Text("".join(map(chr, row)), style) for row in codes.tolist()]

    def _framed(
        self, body: list[Text], labels: dict[int, str], scale: tuple[str, str, str], marks: Sequence[int] = ()
    ) -> list[Text]:
        side, tick, corner, floor, mark = "|++-^" if self._ascii else "│┤└─▲"
        lines = [
            Text.assemble(
                (f"{labels.get(row, '')}{tick if row in labels else side}".rjust(MARGIN), "dim"), line
            )
            for row, line in enumerate(body)
        ]
        axis = [(mark, "yellow") if place in marks else (floor, "dim") for place in range(self.columns)]
        first, unit, last = scale
        room = self.columns - len(first) - len(last)
        legend = " " * MARGIN + first + (unit if room > len(unit) + 1 else "").center(max(room, 1)) + last
        return [*lines, Text.assemble((corner.rjust(MARGIN), "dim"), *axis), Text(legend, "dim")]
