"""A filter's recent performance, read from its state."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from livetaps.kernels.detector import CHANGED, CONVERGING, STEADY
from livetaps.kernels.jit import Array
from livetaps.kernels.state import D_SUM, E_SUM, PROGRESS, State

_COPIED = ("skipped", "frozen", "stopped", "divergences", "novelty", "stalled")
_STATES = ("diverged", "changed", "frozen", "skipping", "converging", "steady")  # the first that applies
_LEAST_LEFT, _MOST_LEFT = 1e-32, 1e300  # rounding leaves nothing to measure beyond 320 dB


def _moments(now: Any, sums: Sequence[Any] | Array) -> tuple[Any, Any, Any, Any]:
    """e's energy, the number of its values, and the spreads of e and d: numbers, or arrays over members.

    They are over the last whole period and the present one.
    """
    outputs, measured = len(sums) // 3, now["measured"]

    def spread(squares: Any, row: int) -> Any:
        totals = sums[row * outputs : (row + 1) * outputs]
        return squares - sum(abs(total) * abs(total) for total in totals) / (measured + (measured == 0))

    return (
        now["e_energy"] + now["last_e_energy"],
        (measured + now["last_measured"]) * outputs,
        now["last_e_spread"] + spread(now["e_energy"], E_SUM),
        now["last_d_spread"] + spread(now["d_spread"], D_SUM),
    )


def _accuracy(now: Any) -> Any:
    return (now["correct"] + now["last_correct"]) / (now["measured"] + now["last_measured"])


def _signs(now: Any, finite: Any) -> tuple[Any, ...]:
    """Whether each of `_STATES` applies. The guard does not restrain a frozen filter."""
    phase, frozen = now["phase"], now["frozen"]
    failed = now["stopped"] | ((now["caution"] > 0) > frozen) | (finite == 0)
    starved = now["told_of_skips"] | (now["skipped"] == now["count"])
    skipping = starved & (now["skipped"] > 0) & (now["measured"] == 0)
    return failed, phase == CHANGED, frozen, skipping, phase == CONVERGING, phase == STEADY


def read_stats(state: State) -> dict[str, Any]:
    """What is not known is None."""
    now = dict(zip(PROGRESS.names or (), state.progress.item(), strict=True))
    energy, values, e_spread, d_spread = _moments(now, state.sums.tolist())
    known = d_spread > 0 and math.isfinite(e_spread)
    left = min(max(e_spread / d_spread, _LEAST_LEFT), _MOST_LEFT) if known else None
    stats = {
        "count": now["count"],
        "mse": energy / values if values and math.isfinite(energy) else None,
        "reduction_db": left and -10 * math.log10(left),
    } | {name: now[name] for name in _COPIED}
    stats["state"] = _STATES[_signs(now, math.isfinite(energy)).index(True)]
    if state.plan[0]["classifies"]:
        stats["accuracy"] = _accuracy(now) if values else None
    return stats


@np.errstate(all="ignore")
def read_member_stats(state: State) -> dict[str, Array]:
    """What is not known is NaN."""
    now = state.progress
    energy, values, e_spread, d_spread = _moments(now, state.sums.T)
    left = np.clip(e_spread / d_spread, _LEAST_LEFT, _MOST_LEFT)
    stats = {
        "count": now["count"].copy(),
        "mse": np.where(np.isfinite(energy), energy / values, np.nan),
        "reduction_db": np.where((d_spread > 0) & np.isfinite(e_spread), -10 * np.log10(left), np.nan),
    } | {name: now[name].copy() for name in _COPIED}
    stats["state"] = np.select(list(_signs(now, np.isfinite(energy))), _STATES, "")
    return stats | ({"accuracy": _accuracy(now)} if state.plan[0]["classifies"] else {})


def summed(members: dict[str, Array]) -> dict[str, Any]:
    """A bank's stats. The mean of reductions is in dB, so that the loudest member does not decide it.

    The state and the novelty are those of the member that most needs attention.
    """

    def total(values: Array) -> Any:
        if values.dtype.kind != "f":
            return bool(values.any()) if values.dtype == bool else int(values.sum())
        known = values[~np.isnan(values)]
        return float(known[0] + ((known - known[0]) / known.size).sum()) if known.size else None

    return {name: total(values) for name, values in members.items() if name != "state"} | {
        "count": int(members["count"][0]),
        "novelty": float(members["novelty"].max()),
        "state": next(state for state in _STATES if state in members["state"]),
    }
