"""For a thread's long job in Python, beside the loop that serves the sockets.

The loop lets go of the interpreter at each call to ZeroMQ, and such a job would keep it for a whole switch
interval each time: a few milliseconds for every push.
"""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")

_SLICE = 0.00025  # seconds


def politely(items: Iterable[Item], rest: float = 3.0) -> Iterator[Item]:
    """It rests after each slice for so many times as long."""
    ends = time.monotonic() + _SLICE
    for item in items:
        yield item
        if time.monotonic() > ends:
            time.sleep(rest * _SLICE)
            ends = time.monotonic() + _SLICE
    if time.monotonic() > ends - 0.75 * _SLICE:  # or several short jobs in a row would make a long one
        time.sleep(_SLICE)
