"""The multi-modulus equaliser."""

import numpy as np

from twins import cma

OPTIONS = cma.OPTIONS


class Twin(cma.Twin):
    def aim(self, y):
        real = cma.pulled(y.real, self.points.real)
        return real + 1j * cma.pulled(y.imag, self.points.imag) if np.iscomplexobj(y) else real
