"""Reading comma-separated text, strictly: a cell is a number, or missing, or reported with its place."""

import csv
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import numpy as np
import polars as pl

from livetaps.errors import Refused, shown
from livetaps_client.recordings.layout import Layout, read_layout
from livetaps_client.recordings.recording import BLOCK_VALUES, Hints, Recording, Samples, is_number

_BLOCK_CHARACTERS = 1 << 21
_TOTAL = r"(?i)^(grand |sub)?totals?:?$"


class DelimitedText(Recording):
    def __init__(self, path: Path, hints: Hints) -> None:
        super().__init__(path, hints)
        with self._text() as text:
            self._layout: Layout = read_layout(path, text, hints)
        self.names, self.signals, self.texts = self._layout.names, self._layout.signals, self._layout.texts
        self.rate, self.notes = self._layout.rate, self._layout.notes

    @contextmanager
    def _text(self) -> Iterator[TextIO]:
        try:
            with self.path.open(encoding="utf-8-sig") as text:
                yield text
        except UnicodeDecodeError:
            raise Refused(f"{self.path} is not UTF-8 text; save it as CSV in UTF-8") from None
        except csv.Error as error:
            raise Refused(f"{self.path} is not readable as CSV: {error}") from None

    def _read(self, columns: Sequence[int]) -> Iterator[tuple[Samples, float]]:
        size = self.path.stat().st_size
        held = 0  # rows of empty cells are missing samples, but not at the end, where spreadsheets leave them
        with self._text() as text:
            for first, lines in self._chunks(text):
                progress = os.lseek(text.fileno(), 0, os.SEEK_CUR) / size
                values, filled = self._parse(first, lines, columns)
                end = len(filled) - int(filled[::-1].argmax()) if filled.any() else 0
                while end and held:
                    rows = min(held, BLOCK_VALUES // len(columns) + 1)
                    yield np.full((rows, len(columns)), np.nan), progress
                    held -= rows
                if end:
                    yield values[:end], progress
                held += len(values) - end

    def cells(self, column: int) -> Iterator[pl.Series]:
        with self._text() as text:
            for first, lines in self._chunks(text):
                yield self._cells(first, lines).to_series(column)

    def _chunks(self, text: TextIO) -> Iterator[tuple[int, list[str]]]:
        """The lines below the header, with the number of each chunk's first."""
        for _ in range(self._layout.skip):
            text.readline()
        first = self._layout.skip + 1
        while lines := text.readlines(_BLOCK_CHARACTERS):
            yield first, lines
            first += len(lines)

    def _parse(self, first: int, lines: list[str], columns: Sequence[int]) -> tuple[Samples, np.ndarray]:
        """The values in those columns, and which rows have anything in any column."""
        cells = self._cells(first, lines)
        filled = cells.select(pl.any_horizontal(pl.all() != "")).to_series().to_numpy()
        if 0 not in self.signals and len(totals := cells.to_series(0).str.contains(_TOTAL).arg_true()):
            raise Refused(f"{self.path}, line {first + totals[0]}: this is a total, not a sample; remove it")
        values = np.empty((len(lines), len(columns)))
        for place, column in enumerate(columns):
            texts = cells.to_series(column)
            numbers = (
                self._numbered(column, texts) if column in self.labels else texts.cast(float, strict=False)
            )
            bad = numbers.is_null() & ~texts.is_in(self.hints.missing_texts)
            if bad.any():
                row = bad.arg_true()[0]
                raise self._bad_cell(first + row, column, texts[row])
            values[:, place] = numbers.to_numpy()
        if len(self.names) == 1 or filled.all():
            return values, filled
        # A row of several columns has separators, even when its cells are empty. A blank line is no row.
        rows = np.array([not line.isspace() for line in lines])
        return values[rows], filled[rows]

    def _cells(self, first: int, lines: list[str]) -> pl.DataFrame:
        """One row of trimmed text for each line."""
        width = len(self.names)
        header = ",".join(map(str, range(width + 1)))  # the spare column takes a trailing separator
        try:
            cells = pl.read_csv("".join([header, "\n", *lines]).encode(), infer_schema=False)
        except pl.exceptions.PolarsError:
            raise self._bad_row(first, lines) from None
        cells = cells.select(pl.all().str.strip_chars().fill_null(""))
        if len(cells) != len(lines) or (cells.to_series(width) != "").any():
            raise self._bad_row(first, lines)
        return cells

    def _bad_row(self, first: int, lines: list[str]) -> Refused:
        width = len(self.names)
        for number, line in enumerate(lines, first):
            if line.count('"') % 2:
                return Refused(f"{self.path}, line {number}: a quotation mark is not closed on its line")
            cells = next(csv.reader([line]), [])
            if len(cells) > width + 1 or "".join(cells[width:]).strip():
                return Refused(
                    f"{self.path}, line {number}: {len(cells)} cells, but the first row has {width}. "
                    "Write decimals with a point, and quote text that holds a comma"
                )
        return Refused(f"{self.path}, lines {first} to {number}: quotation marks must enclose whole cells")

    def _bad_cell(self, line: int, column: int, cell: str) -> Refused:
        name = f" ({shown(self.names[column])})" if self.names[column] else ""
        if "," in cell and is_number(cell.replace(",", "")):
            advice = "Write decimals with a point, and no separator between thousands"
        elif line <= self._layout.skip + 2:
            advice = "Leave one row of names, with no title or units row, or name a marker with --missing"
        else:
            advice = "If it marks a missing sample, name it with --missing"
        return Refused(
            f"{self.path}, line {line}, column {column + 1}{name}: {shown(cell)} is not a number. {advice}"
        )
