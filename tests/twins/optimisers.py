"""The optimisers, each as it was published."""

import numpy as np


class Optimiser:
    def __init__(self, name):
        self.name, self.m, self.v, self.t = name, 0, 0, 0

    def direction(self, g):
        """What μ multiplies, given the batch's mean descent."""
        self.t += 1
        if self.name == "momentum":
            self.m = 0.9 * self.m + g
            return self.m
        if self.name == "rmsprop":
            self.v = 0.9 * self.v + 0.1 * abs(g) ** 2
            return g / (np.sqrt(self.v) + 1e-8)
        if self.name == "adam":
            self.m, self.v = 0.9 * self.m + 0.1 * g, 0.999 * self.v + 0.001 * abs(g) ** 2
            return np.sqrt(1 - 0.999**self.t) / (1 - 0.9**self.t) * self.m / (np.sqrt(self.v) + 1e-8)
        return g
