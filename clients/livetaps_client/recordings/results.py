"""y and e on their way to a file. They wait on disk, since most formats need their length or peak first."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from livetaps_client.recordings.recording import BLOCK_VALUES, Samples


class Results:
    def __init__(self, folder: Path, outputs: int) -> None:
        self._folder = folder
        self.outputs = outputs
        self.count = 0

    def append(self, y: Samples, e: Samples) -> None:
        for signal, samples in (("y", y), ("e", e)):
            with (self._folder / signal).open("ab") as file:
                file.write(samples.tobytes())
        self.count += len(e)

    def blocks(self, signal: str) -> Iterator[Samples]:
        """All of "y" or of "e", cut alike."""
        rows = BLOCK_VALUES // self.outputs
        with (self._folder / signal).open("rb") as file:
            while len(values := np.fromfile(file, count=rows * self.outputs)):
                yield values.reshape(-1, self.outputs)


class Writer(ABC):
    """A format for results. Its constructor runs before the replay, and refuses what it could not write."""

    def __init__(self, path: Path, names: Sequence[str], rate: float | None) -> None:
        self.path = path
        self.names = names  # of d's columns
        self.rate = rate

    @abstractmethod
    def write(self, partial: Path, results: Results) -> list[str]:
        """Write to `partial`, which will become `path`. Returns notes for the user."""
