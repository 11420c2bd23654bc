"""A Ray cluster as the bench."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager

from livetaps.cluster.connection import joined, on_each, ray, working_nodes
from livetaps.spec import Spec
from livetaps_client.tuning.bench import compile_for
from livetaps_client.tuning.excerpt import Excerpt
from livetaps_client.tuning.trials import Abandoned, Scores, evaluate

# A trial leaves room for the token share of a service's shards, so that neither keeps the other out.
_CPUS = 0.9
_LOOK_AGAIN = 0.1  # seconds


class Nodes:
    """The excerpt goes into the object store once, and each node's workers share one copy of it.

    A thread waits for each running trial. The rest queue here, where they are cheap to cancel.
    """

    def __init__(self, excerpt: Excerpt, workers: int | None) -> None:
        cores = sum(int(node["Resources"]["CPU"]) for node in working_nodes())
        self._excerpt, self._evaluate = ray.put(excerpt), ray.remote(num_cpus=_CPUS)(evaluate)
        self._pool, self._closing = ThreadPoolExecutor(workers or cores, "tune"), threading.Event()

    def prepare(self, trials: Sequence[Spec]) -> None:
        ray.get(on_each(working_nodes(), compile_for, trials))

    def submit(self, trial: Spec) -> Future[Scores | None]:
        return self._pool.submit(self._score, trial)

    def close(self) -> None:
        self._closing.set()
        self._pool.shutdown(cancel_futures=True)

    def _score(self, trial: Spec) -> Scores | None:
        running = self._evaluate.remote(self._excerpt, trial)
        while not ray.wait([running], timeout=_LOOK_AGAIN)[0]:
            if self._closing.is_set():
                ray.cancel(running, force=True)
                raise Abandoned
        scores: Scores | None = ray.get(running)
        return scores


@contextmanager
def nodes_of(address: str, excerpt: Excerpt, workers: int | None) -> Iterator[Nodes]:
    with joined(address), closing(Nodes(excerpt, workers)) as nodes:
        yield nodes
