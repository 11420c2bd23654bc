"""Steps that tune themselves, by descent on the next sample's loss.

Each output keeps a trace m of how its weights depend on what is tuned. Then y depends on that as u·m, and the
loss as −Re conj(ψ(e)) u·m.
"""

import math
from typing import Any

from livetaps.kernels.jit import Array, kernel
from livetaps.kernels.lms import divisor_of
from livetaps.kernels.losses import NEGLIGIBLE
from livetaps.kernels.rows import dot, step_along
from livetaps.kernels.state import at, power

GRADIENT, GNGD = 1, 2
JUMP = 1e3  # in the divisor. GNGD sits such a sample out, since a spike in x would throw its eps for good
LEAST = math.log(1e-3)  # of the share of mu. From there the step soon grows again when the plant changes


@kernel
def tuned(
    plan: Any, learned: Array, work: Array, v: int, output: int, mu: float, divisor: float, d: Any, slope: Any
) -> float:
    """What stands for mu / divisor. It moves the trace on to the weights after this update."""
    trace, row = plan.changes + output * plan.row, plan.row
    value, before = at(plan.tuned + 2 * output), at(plan.tuned + 2 * output + 1)
    effect = dot(learned, trace, work, 0, row)
    descent, tuning = (slope.conjugate() * effect).real, float(learned[value].real)
    if plan.tune == GNGD:
        # Mandic's rule tunes an addition to eps, and looks back one update.
        change = plan.rho * mu * descent / (learned[before].real + tuning) ** 2
        if divisor < JUMP * learned[before].real and math.isfinite(change):
            tuning -= change
        step = mu / divisor_of(divisor + tuning, plan.normalised, plan.tiny)
        learned[before], keep, gain = divisor, 0.0, slope
    else:
        # This one tunes the logarithm of a share of mu, through many past updates. It goes by the
        # gradient's sign alone, so it is the same at any scale and an outlier counts just once.
        if descent:
            sign = descent / (abs(descent) + NEGLIGIBLE**2 * power(d))
            tuning = min(max(tuning + plan.rho * sign, LEAST), 0.0)
        step = mu * math.exp(tuning) / divisor
        keep, gain = plan.fading * (1 - mu * plan.leak), step * (slope - effect)
    learned[value] = tuning
    step_along(learned, trace, keep, gain, work, v, row)
    return step
