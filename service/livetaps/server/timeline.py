"""The time of each of a stream's samples.

A mark gives the time of one sample, or of several in a row. Those after it follow at the spec's `rate`
until the next mark; without a rate, and before the first mark, a sample's time is NaN.
"""

import math
import struct

import msgspec
import numpy as np

from livetaps import wire
from livetaps.samples import Array
from livetaps.timing import Clock, Times

Mark = tuple[int, Times]
_DOUBLE = struct.Struct("<d")
_read_stamp = msgspec.msgpack.Decoder(tuple[list[Mark], Clock]).decode


class Timeline(msgspec.Struct):
    """It holds only the marks of the latest samples. The journal has the rest."""

    rate: float | None = None
    marks: list[Mark] = []
    clock: Clock = msgspec.field(default_factory=Clock)

    def stamp(self, marks: list[Mark]) -> bytes:
        """What the journal keeps beside the samples that have these marks."""
        return wire.encode((marks, self.clock))

    def extend(self, marks: list[Mark]) -> None:
        self.marks = self._last_before(marks[0][0]) + marks

    def replay(self, stamp: bytes | memoryview) -> None:
        marks, self.clock = _read_stamp(stamp)
        self.extend(marks)

    @staticmethod
    def marks_in(stamp: bytes | memoryview) -> list[Mark]:
        return _read_stamp(stamp)[0]

    def carried(self, count: int, rate: float | None) -> "Timeline":
        """All that the samples from `count` on need of it, if they come at that rate."""
        marks = self._last_before(count)
        if marks and rate != self.rate:
            marks = [(count - 1, self._from(*marks[0], count - 1))]
        return Timeline(rate, marks, self.clock)

    def cloned(self, count: int) -> "Timeline":
        """For a stream that goes on from there, which may be long before the clock's last time."""
        clock = Clock(self.time_of(count - 1), self.clock.pause, self.clock.firm)
        return Timeline(self.rate, self._last_before(count), clock)

    def times(self, start: int, stop: int) -> Array:
        times, ends = np.full(stop - start, np.nan), [*(at for at, _ in self.marks[1:]), stop]
        for (at, t), end in zip(self.marks, ends, strict=False):
            low, high = max(at, start), min(end, stop)
            if high - low == 1:
                times[low - start] = self._from(at, t, low)
            elif low < high:
                given = np.frombuffer(t) if isinstance(t, bytes) else np.array([t])
                known, last = given[low - at : high - at], at + len(given) - 1
                times[low - start :][: len(known)] = known
                if self.rate:
                    rest = np.arange(low + len(known), high)
                    times[low + len(known) - start : high - start] = given[-1] + (rest - last) / self.rate
        return times

    def time_of(self, index: int) -> float | None:
        """Of one of the latest samples."""
        for at, t in reversed(self.marks):
            if at <= index:
                return None if math.isnan(time := self._from(at, t, index)) else time
        return None

    def time_near(self, index: int) -> float | None:
        """For an event, which may concern a sample that is yet to come, or one that is some way back."""
        if not self.marks:
            return None
        if index < (first := self.marks[0][0]):
            return self._from(*self.marks[0], first) - (first - index) / self.rate if self.rate else None
        return self.clock.last if (time := self.time_of(index)) is None else time

    def _from(self, at: int, t: Times, index: int) -> float:
        if isinstance(t, bytes):
            at, t = _within(at, t, index)
        return t if index == at else t + (index - at) / self.rate if self.rate else math.nan

    def _last_before(self, index: int) -> list[Mark]:
        for at, t in reversed(self.marks):
            if at < index:
                return [_within(at, t, index - 1) if isinstance(t, bytes) else (at, t)]
        return []


def _within(at: int, times: bytes, index: int) -> tuple[int, float]:
    """The last of those samples that is not after `index`, and its time."""
    place = min(index - at, len(times) // _DOUBLE.size - 1)
    return at + place, _DOUBLE.unpack_from(times, place * _DOUBLE.size)[0]
