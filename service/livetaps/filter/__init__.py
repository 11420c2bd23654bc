"""`Filter`: an adaptive filter in this process."""

import copy
import os
import sys
import warnings
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from livetaps import saved
from livetaps.alerts import Thresholds
from livetaps.errors import FilterWarning, Refused
from livetaps.files import replacing
from livetaps.filter import snapshot, stopping, training
from livetaps.filter.changes import changed, check_changes
from livetaps.filter.design import LOGGED_AT_ONCE, design_for
from livetaps.filter.events import Event, Watch, divergence, starvation
from livetaps.filter.late import Late, Lesson
from livetaps.filter.lock import Lock
from livetaps.filter.stats import read_member_stats, read_stats, summed
from livetaps.kernels import schedules
from livetaps.kernels.pipeline import DIVERGED, MOSTLY_SKIPPED
from livetaps.kernels.state import State
from livetaps.members import checked_members
from livetaps.samples import Array, shaped
from livetaps.spec import KEYS, Spec, resolve
from livetaps.spec.kinds import Integer

MOST_FORECAST = 100_000
_MOST_FORECAST_VALUES = 1 << 23
_LONG = 8192  # results
_COUNTERS = ("count", "skipped", "divergences")
_FAULTS = ("diverged", "skipped")
_MOST_EVENTS = 256


def _warn(event: str, at: int, message: str) -> None:
    if event not in _FAULTS:
        return
    level = 2
    while sys._getframe(level - 1).f_globals.get("__package__") == __name__:
        level += 1  # so that it points at the user's line
    warnings.warn(message, FilterWarning, stacklevel=level)


