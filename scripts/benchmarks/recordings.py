"""Replaying text as loggers and spreadsheets save it, beside polars reading it when told the dialect."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from benchmarks import Row, Run
from benchmarks.replay import GOAL, SAMPLES, plant, replayed

_COUNT = pl.int_range(SAMPLES)
_STAMPS = pl.lit(datetime(2024, 1, 1)) + pl.duration(seconds=_COUNT)
_GERMAN = {"separator": ";", "decimal_comma": True}
DIALECTS: dict[str, tuple[list[pl.Expr], dict[str, Any], str]] = {
    "a time column": ([(_COUNT / 1000).alias("time")], {}, "\n"),
    "dates": ([_STAMPS.dt.to_string("%F %T").alias("date")], {}, "\n"),
    "decimal commas, CRLF": ([], _GERMAN, "\r\n"),
    "decimal commas, dates": ([_STAMPS.dt.to_string("%d.%m.%Y %T").alias("date")], _GERMAN, "\r\n"),
}


@contextmanager
def beside_polars(times: list[pl.Expr], dialect: dict[str, Any], line_end: str) -> Iterator[tuple[Run, Run]]:
    with TemporaryDirectory() as folder:
        table = pl.DataFrame(plant(), ["x", "d"]).select(*times, "x", "d")
        table.write_csv(path := Path(folder, "plant.csv"), line_terminator=line_end, **dialect)
        yield partial(replayed, path, "nlms"), partial(pl.read_csv, path, **dialect)


def rows() -> Iterator[Row]:
    for name, dialect in DIALECTS.items():
        yield Row(
            f"replay CSV with {name}", "polars reading", GOAL, SAMPLES, partial(beside_polars, *dialect)
        )
