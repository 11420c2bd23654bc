"""All that follows from a spec and can be shared by the filters that have it: kernels, sizes, scratch."""

import threading
from collections.abc import Iterator
from typing import Any, cast
from weakref import WeakValueDictionary

import numpy as np

from livetaps.filter import bank_layout
from livetaps.filter.compiling import kernels_for
from livetaps.filter.forms import form_for
from livetaps.kernels import levels
from livetaps.kernels.bank.in_turn import OF_MEMBERS, Bank
from livetaps.kernels.block import ALIGNMENT, SLACK, aligned_zeros, period_of
from livetaps.kernels.guard import BY_POWER
from livetaps.kernels.jit import Array
from livetaps.kernels.keeping import Rings
from livetaps.kernels.shortcut import PAST
from livetaps.kernels.state import ON_DIVERGENCE, PLAN, PROGRESS, READING, Scratch, State
from livetaps.rules import Rule, rule_for
from livetaps.samples import Shape, Shapes
from livetaps.spec import Spec
from livetaps.spec.late import reach_of

_MOST_AT_ONCE = 1 << 18  # values of x or d in one block
_SHORT = 1 << 19  # multiply-adds, about 0.1 ms, for which a call may keep the GIL
LOGGED_AT_ONCE = 1 << 17  # results, for which the usual scratch's log is long enough


