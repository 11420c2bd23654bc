"""Steps that tune themselves, by descent on the next sample's loss.

Each output keeps a trace m of how its weights depend on what is tuned. Then y depends on that as u·m, the
effect, and the loss as −Re conj(ψ(e)) u·m.
"""

import math
from typing import Any

from livetaps.kernels.jit import Array, inlined
from livetaps.kernels.lms import divisor_of
from livetaps.kernels.losses import NEGLIGIBLE
from livetaps.kernels.pairs import scaled
from livetaps.kernels.state import at, power

GRADIENT, GNGD = 1, 2
JUMP = 1e3  # in the divisor. GNGD sits such a sample out, since a spike in x would throw its eps for good
LEAST = 1e-3  # the least share of mu. From there the step soon grows again when the plant changes


@inlined
def _moved(plan: Any, share: float, descent: float, doubt: float) -> float:
    """share · exp(rho · descent / (|descent| + doubt)). The factor is nearly always close to exp(±rho)."""
    shortfall = plan.rho * doubt / (abs(descent) + doubt)
    if shortfall > 1e-5:
        return share * math.exp(math.copysign(plan.rho - shortfall, descent))
    whole: float = share * plan.factors[at(descent > 0)]
    return float(whole - math.copysign(whole, descent) * shortfall + 0.5 * whole * (shortfall * shortfall))


@inlined
def tuned(
    plan: Any, learned: Array, output: int, mu: float, divisor: float, d: Any, slope: Any, effect: Any
) -> tuple[float, float, Any]:
    """What stands for mu / divisor. Then the keep and the gain along v that move the trace on with w."""
    value, before = at(plan.tuned + 2 * output), at(plan.tuned + 2 * output + 1)
    descent, tuning = float((slope.conjugate() * effect).real), float(learned[value].real)
    if plan.tune == GNGD:
        # Mandic's rule tunes an addition to eps, and looks back one update.
        last = learned[before].real
        change = plan.rho * mu / (last + tuning) ** 2 * descent
        if divisor < JUMP * last and math.isfinite(change):
            tuning -= change
        learned[value], learned[before] = tuning, divisor
        return mu / divisor_of(divisor + tuning, plan.normalised, plan.tiny), 0.0, slope
    # This one tunes the logarithm of a share of mu, through many past updates. It goes by the
    # gradient's sign alone, so it is the same at any scale and an outlier counts just once.
    share = tuning or 1.0
    if descent:
        share = min(max(_moved(plan, share, descent, NEGLIGIBLE**2 * power(d)), LEAST), 1.0)
    learned[value], step = share, mu / divisor * share
    return step, plan.fading * (1 - mu * plan.leak), learned.dtype.type(scaled(slope - effect, step))
