"""What every kind of recording offers: named columns, a rate, and its samples a block at a time."""

import io
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from livetaps.errors import Refused, listed, shown

if TYPE_CHECKING:
    import polars as pl

Samples = NDArray[Any]  # one row for each instant, one column for each signal: float64, or complex128

BLOCK_VALUES = 1 << 17
LEAST_ROWS = 128


def block_rows(columns: int) -> int:
    """Each column of a block has a cost of its own, so wide blocks may not be short."""
    return max(BLOCK_VALUES // columns, LEAST_ROWS)


def picked(rows: Samples, columns: Sequence[int]) -> Samples:
    """Those columns. Neighbours in order are a view."""
    run = range(columns[0], columns[-1] + 1)
    return rows[:, run.start : run.stop] if list(run) == list(columns) else rows[:, columns]


def as_block(rows: Samples, dtype: type = float) -> Samples:
    """Laid out so that x and d are then copied at most once: not at all if each is a single column."""
    with np.errstate(invalid="ignore"):  # widening a signalling NaN
        return np.asarray(rows, dtype, "F" if rows.shape[1] == 2 else "K")


@dataclass(frozen=True)
class Hints:
    """What the user knows about a file that its bytes do not say."""

    missing: tuple[str, ...] = ()  # values that stand for "no measurement"
    header: bool | None = None  # whether a table's first row holds names; None leaves it to the reader
    separator: str | None = None  # between the cells of text; " " is any run of blanks
    decimal: str | None = None  # the mark in a number, "." or ","; the other may then group thousands
    skip: int | None = None  # lines above a table's names, or above its samples if it has no names
    keep_empty: bool | None = None  # whether a table's empty rows are missing samples, or nothing
    day_first: bool | None = None  # whether 01/02/2024 is in February
    encoding: str = "utf-8-sig"  # UTF-8, with or without a byte-order mark
    sheet: str | None = None  # of a workbook: a name, or a number from 1
    raw: str | None = None  # the type of the samples in a file that has no header
    channels: int | None = None  # how many are interleaved in such a file
    channels_in: str | None = None  # "rows" or "columns" of a matrix

    def __post_init__(self) -> None:
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)  # `codecs.lookup` also takes hex and zlib
        except LookupError:
            raise Refused(f"--encoding takes a name such as cp1252, not {shown(self.encoding)}") from None

    @property
    def missing_texts(self) -> list[str]:
        return ["", "nan", "NaN", *self.missing]

    @property
    def missing_numbers(self) -> list[float]:
        return [float(value) for value in self.missing if is_number(value)]


def is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


class Recording(ABC):
    """A reader's constructor looks at the start of the file only, and fills in the attributes."""

    names: list[str]  # of all the columns; empty text where the file gives none
    signals: list[int]  # the columns that hold measurements, unlike times and labels
    rate: float | None
    live = False  # whether it can be read only once, as it arrives

    def __init__(self, path: Path, hints: Hints) -> None:
        self.path = path
        self.files = [path]  # all that it is made of
        self.hints = hints
        self.length = math.inf  # in rows; judged from what `blocks` has read so far
        self.notes: list[str] = []
        self.texts: list[int] = []  # the columns that begin with text and no numbers
        self.labels: dict[int, list[str]] = {}  # for a column, names whose places are read instead of them
        self.rows: int | None = None  # the exact length, where it is known without reading the samples
        self.units: list[str] = []  # one for each column, or none at all
        self.complex_columns: list[int] = []  # a block that has any of these is complex
        self.time_columns: list[int] = []
        # Called with the cells of the time columns, as they were typed, just before each block is yielded.
        self.on_times: Callable[[pl.DataFrame], None] | None = None

    @abstractmethod
    def _read(self, columns: Sequence[int]) -> Iterator[tuple[Samples, float]]:
        """Blocks of bounded size, each with the part of the file that has been read by its end."""

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def choose(self, columns: Sequence[int]) -> None:  # noqa: B027
        """Where columns differ in rate or length, take those of these."""

    def cells(self, column: int) -> Iterator["pl.Series"]:
        """A table's column as text, a block at a time."""
        raise Refused(f"{self.path} holds only numbers, so it has no labels; give --classes instead")

    def blocks(self, columns: Sequence[int]) -> Iterator[Samples]:
        """The samples of those columns, with NaN for each that is missing."""
        markers, count = self.hints.missing_numbers, 0
        measured = np.array([column not in self.labels for column in columns], bool)
        for block, part in self._read(columns):
            count += len(block)
            self.length = count / part if part else math.inf
            yield np.where(np.isin(block, markers) & measured, np.nan, block) if markers else block

    @property
    def timed(self) -> bool:
        """Whether each row has a time."""
        return bool(self.time_columns)

    def timed_blocks(self, columns: Sequence[int]) -> Iterator[tuple[Samples, Samples]]:
        """`blocks`, each after the times of its rows in seconds."""
        for block in self.blocks([self.time_columns[0], *columns]):
            yield block[:, 0].real, block[:, 1:]

    def _numbered(self, column: int, cells: "pl.Series") -> "pl.Series":
        """Each label's number, or null where it is missing."""
        labels = self.labels[column]
        numbers = cells.replace_strict(labels, range(len(labels)), default=None).cast(float)
        if len(strays := cells.filter(numbers.is_null() & ~cells.is_in(self.hints.missing_texts))):
            raise Refused(
                f"{self.path}, column {self.label(column)}: {shown(strays[0])} is none of the labels "
                f"{listed(labels)}. If it marks a missing sample, name it with --missing"
            )
        return numbers

    def label(self, column: int) -> str:
        return self.names[column] or str(column + 1)

    def listing(self) -> str:
        """The columns, for a message."""
        each = [f"{n} {shown(name)}" if name else str(n) for n, name in enumerate(self.names, 1)]
        return ", ".join(each if len(each) <= 20 else [*each[:18], "...", each[-1]])

    def find(self, wanted: str) -> list[int]:
        """The columns that a user means by a name in any case, a number from 1, a range, or a list."""
        wanted = wanted.strip()
        if span := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", wanted):
            first, last = int(span[1]), int(span[2] or span[1])
            if 1 <= first <= last <= len(self.names):
                return list(range(first - 1, last))
        named = [n for n, name in enumerate(self.names) if name and name.casefold() == wanted.casefold()]
        named = [n for n in named if self.names[n] == wanted] or named
        if len(named) > 1:
            numbers = " or ".join(str(n + 1) for n in named)
            raise Refused(f"{self.path} has several columns named {shown(wanted)}; give a number: {numbers}")
        if named:
            return named
        if "," in wanted:
            return [column for part in wanted.split(",") for column in self.find(part)]
        lack = f"{self.path} has no column {shown(wanted)}; its columns are {self.listing()}"
        raise Refused("; ".join([lack, *self.notes]))
