"""Presents (u, d) pairs to a filter's own weights, in the midst of its stream.

The pairs share the stream's schedule, guard, detector and statistics. They leave alone all that follows x or
the count of samples, and their periods are counted in measurements.
"""

from typing import Any

import numpy as np

from livetaps.filter.design import Design
from livetaps.filter.pairs import WAIT_FOR_TAPS, Terms
from livetaps.kernels.block import SLACK
from livetaps.kernels.jit import Array
from livetaps.kernels.regulariser import QUIET_SHARE, SHARE
from livetaps.kernels.state import PROGRESS, Scratch, State
from livetaps.rules.terms import WithTerms

_AT_ONCE = 1 << 18  # values of u
_SET = ("count", "end", "missing_run", "tainted", "smudged", "age", "period_start", "period_end")
_OF_STREAM = (
    *(*_SET, "skipped", "cursor", "period_skipped", "told_of_skips"),
    *("x_energy", "x_power_1", "x_power_2", "x_lasting", "x_highest", "best_x"),
    *("x_level", "x_known", "x_useful", "x_before", "d_limit", "quiet", "stretch", "stretch_1", "stretch_2"),
)
_WORD = {name: field[1] // 8 for name, field in (PROGRESS.fields or {}).items()}
_SHARED = np.ones(PROGRESS.itemsize, bool)  # of the bytes of a state's progress
for _name, (_kind, _offset, *_) in (PROGRESS.fields or {}).items():
    _SHARED[_offset : _offset + _kind.itemsize] = _name not in _OF_STREAM


class Tutor:
    """It serves one state, behind a pipeline that takes each whole u as a sample of a single tap."""

    def __init__(self, design: Design, state: State) -> None:
        outer, rule = design.rule, design.rule.chain()[-1]  # the pairs hold all the terms already
        spec = outer.spec
        self.serves, self._design, self.terms = state, design, Terms(spec)
        self._follows = bool(design.plan["follows"][0])
        self._counts = outer._tables["counts"].tolist() if isinstance(outer, WithTerms) else [outer.width]
        # Ages below this mean something to the rule, and the others are free to count measurements.
        self.filling = self.terms.filling if spec["algorithm"] in WAIT_FOR_TAPS else 0
        self._period, self._most = rule.period, max(_AT_ONCE // rule.width, 1)
        self._least_age = self.filling + rule.period - self.filling % rule.period

        plan = design.plan.copy()
        # One at a time, since some kernels count on each u being the last one moved along.
        plan[["taps", "inputs", "history", "rows"]] = 1, rule.width, rule.width, 1
        plan[["follows", "holds_d"]] = False, False
        plan["adapt"] = outer.setup["inner"] if outer.inner else plan["adapt"]
        progress = np.zeros(1, PROGRESS)
        self._state = State(
            plan,
            progress,
            rule.setup.view(np.uint8),
            state.schedule,
            design.shapes.nothing,
            np.zeros(2 * (SLACK + rule.width), rule.dtype),
            state.sums,
            *(weights[: rule.size] for weights in (state.learned, state.candidate, state.good)),
        )
        self._eps, self.now = plan["eps"], state.progress[0]
        self._own, self._theirs = progress.view(np.uint8), state.progress.view(np.uint8)
        # By name, a record's fields would take longer to reach than the rule takes to learn.
        self._integers: Any = self._own.view(np.int64).data
        self._reals: Any = self._own.view(np.float64).data
        self.birth = int(self.now["count"] - self.now["age"])  # the count when the signals began
        self._end = SLACK + rule.width

    @property
    def room(self) -> int:
        """The pairs that may be presented at once, which do not go beyond the period's end."""
        return min(max(self._period - int(self.now["measured"]), 1), self._most)

    def present(self, scratch: Scratch, first: int, age: int, u: Array, d: Array, y: Array, e: Array) -> int:
        """As `pipeline.process`, with flat arrays. `first` and `age` are those of the first pair's sample."""
        self._own[:] = self._theirs
        now, period = self._integers, self._period
        measured = min(now[_WORD["measured"]], period - 1)
        start = (
            age - measured if age < self.filling else self._least_age + now[_WORD["age"]] // period * period
        )
        values = first, self._end, 0, 0, 0, start + measured, start, start + period
        for name, value in zip(_SET, values, strict=True):
            now[_WORD[name]] = value
        self._reals[_WORD["x_lasting"]] *= self._design.rule.taps
        if self._follows:
            self._eps[0] = self._default_eps()
        news: int = self._design.process(self._state, scratch, u, d, y, e)
        np.copyto(self._theirs, self._own, where=_SHARED)
        return news

    def _default_eps(self) -> float:
        """What the stream's next sample would get: a share of the power of each order of terms."""
        share = QUIET_SHARE if self.now["quiet"] else SHARE
        total, level = 0.0, share / SHARE * self._reals[_WORD["x_level"]] / self._design.rule.inputs
        for count in reversed(self._counts):
            total = (total + count) * level
        return SHARE * total
