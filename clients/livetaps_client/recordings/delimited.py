"""Reading delimited text. Polars parses what is regular, and `csv` the few stretches that are not."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from livetaps.errors import Refused
from livetaps_client.recordings.dialect import BLANKS, find_separator, split_rows, with_whole_names
from livetaps_client.recordings.layout import HEAD_ROWS, Row, is_figure
from livetaps_client.recordings.pieces import below, count, last_row_end, single_spaced, whole_rows
from livetaps_client.recordings.recording import LEAST_ROWS, Hints
from livetaps_client.recordings.sheet import Sheet
from livetaps_client.recordings.table import Cells

HEAD_BYTES = 1 << 17
PIECE_BYTES = 1 << 22
_CELL_BYTES = 16  # of a usual number
_AT_ONCE = 2
_SLOW_BYTES = 1 << 16  # an irregular piece is cut down to this, so that most of it is still parsed quickly

T = TypeVar("T")


class DelimitedText(Sheet):
    _progress = 0.0  # the part that has been read, where there is a known end

    def __init__(self, path: Path, hints: Hints) -> None:
        super().__init__(path, hints)
        with self._decoding():
            if "\0" in (head := self._head()):
                raise UnicodeError
        self._separator, self.notes = find_separator(path, head, hints)
        self._usual_mark = "," if self._separator == ";" else "."
        rows = list(islice(split_rows(path, head, self._separator), (hints.skip or 0) + 2 * HEAD_ROWS))
        self._lay_out(with_whole_names(rows, head) if self._separator == BLANKS else rows)

    def _head(self) -> str:
        head = ""
        for piece in whole_rows(self.path, self._bytes(HEAD_BYTES), self.hints.encoding):
            head += piece.decode()
            if head.count("\n") > (self.hints.skip or 0) + 50:
                break
        return head

    def _bytes(self, size: int) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            done, end = 0, self.path.stat().st_size
            while done < end:
                file.seek(done + size)
                length = size + len(file.readline(size))  # whole lines need no copying later
                file.seek(done)
                done += length
                self._progress = min(done / end, 1.0)
                yield file.read(length)

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise Refused(
                f"{self.path} is not {self.hints.encoding.upper().removesuffix('-SIG')} text; "
                "name its encoding, as in --encoding cp1252 or --encoding utf-16"
            ) from None

    def _body(self, as_text: Sequence[int]) -> Iterator[Cells]:
        size = max(PIECE_BYTES, LEAST_ROWS * _CELL_BYTES * len(self.names))
        return self._parsed(self._bytes(size), as_text)

    def _parsed(self, source: Iterable[bytes], as_text: Sequence[int]) -> Iterator[Cells]:
        before = self._skip
        pieces = below(whole_rows(self.path, source, self.hints.encoding), self._skip)
        # Polars uses every core, but only between the steps that look a piece over, so pieces overlap.
        with self._decoding(), ThreadPoolExecutor(_AT_ONCE) as pool:
            begun = ((piece, self._progress, pool.submit(self._regular, piece, as_text)) for piece in pieces)
            for piece, progress, parsing in begun if self.live else _ahead(begun, _AT_ONCE):
                frame = parsing.result()
                for part, lines in self._parts(piece, frame, before, as_text):
                    yield Cells(part, lines, progress)
                before += count(piece, "\n") if frame is None else len(frame)

    def _parts(
        self, piece: bytes, frame: pl.DataFrame | None, before: int, as_text: Sequence[int]
    ) -> Iterator[tuple[pl.DataFrame, NDArray[np.int64]]]:
        """The piece's rows with their line numbers. `frame` is what `_regular` made of it."""
        if frame is not None:
            yield frame, np.arange(before + 1, before + 1 + len(frame))
        elif len(piece) > _SLOW_BYTES and (cut := last_row_end(piece, len(piece) // 2)):
            for half in (piece[:cut], piece[cut:]):
                yield from self._parts(half, self._regular(half, as_text), before, as_text)
                before += count(half, "\n")
        else:
            ended = before + count(piece, "\n")
            rows = list(split_rows(self.path, piece.decode(), self._separator, before, strict=True))
            rows = [row for row in rows if self._is_row(row, is_ended=row.line <= ended)]
            yield self._frame(rows), np.array([row.line for row in rows], int)

    def _regular(self, piece: bytes, as_text: Sequence[int]) -> pl.DataFrame | None:
        """A row for each line, if all have the same number of cells and none is a comment or blank."""
        has_comment = any(mark in piece and b"\n" + mark in piece for mark in (b"#", b"%"))
        if has_comment or piece[:1] in b"#%/" or not piece.endswith(b"\n"):
            return None
        if self._separator == BLANKS and (b"  " in piece[:4096] or b"\t" in piece or piece[:1] == b" "):
            piece = single_spaced(piece)
        line = piece[: piece.index(b"\n")].decode()
        top = next(split_rows(self.path, line + "\n", self._separator)).cells
        cells = line.count(" ") + 1 if self._separator == BLANKS else len(top)
        if len(top) < self._least_cells or (self._separator == BLANKS and len(line.split()) != len(top)):
            return None
        as_text = [*as_text, *(self.time_columns if self.on_times else ())]
        numeric = {*self.signals, *self.time_columns} - {*self.texts, *as_text}
        # Polars takes a point for a decimal mark even among decimal commas, where it separates thousands.
        in_dates = sum(top[n].count(".") for n in {*self.time_columns} & {*self.texts} if n < len(top))
        is_plain = (
            self._mark == "." or b"." not in piece or count(piece, ".") == count(piece, "\n") * in_dates
        )
        frame = self._typed(piece, cells, numeric) if is_plain else None
        frame = self._typed(piece, cells, set()) if frame is None else frame
        return None if frame is None else self._checked(frame, piece, as_text)

    def _typed(self, piece: bytes, cells: int, numeric: set[int]) -> pl.DataFrame | None:
        try:
            return pl.read_csv(
                piece,
                has_header=False,
                separator=self._separator,
                schema={str(n): pl.Float64 if n in numeric else pl.String for n in range(cells)},
                decimal_comma=self._mark == ",",
                null_values=list(self.hints.missing) if self.hints.missing and numeric else None,
            )
        except pl.exceptions.PolarsError:
            return None

    def _checked(self, frame: pl.DataFrame, piece: bytes, as_text: Sequence[int]) -> pl.DataFrame | None:
        width, separator = len(self.names), self._separator
        # Text that nobody reads is not worth trimming, unless it decides whether a row is empty.
        is_filled = any(column.dtype == pl.Float64 and not column.has_nulls() for column in frame)
        texts = [
            pl.nth(n).str.strip_chars()
            for n, dtype in enumerate(frame.dtypes)
            if dtype == pl.String and (n in as_text or n not in self.texts or not is_filled)
        ]
        frame = frame.with_columns(pl.when(text != "").then(text) for text in texts)
        spans_lines = b'"' in piece and len(frame) != count(piece, "\n")
        if spans_lines or any(column.count() for column in frame[:, width:]):
            return None
        # Polars fills up a short or blank line with nulls.
        gaps = any(column.has_nulls() for column in frame[:, : self._least_cells])
        if gaps and (separator == BLANKS or count(piece, separator) != len(frame) * (frame.width - 1)):
            return None
        absent = (pl.lit(None, pl.String).alias(str(n)) for n in range(frame.width, width))
        return frame[:, :width].with_columns(absent)

    def _is_row(self, row: Row, is_ended: bool) -> bool:
        cells, width = len(row.cells), len(self.names)
        if row.is_comment or not cells:
            return width == 1 and not cells  # with several columns, even an empty row has its separators
        if self._least_cells <= cells <= width:
            return True
        if not is_figure(row.cells[0]) and (self._separator == BLANKS or not any(map(is_figure, row.cells))):
            row.cells[:] = [" ".join(row.cells).strip()]  # a remark
        elif row.width > width or (cells < width and self._separator == BLANKS and is_ended):
            raise Refused(
                f"{self.path}, line {row.line}: {row.width} cells, but the table has {width} columns. "
                "Quote a cell that holds the separator, or name another with --separator"
            )
        elif cells < width and not is_ended:
            self.note(f"the last line of {self.path} is cut off, and was left out")
            return False
        elif cells < width:
            self.note(f"some lines of {self.path} have too few cells; the last were taken as missing")
        return True


def _ahead(items: Iterator[T], lead: int) -> Iterator[T]:
    """The same items, each made that many steps before it is handed on."""
    waiting = deque(islice(items, lead))
    for item in items:
        waiting.append(item)
        yield waiting.popleft()
    yield from waiting
