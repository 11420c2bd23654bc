"""Filtered-x LMS: w ← (1 − μ·leak) w + step · e · conj(u′), where u′ is u through the secondary path."""

import numpy as np

from livetaps.kernels import fxlms
from livetaps.kernels.jit import Array
from livetaps.kernels.lms import settings_for
from livetaps.kernels.tables import place_of
from livetaps.rules import Rule, setup_of
from livetaps.spec import Spec
from livetaps.spec.values import as_array


class FilteredX(Rule):
    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.adapt, self.normalised = fxlms.adapt, spec["normalize"]
        model = as_array(spec["secondary"])
        simulated = model[:0] if spec["residual"] else as_array(spec["true_secondary"] or spec["secondary"])
        self._model, self._path = (np.array(each[::-1], self.dtype) for each in (model, simulated))
        self.history = max(len(model) - self.taps, 0)
        self.size = 2 * self.width + len(simulated) + 2
        drive = self.width + self.period * self.inputs
        self.work = drive + len(simulated) + self.period
        self.setup = setup_of(
            model=place_of(self._model),
            path=place_of(self._path),
            drive=drive,
            residual=spec["residual"],
            eps_scale=float(np.vdot(model, model).real) if spec["eps"] is None else 1.0,  # from x's power
            **settings_for(spec["leak"], False, self.normalised, self.dtype),
        )

    @property
    def cost(self) -> int:
        return int(self.size + self.width + len(self._model) * self.inputs)

    def parts(self, learned: Array) -> dict[str, list[Array]]:
        weights, signals = np.split(learned[: self.size], [self.width])
        return {"weights": [self.newest_first(weights)], "signals": [signals]}