def aligned_size(rule: Rule) -> int:
    size: int = rule.size + -rule.size % (ALIGNMENT // rule.dtype.itemsize)
    return size


def _new_log(results: int, members: int) -> Array:
    """Room for a period's figures, a change and a stall in each period, the short first ones included."""
    return np.zeros(1 + 3 * (results // period_of(1) + 8 * members), READING)


class PerThread(threading.local):
    def __init__(self, dtype: np.dtype[Any], rows: int, targets: int, work: int) -> None:
        steps = aligned_zeros(rows, np.finfo(dtype).dtype)
        live, measured, intact = np.zeros((3, rows), bool)
        d, room = aligned_zeros(targets, dtype), aligned_zeros(work, dtype)
        self.scratch = Scratch(live, measured, steps, d, room, intact, _new_log(LOGGED_AT_ONCE, 1))
        self.room = self.scratch, np.zeros(2, dtype)  # as the shortcut takes it


_per_thread: WeakValueDictionary[tuple[Any, ...], PerThread] = WeakValueDictionary()


class Design:
    members: Shape = ()  # the leading axis of the state's arrays, and of the weights

    def __init__(self, spec: Spec) -> None:
        self.rule = rule = rule_for(spec)
        self.shapes = Shapes(spec)
        dtype = rule.dtype
        self.wide = np.result_type(dtype, np.float64)
        rows = min(rule.period, max(1, _MOST_AT_ONCE // max(rule.inputs, rule.outputs)))
        kept = rule.taps + rule.history
        self.history = slice(SLACK, SLACK + kept * rule.inputs)
        self.line_size = self.history.stop + max(rows, kept) * rule.inputs + SLACK
        lag = spec["predict"] or spec["delay"]
        self.held_size = abs(lag) * (rule.outputs if lag < 0 else rule.inputs)
        self.d_lag, self.reach = max(-lag, 0), reach_of(spec)
        self.largest = 1e140 if np.finfo(dtype).bits == 64 else 1e15
        self.no_rings = Rings(np.zeros(0, np.int64), np.zeros(0, np.uint8), self.shapes.nothing)
        self.work = (rule.cost + 64) * (spec["bank"] or 1)  # roughly, the multiply-adds that a sample takes

        kernels = kernels_for(rule)
        self.process, self._pipeline = kernels.process.call, kernels.pipeline.address
        self.feed = self.process
        """The same, but the state may then be unfit to read until it is settled."""
        self.shortcut, self.lacks, self.keep = kernels.shortcut.call, kernels.lacks.call, kernels.keep.call
        most = min(_SHORT // self.work * self.shapes.outputs, LOGGED_AT_ONCE)
        self.form, self.flat_form = (
            form_for(self.shapes, kernels.process.address, most, bool(self.reach), flat)
            for flat in (False, True)
        )
        self.past = [None] * PAST
        self.setup = rule.setup.view(np.uint8)
        self.plan = np.zeros(1, PLAN)
        plan = {
            "adapt": kernels.adapt.address,
            "taps": rule.taps,
            "history": kept * rule.inputs,
            "inputs": rule.inputs,
            "outputs": rule.outputs,
            "batch": rule.batch,
            "period": rule.period,
            "rows": rows,
            "on_divergence": ON_DIVERGENCE[spec["on_divergence"]],
            "largest": self.largest,
            "rounding": float(np.finfo(dtype).eps) ** 1.2,
            "eps": spec.get("eps") or 0.0,
            "follows": rule.normalised and spec.get("eps") is None,
            "blind": rule.blind,
            "classifies": bool(self.shapes.classes),
            "holds_d": lag < 0,
            "stability": rule.stability,
            "constant_power": spec.get("leak", 0) + (spec.get("bias", False) and rule.stability == BY_POWER),
        }
        self.plan[0] = tuple(plan[name] for name in PLAN.names or ())

        # One more row of d is where the guard tries the good weights.
        sizes = [1 << (size - 1).bit_length() for size in (rows, (rows + 1) * rule.outputs, rule.work + 1)]
        key = (dtype, *sizes)
        self.per_thread: Any = _per_thread.get(key) or _per_thread.setdefault(key, PerThread(dtype, *sizes))

        self._opening = np.zeros(1, PROGRESS)
        self._opening[["end", "period_end", "ceiling"]] = self.history.stop, levels.FIRST_PERIOD, np.inf

    def new_state(self, schedule: Array) -> State:
        """The state before the first sample, but for the rule's `start`."""
        dtype, size = self.rule.dtype, self.rule.size
        progress = np.frombuffer(bytearray(self._opening.tobytes()), PROGRESS)  # far quicker than its `copy`
        held, line = np.zeros(self.held_size, dtype), np.zeros(self.line_size, dtype)
        sums = np.zeros(3 * self.rule.outputs, self.wide)
        stride = aligned_size(self.rule)
        weights = aligned_zeros(3 * stride, dtype).reshape(3, stride)[:, :size]
        learned, candidate, good = weights[0], weights[1], weights[2]
        return State(self.plan, progress, self.setup, schedule, held, line, sums, learned, candidate, good)

    def count_of(self, state: State) -> int:
        """It need not be settled."""
        return int(state.progress["count"][0])

    def is_settled(self, state: State) -> bool:
        return True

    def settle(self, state: State) -> None:
        """Bring every array of the state up to date."""

    def scratch_for(self, results: int) -> Any:
        """For a call too long for the usual log."""
        return self.per_thread.scratch._replace(log=_new_log(results, 1))

    def take_readings(self, scratch: Scratch) -> Array:
        """Empty the detector's log. What it held is good until the next call of `process`."""
        counts = scratch.log["count"]
        readings, counts[0] = scratch.log[1 : 1 + counts[0]], 0
        return readings

    def discard_news(self) -> None:
        """After samples that were no part of the stream, or the next call would tell of them."""
        self.take_readings(self.per_thread.scratch)

    def concerned(self, bit: int) -> Array:
        """The members that this piece of the last call's news is about. A bank's are given only once."""
        return np.zeros(1, int)

    def shape_of(self, part: str) -> Shape:
        return self.members + self.rule.weights_shape if part == "weights" else self.shapes.y_row

    def sound(self, state: State, weights: Array) -> Array:
        """These, or the good ones after an overflow, which the guard learns of only at the next sample."""
        if self.rule.spec["on_divergence"] == "ignore" or (finite := np.isfinite(weights)).all():
            return weights
        return np.where(finite.all(-1, keepdims=True), weights, state.good)

    def each(self, state: State) -> Iterator[State]:
        """Views of each member's state. A lone filter is its own only member."""
        yield state

    def start(self, weights: Array) -> None:
        self.rule.start(weights)

    def read(self, weights: Array, name: str) -> Array:
        return self.rule.read(weights, name)

    def write(self, weights: Array, name: str, values: Array) -> None:
        self.rule.write(weights, name, values.ravel())


class _BankPerThread(threading.local):
    def __init__(self, rule: Rule, layout: Array, plan: Array, member: PerThread, line_size: int) -> None:
        own = member.scratch._replace(log=_new_log(LOGGED_AT_ONCE, rule.spec["bank"]))
        self.scratch = bank_layout.new_scratch(rule, layout, plan, own, line_size)
        self.room = self.scratch, member.room[1]


class BankDesign(Design):
    """The same rule and pipeline, over a row of state for each member: see `kernels.bank`."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.members = (spec["bank"],)
        layout = bank_layout.layout_for(self.rule, self._pipeline, self.largest)
        self.per_thread = _BankPerThread(self.rule, layout, self.plan, self.per_thread, self.line_size)
        self.history = slice(0, self.history.stop - self.history.start)
        self._opening["end"] = self.history.stop
        self.process = self._process_and_settle

    def _process_and_settle(self, state: State, *arguments: Any) -> int:
        news: int = self.feed(state, *arguments)
        self.settle(state)
        return news

    def new_state(self, schedule: Array) -> State:
        (members,), dtype, stride = self.members, self.rule.dtype, aligned_size(self.rule)
        progress = np.frombuffer(bytearray(self._opening.tobytes()) * members, PROGRESS)
        held, line = (np.zeros((members, size), dtype) for size in (self.held_size, self.history.stop))
        sums = np.zeros((members, 3 * self.rule.outputs), self.wide)
        weights = aligned_zeros(3 * members * stride, dtype).reshape(3, members, stride)
        own = (held, line, sums, *weights, *bank_layout.new_seating(self.rule))
        return cast("State", Bank(self.plan, progress, self.setup, schedule, *own))

    def count_of(self, state: State) -> int:
        return self._seated_count(state) or super().count_of(state)

    def is_settled(self, state: State) -> bool:
        return not self._seated_count(state)

    def settle(self, state: State) -> None:
        if not self.is_settled(state):
            self.feed(state, self.per_thread.scratch, *[self.shapes.nothing] * 4)

    def _seated_count(self, state: State) -> int:
        groups = cast("Bank", state).groups
        return int(groups["count"][0]) if groups.size else 0

    def scratch_for(self, results: int) -> Any:
        usual = self.per_thread.scratch
        return usual._replace(member=usual.member._replace(log=_new_log(results, *self.members)))

    def take_readings(self, scratch: Any) -> Array:
        return super().take_readings(scratch.member)

    def discard_news(self) -> None:
        super().discard_news()
        self.per_thread.scratch.news[:] = 0

    def concerned(self, bit: int) -> Array:
        news = self.per_thread.scratch.news
        members = np.flatnonzero(news & bit)
        news[members] ^= bit
        return members

    def each(self, state: State) -> Iterator[State]:
        for member, (held, line, sums, *padded) in enumerate(zip(*state[OF_MEMBERS], strict=True)):
            weights = (row[: self.rule.size] for row in padded)
            progress = state.progress[member : member + 1]
            yield State(state.plan, progress, state.setup, state.schedule, held, line, sums, *weights)

    def start(self, weights: Array) -> None:
        self.rule.start(weights[0, : self.rule.size])
        weights[1:] = weights[0]

    def read(self, weights: Array, name: str) -> Array:
        if type(self.rule).read is Rule.read:
            return weights.take(self.rule.places[name], axis=1)
        return np.array([self.rule.read(row, name) for row in weights[:, : self.rule.size]])

    def write(self, weights: Array, name: str, values: Array) -> None:
        for row, own in zip(weights[:, : self.rule.size], values.reshape(len(weights), -1), strict=True):
            self.rule.write(row, name, own)


_designs: WeakValueDictionary[str, Design] = WeakValueDictionary()


def design_for(spec: Spec) -> Design:
    """It compiles the kernels that it needs, unless they are in the cache."""
    key = repr(spec | {"mu": None})
    return _designs.get(key) or _designs.setdefault(key, (BankDesign if spec["bank"] else Design)(spec))
