"""Times a row, and the processor's peak."""

import ctypes
import functools
import gc
import math
import time
import warnings
from contextlib import ExitStack
from typing import Any

import numpy as np

from benchmarks import Row, Timed, native
from livetaps.errors import FilterWarning

Result = dict[str, Any]

LEAST_ROUNDS = 3
OUTRUN = 4  # a peer that takes this many times as long as another, twice, is timed no further


def _ns(timed: Timed) -> float:
    start = time.perf_counter_ns()
    timed.run()
    return (time.perf_counter_ns() - start) / timed.units


def race(ours: list[Timed], peers: list[Timed], seconds: float) -> list[float]:
    """The best nanoseconds for a unit of each. They take turns, so that noise hits all alike."""
    entrants = [*ours, *peers]
    best = list(map(_ns, entrants))  # cold, so seldom the best for long
    rounds, end = 0, time.perf_counter() + seconds
    while rounds < LEAST_ROUNDS or time.perf_counter() < end:
        cutoff = OUTRUN * min(best[len(ours) :], default=math.inf)
        for index, timed in enumerate(entrants):
            if not rounds or index < len(ours) or best[index] < cutoff:
                best[index] = min(best[index], _ns(timed))
        rounds += 1
    return best


@functools.cache
def peak(real: str) -> float:
    """The multiply-adds that one core can do in a nanosecond."""
    loop = native.library("peak", real).multiply_add
    loop.restype = ctypes.c_long
    run = functools.partial(loop, 100_000)
    return 1 / race([Timed(run, run())], [], 0.2)[0]


def measure(row: Row, seconds: float) -> Result:
    start = time.perf_counter()
    result = {"name": row.name, "unit": row.unit, "goal": row.goal}
    with ExitStack() as stack, warnings.catch_warnings(action="ignore", category=FilterWarning):
        if isinstance(lineup := row.line_up(stack), str):
            return result | {"absent": [lineup]}
        ours = [timed for timed in (lineup.ours, lineup.plain) if timed]
        peers = {name: timed for name, timed in lineup.peers.items() if timed}
        gc.freeze()  # or collections would walk all that the peers have imported
        stack.callback(gc.unfreeze)
        times = race(ours, list(peers.values()), seconds)
    ns, peer_times = times[0], dict(zip(peers, times[len(ours) :], strict=True))
    result |= {"ns": ns, "peers": peer_times, "absent": sorted(lineup.peers.keys() - peers.keys())}
    if peer_times:
        fastest = min(peer_times, key=peer_times.__getitem__)
        result |= {"peer": fastest, "peer_ns": peer_times[fastest], "ratio": peer_times[fastest] / ns}
    if lineup.plain:
        result["plain_ns"] = times[1]
    if row.multiply_adds:
        result["peak_share"] = row.multiply_adds / ns / peak(np.finfo(row.dtype).dtype.name)
    return result | {"seconds": time.perf_counter() - start}
