"""What the first rows of a table say about it: its header, its signals, and its time column."""

import csv
import re
from dataclasses import dataclass, field
from itertools import dropwhile, islice, zip_longest
from pathlib import Path
from typing import TextIO

import numpy as np

from livetaps.errors import Refused, shown
from livetaps_client.recordings.recording import Hints, is_number

_HEAD_CHARACTERS = 1 << 18
HEAD_ROWS = 1000
_LEAST_RAMP = 10  # fewer values can rise evenly by chance

_SECONDS = {
    "s": 1.0,
    "sec": 1.0,
    "seconds": 1.0,
    "ms": 1e-3,
    "us": 1e-6,
    "ns": 1e-9,
    "min": 60.0,
    "h": 3600.0,
}
_TIME = re.compile(r"(?:t|time|timestamp|elapsed|seconds)(?:[\W_]+(?P<unit>\w+)\W*)?", re.IGNORECASE)
_COUNTER = re.compile(r"|#|n|k|ts|id|index|row|sample|date|datetime|year|unnamed: 0", re.IGNORECASE)


@dataclass
class Layout:
    names: list[str]
    skip: int  # lines above the first sample
    signals: list[int] = field(default_factory=list)
    texts: list[int] = field(default_factory=list)
    rate: float | None = None
    notes: list[str] = field(default_factory=list)


def read_layout(path: Path, text: TextIO, hints: Hints) -> Layout:
    lines = text.readlines(_HEAD_CHARACTERS)
    if any("\0" in line for line in lines):
        raise Refused(f"{path} is not UTF-8 text; save it as CSV in UTF-8")
    reader = csv.reader(lines, skipinitialspace=True)
    rows = dropwhile(lambda row: not any(row), ([cell.strip() for cell in row] for row in reader))
    top = next(rows, None)
    if top is None:
        raise Refused(f"{path} holds no samples")
    line = reader.line_num
    body = [row for row in islice(rows, HEAD_ROWS) if any(row)]
    _check_separator(path, lines[line - 1], top, body)
    if not body and any(_is_text(cell, hints) for cell in top) and hints.header is not False:
        raise Refused(f"{path} holds no samples")
    if not any(map(is_number, top)) and sum(any(row[len(top) :]) for row in body) > len(body) / 2:
        raise Refused(
            f"{path}, line {line}: this row has fewer cells than those below it. "
            "Remove any title rows above the names, and write decimals with a point"
        )
    columns = [[*cells[1:]] for cells in islice(zip_longest(top, *body, fillvalue=""), len(top))]

    if _is_header(path, line, top, columns, hints):
        layout = Layout(top, line)
    else:
        layout = Layout([""] * len(top), line - 1)
        columns = [[cell, *cells] for cell, cells in zip(top, columns, strict=True)]
        counting = [cell for cell in top if cell]
        if hints.header is None and len(counting) > 1 and counting == [str(n) for n in range(len(counting))]:
            layout.notes.append(f"line {line} of {path} was read as samples; if it is names, give --header")
    sort_columns(path, layout, columns, hints)
    return layout


def _check_separator(path: Path, line: str, top: list[str], body: list[list[str]]) -> None:
    first_samples = ",".join(body[0] if body else top)
    for separator, name in (("\t", "tabs"), (";", "semicolons"), ("|", "bars")):
        if separator in re.sub(r'"[^"]*"', "", line).strip() and separator in first_samples:
            raise Refused(f"{path} has {name} between its cells; save it with commas and decimal points")
    words = first_samples.replace(",", ".").split()
    if len(words) > 1 and all(map(is_number, words)):
        raise Refused(f"{path} has spaces between its cells; save it with commas and decimal points")


def _is_text(cell: str, hints: Hints) -> bool:
    return bool(cell) and cell not in hints.missing and not is_number(cell)


def _is_header(path: Path, line: int, top: list[str], columns: list[list[str]], hints: Hints) -> bool:
    if hints.header is not None:
        return hints.header
    # Text at the top of a column of text, such as dates or labels, says nothing either way.
    over_numbers = [cell for cell, below in zip(top, columns, strict=True) if any(map(is_number, below))]
    names = [cell for cell in over_numbers if _is_text(cell, hints)]
    if names and any(map(is_number, top)):
        raise Refused(
            f"{path}, line {line}, column {top.index(names[0]) + 1}: {shown(names[0])} is not a number, but "
            "other cells of that row are. Give --header if the row is names, or --no-header if it is samples"
        )
    return bool(names) or all(_is_text(cell, hints) for cell in top if cell)


def sort_columns(path: Path, layout: Layout, columns: list[list[str]], hints: Hints) -> None:
    """Tell signals from labels and times, and take the rate from a time column that steps evenly."""
    for column, (name, cells) in enumerate(zip(layout.names, columns, strict=True)):
        numbers = np.array([float(cell) for cell in cells if is_number(cell)])
        if not len(numbers) and (not name or any(_is_text(cell, hints) for cell in cells)):
            layout.texts += [column] * any(_is_text(cell, hints) for cell in cells)
            continue
        time = _TIME.fullmatch(name)
        unit = _SECONDS.get((time["unit"] or "s").lower()) if time else None
        step = _even_step(numbers)
        if unit or name.lower().startswith("time") or (any(layout.names) and _COUNTER.fullmatch(name)):
            is_time = _is_monotonic(numbers[np.isfinite(numbers)])  # else T may be a temperature
        else:
            is_time = column == 0 and name.lower() != "x" and step is not None and len(numbers) >= _LEAST_RAMP
        if not is_time or len(columns) == 1:
            layout.signals.append(column)
        elif numbers[-1] < numbers[0]:
            layout.notes.append(f"time runs backwards in {path}; its rows were taken from the top down")
        elif unit and step and not layout.rate:
            layout.rate = float(f"{1 / (step * unit):.6g}")


def _is_monotonic(values: np.ndarray) -> bool:
    rising, falling = values[1:] >= values[:-1], values[1:] <= values[:-1]
    return bool(rising.all() != falling.all())


def _even_step(values: np.ndarray) -> float | None:
    """The step of values that rise evenly, but for rounding."""
    if len(values) < 2 or not np.isfinite(values).all():
        return None
    ramp, step = np.linspace(values[0], values[-1], len(values), retstep=True)
    return float(step) if np.abs(values - ramp).max() < 0.3 * step else None
