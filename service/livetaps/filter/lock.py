"""A filter's lock. Kernels run without the GIL, so it is needed wherever the state is read or changed."""

import threading


class Lock:
    """It is reentrant. The shortcut, which keeps the GIL, does not take it, but declines while barred."""

    __slots__ = ("_lock", "bars")

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self.bars: list[str] = []  # the reasons

    def __enter__(self) -> None:
        self._lock.acquire()
        self.bars.append("held")

    def __exit__(self, *_: object) -> None:
        self.bars.remove("held")
        self._lock.release()

    def bar(self, lasting: bool) -> None:
        """Bar the shortcut even while the lock is free, or cease to."""
        if lasting != ("lasting" in self.bars):
            (self.bars.append if lasting else self.bars.remove)("lasting")
