"""The exact mean and covariance of signals at many lags, over chosen samples, without forming the regressors.

With m[n] 1 for a chosen sample and 0 otherwise, G[i, j] = Σ m[n] conj(a[n − i]) b[n − j] obeys

    G[i + 1, j + 1] = G[i, j] + Σ (m[n + 1] − m[n]) conj(a[n − i]) b[n − j].

So G follows from its first row, a correlation, and from the regressors at the edges of each run of samples.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft
from scipy.linalg import get_blas_funcs

from livetaps.analysis.signals import moving_sum
from livetaps.samples import Array

_FEW_LAGS = 12  # up to here, products are quicker than transforms
_BATCH_VALUES = 1 << 20  # of the regressors that are multiplied out at once


def _correlate(a: Array, b: Array, lags: int) -> Array:
    """[p, q, j] is Σ conj(a[n, p]) b[n − j, q], where b begins `lags` rows before a."""
    count = len(a)
    if lags <= _FEW_LAGS:
        left = a.conj().T
        return np.stack([left @ b[lags - j :][:count] for j in range(lags)], -1)
    size = fft.next_fast_len(lags + min(max(3 * lags, 256), count), real=True)
    hop = size - lags
    padding = ((0, 0), (0, -count % hop))
    forward, back = (fft.fft, fft.ifft) if np.iscomplexobj(a) else (fft.rfft, fft.irfft)
    of_a = forward(np.pad(a.T, padding).reshape(a.shape[1], -1, hop), size)
    of_b = forward(sliding_window_view(np.pad(b.T, padding), size, 1)[:, ::hop])
    spectra = np.einsum("psf,qsf->pqf", of_a.conj(), of_b, optimize=of_b.shape[0] > 2)
    return np.asarray(back(spectra, size)[..., lags:0:-1])


def _lone(chosen: Array) -> Array:
    """Those with no chosen neighbour."""
    padded = np.pad(chosen, 1)
    return np.asarray(chosen & ~padded[:-2] & ~padded[2:])


class _OuterSum:
    """The upper triangle of Σ ± conj(u) uᵀ. Rows wait until they are worth a pass over the matrix."""

    def __init__(self, size: int, dtype: np.dtype[np.generic]) -> None:
        self._total = np.zeros((size, size), dtype)
        self._update = get_blas_funcs("herk" if dtype.kind == "c" else "syrk", dtype=dtype)
        self._waiting: dict[int, list[Array]] = {1: [], -1: []}

    def add(self, sign: int, rows: Array) -> None:
        self._waiting[sign].append(rows)
        if sum(map(len, self._waiting[sign])) >= 128:
            self._settle(sign)

    def total(self) -> Array:
        for sign in self._waiting:
            self._settle(sign)
        return self._total

    def _settle(self, sign: int) -> None:
        if self._waiting[sign]:
            rows = np.concatenate(self._waiting[sign])
            self._update(sign, rows.T, beta=1, c=self._total.T, lower=True, overwrite_c=True)
            self._waiting[sign].clear()


class Moments:
    """`layout` gives each group's columns and lags. Results count each column's lags in turn."""

    def __init__(self, layout: list[tuple[int, int]], dtype: np.dtype[np.generic]) -> None:
        self._layout = [*layout, (1, 1)]  # a constant, whose products are the sums
        self._widths = np.repeat([lags for _, lags in self._layout], [each for each, _ in self._layout])
        self._heads = np.cumsum(self._widths) - self._widths
        self._size = size = int(self._widths.sum())
        self._first_rows = np.zeros((len(self._heads), size), dtype)
        self._edges, self._singles = _OuterSum(size, dtype), _OuterSum(size, dtype)
        self._origins: list[Array] = []
        self.count = 0

    def add(self, groups: list[Array], chosen: Array) -> None:
        """Each group starts as many rows early as it has lags. NaN may stand where no chosen sample looks."""
        if not chosen.any():
            return
        self.count += int(chosen.sum())
        groups = [*self._centred(groups, chosen), np.ones((len(chosen) + 1, 1))]
        if self._widths.max() > 1:
            # A lone gap or a lone sample has two edges, so it costs half as much to take it by itself.
            gaps = _lone(~chosen)
            samples = _lone(chosen | gaps)
            chosen = (chosen | gaps) & ~samples
            change = np.diff(chosen.astype(np.int8), prepend=0, append=0)
            for total, sign, places in (
                (self._singles, -1, np.flatnonzero(gaps)),
                (self._singles, 1, np.flatnonzero(samples)),
                (self._edges, 1, np.flatnonzero(change > 0) - 1),
                (self._edges, -1, np.flatnonzero(change < 0) - 1),
            ):
                batch = _BATCH_VALUES // self._size
                for start in range(0, len(places), batch):
                    total.add(sign, self._regressors(groups, places[start : start + batch]))
        newest = np.hstack([group[-len(chosen) :] for group in groups]) * chosen[:, None]
        self._first_rows += np.hstack(
            [
                _correlate(newest, group.astype(newest.dtype, copy=False), lags).reshape(len(self._heads), -1)
                for group, (columns, lags) in zip(groups, self._layout, strict=True)
                if columns
            ]
        )

    def _centred(self, groups: list[Array], chosen: Array) -> list[Array]:
        """Less the first frame's mean, so that a large offset costs the covariance no digits."""
        if not self._origins:
            seen = (group[-len(chosen) :][chosen] for group in groups)
            self._origins = [rows[0] + (rows - rows[0]).mean(0) for rows in seen]  # exact for a constant
        centred = [group - origin for group, origin in zip(groups, self._origins, strict=True)]
        for group in centred:  # what no chosen sample looks at would only add to the rounding errors
            lags = len(group) - len(chosen)
            group[moving_sum(np.pad(chosen, (lags + 1, lags - 1)), lags) == 0] = 0
        return centred

    def _regressors(self, groups: list[Array], places: Array) -> Array:
        windows = (
            sliding_window_view(group, lags, 0)[places + 1, :, ::-1]
            for group, (_, lags) in zip(groups, self._layout, strict=True)
        )
        return np.hstack([window.reshape(len(places), -1) for window in windows])

    def mean_and_covariance(self) -> tuple[Array, Array]:
        heads, edges = self._heads, self._edges.total()
        sums = np.zeros_like(edges)
        sums[heads] = self._first_rows
        for head, width in zip(heads, self._widths, strict=True):
            for row in range(head + 1, head + width):
                np.add(sums[row - 1, row - 1 : -1], edges[row - 1, row - 1 : -1], out=sums[row, row:])
                sums[row, heads] = self._first_rows[:, row].conj()
        sums += self._singles.total()
        sums /= self.count
        mean, covariance = sums[:-1, -1].conj(), sums[:-1, :-1]
        for row in range(len(mean)):
            covariance[row, row:] -= mean[row].conjugate() * mean[row:]
            covariance[row:, row] = covariance[row, row:].conj()
        np.fill_diagonal(covariance, covariance.diagonal().real)
        return mean + np.repeat(np.concatenate(self._origins), self._widths[:-1]), covariance

    def of_signal(self, values: Array) -> Array:
        """In place of each value, the largest among the lags of its signal."""
        return np.repeat(np.maximum.reduceat(values, self._heads[:-1]), self._widths[:-1])
