"""A stream's weights at moments of its past, rebuilt from its recording. It blocks, so runs in a thread."""

import time
from bisect import bisect_left
from contextlib import suppress
from typing import Any

import numpy as np

from livetaps import wire
from livetaps.errors import Expired
from livetaps.samples import Array
from livetaps.server.recording import chapter_for, reading
from livetaps.server.replay import Replay
from livetaps.server.stream import Stream
from livetaps.store.chapter import Chapter
from livetaps.store.records import Record

_SECONDS = 0.25  # of the processor's time, after which no older chapter is begun


class _Noting(Replay):
    """It cuts pushes at the counts that are due, and notes the weights there."""

    def __init__(self, chapter: Chapter, due: list[int]) -> None:
        super().__init__(chapter)
        self.due = due[::-1]
        self.noted: dict[int, Array] = {}

    def _process(self, record: Record, samples: int) -> None:
        x_row, d_row = (size * self.shapes.dtype.itemsize for size in (self._inputs, self.shapes.targets))
        x, d = record.payload[: record.samples * x_row], record.payload[record.samples * x_row :]
        done = 0
        while self.due and done < samples and self.count == record.at + done:  # unless the filter stopped
            if self.due[-1] == self.count:
                self.noted[self.due.pop()] = self.filter.weights
                continue
            end = min(samples, self.due[-1] - record.at)
            piece = b"".join((x[done * x_row : end * x_row], d[done * d_row : end * d_row]))
            super()._process(record._replace(samples=end - done, payload=memoryview(piece)), end - done)
            done = end


def past_weights(stream: Stream, start: int, stop: int, moments: int, most_bytes: int) -> dict[str, Any]:
    """At counts spread evenly from `start`. Where time runs out or the filter was another, the oldest go."""
    present, spec = stream.filter.weights, stream.filter.spec | {"mu": None}
    moments = min(moments, stop - start, most_bytes // present.nbytes)
    due = [start + (stop - start) * index // moments for index in range(moments)]
    noted: dict[int, Array] = {}
    deadline = time.thread_time() + _SECONDS
    with suppress(Expired):  # a live stream drops its oldest chapter at any time
        while due and time.thread_time() < deadline:
            chapter = chapter_for(stream, due[-1])
            first = bisect_left(due, chapter.at)
            with reading(stream, chapter, due[first]):
                replay = _Noting(chapter, due[first:])
                if replay.filter.spec | {"mu": None} != spec:
                    break
                while replay.due and replay.advance():
                    pass
            noted |= replay.noted
            del due[first:]
    counts = sorted(noted)
    weights = np.array([noted[count] for count in counts], present.dtype).reshape(-1, *present.shape)
    return {"counts": counts} | wire.pack_array("weights", weights)
