"""All that follows from a spec and can be shared by the filters that have it: kernels, sizes, scratch."""

import threading
from itertools import chain, repeat
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from livetaps.filter.compiling import kernels_for
from livetaps.kernels import levels
from livetaps.kernels.block import ALIGNMENT, SLACK, aligned_zeros
from livetaps.kernels.guard import BY_POWER
from livetaps.kernels.jit import Array
from livetaps.kernels.state import ON_DIVERGENCE, PLAN, PROGRESS, Scratch, State
from livetaps.rules import rule_for
from livetaps.samples import Shapes
from livetaps.spec import Spec

_MOST_AT_ONCE = 1 << 18  # values of x or d in one block


class PerThread(threading.local):
    def __init__(self, dtype: np.dtype[Any], rows: int, targets: int, work: int) -> None:
        steps = aligned_zeros(rows, np.finfo(dtype).dtype)
        live, measured = np.zeros((2, rows), bool)
        self.scratch = Scratch(
            live, measured, steps, aligned_zeros(targets, dtype), aligned_zeros(work, dtype)
        )
        # A single x, d, y and e, for calls that would otherwise be mostly allocation.
        values = np.zeros(4, dtype)
        self.one: tuple[Any, ...] = (
            values.data if dtype.kind == "f" else values,
            self.scratch,
            *np.split(values, 4),
        )
        # Fresh arrays of one value. As rows of larger ones, they cost a third as much.
        self.singles = (self.scratch, chain.from_iterable(map(np.empty, repeat((64, 1)), repeat(dtype))))


_per_thread: WeakValueDictionary[tuple[Any, ...], PerThread] = WeakValueDictionary()


class Design:
    def __init__(self, spec: Spec) -> None:
        self.rule = rule = rule_for(spec)
        self.shapes = Shapes(spec)
        dtype = rule.dtype
        self.plain = dtype if self.shapes.plain else None  # the dtype, if x and d are single columns
        self.wide = np.result_type(dtype, np.float64)
        rows = min(rule.period, max(1, _MOST_AT_ONCE // max(rule.inputs, rule.outputs)))
        kept = rule.taps + rule.history
        self.history = slice(SLACK, SLACK + kept * rule.inputs)
        self.line_size = self.history.stop + max(rows, kept) * rule.inputs + SLACK
        lag = spec["predict"] or spec["delay"]
        self.held_size = abs(lag) * (rule.outputs if lag < 0 else rule.inputs)

        process, adapt = kernels_for(rule)
        self.process = process.call
        self.setup = rule.setup.view(np.uint8)
        self.plan = np.zeros(1, PLAN)
        plan = {
            "adapt": adapt.address,
            "taps": rule.taps,
            "history": kept * rule.inputs,
            "inputs": rule.inputs,
            "outputs": rule.outputs,
            "batch": rule.batch,
            "period": rule.period,
            "rows": rows,
            "on_divergence": ON_DIVERGENCE[spec["on_divergence"]],
            "largest": 1e140 if np.finfo(dtype).bits == 64 else 1e15,
            "eps": spec.get("eps") or 0.0,
            "follows": rule.normalised and spec.get("eps") is None,
            "blind": rule.blind,
            "holds_d": lag < 0,
            "stability": rule.stability,
            "constant_power": spec.get("leak", 0) + (spec.get("bias", False) and rule.stability == BY_POWER),
        }
        self.plan[0] = tuple(plan[name] for name in PLAN.names or ())

        # One more row of d is where the guard tries the good weights.
        sizes = [1 << (size - 1).bit_length() for size in (rows, (rows + 1) * rule.outputs, rule.work + 1)]
        key = (dtype, *sizes)
        self.per_thread = _per_thread.get(key) or _per_thread.setdefault(key, PerThread(dtype, *sizes))

        self._opening = np.zeros(1, PROGRESS)
        self._opening[["end", "period_end", "ceiling"]] = self.history.stop, levels.FIRST_PERIOD, np.inf

    def new_state(self, schedule: Array) -> State:
        """The state before the first sample, but for the rule's `start`."""
        dtype, size = self.rule.dtype, self.rule.size
        progress = np.frombuffer(bytearray(self._opening.tobytes()), PROGRESS)  # far quicker than its `copy`
        held, line = np.zeros(self.held_size, dtype), np.zeros(self.line_size, dtype)
        sums = np.zeros(3 * self.rule.outputs, self.wide)
        stride = size + -size % (ALIGNMENT // dtype.itemsize)
        weights = aligned_zeros(3 * stride, dtype).reshape(3, stride)[:, :size]
        learned, candidate, good = weights[0], weights[1], weights[2]
        return State(self.plan, progress, self.setup, schedule, held, line, sums, learned, candidate, good)

    def sound(self, state: State, weights: Array) -> Array:
        """These, or the good ones after an overflow, which the guard learns of only at the next sample."""
        ignoring = self.rule.spec["on_divergence"] == "ignore"
        return weights if ignoring or np.isfinite(weights).all() else state.good


_designs: WeakValueDictionary[str, Design] = WeakValueDictionary()


def design_for(spec: Spec) -> Design:
    """It compiles the kernels that it needs, unless they are in the cache."""
    key = repr(spec | {"mu": None})
    return _designs.get(key) or _designs.setdefault(key, Design(spec))
