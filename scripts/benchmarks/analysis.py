"""`analyze`, as far as the Wiener solution."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import solve_toeplitz
from scipy.signal import correlate

from benchmarks import Row, Run
from benchmarks.linear import noise
from livetaps import analyze


@contextmanager
def beside_lstsq(taps: int, samples: int) -> Iterator[tuple[Run, Run]]:
    x, d = noise(samples)
    regressors = sliding_window_view(x, taps)[:, ::-1]
    yield lambda: analyze(x, d, taps=taps).wiener, partial(np.linalg.lstsq, regressors, d[taps - 1 :])


@contextmanager
def beside_levinson(taps: int, samples: int, missing: float) -> Iterator[tuple[Run, Run]]:
    """The regressors would not fit in memory. Levinson's recursion is a floor: it takes R as Toeplitz."""
    x, d = noise(samples)
    gapped = np.where(np.random.default_rng(0).random(samples) < missing, np.nan, d)

    def levinson() -> object:
        return solve_toeplitz(*(correlate(signal, x)[samples - 1 :][:taps] for signal in (x, d)))

    yield lambda: analyze(x, gapped, taps=taps).wiener, levinson


def rows() -> Iterator[Row]:
    for taps, samples in ((32, 100_000), (300, 20_000)):
        yield Row(f"analyze {taps} taps", "numpy lstsq", 2.0, samples, partial(beside_lstsq, taps, samples))
    for name, missing in (("", 0.0), (", 0.1% missing", 0.001)):
        runs = partial(beside_levinson, 4096, 10**6, missing)
        yield Row(f"analyze 4096 taps{name}", "scipy Levinson, inexact", None, 10**6, runs)
