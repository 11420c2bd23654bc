"""Filtered-x LMS, with a numeric eps."""

import numpy as np

from livetaps.spec.values import as_array

NEEDS = {"secondary": [0.0, 0.9, 0.3, -0.2, 0.1, 0.05]}
OPTIONS = {
    "outputs": None,
    "inputs and outputs": None,
    "predict columns": None,
    "negative delay": {"delay": -5},
    "leak": {"leak": 0.05},
    "inexact model": {"true_secondary": [0.1, 0.7, 0.4]},
}


class Twin:
    def __init__(self, spec, weights):
        self.spec, self.weights = spec, np.ravel(weights)
        self.model = as_array(spec["secondary"])
        self.path = as_array(spec["true_secondary"] or spec["secondary"])
        self.regressors = np.zeros((len(self.model), self.weights.size))  # newest first
        self.drives = np.zeros(len(self.path))

    def step(self, u, d, mu):
        self.regressors = np.vstack([u, self.regressors[:-1]])
        self.drives = np.append(self.weights @ u, self.drives[:-1])
        y, filtered = self.path @ self.drives, self.model @ self.regressors
        divisor = self.spec["eps"] + np.vdot(filtered, filtered).real if self.spec["normalize"] else 1
        if mu and divisor:
            kept = (1 - mu * self.spec["leak"]) * self.weights
            self.weights = kept + mu * (d[0] - y) * filtered.conj() / divisor
        return y
