"""Which filters can learn from a measurement that comes late, and how late it may be."""

import numpy as np

from livetaps.errors import Refused, TooLarge
from livetaps.spec.keys import Spec, results_of
from livetaps.spec.training import bound_to_order

USUAL_REACH = 1 << 16
USUAL_BYTES = 32 << 20  # which may shorten the usual reach
MOST_BYTES = 1 << 30
_LEARNERS = ("lms", "nlms", "rls", "kalman", "auto", "mlp", "bayes")


def cannot_learn(spec: Spec) -> str | None:
    """What in the spec gives a late measurement no meaning, and why, if anything does."""
    name = spec["algorithm"]
    if name not in _LEARNERS:
        return f"{name} cannot learn from late measurements; those that can: {', '.join(_LEARNERS)}"
    if spec["bank"]:
        return "a bank cannot learn from late measurements; give each member a filter of its own"
    # Unlike a shuffled set, late measurements come in the plant's own time, so they suit kalman's drift.
    if bound := bound_to_order(spec | {"algorithm": "rls"} if name == "kalman" else spec):
        what = bound.replace("rls", name)
        return f"{what} needs each d with its x, so it cannot learn from late measurements"
    return None


def sample_bytes(spec: Spec) -> int:
    """What is kept of each: x, the d that is fed back, a late d with its y, and a mark."""
    values = spec["inputs"] + results_of(spec) * (2 + bool(spec.get("feedback")))
    return int(values * np.dtype(spec["dtype"]).itemsize + 1)


def reach_of(spec: Spec) -> int:
    """How many of the latest samples can still be given their measurement."""
    if cannot_learn(spec):
        return 0
    if spec["reach"] is None:
        return min(USUAL_REACH, USUAL_BYTES // sample_bytes(spec))
    return int(spec["reach"])


def check_reach(spec: Spec) -> None:
    if spec["reach"] and (reason := cannot_learn(spec)):
        raise Refused(f"leave reach out: {reason}")
    if (spec["reach"] or 0) > (most := MOST_BYTES // sample_bytes(spec)):
        raise TooLarge(f"with these columns, reach can be at most {most:,} samples ({MOST_BYTES:,} bytes)")
