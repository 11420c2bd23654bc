"""A Kalman filter in each bin of each partition. It shares only its constants with the kernel."""

from types import SimpleNamespace

import numpy as np

from livetaps.kernels.frequency import echo as c
from livetaps.spec.families.frequency import echo_frame
from twins.partitions import Partitioned

OPTIONS = {"partitions": {"taps": 100, "inputs": 2, "rate": 2000}}


class Twin(Partitioned):
    def __init__(self, spec, weights):
        super().__init__(spec, weights, echo_frame(spec))
        seconds = self.frame / (spec["rate"] or 16_000)
        self.pace, self.seen = np.clip(seconds / 0.016, 1 / 8, 1), 0
        profile = np.exp(-seconds / 0.045 * np.arange(self.partitions)) + 0.02
        self.profile = (profile / profile.sum() / spec["inputs"])[:, None, None]
        zeros = dict.fromkeys(["trust", "x", "d", "drift", "evidence", "noise", "ey", "ee", "yy"], 0)
        self.each = [SimpleNamespace(**zeros, V=0, pulls=0, chance=0, power=abs(0 * w)) for w in self.W]

    def update(self, spectra, errors, estimates):
        self.seen = min(self.seen + len(self.due), c.OFFSET_FRAMES * self.frame)
        self.offset += self.spec["bias"] * errors.sum(1) / self.seen
        for o, (e, y) in enumerate(zip(self.spectra(errors), self.spectra(estimates), strict=True)):
            if spectra[0].any() or y.any():
                self.correct(self.each[o], self.W[o], spectra, e, y)
                self.gain[o] = self.each[o].heard
        turns = max(self.partitions // 2, 1)
        first = 1 + 2 * (self.age // self.frame % turns)
        self.constrain([0, *range(first, min(first + 2, self.partitions))])

    def judge(self, s, x, d, y):
        d2, y2, before = abs(d) ** 2, abs(y) ** 2, s.x and s.d / s.x
        power = c.TRUST_CAUTION * d2 + y2
        surplus = ((d * y.conj()).real - s.trust * y2) / (power + power.mean() + 1e-300)
        s.trust += c.TRUST_STEP * self.pace**0.5 * surplus.mean()
        left = (np.sum(abs(d - y) ** 2) + 1e-290) / (d2.sum() + 1e-290)
        proof = np.interp(left, [c.PROVEN, c.UNPROVEN], [1, 0])
        s.heard = max(np.interp(s.trust, [c.SILENT, c.TRUSTED], [0, 1]), proof)
        s.x = c.LEVEL_KEPT * s.x + np.mean(abs(x) ** 2) * len(self.due) / self.window
        s.d = c.LEVEL_KEPT * s.d + d2.mean()
        if s.trust < c.WORTHLESS and before > c.ONSET * s.d / s.x:
            return 0
        return np.sqrt(d2.sum() / y2.sum()) if s.trust < c.WORTHLESS and y2.sum() > 2 * d2.sum() else 1

    def shift(self, s, e, y, divisor):
        evidence, most = np.sum(abs(self.omega * y) ** 2 / divisor), c.MOST_DRIFT * self.frame
        s.evidence += (1 - c.EVIDENCE_KEPT) * (evidence - s.evidence)
        lag = np.sum(self.omega * (e * y.conj()).imag / divisor) / (max(evidence, s.evidence) + c.SCANT)
        lag = self.pace * s.heard * np.clip(lag, -1, 1)
        s.drift = np.clip(s.drift + c.LOCK * self.pace * lag, -most, most)
        return s.drift + c.NUDGE * lag

    def wander(self, s, e, y, divisor):
        s.ey = c.COHERENCE_KEPT * s.ey + e * y.conj() / divisor + c.SLIGHT * (1 + 1j)
        s.ee = c.COHERENCE_KEPT * s.ee + abs(e) ** 2 / divisor + c.SLIGHT
        s.yy = c.COHERENCE_KEPT * s.yy + abs(y) ** 2 / divisor + c.SLIGHT
        coherence = np.mean(abs(s.ey) ** 2 / (s.ee * s.yy + c.SLIGHT))
        return self.pace * (c.WANDER + c.CHASE * max(coherence - c.CHANCE, 0))

    def surge(self, s, x, e, divisor):
        power, kept = np.sum(abs(x) ** 2, (0, 1)) + 1e-290, c.PULL_KEPT**self.pace
        pull = c.BOOST * e * x.conj() / np.sqrt(divisor) / np.sqrt(power + c.FAINT * power.mean())
        s.pulls = kept * s.pulls + pull + c.SLIGHT * (1 + 1j)
        s.chance = kept**2 * s.chance + np.sum(abs(pull) ** 2, 2, keepdims=True) + c.SLIGHT
        steadiness = np.sum(abs(s.pulls) ** 2, 2, keepdims=True) / s.chance
        usual = c.STEADY + c.COMMON * max(steadiness.mean() - 1, 0)
        return 1 + c.SURGE * self.pace * np.clip(steadiness - usual, 0, 1)

    def correct(self, s, w, x, e, y):
        kept = self.judge(s, x[0], e + y, y)
        e, y, sizes = e + (1 - kept) * y, kept * y, s.power.mean(2, keepdims=True)
        shares = self.profile + c.FAVOUR * sizes / (sizes.sum() or 1)
        least = c.DOUBT * max(1 - s.trust / c.TRUSTED, 0) * s.d / s.x * shares
        s.V = np.minimum(np.maximum(s.V, least), c.CEILING * s.d / s.x + sizes)
        s.noise += (1 - c.NOISE_KEPT) * (abs(e) ** 2 - s.noise)
        divisor = (s.V * abs(x) ** 2).sum((0, 1)) + c.CAUTION * s.noise + c.SUDDEN * abs(e) ** 2 + 1e-290
        divisor += c.LEAKAGE * divisor.mean()
        half = 0.5j * self.omega * self.shift(s, e, y, divisor)
        w[:] = kept * w * (1 + half) / (1 - half) + c.BOOST * s.V * x.conj() * e / divisor
        s.V = s.V * (1 - len(self.due) / self.window * s.V * abs(x) ** 2 / divisor)
        target = abs(w) ** 2 + c.ACROSS_TIME * s.power.mean((0, 1)) + c.ACROSS_BINS * sizes
        s.V += np.where(target > s.V, self.wander(s, e, y, divisor), c.RELAX * self.pace) * (target - s.V)
        s.V *= self.surge(s, x[..., ::2], e[::2], divisor[::2])
        s.power = abs(w) ** 2
