"""Reading delimited text. Polars parses what is regular, and `csv` the few stretches that are not."""

import codecs
import io
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from livetaps.errors import Refused, shown
from livetaps_client.recordings.dialect import BLANKS, find_separator, single_spaced, split_rows
from livetaps_client.recordings.layout import HEAD_ROWS, Row, is_figure
from livetaps_client.recordings.recording import Hints
from livetaps_client.recordings.sheet import Sheet
from livetaps_client.recordings.table import Cells

HEAD_BYTES = 1 << 18
PIECE_BYTES = 1 << 22
_SLOW_BYTES = 1 << 16  # an irregular piece is cut down to this, so that most of it is still parsed quickly
_LONGEST_LINE = 1 << 24


class DelimitedText(Sheet):
    def __init__(self, path: Path, hints: Hints) -> None:
        super().__init__(path, hints)
        head = self._head()
        if "\0" in head:
            raise self._not_text()
        self._separator, self.notes = find_separator(path, head, hints)
        self._usual_mark = "," if self._separator == ";" else "."
        rows = split_rows(path, head, self._separator)
        self._lay_out([row for row, _ in zip(rows, range((hints.skip or 0) + 2 * HEAD_ROWS), strict=False)])

    def _head(self) -> str:
        head = b""
        for piece in self._pieces(self._bytes(HEAD_BYTES)):
            head += piece
            if head.count(b"\n") > (self.hints.skip or 0) + 50:
                break
        return head.decode()

    def _bytes(self, size: int) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            self._size, self._done = self.path.stat().st_size, 0
            for data in iter(partial(file.read, size), b""):
                self._done += len(data)
                yield data

    def _progress(self) -> float:
        return self._done / self._size

    def _not_text(self) -> Refused:
        name = "UTF-8" if self.hints.encoding == Hints.encoding else self.hints.encoding
        return Refused(
            f"{self.path} is not {name} text; name its encoding, as in --encoding cp1252 or utf-16"
        )

    def _pieces(self, source: Iterable[bytes]) -> Iterator[bytes]:
        """Whole rows, in UTF-8 with line feeds. Only the last can lack its line end."""
        try:
            io.TextIOWrapper(io.BytesIO(), self.hints.encoding)
        except LookupError:
            raise Refused(
                f"--encoding takes a name such as cp1252, not {shown(self.hints.encoding)}"
            ) from None
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(self.hints.encoding)(), True)
        rest = b""
        try:
            for data in source:
                data = rest + decoder.decode(data).encode()
                end = _last_row_end(data, len(data))
                if len(rest := data[end:]) > _LONGEST_LINE:
                    raise Refused(
                        f"{self.path} has a line of over 16 MB; each sample needs a line of its own"
                    )
                if end:
                    yield data[:end]
            if rest := rest + decoder.decode(b"", final=True).encode():
                yield rest
        except UnicodeError:
            raise self._not_text() from None

    def _body(self, as_text: Sequence[int]) -> Iterator[Cells]:
        # The next piece is parsed while the filter works on this one.
        cells = self._parsed(self._bytes(PIECE_BYTES), as_text)
        with ThreadPoolExecutor(1) as ahead:
            coming = ahead.submit(next, cells, None)
            while ready := coming.result():
                coming = ahead.submit(next, cells, None)
                yield ready

    def _parsed(self, source: Iterable[bytes], as_text: Sequence[int]) -> Iterator[Cells]:
        before = 0
        for piece in self._pieces(source):
            while before < self._skip and piece:
                before, piece = before + 1, piece.partition(b"\n")[2]
            if piece:
                lines = _count(piece, "\n")
                yield from self._parse(piece, before, lines, as_text)
                before += lines

    def _parse(self, piece: bytes, before: int, lines: int, as_text: Sequence[int]) -> Iterator[Cells]:
        if (frame := self._regular(piece, lines, as_text)) is not None:
            yield Cells(frame, np.arange(before + 1, before + 1 + lines), self._progress())
        elif len(piece) > _SLOW_BYTES and (cut := _last_row_end(piece, len(piece) // 2)):
            upper = _count(piece[:cut], "\n")
            yield from self._parse(piece[:cut], before, upper, as_text)
            yield from self._parse(piece[cut:], before + upper, lines - upper, as_text)
        else:
            rows = list(split_rows(self.path, piece.decode(), self._separator, before, strict=True))
            rows = [row for row in rows if self._is_row(row, is_ended=row.line <= before + lines)]
            yield Cells(self._frame(rows), np.array([row.line for row in rows], int), self._progress())

    def _regular(self, piece: bytes, lines: int, as_text: Sequence[int]) -> pl.DataFrame | None:
        """A row for each line, if all have the same number of cells and none is a comment."""
        if not lines or not piece.endswith(b"\n") or piece[:1] in b"#%/":
            return None
        if any(mark in piece and b"\n" + mark in piece for mark in (b"#", b"%")):
            return None
        numeric = {*self.signals, *(() if self.on_times else self.time_columns)} - {*self.texts, *as_text}
        if self._separator == BLANKS and (b"  " in piece[:4096] or b"\t" in piece or piece[:1] == b" "):
            piece = single_spaced(piece)
        # Polars takes a point for a decimal mark even among decimal commas, where it separates thousands.
        if self._mark == "." or b"." not in piece:
            frame = self._typed(piece, lines, numeric)
        elif (frame := self._typed(piece.replace(b".", b"\x1e"), lines, numeric)) is not None:
            frame = frame.with_columns(pl.col(pl.String).str.replace_all("\x1e", ".", literal=True))
        return self._typed(piece, lines, set()) if frame is None else frame

    def _typed(self, piece: bytes, lines: int, numeric: set[int]) -> pl.DataFrame | None:
        separator, width = self._separator, len(self.names)
        top = next(split_rows(self.path, piece[: piece.index(b"\n") + 1].decode(), separator))
        cells = piece.count(b" ", 0, piece.index(b"\n")) + 1 if separator == BLANKS else len(top.cells)
        if cells < self._least_cells or (separator == BLANKS and len(top.cells) != top.width):
            return None
        try:
            frame = pl.read_csv(
                piece,
                has_header=False,
                separator=separator,
                schema={str(n): pl.Float64 if n in numeric else pl.String for n in range(cells)},
                decimal_comma=self._mark == ",",
                null_values=list(self.hints.missing) if self.hints.missing and numeric else None,
            )
        except pl.exceptions.PolarsError:
            return None
        if len(frame) != lines or any(column.null_count() < lines for column in frame[:, width:]):
            return None
        # Polars fills up a short or blank line with nulls.
        gaps = any(column.has_nulls() for column in frame[:, : self._least_cells])
        if gaps and (separator == BLANKS or _count(piece, separator) != lines * (cells - 1)):
            return None
        absent = [pl.lit(None, pl.String).alias(str(n)) for n in range(cells, width)]
        trimmed = pl.col(pl.String).str.strip_chars()
        if absent or pl.String in frame.dtypes:
            frame = frame.with_columns(pl.when(trimmed != "").then(trimmed), *absent)
        return frame[:, :width]

    def _is_row(self, row: Row, is_ended: bool) -> bool:
        count, width = len(row.cells), len(self.names)
        if row.is_comment or not count:
            return width == 1 and not count  # with several columns, even an empty row has its separators
        if self._least_cells <= count <= width:
            return True
        if not is_figure(row.cells[0]) and (self._separator == BLANKS or not any(map(is_figure, row.cells))):
            row.cells[:] = [" ".join(row.cells).strip()]  # a remark
        elif row.width > width or (count < width and self._separator == BLANKS and is_ended):
            raise Refused(
                f"{self.path}, line {row.line}: {row.width} cells, but the table has {width} columns. "
                "Quote a cell that holds the separator, or name another with --separator"
            )
        elif count < width and not is_ended:
            self._note(f"the last line of {self.path} is cut off, and was left out")
            return False
        elif count < width:
            self._note(f"some lines of {self.path} have too few cells; the last were taken as missing")
        return True


def _count(data: bytes, character: str) -> int:
    """Several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))


def _last_row_end(data: bytes, stop: int) -> int:
    """Where the last whole row before `stop` ends, which is not within quotation marks."""
    end = data.rfind(b"\n", 0, stop) + 1
    quote = data.rfind(b'"', max(end - _SLOW_BYTES, 0), end)
    if quote >= 0 and _count(data[:end], '"') % 2:
        return data.rfind(b"\n", 0, quote) + 1
    return end
