"""Times as Python programs hold them, turned into seconds since 1970."""

from datetime import datetime
from typing import Any

import numpy as np

from livetaps.errors import Refused, shown
from livetaps.samples import Array
from livetaps.timing import Times, check_time, read_times

_FORMS = "seconds since 1970, a datetime, a numpy.datetime64, or ISO 8601 text such as 2026-03-01T12:00Z"


def times_of(t: Any, count: int, rate: float | None) -> Times:
    """The `t` for a push of so many samples."""
    return read_times(t if type(t) is float else _seconds("t", t).tobytes(), count, rate)


def instant(name: str, t: Any) -> float:
    seconds = _seconds(name, t)
    if seconds.ndim:
        raise Refused(f"{name} must be one time: {_FORMS}")
    return check_time(float(seconds), name)


def instant_or_none(name: str, t: Any) -> float | None:
    return None if t is None else instant(name, t)


def _seconds(name: str, t: Any) -> Array:
    """A datetime or text without a zone is local time, as in Python; a datetime64 is UTC, as in NumPy."""
    try:
        given = np.asarray(t)
        if given.dtype.kind == "M":
            return np.asarray((given - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
        if given.dtype.kind in "OU":
            given = np.vectorize(_timestamp, [float])(given)
        if given.dtype.kind in "fiu" and given.ndim < 2:
            return given.astype(float)
    except (ValueError, TypeError, OverflowError):
        pass
    raise Refused(f"{name} must be {_FORMS}; not {shown(t)}")


def _timestamp(t: Any) -> float:
    return datetime.timestamp(datetime.fromisoformat(t) if isinstance(t, str) else t)