class Filter:
    """An adaptive filter, defined by the keys of a spec.

    >>> f = Filter("lms", taps=2, mu=0.1)
    >>> y, e = f.process([1, 2, 3], [1, 0, 2])
    >>> f.weights.round(3)
    array([0.618, 0.352])
    """

    def __init__(self, algorithm: str | None = None, **keys: Any) -> None:
        self._begin({"algorithm": algorithm} | keys)
        self._draw_weights()

    def _begin(self, spec: Mapping[str, Any]) -> None:
        self._spec = resolve(spec)
        self._design = design = design_for(self._spec)
        self._fed = design.new_state(schedules.encode(self._spec.get("mu", 1.0)))
        self._lock = Lock()
        self._forget_waiting()
        self.on_event: Callable[[str, int, str], None] = _warn
        """Called with an event's name, its sample and a sentence. By default, faults give warnings."""
        self.events: deque[Event] = deque(maxlen=_MOST_EVENTS)
        """The latest events, oldest first. They are not saved."""
        self._watch = Watch(self._state.progress.size)

    def process(self, x: Any = None, d: Any = None) -> tuple[Any, Any]:
        """Filter x, and adapt towards d. Gives the output y, and e = d − y from before each update.

        Without d nothing adapts, and e is NaN.
        """
        design = self._design
        shortcut, room = design.shortcut, design.per_thread.room
        results = shortcut(design.form, design.past, room, self._lock.bars, self._fed, self._late.rings, x, d)
        if results is not None:
            return results if type(results) is tuple else self._with_news(*results)
        x, d, shape = design.shapes.flatten(x, d)
        return shaped(*self.process_flat(x, d), shape)

    def process_flat(self, x: Array, d: Array) -> tuple[Array, Array]:
        """`process` for arrays as `Shapes.flatten` gives them. It checks nothing."""
        design = self._design
        shapes, room = design.shapes, design.per_thread.room
        if not shapes.plain:
            x, d = d if shapes.predicts else x, shapes.aims(x, d)
        results = design.shortcut(
            design.flat_form, design.past, room, self._lock.bars, self._fed, self._late.rings, x, d
        )
        if results is not None:
            return results if type(results) is tuple else self._with_news(*results)
        size = len(x) // shapes.inputs * shapes.outputs
        if size < _LONG:
            y, e = np.empty(size, shapes.dtype), np.empty(size, shapes.dtype)
        else:  # glibc would hand two such blocks back to the system when freed, and fault them in again
            y, e = np.empty((2, size), shapes.dtype)
        scratch = design.scratch_for(size) if size > LOGGED_AT_ONCE else room[0]
        with self._lock:
            if news := self._run(self._fed, scratch, x, d, y, e):
                self._tell(news, scratch)
        return y, e

    def learn(self, d: Any, at: Any) -> tuple[Any, Any]:
        """Adapt to measurements of earlier samples that came without one, each exactly once.

        `at` is the sample of d's first row, or lists the sample of each. Gives y and e, from the regressors
        that those samples had and the weights as they are now.
        """
        with self._lock:
            lesson, state = self.lesson(d, at), self._state
            now = state.progress[0]
            if lesson.fresh and now["stopped"]:
                raise stopping.stopped(self._design, state, lesson.aims[:0], lesson.aims[:0])
            y, e = self._late.take(state, lesson, self._tell)
            if lesson.fresh and now["stopped"]:
                raise stopping.stopped(self._design, state, y, e)
        return shaped(y.ravel(), e.ravel(), lesson.shape)

    def lesson(self, d: Any, at: Any) -> Lesson:
        """What `learn` would take, or its refusal. It changes nothing."""
        return self._late.lesson(self._state.progress[0], d, at)

    def fit(self, x: Any = None, d: Any = None, **options: Any) -> Any:
        """Learn from a training set, in epochs. The options are those of `training.fit`."""
        with self._lock:
            return training.fit(self, x, d, **options)

    def forecast(self, steps: int = 1) -> Array:
        """With `predict`: the next values of d. Beyond `predict` steps, it builds on its own forecasts."""
        if not self._spec["predict"]:
            raise Refused("forecast needs a filter with predict, such as predict=1")
        design, shapes = self._design, self._design.shapes
        steps = Integer(1, min(MOST_FORECAST, _MOST_FORECAST_VALUES // shapes.outputs or 1)).check(
            "steps", steps
        )
        y = np.empty((steps, shapes.outputs), shapes.dtype)
        unknown, e = np.zeros_like(y[0]), np.empty_like(y[0])
        with self._lock:
            state = self._state
            undo = snapshot.undoer(state, y.size)
            try:
                for row in y:
                    place = state.progress["cursor"][0]
                    design.process(state, design.per_thread.scratch, unknown, shapes.nothing, row, e)
                    state.held[..., place : place + design.rule.outputs] = row.reshape(*design.members, -1)
            finally:
                undo()
                design.discard_news()
        return y.reshape(steps, *shapes.y_row)

    def set(self, **changes: Any) -> None:
        """Change any of `mu` (its schedule starts afresh), `frozen`, `weights`, `offset` and `alerts`."""
        self.apply(self.checked(changes))

    def checked(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """The changes in the form that `apply` takes, or a refusal."""
        return check_changes(self._design, changes)

    def apply(self, changes: Mapping[str, Any]) -> None:
        with self._lock:
            self._state = changed(self._design, self._state, changes)
            if "mu" in changes:
                self._spec = self._spec | {"mu": changes["mu"]}
            if "alerts" in changes:
                self._watch.set(copy.deepcopy(changes["alerts"]))

    def reset(self, members: Any = None) -> None:
        """Forget the weights and the signals, and restart the schedule. Counters, `frozen` and alerts stay.

        In a bank, `members` confines that to those with these indices.
        """
        chosen = checked_members(members, self._design.members)
        with self._lock:
            before, self._state = self._state, self._design.new_state(self._state.schedule)
            self._draw_weights()
            for name in (*_COUNTERS, "frozen", "reporting"):
                self._state.progress[name] = before.progress[name]
            if chosen is not None:
                snapshot.put_members(self._state, before, chosen)
                self._state = before
            self._forget_waiting()

    def take_over(self, old: "Filter", weights: bool = True) -> None:
        """Go on from another filter's count and, if they mean the same here, its weights and inputs.

        Each member of a bank goes on from the one with its index, if there was one.
        """
        self._state.progress["count"] = old.count
        with old._lock:
            self._watch.take_over(old._watch)
            self._state.progress["reporting"] = bool(self._watch.thresholds)
            for source, target in zip(
                old._design.each(old._state), self._design.each(self._state), strict=False
            ):
                for name in _COUNTERS:
                    target.progress[name] = source.progress[name]
                if weights:
                    snapshot.carry_over(old._design, source, self._design, target)

    @property
    def work(self) -> int:
        """Roughly, the multiply-adds that a sample takes."""
        return self._design.work

    @property
    def weights(self) -> Array:
        return self._part("weights")

    @property
    def offset(self) -> Any:
        """The constant that a linear filter with `bias` has learned, for each output. Otherwise None."""
        return self._part("offset")[()] if "offset" in self._design.rule.shown else None

    @property
    def count(self) -> int:
        """The samples taken so far."""
        return self._design.count_of(self._fed)

    @property
    def reach(self) -> int:
        """How many of the latest samples `learn` can give a measurement. 0 if this filter cannot."""
        return self._design.reach

    @property
    def spec(self) -> Spec:
        """With the defaults filled in."""
        return copy.deepcopy(self._spec)

    @property
    def stats(self) -> dict[str, Any]:
        """Of a bank, the totals of its members' counts and the means of their figures."""
        with self._lock:
            alerts = {"alerts": self._watch.names()} if self._watch.thresholds else {}
            if self._design.members:
                return summed(self._member_figures()) | alerts
            step = float(self._next_steps()[0]) if "mu" in self._spec else None
            return read_stats(self._state) | {"mu": step} | alerts

    @property
    def member_stats(self) -> dict[str, Array] | None:
        """For a bank, the keys of `stats` with a value for each member: NaN if unknown. Otherwise None."""
        if not self._design.members:
            return None
        with self._lock:
            alerts = {"alerts": self._watch.member_names()} if self._watch.thresholds else {}
            return self._member_figures() | alerts

    @property
    def alerts(self) -> Thresholds:
        """The thresholds that are set. `stats` names those that are crossed."""
        return copy.deepcopy(self._watch.thresholds)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all that is needed to carry on exactly."""
        with replacing(path) as draft:
            draft.write_bytes(self.to_bytes())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        try:
            return cls.from_bytes(Path(path).read_bytes())
        except Refused as error:
            raise Refused(f"cannot load {path}: {error}") from None

    def to_bytes(self) -> bytes:
        """What `save` writes."""
        with self._lock:
            state = snapshot.export(self._design, self._state)
            return saved.pack(
                {"spec": self._spec} | state | self._watch.export() | self._late.export(self.count)
            )

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        contents = saved.unpack(data)
        try:
            loaded = cls.__new__(cls)
            loaded._begin(contents["spec"])
            snapshot.restore(loaded._design, loaded._state, contents)
            loaded._watch.restore(contents)
            loaded._late.restore(contents, loaded.count)
            loaded._expect_waiting(loaded._state.held)
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise Refused(f"its contents do not make a filter ({error})") from None
        return loaded

    def __reduce__(self) -> tuple[Any, ...]:
        """So that `copy` and process pools get a filter of their own, with no address from this process."""
        return self.from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        keys = (f"{k}={v!r}" for k, v in self._spec.items() if k in KEYS and v != KEYS[k].default)
        return f"Filter({self._spec['algorithm']!r}, {', '.join(keys)})"

    @property
    def _state(self) -> State:
        """Fit to read and to change, which `_fed` may not be."""
        if not self._design.is_settled(self._fed):
            with self._lock:
                self._design.settle(self._fed)
        return self._fed

    @_state.setter
    def _state(self, state: State) -> None:
        self._fed = state

    def _member_figures(self) -> dict[str, Array]:
        return read_member_stats(self._state) | {
            "mu": self._next_steps() * (1 if "mu" in self._spec else np.nan)
        }

    def _next_steps(self) -> Array:
        scratch, nothing = self._design.per_thread.scratch, self._design.shapes.nothing
        self._design.process(self._state, scratch, nothing, nothing, nothing, nothing)
        steps: Array = scratch.mu
        return steps

    def _draw_weights(self) -> None:
        state = self._state
        self._design.start(state.learned)
        state.candidate[:] = state.good[:] = state.learned

    def _part(self, name: str) -> Array:
        with self._lock:
            weights = self._design.sound(self._state, self._state.learned)
            return self._design.read(weights, name).reshape(self._design.shape_of(name))

    def _run_or_stop(self, state: State, scratch: Any, x: Array, d: Array, y: Array, e: Array) -> int:
        taken = 0
        if not state.progress["stopped"].any():
            news, taken = stopping.run_up_to_failure(self._design, state, scratch, x, d, y, e)
            if taken == y.size:
                return news
            self._tell(news, scratch)
        raise stopping.stopped(self._design, state, y[:taken], e[:taken])

    def _run(self, state: State, scratch: Any, x: Array, d: Array, y: Array, e: Array) -> int:
        """Samples that lack a measurement may get it later."""
        take = self._run_or_stop if self._spec["on_divergence"] == "stop" else self._design.feed
        if not self._design.reach:
            return take(state, scratch, x, d, y, e)
        self._expect_waiting(d)
        return self._late.keeping(take, state, scratch, x, d, y, e)

    def _expect_waiting(self, d: Array) -> None:
        """With a negative delay, a missing d meets its regressor in a later call, which may lack nothing."""
        if self._design.d_lag and self._design.reach and self._design.lacks(d, self._design.largest):
            self._lock.bar(True)

    def _forget_waiting(self) -> None:
        self._late = Late(self._design)
        self._lock.bar(self._spec["on_divergence"] == "stop")

    def _with_news(self, y: Any, e: Any, news: int) -> tuple[Any, Any]:
        with self._lock:
            self._tell(news, self._design.per_thread.scratch)
        return y, e

    def _tell(self, news: int, scratch: Any) -> None:
        """All are gathered first, since `on_event` may raise, or run another filter in the same scratch."""
        now, bank = self._state.progress, bool(self._design.members)
        events = self._watch.events(self._design.take_readings(scratch), bank, now["frozen"][0])
        if news & DIVERGED:
            failed = self._design.concerned(DIVERGED)
            step = self._next_steps()[failed[0]] if "mu" in self._spec else None
            events.append(divergence(now, failed, bank, step))
        if news & MOSTLY_SKIPPED:
            events.append(starvation(now, self._design.concerned(MOSTLY_SKIPPED), bank))
        self._announce(events)

    def _announce(self, events: list[Event]) -> None:
        self.events.extend(events)
        for event in events:
            self.on_event(*event)
