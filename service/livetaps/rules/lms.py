"""Least mean squares, plain and normalised: w ← (1 − μ·leak) w + step · ψ(e) · conj(u)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from livetaps.kernels import grouped_lms, lms, lookahead, short_lms
from livetaps.kernels.guard import ABSOLUTE, BY_POWER, UNKNOWN
from livetaps.kernels.jit import Array
from livetaps.rules import Rule, losses, setup_of
from livetaps.rules.steered import Steered, Whitened
from livetaps.spec import Spec
from livetaps.spec.families.lms import is_plain, is_steered


class Lms(Rule):
    """step = μ."""

    stability = BY_POWER

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.adapt, fields = self._kernel()
        self._row, self.work = fields["pitch"], fields["end"]
        self._thresholds = self.outputs * (self._row + 1)
        self.size = self._thresholds + self.outputs * losses.follows(spec)
        if not is_plain(spec):
            fields |= losses.loss_fields(spec, self._thresholds)
        if losses.is_steep(spec):
            self.stability = UNKNOWN
        # These go last: numba warns when one record that a function is given begins like another.
        fields |= lms.settings_for(spec["leak"], spec["bias"], self.normalised, self.dtype)
        self.setup = setup_of(**fields)

    def _kernel(self) -> tuple[Callable[..., None], dict[str, Any]]:
        """The one that suits the filter's size, and its plan."""
        if self.inputs == 1 and (plan := short_lms.plan_for(self.taps, self.period, self.dtype)):
            return short_lms.adapt, plan
        rows, shared = lms.rows_for(self.width, self.dtype), (self.outputs, self.period, self.dtype)
        if self.taps < lookahead.tile_for(self.dtype) and self.inputs > 1:
            return grouped_lms.adapt, grouped_lms.plan_for(self.width, *shared) | rows
        return lookahead.adapt, lookahead.plan_for(self.taps, self.inputs, *shared) | rows

    def parts(self, learned: Array) -> dict[str, list[Array]]:
        rows, offsets, thresholds = np.split(
            learned[: self.size], [self.outputs * self._row, self._thresholds]
        )
        rows = rows.reshape(self.outputs, self._row)[:, : self.width]
        weights = self.newest_first(rows)
        parts = {"weights": [weights]} | ({"offset": [offsets]} if self.spec["bias"] else {})
        return parts | ({"thresholds": [thresholds]} if thresholds.size else {})


class Nlms(Lms):
    """step = μ / (eps + ‖u‖²)."""

    normalised, stability = True, ABSOLUTE


def choose(spec: Spec) -> Rule:
    """The rule for a spec of `lms` or `nlms`."""
    if is_steered(spec):
        return Whitened(spec) if spec.get("whiten") else Steered(spec)
    return Nlms(spec) if spec["algorithm"] == "nlms" else Lms(spec)
