"""Reading a sheet of a workbook."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from livetaps.errors import Refused, listed, shown
from livetaps.extras import require
from livetaps_client.recordings.layout import HEAD_ROWS, Row
from livetaps_client.recordings.notation import decimal_mark
from livetaps_client.recordings.recording import Hints, block_rows
from livetaps_client.recordings.sheet import Sheet
from livetaps_client.recordings.table import Cells

_ERRORS = {
    "Div0": "#DIV/0!",
    "NA": "#N/A",
    "Name": "#NAME?",
    "Null": "#NULL!",
    "Num": "#NUM!",
    "Ref": "#REF!",
    "Value": "#VALUE!",
}


class Workbook(Sheet):
    """The library loads a sheet whole, which the format limits to a million rows."""

    _line = "row"

    def __init__(self, path: Path, hints: Hints) -> None:
        super().__init__(path, hints)
        fastexcel = require("fastexcel", "xlsx")
        require("pyarrow", "xlsx")
        try:
            book = fastexcel.read_excel(path)
            self._sheet = self._load(book, self._choose(book))
        except fastexcel.FastExcelError as error:
            raise Refused(f"cannot read {path} as a workbook: {str(error).splitlines()[0]}") from None
        head = self._sheet.head((hints.skip or 0) + 2 * HEAD_ROWS).fill_null("")
        self._lay_out([Row(line, list(cells)) for line, cells in enumerate(head.iter_rows(), 1)])

    def _choose(self, book: Any) -> str:
        """The sheet that the user named, or else the one with most numbers at its top."""
        names: list[str] = book.sheet_names
        if wanted := self.hints.sheet:
            known = {str(n): name for n, name in enumerate(names, 1)} | {n.casefold(): n for n in names}
            if wanted.casefold() not in known:
                raise Refused(f"{self.path} has no sheet {shown(wanted)}; its sheets are {listed(names)}")
            return known[wanted.casefold()]
        if len(names) == 1:
            return names[0]
        tops = {name: pl.DataFrame(_read(book, name, "float", n_rows=HEAD_ROWS)) for name in names}
        counts = {name: sum(column.count() for column in top) for name, top in tops.items()}
        fullest = max(names, key=counts.__getitem__)
        if sum(map(bool, counts.values())) > 1:
            self.note(f"the sheet {shown(fullest)} was read, of {listed(names)}; --sheet takes another")
        return fullest

    def _load(self, book: Any, name: str) -> pl.DataFrame:
        """As text. The library's own text rounds numbers, so these are read again and written in full."""
        texts = _texts(book, name).select(pl.all().str.strip_chars().replace("", None))
        if texts.is_empty():
            raise Refused(f"{self.path} holds no samples in its sheet {shown(name)}")
        is_typed = pl.all().cast(pl.Float64, strict=False).is_null()
        typed = pl.concat(texts.head(HEAD_ROWS).select(pl.when(is_typed).then(pl.all())).get_columns())
        self._mark = self.hints.decimal or decimal_mark(self.path, typed, ".") or "."
        columns = [
            numbers.cast(str)
            .str.strip_suffix(".0")
            .str.replace(".", self._mark, literal=True)
            .zip_with(cells.cast(pl.Float64, strict=False).is_not_null() & numbers.is_not_null(), cells)
            for cells, numbers in zip(texts, pl.DataFrame(_read(book, name, "float")), strict=True)
        ]
        return pl.DataFrame(columns)

    def _body(self, as_text: Sequence[int]) -> Iterator[Cells]:
        width, height = len(self.names), len(self._sheet)
        rows = block_rows(width)
        for start in range(self._skip, height, rows):
            frame = self._sheet[start : start + rows, :width]
            cells = Cells(frame, np.arange(len(frame)) + start + 1, (start + len(frame)) / height)
            yield cells.only(~frame.to_series().str.starts_with("# ").fill_null(False).to_numpy())


def _read(book: Any, name: str, dtype: str, **limits: int) -> Any:
    return book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype, **limits)


def _texts(book: Any, name: str) -> pl.DataFrame:
    """With each error cell as a spreadsheet shows it. The library leaves those empty, and lists them."""
    batch, faults = _read(book, name, "string").to_arrow_with_errors()
    errors: dict[int, dict[int, str]] = defaultdict(dict)
    for fault in faults.errors if faults else ():
        row, column = fault.offset_position
        errors[column][row] = _ERRORS.get(re.findall(r"\w+", fault.detail)[-1], "#ERROR!")
    columns = pl.DataFrame(batch).get_columns()
    for column, cells in errors.items():
        columns[column].scatter(list(cells), list(cells.values()))
    return pl.DataFrame(columns)
