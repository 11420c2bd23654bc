"""The samples that every candidate sees, and which of them count towards which score."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from livetaps.errors import Refused
from livetaps_client.recordings.recording import Samples

LEARNING, VALIDATION, TEST, UNSCORED = range(4)
LEAST_SAMPLES = 40
USUAL_SAMPLES, USUAL_VALUES = 1 << 20, 1 << 23


def first_samples(
    blocks: Iterable[tuple[Samples, Samples]], most: int | None
) -> tuple[Samples, Samples, bool]:
    """x and d from the start of a recording, and whether it holds more."""
    kept, count = [], 0
    for x, d in blocks:
        most = most or min(USUAL_SAMPLES, USUAL_VALUES // (x.shape[1] + d.shape[1]))
        kept.append((x[: most - count], d[: most - count]))
        count += len(d)
        if count > most:
            break
    x, d = map(np.concatenate, zip(*kept, strict=True))
    return x, d, count > len(d)


@dataclass(frozen=True)
class Use:
    """How the filter is going to be used, and so how it is scored."""

    settled: bool = False  # for so long that its start does not matter
    frozen: bool = False  # trained on the first stretch, after which it stops adapting
    epochs: int | None = None  # of that training


@dataclass(frozen=True)
class Excerpt:
    """Three stretches, in order of time. Candidates are chosen on the second, and reported on the third."""

    x: Samples
    d: Samples
    classes: int | None
    use: Use
    bounds: tuple[int, int, int, int]
    stretch: Samples  # of each sample. One that lacks x or d is UNSCORED, for all candidates alike
    counts: list[int]  # of each stretch's scored samples
    variances: list[float]  # of what y should be, in each stretch

    @classmethod
    def of(cls, x: Samples, d: Samples, classes: int | None, use: Use) -> "Excerpt":
        known = np.flatnonzero(np.isfinite(x).all(axis=1) & np.isfinite(d).all(axis=1))
        if len(known) < LEAST_SAMPLES:
            raise Refused(
                f"tuning needs at least {LEAST_SAMPLES} samples with nothing missing, "
                f"but has {len(known)} of {len(d):,}"
            )
        parts = np.split(known, [len(known) // (2 if use.frozen else 5), len(known) * 3 // 4])
        stretch = np.full(len(d), UNSCORED, np.uint8)
        for number, rows in enumerate(parts):
            stretch[rows] = number
        with np.errstate(all="ignore"):
            whole, *each = (float(wanted(d[rows], classes).var(axis=0).mean()) for rows in (known, *parts))
        if not (0 < whole < math.inf and (d[known] != d[known[0]]).any()):
            raise Refused(
                "d is constant, or beyond the range that can be squared, so there is nothing to tune"
            )
        bounds = 0, int(parts[VALIDATION][0]), int(parts[TEST][0]), len(d)
        variances = [variance or whole for variance in each]
        return cls(x, d, classes, use, bounds, stretch, [len(rows) for rows in parts], variances)

    @property
    def updates(self) -> int:
        """About how many a filter makes before the test."""
        return self.bounds[VALIDATION] * (self.use.epochs or 1) if self.use.frozen else self.bounds[TEST]

    def seen(self) -> tuple[Samples, Samples]:
        """The complete samples before the test, which are all that a search may look at."""
        rows = self.stretch < TEST
        return self.x[rows], self.d[rows]


def wanted(d: Samples, classes: int | None) -> Samples:
    """What y should be: d itself, or a probability of 1 for the class that d names."""
    return np.equal.outer(d, np.arange(classes)).reshape(len(d), -1) if classes else d
