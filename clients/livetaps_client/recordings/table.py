"""What text, workbooks and Parquet share: cells become samples, or are reported with their place."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from livetaps.errors import Refused, shown
from livetaps_client.recordings.clock import DAY
from livetaps_client.recordings.columns import sort_columns
from livetaps_client.recordings.notation import decimal_mark, is_numeral, to_numbers
from livetaps_client.recordings.recording import Recording, Samples


class Cells(NamedTuple):
    """Some rows of a table. Its columns are numbers or trimmed text, with null for an empty cell."""

    frame: pl.DataFrame
    lines: NDArray[np.int64]
    progress: float  # the part of the file that has been read by their end

    def only(self, rows: NDArray[np.bool_]) -> "Cells":
        return self if rows.all() else Cells(self.frame.filter(rows), self.lines[rows], self.progress)


class Table(Recording):
    _line = "line"  # what a message calls a row
    _usual_mark = "."
    _latest: pl.DataFrame  # the cells of the last block that was read
    _mark: str | None = None  # the decimal mark, once a number has shown it

    @abstractmethod
    def _cells(self, as_text: Sequence[int]) -> Iterator[Cells]:
        """The rows of samples. Text in the given columns is left as it was typed."""

    def _describe(self, names: list[str], units: list[str], head: pl.DataFrame) -> None:
        """Fill in the attributes, from the first samples as text."""
        self._columns = found = sort_columns(self.path, names, units, head, self._mark, self.hints)
        self.names, self.signals, self.texts, self.rate = names, found.signals, found.texts, found.rate
        self.time_columns = found.times
        self.units = ["" if is_numeral(unit) else unit.strip("[]()") for unit in units] if any(units) else []
        self.notes += found.notes

    def cells(self, column: int) -> Iterator[pl.Series]:
        for cells in self._cells([column]):
            yield cells.frame.to_series(column).cast(str).drop_nulls()

    @property
    def timed(self) -> bool:
        return self._columns.clock is not None

    def timed_blocks(self, columns: Sequence[int]) -> Iterator[tuple[Samples, Samples]]:
        assert self._columns.clock
        for block in self.blocks(columns):
            yield self._columns.clock(self._latest), block

    def _read(self, columns: Sequence[int]) -> Iterator[tuple[Samples, float]]:
        count, first = 0, None
        for cells in self._cells(list(self.labels)):
            values = np.empty((len(columns), len(cells.frame)))
            for place, column in enumerate(columns):
                values[place] = self._numbers(cells, column).to_numpy()
            count, self._latest = count + len(cells.frame), cells.frame
            first = cells.frame.head(1) if first is None else first
            self._check_pace(first, cells, count)
            if self.on_times and self.time_columns:
                self.on_times(self._times(cells.frame))
            yield values.T, cells.progress

    def _times(self, frame: pl.DataFrame) -> pl.DataFrame:
        names = [self.names[column] or "time" for column in self.time_columns]
        times = []
        for column, name in zip(self.time_columns, names, strict=True):
            cells = frame.to_series(column)
            if cells.dtype == pl.String and self._mark == "," and column not in self.texts:
                cells = cells.str.replace_many({".": "", ",": "."})  # as the results beside them will have
            times.append(cells.alias(f"{name}_{column + 1}" if names.count(name) > 1 else name))
        return pl.DataFrame(times)

    def _check_pace(self, first: pl.DataFrame, cells: Cells, count: int) -> None:
        """The rate came from the first rows. Tell the user if later ones do not keep to it."""
        timer, rate = self._columns.timer, self.rate
        if not (timer and rate):
            return
        late = timer(cells.frame.tail(1))[0] - timer(first)[0] - (count - 1) / rate
        if self.time_columns[0] in self.texts and rate * DAY > 2:  # a clock with no date starts over each day
            late = (late + DAY / 2) % DAY - DAY / 2
        if abs(late) * rate > 0.6 + count * self._columns.doubt:
            self._columns.timer = None
            self.note(
                f"by {self._line} {cells.lines[-1]}, the times in {self.path} have left their rate of "
                f"{rate:g} a second; each row is one sample"
            )

    def _numbers(self, cells: Cells, column: int) -> pl.Series:
        texts = cells.frame.to_series(column)
        if column in self.labels:
            return self._numbered(column, texts.cast(str))
        if texts.dtype == pl.Float64:  # even a cast that does nothing goes through a query
            return texts
        if texts.dtype.is_numeric() or texts.dtype in (pl.Boolean, pl.Null):
            return texts.cast(pl.Float64)
        if texts.dtype != pl.String:
            raise Refused(f"{self.path}: the column {shown(self.label(column))} does not hold numbers")
        if self.hints.missing:
            texts = texts.replace(list(self.hints.missing), None)
        self._mark = self._mark or decimal_mark(self.path, texts, self._usual_mark)
        numbers = to_numbers(texts, self._mark)
        if numbers.null_count() > texts.null_count():
            row = (numbers.is_null() & texts.is_not_null()).arg_true()[0]
            raise self._bad_cell(cells.lines[row], column, texts[row])
        return numbers

    def _bad_cell(self, line: int, column: int, cell: str) -> Refused:
        name = f" ({shown(self.names[column])})" if self.names[column] else ""
        if is_numeral(cell):
            advice = f"The decimal mark was taken to be {shown(self._mark)}; --decimal sets it"
        else:
            advice = "If it marks a missing sample, name it with --missing; --skip passes over a title"
        return Refused(
            f"{self.path}, {self._line} {line}, column {column + 1}{name}: "
            f"{shown(cell)} is not a number. {advice}"
        )
