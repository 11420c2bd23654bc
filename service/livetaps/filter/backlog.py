"""The recent samples that came without d: what their regressors were made of, and what came of them since.

A sample's place is its index, plus the samples for which a negative delay holds d back. The rings are made
when the first such sample comes, and are written only around those that do.
"""

from typing import Any, NamedTuple

import numpy as np

from livetaps.filter.design import Design
from livetaps.filter.pairs import mended, surely_good
from livetaps.filter.snapshot import packed, unpacked
from livetaps.kernels.jit import Array
from livetaps.kernels.keeping import ANSWERED, SPOILED, WAITING, Rings
from livetaps.kernels.state import State


class Before(NamedTuple):
    """What a call will overwrite, and its first regressors need."""

    start: int
    skipped: int
    missing_run: int
    tainted: int
    x: Array  # under the taps
    held: Array  # what will leave the delay
    past: Array  # of d


def before(design: Design, state: State, samples: int) -> Before:
    rule, now, held = design.rule, state.progress[0], state.held
    if held.size:
        columns = rule.outputs if design.d_lag else rule.inputs
        held = held.take(now["cursor"] + np.arange(min(samples * columns, held.size)), mode="wrap")
    end, past = now["end"], (rule.spec.get("feedback") or 0) * rule.outputs
    x, fed_back = (
        state.line[end - rule.width : end].copy(),
        state.learned[rule.size - past : rule.size].copy(),
    )
    return Before(int(now["count"]), now["skipped"], now["missing_run"], now["tainted"], x, held, fed_back)


def _spoiled(missing: Array, then: Before, taps: int) -> Array:
    """As the intake does: a missing x spoils its sample, and two in a row spoil all that have them."""
    index = np.arange(len(missing))
    twice = missing & np.r_[then.missing_run > 0, missing[:-1]]
    spoiled: Array = missing | (index < np.maximum.accumulate(np.where(twice, index + taps, then.tainted)))
    return spoiled


