"""How much of d a filter took away, over a whole recording."""

import math

import numpy as np

from livetaps_client.recordings.recording import Samples

_LEAST_SHARE = 1e-3  # of the energy: deviations below that would lose digits if found by subtraction


class _Moments:
    """Each column's mean and squared deviations, merged block by block so that an offset costs no digits."""

    def __init__(self, columns: int) -> None:
        self.count = 0
        self.mean, self.deviations = np.zeros((2, columns))

    def add(self, count: int, mean: Samples, deviations: Samples) -> None:
        share = count / (self.count + count)
        self.deviations += deviations + abs(mean - self.mean) ** 2 * self.count * share
        self.mean = self.mean + (mean - self.mean) * share
        self.count += count


def _energy(block: Samples) -> Samples:
    energy: Samples = np.einsum("ij,ij->j", block.conj(), block).real
    return energy


def _measured(block: Samples) -> tuple[int, Samples, Samples]:
    """What `_Moments.add` takes."""
    block = block.astype(np.result_type(block, float), copy=False)
    mean, energy = np.einsum("ij->j", block) / len(block), _energy(block)
    deviations = energy - len(block) * abs(mean) ** 2
    if (deviations < energy * _LEAST_SHARE).any():
        deviations = _energy(block - mean)
    return len(block), mean, deviations


class Score:
    """Counts every sample, and measures those that have an error. A measure is None where it has no value."""

    def __init__(self, outputs: int) -> None:
        self.samples = self._judged = self._right = 0
        self._d, self._e = _Moments(outputs), _Moments(outputs)

    def add(self, d: Samples, e: Samples) -> None:
        self.samples += len(e)
        with np.errstate(all="ignore"):
            of_e = _measured(e)
            if np.isnan(of_e[1]).any():  # so a block with nothing missing is never searched
                known = ~np.isnan(e).any(axis=1)
                if not known.any():
                    return
                d, of_e = d[known], _measured(e[known])
            self._d.add(*_measured(d))
            self._e.add(*of_e)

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
