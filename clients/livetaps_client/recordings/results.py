"""y and e on their way to a file. They wait on disk, since most formats need their length or peak first."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from livetaps_client.recordings.recording import BLOCK_VALUES, Samples


class Results:
    def __init__(self, folder: Path, outputs: int) -> None:
        # These have no names, so nothing is left of them however the process ends.
        self._files = {signal: TemporaryFile(dir=folder) for signal in "ye"}  # noqa: SIM115
        self.outputs = outputs
        self.count = 0

    def append(self, y: Samples, e: Samples) -> None:
        self._files["y"].write(y.tobytes())
        self._files["e"].write(e.tobytes())
        self.count += len(e)

    def blocks(self, signal: str) -> Iterator[Samples]:
        """All of "y" or of "e", cut alike."""
        file, rows = self._files[signal], BLOCK_VALUES // self.outputs
        file.seek(0)
        while block := file.read(8 * rows * self.outputs):
            yield np.frombuffer(block).reshape(-1, self.outputs)

    def close(self) -> None:
        for file in self._files.values():
            file.close()


class Writer(ABC):
    """A format for results. Its constructor runs before the replay, and refuses what it could not write."""

    def __init__(self, path: Path, names: Sequence[str], rate: float | None) -> None:
        self.path = path
        self.names = names  # of d's columns
        self.rate = rate

    @abstractmethod
    def write(self, draft: Path, results: Results) -> list[str]:
        """Write to `draft`, which will become `path`. Returns notes for the user."""
