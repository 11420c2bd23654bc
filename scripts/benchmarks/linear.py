"""Linear filters through `Filter.process`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import padasip

from benchmarks import Row, Run, baseline
from livetaps import Filter

GOALS = {
    3: 1.0,
    8: 1.0,
    16: 1.0,
    32: 1.5,
    100: 2.0,
    128: 2.0,
    200: 2.0,
    512: 3.0,
    1000: 3.0,
    2048: 4.0,
    8192: 4.0,
}
OPTIONS = {
    "inverse schedule": {"mu": {"schedule": "inverse", "start": 0.5, "end": 0.02, "scale": 1000}},
    "cosine schedule": {"mu": {"schedule": "cosine", "start": 0.5, "scale": 1000, "repeat": True}},
    "bias": {"bias": True},
    "leak": {"leak": 1e-4},
}
CALLS = 256


def noise(samples: int, inputs: int = 1) -> tuple[Any, Any]:
    random = np.random.default_rng(0)
    return random.standard_normal((samples, inputs)).squeeze(), random.standard_normal(samples)


@contextmanager
def beside_c(samples: int, block: int, taps: int, inputs: int, **spec: Any) -> Iterator[tuple[Run, Run]]:
    """C runs its bare loop over as many weights, with the same calls from Python."""
    x, d = (values.astype(spec.get("dtype", float)) for values in noise(samples, inputs))
    width, spans = taps * inputs, [slice(at, at + block) for at in range(0, samples, block)]
    process, blocks = Filter("nlms", taps=taps, inputs=inputs, **spec).process, [(x[s], d[s]) for s in spans]
    weights = np.zeros(width, x.dtype)
    loops = [baseline.loop("nlms", x.ravel()[s], d[s], width, weights, 0.5, 1e-6) for s in spans]
    yield lambda: [process(*pair) for pair in blocks], lambda: [loop() for loop in loops]


@contextmanager
def beside_padasip(taps: int) -> Iterator[tuple[Run, Run]]:
    """padasip is handed its regressors ready made."""
    x, d = noise(CALLS + taps - 1)
    regressors = np.lib.stride_tricks.sliding_window_view(x, taps)[:, ::-1].copy()
    ours, theirs = Filter("nlms", taps=taps), padasip.filters.FilterNLMS(taps, mu=0.5, w="zeros")
    xs, ds, us = x[-CALLS:].tolist(), d[-CALLS:].tolist(), list(regressors)
    yield lambda: list(map(ours.process, xs, ds)), lambda: list(map(theirs.adapt, ds, us))


def row(taps: int, note: str, goal: float | None, block: int = 0, inputs: int = 1, **spec: Any) -> Row:
    samples = CALLS * block if block else 1 << 16 if taps * inputs <= 512 else 1 << 14
    runs = partial(beside_c, samples, block or samples, taps, inputs, **spec)
    return Row(f"nlms {taps} taps{note and ', '}{note}", "baseline.c", goal, samples, runs)


def rows() -> Iterator[Row]:
    for taps, goal in GOALS.items():
        yield row(taps, "", goal)
    for taps in (128, 129, 144, 200, 512, 2048):
        yield row(taps, "float32", 2.0, dtype="float32")
    for taps in (128, 2048):
        for note, spec in OPTIONS.items():
            yield row(taps, note, GOALS[taps], **spec)
    for taps, inputs in ((1, 64), (32, 4), (256, 8)):
        yield row(taps, f"{inputs} inputs", None, inputs=inputs)
    for taps in (32, 512):
        for block in (7, 64, 160):
            yield row(taps, f"blocks of {block}", None, block)
    for taps in (32, 512):
        runs = partial(beside_padasip, taps)
        yield Row(f"nlms {taps} taps, one sample a call", "padasip", 2.0, CALLS, runs, "call")
