"""The filter that needs no tuning."""

from collections.abc import Iterator

import numpy as np

from livetaps.kernels.jit import Array
from livetaps.kernels.least_squares import moments, spans
from livetaps.kernels.least_squares.memories import EACH, HASTE, HELD, MAIN, OPENED
from livetaps.kernels.matrices import ROWS
from livetaps.kernels.rows import TILE, fields_for
from livetaps.kernels.simd import REGISTER_BYTES
from livetaps.rules import Rule, setup_of, starts_of
from livetaps.rules.rls import shown_parts
from livetaps.spec import Spec
from livetaps.spec.families.least_squares import is_short

LEAST_SPAN = 3
HELD_SPANS = 4  # for which given weights are kept, unless a challenger beats them


class Memories(Rule):
    """Least squares over a memory whose length follows the signals: see `kernels.least_squares.memories`."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.adapt, self._span = spans.adapt, max(self.width, LEAST_SPAN)
        self._longest_span = max(min(8 * self._span, 512), 128, self._span)
        regressor = fields_for(self.width, True, self.dtype)
        self._row = regressor["row"]
        limits, lanes = np.finfo(self.dtype), REGISTER_BYTES // self.dtype.itemsize
        self._columns, self._weights = self.width + self.outputs, self.outputs * self._row
        self._stride = stride = self._columns + -self._columns % max(lanes, ROWS)
        self._lefts = [i & -lanes for i in range(0, self.width, ROWS)]  # each panel's first column
        panels = ROWS * sum(stride - left for left in self._lefts)
        group = MAIN + 1 + -(MAIN + 1) % lanes  # a lane for each memory's weights for one output
        across = group * self.outputs
        memory = starts_of(
            {"numbers": moments.EVIDENCE + 1, "weights": self._weights, "last": self.outputs}
            | {"mean": stride, "plain": stride, "variance": stride, "covariance": panels},
            lanes,
        )
        learned = starts_of(
            {"numbers": HASTE + 1, "each": EACH * self.outputs, "anchor": self._weights}
            | {"samples": self._longest_span * stride + TILE * lanes, "memories": (MAIN + 1) * memory["end"]},
            lanes,
        )
        work = starts_of(
            {"span_products": panels, "factor": ROWS * len(self._lefts) * stride}
            | dict.fromkeys(("span_mean", "span_variance", "pivots", "solution"), stride)
            | dict.fromkeys(("plains", "whites", "firsts", "pairs", "products", "calm"), across)
            | {"rivals": (self.width + 1) * across, "fits": self._longest_span * across},
            lanes,
        )
        self.size, self.work = learned["end"], work["end"]
        self._at = learned | work | memory | {"memory": memory["end"], "main": self.size - memory["end"]}
        self.setup = setup_of(
            **self._at,
            **regressor,
            span=self._span,
            longest_span=self._longest_span,
            group=group,
            width=self.width,
            inputs=self.inputs,
            outputs=self.outputs,
            stride=stride,
            across=across,
            filling=self.filling + max(spec["predict"] or spec["delay"], -spec["delay"] - self.filling, 0),
            bias=spec["bias"],
            rounding=1e-12 if limits.bits == 64 else 2e-6,
            tiny=float(limits.tiny / limits.eps),
            huge=float(limits.max) / 1e4,
        )

    @property
    def cost(self) -> int:
        return self.size // 4 + 1000

    def _rows(self, learned: Array, start: int) -> Array:
        return learned[start:][: self._weights].reshape(self.outputs, -1)[:, : self.width + 1]

    def _moments(self, memory: Array) -> Iterator[Array]:
        """All that matters in a memory but its weights."""
        at, start = self._at, self._at["covariance"]
        yield from (memory[: moments.EVIDENCE + 1], memory[at["last"] :][: self.outputs])
        yield from (memory[at[name] :][: self._columns] for name in ("mean", "plain", "variance"))
        for i in range(self.width):
            left = self._lefts[i // ROWS]
            yield memory[start + i - left : start + self._columns - left]
            start += self._stride - left

    def parts(self, learned: Array) -> dict[str, list[Array]]:
        at = self._at
        memories = learned[at["memories"] : self.size].reshape(MAIN + 1, -1)
        *rivals, main = (self._rows(memory, at["weights"]) for memory in memories)
        samples = learned[at["samples"] :][: self._longest_span * self._stride]
        return shown_parts(self, main) | {
            "numbers": [learned[: HASTE + 1], learned[at["each"] :][: EACH * self.outputs]],
            "anchor": [self._rows(learned, at["anchor"])],
            "span": [samples.reshape(-1, self._stride)[:, : self._columns]],
            "rivals": rivals,
            "moments": [view for memory in memories for view in self._moments(memory)],
        }

    def write(self, learned: Array, name: str, values: Array) -> None:
        """The memories start afresh, from these weights."""
        super().write(learned, name, values)
        at = self._at
        given = self._rows(learned, at["main"] + at["weights"]).copy()
        learned[:] = 0
        for start in (at["anchor"], *range(at["memories"] + at["weights"], self.size, at["memory"])):
            self._rows(learned, start)[:] = given
        if given.any():
            learned[[OPENED, HELD]] = -1, HELD_SPANS * self._span


def auto_for(spec: Spec) -> Rule:
    if is_short(spec):
        return Memories(spec)
    from livetaps.rules.frequency import Echo

    return Echo(spec)
