"""What a rule needs in order to take the keys `loss` and `threshold`."""

from typing import Any

from livetaps.spec import Spec
from livetaps.spec.families.lms import LOSSES


def loss_fields(spec: Spec, thresholds: int) -> dict[str, Any]:
    """For its record. `thresholds` is where `learned` has room for one to each output."""
    threshold = spec["threshold"] or 0.0
    return {"loss": LOSSES.index(spec["loss"]), "threshold": threshold, "thresholds": thresholds}


def follows(spec: Spec) -> bool:
    """Whether the thresholds are learned."""
    return spec.get("loss", "squared") != "squared" and not spec["threshold"]


def is_steep(spec: Spec) -> bool:
    """Whether ψ(e) outgrows e, so that no step is safe for every error."""
    return spec.get("loss") == "fourth" and bool(spec["threshold"])
