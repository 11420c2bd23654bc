"""Bare interleaved samples, of a type that the user states."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from livetaps.errors import Refused, shown
from livetaps.spec.keys import MOST_COLUMNS
from livetaps_client.recordings.channels import Channel, Channels, check_size
from livetaps_client.recordings.recording import Hints, Samples, block_rows

_REAL = [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")]
_REAL += ["float16", "float32", "float64"]
_SHORT = {name[0] + str(8 * np.dtype(name).itemsize): name for name in _REAL}  # as SigMF spells them: i16
_COMPLEX = {"complex64": "cfloat32", "complex128": "cfloat64"}


def sample_type(name: str) -> tuple[np.dtype[Any], bool]:
    """The type of each number, and whether they come in pairs."""
    base, order = re.fullmatch(r"(.*?)(?:_?([bl]e))?", name.lower(), re.DOTALL).groups()  # type: ignore[union-attr]
    base = _COMPLEX.get(base, base)
    real = base[1:] if base.startswith(("c", "r")) else base
    if (real := _SHORT.get(real, real)) not in _REAL:
        raise Refused(
            f"unknown sample type {shown(name)}; allowed: {', '.join([*_REAL, *_COMPLEX])}. "
            "Put c in front for pairs of I and Q, as in cint16, and _be behind for big-endian"
        )
    return np.dtype(real).newbyteorder(">" if order == "be" else "<"), base.startswith("c")


class Interleaved(Channels):
    """One frame after another, each with a sample of every channel."""

    def _lay_out(self, type_name: str, width: int, spans: list[range], rate: float | None) -> None:
        """`spans` are the ranges of bytes that hold frames."""
        if not 1 <= width <= MOST_COLUMNS:
            raise Refused(f"{self.path} cannot have {width:,} channels; allowed: 1 to {MOST_COLUMNS:,}")
        self._dtype, is_complex = sample_type(type_name)
        self._frame_bytes = self._dtype.itemsize * (1 + is_complex) * width
        self._spans = spans
        rows = sum(len(span) // self._frame_bytes for span in spans)
        if spare := sum(len(span) % self._frame_bytes for span in spans):
            self.note(
                f"{self.path} ends {spare} bytes into a frame of {self._frame_bytes}, which was left out: "
                f"it is truncated, or is not {width} of {type_name} to a frame"
            )
        self._hold([Channel("", rows, rate, is_complex=is_complex)] * width)

    def _open(self) -> IO[bytes]:
        return self.path.open("rb")

    def _scaled(self, numbers: Samples) -> Samples:
        return numbers

    def _parts(self, columns: Sequence[int]) -> Iterator[list[Samples]]:
        step = block_rows(len(self.names)) * self._frame_bytes
        with self._open() as file:
            for span in self._spans:
                end = span.stop - len(span) % self._frame_bytes
                file.seek(span.start)
                for at in range(span.start, end, step):
                    data = file.read(min(step, end - at))
                    check_size(self.path, at + len(data), min(at + step, end))
                    numbers = self._scaled(np.frombuffer(data, self._dtype))
                    if self.complex_columns:
                        numbers = numbers.astype(float, copy=False).view(complex)
                    yield [numbers[column :: len(self.names)] for column in columns]


class RawSamples(Interleaved):
    """Integers are taken at their value."""

    def __init__(self, path: Path, hints: Hints) -> None:
        super().__init__(path, hints)
        self._lay_out(hints.raw or "", hints.channels or 1, [range(path.stat().st_size)], None)
