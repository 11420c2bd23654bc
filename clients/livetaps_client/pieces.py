"""How a stream's samples are put into pushes: many are cut into pieces, and few are batched."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from livetaps import wire
from livetaps.samples import Array, Shapes
from livetaps.spec import Spec
from livetaps.timing import Times

PUSH_BYTES = 120 << 10  # of x or d in one push


class Piece(NamedTuple):
    """The samples of one push. x and d are buffers, and empty if left out."""

    x: Any
    d: Any
    samples: int
    t: Any


class Cutter:
    def __init__(self, spec: Spec) -> None:
        self.shapes = shapes = Shapes(spec)
        self.rate: float | None = spec["rate"]
        self.sample_bytes = (shapes.inputs + shapes.targets) * shapes.dtype.itemsize
        most = PUSH_BYTES // (max(shapes.inputs, shapes.outputs) * shapes.dtype.itemsize)
        light = wire.LIGHT_WORK // ((spec["taps"] or 1) * shapes.inputs * spec["outputs"] + 128)
        # A few more pushes cost less than the service's handing each to a thread.
        self.per_push: int = max(1, light if most // 4 <= light < most else most)

    def is_large(self, samples: int) -> bool:
        """Whether they are worth a push of their own, which spares them a copy."""
        return 4 * samples > 3 * self.per_push

    def pieces(self, x: Array, d: Array, t: Times | None) -> Iterator[Piece]:
        """Of flat arrays."""
        count, inputs, targets = self.shapes.count(x, d), self.shapes.inputs, self.shapes.targets
        for start in range(0, count, self.per_push):
            stop = min(start + self.per_push, count)
            x_part, d_part = x[start * inputs : stop * inputs], d[start * targets : stop * targets]
            yield Piece(x_part.data, d_part.data, stop - start, self._times(t, start, stop))

    def _times(self, t: Times | None, start: int, stop: int) -> Times | None:
        if isinstance(t, bytes):
            return np.frombuffer(t)[start:stop].tobytes()
        return t + start / self.rate if start and t is not None and self.rate else t


class Batch:
    """Small sends that wait for more."""

    __slots__ = ("_d", "_t", "_x", "samples")

    def __init__(self) -> None:
        self.samples = 0
        self._x: list[bytes] = []
        self._d: list[bytes] = []
        self._t: list[bytes] = []

    def fits(self, samples: int, most: int, has_d: bool, has_t: bool) -> bool:
        """All of a push has d or none of it has, and likewise t."""
        alike = not self.samples or (has_d == bool(self._d[0]) and has_t == bool(self._t))
        return alike and self.samples + samples <= most

    def add(self, x: bytes, d: bytes, samples: int, t: bytes = b"") -> None:
        self._x.append(x)
        self._d.append(d)
        if t:
            self._t.append(t)
        self.samples += samples

    def take(self) -> tuple[bytes, bytes, int, bytes | None]:
        """The fields of a `Piece`."""
        taken = _join(self._x), _join(self._d), self.samples, _join(self._t) or None
        self.samples, self._x, self._d, self._t = 0, [], [], []
        return taken


_join = b"".join
