"""One candidate on one excerpt. A trial and its outcome are plain data, so that they can travel."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from livetaps import Filter
from livetaps.errors import Diverged
from livetaps.spec import Spec
from livetaps_client.recordings.playback import Blocks, play
from livetaps_client.tuning.excerpt import LEARNING, TEST, UNSCORED, VALIDATION, Excerpt, wanted

_BLOCK_VALUES = 1 << 14
_LEAST_LEFT = 1e-15  # beyond 150 dB only rounding differs, which should not decide anything


@dataclass(frozen=True)
class Trial:
    spec: Spec


@dataclass(frozen=True)
class Scores:
    """In dB: d's variance over the mean squared error."""

    validation_db: float
    from_start_db: float  # over all that comes before the test, so that a slow start shows
    test_db: float
    test_mse: float
    test_accuracy: float | None


class Abandoned(Exception):
    """The trial was called off before its end."""


def compile_kernels(trials: Iterable[Trial]) -> None:
    for trial in trials:
        Filter(**trial.spec)


def evaluate(excerpt: Excerpt, trial: Trial, called_off: Callable[[], bool] = lambda: False) -> Scores | None:
    """None if the filter diverges. Each y is made before its d is learned from."""
    candidate = Filter(**trial.spec)
    candidate.on_event = lambda *event: None
    squares, hits, at = np.zeros(UNSCORED + 1), 0.0, 0
    try:
        for d, y, _ in play(candidate, _blocks(excerpt, candidate)):
            if called_off():
                raise Abandoned
            if candidate.stats["divergences"]:
                return None
            # Not e: after a gap in x it is NaN for as long as the taps are, which would favour long filters.
            stretch, at = excerpt.stretch[at : at + len(d)], at + len(d)
            with np.errstate(all="ignore"):
                errors = np.square(abs(wanted(d, excerpt.classes) - y)).mean(axis=1)
            squares += np.bincount(stretch, errors, len(squares))
            if excerpt.classes:
                right = y.reshape(*d.shape, -1).argmax(axis=-1) == d
                hits += right[stretch == TEST].mean(axis=1).sum()
    except Diverged:
        return None
    return (
        _scores(excerpt, squares[:UNSCORED].tolist(), hits) if np.isfinite(squares[:UNSCORED]).all() else None
    )


def _blocks(excerpt: Excerpt, candidate: Filter) -> Blocks:
    size = max(_BLOCK_VALUES // excerpt.d.shape[1], 1)
    _, learned, _, end = excerpt.bounds
    for start, stop in ((0, learned), (learned, end)):
        if start and excerpt.frozen:
            candidate.set(frozen=True)
        for at in range(start, stop, size):
            rows = slice(at, min(at + size, stop))
            yield excerpt.x[rows], excerpt.d[rows]


def _scores(excerpt: Excerpt, squares: list[float], hits: float) -> Scores:
    def decibels(*stretches: int) -> float:
        spread = sum(excerpt.variances[each] * excerpt.counts[each] for each in stretches)
        return -10 * math.log10(max(sum(squares[each] for each in stretches) / spread, _LEAST_LEFT))

    tested = excerpt.counts[TEST]
    accuracy = float(hits / tested) if excerpt.classes else None
    return Scores(
        decibels(VALIDATION), decibels(LEARNING, VALIDATION), decibels(TEST), squares[TEST] / tested, accuracy
    )
