"""Least mean squares, plain and normalised: w ← (1 − μ·leak) w + step · e · conj(u)."""

import numpy as np

from livetaps.kernels import lms, lookahead, medium_lms, short_lms
from livetaps.kernels.guard import ABSOLUTE, BY_POWER
from livetaps.kernels.jit import Array
from livetaps.rules import Rule, setup_of
from livetaps.spec import Spec


class Lms(Rule):
    """step = μ."""

    stability = BY_POWER

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.adapt, self._row, fields = lms.adapt, self.width, {}
        if plan := medium_lms.plan_for(self.taps, self.inputs, spec["leak"], self.period, self.dtype):
            self.adapt, self.work, fields = medium_lms.adapt, plan["end"], plan
        elif (mask := short_lms.mask_for(self.width, self.dtype)) is not None:
            self.adapt, self._row, fields = short_lms.adapt, len(mask), {"mask": mask}
        elif plan := lookahead.plan_for(self.taps, self.inputs, self.outputs, self.period, self.dtype):
            self.adapt, self.work, fields = lookahead.adapt, plan["end"], plan
        # These go last: numba warns when one record that a function is given begins like another.
        fields |= lms.settings_for(spec["leak"], spec["bias"], self.normalised, self.dtype)
        self.setup = setup_of(**fields)
        self.size = self.outputs * (self._row + 1)

    def parts(self, learned: Array) -> dict[str, list[Array]]:
        rows, offsets = np.split(learned[: self.size], [self.outputs * self._row])
        rows = rows.reshape(self.outputs, self._row)[:, : self.width]
        weights = rows.reshape(self.outputs, self.taps, self.inputs)[:, ::-1].transpose(0, 2, 1)
        return {"weights": [weights]} | ({"offset": [offsets]} if self.spec["bias"] else {})


class Nlms(Lms):
    """step = μ / (eps + ‖u‖²)."""

    normalised, stability = True, ABSOLUTE
