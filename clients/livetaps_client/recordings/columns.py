"""What the first samples of a table say about its columns: signals, labels or times."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from livetaps_client.recordings import clock
from livetaps_client.recordings.notation import is_error, is_numeral, to_numbers
from livetaps_client.recordings.recording import Hints

_TIME = re.compile(
    r"(?:(?:elapsed|rel|relative|unix|sample)[\W_]*)?"
    r"(?:timestamp|time|t|elapsed|epoch|zeit|temps|tiempo)"
    r"(?:(?:[\W_]+|(?<=time))(?:in )?(?P<unit>[^\W_]+)\W*)?"
    r"|(?P<bare>(?:milli|micro)?seconds|secs?|ms|millis|micros)",
    re.IGNORECASE,
)
_COUNTER = re.compile(
    r"|#|n|k|ts|id|no\.?|index|row|sample|sequence|date|datetime|year|unnamed: 0", re.IGNORECASE
)

Timer = Callable[[pl.DataFrame], clock.Seconds]


@dataclass
class Columns:
    signals: list[int] = field(default_factory=list)
    texts: list[int] = field(default_factory=list)
    times: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    rate: float | None = None
    doubt: float = 0.0  # how far off the rate may be, as a part of it
    timer: Timer | None = None  # gives rows their times, if the rate came from those
    clock: Timer | None = None  # the same however uneven they are, with dates counted from 1970


def sort_columns(
    path: Path, names: list[str], units: list[str], head: pl.DataFrame, mark: str | None, hints: Hints
) -> Columns:
    """`head` is text, with null for an empty cell."""
    found = Columns()
    stamps: list[int] = []
    timers: list[Timer] = []
    for column, (name, unit, cells) in enumerate(zip(names, units, head, strict=True)):
        numbers = to_numbers(cells, mark).drop_nulls().to_numpy()
        words = [] if len(numbers) else [cell for cell in cells.drop_nulls() if cell not in hints.missing]
        if words and not any(map(is_numeral, words)) and not all(map(is_error, words)):
            found.texts.append(column)
            stamps += [column] * clock.is_stamp(words[0])
        elif not len(numbers) and is_numeral(unit):  # an oscilloscope's setting, not a channel
            if name.lower() == "increment" and (step := to_numbers(pl.Series([unit]), mark)[0]):
                found.rate = float(f"{1 / abs(step):.12g}")
        elif len(names) > 1 and _is_time(column, names, unit, numbers[np.isfinite(numbers)]):
            found.times.append(column)
            if scale := _seconds_in(name, unit, numbers):
                timers.append(_number_timer(column, scale, mark))
                if not unit and name.lower() in ("time", "timestamp") and clock.may_be_days(numbers):
                    found.notes.append(
                        f"the times in {path} were taken as seconds; if they are a spreadsheet's dates, "
                        'name that column "time (days)", or give --rate'
                    )
            elif not any(names) and clock.is_in_seconds(numbers):
                timers.append(_number_timer(column, 1.0, mark))
                found.notes.append(f"column 1 of {path} rises evenly, so it was taken as the time in seconds")
        elif name or words or len(numbers):
            found.signals.append(column)
    found.times = sorted(found.times + stamps)
    if timers:
        _take_rate(path, found, timers[:1], head)
    if stamps and not found.rate:
        _take_rate(path, found, [_stamp_timer(stamps[:2], o) for o in clock.orders(hints.day_first)], head)
    found.clock = timers[0] if timers else _calendar(stamps[:2], hints, head) if stamps else None
    return found


def _calendar(columns: Sequence[int], hints: Hints, head: pl.DataFrame) -> Timer:
    """Of the ways to read the dates, the one that keeps the first rows closest together."""

    def seconds(rows: pl.DataFrame) -> clock.Seconds:
        return closest()(rows) + clock.EPOCH_SECONDS

    @cache
    def closest() -> Timer:
        timers = [_stamp_timer(columns, order) for order in clock.orders(hints.day_first)]
        return min(timers, key=lambda timer: np.nansum(np.abs(np.diff(timer(head)))))

    return seconds


def _is_time(column: int, names: list[str], unit: str, values: clock.Seconds) -> bool:
    name = names[column]
    counts = any(names) and (_COUNTER.fullmatch(name) or unit.lower() == "sequence")
    if not (len(values) and (counts or name.lower().startswith("time") or _seconds_in(name, unit, values))):
        return column == 0 and name.lower() != "x" and clock.is_ramp(values)
    if len(values) == 1 or (name == "T" and column):
        return column == 0
    if len(name) > 3 and (name.lower().startswith("time") or _TIME.fullmatch(name)):
        return bool(np.mean(np.diff(values) >= 0) > 0.9 or (np.diff(values) <= 0).all())  # it may restart
    return bool((np.diff(values) >= 0).all() != (np.diff(values) <= 0).all())  # else T is a temperature


def _seconds_in(name: str, unit: str, values: clock.Seconds) -> float | None:
    """The unit of a column that is named as a time."""
    unit, named = unit.strip("[]() ").lower(), _TIME.fullmatch(name)
    if not named:
        return clock.UNITS.get(unit) if name.lower() in ("", "x", "x-axis") else None
    if stated := named["unit"] or named["bare"] or unit:
        return clock.UNITS.get(stated.lower())
    # Counted from 1970, the present has 10 digits in seconds, 13 in milliseconds, and so on.
    return {13: 1e-3, 16: 1e-6, 19: 1e-9}.get(len(f"{values[0]:.0f}"), 1.0)


def _number_timer(column: int, scale: float, mark: str | None) -> Timer:
    def seconds(rows: pl.DataFrame) -> clock.Seconds:
        cells = rows.to_series(column)
        numbers = to_numbers(cells, mark) if cells.dtype == pl.String else cells
        return np.asarray(numbers.to_numpy() * scale, float)

    return seconds


def _stamp_timer(columns: Sequence[int], order: clock.Order) -> Timer:
    def seconds(rows: pl.DataFrame) -> clock.Seconds:
        cells = rows.select(pl.nth(columns).cast(str)).rows()
        times = np.array([clock.stamp_seconds(row, order) for row in cells])
        steps = np.diff(times, prepend=times[:1])
        return np.asarray(times + clock.DAY * np.cumsum((steps > -clock.DAY) & (steps < -0.9 * clock.DAY)))

    return seconds


def _take_rate(path: Path, found: Columns, timers: list[Timer], head: pl.DataFrame) -> None:
    """There is a timer for each way in which the times can be read."""
    readings = [timer(head) for timer in timers]
    even = {
        fit[0]: (fit[1], timer)
        for times, timer in zip(readings, timers, strict=True)
        if (fit := clock.even_rate(times))
    }
    steps = [np.diff(times[np.isfinite(times)]) for times in readings]
    if len(even) > 1 and max(even) * 27 * clock.DAY > 1:
        found.notes.append(f"the dates in {path} set no rate until you give --day-first or --month-first")
    elif even:
        if max(even) * 27 * clock.DAY > 1:  # months and years have no fixed length
            found.rate, (found.doubt, found.timer) = even.popitem()
    elif any(len(step) and (step <= 0).all() and step.any() for step in steps):
        found.notes.append(f"time runs backwards in {path}; its rows were taken from the top down")
    elif len(steps[0]):
        found.notes.append(f"the times in {path} are uneven, so they set no rate; each row is one sample")
