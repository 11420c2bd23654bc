"""Further terms in the regressor, filtered-x and the equalisers."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import adafilt
import numpy as np
import padasip

from benchmarks import Row, Run
from benchmarks.linear import noise
from livetaps import Filter

SAMPLES = 4096
TERMS = {
    "3 tones": {"tones": [50], "harmonics": 3, "rate": 1000},
    "32 taps and a notch": {"taps": 32, "tones": [50], "rate": 1000},
    "16 taps, feedback 16": {"taps": 16, "feedback": 16},
    "16 taps, polynomial 5": {"taps": 16, "polynomial": 5},
    "10 taps, volterra 3": {"taps": 10, "volterra": 3},
}


@contextmanager
def beside_padasip(algorithm: str, **spec: Any) -> Iterator[tuple[Run, Run]]:
    """padasip runs NLMS over as many weights, and is handed its regressors ready made."""
    x, d = noise(SAMPLES)
    ours = Filter(algorithm, **spec)
    regressors, theirs = noise(SAMPLES, ours.weights.size)[0], padasip.filters.FilterNLMS(ours.weights.size)
    given = {"x": x if ours.spec["taps"] else None, "d": None if "constellation" in spec else d}
    yield partial(ours.process, **given), partial(theirs.run, d, regressors)


@contextmanager
def beside_adafilt(taps: int, path: int) -> Iterator[tuple[Run, Run]]:
    x, d = noise(SAMPLES // 8)
    secondary = np.random.default_rng(1).standard_normal(path) * 0.9 ** np.arange(path)
    ours, theirs = Filter("fxlms", taps=taps, secondary=secondary), adafilt.LMSFilter(taps)
    yield partial(ours.process, x, d), partial(theirs, x, d, secondary, secondary)


def rows() -> Iterator[Row]:
    for name, spec in TERMS.items():
        yield Row(f"nlms {name}", "padasip", 2.0, SAMPLES, partial(beside_padasip, "nlms", **spec))
    for taps, path in ((32, 16), (256, 128)):
        runs = partial(beside_adafilt, taps, path)
        yield Row(f"fxlms {taps} taps, path of {path}", "adafilt", 2.0, SAMPLES // 8, runs)
    for algorithm in ("cma", "mma", "dd"):
        runs = partial(beside_padasip, algorithm, taps=31, constellation="16qam", dtype="complex128")
        yield Row(f"{algorithm} 31 taps, 16qam", "padasip", 2.0, SAMPLES, runs)
