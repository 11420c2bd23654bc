"""Orthogonal iteration on a running covariance."""

import numpy as np

NEEDS = {"components": 2}
OPTIONS = dict.fromkeys(["outputs", "inputs and outputs", "delay", "negative delay"]) | {
    "predict": None,
    "predict columns": None,
    "features": {"taps": 1, "inputs": 7, "components": 3},
    "forgetful": {"forget": 0.95},
}
NOISE, FLOOR = 16 * np.finfo(float).eps, 1e-10


def without(rows, vector):
    for row in [*rows, *rows]:
        vector = vector - np.vdot(row, vector) * row
    return vector


class Twin:
    def __init__(self, spec, weights):
        self.spec, self.w = spec, np.reshape(weights, (spec["components"], -1)).copy()
        self.mean, self.covariance = 0 * self.w[0], 0
        self.memory = self.waited = self.strikes = 0
        self.filling, self.span = spec["taps"] - 1, []
        self.rival_mean, self.rival = 0, 0 * self.w

    @property
    def weights(self):
        return self.w.ravel()

    def sweep(self):
        if not (total := np.trace(self.covariance).real):
            return
        strengths = np.zeros(len(self.w))
        for k, q in enumerate(self.w):
            q[:] = without(self.w[:k], q)
            q /= np.linalg.norm(q)
            z = without(self.w[:k], self.covariance @ q / total)
            if np.linalg.norm(z) > NOISE:
                strengths[k], q[:] = np.vdot(q, z).real, z / np.linalg.norm(z)
        self.w = self.w[np.argsort(-strengths, kind="stable")]

    def judge(self, u, left):
        self.span.append((u, left))
        if len(self.span) < max(128, 16 * len(self.w)):
            return
        (samples, left), self.span = np.swapaxes(self.span, 0, 1), []
        changes = samples - self.rival_mean
        scores = changes @ self.rival.conj().T
        total, ours, rivals = (np.vdot(v, v).real for v in (changes, left, changes - scores @ self.rival))
        self.strikes = self.strikes + 1 if ours > 1.25 * rivals + FLOOR * total else 0
        self.memory /= 4 if self.strikes >= 6 else 1
        self.rival_mean = samples.mean(0)
        for k, z in enumerate(scores.conj().T @ changes):
            z = without(self.rival[:k], z if z.any() else self.w[k])
            self.rival[k] = z / np.linalg.norm(z)

    def step(self, u, d, mu):
        change, self.filling = u - self.mean, self.filling - 1
        y = u if mu and not self.memory else self.mean + change @ self.w.conj().T @ self.w
        if mu and self.filling < 0:
            self.memory = (self.spec["forget"] or 1) * self.memory + 1
            share, self.waited = 1 / self.memory, self.waited + 1
            self.mean = self.mean + share * change
            self.covariance = (1 - share) * (self.covariance + share * np.outer(change, change.conj()))
            if self.waited >= min(max(self.memory / 128, len(self.w) / 16), 64):
                self.waited = 0
                self.sweep()
            if self.spec["forget"] is None:
                self.judge(u, u - y)
        return y[:: self.spec["taps"]]
