"""What runs in the sound card's callback. It shares only deques and numbers, so it waits for no one."""

import math
from collections import deque
from dataclasses import dataclass
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from livetaps.samples import Array

if TYPE_CHECKING:
    from livetaps import Filter

BACKLOG_SECONDS = 60  # of sound that can wait for the service or the disk
_MOST_BEHIND = 8  # blocks by which an offered filter may trail the sound


@dataclass(frozen=True)
class Wiring:
    """Channels, from 0."""

    x: list[int]  # inputs that carry the far end; none if a file is played
    d: list[int]  # inputs from microphones
    played: list[int]  # outputs for the file
    e: list[int]  # outputs for the cleaned signal

    @property
    def inputs(self) -> int:
        return max(self.x + self.d) + 1

    @property
    def outputs(self) -> int:
        return max(self.played + self.e, default=-1) + 1


class Block(NamedTuple):
    """One callback's samples, flat, as `Filter.process_flat` has them."""

    at: int
    x: Array
    d: Array
    y: Array
    e: Array
    offers: int  # how many offered filters had been dealt with
    saved: bytes | None  # the filter just before this block, if that was wanted


class Canceller:
    def __init__(self, taps: "Filter", wiring: Wiring, frames: int) -> None:
        """`taps` must have a `rate`. Each callback brings `frames` samples."""
        self.spec, self.wiring, self.frames = taps.spec, wiring, frames
        self.count = self.dropouts = 0
        self.worst = 0.0  # seconds in one callback
        self.far: deque[Array | None] = deque()  # blocks to be played, and None after the last
        self.ended = False
        self.events: deque[tuple[str, int, str]] = deque(maxlen=64)
        self.offered: deque[tuple[int, Filter]] = deque()  # replacements, each with the sample it has reached
        self.wants_saved = False
        self._offers = 0
        self._recent: deque[Block] = deque(maxlen=_MOST_BEHIND)
        self._backlogs: list[deque[Block]] = []
        self._silence = np.zeros((frames, len(wiring.played)), self.spec["dtype"])
        self._use(taps)

    def blocks_in(self, seconds: float) -> int:
        return math.ceil(seconds * float(self.spec["rate"]) / self.frames)

    def backlog(self, seconds: float = BACKLOG_SECONDS) -> deque[Block]:
        """A queue that gets every block. When it is full the oldest go, which a jump in `at` shows."""
        self._backlogs.append(deque(maxlen=self.blocks_in(seconds)))
        return self._backlogs[-1]

    def __call__(self, heard: Array, out: Array, dropout: bool = False) -> None:
        """Both have a row for each sample and a column for each channel."""
        start, wiring, dtype = perf_counter(), self.wiring, self._silence.dtype
        out.fill(0)
        if wiring.played:
            dropout |= not (self.far or self.ended)
            x = out[:, wiring.played] = self._next_played()
        else:
            x = heard[:, wiring.x]
        if self.ended:
            return
        if self.offered:
            self._take(*self.offered.popleft())
        saved = None
        if self.wants_saved:
            self.wants_saved, saved = False, self._filter.to_bytes()

        x, d = x.astype(dtype).ravel(), heard[:, wiring.d].astype(dtype).ravel()
        y, e = self._filter.process_flat(x, d)
        if wiring.e:
            out[:, wiring.e] = np.where(np.isfinite(e), e, 0).clip(-1, 1).reshape(self.frames, -1)

        block = Block(self.count, x, d, y, e, self._offers, saved)
        for queue in (self._recent, *self._backlogs):
            queue.append(block)
        self.count += self.frames
        self.dropouts += dropout
        self.worst = max(self.worst, perf_counter() - start)

    def _next_played(self) -> Array:
        block = self.far.popleft() if self.far else self._silence
        self.ended |= block is None
        return self._silence if block is None else block

    def _take(self, reached: int, taps: "Filter") -> None:
        """One that is too far behind to catch up within a callback is passed over."""
        self._offers += 1
        if self.count - reached <= len(self._recent) * self.frames:
            for block in self._recent:
                if block.at >= reached:
                    taps.process_flat(block.x, block.d)
            self._use(taps)

    def _use(self, taps: "Filter") -> None:
        taps.on_event = lambda *event: self.events.append(event)  # a warning would write to the terminal
        self._filter = taps
