"""Normalised least mean squares, with a numeric eps."""

import numpy as np
from scipy.fft import dct, idct

from twins import lms

OPTIONS = {
    "huber": {"loss": "huber", "outputs": 2, "bias": True},
    "whiten and tune": {
        "whiten": True,
        "tune": "gradient",
        "taps": 5,
        "inputs": 2,
        "outputs": 2,
        "bias": True,
    },
}


class Twin(lms.Twin):
    def __init__(self, spec, weights):
        super().__init__(spec, weights)
        self.powers, self.trace, self.tuned, self.before = 0, 0 * self.w, np.zeros(len(self.w)), 1

    def direction(self, u):
        """v, for all outputs or in a row for each."""
        spec = self.spec
        if spec.get("sign_data") and u.any():
            return np.sign(u) * np.sum(abs(u) ** 2) / np.sum(abs(u))
        if (share := spec.get("proportionate")) and self.w.any():
            mean = abs(self.w).sum(1, keepdims=True) / (len(u) - 1 + spec["bias"])
            return (1 - share + share * abs(self.w) / mean) * u
        if spec.get("whiten") and u[:-1].any():
            z = dct(u[:-1].reshape(spec["inputs"], -1), norm="ortho")
            self.powers += (abs(z) ** 2 - self.powers) / (8 * spec["taps"] + 128)
            return np.append(idct(z / (self.powers / self.powers.mean() + 1e-3), norm="ortho"), u[-1])
        return u

    def update(self, u, d, e, mu):
        spec, along = self.spec, np.conj(self.direction(u)) + 0 * self.w
        divisor = spec["eps"] + (along @ u).real
        if not divisor.all():
            return None
        self.loss.observe(d, e)
        slope, step = self.loss.slope(e), mu / divisor
        effect = self.trace @ u
        descent = (slope.conj() * effect).real
        if spec.get("tune") == "gngd":
            descent *= divisor < 1e3 * self.before
            self.tuned -= (spec["rho"] or 0.1) * mu * descent / (self.before + self.tuned) ** 2
            step, self.before, self.trace = mu / (divisor + self.tuned), divisor, slope[:, None] * along
        elif spec.get("tune") == "gradient":
            rho = spec["rho"] or 0.2 / np.sqrt(len(u) + 15)
            sign = descent / (abs(descent) + abs(1e-6 * d) ** 2 + (descent == 0))
            self.tuned = np.clip(self.tuned + rho * sign, np.log(1e-3), 0)
            step = step * np.exp(self.tuned)
            self.trace *= (1 - mu * spec["leak"]) * (1 - 1 / (32 * (len(u) + 15)))
            self.trace += (step * (slope - effect))[:, None] * along
        return (step * slope)[:, None] * along
