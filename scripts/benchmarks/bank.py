"""Banks through `Filter.process`, beside baseline.c run over their members one by one."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from benchmarks import Row, Run, baseline
from livetaps import Filter

SAMPLES = 1024  # of each member


@contextmanager
def beside_c(bank: int, taps: int, block: int, **spec: Any) -> Iterator[tuple[Run, Run]]:
    """C gets each member's samples laid end to end, and all in one call however short our pushes are."""
    x, d = np.random.default_rng(0).standard_normal((2, SAMPLES, bank))
    loops = [
        baseline.loop("nlms", own_x.copy(), own_d.copy(), taps, np.zeros(taps), 0.5, 1e-6)
        for own_x, own_d in zip(x.T, d.T, strict=True)
    ]
    process = Filter("nlms", taps=taps, bank=bank, **spec).process
    blocks = [(x[at : at + block], d[at : at + block]) for at in range(0, SAMPLES, block)]

    def ours() -> None:
        for pair in blocks:
            process(*pair)

    yield ours, lambda: [loop() for loop in loops]


def row(
    bank: int, taps: int, note: str = "", goal: float | None = None, block: int = SAMPLES, **spec: Any
) -> Row:
    name = f"bank of {bank:,}, nlms {taps} taps{note and ', '}{note}"
    return Row(name, "baseline.c", goal, bank * SAMPLES, partial(beside_c, bank, taps, block, **spec))


def rows() -> Iterator[Row]:
    yield row(1024, 8, goal=3.0)
    for bank, taps in ((100, 8), (1000, 4), (1000, 16), (1000, 64)):
        yield row(bank, taps)
    for block in (1, 4, 64):
        yield row(1024, 8, f"pushes of {block}", block=block)
    yield row(1024, 8, "huber loss", loss="huber")
