"""Tables as people lay them out, in text or in a workbook: with titles, empty rows and footers."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise

import numpy as np
import polars as pl

from livetaps.errors import Refused, shown
from livetaps_client.recordings.layout import HEAD_ROWS, Row, find_layout, is_figure
from livetaps_client.recordings.notation import decimal_mark
from livetaps_client.recordings.recording import block_rows
from livetaps_client.recordings.table import Cells, Table

_TOTAL = "(?:grand |sub)?totals?"
_SUMMARY = f"(?i)^(?:{_TOTAL}|sum|summe|mean|average|avg|min(?:imum)?|max(?:imum)?|count):?$"


class Sheet(Table):
    @abstractmethod
    def _body(self, as_text: Sequence[int]) -> Iterator[Cells]:
        """Everything below the names and units."""

    def _lay_out(self, rows: list[Row]) -> None:
        """Fill in the attributes, from the first rows of the file."""
        layout = find_layout(self.path, rows, self.hints)
        self.names, self.notes, self._skip = layout.names, self.notes + layout.notes, layout.skip
        self._least_cells = layout.width
        body = (row for row in rows if row.line > layout.skip and not row.is_comment)
        samples = list(islice((row for row in body if any(map(is_figure, row.cells))), HEAD_ROWS))
        head = self._frame(samples)
        head = head.filter(~head.to_series().str.contains(_SUMMARY).fill_null(False))
        cells = pl.concat(head.get_columns())
        self._mark = self._mark or self.hints.decimal or decimal_mark(self.path, cells, self._usual_mark)
        self._describe(layout.names, layout.units, head)
        # A sample has its time, even if it has no values.
        double_spaced = len(samples) > 2 and all(b.line - a.line == 2 for a, b in pairwise(samples))
        spacing = bool(self.time_columns) or double_spaced
        self._keeps_empty = not spacing if self.hints.keep_empty is None else self.hints.keep_empty

    def _frame(self, rows: Iterable[Row]) -> pl.DataFrame:
        cells = [row.cells for row in rows]
        columns = [
            pl.Series(str(n), [row[n] or None if n < len(row) else None for row in cells], pl.String)
            for n in range(len(self.names))
        ]
        return pl.DataFrame(columns)  # a list, since polars would cut a generator into thousands, as rows

    def _cells(self, as_text: Sequence[int]) -> Iterator[Cells]:
        held = 0  # empty rows are missing samples, but not at the end, where spreadsheets leave them
        for cells in self._above_footer(self._body(as_text)):
            filled = _filled(cells.frame)
            if not filled.any():
                held += len(filled)
                continue
            end = len(filled) - int(filled[::-1].argmax())
            if self._keeps_empty and self.hints.keep_empty is None and (held or not filled[:end].all()):
                self.note(f"empty rows in {self.path} were taken as missing samples; --skip-empty drops them")
            while held and self._keeps_empty:
                rows = min(held, block_rows(len(self.names)))
                yield Cells(cells.frame.clear(rows), cells.lines[:1].repeat(rows), cells.progress)
                held -= rows
            held = len(filled) - end
            filled[:end] |= self._keeps_empty
            yield cells.only(filled)

    def _above_footer(self, body: Iterator[Cells]) -> Iterator[Cells]:
        """A footer starts with a total or a remark. If samples follow that, it is a fault instead."""
        footer: tuple[int, str] | None = None
        for cells in body:
            start = 0 if footer else self._footer_start(cells)
            if start is None:
                yield cells
                continue
            footer = footer or (cells.lines[start], cells.frame[start, 0])
            yield cells.only(np.arange(len(cells.lines)) < start)
            for first, *rest in cells.frame[start:].select(pl.all().cast(str).fill_null("")).iter_rows():
                if is_figure(first) or (not first and any(map(is_figure, rest))):
                    raise self._bad_cell(footer[0], 0, footer[1])
        if footer:
            self.note(f"{self.path} was read up to {shown(footer[1])} on {self._line} {footer[0]}, a footer")

    def _footer_start(self, cells: Cells) -> int | None:
        frame, first = cells.frame, cells.frame.to_series()
        if first.dtype != pl.String:
            return None
        if 0 in self.texts and 0 not in self.time_columns:  # among labels, a footer cannot be told for sure
            if len(totals := cells.lines[first.str.contains(f"(?i)^{_TOTAL}:?$").arg_true()]):
                raise Refused(
                    f"{self.path}, {self._line} {totals[0]}: this is a total, not a sample; remove it"
                )
            return None
        if str(first.max()) < ":" and not any(column.has_nulls() for column in frame):
            return None  # every row is full, and none starts with a letter
        words = first.str.contains(r"^[^-+.,0-9]|^--")
        if not words.any():
            return None
        alone = ~_filled(frame[:, 1:]) if frame.width > 1 else first.str.contains(r"\w \w").fill_null(False)
        starts = words & (first.str.contains(_SUMMARY) | first.str.contains(":$") | pl.Series(alone))
        rows = (row for row in starts.arg_true() if not is_figure(first[row]))
        return next((row for row in rows if first[row] not in self.hints.missing), None)


def _filled(frame: pl.DataFrame) -> np.ndarray:
    """Which rows have anything in them."""
    if not all(column.has_nulls() for column in frame):
        return np.ones(len(frame), bool)
    return frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series().to_numpy(writable=True)
