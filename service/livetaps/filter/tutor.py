"""Presents (u, d) pairs to a filter's own weights, in the midst of its stream.

The pairs share the stream's schedule, guard, detector and statistics. They leave alone all that follows x or
the count of samples, and their periods are counted in measurements.
"""

import numpy as np

from livetaps.filter.design import Design
from livetaps.filter.pairs import WAIT_FOR_TAPS, Terms
from livetaps.kernels.block import SLACK
from livetaps.kernels.jit import Array
from livetaps.kernels.regulariser import QUIET_SHARE, SHARE
from livetaps.kernels.state import PROGRESS, Scratch, State
from livetaps.rules.terms import WithTerms

_OF_STREAM = (
    *("count", "skipped", "end", "cursor", "missing_run", "tainted", "smudged"),
    *("age", "period_start", "period_end", "period_skipped", "told_of_skips"),
    *("x_energy", "x_power_1", "x_power_2", "x_lasting", "x_highest", "best_x"),
    *("x_level", "x_known", "x_useful", "x_before", "d_limit", "quiet", "stretch", "stretch_1", "stretch_2"),
)
_SHARED = np.ones(PROGRESS.itemsize, bool)  # of the bytes of a state's progress
for _name in _OF_STREAM:
    _SHARED[PROGRESS.fields[_name][1] :][: PROGRESS[_name].itemsize] = False  # type: ignore[index]


class Tutor:
    """It serves one state, behind a pipeline that takes each whole u as a sample of a single tap."""

    def __init__(self, design: Design, state: State) -> None:
        outer, rule = design.rule, design.rule.chain()[-1]  # the pairs hold all the terms already
        spec = outer.spec
        self.serves, self._design, self.terms = state, design, Terms(spec)
        self._follows = bool(design.plan["follows"][0])
        self._counts = outer._tables["counts"].tolist() if isinstance(outer, WithTerms) else [outer.width]
        waits = spec["algorithm"] in WAIT_FOR_TAPS or spec.get("normalize")
        self.filling = self.terms.filling if waits else 0
        self._first_period = (rule.filling + design.held_size) // rule.period + 1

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
        self._plan, self._now, self.now = plan[0], progress[0], state.progress[0]
        self._own, self._theirs = progress.view(np.uint8), state.progress.view(np.uint8)
        self._end = SLACK + rule.width

    @property
    def room(self) -> int:
        """The pairs that may be presented at once: the rest of the period."""
        return max(self._design.rule.period - int(self.now["measured"]), 1)

    def present(self, scratch: Scratch, first: int, u: Array, d: Array, y: Array, e: Array) -> int:
        """As `pipeline.process`, with flat arrays. Events are numbered from `first`."""
        now, rule = self._now, self._design.rule
        self._own[:] = self._theirs
        start = (int(now["age"]) // rule.period + self._first_period) * rule.period
        now["period_start"], now["period_end"] = start, start + rule.period
        now["age"], now["count"], now["end"] = start + rule.period - self.room, first, self._end
        now["missing_run"] = now["tainted"] = now["smudged"] = now["period_skipped"] = 0
        now["x_lasting"] *= rule.taps
        if self._follows:
            self._plan["eps"] = self._eps()
        news: int = self._design.process(self._state, scratch, u, d, y, e)
        np.copyto(self._theirs, self._own, where=_SHARED)
        return news

    def _eps(self) -> float:
        """What the stream's next sample would get: a share of the power of each order of terms."""
        share = QUIET_SHARE if self.now["quiet"] else SHARE
        level = share / SHARE * self.now["x_level"] / self._design.rule.inputs
        return float(SHARE * sum(count * level**order for order, count in enumerate(self._counts, 1)))
