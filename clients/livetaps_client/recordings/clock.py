"""Times, as numbers or as dates and clocks, and the rate at which they step."""

import re
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache

import numpy as np
from dateutil import parser
from numpy.typing import NDArray

Seconds = NDArray[np.float64]
Order = tuple[bool, bool]  # whether the day comes before the month, and whether the year comes first

DAY = 86400.0
_LEAST_RAMP = 10  # fewer values can rise evenly by chance
UNITS = {
    name: seconds
    for seconds, names in {
        1e-9: "ns nanos nanoseconds",
        1e-6: "us \u00b5s \u03bcs usec micros microseconds",
        1e-3: "ms msec millis milliseconds",
        1.0: "s sec secs second seconds",
        60.0: "min mins minute minutes",
        3600.0: "h hr hrs hour hours",
        DAY: "d day days",
    }.items()
    for name in names.split()
}

_EPOCH = datetime(2000, 1, 1)
EPOCH_SECONDS = (_EPOCH - datetime(1970, 1, 1)).total_seconds()
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_STAMP = re.compile(
    rf"""(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ )?
    (?P<date> \d{{1,4}}(?P<mark>[-/.])\d\d?(?P=mark)\d{{1,4}} | \d{{4}}[-/]\d\d | \d\d?/\d{{4}}
        | (?:\d\d?\.?[-\ /]?)?{_MONTH}[-\ /]?(?:\d\d?,?\ )?\d{{2,4}} )?
    (?:(?:^|[T_,\ ]+) (?P<clock>\d+[:.]\d\d(?:[:.]\d\d)?) (?P<fraction>[.,:]\d+)?
        \s*+(?:(?P<half>[ap])\.?m\.?)? \s*+(?:Z|UTC|GMT)? (?:(?P<hours>[-+]\d\d):?(?P<minutes>\d\d)?)? )?""",
    re.IGNORECASE | re.VERBOSE,
)


def is_stamp(cell: str) -> bool:
    """Whether it is a date, a time of day, or both."""
    found = _STAMP.fullmatch(cell)
    return bool(found and (found["date"] or ":" in cell))


def orders(day_first: bool | None) -> list[Order]:
    return [(True, False), (False, False), (False, True)] if day_first is None else [(day_first, False)]


@lru_cache(maxsize=4096)
def _midnight(date: str, order: Order) -> float:
    day_first = order[0] and not date[:4].isdigit()
    try:
        day = parser.parse(date, default=_EPOCH, dayfirst=day_first, yearfirst=order[1])
    except (ValueError, OverflowError):
        return np.nan
    return float((day - _EPOCH).total_seconds())


def _time_of_day(stamp: re.Match[str]) -> float:
    parts = [int(part) for part in re.split("[:.]", stamp["clock"])]
    if len(parts) == 2:  # 12:30 is half past twelve, but 12:30.5 is from a stopwatch
        parts = [0, *parts] if stamp["fraction"] else [*parts, 0]
    hours, minutes, seconds = parts
    if stamp["half"]:
        hours = hours % 12 + 12 * (stamp["half"].lower() == "p")
    if zone := stamp["hours"]:
        hours, minutes = hours - int(zone), minutes - int(zone[0] + (stamp["minutes"] or "0"))
    return hours * 3600 + minutes * 60 + seconds + float("0." + (stamp["fraction"] or ".")[1:])


def stamp_seconds(cells: Sequence[str], order: Order) -> float:
    """The instant in one cell, or in a date's and a clock's. NaN if there is none."""
    if len(cells) == 2 and re.fullmatch(r"\d\d?\.\d\d\.\d\d", cells[1]):
        cells = [cells[0], cells[1].replace(".", ":")]
    stamps = [stamp for cell in cells if cell and (stamp := _STAMP.fullmatch(cell))]
    if len(stamps) < len(cells):
        return np.nan
    dates = [_midnight(stamp["date"], order) for stamp in stamps if stamp["date"]]
    clocks = [_time_of_day(stamp) for stamp in stamps if stamp["clock"]]
    return sum(dates[:1]) + max(clocks, default=0.0)  # a workbook gives a bare date a clock of 0:00


def even_rate(times: Seconds) -> tuple[float, float] | None:
    """The rate of times that rise evenly but for rounding, and how far off it may be, as a part of it.

    It is the roundest number that the times allow, so that 44,100 is not read as 44,099.3.
    """
    places = np.flatnonzero(np.isfinite(times))
    if len(places) < 2:
        return None
    known = times[places]
    elapsed, places = known - known[0], places - places[0]
    step = elapsed[-1] / places[-1]
    scatter = np.abs(elapsed - places * step).max()
    if not scatter < 0.3 * step:
        return None
    doubt = float(2 * (scatter + np.spacing(np.abs(known).max())) / elapsed[-1] + 1e-9)
    rates = (
        rate
        for digits in range(1, 13)
        for rate in (float(f"{1 / step:.{digits}g}"), 1 / float(f"{step:.{digits}g}"))
    )
    return next(rate for rate in rates if abs(rate * step - 1) <= doubt), 2 * doubt


def is_ramp(values: Seconds) -> bool:
    """Whether a first column that has no telling name is a time or a counter, and so no signal."""
    return len(values) >= _LEAST_RAMP and even_rate(values) is not None


def may_be_days(times: Seconds) -> bool:
    """A spreadsheet counts days from 1900, so its dates from 1982 to 2064 lie in this range."""
    return bool(((times > 30_000) & (times < 60_000)).all())


def is_in_seconds(ramp: Seconds) -> bool:
    """Whole numbers may count anything."""
    return bool((ramp[np.isfinite(ramp)] % 1).any())
