"""One candidate on one excerpt. Its spec and its scores are plain data, so that they can travel."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from livetaps import Filter
from livetaps.errors import Diverged
from livetaps.samples import Shapes
from livetaps.spec import Spec
from livetaps_client.recordings.playback import play, shaped
from livetaps_client.recordings.recording import Samples
from livetaps_client.recordings.signals import Blocks
from livetaps_client.tuning.excerpt import LEARNING, TEST, UNSCORED, VALIDATION, Excerpt, wanted

_BLOCK_VALUES = 1 << 14
_LEAST_LEFT = 1e-15  # beyond 150 dB only rounding differs, which should not decide anything


@dataclass(frozen=True)
class Scores:
    """In dB: d's variance over the mean squared error."""

    validation_db: float
    from_start_db: float | None  # over all before the test, so that a slow start shows; None if frozen
    test_db: float
    test_mse: float
    test_accuracy: float | None


class Abandoned(Exception):
    """The trial was called off before its end."""


def evaluate(excerpt: Excerpt, spec: Spec, called_off: Callable[[], bool] = lambda: False) -> Scores | None:
    """None if the filter diverges. Each y is made before its d is learned from."""
    candidate, tally = Filter(**spec), _Tally(excerpt, spec)
    candidate.on_event = lambda *event: None

    def carry_on(*progress: object) -> None:
        if called_off():
            raise Abandoned

    try:
        if excerpt.use.epochs:
            _train(excerpt, candidate, carry_on)
        for d, y, _ in play(candidate, _blocks(excerpt, candidate)):
            carry_on()
            if candidate.stats["divergences"]:
                return None
            tally.add(d, y)
    except Diverged:
        return None
    return tally.scores()


def _train(excerpt: Excerpt, candidate: Filter, on_epoch: Callable[..., None]) -> None:
    rows = slice(excerpt.bounds[VALIDATION])
    x, d = shaped(Shapes(candidate.spec), excerpt.x[rows], excerpt.d[rows])
    candidate.fit(x, d, epochs=excerpt.use.epochs, on_epoch=on_epoch)
    candidate.set(frozen=True)


def _blocks(excerpt: Excerpt, candidate: Filter) -> Blocks:
    size = max(_BLOCK_VALUES // excerpt.d.shape[1], 1)
    _, learned, _, end = excerpt.bounds
    for start, stop in ((0, learned), (learned, end)):
        if start and excerpt.use.frozen:
            candidate.set(frozen=True)
        for at in range(start, stop, size):
            rows = slice(at, min(at + size, stop))
            yield excerpt.x[rows], excerpt.d[rows]


class _Tally:
    """The errors in each stretch.

    They are d − y and not e, which after a gap in x is NaN for as long as the taps are. So a longer filter
    cannot escape the hard samples.
    """

    def __init__(self, excerpt: Excerpt, spec: Spec) -> None:
        self._excerpt, self._at, self._hits = excerpt, 0, 0.0
        self._squares = np.zeros(UNSCORED + 1)
        self._sums = np.zeros((UNSCORED + 1, excerpt.d.shape[1]), complex)
        self._passes_offset = not (spec["taps"] or spec["bias"])  # as tones alone are meant to

    @np.errstate(all="ignore")
    def add(self, d: Samples, y: Samples) -> None:
        classes, stretch = self._excerpt.classes, self._excerpt.stretch[self._at :][: len(d)]
        self._at += len(d)
        errors = wanted(d, classes) - y
        self._squares += np.bincount(stretch, np.square(abs(errors)).mean(axis=1), UNSCORED + 1)
        if self._passes_offset:
            np.add.at(self._sums, stretch, errors.astype(complex))
        if classes:
            right = y.reshape(*d.shape, -1).argmax(axis=-1) == d
            self._hits += float(right[stretch == TEST].mean(axis=1).sum())

    @np.errstate(all="ignore")
    def scores(self) -> Scores | None:
        counts, variances = self._excerpt.counts, self._excerpt.variances
        offsets = np.square(abs(self._sums[:UNSCORED])).mean(axis=1) / counts
        squares = (self._squares[:UNSCORED] - offsets).tolist()
        if not math.isfinite(sum(squares)):
            return None

        def decibels(*stretches: int) -> float:
            spread = sum(variances[each] * counts[each] for each in stretches)
            return -10 * math.log10(max(sum(squares[each] for each in stretches) / spread, _LEAST_LEFT))

        return Scores(
            validation_db=decibels(VALIDATION),
            from_start_db=None if self._excerpt.use.frozen else decibels(LEARNING, VALIDATION),
            test_db=decibels(TEST),
            test_mse=squares[TEST] / counts[TEST],
            test_accuracy=self._hits / counts[TEST] if self._excerpt.classes else None,
        )
