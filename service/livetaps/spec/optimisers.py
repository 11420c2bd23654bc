"""The optimisers, as presets of the one update in `kernels.optimisers`. To add one, give it a line here."""

from typing import NamedTuple

from livetaps.spec.keys import Spec, limit_weights


class Optimiser(NamedTuple):
    mu: float  # the default step
    momentum: float = 0.0  # β₁: what the running sum of gradients keeps at each update, or 0 for no such sum
    decay: float = 0.0  # β₂: likewise for their mean square, by whose root the step is divided
    corrected: bool = False  # whether both are made true means, allowing for their start at zero

    @property
    def moments(self) -> list[str]:
        """What it keeps for every weight."""
        return ["velocities"] * bool(self.momentum) + ["squares"] * bool(self.decay)


OPTIMISERS = {
    "sgd": Optimiser(0.01),
    "momentum": Optimiser(0.001, momentum=0.9),  # a steady gradient counts ten times, so it equals sgd's
    "rmsprop": Optimiser(0.001, decay=0.9),
    "adam": Optimiser(0.001, momentum=0.9, decay=0.999, corrected=True),
}


def is_optimised(spec: Spec) -> bool:
    """Whether an update depends on the gradients before it."""
    return bool(spec.get("optimizer", "sgd") != "sgd")


def settle_optimiser(weights: int, spec: Spec) -> None:
    """Fill in its step, and refuse that many weights if they are too many with their moments."""
    optimiser = OPTIMISERS[spec["optimizer"]]
    limit_weights(weights * (1 + len(optimiser.moments)), spec)
    if spec["mu"] is None:
        spec["mu"] = optimiser.mu
