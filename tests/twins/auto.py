"""Least squares over six memories, with whole matrices and a library's solver."""

import copy

import numpy as np

from livetaps.kernels.least_squares import memories as rule
from livetaps.kernels.least_squares.moments import SHRINKAGE
from livetaps.kernels.least_squares.spans import ALLOWED, SURPRISE

TINY = np.finfo(float).tiny / np.finfo(float).eps
OPTIONS = {"no bias": {"bias": False}}


def power(values):
    return np.mean(np.abs(values) ** 2, 0) + TINY


class Average:
    def __init__(self):
        self.mass = self.mean = self.square = 0.0

    def add(self, z, weight, kept, later, most):
        before = self.mass * kept
        after = before * (1 - later * weight / (before + weight)) + weight
        self.mass, share = min(after, most), weight / after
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
        self.loud = np.maximum(self.white, abs(self.e[0] - np.conj(colour) * self.e[1]) ** 2 / len(u))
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
        self.age = self.seen = self.spans = self.steady = self.excess = self.before = 0
        self.longest = max(min(8 * self.span, 512), 128, self.span)
        self.reaches = self.span * np.append(2 * 4 ** np.arange(rule.MAIN), rule.LONGEST)

    @property
    def length(self):
        steady = min(self.steady / rule.REGROWTH, self.memories[-1].weighted.mass / rule.STALE)
        return int(np.clip(min(self.seen / rule.GROWTH, max(steady, self.span)), 2, self.longest))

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
            self.gather(np.append(u, d), d - y)
        return y

    def gather(self, row, e):
        self.rows.append(row)
        white, self.before = abs(e - self.colour * self.before) ** 2, e
        if self.length > self.span:
            self.excess = max(self.excess + np.mean(white / self.lately[0]) - ALLOWED, 0)
            if self.excess > SURPRISE:
                self.steady = -len(self.rows)
        if len(self.rows) >= self.length:
            end = len(self.rows) - (len(self.rows) > self.length)
            span, self.rows, self.excess = self.rows[:end], self.rows[end:], 0
            self.close(np.array(span))

    def close(self, z):
        *challengers, main = self.memories
        rows, width = len(z), len(main.w)
        self.seen, self.steady = self.seen + rows, self.steady + rows
        for memory in self.memories:
            memory.score(z[:, :width], z[:, width:], self.colour)
        heed = 1 if self.usual is None else np.minimum(1, 2 * main.white / self.usual)
        for memory, margin in zip(challengers, rule.MARGINS, strict=True):
            gain = np.log(np.minimum(main.error / memory.error, main.white / memory.white))
            gain = np.clip(np.mean(gain * heed), -rule.MOST_GAIN, rule.MOST_GAIN)
            memory.evidence = max(
                memory.evidence + (gain - rule.DOUBT * gain**2 - margin) * rows / self.span, 0
            )
        if max(memory.evidence for memory in challengers) > rule.HINT:
            self.steady = 0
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
        for memory, reach in zip(self.memories[::-1], self.reaches[::-1], strict=True):
            due = min(memory.weighted.mass / rule.STALE, rule.STALE * self.span)
            if memory.fresh >= due and self.length <= 2 * reach:
                memory.solve(self.anchor if memory is main else main.w, variances, self.bias)

    def loudness(self, main, rows):
        usual = main.loud if self.usual is None else self.usual
        self.lately = [main.loud, *self.lately][: rule.SUSTAINED]
        target = np.minimum(main.loud, np.maximum(4 * usual, np.min(self.lately, 0)))
        spans = max(rows / self.span, 1)
        self.spans += spans
        pace = np.minimum(self.spans, np.where(main.loud > usual, rule.RISING, rule.FALLING))
        self.usual = usual + (target - usual) * np.minimum(spans / pace, 1)
        now, before = main.e[1:], main.e[:-1]
        correlation = 2 * np.mean(now * before.conj(), 0) / (power(now) + power(before))
        self.colour += (correlation - self.colour) / min(self.seen / rows, max(64, 512 / self.span) / spans)
        return np.mean(main.loud / usual)

    def remember(self, z, loudness):
        rows = len(z)
        for level, (memory, most) in enumerate(zip(self.memories, self.reaches, strict=True)):
            weight, plain = min(1, rule.LOUD / loudness), min(1, rule.WILD / loudness)
            kept, later = max(1 - rows / most, 0), [0, 0]
            if level == 0:
                weight = plain = min(1, rule.WILDEST / loudness)
            if level == rule.MAIN:
                kept, later = 1, np.maximum([rule.LATER, rule.LATER_PLAIN], self.haste)
            memory.weighted.add(z, rows * weight, kept, later[0], most)
            memory.plain.add(z, rows * plain, kept, later[1], most)
            memory.fresh += rows
        self.haste *= 1 - rows / (rule.PATIENCE * self.memories[-1].weighted.mass + rows)
