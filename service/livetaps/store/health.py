"""Whether the disk works: by the writes that failed of late, and by trying one."""

import math
import time
from pathlib import Path

from livetaps.store.chapter import BLOCK
from livetaps.store.disk import Disk

MEMORY = 10.0  # seconds for which a failure counts, since a disk that takes a probe may still refuse a push
PATIENCE = 5.0  # seconds that the disk may take over a probe


class Failures:
    def __init__(self) -> None:
        self._last = (-math.inf, "")

    def note(self, error: OSError) -> None:
        self._last = (time.monotonic(), f"the disk is failing ({error.strerror})")

    @property
    def recent(self) -> str | None:
        when, cause = self._last
        return cause if time.monotonic() - when < MEMORY else None


def probe(disk: Disk, folder: Path) -> None:
    path = folder / "probe"
    try:
        disk.create(path, bytes(BLOCK))
        disk.sync([path])
    finally:
        disk.remove(path)
