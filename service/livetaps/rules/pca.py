"""Principal components, the rows of W: y = mean + (u − mean) WᴴW."""

import numpy as np

from livetaps.kernels.jit import Array
from livetaps.kernels.statistical import pca
from livetaps.rules import setup_of
from livetaps.rules.rls import FLOORS
from livetaps.rules.statistical import Statistical
from livetaps.spec import Spec


def orthonormal(rows: Array) -> Array:
    """Gram-Schmidt, which leaves orthonormal rows as they are."""
    q, r = np.linalg.qr(rows.T)
    signs = np.sign(r.diagonal())
    result: Array = (q * np.where(signs, signs, 1)).T
    return result


class Pca(Statistical):
    """Its weights are the components, and its offset is the mean of x."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        components = spec["components"]
        self.adapt, self.weights_shape = pca.adapt, (components, self.width)
        self.shown = ("weights", "offset")
        self._basis = (1 + components) * self.stride
        self._covariance = 3 * self._basis
        self._waiting = self._covariance + self.width * self.stride
        self._shares = self._waiting + pca.LONGEST_WAIT * self.stride
        self._counters = self._shares + pca.LONGEST_WAIT
        self.size, self.work = self._counters + pca.COUNTERS, 2 * self.stride + components
        self.setup = setup_of(
            components=components,
            width=self.width,
            covariance=self._covariance,
            waiting=self._waiting,
            shares=self._shares,
            counters=self._counters,
            basis=self._basis,
            span=0 if spec["forget"] else max(128, 16 * components),  # samples that the rival learns from
            noise=16 * float(self.limits.eps),
            floor=FLOORS[self.limits.bits],
            **self.fields,
        )

    def parts(self, learned: Array) -> dict[str, list[Array]]:
        return {
            "weights": [self.as_shown(self.rows(learned[self.stride : self._basis]))],
            "offset": [learned[self.width - self.inputs : self.width]],
            "earlier means": [learned[: self.width - self.inputs]],
            "rival": [self.rows(learned[self._basis : self._covariance])],
            "covariance": [self.rows(learned[self._covariance : self._waiting])],
            "waiting": [
                self.rows(learned[self._waiting : self._shares]),
                learned[self._shares : self._counters],
            ],
            "counters": [learned[self._counters : self.size]],
        }

    def start(self, learned: Array) -> None:
        """Iteration never finds a direction that it is exactly orthogonal to, so the axes would not do."""
        self.write(learned, "weights", np.random.default_rng(0).standard_normal(self.weights_shape))

    def write(self, learned: Array, name: str, values: Array) -> None:
        if name == "weights":
            values = orthonormal(values.reshape(self.weights_shape)).ravel()
        super().write(learned, name, values)
