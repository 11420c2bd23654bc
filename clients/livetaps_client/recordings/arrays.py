"""NumPy's .npz archives, a block at a time: numpy.load and numpy.savez need each array whole in memory."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy

from livetaps.errors import Refused, shown
from livetaps.spec.keys import MOST_COLUMNS
from livetaps_client.recordings.recording import BLOCK_VALUES, Hints, Recording, Samples


class _Rows(NamedTuple):
    """Rows that lie one after another in a member of the archive."""

    member: str
    offset: int
    dtype: np.dtype[Any]
    length: int
    width: int

    def read(self, file: IO[bytes], count: int) -> Samples:
        data = file.read(count * self.width * self.dtype.itemsize)
        return np.frombuffer(data, self.dtype).reshape(count, self.width)


class NpzArrays(Recording):
    """Each array of numbers is a column, or NAME_1, NAME_2 and so on if it has several.

    A complex column is two, NAME_re and NAME_im.
    """

    def __init__(self, path: Path, hints: Hints) -> None:
        super().__init__(path, hints)
        self.names, self.rate = [], None
        self._places: list[tuple[_Rows, int]] = []
        with self._archive() as archive:
            for member in archive.namelist():
                if member.endswith(".npy"):
                    with archive.open(member) as file:
                        self._add(member, file)
        self.signals = list(range(len(self.names)))
        if not self.names:
            raise Refused(f"{path} holds no array of numbers with one or two axes")

    def _add(self, member: str, file: IO[bytes]) -> None:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file)[0] == 1 else npy.read_array_header_2_0
        shape, by_column, dtype = read_header(file)
        if dtype.kind not in "biufc" or len(shape) not in (1, 2):
            return
        name, (length, width) = member.removesuffix(".npy"), (*shape, 1)[:2]
        if width > MOST_COLUMNS:
            raise Refused(f"{shown(name)} has {width:,} columns; time must be its first axis")
        parts = ("_re", "_im") if dtype.kind == "c" else ("",)
        part_type = np.empty(0, dtype).real.dtype
        rows = _Rows(member, file.tell(), part_type, length, width * len(parts))
        for column in range(width):
            alone = rows._replace(offset=rows.offset + column * length * dtype.itemsize, width=len(parts))
            for index, part in enumerate(parts):
                self._places.append((alone, index) if by_column else (rows, column * len(parts) + index))
                self.names.append((f"{name}_{column + 1}" if width > 1 else name) + part)

    @contextmanager
    def _archive(self) -> Iterator[ZipFile]:
        try:
            with ZipFile(self.path) as archive:
                yield archive
        except (BadZipFile, zlib.error, EOFError, ValueError) as error:
            raise Refused(f"cannot read {self.path} as NumPy arrays: {error}") from None

    def _read(self, columns: Sequence[int]) -> Iterator[tuple[Samples, float]]:
        places = [self._places[column] for column in columns]
        length = places[0][0].length
        with self._archive() as archive, ExitStack() as stack:
            files = {rows: stack.enter_context(archive.open(rows.member)) for rows in dict(places)}
            for rows, file in files.items():
                if rows.length != length:
                    raise Refused(f"the chosen arrays differ in length: {length:,} and {rows.length:,}")
                file.seek(rows.offset)
            step = BLOCK_VALUES // sum(rows.width for rows in files) + 1
            for at in range(0, length, step):
                count = min(step, length - at)
                blocks = {rows: rows.read(file, count) for rows, file in files.items()}
                chosen = [blocks[rows][:, column] for rows, column in places]
                yield np.stack(chosen, axis=1, dtype=np.float64), (at + count) / length
