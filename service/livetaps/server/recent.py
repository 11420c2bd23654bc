"""A stream's latest figures and events, kept in memory for a monitor that starts late."""

import math
import time
from array import array
from typing import Any

MOST_POINTS, MOST_EVENTS = 240, 32
_ALL_POINTS, _ALL_EVENTS = 2_000_000, 400_000  # the streams share these, some 80 MB of each
_FIGURES = ("count", "mse", "reduction_db", "mu", "t")
_WIDTH = 1 + len(_FIGURES)  # the time leads


class Recent:
    __slots__ = ("_events", "_points")

    def __init__(self) -> None:
        self._points = array("d")
        self._events: list[tuple[float, dict[str, Any]]] = []

    def add_point(self, stats: dict[str, Any], streams: int) -> None:
        self._points.append(time.monotonic())
        self._points.extend([math.nan if stats.get(key) is None else stats[key] for key in _FIGURES])
        del self._points[: -_WIDTH * min(MOST_POINTS, _ALL_POINTS // streams)]

    def add_event(self, fields: dict[str, Any], streams: int) -> None:
        self._events.append((time.monotonic(), fields))
        del self._events[: -min(MOST_EVENTS, _ALL_EVENTS // streams)]

    def latest(self, most: int) -> dict[str, Any]:
        """Up to so many points, as a list for each figure, and as many events. The oldest come first."""
        now, points = time.monotonic(), self._points[-_WIDTH * most :]
        figures = {
            key: [None if math.isnan(value) else value for value in points[column::_WIDTH]]
            for column, key in enumerate(_FIGURES, 1)
        }
        return figures | {
            "count": list(map(int, points[1::_WIDTH])),
            "age": [now - then for then in points[::_WIDTH]],
            "events": [{"age": now - then} | fields for then, fields in self._events[-most:]],
        }
