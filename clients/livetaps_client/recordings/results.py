"""Signals on their way to a file. They wait on disk, since most formats need a length or peak first."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING

import numpy as np

from livetaps.samples import Array
from livetaps_client.recordings.recording import block_rows

if TYPE_CHECKING:
    from livetaps_client.recordings.times import KeptTimes

Columns = Mapping[str, Sequence[str]]  # for each signal, the names of its columns


@dataclass(frozen=True)
class Contents:
    """What an output is going to hold."""

    columns: Columns
    rate: float | None
    dtype: str = "float64"
    heard: str = "e"  # the signal that audio holds
    labels: Sequence[str] = ()  # of classes, if a table is to name the one that y favours

    @property
    def is_complex(self) -> bool:
        return np.dtype(self.dtype).kind == "c"


class Results:
    def __init__(self, folder: Path, widths: Mapping[str, int], dtype: str) -> None:
        """`widths` has the number of columns of each signal."""
        # These have no names, so nothing is left of them however the process ends.
        self._files = {signal: TemporaryFile(dir=folder) for signal in widths}  # noqa: SIM115
        self.widths, self.dtype = widths, np.dtype(dtype)
        self.count = 0
        self.times: KeptTimes | None = None

    def append(self, *signals: Array) -> None:
        """The next rows of each, in the order of `widths`."""
        for file, rows in zip(self._files.values(), signals, strict=True):
            file.write(np.ascontiguousarray(rows, self.dtype).data)
        self.count += len(signals[0])

    def blocks(self, signal: str) -> Iterator[Array]:
        """All of one signal. Each is cut alike."""
        file, width = self._files[signal], self.widths[signal]
        rows = block_rows(max(self.widths.values()))
        file.seek(0)
        while block := file.read(self.dtype.itemsize * rows * width):
            yield np.frombuffer(block, self.dtype).reshape(-1, width)

    def close(self) -> None:
        for file in self._files.values():
            file.close()
        if self.times:
            self.times.close()


class Writer(ABC):
    """A format for results. Its constructor runs before the work, and refuses what it could not write."""

    def __init__(self, path: Path, contents: Contents) -> None:
        self.path, self.contents = path, contents

    @abstractmethod
    def write(self, draft: Path, results: Results) -> list[str]:
        """Write to `draft`, which will become `path`. Returns notes for the user."""
