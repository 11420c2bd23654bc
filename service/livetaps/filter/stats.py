"""A filter's recent performance, read from its state."""

import math
from typing import Any

from livetaps.kernels.state import D_SUM, E_SUM, PROGRESS, State


def read_stats(state: State) -> dict[str, Any]:
    """Errors are over the last whole period and the present one. What is not known is None."""
    now = dict(zip(PROGRESS.names or (), state.progress.item(), strict=True))
    outputs, all_sums = state.sums.size // 3, state.sums.tolist()

    def spread(squares: float, row: int) -> float:
        sums = all_sums[row * outputs : (row + 1) * outputs]
        return float(squares - sum(abs(total) * abs(total) for total in sums) / max(now["measured"], 1))

    values = (now["measured"] + now["last_measured"]) * outputs
    mse = (now["e_energy"] + now["last_e_energy"]) / values if values else math.nan
    d_spread = now["last_d_spread"] + spread(now["d_spread"], D_SUM)
    e_spread = now["last_e_spread"] + spread(now["e_energy"], E_SUM)
    known = d_spread > 0 and math.isfinite(e_spread)
    return {
        "count": now["count"],
        "mse": mse if math.isfinite(mse) else None,
        # Rounding leaves nothing to measure beyond 320 dB.
        "reduction_db": -10 * math.log10(min(max(e_spread / d_spread, 1e-32), 1e300)) if known else None,
        "skipped": now["skipped"],
        "frozen": now["frozen"],
        "stopped": now["stopped"],
        "divergences": now["divergences"],
    }
