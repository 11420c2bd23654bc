"""The Kalman filter for weights that take turns to drift, oldest tap first and the offset last."""

from itertools import cycle

import numpy as np

from livetaps.kernels.least_squares.drift import LONGEST_WAIT, TOGETHER
from twins import rls

NEEDS = {"delta": 0.5, "drift": 1e-3}
OPTIONS = {"slow drift": {"drift": 1e-6, "taps": 21, "bias": True}, "quick drift": {"drift": 1.0, "taps": 11}}


class Twin(rls.Twin):
    def __init__(self, spec, weights):
        super().__init__(spec, weights)
        places = np.arange(spec["inputs"] * spec["taps"]).reshape(spec["inputs"], -1)
        order = [*places.T[::-1].ravel(), *[places.size] * spec["bias"]]
        self.turns = cycle(order[i : i + TOGETHER] for i in range(0, len(order), TOGETHER))
        self.columns, self.owed, self.energies = len(order), np.zeros(len(self.p)), []

    def loosen(self):
        pass

    def step(self, u, d, mu):
        y = super().step(u, d, mu)
        if mu:
            self.owed += self.spec["drift"]
            self.energies.append(np.vdot(u, u).real)
            waited = len(self.energies)
            strayed = waited * self.spec["drift"] * sum(self.energies)
            if waited >= min(self.columns, TOGETHER) and (strayed > 0.25 or waited == LONGEST_WAIT):
                self.drift(min(waited, self.columns))
        return y

    def drift(self, weights):
        while weights > 0:
            turn = next(self.turns)
            self.p[turn, turn] += self.owed[turn]
            self.owed[turn], weights = 0, weights - len(turn)
        self.energies = []
