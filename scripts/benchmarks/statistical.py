"""`bayes` and `pca`, beside scikit-learn on whole arrays and river a sample at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from benchmarks import Row, Run
from livetaps import Filter

SAMPLES, SINGLES = 8192, 256
Peer = Callable[[Any, Any, int], Run]  # given x, d, and the number of classes or components


def discriminant(x: Any, d: Any, _: int) -> Run:
    """It fits once and then answers once, where ours has a new model for every sample."""
    from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis

    return lambda: QuadraticDiscriminantAnalysis().fit(x, d).predict_proba(x)


def naive_bayes(x: Any, d: Any, _: int) -> Run:
    """It learns only the variances."""
    from river.naive_bayes import GaussianNB

    model, samples = GaussianNB(), [dict(enumerate(row)) for row in x.tolist()]
    return lambda: [
        (model.predict_proba_one(sample), model.learn_one(sample, label))
        for sample, label in zip(samples, d.tolist(), strict=True)
    ]


def incremental_pca(x: Any, _: Any, components: int, batch: int | None = None) -> Run:
    from sklearn.decomposition import IncrementalPCA

    model = IncrementalPCA(components, batch_size=batch)
    return lambda: model.inverse_transform(model.fit_transform(x))


@contextmanager
def beside(peer: Peer, width: int, samples: int, key: str, count: int) -> Iterator[tuple[Run, Run]]:
    random = np.random.default_rng(0)
    x = random.standard_normal((samples, width)) / np.arange(1, width + 1) ** 0.5
    d = random.integers(count, size=samples)
    ours = Filter("bayes" if key == "classes" else "pca", inputs=width, **{key: count})
    signals = (x, d) if key == "classes" else (x,)

    def run() -> object:
        if samples == SINGLES:
            return list(map(ours.process, *signals))
        ours.reset()  # as the peers start afresh
        return ours.process(*signals)

    yield run, peer(x, d, count)


def rows() -> Iterator[Row]:
    for width, classes in ((4, 3), (13, 5), (60, 2)):
        name, keys = f"bayes, {width} inputs, {classes} classes", ("classes", classes)
        runs = partial(beside, discriminant, width, SAMPLES, *keys)
        yield Row(name, "scikit-learn's QDA", None, SAMPLES, runs)
        if find_spec("river"):
            runs = partial(beside, naive_bayes, width, SINGLES, *keys)
            yield Row(f"{name}, one at a time", "river's GaussianNB", 2.0, SINGLES, runs)
    for width, components in ((8, 2), (30, 5), (64, 4), (200, 10)):
        name, keys = f"pca, {components} of {width}", ("components", components)
        for batch in (None, 1024):
            runs = partial(beside, partial(incremental_pca, batch=batch), width, SAMPLES, *keys)
            yield Row(name, f"IncrementalPCA, batches of {batch or 5 * width}", 2.0, SAMPLES, runs)
