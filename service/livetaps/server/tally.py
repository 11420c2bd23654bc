"""What the service counts as it works. Only the loop's thread touches it, so it needs no locks."""

from bisect import bisect_left
from collections import Counter, defaultdict
from time import monotonic
from typing import Any

# The upper ends of the latency histogram's buckets, in seconds. One more bucket takes the rest.
BUCKETS = (5e-5, 1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0)


class Tally:
    def __init__(self) -> None:
        self.samples = 0
        self.refusals: Counter[str] = Counter()  # by code
        self._events: Counter[str] = Counter()
        self._buckets: defaultdict[str, list[int]] = defaultdict(lambda: [0] * (len(BUCKETS) + 1))
        self._seconds: defaultdict[str, float] = defaultdict(float)

    def served(self, op: str, since: float, requests: int = 1) -> None:
        seconds = monotonic() - since
        self._buckets[op][bisect_left(BUCKETS, seconds)] += requests
        self._seconds[op] += seconds * requests

    def event(self, stream: str, event: str, at: int, message: str) -> None:
        self._events[event] += 1

    def copy(self) -> dict[str, Any]:
        return {
            "samples": self.samples,
            "refusals": dict(self.refusals),
            "events": dict(self._events),
            "latency": {
                op: {"buckets": list(buckets), "seconds": self._seconds[op]}
                for op, buckets in self._buckets.items()
            },
        }