class Backlog:
    def __init__(self, design: Design) -> None:
        rule, self._design = design.rule, design
        self._fed_back = rule.spec.get("feedback") or 0
        self._span = max(rule.taps, self._fed_back + 1)  # places that one regressor draws on
        self.size = design.reach + self._span
        self._end = np.zeros(1, np.int64)
        self.marks = np.zeros(self.size, np.uint8)
        self.x = np.zeros((self.size, rule.inputs), rule.dtype)  # delayed and mended
        self.past = np.zeros((self.size, rule.outputs * bool(self._fed_back)), rule.dtype)  # d, or else y
        self.answers = np.zeros((self.size, 2, rule.outputs), rule.dtype)  # a late d, and its y
        self._taps, self._lags = np.arange(1 - rule.taps, 1), -np.arange(1, self._fed_back + 1)
        awkward = self._fed_back or design.held_size or design.shapes.predicts
        awkward = awkward or rule.spec["on_divergence"] == "stop"  # which may not take them all
        self.rings = design.no_rings if awkward else Rings(self._end, self.marks, self.x.ravel())
        """For the kernel that keeps samples before they are taken, if their x needs no delay or mending."""

    @property
    def end(self) -> int:
        """The places from here on had their measurement."""
        end: int = self._end.item()
        return end

    @end.setter
    def end(self, place: int) -> None:
        self._end[0] = place

    def keep(self, then: Before, taken: int, x: Array, d: Array, y: Array) -> None:
        """The samples just taken, from the flat arrays of their call."""
        rule, largest = self._design.rule, self._design.largest
        if then.held.size and not self._design.d_lag:
            x = np.concatenate([then.held, x])
        x, earlier = x[: taken * rule.inputs].reshape(taken, -1), then.x.reshape(-1, rule.inputs)
        d = d if d.size else np.full(taken * rule.outputs, np.nan, rule.dtype)
        d = np.concatenate([then.held, d]) if self._design.d_lag else d
        d = d[: taken * rule.outputs].reshape(taken, -1)
        marks: Array = np.asarray(~(abs(d) <= largest).all(1)).view(np.uint8)
        if rule.spec["taps"] and (then.tainted or not surely_good(x, largest)):
            missing = np.asarray(~(abs(x) <= largest).all(1))
            marks *= WAITING + SPOILED * _spoiled(missing, then, rule.taps).view(np.uint8)
            x = mended(np.concatenate([earlier[-1:], x]), largest)[1:]

        self._skip_to(start := then.start)
        self.end = start + taken
        self._write(self.marks, self.end, marks)
        self._write(self.x, start, earlier)
        self._write(self.x, self.end, x)
        if self._fed_back:
            self._write(self.past, start, then.past.reshape(-1, rule.outputs))
            self._write(self.past, self.end, np.where(marks[:, None], y[: d.size].reshape(d.shape), d))

    def waits(self, place: int) -> bool:
        return place < self.end and self.marks.item(place % self.size) == WAITING

    def marks_at(self, places: Array) -> Array:
        marks: Array = self.marks[places % self.size]
        marks[places >= self.end] = 0
        return marks

    def signals(self, places: Array) -> tuple[Array, Array | None]:
        """For each, x under the taps, oldest first, and d's past, newest first."""
        if len(places) == 1 and not self._fed_back:
            stop, taps = places.item() % self.size + 1, len(self._taps)
            if stop >= taps:
                return self.x[None, stop - taps : stop], None
        slots = places[:, None] % self.size
        past = self.past.take(slots + self._lags, 0, mode="wrap") if self._fed_back else None
        return self.x.take(slots + self._taps, 0, mode="wrap"), past

    def answer(self, places: Array, marks: Any, d: Array, y: Array) -> None:
        if len(places) == 1:
            slot = places.item() % self.size
            self.marks[slot], self.answers[slot, :1], self.answers[slot, 1:] = marks, d, y
        else:
            slots = places % self.size
            self.marks[slots], self.answers[slots, 0], self.answers[slots, 1] = marks, d, y

    def export(self, count: int) -> dict[str, Any] | None:
        """Only what can still matter, so that it is small and does not depend on how the samples were cut."""
        first = count - self._design.reach
        marks = self.marks_at(np.arange(first, count))
        if not marks.any():
            return None
        skip = int(marks.astype(bool).argmax())
        marks = np.trim_zeros(marks)
        kept = {name: packed(ring[slots]) for name, ring, slots in self._needed(first + skip, marks)}
        return kept | {"first": first + skip, "marks": marks.tobytes()}

    def restore(self, contents: dict[str, Any], count: int) -> None:
        first, marks = contents["first"], np.frombuffer(contents["marks"], np.uint8)
        self.end = first + len(marks)
        if not isinstance(first, int) or not count - self._design.reach <= first <= self.end <= count:
            raise ValueError("the samples that wait for d are out of its reach")
        self._write(self.marks, self.end, marks)
        for name, ring, slots in self._needed(first, marks):
            values = unpacked(contents[name], ring.dtype, len(slots) * ring[0].size)
            if name == "x" and not np.isfinite(values).all():
                raise ValueError("a kept sample is not finite")
            ring[slots] = values.reshape(len(slots), *ring.shape[1:])

    def _needed(self, first: int, marks: Array) -> list[tuple[str, Array, Array]]:
        """Each ring, with the slots in it that these marks call for."""

        def behind(length: int, gap: int) -> Array:
            waiting = np.pad(marks & WAITING, length).cumsum(dtype=int)
            return (
                np.flatnonzero(waiting[length:] > waiting[:-length]) + first + 1 - length - gap
            ) % self.size

        answered = (first + np.flatnonzero(marks & ANSWERED)) % self.size
        rings: list[tuple[str, Array, Array]] = [("answers", self.answers, answered)]
        rings += [("x", self.x, behind(len(self._taps), 0))] if self._design.rule.spec["taps"] else []
        return rings + ([("past", self.past, behind(self._fed_back, 1))] if self._fed_back else [])

    def _skip_to(self, place: int) -> None:
        """The samples since the last that were kept had their measurements."""
        if place > self.end:
            self._write(self.marks, place, np.zeros(min(place - self.end, self.size), np.uint8))

    def _write(self, ring: Array, end: int, rows: Array) -> None:
        """Put in the rows that come just before that place."""
        rows, slot = rows[-self.size :], end % self.size
        if (wrapped := len(rows) - slot) > 0:
            ring[-wrapped:], rows = rows[:wrapped], rows[wrapped:]
        ring[slot - len(rows) : slot] = rows
