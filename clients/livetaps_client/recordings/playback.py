"""Playing signals through a filter, here or in a service, and scoring what comes out."""

import math
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np

import livetaps
from livetaps.samples import Shapes
from livetaps_client.recordings.recording import Samples
from livetaps_client.recordings.signals import SampleQueue

Blocks = Iterator[tuple[Samples, Samples]]

_PACED_BLOCKS_A_SECOND = 50
_MOST_WORK = 1 << 28  # samples × weights in one call, so that the progress bar and Ctrl-C stay prompt


class Target(Protocol):
    """What a `Filter` and a service's stream have in common."""

    @property
    def spec(self) -> dict[str, Any]: ...
    @property
    def stats(self) -> dict[str, Any]: ...
    @property
    def weights(self) -> Any: ...
    @property
    def offset(self) -> Any: ...
    def process(self, x: Any = None, d: Any = None) -> tuple[Any, Any]: ...
    def set(self, *, mu: Any = None, frozen: bool | None = None) -> object: ...
    def save(self, path: Path) -> None: ...


def _cut(blocks: Iterable[tuple[Samples, Samples]], size: int) -> Blocks:
    for x, d in blocks:
        for at in range(0, len(d), size):
            yield x[at : at + size], d[at : at + size]


def paced(blocks: Blocks, rate: float) -> Blocks:
    """The same samples, at that many a second. Each is due at a fixed time, so delays do not add up."""
    start, count = time.monotonic(), 0
    for x, d in _cut(blocks, math.ceil(min(rate / _PACED_BLOCKS_A_SECOND, _MOST_WORK))):
        count += len(d)
        while (early := start + (count - 1) / rate - time.monotonic()) > 0:
            time.sleep(min(early, 1.0))
        yield x, d


def shaped(shapes: Shapes, x: Samples, d: Samples) -> tuple[Samples | None, Samples | None]:
    """A recording's columns as a filter takes them."""
    return (
        x.reshape(-1, *shapes.x_row) if x.shape[1] else None,
        d.reshape(-1, *shapes.d_row) if shapes.targets else None,
    )


def _process(target: Target, shapes: Shapes, x: Samples, d: Samples) -> tuple[Samples, Samples]:
    """With one axis of columns, as a recording has it."""
    y, e = target.process(*shaped(shapes, x, d))
    return y.reshape(len(d), -1), e.reshape(len(d), -1)


def play(target: Target, blocks: Blocks) -> Iterator[tuple[Samples, Samples, Samples]]:
    """(d, y, e), lined up row by row, also where a negative delay makes the filter answer late."""
    spec = target.spec
    shapes = Shapes(spec)
    late = to_drop = max(-spec["delay"], 0)
    size = max(_MOST_WORK // target.weights.size, 1)
    unanswered = SampleQueue(shapes.targets)

    def answers(by: Target, x: Samples, d: Samples) -> Iterator[tuple[Samples, Samples, Samples]]:
        nonlocal to_drop
        y, e = (result[to_drop:] for result in _process(by, shapes, x, d))
        to_drop -= len(d) - len(e)
        if len(e):
            yield unanswered.take(len(e)), y, e

    for x, d in _cut(blocks, size):
        unanswered.put(d)
        yield from answers(target, x, d)
    if late:
        # The last answers need x from beyond the end. A copy gets silence for it, so the filter does not.
        copy = _frozen_copy(target)
        for x, d in _cut([(np.zeros((late, shapes.inputs)), np.zeros((late, shapes.targets)))], size):
            yield from answers(copy, x, d)


def _frozen_copy(target: Target) -> Target:
    with tempfile.TemporaryDirectory() as folder:
        target.save(Path(folder, "copy.taps"))
        copy = livetaps.Filter.load(Path(folder, "copy.taps"))
    copy.set(frozen=True)
    return copy
