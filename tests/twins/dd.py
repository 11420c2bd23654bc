"""The decision-directed equaliser."""

import numpy as np

from twins import cma

OPTIONS = cma.OPTIONS


class Twin(cma.Twin):
    def aim(self, y):
        return self.points[abs(np.subtract.outer(y, self.points)).argmin(1)]
