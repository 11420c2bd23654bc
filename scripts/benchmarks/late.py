"""Measurements that come late, beside a peer whose user keeps the regressors and hands it each pair."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import padasip

from benchmarks import Row, Run
from benchmarks.linear import noise
from livetaps import Filter

TAPS, SAMPLES, EVERY = 32, 10_000, 100


@contextmanager
def beside_padasip(at_once: bool) -> Iterator[tuple[Run, Run]]:
    """Each predicts every sample, and then learns from one in `EVERY`."""
    x, d = noise(SAMPLES)
    regressors, measured = noise(SAMPLES, TAPS)[0], range(0, SAMPLES, EVERY)
    ours, theirs = Filter("nlms", taps=TAPS), padasip.filters.FilterNLMS(TAPS)

    def run_ours() -> None:
        start = ours.count
        ours.process(x)
        if at_once:
            ours.learn(d[::EVERY], at=range(start, start + SAMPLES, EVERY))
        else:
            for i in measured:
                ours.learn(d[i], at=start + i)

    def run_theirs() -> None:
        for u in regressors:
            theirs.predict(u)
        for i in measured:
            theirs.adapt(d[i], regressors[i])

    yield run_ours, run_theirs


def rows() -> Iterator[Row]:
    for how, at_once in (("one by one", False), ("together", True)):
        yield Row(f"soft sensor, late d {how}", "padasip", 2.0, SAMPLES, partial(beside_padasip, at_once))
