"""Networks through `Filter.process`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from benchmarks import Row, Run, baseline
from livetaps import Filter

SAMPLES = 8192
GOALS = {(16, 32): 2.0, (64, 128): 2.0, (5, 7): None, (10, 20): None, (24, 50): None, (100, 70): None}


@contextmanager
def beside_c(taps: int, hidden: list[int], outputs: int, **spec: Any) -> Iterator[tuple[Run, Run]]:
    """C has one hidden layer, one output and no batch. For other shapes it gets about as many weights."""
    random = np.random.default_rng(0)
    x = random.standard_normal(SAMPLES)
    d = np.tanh(x)
    ours = Filter("mlp", taps=taps, hidden=hidden, outputs=outputs, **spec)
    units = round((ours.weights.size - 1) / (taps + 2))
    weights = 0.1 * random.standard_normal((taps + 2) * units + 1)
    all_d = np.tile(d[:, None], outputs).squeeze()
    yield partial(ours.process, x, all_d), baseline.loop("mlp", x, d, taps, weights, 0.01, units)


def row(taps: int, hidden: list[int], note: str, goal: float | None, outputs: int = 1, **spec: Any) -> Row:
    name = f"mlp {'-'.join(map(str, (taps, *hidden, outputs)))}{note and ', '}{note}"
    return Row(name, "baseline.c", goal, SAMPLES, partial(beside_c, taps, hidden, outputs, **spec))


def rows() -> Iterator[Row]:
    for (taps, units), goal in GOALS.items():
        yield row(taps, [units], "", goal)
        yield row(taps, [units], "not normalised", goal, normalize=False)
    yield row(5, [7], "", None, outputs=3)
    yield row(16, [32, 16], "", None)
    yield row(16, [32], "leak", None, leak=1e-4)
    for taps, units in ((16, 32), (64, 128)):
        yield row(taps, [units], "batches of 32", None, batch=32)
