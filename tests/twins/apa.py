"""Affine projection, with a numeric eps."""

import numpy as np

from twins import lms

OPTIONS = dict.fromkeys(("inverse", "exponential", "linear", "delay", "inputs", "outputs", "bias", "predict"))


class Twin(lms.Twin):
    def __init__(self, spec, weights):
        super().__init__(spec, weights)
        self.recent = []

    def update(self, u, d, e, mu):
        self.loss.observe(d, e)
        self.recent = [(u, d), *self.recent][: self.spec["order"]]
        us, ds = map(np.array, zip(*self.recent, strict=True))
        gram = us @ us.conj().T + self.spec["eps"] * np.eye(len(us))
        return mu * np.linalg.solve(gram, self.loss.slope(ds - us @ self.w.T)).T @ us.conj()
