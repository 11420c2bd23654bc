"""What is waiting to be joined: rows go in, and ordinary samples come out."""

import math
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
from numba import types

from livetaps.joining import lining
from livetaps.joining.layout import Layout
from livetaps.joining.lining import END, GIVEN, HEAD, HORIZON, NEWEST, NEXT, ORIGIN, REMEMBERED
from livetaps.joining.rows import TIME, VALUES
from livetaps.kernels.jit import compiled
from livetaps.samples import Array

_BLOCK = 1 << 15  # numbers that come out at once
_MOST_QUEUED = 1 << 18  # bytes
_MOST_BEFORE_GRID = 1 << 22  # numbers held for a source, with no grid yet by which to thin them


class Block(NamedTuple):
    t: float  # of the first sample
    x: Array  # these have a row for each
    d: Array


@cache
def _advance() -> Any:
    one, two, three = (types.Array(types.float64, dimensions, "C") for dimensions in (1, 2, 3))
    return compiled(lining.advance, two, three, two, one, one, three, types.int64, one).call


class Joiner:
    """Samples stay `ahead` until they are `passed`, so none is lost if the filter cannot take them."""

    def __init__(self, layout: Layout, count: int = 0) -> None:
        self.count = count  # the index of the first sample that is ahead
        sources, columns = len(layout.names), VALUES + layout.width
        self._rows, self._out = np.empty((0, columns)), np.empty((0, sources, layout.width))
        self._held, self._sources = np.zeros((sources, 8, columns)), np.zeros((sources, lining.MISSING + 1))
        self._grid = lining.new_grid()
        self._grid[GIVEN] = count
        self._before, self._queued = np.empty(0), bytearray()
        self._spent = False  # nothing more can go through until more rows come
        self._advance = _advance()
        self.layout, join = layout, layout.join
        rules = (layout.rate, layout.wait, join.get("hole"), join.get("patient"), layout.shapes.classes)
        self._rules = np.array([rule or 0 for rule in rules], float)

    def put(self, rows: Array) -> Array:
        """Gives an array that will hold, for each row, the index of the first sample that it lets through."""
        self.queue(rows.tobytes())
        self._unqueue()
        return self._before[len(self._rows) - len(rows) :]

    def queue(self, rows: bytes) -> None:
        """The quick way to `put` a few."""
        self._queued += rows

    @property
    def full(self) -> bool:
        """Whether it should be emptied before it is given more."""
        return len(self._queued) >= _MOST_QUEUED or len(self._out) > 0

    def ahead(self) -> Block | None:
        """The next samples that may go through."""
        if not self._fill():
            return None
        first = self._grid[ORIGIN] + (self._grid[NEXT] - len(self._out)) / self.layout.rate
        return Block(float(first), *self.layout.signals(self._out))

    def passed(self, count: int) -> None:
        """The samples before that index are done with."""
        while self._fill() and self.count < count:
            done = min(count - self.count, len(self._out))
            self._out, self.count = self._out[done:].copy(), self.count + done

    @property
    def waiting(self) -> int:
        """The points of the grid up to the newest time that have not gone through."""
        origin, following, newest = self._grid[[ORIGIN, NEXT, NEWEST]].tolist()
        if math.isnan(origin):
            times = self._held[:, 0, TIME][self._sources[:, END] > 0]
            if not len(times):
                return 0
            origin = times.min()
        return max(0, math.floor((newest - origin) * self.layout.rate + 0.01) + 1 - int(following))

    def tallies(self) -> list[list[float]]:
        """The samples that were late, that were repeats, and that were missing: a count for each source."""
        tallies: list[list[float]] = self._sources[:, lining.LATE :].T.tolist()
        return tallies

    def stats(self) -> dict[str, int]:
        late, repeated, missing = (int(sum(counts)) for counts in self.tallies())
        return {"waiting": self.waiting, "late": late, "repeated": repeated, "missing": missing}

    def state(self) -> dict[str, Any]:
        held, sources = self._trimmed(self._needed() + 2)
        arrays = {"grid": self._grid, "out": self._out, "held": held, "sources": sources}
        state = {name: array.tobytes() for name, array in arrays.items()}
        return state | {"count": self.count, "rows": self._rows.tobytes() + self._queued}

    @classmethod
    def from_state(cls, layout: Layout, state: dict[str, Any]) -> Self:
        joiner, sources = cls(layout, state["count"]), len(layout.names)
        out, held, tallies, grid = (
            np.frombuffer(state[name]).copy() for name in ("out", "held", "sources", "grid")
        )
        joiner._out, joiner._held = (
            out.reshape(-1, sources, layout.width),
            held.reshape(sources, -1, VALUES + layout.width),
        )
        joiner._sources, joiner._grid = tallies.reshape(sources, -1), grid
        joiner.queue(state["rows"])
        return joiner

    def _unqueue(self) -> None:
        rows, self._queued = np.frombuffer(self._queued).reshape(-1, self._rows.shape[1]), bytearray()
        self._rows = np.concatenate([self._rows, rows]) if len(self._rows) else rows
        self._before, self._spent = np.empty(len(self._rows)), False

    def _fill(self) -> int:
        if len(self._out) or (self._spent and not self._queued):
            return len(self._out)
        if self._queued:
            self._unqueue()
        _, sources, width = self._out.shape
        out = np.empty((max(1, min(_BLOCK // (sources * width), 256 + len(self._rows))), sources, width))
        given = 0
        while True:
            state = self._held, self._sources, self._grid, self._rules
            taken, given, cramped = self._advance(self._rows, *state, out, given, self._before)
            self._rows, self._before = self._rows[taken:], self._before[taken:]
            if not cramped:
                break
            self._make_room()
        self._out, self._spent = out[:given], given < len(out) and not len(self._rows)
        if not len(self._rows):
            self._rows, self._before = self._rows.copy(), self._before.copy()  # to let go of their bases
        return len(self._out)

    def _make_room(self) -> None:
        most, needed = _MOST_BEFORE_GRID // self._held.shape[2], self._needed()
        if math.isnan(self._grid[ORIGIN]) and needed >= most:
            self._grid[HORIZON] = self._grid[NEWEST]
        roomy = 2 * needed + 256
        self._held, self._sources = self._trimmed(roomy if needed >= most else min(roomy, most))

    def _forgotten(self) -> Array:
        return np.maximum(0, self._sources[:, HEAD] - REMEMBERED).astype(int)

    def _needed(self) -> int:
        return int((self._sources[:, END] - self._forgotten()).max())

    def _trimmed(self, capacity: int) -> tuple[Array, Array]:
        """What is held and the sources' state, without the samples that are long past."""
        held, sources = np.zeros((len(self._held), capacity, self._held.shape[2])), self._sources.copy()
        for source, start in enumerate(self._forgotten().tolist()):
            kept = self._held[source, start : int(sources[source, END])]
            held[source, : len(kept)] = kept
            sources[source, HEAD : END + 1] -= start
        return held, sources
