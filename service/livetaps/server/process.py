"""Fitting a whole process to a service, which a `Server` within another program leaves alone."""

import gc
import resource
import signal
import sys
from contextlib import suppress
from typing import Protocol

_GROWTH = 1.5  # of the process's peak memory, from one full collection to the next
_NEVER = 2**31 - 1


class Runnable(Protocol):
    @property
    def wakeup_fd(self) -> int: ...

    def run(self) -> None: ...

    def stop(self) -> None: ...


def allow_many_files() -> None:
    """Before the store opens: an active stream keeps a file open while there are enough."""
    with suppress(ValueError, OSError):
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def settle_in() -> None:
    """Once everything is imported."""
    # Once glibc has freed a block this large, it keeps smaller ones and need not fault them in again.
    bytes(31 << 20)
    sys.setswitchinterval(0.0005)  # how long a thread can keep the loop from the interpreter
    gc.freeze()  # or each full collection would walk all of numba
    gc.callbacks.append(_FullCollections())


class _FullCollections:
    """Allows one only when memory has grown, since it stops the loop for as long as it walks every stream.

    Python's own rule counts the objects that lived for a while, even those that have long been freed.
    """

    def __init__(self) -> None:
        self._usual, self._from_peak = gc.get_threshold(), 0.0

    def __call__(self, phase: str, info: dict[str, int]) -> None:
        if phase == "stop" and info["generation"]:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            if info["generation"] == 2:
                self._from_peak = _GROWTH * peak
            gc.set_threshold(*self._usual[:2], self._usual[2] if peak > self._from_peak else _NEVER)


def stop_on_signals(service: Runnable) -> None:
    """From the main thread."""

    def stop(*_: object) -> None:
        signal.set_wakeup_fd(-1)  # which is closed before the stop is complete
        service.stop()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    signal.set_wakeup_fd(service.wakeup_fd, warn_on_full_buffer=False)
