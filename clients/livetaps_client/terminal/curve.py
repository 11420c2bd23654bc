"""A learning curve of fixed size, however many errors go into it."""

import time

import numpy as np
from numpy.typing import NDArray

BUCKETS = 2048
SECONDS_SHOWN = 120.0


class LearningCurve:
    """Sums of e² in equal buckets of samples. When they run out, neighbours merge so that the whole run stays
    in view; once that covers `seconds`, the oldest are dropped instead, so that the present stays visible."""

    def __init__(self, seconds: float = SECONDS_SHOWN) -> None:
        self._seconds = seconds
        self._restart(0)

    def _restart(self, at: int) -> None:
        self.start = self.end = at  # the samples that are covered
        self.missed = 0  # published, but dropped because this subscriber was too slow
        self._width = 1
        self._buckets = np.zeros((2, BUCKETS))  # the sums, and how many values each has
        self._since = time.monotonic()  # about when the sample at `start` came

    def add(self, at: int, e: NDArray[np.inexact]) -> None:
        if not len(e):
            return
        if at < self.end or self.start == self.end:  # the first errors, or a new stream of the same name
            self._restart(at)
        self.missed += at - self.end
        self.end = at + len(e)
        while self.end > self.start + self._width * BUCKETS:
            self._make_room(at)
        with np.errstate(over="ignore"):
            squares = np.square(np.abs(e), dtype=float).reshape(len(e), -1)
            known = ~np.isnan(squares)
            squares[~known] = 0.0
            first, offset = divmod(at - self.start, self._width)
            cuts = np.maximum(np.arange(-offset, len(e), self._width), 0)
            for row, values in zip(self._buckets, (squares, known), strict=True):
                row[first : first + len(cuts)] += np.add.reduceat(values, cuts, dtype=float).sum(axis=1)

    def _make_room(self, at: int) -> None:
        age = time.monotonic() - self._since
        dropped = BUCKETS // 8
        step, span = dropped * self._width, BUCKETS * self._width
        if age > self._seconds and step <= at - self.start < 2 * span:
            kept = self._buckets[:, dropped:]
            self.start += step
            self._since += age * dropped / BUCKETS
        else:
            kept = self._buckets[:, ::2] + self._buckets[:, 1::2]
            self._width *= 2
        self._buckets = np.pad(kept, ((0, 0), (0, BUCKETS - kept.shape[1])))

    def levels(self, points: int) -> NDArray[np.float64]:
        """The mean of e² in dB, at up to that many even steps. NaN where nothing is known."""
        used = -((self.start - self.end) // self._width)
        if not used:
            return np.empty(0)
        cuts = np.linspace(0, used, min(points, used), endpoint=False).astype(int)
        with np.errstate(all="ignore"):
            sums, counts = np.add.reduceat(self._buckets[:, :used], cuts, axis=1)
            levels = 10 * np.log10(sums / counts)
        # An error of exactly zero has no level in dB, so it is drawn with the lowest that does.
        finite = levels[np.isfinite(levels)]
        return np.clip(levels, finite.min(), finite.max()) if len(finite) else np.full(len(levels), np.nan)
