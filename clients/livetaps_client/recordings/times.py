"""A recording's time columns, on their way to an output."""

import io
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryFile
from threading import Lock
from typing import Any

import numpy as np
import polars as pl

from livetaps.samples import Array

_LENGTH_BYTES = 8


class FrameQueue:
    """Takes rows from frames in order, in numbers unrelated to their sizes."""

    def __init__(self, frames: Iterator[pl.DataFrame]) -> None:
        self._frames, self._rest = frames, pl.DataFrame()

    def take(self, count: int) -> pl.DataFrame:
        parts, rows = [self._rest] if len(self._rest) else [], len(self._rest)
        while rows < count:
            parts.append(next(self._frames))
            rows += len(parts[-1])
        whole = pl.concat(parts, how="vertical_relaxed")
        self._rest = whole[count:]
        return whole[:count]


class KeptTimes:
    """They wait on disk, as results do. A column of text comes back as numbers if all of it is numbers."""

    def __init__(self, folder: Path) -> None:
        self._file, self._lock = TemporaryFile(dir=folder), Lock()  # noqa: SIM115
        self._types: dict[str, list[Any]] = {}  # for each column, those that hold all of it so far

    def append(self, times: pl.DataFrame) -> None:
        for cells in times:
            numbers = [pl.Int64, pl.Float64] if cells.dtype == pl.String else []
            types = self._types.setdefault(cells.name, [*numbers, cells.dtype])
            while len(types) > 1 and (cells.cast(types[0], strict=False).is_null() & (cells != "")).any():
                del types[0]
        times.write_ipc_stream(packed := io.BytesIO())
        with self._lock:
            self._file.seek(0, io.SEEK_END)
            self._file.write(packed.tell().to_bytes(_LENGTH_BYTES) + packed.getvalue())

    def frames(self, as_typed: bool = False) -> Iterator[pl.DataFrame]:
        types: Any = {} if as_typed else {name: types[0] for name, types in self._types.items()}
        place = 0
        while True:
            with self._lock:
                self._file.seek(place)
                packed = self._file.read(int.from_bytes(self._file.read(_LENGTH_BYTES)))
                place = self._file.tell()
            if not packed:
                return
            yield pl.read_ipc_stream(packed).cast(types, strict=False)

    def arrays(self, count: int) -> Iterator[tuple[np.dtype[Any], Iterator[Array]]]:
        """For each column, the type of an array that holds its first rows without pickling, and those."""
        for name in self._types:
            yield (
                np.result_type(*{block.dtype for block in self._blocks(name, count)}),
                self._blocks(name, count),
            )

    def _blocks(self, name: str, count: int) -> Iterator[Array]:
        for frame in self.frames():
            if len(cells := frame[name].head(count)):
                count -= len(cells)
                block = cells.to_numpy()
                yield np.array(cells.cast(str).fill_null("").to_list()) if block.dtype == object else block

    def close(self) -> None:
        self._file.close()
