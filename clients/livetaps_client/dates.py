"""The time of any sample that a monitor draws, from those of the few that it has been told."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from livetaps.samples import Array

_MOST_POINTS = 4096


class Dates:
    def __init__(self) -> None:
        self._points: list[tuple[int, float]] = []  # samples and their times, both rising

    @property
    def known(self) -> bool:
        return bool(self._points)

    def take(self, kind: str, fields: Mapping[str, Any]) -> None:
        """Learn from one publication. What a clock said before it jumped would ruin the axis."""
        if kind == "events" and fields["event"] == "jumped":
            self._points.clear()
        elif kind == "stats":
            self.add(fields["count"] - 1, fields.get("t"))
        elif kind == "errors" and len(times := fields.get("t", ())):
            self.add(fields["at"], float(times[0]))
            self.add(fields["at"] + len(times) - 1, float(times[-1]))

    def add(self, index: int, t: float | None) -> None:
        points = self._points
        if t is None or math.isnan(t) or (points and index <= points[-1][0]):
            return
        while points and points[-1][1] > t:
            points.pop()
        points.append((index, t))
        if len(points) > _MOST_POINTS:
            del points[1 : _MOST_POINTS // 2 : 2]

    def times(self, samples: Any, rate: float | None) -> Array:
        """Beyond the known ones, samples come at `rate`, or else at the pace of those."""
        indices, times = np.array(self._points).T
        period = 1 / rate if rate else np.ptp(times) / (np.ptp(indices) or 1)
        beyond = np.asarray(samples) - np.clip(samples, indices[0], indices[-1])
        return np.asarray(np.interp(samples, indices, times) + beyond * period)
