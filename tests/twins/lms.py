"""Least mean squares, straight from its equation."""

import numpy as np

from twins.losses import Loss
from twins.optimisers import Optimiser

OPTIONS = {
    "sign-sign in batches": {"loss": "absolute", "sign_data": True, "batch": 5, "leak": 0.05, "bias": True},
    "adam": {"optimizer": "adam", "mu": 0.01, "outputs": 2, "leak": 0.05, "bias": True},
    "momentum in batches": {"optimizer": "momentum", "batch": 4, "taps": 19},
}


class Twin:
    def __init__(self, spec, weights):
        self.spec, self.loss, self.updates = spec, Loss(spec), []
        self.optimiser = Optimiser(spec.get("optimizer", "sgd"))
        self.w = np.column_stack([np.reshape(weights, (spec["outputs"], -1)), np.zeros(spec["outputs"])])

    @property
    def weights(self):
        return self.w[:, :-1].ravel()

    def update(self, u, d, e, mu):
        """The change in the weights, or None if there is to be no update."""
        self.loss.observe(d, e)
        return mu * np.outer(self.loss.slope(e), np.conj(np.sign(u) if self.spec.get("sign_data") else u))

    def step(self, u, d, mu):
        u = np.append(u, self.spec["bias"])
        y, batch = self.w @ u, self.spec.get("batch", 1)
        if mu:
            update = self.update(u, d, d - y, mu)
            if update is not None or batch > 1:
                self.updates.append(0 * self.w if update is None else update / mu)
        if len(self.updates) == batch:
            descent, self.updates = sum(self.updates) / batch, []
            self.w = (1 - mu * self.spec["leak"]) * self.w + mu * self.optimiser.direction(descent)
        return y
