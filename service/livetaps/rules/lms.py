"""Least mean squares, plain and normalised: w ← (1 − μ·leak) w + step · e · conj(u)."""

import numpy as np

from livetaps.kernels import lms, lookahead
from livetaps.kernels.jit import Array
from livetaps.rules import Rule
from livetaps.spec import Spec


class Lms(Rule):
    """step = μ."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        plan = lookahead.plan_for(self.taps, self.inputs, self.outputs, self.period, self.dtype)
        fields = lms.settings_for(spec["leak"], spec["bias"], self.normalised, self.dtype) | plan
        record = np.dtype([(name, type(value)) for name, value in fields.items()], align=True)
        self.adapt = lookahead.adapt if plan else lms.adapt
        self.setup = np.array([tuple(fields.values())], record)
        self.work = plan.get("end", 0)
        self.size = self.outputs * (self.width + 1)
        self.weights_shape = (*(n for n in (self.outputs, self.inputs) if n > 1), self.taps)

    def parts(self, learned: Array) -> dict[str, list[Array]]:
        rows, offsets = np.split(learned[: self.size], [self.outputs * self.width])
        weights = rows.reshape(self.outputs, self.taps, self.inputs)[:, ::-1].transpose(0, 2, 1)
        return {"weights": [weights]} | ({"offset": [offsets]} if self.spec["bias"] else {})


class Nlms(Lms):
    """step = μ / (eps + ‖u‖²)."""

    normalised = True
