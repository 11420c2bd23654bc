"""Normalised least mean squares, with a numeric eps."""

import numpy as np

from twins import lms


class Twin(lms.Twin):
    def divisor(self, u):
        return self.spec["eps"] + np.vdot(u, u).real
