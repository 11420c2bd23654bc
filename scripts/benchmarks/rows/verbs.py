"""What else is called in the user's own process: `fit`, `learn` and `analyze`."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import product
from random import Random

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks import Lineup, Row, Run, Timed, duel
from benchmarks.jobs import Job, job
from benchmarks.peers import PEERS
from livetaps import Filter, analyze

EPOCHS = 4
TRAINED = ((8, [16], 1), (60, [12], 2), (64, [128], 1), (100, [100, 100], 10))  # inputs, hidden, outputs
LATE_TAPS, LATE_SAMPLES, LATE_EVERY = 32, 10_000, 100


def training(job: Job, stack: ExitStack) -> Lineup:
    """All shuffle, on one core. Only ours also standardises the samples."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPRegressor
    from threadpoolctl import threadpool_limits

    stack.enter_context(threadpool_limits(1))
    stack.enter_context(warnings.catch_warnings(action="ignore", category=ConvergenceWarning))
    spec, (x, d), random = job.spec, job.signals(), np.random.default_rng(0)
    (loop,) = PEERS["baseline.c"].filters(job)
    keys = {"hidden_layer_sizes": spec["hidden"], "activation": spec["activation"][0]}
    regressor = MLPRegressor(**keys, batch_size=spec["batch"], alpha=0, max_iter=EPOCHS)
    few = 16 * spec["batch"]

    def in_c() -> None:
        for order in (random.permutation(len(x)) for _ in range(EPOCHS)):
            loop.process(len(x), x[order], d[order])

    ours = Timed(partial(Filter(**job.given).fit, x, d, epochs=EPOCHS, shuffle=True), EPOCHS * len(x))
    theirs = Timed(partial(regressor.fit, x[:few], d[:few]), EPOCHS * min(few, len(x)))
    return Lineup(ours, {"baseline.c": Timed(in_c, ours.units), "MLPRegressor": theirs})


def signals(samples: int, missing: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    return job("nlms", 2, block=samples, missing=missing).blocks()[0]


def late(_: ExitStack, at_once: bool) -> tuple[Run, Run]:
    """Each predicts every sample, and then learns from one in `LATE_EVERY`."""
    (x, d), measured = signals(LATE_SAMPLES), range(0, LATE_SAMPLES, LATE_EVERY)
    ours, w, line = Filter("nlms", taps=LATE_TAPS), np.zeros(LATE_TAPS), np.pad(x, (LATE_TAPS - 1, 0))

    def run_ours() -> None:
        start = ours.count
        ours.process(x)
        if at_once:
            ours.learn(d[::LATE_EVERY], at=range(start, start + LATE_SAMPLES, LATE_EVERY))
        else:
            for i in measured:
                ours.learn(d[i], at=start + i)

    def in_numpy() -> None:
        np.correlate(line, w)
        for i in measured:
            u = line[i : i + LATE_TAPS]
            w[:] += 0.5 * (d[i] - w @ u) / (0.1 + u @ u) * u

    return run_ours, in_numpy


def beside_lstsq(_: ExitStack, taps: int, samples: int) -> tuple[Run, Run]:
    x, d = signals(samples)
    regressors = sliding_window_view(x, taps)[:, ::-1]
    return lambda: analyze(x, d, taps=taps).wiener, partial(np.linalg.lstsq, regressors, d[taps - 1 :])


def beside_levinson(_: ExitStack, taps: int, samples: int, missing: float) -> tuple[Run, Run]:
    """The regressors would not fit in memory. Levinson's recursion is a floor: it takes R as Toeplitz."""
    from scipy.linalg import solve_toeplitz
    from scipy.signal import correlate

    (x, d), gapped = signals(samples), signals(samples, missing)[1]

    def levinson() -> object:
        return solve_toeplitz(*(correlate(signal, x)[samples - 1 :][:taps] for signal in (x, d)))

    return lambda: analyze(x, gapped, taps=taps).wiener, levinson


def rows(random: Random) -> Iterator[Row]:
    for (inputs, hidden, outputs), batch in product(TRAINED, (1, 32, 200)):
        keys = {"activation": "relu" if batch == 32 else "tanh", "optimizer": "adam", "batch": batch}
        each = job("mlp", 1, inputs=inputs, hidden=hidden, outputs=outputs, **keys)
        line_up = partial(training, replace(each, block=512 if batch == 1 else 4000, work=1))
        yield Row(f"Filter: fit, {each.name}", line_up, multiply_adds=each.multiply_adds)
    for how, at_once in (("one by one", False), ("together", True)):
        yield duel(f"Filter: learn, late d {how}", "NumPy", 2.0, LATE_SAMPLES, late, at_once)
    for taps, samples in ((32, 100_000), (300, 20_000)):
        yield duel(f"analyze: {taps} taps", "NumPy's lstsq", 2.0, samples, beside_lstsq, taps, samples)
    for note, missing in (("", 0.0), (", 0.1% missing", 0.001)):
        name = f"analyze: 4,096 taps{note}"
        yield duel(name, "SciPy's Levinson, inexact", None, 10**6, beside_levinson, 4096, 10**6, missing)
