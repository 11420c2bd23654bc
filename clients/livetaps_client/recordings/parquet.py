"""Reading Parquet."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs

from livetaps.errors import Refused
from livetaps_client.recordings.layout import HEAD_ROWS
from livetaps_client.recordings.notation import decimal_mark
from livetaps_client.recordings.recording import Hints, block_rows
from livetaps_client.recordings.table import Cells, Table


class ParquetTable(Table):
    _line = "row"

    def __init__(self, path: Path, hints: Hints) -> None:
        super().__init__(path, hints)
        with self._explained():
            table = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
            schema = table.collect_schema()
            self._table = table.with_columns(
                cs.duration().dt.total_nanoseconds() / 1e9,
                cs.boolean().cast(pl.UInt8),
                cs.time().dt.to_string("%T%.f"),
                (cs.string(include_categorical=True) | cs.enum())
                .cast(str)
                .str.strip_chars()
                .replace("", None),
                (cs.nested() | cs.binary()).is_null().replace_strict({False: "(no number)", True: None}),
            )
            self._height = block_rows(len(schema) or 1)
            head = self._table.head(min(HEAD_ROWS, self._height)).collect()
            self.rows = table.select(pl.len()).collect().item()
        typed = [cell for column in head.select(cs.string()) for cell in column]
        self._mark = hints.decimal or decimal_mark(path, typed, ".")
        numerals = cs.numeric().cast(str).str.replace(".", self._mark or ".", literal=True)
        units = ["s" if dtype == pl.Duration else "" for dtype in schema.dtypes()]
        self._describe(schema.names(), units, head.with_columns(numerals).cast(pl.String))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except pl.exceptions.PolarsError as error:
            raise Refused(f"cannot read {self.path} as Parquet: {str(error).splitlines()[0]}") from None

    def _cells(self, as_text: Sequence[int]) -> Iterator[Cells]:
        count = 0
        with self._explained():
            for frame in self._table.collect_batches(chunk_size=self._height):
                if len(frame):
                    lines = np.arange(len(frame)) + count + 1
                    count += len(frame)
                    yield Cells(frame, lines, count / (self.rows or count))
