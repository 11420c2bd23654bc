"""The disk's side of the sound: a file is read ahead of the callback, and results are kept behind it."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from livetaps.samples import Array
from livetaps_client.bridges.audio import Canceller
from livetaps_client.recordings import Output, Recording
from livetaps_client.recordings.resampling import resampled

AHEAD_SECONDS = 10


def _cut(blocks: Iterable[Array], frames: int) -> Iterator[Array | None]:
    """Blocks of one size that a sound card can play, the last filled with silence; and then None."""
    rest = None
    for block in blocks:
        block = np.nan_to_num(block).clip(-1, 1)
        rest = block if rest is None else np.vstack([rest, block])
        while len(rest) >= frames:
            yield rest[:frames]
            rest = rest[frames:]
    if rest is not None and len(rest):
        yield np.pad(rest, [(0, frames - len(rest)), (0, 0)])
    yield None


class Player:
    def __init__(self, canceller: Canceller, file: Recording) -> None:
        blocks, rate = file.blocks(file.signals), canceller.spec["rate"]
        if file.rate and file.rate != rate:
            blocks = resampled(blocks, file.rate, rate)
        self._far, self._ahead = canceller.far, canceller.blocks_in(AHEAD_SECONDS)
        self._blocks = _cut(blocks, canceller.frames)

    def catch_up(self) -> None:
        for block in islice(self._blocks, self._ahead - len(self._far)):
            self._far.append(block)


class Recorder:
    def __init__(self, canceller: Canceller, output: Output) -> None:
        self._output, self._frames, self._backlog = output, canceller.frames, canceller.backlog()

    def catch_up(self) -> None:
        """Blocks that were lost to a stalled disk are kept as missing, so the rest stay in their places."""
        while self._backlog:
            block = self._backlog.popleft()
            y, e = block.y.reshape(self._frames, -1), block.e.reshape(self._frames, -1)
            while self._output.results.count < block.at:
                self._output.append(y * np.nan, e * np.nan)
            self._output.append(y, e)
