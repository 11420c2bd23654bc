"""Reading delimited text from standard input, line by line as it arrives."""

import os
import select
import time
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain
from pathlib import Path

import polars as pl

from livetaps.errors import Refused
from livetaps_client.recordings.delimited import HEAD_BYTES, PIECE_BYTES, DelimitedText
from livetaps_client.recordings.dialect import find_separator, split_rows
from livetaps_client.recordings.layout import is_figure
from livetaps_client.recordings.pieces import whole_rows
from livetaps_client.recordings.recording import Hints
from livetaps_client.recordings.table import Cells

_PATIENCE = 0.1  # seconds to wait after the first sample for more, which say more about the table


class _Input:
    """Its start is kept, as a command may open a recording more than once before it reads it."""

    def __init__(self) -> None:
        self.start: list[bytes] = []
        self.deadline = float("inf")
        self.is_spent = False

    def head(self) -> Iterator[bytes]:
        yield from list(self.start)
        while (wait := self.deadline - time.monotonic()) > 0 and sum(map(len, self.start)) < HEAD_BYTES:
            if select.select([0], [], [], min(wait, 1.0))[0]:
                if not (data := os.read(0, HEAD_BYTES)):
                    return
                self.start.append(data)
                yield data
        raise TimeoutError  # not the end, so a line that has only begun is left out

    def whole(self) -> Iterator[bytes]:
        if self.is_spent:
            raise Refused("standard input can be read only once, and this needs more; save it to a file")
        self.is_spent = True
        return chain(self.start, iter(lambda: os.read(0, PIECE_BYTES), b""))


_input = cache(_Input)


class StandardInput(DelimitedText):
    live = True

    def __init__(self, path: Path, hints: Hints) -> None:
        super().__init__(Path("stdin"), hints)

    def _head(self) -> str:
        source, self._start = _input(), ""
        try:
            for piece in whole_rows(self.path, source.head(), self.hints.encoding):
                self._start += piece.decode()
                if source.deadline == float("inf") and self._has_samples():
                    source.deadline = time.monotonic() + _PATIENCE
        except TimeoutError:
            pass
        return self._start

    def _has_samples(self) -> bool:
        """One row of figures, or several with labels, which might else be a setting such as "Rate, 100"."""
        rows = split_rows(self.path, self._start, find_separator(self.path, self._start, self.hints)[0])
        figures = [
            row for row in rows if row.line > (self.hints.skip or 0) and any(map(is_figure, row.cells))
        ]
        return len(figures) > 20 or any(is_figure(row.cells[0]) and not row.is_comment for row in figures)

    def _body(self, as_text: Sequence[int]) -> Iterator[Cells]:
        return self._parsed(_input().whole(), as_text)

    def cells(self, column: int) -> Iterator[pl.Series]:
        """Only those that have arrived."""
        for cells in self._parsed([self._start.encode(self.hints.encoding)], [column]):
            yield cells.frame.to_series(column).drop_nulls()
