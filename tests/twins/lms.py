"""Least mean squares, straight from its equation."""

import numpy as np


class Twin:
    def __init__(self, spec, weights):
        self.spec = spec
        self.w = np.column_stack([np.reshape(weights, (spec["outputs"], -1)), np.zeros(spec["outputs"])])

    @property
    def weights(self):
        return self.w[:, :-1].ravel()

    def divisor(self, u):
        return 1.0

    def step(self, u, d, mu):
        u = np.append(u, self.spec["bias"])
        y = self.w @ u
        if mu and (divisor := self.divisor(u)):
            self.w = (1 - mu * self.spec["leak"]) * self.w + mu * np.outer(d - y, u.conj()) / divisor
        return y
