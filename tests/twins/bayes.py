"""Posteriors from each class's weighted samples, with everything worked out anew each time."""

import numpy as np
from scipy.special import softmax

NEEDS = {"classes": 3}
OPTIONS = dict.fromkeys(["outputs", "inputs and outputs", "predict", "predict columns"]) | {
    "long": {"taps": 11},
    "delay": {"delay": 30},
    "negative delay": {"delay": -5},
    "priors": {"priors": [5, 1, 0]},
    "forgetful": {"forget": 0.97, "taps": 1, "inputs": 3},
}


def moments(samples, forget):
    weights = forget ** np.arange(len(samples))[::-1]
    shares = weights / weights.sum()
    mean = shares @ samples
    return weights, mean, (samples - mean).T * shares @ (samples - mean)


class Twin:
    def __init__(self, spec, weights):
        self.spec, self.forget, self.classes = spec, spec["forget"] or 1.0, spec["classes"]
        self.samples, self.labels = np.zeros((0, spec["taps"] * spec["inputs"])), np.zeros(0, int)
        self.filling = spec["taps"] - 1 + max(spec["delay"], 0)

    @property
    def weights(self):
        return np.ravel(
            [moments(self.samples[self.labels == k], self.forget)[1] for k in range(self.classes)]
        )

    def log_density(self, u, k, pooled):
        weights, mean, covariance = moments(self.samples[self.labels == k], self.forget)
        if (count := weights.sum()) <= len(u):
            covariance = np.diag((count * covariance.diagonal() + pooled) / (count + 1))
        return -((u - mean) @ np.linalg.solve(covariance, u - mean) + np.linalg.slogdet(covariance)[1]) / 2

    def posteriors(self, u):
        priors = np.array(self.spec["priors"] or np.ones(self.classes), float)
        if not priors[self.labels].any():
            return priors / priors.sum()
        weights, _, pooled = moments(self.samples, self.forget)
        if not self.spec["priors"]:
            priors = np.bincount(self.labels, weights, self.classes)
        scores = np.full(self.classes, -np.inf)
        for k in set(self.labels) & set(np.flatnonzero(priors)):
            scores[k] = np.log(priors[k]) + (len(weights) > 1 and self.log_density(u, k, pooled.diagonal()))
        return softmax(scores)

    def step(self, u, d, mu):
        y, self.filling = self.posteriors(u), self.filling - 1
        if mu and self.filling < 0 and d.any():
            self.samples, self.labels = np.vstack([self.samples, u]), np.append(self.labels, d.argmax())
        return y
