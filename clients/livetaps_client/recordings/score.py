"""How much of d a filter took away, over a whole recording."""

import math

import numpy as np

from livetaps_client.recordings.recording import Samples

_LEAST_SHARE = 1e-3  # of the energy: deviations below that would lose digits if found by subtraction
_LONG_ROW = 1024  # values


def _column_sums(block: Samples) -> Samples:
    """NumPy sums short rows slowly, so they are first joined into long ones."""
    columns, together = block.shape[1], max(_LONG_ROW // block.shape[1], 1)
    whole = len(block) - len(block) % together
    folded = block[:whole].reshape(-1, together * columns).sum(0).reshape(-1, columns)
    sums: Samples = folded.sum(0) + block[whole:].sum(0)
    return sums


def _energy(block: Samples) -> float:
    """Not by BLAS, whose threads would spin beside the reader's."""
    parts = block.ravel().view(float)
    return float(np.einsum("i,i", parts, parts))


class _Moments:
    """The columns' means and squared deviations, merged block by block so that an offset costs no digits."""

    def __init__(self, columns: int) -> None:
        self.counts, self.means = np.zeros((2, columns))
        self.energy = self.deviations = 0.0  # of all the columns

    def add(self, block: Samples, known: Samples | None, counts: Samples) -> None:
        """`counts` has the number that are `known` in each column, and None stands for all."""
        block = np.ascontiguousarray(block, np.result_type(block, float))
        block = block if known is None else np.where(known, block, 0)
        means, energy = _column_sums(block) / np.maximum(counts, 1), _energy(block)
        deviations = energy - (counts * abs(means) ** 2).sum()
        if deviations < energy * _LEAST_SHARE:
            deviations = _energy((block - means) * (1 if known is None else known))
        shares = counts / np.maximum(self.counts + counts, 1)
        self.deviations += deviations + (abs(means - self.means) ** 2 * self.counts * shares).sum()
        self.means = self.means + (means - self.means) * shares
        self.counts, self.energy = self.counts + counts, self.energy + energy


class Score:
    """Counts every sample, and measures each value that has an error. A measure with no value is None."""

    def __init__(self, outputs: int) -> None:
        self.samples = self._judged = self._right = 0
        self._d, self._e = _Moments(outputs), _Moments(outputs)

    def add(self, d: Samples, e: Samples) -> None:
        self.samples += len(e)
        missing = np.isnan(e)
        known, counts = None, np.full(e.shape[1], len(e))
        if missing.any():
            known, counts = ~missing, counts - _column_sums(missing)
        with np.errstate(all="ignore"):
            self._d.add(d, known, counts)
            self._e.add(e, known, counts)

    def add_answers(self, d: Samples, y: Samples, e: Samples, classes: int) -> None:
        """A classifier's, where d is the true class's number."""
        self.add(np.rint(y + e), e)
        known = ~np.isnan(e.reshape(-1, classes)[:, 0])
        self._judged += int(known.sum())
        self._right += int((known & (y.reshape(-1, classes).argmax(1) == d.ravel())).sum())

    @property
    def accuracy(self) -> float | None:
        return self._right / self._judged if self._judged else None

    @property
    def mse(self) -> float | None:
        with np.errstate(all="ignore"):
            return _finite(self._e.energy / self._e.counts.sum())

    @property
    def reduction_db(self) -> float | None:
        with np.errstate(all="ignore"):
            return _finite(10 * np.log10(np.divide(self._d.deviations, self._e.deviations)))


def _finite(value: np.floating) -> float | None:
    return float(value) if math.isfinite(value) else None
