"""Networks: streams beside C, and training beside scikit-learn."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from threadpoolctl import threadpool_limits

from benchmarks import Row, Run, baseline
from livetaps import Filter

SAMPLES = 8192
GOALS = {(16, 32): 2.0, (64, 128): 2.0, (5, 7): None, (10, 20): None, (24, 50): None, (100, 70): None}
TRAINED = ((8, 16, 1), (60, 12, 2), (20, 100, 1), (64, 128, 1), (100, 100, 100, 10))
TRAINING_SETS = {1: 128, 32: 2048, 200: 4000}  # samples, for each batch
EPOCHS = 4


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


@contextmanager
def beside_scikit_learn(widths: tuple[int, ...], activation: str, batch: int) -> Iterator[tuple[Run, Run]]:
    """Both shuffle, on one core. Only ours also standardises the samples."""
    inputs, *hidden, outputs = widths
    x = np.random.default_rng(0).standard_normal((TRAINING_SETS[batch], inputs))
    d = np.tanh(x[:, :outputs]).squeeze()
    keys = {"hidden": hidden, "activation": activation, "optimizer": "adam", "batch": batch}
    ours = Filter("mlp", taps=1, inputs=inputs, outputs=outputs, **keys)
    peer = MLPRegressor(
        hidden_layer_sizes=hidden, activation=activation, batch_size=batch, alpha=0, max_iter=EPOCHS
    )
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        yield partial(ours.fit, x, d, epochs=EPOCHS, shuffle=True), partial(peer.fit, x, d)


def rows() -> Iterator[Row]:
    for (taps, units), goal in GOALS.items():
        yield row(taps, [units], "", goal)
        yield row(taps, [units], "not normalised", goal, normalize=False)
    yield row(5, [7], "", None, outputs=3)
    yield row(16, [32, 16], "", None)
    yield row(16, [32], "leak", None, leak=1e-4)
    for taps, units in ((16, 32), (64, 128)):
        yield row(taps, [units], "batches of 32", None, batch=32)
    for widths, activation, batch in product(TRAINED, ("tanh", "relu"), TRAINING_SETS):
        name = f"mlp fit {'-'.join(map(str, widths))}, {activation}, adam, batches of {batch}"
        runs = partial(beside_scikit_learn, widths, activation, batch)
        yield Row(name, "MLPRegressor", 2.0, EPOCHS * TRAINING_SETS[batch], runs)
