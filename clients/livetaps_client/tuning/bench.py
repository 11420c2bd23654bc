"""Where trials run."""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol, Self

from livetaps.filter.compiling import compile_ahead
from livetaps.rules import rule_for
from livetaps.spec import Spec
from livetaps_client.tuning.excerpt import Excerpt
from livetaps_client.tuning.trials import Scores, evaluate


class Bench(Protocol):
    """An executor that holds the excerpt, so that only trials and scores need to travel."""

    def prepare(self, trials: Sequence[Spec]) -> None:
        """Compile what they need. The search's clock stands still meanwhile."""

    def submit(self, trial: Spec) -> Future[Scores | None]: ...


def compile_for(trials: Sequence[Spec]) -> None:
    compile_ahead(map(rule_for, trials))


class Cores:
    """This machine's bench. Threads share the excerpt, and kernels run without the GIL."""

    def __init__(self, excerpt: Excerpt, workers: int | None = None) -> None:
        usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self._excerpt, self._pool = excerpt, ThreadPoolExecutor(workers or usable, "tune")
        self._closing = threading.Event()

    def prepare(self, trials: Sequence[Spec]) -> None:
        # Not in the pool: Ctrl-C reaches only this thread, and the program cannot end before the others do.
        compile_for(trials)

    def submit(self, trial: Spec) -> Future[Scores | None]:
        return self._pool.submit(evaluate, self._excerpt, trial, self._closing.is_set)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._closing.set()
        self._pool.shutdown(wait=False, cancel_futures=True)
