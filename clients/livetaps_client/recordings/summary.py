"""What a recording holds, column by column, from one pass over its samples."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from livetaps.errors import Refused
from livetaps_client.recordings.channels import Channels
from livetaps_client.recordings.recording import Recording


@dataclass
class Column:
    number: int
    name: str
    unit: str
    role: str  # signal, time, text, mixed or other
    complex: bool
    rate: float | None
    samples: int | None = None
    missing: int | None = None
    min: float | None = None  # of the magnitude, in a complex column
    max: float | None = None


def summarise(file: Recording, on_progress: Callable[[float], None]) -> list[Column]:
    """Times and text have no counts or ranges."""
    roles = (
        dict.fromkeys(file.texts, "text")
        | dict.fromkeys(file.time_columns, "time")
        | dict.fromkeys(file.signals, "signal")
    )
    complex_columns = set(file.complex_columns)
    columns = [
        Column(
            n + 1,
            name,
            file.units[n] if file.units else "",
            roles.get(n, "other"),
            n in complex_columns,
            file.rate,
        )
        for n, name in enumerate(file.names)
    ]
    together: dict[object, list[Column]] = {}  # those that can be read side by side
    if isinstance(file, Channels):
        for column, channel in zip(columns, file.channels, strict=True):
            column.rate = channel.rate
            if column.role != "time":
                together.setdefault((channel.rows, channel.rate), []).append(column)
    elif file.signals:
        together[None] = [columns[n] for n in file.signals]
    for done, group in enumerate(together.values()):
        for part in (_measure if file.live or isinstance(file, Channels) else _measure_readable)(file, group):
            on_progress((done + part) / len(together))
    return columns


def _measure_readable(file: Recording, columns: list[Column]) -> Iterator[float]:
    """A word far down one column of a table must not hide what the others hold."""
    problems: set[str] = set()
    waiting = [columns]
    while waiting:
        group = waiting.pop()
        try:
            yield from _measure(file, group)
        except Refused as refusal:
            if len(group) > 1:
                waiting += [group[len(group) // 2 :], group[: len(group) // 2]]
            elif str(refusal) in problems or len(problems) + 1 == len(columns):  # the fault is the file's
                raise
            else:
                problems.add(str(refusal))
                file.note(str(refusal))
                group[0].role = "mixed"


def _measure(file: Recording, columns: list[Column]) -> Iterator[float]:
    """Fills in their counts and ranges, yielding the part that is done."""
    count, missing = 0, np.zeros(len(columns), int)
    low, high = np.full((2, len(columns)), np.nan)
    is_complex = np.array([column.complex for column in columns])
    for block in file.blocks([column.number - 1 for column in columns]):
        values = np.array(
            (np.where(is_complex, abs(block), block.real) if is_complex.any() else block).T, order="C"
        )
        unknown = ~np.isfinite(values)
        values[unknown] = np.nan
        count += len(block)
        missing += unknown.sum(axis=1)
        low = np.fmin(low, np.fmin.reduce(values, axis=1, initial=np.nan))
        high = np.fmax(high, np.fmax.reduce(values, axis=1, initial=np.nan))
        yield count / file.length if count else 0.0
    for n, column in enumerate(columns):
        column.samples, column.missing = count, int(missing[n])
        if column.missing < count:
            column.min, column.max = float(low[n]), float(high[n])
