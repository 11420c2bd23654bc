"""How much of d a filter took away, over a whole recording."""

import math

import numpy as np

from livetaps_client.recordings.recording import Samples


class _Moments:
    """Each column's mean and squared deviations, merged block by block so that an offset costs no digits."""

    def __init__(self, columns: int) -> None:
        self.count = 0
        self.mean, self.deviations = np.zeros((2, columns))

    def add(self, block: Samples) -> None:
        share = len(block) / (self.count + len(block))
        mean = block.mean(axis=0, dtype=np.result_type(block, float))
        self.deviations += (
            np.square(abs(block - mean)).sum(axis=0) + abs(mean - self.mean) ** 2 * self.count * share
        )
        self.mean = self.mean + (mean - self.mean) * share
        self.count += len(block)


class Score:
    """Counts every sample, and measures those that have an error. A measure is None where it has no value."""

    def __init__(self, outputs: int) -> None:
        self.samples = self._judged = self._right = 0
        self._d, self._e = _Moments(outputs), _Moments(outputs)

    def add(self, d: Samples, e: Samples) -> None:
        self.samples += len(e)
        known = ~np.isnan(e).any(axis=1)
        if known.any():
            with np.errstate(all="ignore"):
                self._d.add(d if known.all() else d[known])
                self._e.add(e if known.all() else e[known])

    def add_answers(self, d: Samples, y: Samples, e: Samples, classes: int) -> None:
        """A classifier's, where d is 1 for the true class."""
        self.add(d, e)
        d, y, e = (each.reshape(-1, classes) for each in (d, y, e))
        known = ~np.isnan(e[:, 0])
        self._judged += int(known.sum())
        self._right += int((known & (y.argmax(1) == d.argmax(1))).sum())

    @property
    def accuracy(self) -> float | None:
        return self._right / self._judged if self._judged else None

    @property
    def mse(self) -> float | None:
        with np.errstate(all="ignore"):
            return _finite(np.mean(self._e.deviations / self._e.count + abs(self._e.mean) ** 2))

    @property
    def reduction_db(self) -> float | None:
        with np.errstate(all="ignore"):
            return _finite(10 * np.log10(self._d.deviations.sum() / self._e.deviations.sum()))


def _finite(value: np.floating) -> float | None:
    return float(value) if math.isfinite(value) else None
