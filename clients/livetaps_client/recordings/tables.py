"""Tables: the time columns, then each signal as one column, such as e, or as e_NAME for each of several."""

import io
import math
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from livetaps.errors import Refused
from livetaps.extras import require
from livetaps.samples import Array
from livetaps_client.recordings.results import Contents, Results, Writer
from livetaps_client.recordings.times import FrameQueue
from livetaps_client.terminal.text import printable

_FORMULA = r"^(\s*[-=+@]|[\t\r])"  # how a cell begins that a spreadsheet would compute
_CONTROL = r"[\x00-\x1f\x7f-\x9f]"
_SHEET_ROWS, _SHEET_COLUMNS = 1 << 20, 1 << 14


def _suffixes(names: Sequence[str]) -> list[str]:
    suffixes = [f"_{printable(name)}" for name in names] if len(names) > 1 else [""]
    if len(set(suffixes)) < len(suffixes):
        return [f"{suffix}_{n}" for n, suffix in enumerate(suffixes, 1)]
    return suffixes


class _Rows:
    """Signals are doubles, whose digits read back as the very values that narrower types held."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        names = [signal + end for signal, names in contents.columns.items() for end in _suffixes(names)]
        parts = ("_re", "_im") if contents.is_complex else ("",)
        self.schema = pl.Schema({name + part: pl.Float64() for name in names for part in parts})

    def frame(self, signals: Sequence[Array], times: FrameQueue | None) -> pl.DataFrame:
        rows = np.hstack(signals, dtype=complex if self._contents.is_complex else float)
        frame = pl.DataFrame(np.ascontiguousarray(rows).view(np.float64), schema=self.schema, orient="row")
        if labels := self._contents.labels:
            favoured = signals[0].reshape(len(rows), -1, len(labels)).argmax(2).T
            for end, places in zip(
                _suffixes([str(n + 1) for n in range(len(favoured))]), favoured, strict=True
            ):
                frame = frame.with_columns(pl.Series(f"class{end}", labels).gather(places))
        for place, cells in enumerate(times.take(len(rows)) if times else ()):
            name = printable(cells.name) or "time"
            while name in frame.columns:
                name += "_"
            frame.insert_column(place, cells.alias(name))
        return frame

    def frames(self, results: Results, as_typed: bool = False) -> Iterator[pl.DataFrame]:
        """At least one, so that a table with no rows still has its names."""
        times = FrameQueue(results.times.frames(as_typed)) if results.times else None
        for blocks in zip(*map(results.blocks, self._contents.columns), strict=True):
            yield self.frame(blocks, times)
        if not results.count:
            yield self.schema.to_frame()


def _write_csv(frame: pl.DataFrame, file: IO[bytes], header: bool) -> None:
    """Text that would be taken for a formula gains an apostrophe. Control characters become spaces."""
    text = pl.col(pl.String)
    is_number = text.cast(pl.Float64, strict=False).is_finite().fill_null(False)
    inert = text.str.replace_all(_CONTROL, " ").str.replace(_FORMULA, "'$1")
    for part in [pl.DataFrame([frame.columns], orient="row")] * header + [frame]:
        part = part.with_columns(pl.when(is_number).then(text).otherwise(inert))
        # Some spreadsheets also split at semicolons, which would start a new cell inside bare text.
        risky = any(cells.str.contains(";", literal=True).any() for cells in part.select(text))
        part.write_csv(file, include_header=False, quote_style="non_numeric" if risky else "necessary")


class Csv(Writer):
    def write(self, draft: Path, results: Results) -> list[str]:
        with draft.open("wb") as file:
            for n, frame in enumerate(_Rows(self.contents).frames(results, as_typed=True)):
                _write_csv(frame, file, header=not n)
        return []


class Printed:
    """CSV on standard output, as the results come. It takes them as an `Output` does."""

    def __init__(self, contents: Contents) -> None:
        self._rows, self._begun = _Rows(contents), False
        self._waiting: deque[pl.DataFrame] = deque()
        self._times: FrameQueue | None = None

    def append_times(self, times: pl.DataFrame) -> None:
        self._waiting.append(times)
        self._times = self._times or FrameQueue(self._waiting.popleft() for _ in count())

    def append(self, *signals: Array) -> None:
        _write_csv(self._rows.frame(signals, self._times), text := io.BytesIO(), header=not self._begun)
        sys.stdout.buffer.write(text.getvalue())  # so that a closed pipe is a BrokenPipeError
        sys.stdout.buffer.flush()
        self._begun = True

    def write(self) -> list[str]:
        return []


class Parquet(Writer):
    def write(self, draft: Path, results: Results) -> list[str]:
        rows = _Rows(self.contents)
        schema = next(rows.frames(results)).schema
        try:
            register_io_source(lambda *_: rows.frames(results), schema=schema).sink_parquet(draft)
        except pl.exceptions.PolarsError as error:
            raise OSError(f"cannot write {self.path}: {error}") from None
        return []


class Xlsx(Writer):
    """What one sheet cannot hold goes on in the next."""

    def __init__(self, path: Path, contents: Contents) -> None:
        super().__init__(path, contents)
        self._xlsxwriter, self._rows = require("xlsxwriter", "xlsx"), _Rows(contents)
        self._check_width(len(self._rows.schema))

    def _check_width(self, columns: int) -> None:
        if columns > _SHEET_COLUMNS:
            raise Refused(f"cannot write {self.path}: a sheet has only {_SHEET_COLUMNS:,} columns; use .csv")

    def write(self, draft: Path, results: Results) -> list[str]:
        options = {"constant_memory": True, "use_zip64": True, "remove_timezone": True}
        with TemporaryDirectory() as folder:
            book = self._xlsxwriter.Workbook(
                draft, options | {"tmpdir": folder, "default_date_format": "yyyy-mm-dd hh:mm:ss.000"}
            )
            line = _SHEET_ROWS
            for frame in self._rows.frames(results):
                self._check_width(frame.width)
                for row in frame.iter_rows():
                    if line == _SHEET_ROWS:
                        sheet, line = book.add_worksheet(), 1
                        _write_row(sheet, 0, frame.columns)
                    _write_row(sheet, line, row)
                    line += 1
            try:
                book.close()
            except self._xlsxwriter.exceptions.XlsxFileError as error:
                raise OSError(f"cannot write {self.path}: {error}") from None
        sheets = len(book.worksheets())
        return [f"a sheet holds {_SHEET_ROWS:,} rows, so {self.path} has {sheets} sheets"] * (sheets > 1)


def _write_row(sheet: Any, line: int, cells: Sequence[Any]) -> None:
    for column, cell in enumerate(cells):
        if isinstance(cell, str):
            sheet.write_string(line, column, cell)  # `write` would make formulas and links of some
        elif not isinstance(cell, float):
            sheet.write(line, column, cell)
        elif math.isfinite(cell):
            sheet.write_number(line, column, cell)
