"""Measurements that come after their samples: which of them are new, and learning from those."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from livetaps.errors import Conflict, Expired, Gap, Refused
from livetaps.filter.backlog import Backlog, before
from livetaps.filter.design import Design
from livetaps.filter.tutor import Tutor
from livetaps.kernels.jit import Array
from livetaps.kernels.keeping import ANSWERED, SPOILED, WAITING
from livetaps.kernels.pipeline import DIVERGED, MOSTLY_SKIPPED
from livetaps.kernels.state import Scratch, State
from livetaps.samples import Shape, indices
from livetaps.spec.late import cannot_learn

Run = Callable[[State, Any, Array, Array, Array, Array], int]
_LONG = 8192  # values of d, from which it is cheaper to find out afterwards that none is missing
_ONE_WAITING = np.array([WAITING], np.uint8)


class Lesson(NamedTuple):
    """Measurements that are known to be acceptable, with a row for each."""

    places: Array
    aims: Array
    marks: Array  # 0 where the measurement is itself missing
    fresh: int  # how many are not repeats
    shape: Shape  # of y and e


class Late:
    """It holds nothing until a sample comes without d."""

    __slots__ = ("_backlog", "_design", "_tutor", "rings")

    def __init__(self, design: Design) -> None:
        self._design = design
        self._backlog: Backlog | None = None
        self._tutor: Tutor | None = None
        self.rings = design.no_rings

    def keeping(self, run: Run, state: State, scratch: Any, x: Array, d: Array, y: Array, e: Array) -> int:
        """Run the samples, and keep those that lack a measurement."""
        design = self._design
        ahead = (self._backlog or d.size < _LONG) and not design.d_lag
        if ahead and (
            not design.lacks(d, design.largest)
            or design.keep(state.plan, state.progress, state.line, x, d, self.rings)
        ):
            return run(state, scratch, x, d, y, e)
        now, then = state.progress[0], before(design, state, y.size // design.rule.outputs)
        try:
            return run(state, scratch, x, d, y, e)
        finally:  # a filter that stops has taken some
            taken = int(now["count"]) - then.start
            skipped = not d.size or now["skipped"] > then.skipped
            if taken and skipped and (design.d_lag or design.lacks(d, design.largest)):
                self._opened().keep(then, taken, x, d, y)

    def lesson(self, now: Any, d: Any, at: Any) -> Lesson:
        """The measurements in the form that `take` needs, or a refusal."""
        design, shapes = self._design, self._design.shapes
        if not design.reach:
            raise Refused(
                cannot_learn(design.rule.spec) or "with reach=0 no sample waits for its measurement"
            )
        flat, time = shapes.measurements(d)
        samples = indices(at, flat.size // shapes.targets)
        aims = shapes.aims(flat, flat).reshape(len(samples), shapes.outputs)
        count = int(now["count"])
        self._check_range(samples, count, count - int(now["age"]))
        places = samples + design.d_lag if design.d_lag else samples
        lacking = design.lacks(aims.ravel(), design.largest)
        if len(places) == 1 and not lacking and self._backlog and self._backlog.waits(places.item()):
            return Lesson(places, aims, _ONE_WAITING, 1, time + shapes.y_row)
        marks = self._backlog.marks_at(places) if self._backlog else np.zeros(len(places), np.uint8)
        given: Any = True
        if lacking:
            given = (abs(aims) <= design.largest).all(1)
            marks *= given
        if (fresh := int(np.count_nonzero(marks & WAITING))) < len(marks):
            self._check_repeats(samples, aims, marks, given & (marks & WAITING == 0), count)
        return Lesson(places, aims, marks, fresh, time + shapes.y_row)

    def take(self, state: State, lesson: Lesson, tell: Callable[[int, Scratch], None]) -> tuple[Array, Array]:
        """y and e. If the filter stops, they are NaN from the measurement that failed, which still waits."""
        places, aims, marks, *_ = lesson
        y, e = np.empty(aims.shape, aims.dtype), np.empty(aims.shape, aims.dtype)
        if marks is _ONE_WAITING:
            self._teach(state, places, aims, False, y, e, tell)
            return y, e
        fresh = np.flatnonzero(marks & WAITING)
        tutor, now = self._tutor_for(state), state.progress[0]
        # Those that come before the taps are full go singly, since each must be shown with its own age.
        ages = places[fresh] - tutor.birth
        kinds = np.where(ages < tutor.filling, -1 - ages, marks[fresh])
        for alike in np.split(fresh, np.flatnonzero(np.diff(kinds)) + 1):
            while alike.size and not now["stopped"]:
                rows, alike = np.split(alike, [tutor.room])
                useless, room = bool(marks[rows[0]] & SPOILED), slice(len(rows))
                self._teach(state, places[rows], aims[rows], useless, y[room], e[room], tell)
        y[:] = e[:] = np.nan
        if backlog := self._backlog:
            marks = backlog.marks_at(places) * (marks > 0)
            known = marks & ANSWERED > 0
            y[known] = backlog.answers[places[known] % backlog.size, 1]
            np.subtract(aims, y, e, where=(marks == ANSWERED)[:, None])
        return y, e

    def export(self, count: int) -> dict[str, Any]:
        return {"backlog": self._backlog and self._backlog.export(count)}

    def restore(self, contents: dict[str, Any], count: int) -> None:
        if contents["backlog"]:
            self._opened().restore(contents["backlog"], count)

    def _opened(self) -> Backlog:
        self._backlog = self._backlog or Backlog(self._design)
        self.rings = self._backlog.rings
        return self._backlog

    def _check_range(self, samples: Array, count: int, since: int) -> None:
        """The samples before `since` belong to other signals."""
        if not len(samples):
            return
        lag, reach = self._design.d_lag, self._design.reach
        low, high = (samples.item(),) * 2 if len(samples) == 1 else (int(samples.min()), int(samples.max()))
        if high >= count:
            raise Gap(f"there is no sample {high:,} yet: the count is {count:,}", count=count)
        if high + lag >= count:
            raise Gap(
                f"with delay={-lag:,}, the d of sample {high:,} needs x up to sample {high + lag:,}, "
                f"but the count is {count:,}",
                count=count,
            )
        if low < (first := max(since, count - reach)):
            cause = (
                "the filter was reset, replaced or trained there"
                if first == since
                else f"the reach is {reach:,} samples, which the key reach sets"
            )
            message = f"sample {low:,} is too old: the first that can be measured is {first:,}, since {cause}"
            raise Expired(message, first=first, count=count)

    def _check_repeats(self, samples: Array, aims: Array, marks: Array, again: Array, count: int) -> None:
        wrong = again & (marks & ANSWERED == 0)
        if backlog := self._backlog:
            earlier = backlog.answers[(samples + self._design.d_lag) % backlog.size, 0]
            wrong |= again & (earlier != aims).any(1)
        if wrong.any():
            row = wrong.argmax()
            had = "was already given another d" if marks[row] else "came with its measurement"
            raise Conflict(f"sample {samples[row]:,} {had}, and each is learned from only once", count=count)

    def _tutor_for(self, state: State) -> Tutor:
        if self._tutor is None or self._tutor.serves is not state:
            self._tutor = Tutor(self._design, state)
        return self._tutor

    def _teach(
        self,
        state: State,
        places: Array,
        aims: Array,
        useless: bool,
        y: Array,
        e: Array,
        tell: Callable[[int, Scratch], None],
    ) -> None:
        design, backlog, tutor = self._design, self._backlog, self._tutor_for(state)
        assert backlog  # or none would be waiting
        now, scratch = tutor.now, design.per_thread.scratch
        ages = places - tutor.birth
        u = tutor.terms.regressors(*backlog.signals(places), ages)
        d, first = design.shapes.nothing if useless else aims.ravel(), places.item(0) - design.d_lag
        news = (
            tutor.present(scratch, first, ages.item(0), u.ravel(), d, y.ravel(), e.ravel()) & ~MOSTLY_SKIPPED
        )
        if news & DIVERGED:
            failed = now["diverged_at"] - first
            now["diverged_at"] = places[failed] - design.d_lag
            if design.rule.spec["on_divergence"] == "stop":
                now["stopped"], news = True, news ^ DIVERGED
                places, aims, y = places[:failed], aims[:failed], y[:failed]
        backlog.answer(places, ANSWERED | SPOILED * useless, aims, y)
        if news:
            tell(news, scratch)
