"""Charts as plain data. The page gives them their colours and hands them to plotly."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from livetaps.samples import Array
from livetaps.timing import spoken
from livetaps_client.dates import Dates
from livetaps_client.levels import by_frequency, in_db

Trace = dict[str, Any]
DATED = "time (UTC)"


@dataclass
class Chart:
    title: str
    meaning: str  # how to read it
    x: str
    y: str
    traces: list[Trace]
    y2: str | None = None  # the axis on the right
    marks: list[dict[str, Any]] = field(default_factory=list)  # events: x, label and text
    least_height: float = 0  # of the y axis, so that a flat curve stays flat
    square: bool = False
    timed: bool = False  # x is from a `Timeline`
    dated: bool = False  # and is in milliseconds since 1970
    wide: bool = False


@dataclass(frozen=True)
class Timeline:
    """Where a sample lies on every axis of time."""

    rate: float | None
    dates: Dates = field(default_factory=Dates)
    origin: float | None = None  # from which seconds are counted, in place of dates

    @property
    def title(self) -> str:
        if self.dates.known:
            return DATED if self.origin is None else f"seconds after {spoken(self.origin)}"
        return "seconds of signal" if self.rate else "sample"

    def place(self, samples: Any) -> Any:
        if self.dates.known:
            times = self.dates.times(samples, self.rate)
            return (1000 * times if self.origin is None else times - self.origin).tolist()
        return (np.asarray(samples) / (self.rate or 1)).tolist()

    def close_up(self, first: int, last: int) -> "Timeline":
        """For those samples alone. An axis of dates cannot show less than a millisecond."""
        if not self.dates.known:
            return self
        start, end = self.dates.times([first, last], self.rate)
        return replace(self, origin=float(np.floor(start))) if end - start < 1 else self


def trace(kind: str, name: str, x: Any, y: Any, colour: str | int = 0, **more: Any) -> Trace:
    """`kind` is line, bars or dots. A colour is a signal's name, or a number in the palette."""
    return {
        "kind": kind,
        "name": name,
        "x": np.asarray(x).tolist(),
        "y": np.asarray(y).tolist(),
        "colour": colour,
    } | more


def heat(x: Any, y: Any, z: Array) -> Trace:
    """Complex values are shown by their size."""
    signed = not np.iscomplexobj(z)
    return trace("heat", "weight", x, y, z=(z if signed else abs(z)).tolist(), signed=signed)


def peaks(values: Array, most: int, axis: int = -1, size: Any = np.abs) -> tuple[Array, Array]:
    """At most `most` along an axis: where each run of neighbours starts, and its largest value."""
    length = values.shape[axis]
    if length <= most:
        return np.arange(length), values
    values = np.moveaxis(values, axis, -1)
    run = -(-length // most)
    padded = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, -length % run)], "edge")
    runs = padded.reshape(*values.shape[:-1], -1, run)
    largest = np.take_along_axis(runs, size(runs).argmax(-1)[..., None], -1)[..., 0]
    return np.arange(0, length, run), np.moveaxis(largest, -1, axis)


def spectrum(name: str, power: Array, rate: float | None, two_sided: bool, colour: str | int) -> Trace:
    """`power` is in the FFT's order."""
    frequencies, power = by_frequency(power, rate, two_sided)
    places, levels = peaks(power, 512)
    return trace("line", name, frequencies[places], in_db(levels, 140).round(2), colour)
