"""Filtered-x LMS: w ← (1 − μ·leak) w + step · e · conj(u′), where u′ is u through the secondary path."""

import numpy as np

from livetaps.kernels import fxlms
from livetaps.kernels.block import SLACK, aligned_zeros
from livetaps.kernels.lms import settings_for
from livetaps.kernels.rows import fields_for
from livetaps.kernels.tables import place_of
from livetaps.rules import setup_of, starts_of
from livetaps.rules.rows import InRows
from livetaps.spec import Spec
from livetaps.spec.values import as_array


class FilteredX(InRows):
    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.adapt, self.normalised = fxlms.adapt, spec["normalize"]
        model = as_array(spec["secondary"])
        simulated = model[:0] if spec["residual"] else as_array(spec["true_secondary"] or spec["secondary"])
        reach = len(simulated)
        self._model = np.array(model[::-1], self.dtype)
        self._path = aligned_zeros(fields_for(max(reach - 1, 1), False, self.dtype)["row"] + 1, self.dtype)
        self._path[::-1][:reach] = simulated
        self.history = max(len(model) - self.taps, 0)
        scratch = starts_of(
            {
                "filtered": self.width + self.period * self.inputs + SLACK,
                "drives": len(self._path) + self.period,
                "powers": self.period,
                "products": self.period,
            }
        )
        self.work = scratch["end"]
        self.setup = setup_of(
            model=place_of(self._model),
            path=place_of(self._path),
            reach=reach,
            residual=spec["residual"],
            eps_scale=float(np.vdot(model, model).real) if spec["eps"] is None else 1.0,  # from x's power
            **self.lay_out({}, {"signals": self.width + reach + 2}) | scratch,
            **settings_for(spec["leak"], False, self.normalised, self.dtype),
        )

    @property
    def cost(self) -> int:
        return int(self.size + self.width + len(self._model) * self.inputs)
