"""Least mean squares, plain and normalised: w ← (1 − μ·leak) w + step · ψ(e) · conj(u)."""

import numpy as np

from livetaps.kernels import lms, lookahead, medium_lms, short_lms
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
        fields = lms.rows_for(self.width, self.dtype)
        self.adapt, self._row = lms.adapt, fields["pitch"]
        if plan := medium_lms.plan_for(self.taps, self.inputs, spec["leak"], self.period, self.dtype):
            self.adapt, self.work, fields = medium_lms.adapt, plan["end"], plan | fields
        elif (mask := short_lms.mask_for(self.width, self.dtype)) is not None:
            self.adapt, self._row, fields = short_lms.adapt, len(mask), {"mask": mask}
        elif plan := lookahead.plan_for(self.taps, self.inputs, self.outputs, self.period, self.dtype):
            self.adapt, self.work, fields = lookahead.adapt, plan["end"], plan | fields
        self._thresholds = self.outputs * (self._row + 1)
        self.size = self._thresholds + self.outputs * losses.follows(spec)
        if not is_plain(spec):
            fields |= losses.loss_fields(spec, self._thresholds)
        if losses.is_steep(spec):
            self.stability = UNKNOWN
        # These go last: numba warns when one record that a function is given begins like another.
        fields |= lms.settings_for(spec["leak"], spec["bias"], self.normalised, self.dtype)
        self.setup = setup_of(**fields)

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
