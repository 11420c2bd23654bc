"""The slope ψ(e) of each loss, and the threshold that follows the error."""

import numpy as np

SLOPES = {  # of an error of r thresholds, in thresholds
    "squared": lambda r: r,
    "absolute": np.sign,
    "huber": lambda r: np.minimum(r, 1),
    "logcosh": np.tanh,
    "correntropy": lambda r: r * np.exp(-(r**2) / 2),
    "fourth": lambda r: r**3,
}


class Loss:
    def __init__(self, spec):
        self.name, self.given = spec.get("loss", "squared"), spec.get("threshold")
        self.c = self.next = np.full(spec["outputs"], self.given or 0.0)

    def observe(self, d, e):
        if not self.given:
            size = np.maximum(abs(e), 1e-6 * abs(d))
            self.c = c = np.where(self.next, self.next, 1.5 * size)
            self.next = np.where(size, c + (1.5 * np.minimum(size, 2 * c) - c) / 64, c)

    def slope(self, e):
        r = abs(e) / np.where(self.c, self.c, 1)
        size = SLOPES[self.name](r)
        return (
            self.c * np.sign(e) * (np.minimum(size, r) if self.name == "fourth" and not self.given else size)
        )
