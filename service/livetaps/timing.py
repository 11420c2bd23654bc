"""The times of a push: their forms, and telling a wild one from a clock that has really jumped."""

import time
from itertools import pairwise
from typing import Any

import numpy as np
from msgspec import Struct

from livetaps.errors import Refused, shown
from livetaps.samples import Array

Times = float | bytes  # of the first sample, or float64 for each

LIMIT = 1e10  # seconds either side of 1970. Any date since 1970's spring is beyond it in milliseconds
WITNESSES = 3  # pushes in a row that must agree on a jump
LEAST_REACH = 600.0  # seconds by which a time may always differ from the last
_PAUSES = 20  # or so many of the sender's usual pauses
_DAY = 86400.0
_YEAR_2020 = 1577836800.0


def spoken(t: float) -> str:
    """In UTC, to the nearest millisecond."""
    return f"{np.datetime64(round(1000 * t), 'ms')}Z"


def check_time(t: float, name: str = "t") -> float:
    """Refuse what no clock says."""
    if -LIMIT < t < LIMIT:
        return float(t)
    units = {1e3: "milliseconds", 1e6: "microseconds", 1e9: "nanoseconds"}
    guess = next((f", which looks like {unit}" for n, unit in units.items() if 0.05 < t / n / LIMIT < 1), "")
    raise Refused(f"{name} is {shown(t)}{guess}; it must be seconds since 1970, within ±{LIMIT:.0e}")


def read_times(t: Any, count: int, rate: float | None) -> Times:
    """The `t` of a push that has so many samples."""
    if count == 1 and type(t) is float and -LIMIT < t < LIMIT:
        return t
    if isinstance(t, list):
        if not set(map(type, t)) <= {int, float}:
            raise Refused("t must be a number, a flat list of numbers, or bin of float64")
        t = np.array(t, float).tobytes()
    if isinstance(t, bytes):
        if len(t) % 8:
            raise Refused(f"t has {len(t):,} bytes, which is no whole number of float64")
        times = np.frombuffer(t)
        if len(times) == count != 1:
            if count:
                check_time(float(times[np.abs(times).argmax()]))
            return t
        if len(times) != 1:
            raise Refused(
                f"t has {len(times):,} times for {count:,} samples; give one for each, or the first"
            )
        t = float(times[0])
    if count > 1:
        if not rate:
            raise Refused("one t for several samples needs a rate in the spec; or give a time for each")
        check_time(check_time(t) + (count - 1) / rate, "the last sample's time")
    return check_time(t)


def spread(t: Times, count: int, rate: float | None) -> Array:
    """A time for each sample."""
    return np.frombuffer(t) if isinstance(t, bytes) else t + np.arange(count) / (rate or 1.0)


