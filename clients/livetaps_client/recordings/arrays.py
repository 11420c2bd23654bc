"""NumPy's .npy and .npz files, a block at a time: numpy.load needs each array whole in memory.

NumPy parses the headers. The rest is only ever taken as numbers, so nothing is unpickled.
"""

import math
import shutil
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from io import BufferedIOBase
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple, cast
from zipfile import ZipExtFile, ZipFile

import numpy as np
from numpy.lib import format as npy

from livetaps_client.recordings.channels import Parts, check_size, damage_named
from livetaps_client.recordings.recording import Hints, Samples, picked
from livetaps_client.recordings.variables import Variable, Variables, is_matrix

_Opener = Callable[[], AbstractContextManager[IO[bytes]]]
_KIND = "NumPy arrays"


class _Stored(NamedTuple):
    """An array in a file or in a member of an archive."""

    path: Path
    open: _Opener
    start: int
    shape: tuple[int, ...]
    by_column: bool
    dtype: np.dtype[Any]

    @contextmanager
    def samples(self) -> Iterator[IO[bytes]]:
        with damage_named(self.path, _KIND), self.open() as file:
            file.read(self.start)  # seeking would turn an archive's checksum off
            yield file

    def take(self, file: IO[bytes], count: int) -> Samples:
        values = np.empty(count, self.dtype)
        if cast("BufferedIOBase", file).readinto(values.view(np.uint8).data) < values.nbytes:
            raise EOFError("it ends early")
        return values


class _Matrix(Variable):
    def __init__(self, name: str, stored: _Stored) -> None:
        super().__init__(name, stored.shape, stored.dtype.kind == "c")
        self._stored = stored

    def blocks(self, channels: Sequence[int], step: int) -> Generator[Parts, None, None]:
        stored = self._stored
        spans = ((at, min(step, self.length - at)) for at in range(0, self.length, step))
        if self.width == 1 or stored.by_column == self.in_rows:
            with stored.samples() as file:
                for _, count in spans:
                    rows = stored.take(file, count * self.width).reshape(count, self.width)
                    yield picked(rows, channels).T
            return
        with stored.samples() as packed, _seekable(packed) as file:
            start = file.tell()
            for at, count in spans:
                parts = []
                for channel in channels:
                    file.seek(start + (channel * self.length + at) * stored.dtype.itemsize)
                    parts.append(stored.take(file, count))
                yield parts


@contextmanager
def _seekable(file: IO[bytes]) -> Iterator[IO[bytes]]:
    """Each step back in an archive would unpack the member from its start again."""
    if not isinstance(file, ZipExtFile):
        yield file
        return
    with TemporaryFile() as copy:
        shutil.copyfileobj(file, copy)
        copy.seek(0)
        yield copy


class _Field(Variable):
    """One field of a structured array, whose records are instants."""

    def __init__(self, name: str, stored: _Stored, keys: tuple[str, ...], dtype: np.dtype[Any]) -> None:
        super().__init__(name, (), dtype.base.kind == "c")
        self.shape, self.has_time_first = (math.prod(stored.shape), math.prod(dtype.shape)), True
        self._stored, self._keys = stored, keys

    def blocks(self, channels: Sequence[int], step: int) -> Generator[list[Samples], None, None]:
        with self._stored.samples() as file:
            for at in range(0, self.length, step):
                rows = self._stored.take(file, min(step, self.length - at))
                for key in self._keys:
                    rows = rows[key]
                yield [rows.reshape(len(rows), -1)[:, channel] for channel in channels]


def _fields(
    dtype: np.dtype[Any], keys: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], np.dtype[Any]]]:
    if not dtype.names:
        yield keys, dtype
    for key in dtype.names or ():
        yield from _fields(dtype[key], (*keys, key))


class NumpyArrays(Variables):
    def __init__(self, path: Path, hints: Hints) -> None:
        super().__init__(path, hints)
        self._found: list[Variable] = []
        self._unusable: list[str] = []
        with damage_named(path, _KIND):
            if path.suffix.lower() == ".npy":
                self._add("", lambda: path.open("rb"), path.stat().st_size)
            else:
                with ZipFile(path) as archive:
                    members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
                for member in members:
                    self._add(member.filename[:-4], partial(self._member, member.filename), member.file_size)
        self._adopt(self._found, self._unusable)

    @contextmanager
    def _member(self, name: str) -> Iterator[IO[bytes]]:
        with ZipFile(self.path) as archive, archive.open(name) as file:
            yield file

    def _add(self, name: str, opener: _Opener, size: int) -> None:
        with opener() as file:
            version, _ = npy.read_magic(file)
            header = (npy.read_array_header_1_0 if version == 1 else npy.read_array_header_2_0)(file)
            stored = _Stored(self.path, opener, file.tell(), *header)
        if stored.dtype.hasobject:
            self._unusable.append(f"{name} (pickled objects, which are never loaded)".strip())
            return
        check_size(self.path, size, stored.start + math.prod(stored.shape) * stored.dtype.itemsize)
        for keys, dtype in _fields(stored.dtype):
            # Version 3 is version 2 with its field names in UTF-8.
            fields = [key.encode("latin-1").decode() if version == 3 else key for key in keys]
            full_name = ".".join(filter(None, [name, *fields]))
            if dtype.base.kind in "biufc" and is_matrix((*stored.shape, 2) if keys else stored.shape):
                self._found.append(_Field(full_name, stored, keys, dtype) if keys else _Matrix(name, stored))
            elif stored.shape:
                self._unusable.append(full_name or f"{dtype} of shape {stored.shape}")
