"""Presenting a recording to a filter's state: in order, as pairs, or only to be scored."""

from typing import Any, NamedTuple

import numpy as np

from livetaps.filter.design import Design, design_for
from livetaps.filter.pairs import WAIT_FOR_TAPS, Pairs, surely_good
from livetaps.kernels import levels, plateau
from livetaps.kernels.block import SLACK
from livetaps.kernels.jit import Array
from livetaps.kernels.network.standardise import MEMORY
from livetaps.kernels.state import DETECTOR, State
from livetaps.rules.lms import Lms
from livetaps.spec import Spec
from livetaps.spec.terms import filling_of
from livetaps.spec.training import bound_to_order

_AT_ONCE = 1 << 16  # values of u, so that they are still in the cache when the rule reads them
_WEIGHTS = ("learned", "candidate", "good")
# Of a state's progress: what learning changes, and what belongs to the recording that was playing.
_OF_LEARNING = ["adapted", "divergences", "caution", "patience", "ceiling", *plateau.FIELDS]
_OF_RECORDING = [
    *("missing_run", "tainted", "period_skipped", "measured", "correct"),
    *("x_energy", "d_energy", "d_spread", "e_energy"),
    *(name for name, _ in DETECTOR),
]


class Signals(NamedTuple):
    """With a row for each sample, as the pipeline takes them. A blind rule's d may have no columns."""

    x: Array
    d: Array

    def part(self, samples: slice | Array) -> "Signals":
        return Signals(self.x[samples], self.d[samples])


def passed_over(spec: Spec) -> int:
    """The first samples, whose taps hold zeros that a rule which follows the signals' means must not see."""
    follows_means = spec["algorithm"] in WAIT_FOR_TAPS or spec.get("normalize")
    return filling_of(spec) if follows_means and not bound_to_order(spec) else 0


def copy_of(design: Design, state: State) -> State:
    copy = design.new_state(state.schedule)
    copy.progress[:] = state.progress
    for target, source in zip(copy[4:], state[4:], strict=True):
        target[:] = source
    return copy


def rewind(design: Design, state: State, age: int) -> None:
    """Empty the taps, as if the recording were silent up to that sample, which begins a period."""
    now = state.progress
    now[_OF_RECORDING] = 0
    now["given"] |= now["adapted"] > 0  # or weights from a short set might seem learned in silence
    now["age"] = now["period_start"] = age
    now["period_end"] = age + (design.rule.period if age else levels.FIRST_PERIOD)
    state.line[:] = state.held[:] = state.sums[:] = 0


def _play(design: Design, state: State, signals: Signals) -> tuple[Array, Array]:
    y, e = np.full((2, len(signals.x) * design.shapes.outputs), np.nan, design.shapes.dtype)
    design.process(state, design.per_thread.scratch, signals.x.ravel(), signals.d.ravel(), y, e)
    design.discard_news()
    return y, e


def listen(design: Design, state: State, signals: Signals, start: int = 0) -> tuple[Array, Array]:
    """Flat y and e from that sample on. Nothing is learned or counted, but the taps take the recording."""
    rule, now = design.rule, state.progress
    lag, past = rule.spec["predict"] or rule.spec["delay"], rule.spec.get("feedback") or 0
    first = max(start - (rule.taps + rule.history + abs(lag) + past), 0) // rule.period * rule.period
    kept = {name: now[name].copy() for name in ("count", "skipped", "frozen", *_OF_LEARNING)}
    rewind(design, state, first)
    now["frozen"] = True
    y, e = _play(design, state, signals.part(slice(first, None)))
    for name, values in kept.items():
        now[name] = values
    early = (start - first) * design.shapes.outputs
    return y[early:], e[early:]


class InOrder:
    """Each epoch is the recording played from its start."""

    def __init__(self, design: Design, state: State, signals: Signals) -> None:
        self._design, self._state, self._signals = design, state, signals
        spec = design.rule.spec
        self._unlearned = passed_over(spec) if spec["algorithm"] in WAIT_FOR_TAPS else 0

    def present(self) -> tuple[Array, Array]:
        """One epoch's y and e, flat, from the first sample that the rule learns from."""
        design, state, now = self._design, self._state, self._state.progress
        rewind(design, state, 0)
        if self._unlearned:  # a new `auto` takes these for its offset, which would spoil one that is learned
            now["frozen"] = now["adapted"] > 0
            _play(design, state, self._signals.part(slice(self._unlearned)))
            now["frozen"] = False
        return _play(design, state, self._signals.part(slice(self._unlearned, None)))

    def divergences(self) -> int:
        return int(self._state.progress["divergences"].sum())

    def settle(self) -> None:
        """Bring the state up to date, which here it always is."""


