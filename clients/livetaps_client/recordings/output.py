"""An output file, which appears whole or not at all."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Self

from livetaps.errors import Refused
from livetaps.files import replacing
from livetaps.samples import Array
from livetaps_client.recordings.formats import WRITERS, handler
from livetaps_client.recordings.results import Contents, Results, Writer

if TYPE_CHECKING:
    import polars as pl


def check_destination(path: Path, taken: Iterable[Path] = ()) -> None:
    """Refuse, before any work is done, a path that cannot be written or that would replace one of `taken`."""
    for other in taken:
        if path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other)):
            raise Refused(f"cannot write {path}: it would replace {other}, which this command also uses")
    folder = path.resolve().parent
    if path.exists() and not path.is_file():
        raise Refused(f"cannot write {path}: it is not a regular file")
    if not folder.is_dir():
        raise Refused(f"cannot write {path}: there is no folder {folder}")
    if not os.access(folder, os.W_OK):
        raise Refused(f"cannot write {path}: permission denied in {folder}")


class Output:
    """Gathers `results` on disk. Nothing is at `path`, and what was there stays, until `write` succeeds."""

    def __init__(self, path: Path, contents: Contents) -> None:
        writer: type[Writer] = handler(path, WRITERS, "write")
        self._writer, self._folder = writer(path, contents), path.resolve().parent
        widths = {signal: len(names) for signal, names in contents.columns.items()}
        self.results = Results(self._folder, widths, contents.dtype)

    def append(self, *signals: Array) -> None:
        self.results.append(*signals)

    def append_times(self, times: "pl.DataFrame") -> None:
        """The cells of the next rows' time columns. They may run ahead of the signals, in another thread."""
        from livetaps_client.recordings.times import KeptTimes

        self.results.times = self.results.times or KeptTimes(self._folder)
        self.results.times.append(times)

    def write(self) -> list[str]:
        """Put the file in place. Returns notes on what its format could not hold as it was."""
        with replacing(self._writer.path) as draft:
            return self._writer.write(draft, self.results)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.results.close()
