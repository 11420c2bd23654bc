"""Recursive least squares, as the textbook has it."""

import numpy as np

from twins import lms

NEEDS = {"delta": 0.5}
OPTIONS = {"forgetful": {"forget": 0.95, "bias": True}}


class Twin(lms.Twin):
    def __init__(self, spec, weights):
        super().__init__(spec, weights)
        self.p = np.eye(self.w.shape[1]) / spec["delta"]
        self.p[-1] *= spec["bias"]

    def loosen(self):
        self.p = self.p / self.spec["forget"]

    def step(self, u, d, mu):
        u = np.append(u, self.spec["bias"])
        y = self.w @ u
        if mu:
            self.loosen()
            gain = self.p @ u.conj() / (1 + u @ self.p @ u.conj())
            self.w = self.w + np.outer(d - y, gain)
            self.p = self.p - np.outer(gain, u @ self.p)
            self.p = (self.p + self.p.conj().T) / 2
        return y
