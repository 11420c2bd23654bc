"""A stream's recent past, in bounded memory however fast it runs and however long it is watched."""

import time
from collections import deque
from collections.abc import Iterable

import numpy as np

from livetaps.samples import Array
from livetaps_client.dashboard.charts import peaks

_STEP_SECONDS, _STEPS_KEPT = 0.25, 1200  # five minutes of running
_MOST_BINS, _BINS_DRAWN = 8192, 400
_MOST_MOMENTS, _MOST_ROWS = 96, 96


class Curve:
    """The power of e, and the step size, against the sample's index."""

    def __init__(self) -> None:
        self._bins = np.empty((0, 3))  # the middle of each, its samples, and their mean power
        self.steps: deque[tuple[int, float | None]] = deque(maxlen=_STEPS_KEPT)
        self._stepped = 0.0
        self.end = 0

    def begin(self, points: Iterable[tuple[int, float | None, float | None]], until: int) -> None:
        """The service's own coarse record of count, mse and μ. From `until` on, finer errors will follow."""
        for count, mse, mu in points:
            self.steps.append((count, mu))
            if mse is not None and self.end < count <= until:
                self.add(np.array([count - 1, count]), np.array([mse]))

    def add(self, edges: Array, power: Array) -> None:
        """Bins between these edges. Those that are already covered are passed over."""
        bins = np.column_stack([(edges[:-1] + edges[1:] - 1) / 2, np.diff(edges), power])
        self._bins = np.concatenate([self._bins, bins[(edges[1:] > self.end) & np.isfinite(power)]])
        self.end = max(self.end, int(edges[-1]))
        if len(self.steps) == _STEPS_KEPT:
            self._bins = self._bins[self._bins[:, 0] >= self.steps[0][0]]
        if len(self._bins) > _MOST_BINS:
            self._bins = self._merged(_MOST_BINS // 4)

    def add_step(self, count: int, mu: float | None) -> None:
        if self.steps and count <= self.steps[-1][0]:
            return
        if len(self.steps) > 1 and time.monotonic() < self._stepped + _STEP_SECONDS:
            self.steps.pop()
        else:
            self._stepped = time.monotonic()
        self.steps.append((count, mu))

    def points(self) -> tuple[Array, Array]:
        middles, _, power = self._merged(_BINS_DRAWN).T
        return middles, power

    def _merged(self, most: int) -> Array:
        if not len(self._bins):
            return self._bins
        middles, samples, power = self._bins.T
        # A width that is a power of two keeps the bins in place from one picture to the next.
        width = 2 ** np.ceil(np.log2((np.ptp(middles) + 1) / most))
        group = np.unique(middles // width, return_inverse=True)[1]
        total = np.bincount(group, samples)
        share = samples / total[group]
        return np.column_stack(
            [np.bincount(group, middles * share), total, np.bincount(group, power * share)]
        )


class WeightHistory:
    """One filter's weights at a number of moments, which thin out until they span about five minutes."""

    def __init__(self, past: Iterable[tuple[int, Array]]) -> None:
        self.moments: list[tuple[int, Array]] = []
        self.places = np.empty(0)
        self._interval, self._due = 0.2, 0.0
        for count, weights in past:
            self._note(count, weights)

    def add(self, count: int, weights: Array) -> None:
        if time.monotonic() < self._due or (self.moments and count <= self.moments[-1][0]):
            return
        self._due = time.monotonic() + self._interval
        self._note(count, weights)
        if len(self.moments) > _MOST_MOMENTS:
            if self._interval * _MOST_MOMENTS < _STEP_SECONDS * _STEPS_KEPT:
                self.moments, self._interval = self.moments[::2], 2 * self._interval
            else:
                del self.moments[0]

    def _note(self, count: int, weights: Array) -> None:
        self.places, values = peaks(weights.ravel(), _MOST_ROWS)
        self.moments.append((count, values.copy()))  # a view would keep all of a bank's weights alive
