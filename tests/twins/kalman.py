"""The Kalman filter for weights that take turns to drift, oldest tap first and the offset last."""

from itertools import cycle

import numpy as np

from twins import rls

NEEDS = {"delta": 0.5, "drift": 1e-3}


class Twin(rls.Twin):
    def __init__(self, spec, weights):
        super().__init__(spec, weights)
        places = np.arange(spec["inputs"] * spec["taps"]).reshape(spec["inputs"], -1)
        self.order = [*places.T[::-1].ravel(), *[places.size] * spec["bias"]]
        self.turns = cycle(self.order)

    def loosen(self):
        turn = next(self.turns)
        self.p[turn, turn] += len(self.order) * self.spec["drift"]
