"""Least squares through `Filter.process`, beside the C loop for RLS."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from benchmarks import Row, Run, baseline
from benchmarks.linear import noise
from livetaps import Filter

FORGET, DELTA = 0.999, 0.01


@contextmanager
def beside_c(samples: int, taps: int, **spec: Any) -> Iterator[tuple[Run, Run]]:
    x, d = noise(samples)
    ours = partial(Filter(taps=taps, **spec).process, x, d)
    yield ours, baseline.loop("rls", x, d, taps, np.zeros(taps), FORGET, DELTA)


def row(algorithm: str, taps: int, goal: float | None, **spec: Any) -> Row:
    samples = max(1024, (1 << 21) // taps**2)
    runs = partial(beside_c, samples, taps, algorithm=algorithm, **spec)
    return Row(f"{algorithm} {taps} taps", "baseline.c rls", goal, samples, runs)


def rows() -> Iterator[Row]:
    for taps in (16, 23, 64, 100, 256):
        yield row("rls", taps, 2.0, forget=FORGET, delta=DELTA)
    yield row("kalman", 64, None)
    for taps in (32, 128):
        yield row("auto", taps, None)
