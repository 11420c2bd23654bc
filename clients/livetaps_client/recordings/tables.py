"""Tables. A signal is written as one column, such as e, or as e_NAME for each of several."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from livetaps_client.recordings.results import Results, Writer
from livetaps_client.terminal.text import printable


def _suffixes(names: Sequence[str]) -> list[str]:
    suffixes = [f"_{printable(name)}" for name in names] if len(names) > 1 else [""]
    if len(set(suffixes)) < len(suffixes):
        return [f"{suffix}_{n}" for n, suffix in enumerate(suffixes, 1)]
    return suffixes


class _Table(Writer):
    """All are doubles, whose digits read back as the very values that narrower types held."""

    @property
    def schema(self) -> pl.Schema:
        # The prefix also keeps a spreadsheet from taking a name for a formula.
        names = [signal + suffix for signal, names in self.columns.items() for suffix in _suffixes(names)]
        parts = ("_re", "_im") if self.is_complex else ("",)
        return pl.Schema({name + part: pl.Float64() for name in names for part in parts})

    def frames(self, results: Results) -> Iterator[pl.DataFrame]:
        schema = self.schema
        for blocks in zip(*map(results.blocks, self.columns), strict=True):
            rows = np.hstack(blocks, dtype=complex if self.is_complex else float)
            yield pl.DataFrame(rows.view(np.float64), schema=schema, orient="row")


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
