"""The constant-modulus equaliser, with a numeric eps."""

import numpy as np

from livetaps.spec.families.equalisers import points_of

OPTIONS = {
    "predict": None,
    "predict columns": None,
    "leak": {"leak": 0.05},
    "oversampling": {"oversampling": 2, "taps": 9, "delay": -3, "constellation": "4pam"},
}


def pulled(y, symbols):
    if not symbols.any():
        return 0 * y
    radius = np.mean(abs(symbols) ** 4) / np.mean(abs(symbols) ** 2)
    return y + y * np.maximum(1 - abs(y) ** 2 / radius, -1)


class Twin:
    blind = True

    def __init__(self, spec, weights):
        self.spec, self.points, self.n = spec, points_of(spec), -1
        self.w = np.reshape(weights, (spec["outputs"], -1)).copy()
        self.overloads = [0] * spec["outputs"]

    @property
    def weights(self):
        return self.w.ravel()

    def aim(self, y):
        return pulled(y, self.points)

    def step(self, u, d, mu):
        spec, y, power = self.spec, self.w @ u, np.vdot(u, u).real
        taps, spacing = spec["taps"], spec["oversampling"]
        self.n += 1
        if (self.n + min(spec["delay"], 0)) % spacing:
            self.target = y
            return y
        self.target = self.aim(y) if d is None else d
        for output, w in enumerate(self.w if mu else []):
            loud = d is None and abs(y[output]) > 2 * abs(self.points).max()
            overloads = max(self.overloads[output] + (1 if loud else -1), 0)
            lost = overloads >= taps // spacing + 16
            self.overloads[output] = 0 if lost else overloads
            if not lost and (d is not None or w.any()):
                w *= 1 - mu * spec["leak"]
                w += mu * (self.target - y)[output] * u.conj() / (spec["eps"] + power)
            elif power and self.n >= taps - 1:
                centre = output % spec["inputs"] * taps + taps // 2 // spacing * spacing
                w[:] = 0
                w[centre] = np.sqrt(np.mean(abs(self.points) ** 2) / np.mean(abs(u) ** 2))
        return y
