"""Playing signals through a filter, here or in a service."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np

import livetaps
from livetaps.samples import Shapes
from livetaps_client.recordings.pacing import cut
from livetaps_client.recordings.recording import Samples
from livetaps_client.recordings.signals import Blocks, SampleQueue

Process = Callable[[Any, Any], tuple[Any, Any]]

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
    def set(self, **changes: Any) -> object: ...
    def save(self, path: Path) -> None: ...


def shaped(shapes: Shapes, x: Samples, d: Samples) -> tuple[Samples | None, Samples | None]:
    """A recording's columns as a filter takes them."""
    return (
        x.reshape(-1, *shapes.x_row) if x.shape[1] else None,
        d.reshape(-1, *shapes.d_row) if shapes.targets and d.shape[1] else None,
    )


def _flat(process: Process, shapes: Shapes, x: Samples, d: Samples) -> tuple[Samples, Samples]:
    """With one axis of columns, as a recording has it."""
    y, e = process(*shaped(shapes, x, d))
    return y.reshape(len(d), -1), e.reshape(len(d), -1)


def play(
    target: Target, blocks: Blocks, process: Process | None = None
) -> Iterator[tuple[Samples, Samples, Samples]]:
    """(d, y, e), lined up row by row, also where a negative delay makes the filter answer late.

    `process` stands in for the target's own.
    """
    spec = target.spec
    shapes = Shapes(spec)
    late = to_drop = max(-spec["delay"], 0)
    size = max(_MOST_WORK // target.weights.size, 1)
    unanswered = SampleQueue(shapes.targets)

    def answers(by: Process, x: Samples, d: Samples) -> Iterator[tuple[Samples, Samples, Samples]]:
        nonlocal to_drop
        y, e = (result[to_drop:] for result in _flat(by, shapes, x, d))
        to_drop -= len(d) - len(e)
        if len(e):
            yield unanswered.take(len(e)), y, e

    for x, d in cut(blocks, size):
        unanswered.put(d)
        yield from answers(process or target.process, x, d)
    if late:
        # The last answers need x from beyond the end. A copy gets silence for it, so the filter does not.
        copy = _frozen_copy(target)
        for x, d in cut([(np.zeros((late, shapes.inputs)), np.zeros((late, shapes.targets)))], size):
            yield from answers(copy.process, x, d)


def _frozen_copy(target: Target) -> Target:
    with tempfile.TemporaryDirectory() as folder:
        target.save(Path(folder, "copy.taps"))
        copy = livetaps.Filter.load(Path(folder, "copy.taps"))
    copy.set(frozen=True)
    return copy
