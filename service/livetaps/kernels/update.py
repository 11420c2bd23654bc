"""One LMS update, for rules whose error is not simply d − w·u."""

import math
from typing import Any

from livetaps.kernels.jit import Array, kernel
from livetaps.kernels.lms import divisor_of


@kernel
def update(settings: Any, w: Array, u: Array, e: Any, mu: float, power: float) -> None:
    """w ← (1 − μ·leak) w + μ e conj(u), where a normalised step is divided by the power."""
    divisor = divisor_of(power, settings.normalised, settings.tiny)
    if mu and divisor < math.inf:
        keep, gain = w.dtype.type(1 - mu * settings.leak).real, w.dtype.type(mu / divisor * e)
        for j in range(len(w)):
            w[j] = keep * w[j] + gain * u[j].conjugate()
