"""The Bayes classifier for Gaussian classes: y[k] ∝ prior[k] · N(u; mean[k], covariance[k])."""

import numpy as np

from livetaps.kernels.jit import Array
from livetaps.kernels.statistical import bayes
from livetaps.kernels.statistical.gaussians import FACTOR, MEANS, OWN_ROWS, PIVOTS, SHARED_ROWS, SPREADS
from livetaps.rules import setup_of, starts_of
from livetaps.rules.rls import FLOORS
from livetaps.rules.statistical import Statistical
from livetaps.spec import Spec


class Bayes(Statistical):
    """Its weights are the classes' means."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        classes, class_size = self.outputs, (FACTOR + self.width) * self.stride
        self.adapt, self.weights_shape = bayes.adapt, (classes, self.width)
        self._pooled = classes * class_size
        self._counts = self._pooled + (SPREADS + 1) * self.stride  # each class's, and then the pool's
        self._priors = self._counts + classes + 1
        padded = classes + -classes % self.lanes
        self.size, rows = self._priors + padded, (SHARED_ROWS + classes * OWN_ROWS) * self.stride
        work = starts_of(
            {"rows": rows, "log_volumes": classes * self.lanes}
            | dict.fromkeys(("volumes", "log_priors", "prior_squares"), classes)
            | {"scales": self.period * classes + self.lanes},
            self.lanes,
        )
        self.work = work["end"]
        self.setup = setup_of(
            width=self.width,
            classes=classes,
            unit=np.eye(1, 2 * self.lanes + 1, self.lanes, self.dtype)[
                0
            ],  # a window on it has a 1 in any lane, or none
            class_size=class_size,
            pooled=self._pooled,
            counts=self._counts,
            priors=self._priors,
            learns_priors=spec["priors"] is None,
            floor=FLOORS[self.limits.bits],
            ridge=float(self.limits.eps),
            least_pivot=4 * float(self.limits.tiny),  # so that one which shrinks is not yet denormal
            farthest=float(self.limits.max) / 2,
            **self.fields | work,
        )

    def parts(self, learned: Array) -> dict[str, list[Array]]:
        classes = learned[: self._pooled].reshape(self.outputs, -1, self.stride)[..., : self.width]
        return {
            "weights": [self.as_shown(classes[:, MEANS])],
            "spreads": [classes[:, SPREADS]],
            "pivots": [classes[:, PIVOTS]],
            "factor": [classes[:, FACTOR + j, j:] for j in range(self.width)],
            "pooled": [self.rows(learned[self._pooled : self._counts])],
            "counts": [learned[self._counts : self._priors]],
            "priors": [learned[self._priors :][: self.outputs]],
        }

    def start(self, learned: Array) -> None:
        for rows in self.parts(learned)["factor"]:
            rows[:, 0] = 1
        priors = np.array(self.spec["priors"] or [1.0] * self.outputs)
        learned[self._priors :][: self.outputs] = priors / priors.sum()
