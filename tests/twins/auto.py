"""Least squares over six memories, with whole matrices and a library's solver."""

import copy

import numpy as np

from livetaps.kernels.least_squares import memories as rule
from livetaps.kernels.least_squares.moments import SHRINKAGE

TINY = np.finfo(float).tiny / np.finfo(float).eps
OPTIONS = {"no bias": {"bias": False}}


def power(values):
    return np.mean(np.abs(values) ** 2, 0) + TINY


class Average:
    def __init__(self):
        self.mass = self.mean = self.square = 0.0

    def add(self, z, weight, kept, later, most):
        before = self.mass * kept
        self.mass = min(before * (1 - later * weight / (before + weight)) + weight, most)
        share = weight / self.mass
        self.mean = (1 - share) * self.mean + share * z.mean(0)
        self.square = (1 - share) * self.square + share * z.conj().T @ z / len(z)


class Memory:
    def __init__(self, width, outputs):
        self.w, self.offset = np.zeros((width, outputs)), np.zeros(outputs)
        self.weighted, self.plain = Average(), Average()
        self.fresh, self.evidence, self.error = 0, 0.0, np.inf

    def score(self, u, d, colour):
        self.e = d - u @ self.w - self.offset
        self.white = power(self.e[1:] - colour * self.e[:-1])
        self.calm, self.error = np.minimum(power(self.e), self.error), power(self.e)

    def covariance(self, bias):
        return self.weighted.square - bias * np.outer(self.weighted.mean.conj(), self.weighted.mean)

    def solve(self, anchor, variances, bias):
        n, c = len(self.w), self.covariance(bias)
        unexplained = np.minimum(self.calm / (variances[n:] + TINY), 1).mean()
        ridge = SHRINKAGE * n * unexplained / self.weighted.mass * variances[:n]
        ridge = np.diag(ridge + 1e-12 * np.diag(c)[:n] + TINY)
        self.w = np.linalg.solve(c[:n, :n] + ridge, c[:n, n:] + ridge @ anchor)
        self.offset, self.fresh = bias * (self.plain.mean[n:] - self.plain.mean[:n] @ self.w), 0


class Twin:
    def __init__(self, spec, weights):
        width, outputs, lag = spec["taps"] * spec["inputs"], spec["outputs"], spec["predict"] or spec["delay"]
        self.taps, self.bias, self.span = spec["taps"], spec["bias"], max(width, 3)
        self.filling = max(spec.get("filling", spec["taps"] - 1) + max(lag, 0), -lag)
        self.memories = [Memory(width, outputs) for _ in range(rule.MAIN + 1)]
        self.anchor, self.colour, self.haste, self.usual = np.zeros((width, outputs)), 0.0, 0.0, None
        self.opening, self.rows, self.lately = [], [], [np.zeros(outputs)]
        self.age = self.seen = self.spans = 0

    @property
    def weights(self):
        return self.memories[-1].w.T.ravel()

    def step(self, u, d, mu):
        main, filling = self.memories[-1], self.age < self.filling
        self.age += 1
        y = u @ main.w + main.offset
        if mu and self.bias and (filling or not self.opening):
            y = y if self.opening else d
            self.opening.append(d)
            main.offset = np.mean(self.opening, 0)
        if mu and not filling:
            self.rows.append(np.append(u, d))
            if len(self.rows) == min(self.span, max(2, self.seen // 4)):
                self.close(np.array(self.rows))
                self.rows = []
        return y

    def close(self, z):
        *challengers, main = self.memories
        rows, width = len(z), len(main.w)
        self.seen, self.spans = self.seen + rows, self.spans + 1
        for memory in self.memories:
            memory.score(z[:, :width], z[:, width:], self.colour)
        heed = 1 if self.usual is None else np.minimum(1, 2 * main.white / self.usual)
        for memory, margin in zip(challengers, rule.MARGINS, strict=True):
            gain = np.log(np.minimum(main.error / memory.error, main.white / memory.white))
            gain = np.clip(np.mean(gain * heed), -rule.MOST_GAIN, rule.MOST_GAIN)
            memory.evidence = max(
                memory.evidence + (gain - rule.DOUBT * gain**2 - margin) * rows / self.span, 0
            )
        self.remember(z, self.loudness(main, rows))

        colour = min(np.abs(self.colour).max(), 0.98)
        proof = (
            rule.PROOF + (rule.PROOF_SAMPLES + rule.PROOF_COLOURED * 2 * colour / (1 - colour)) / self.span
        )
        level = np.argmax([memory.evidence for memory in challengers])
        if (winner := challengers[level]).evidence > proof:
            winner.evidence, winner.fresh = 0.0, np.inf
            self.memories[level:] = [copy.deepcopy(winner) for _ in self.memories[level:]]
            self.anchor, self.usual, self.lately = winner.w, winner.white, [0 * winner.white]
            self.haste = (2 + self.haste) / 3 if level else 0.0

        main = self.memories[-1]
        variances = np.diag(main.covariance(self.bias)).real.copy()
        variances[:width] = variances[:width].reshape(-1, self.taps).max(1).repeat(self.taps)
        for memory in reversed(self.memories):
            if memory.fresh >= min(memory.weighted.mass / rule.STALE, rule.STALE * self.span):
                memory.solve(self.anchor if memory is main else main.w, variances, self.bias)

    def loudness(self, main, rows):
        usual = main.white if self.usual is None else self.usual
        self.lately = [main.white, *self.lately][: rule.SUSTAINED]
        target = np.minimum(main.white, np.maximum(4 * usual, np.min(self.lately, 0)))
        pace = np.minimum(self.spans, np.where(main.white > usual, rule.RISING, rule.FALLING))
        self.usual = usual + (target - usual) / pace
        now, before = main.e[1:], main.e[:-1]
        correlation = 2 * np.mean(now * before.conj(), 0) / (power(now) + power(before))
        self.colour += (correlation - self.colour) / min(self.seen / rows, max(64, 512 / self.span))
        return np.mean(main.white / usual)

    def remember(self, z, loudness):
        rows, most = len(z), rule.LONGEST * self.span
        for level, memory in enumerate(self.memories):
            weight, plain = min(1, rule.LOUD / loudness), min(1, rule.WILD / loudness)
            kept, later = 1 - rows / (2 * 4**level * self.span), [0, 0]
            if level == 0:
                weight = plain = min(1, rule.WILDEST / loudness)
            if level == rule.MAIN:
                kept, later = 1, np.maximum([rule.LATER, rule.LATER_PLAIN], self.haste)
            memory.weighted.add(z, rows * weight, kept, later[0], most)
            memory.plain.add(z, rows * plain, kept, later[1], most)
            memory.fresh += rows
        self.haste *= 1 - rows / (rule.PATIENCE * self.memories[-1].weighted.mass + rows)
