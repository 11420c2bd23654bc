"""Results as tables: columns y and e, or y_NAME and e_NAME for each of several outputs."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from livetaps_client.recordings.results import Results, Writer
from livetaps_client.terminal.text import printable


class _Table(Writer):
    @property
    def schema(self) -> pl.Schema:
        # The prefix also keeps a spreadsheet from taking a name for a formula.
        suffixes = [f"_{printable(name)}" for name in self.names] if len(self.names) > 1 else [""]
        if len(set(suffixes)) < len(suffixes):
            suffixes = [f"{suffix}_{n}" for n, suffix in enumerate(suffixes, 1)]
        return pl.Schema({signal + suffix: pl.Float64() for signal in "ye" for suffix in suffixes})

    def frames(self, results: Results) -> Iterator[pl.DataFrame]:
        for y, e in zip(results.blocks("y"), results.blocks("e"), strict=True):
            yield pl.DataFrame(np.hstack([y, e]), schema=self.schema, orient="row")


class Csv(_Table):
    def write(self, draft: Path, results: Results) -> list[str]:
        with draft.open("wb") as file:
            # Some spreadsheets also split at semicolons, which would start a new cell inside a bare name.
            risky = any(";" in name for name in self.schema)
            self.schema.to_frame().write_csv(file, quote_style="always" if risky else "necessary")
            for frame in self.frames(results):
                frame.write_csv(file, include_header=False)
        return []


class Parquet(_Table):
    def write(self, draft: Path, results: Results) -> list[str]:
        try:
            register_io_source(lambda *_: self.frames(results), schema=self.schema).sink_parquet(draft)
        except pl.exceptions.PolarsError as error:
            raise OSError(f"cannot write {self.path}: {error}") from None
        return []
