"""Reading Parquet."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from livetaps.errors import Refused, shown
from livetaps_client.recordings.layout import HEAD_ROWS, Layout, sort_columns
from livetaps_client.recordings.recording import BLOCK_VALUES, Hints, Recording, Samples


class ParquetTable(Recording):
    def __init__(self, path: Path, hints: Hints) -> None:
        super().__init__(path, hints)
        self._table = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
        with self._explained():
            head = self._table.head(min(HEAD_ROWS, BLOCK_VALUES // len(self._table.collect_schema()) + 1))
            columns = head.collect().get_columns()
            self._rows: int = self._table.select(pl.len()).collect().item()
        self._numeric = [column.dtype.is_numeric() or column.dtype == pl.Boolean for column in columns]
        cells = [
            list(map(str, column.cast(pl.Float64).drop_nulls())) if numeric else ["text"]
            for column, numeric in zip(columns, self._numeric, strict=True)
        ]
        layout = Layout([column.name for column in columns], 0)
        sort_columns(path, layout, cells, hints)
        self.names, self.signals, self.texts = layout.names, layout.signals, layout.texts
        self.rate, self.notes = layout.rate, layout.notes

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except pl.exceptions.PolarsError as error:
            raise Refused(f"cannot read {self.path} as Parquet: {str(error).splitlines()[0]}") from None

    def cells(self, column: int) -> Iterator[pl.Series]:
        with self._explained():
            for frame in self._table.select(pl.nth(column).cast(str)).collect_batches(
                chunk_size=BLOCK_VALUES
            ):
                yield frame.to_series().drop_nulls()

    def _read(self, columns: Sequence[int]) -> Iterator[tuple[Samples, float]]:
        for column in columns:
            if not (self._numeric[column] or column in self.labels):
                raise Refused(f"{self.path}: the column {shown(self.names[column])} does not hold numbers")
        chosen = (
            pl.nth(column).cast(str if column in self.labels else float).alias(str(place))
            for place, column in enumerate(columns)
        )
        rows, count = BLOCK_VALUES // len(columns) + 1, 0
        with self._explained():
            for frame in self._table.select(chosen).collect_batches(chunk_size=rows):
                if len(frame):
                    count += len(frame)
                    frame = frame.with_columns(
                        self._numbered(column, cells)
                        for column, cells in zip(columns, frame, strict=True)
                        if column in self.labels
                    )
                    yield frame.to_numpy(order="c", writable=True), count / self._rows
