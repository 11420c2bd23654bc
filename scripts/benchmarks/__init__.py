"""Benchmarks, each a ratio to a peer.

Every module here that has a function `rows()` is found by `scripts/bench`. It yields a `Row` for each figure.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

Run = Callable[[], object]


@dataclass(frozen=True)
class Row:
    name: str
    peer: str
    goal: float | None  # the least ratio of the peer's time to ours
    units: int  # samples or calls in one run
    runs: Callable[
        [], AbstractContextManager[tuple[Run, Run]]
    ]  # sets up ours and the peer's, if it is chosen
    unit: str = "sample"
