"""Block LMS in the frequency domain, with a numeric eps."""

import numpy as np

from twins.partitions import Partitioned

OPTIONS = {
    "partitions": {"taps": 100, "batch": 24, "inputs": 2},
    "unnormalised": {"taps": 70, "batch": 64, "normalize": False, "bias": True},
}


class Twin(Partitioned):
    def __init__(self, spec, weights):
        super().__init__(spec, weights, spec["batch"])
        self.power = 0

    def update(self, spectra, errors, _):
        divisor = self.frame
        if self.spec["normalize"]:
            power = (abs(spectra) ** 2).sum((0, 1)) * self.frame / self.window
            self.power = np.maximum(power, 0.8 * self.power + 0.2 * power)
            divisor = self.power + 0.003 * self.power.mean() + self.spec["eps"]
        self.W += spectra.conj() * (self.spectra(errors) / divisor)[:, None, None]
        self.offset += self.spec["bias"] * errors.sum(1) / self.frame
        self.constrain()
