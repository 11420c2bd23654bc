"""A flowgraph's items through a stream, and the results back, item for item and with their tags."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from livetaps.samples import Array, Shapes
from livetaps_client.bridges.gnuradio_frames import TYPES, Format, Frame, Numbering
from livetaps_client.bridges.gnuradio_sockets import BATCH, Inlet, Outlet
from livetaps_client.bridges.patience import Stopping, log, patiently
from livetaps_client.client import Stream

MOST_GAP = 1 << 24  # items that are filled in at once


@dataclass
class Tally:
    samples: int = 0
    missing: int = 0  # of those
    gaps: int = 0
    restarts: int = 0


class Bridge:
    """An item holds x's columns and then d's. `results` names those of y and e that go to the outlet."""

    def __init__(
        self,
        stream: Stream,
        format: Format,
        inlet: Inlet,
        outlet: Outlet | None,
        results: Sequence[str],
        stopping: Stopping,
    ) -> None:
        self._stream, self._shapes, self._format = stream, Shapes(stream.spec), format
        self._inlet, self._outlet, self._results, self._stopping = inlet, outlet, results, stopping
        self._numbering, self._greeted = Numbering(format), 0
        self.tally = Tally()

    def turn(self) -> None:
        """Pass on what has come, or wait a moment for more."""
        frames: list[Frame] = []
        for frame in [self._format.decode(message) for message in self._inlet.receive()]:
            if len(frame.items) and (jump := self._numbering.jump(frame)):
                self._pass(frames)
                frames = []
                self._cross(frame.index or 0, jump)
            if len(frame.items):
                frames.append(frame)
        self._pass(frames)

    def _cross(self, index: int, jump: int) -> None:
        if jump < 0:
            self.tally.restarts += 1
            log.info("the flowgraph has begun again, at its item %s; the stream carries on", f"{index:,}")
            return
        self.tally.gaps += 1
        fate = "taken as missing samples" if jump <= MOST_GAP else "too many to fill in"
        log.warning("gap: %s items were dropped before item %s (%s)", f"{jump:,}", f"{index:,}", fate)
        if jump > MOST_GAP:
            return
        step = max(1, BATCH // self._format.item_bytes)
        for start in range(index - jump, index, step):
            missing = np.full((min(step, index - start), self._format.vlen), np.nan, TYPES[self._format.type])
            self._pass([Frame(missing, start)])
            self.tally.missing += len(missing)

    def _pass(self, frames: list[Frame]) -> None:
        if not frames:
            return
        items = np.concatenate([frame.items for frame in frames])
        results = self._process(items)
        self.tally.samples += len(items)
        if not self._outlet:
            return
        if self._greeted != self._inlet.connections:
            self._greeted = self._inlet.connections
            self._outlet.await_source()
        with np.errstate(over="ignore"):
            rows = np.concatenate([results[name] for name in self._results], axis=1, dtype=items.dtype)
        rows[~np.isfinite(rows)] = 0  # one NaN would stay for ever in any block with feedback
        start = 0
        for frame in frames:
            part, start = rows[start : start + len(frame.items)], start + len(frame.items)
            self._outlet.send(replace(frame, items=part).encode(), self._stopping)

    def _process(self, items: Array) -> dict[str, Array]:
        shapes, count = self._shapes, len(items)
        split = 0 if shapes.predicts else shapes.inputs
        x = items[:, :split].reshape(count, *shapes.x_row) if split else None
        d = items[:, split:].reshape(count, *shapes.d_row) if split < items.shape[1] else None
        y, e = patiently(lambda: self._stream.process(x, d), self._stopping)
        return {"y": y.reshape(count, -1), "e": e.reshape(count, -1)}