class Clock(Struct, array_like=True):
    """What is believed of one sender's clock.

    A time far from the last is refused, until `WITNESSES` pushes in a row bear it out.
    """

    last: float | None = None
    pause: float | None = None  # the longest of late between samples
    firm: bool = False  # it rests on more than one push
    former: float | None = None  # `last` before a jump, in case the jump was the mistake
    rival: tuple[float, float, int] | None = None  # a refused time, the pause before it, and its witnesses

    def admit(self, t: Times, count: int, rate: float | None, sure: bool = False) -> float:
        """Take a push's times as the latest. Gives the seconds that the clock jumped by, usually 0."""
        if type(t) is float and self.last is not None and 0 <= (pause := t - self.last) <= LEAST_REACH:
            fading = 0.9 * (self.pause or 0.0)  # the usual case, which has no jump to judge
            self.pause, self.firm = pause if pause > fading else fading, True
            self.last, self.rival = t + (count - 1) / (rate or 1.0), None
            return 0.0
        first, last, inner = self._outline(t, count, rate, sure)
        jump = 0.0 if sure else self._jump(first, last, rate, 0)
        if self.last is None:
            self.pause = inner
        else:
            pause = first - self.last
            if jump or (sure and abs(pause) > self._reach(rate)):
                jump, self.former = pause, self.last
                pause = self.rival[1] if self.rival and self.rival[2] > 1 else 0.0
            self.pause = max(pause, inner or 0.0, 0.9 * (self.pause or 0.0))
            self.firm = self.firm or not jump
        self.last, self.rival = last, None
        return jump

    def judge(self, t: Times, count: int, rate: float | None, missed: int = 0) -> None:
        """Refuse what `admit` would, for a push that comes after so many that were `missed`."""
        first, last, _ = self._outline(t, count, rate, False)
        self._jump(first, last, rate, missed)

    def _reach(self, rate: float | None) -> float:
        usual = max(self.pause or 0.0, 1 / rate if rate else 0.0)
        return max(LEAST_REACH, _PAUSES * usual) if rate or self.pause is not None else 32 * _DAY

    def _outline(self, t: Times, count: int, rate: float | None, sure: bool) -> tuple[float, float, Any]:
        """The first time, the last, and the usual step between them if they show one."""
        if not isinstance(t, bytes):
            return t, t + (count - 1) / (rate or 1.0), None
        times = np.frombuffer(t)
        steps = np.diff(times)
        usual = float(np.partition(steps, (len(steps) - 1) // 2)[(len(steps) - 1) // 2])
        if not sure and np.abs(steps).max() > LEAST_REACH:
            reach = self._reach(rate) if len(steps) == 1 else max(LEAST_REACH, _PAUSES * usual)
            _check_steps(times, max(reach, _PAUSES * (self.pause or 0.0)))
        return float(times[0]), float(times[-1]), max(usual, 0.0)

    def _jump(self, first: float, last: float, rate: float | None, missed: int) -> float:
        if self.last is None:
            return 0.0
        jump, reach = first - self.last, self._reach(rate)
        if -reach <= jump <= reach + missed * (1 / rate if rate else self.pause or 0.0):
            return 0.0
        if self.former is not None and abs(first - self.former) <= reach:
            return jump
        if not self.firm and _likely(first) and not _likely(self.last):
            return jump
        needed = WITNESSES if self.firm else 2
        if self._witnesses(first, last, jump, reach) >= needed:
            return jump
        raise Refused(
            f"t is {spoken(first)}, {abs(jump):,.0f} s {'after' if jump > 0 else 'before'} the last sample's "
            f"time; the limit is {reach:,.0f} s. If the clock is right, carry on: {needed} pushes in a row "
            "that agree are believed, and so is one with sure"
        )

    def _witnesses(self, first: float, last: float, jump: float, reach: float) -> int:
        """The same push again is no new witness. A sender of rare bursts agrees with itself by their pace."""
        if self.rival is not None:
            seen, before, witnesses = self.rival
            pause = first - seen
            if last <= seen <= last + reach + (last - first):
                return witnesses
            if abs(pause) <= reach or 0 < before / 2 <= pause <= 2 * before:
                self.rival = (last, pause, witnesses + 1)
                return witnesses + 1
        self.rival = (last, jump, 1)
        return 1


def _likely(t: float) -> bool:
    """Between a stream's first time and a second that contradicts it, only the calendar can choose."""
    return _YEAR_2020 < t < time.time() + _DAY


def _check_steps(times: Array, reach: float) -> None:
    """Within a push the samples are the witnesses: each side of a jump needs enough of them."""
    edges = np.concatenate([[0], np.flatnonzero(np.abs(np.diff(times)) > reach) + 1, [len(times)]])
    for start, stop in sorted(pairwise(edges.tolist()), key=lambda run: run[1] - run[0]):
        in_order = start and stop < len(times) and times[start - 1] < times[start] < times[stop]
        if stop - start < WITNESSES and len(edges) > 2 and not in_order:
            raise Refused(
                f"t[{start}] is {spoken(times[start])}, over {reach:,.0f} s from the times beside it; "
                "if that is right, push it with sure"
            )
