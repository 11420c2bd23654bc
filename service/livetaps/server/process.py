"""Fitting a whole process to a service, which a `Server` within another program leaves alone."""

import gc
import resource
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Protocol

_GROWTH = 1.5  # of the process's peak memory, from one full collection to the next
_LOOK_AGAIN = 0.5  # seconds
_YOUNG, _NEVER = 20_000, 2**31 - 1  # objects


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
    # What a turn of the loop makes and frees stays below the first, so no turn is spent walking it.
    gc.set_threshold(_YOUNG, 10, _NEVER)
    threading.Thread(target=_collect, args=[_peak_memory()], name="livetaps-collector", daemon=True).start()


def _collect(collected_at: int) -> None:
    """A full collection stops the loop while it walks every stream, so it waits until memory has grown.

    Python's own rule counts the objects that lived for a while, even those that have long been freed.
    """
    while True:
        time.sleep(_LOOK_AGAIN)
        if _peak_memory() > _GROWTH * collected_at:
            gc.collect()
            collected_at = _peak_memory()
        else:  # often, so that the young are few, and since a cycle of them can hold a whole message
            gc.collect(1)


def _peak_memory() -> int:
    with suppress(OSError), Path("/proc/self/status").open("rb") as status:
        for line in status:
            if line.startswith(b"VmHWM:"):
                return int(line.split()[1])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # which on Linux starts from the parent's


def stop_on_signals(service: Runnable) -> None:
    """From the main thread."""

    def stop(*_: object) -> None:
        signal.set_wakeup_fd(-1)  # which is closed before the stop is complete
        service.stop()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    signal.set_wakeup_fd(service.wakeup_fd, warn_on_full_buffer=False)
