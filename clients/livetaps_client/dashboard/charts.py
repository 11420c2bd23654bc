"""Charts as plain data. The page gives them their colours and hands them to plotly."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from livetaps.samples import Array

Trace = dict[str, Any]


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
    wide: bool = False


@dataclass(frozen=True)
class Timeline:
    """Where a sample lies on every axis of time."""

    rate: float | None

    @classmethod
    def of(cls, spec: Mapping[str, Any]) -> "Timeline":
        return cls(spec["rate"])

    @property
    def title(self) -> str:
        return "seconds of signal" if self.rate else "sample"

    def place(self, samples: Any) -> Any:
        return (np.asarray(samples) / (self.rate or 1)).tolist()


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


def decibels(power: Array, span: float = 300) -> Array:
    """What lies more than `span` dB below the greatest, zero included, is drawn at that level."""
    least = np.max(power, where=np.isfinite(power), initial=0) * 10 ** (-span / 10)
    return np.asarray(10 * np.log10(np.maximum(power, least or 1e-30))).round(2)


def peaks(values: Array, most: int, axis: int = -1, size: Any = np.abs) -> tuple[Array, Array]:
    """At most `most` along an axis: where each run of neighbours starts, and its largest value."""
    values = np.moveaxis(values, axis, -1)
    length = values.shape[-1]
    run = -(-length // most)
    padded = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, -length % run)], "edge")
    runs = padded.reshape(*values.shape[:-1], -1, run)
    largest = np.take_along_axis(runs, size(runs).argmax(-1)[..., None], -1)[..., 0]
    return np.arange(0, length, run), np.moveaxis(largest, -1, axis)


def frequency_title(rate: float | None) -> str:
    return f"frequency ({'Hz' if rate else 'cycles a sample'})"


def spectrum(name: str, power: Array, rate: float | None, two_sided: bool, colour: str | int) -> Trace:
    """`power` is in the FFT's order. A real signal's negative frequencies would only repeat the rest."""
    frequencies = np.fft.fftshift(np.fft.fftfreq(len(power), 1 / (rate or 1)))
    shown = slice(0 if two_sided else len(power) // 2, None)
    places, levels = peaks(np.fft.fftshift(power)[shown], 512)
    return trace("line", name, frequencies[shown][places], decibels(levels, 140), colour)
