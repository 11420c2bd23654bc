"""The `window` publication: a stream's latest samples of d, y and e, without a break."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from livetaps.samples import Array
from livetaps.server.pushes import Forms
from livetaps.server.stream import Gathered

MOST_SAMPLES = 2048
_MOST_VALUES = 1 << 14  # in each array, unless one sample has more

_Run = tuple[bytes, Array, Array]  # d as it was pushed, or empty; y and e, flat


class Window:
    def __init__(self, forms: Forms, d_is_held_back: bool, at: int) -> None:
        self.forms, self._stop, shapes = forms, at, forms.shapes
        self._d_lines_up = shapes.targets == shapes.outputs and not d_is_held_back
        self._most = shapes.outputs * max(1, min(MOST_SAMPLES, _MOST_VALUES // shapes.outputs))
        self._runs: deque[_Run] = deque()
        self._values = 0

    def add(self, pushes: Sequence[Gathered], y: Array, e: Array) -> None:
        runs = self._runs
        runs.append((b"".join([push[3] for push in pushes]) if self._d_lines_up else b"", y, e))
        self._stop += e.size // self.forms.shapes.outputs
        self._values += e.size
        while self._values - runs[0][2].size >= self._most:
            self._values -= runs.popleft()[2].size

    def fields(self) -> dict[str, Any]:
        shapes = self.forms.shapes
        signals = zip(*((self._d_of(d, y, e), y, e) for d, y, e in self._runs), strict=True)
        d, y, e = (
            np.concatenate([piece.ravel()[-self._most :] for piece in pieces])[-self._most :]
            for pieces in signals
        )
        self._runs, self._values = deque([(d.tobytes(), y, e)]), e.size
        samples = e.size // shapes.outputs
        arrays = {"d": d.tobytes(), "y": y.tobytes(), "e": e.tobytes()}
        return {"at": self._stop - samples, "dtype": e.dtype.name, "shape": (samples, *shapes.y_row)} | arrays

    @np.errstate(over="ignore", invalid="ignore")
    def _d_of(self, d: bytes, y: Array, e: Array) -> Array:
        """Where the pushes have no d that matches y value for value, y + e is what y aimed at."""
        return np.frombuffer(d, e.dtype, e.size) if d else np.add(y, e)
