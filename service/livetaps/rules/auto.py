"""The filter that needs no tuning."""

import numpy as np

from livetaps.kernels.jit import Array
from livetaps.kernels.least_squares import memories, moments
from livetaps.kernels.least_squares.memories import EACH, HASTE, HELD, MAIN, OPENED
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
        self.adapt, self._span = memories.adapt, max(self.width, LEAST_SPAN)
        columns, limits = self.width + self.outputs, np.finfo(self.dtype)
        self._weights = self.outputs * (self.width + 1)
        triangle = self.width * (self.width + 1) // 2 + self._weights
        memory = starts_of(
            {"numbers": moments.EVIDENCE + 1, "weights": self._weights, "last": self.outputs}
            | {"mean": columns, "plain": columns, "covariance": triangle}
        )
        learned = starts_of(
            {"numbers": HASTE + 1, "each": EACH * self.outputs, "anchor": self._weights}
            | {"samples": columns * self._span, "memories": (MAIN + 1) * memory["end"]}
        )
        work = starts_of(
            {"span_covariance": triangle, "factor": triangle, "span_mean": columns, "pivots": columns}
            | dict.fromkeys(("plains", "whites", "calm", "correlations"), (MAIN + 1) * self.outputs)
            | {"errors": self._span}
        )
        self.size, self.work = learned["end"], work["end"]
        self._at = learned | work | memory | {"memory": memory["end"], "main": self.size - memory["end"]}
        self.setup = setup_of(
            **self._at,
            span=self._span,
            width=self.width,
            inputs=self.inputs,
            outputs=self.outputs,
            columns=columns,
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
        return learned[start:][: self._weights].reshape(self.outputs, -1)

    def parts(self, learned: Array) -> dict[str, list[Array]]:
        start = self._at["main"] + self._at["weights"]
        rest = [learned[:start], learned[start + self._weights : self.size]]
        return shown_parts(self, self._rows(learned, start)) | {"memories": rest}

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