class AsPairs:
    """Each epoch is the (u, d) pairs that can be learned from, shuffled if there is a seed."""

    def __init__(self, design: Design, state: State, signals: Signals, seed: int | None) -> None:
        rule, samples, members = design.rule, len(signals.x), state.progress.size
        largest = design.plan["largest"][0]
        live = np.ones((samples, members), bool)
        if not all(surely_good(signal, largest) for signal in signals):
            _, e = listen(design, copy_of(design, state), signals)
            live = ~np.isnan(e.reshape(samples, members, -1)[..., 0])
        x, d = (signal.reshape(samples, members, -1).swapaxes(0, 1) for signal in signals)
        self._learners = [
            _Learner(design, member, Pairs(rule.spec, x[m], d[m], live[:, m], largest), seed)
            for m, member in enumerate(design.each(state))
        ]
        self._now, self._samples, self._skipped = state.progress, samples, samples - live.sum(0)
        self._unsettled = 0  # epochs

    def present(self) -> tuple[Array, Array]:
        self._unsettled += 1
        if len(self._learners) == 1:
            return self._learners[0].present()
        y, e = zip(*(learner.present() for learner in self._learners), strict=True)
        return np.concatenate(y), np.concatenate(e)

    def divergences(self) -> int:
        return sum(int(learner.now["divergences"]) for learner in self._learners)

    def settle(self) -> None:
        for learner in self._learners:
            learner.hand_back()
        self._now["count"] += self._unsettled * self._samples
        self._now["skipped"] += self._unsettled * self._skipped
        self._unsettled = 0


class _Learner:
    """The rule of one filter, behind a pipeline that takes each whole u as a sample of a single tap."""

    def __init__(self, design: Design, member: State, pairs: Pairs, seed: int | None) -> None:
        rule = design.rule.chain()[-1]  # the pairs hold all the terms already
        spec = rule.spec | {"bank": None, "delay": 0, "predict": None}
        self._theirs: slice | Array = slice(rule.size)  # where the member has its weights,
        self._own: slice | Array = self._theirs  # and where they are here
        if isinstance(rule, Lms):  # its kernels count on each u being the last one moved along
            self._design = design_for(spec | {"taps": 1, "inputs": rule.width})
            self._theirs, self._own = (
                np.sort(np.concatenate([*each.places.values()])) for each in (rule, self._design.rule)
            )
        else:
            self._design = design_for(spec)
        self._member, self._pairs, self._rows = member, pairs, max(_AT_ONCE // rule.width, 1)
        self._setup, self._epochs = self._design.rule.setup.copy(), 0
        self._state = self._new_state(rule.width)
        self.now: Any = self._state.progress[0]

        self._generator = None if seed is None else np.random.default_rng(seed)
        self._usable = pairs.usable
        if self._generator and (filling := passed_over(design.rule.spec)):
            self._usable = self._usable[self._usable >= filling]
            for name in ("age", "period_start", "period_end"):
                self.now[name] += filling

    def _new_state(self, width: int) -> State:
        state, plan = self._design.new_state(self._member.schedule), self._design.plan.copy()
        rows = min(plan["rows"][0], self._rows)
        plan[["taps", "inputs", "history", "rows"]] = 1, width, width, rows
        for name in _WEIGHTS:
            getattr(state, name)[self._own] = getattr(self._member, name)[self._theirs]
        now, before = state.progress, self._member.progress
        now[_OF_LEARNING] = before[_OF_LEARNING]
        now["end"], now["given"] = SLACK + width, before["given"] | (before["adapted"] > 0)
        line = np.zeros(2 * SLACK + (rows + 1) * width, state.line.dtype)
        return state._replace(plan=plan, setup=self._setup.view(np.uint8), line=line)

    def present(self) -> tuple[Array, Array]:
        order = self._generator.permutation(self._usable) if self._generator else self._usable
        rule = self._design.rule
        if "hidden" in rule.spec:  # statistics that know the set could only jitter, which limits the fit
            self._setup["holding"] = self._epochs > 1 and self._epochs * len(order) >= MEMORY
        self._epochs += 1
        y, e = np.full((2, len(order), rule.outputs), np.nan, rule.dtype)
        short = (int(self.now["adapted"]) + len(order)) % rule.batch
        whole = max(len(order) - short, 0)
        self._learn(order[:whole], y, e)
        if short and len(order):  # the last batch is an update of its own, by the mean of its gradients
            self._setup["batch"] = short
            self.now["adapted"] += rule.batch - short
            self._learn(order[whole:], y[whole:], e[whole:])
            self._setup["batch"] = rule.batch
        return y.ravel(), e.ravel()

    def _learn(self, order: Array, y: Array, e: Array) -> None:
        for start in range(0, len(order), self._rows):
            samples = order[start : start + self._rows]
            u, d = self._pairs.regressors(samples), self._pairs.d.take(samples, 0)
            results = (each[start : start + len(samples)].ravel() for each in (y, e))
            self._design.process(self._state, self._design.per_thread.scratch, u.ravel(), d.ravel(), *results)
        self._design.discard_news()

    def hand_back(self) -> None:
        for name in _WEIGHTS:
            getattr(self._member, name)[self._theirs] = getattr(self._state, name)[self._own]
        self._member.progress[_OF_LEARNING] = self._state.progress[_OF_LEARNING]
