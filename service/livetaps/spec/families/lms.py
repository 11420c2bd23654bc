"""Least mean squares and its relatives."""

from livetaps.errors import Refused, TooLarge
from livetaps.spec.keys import Algorithm, Spec, limit_weights, settle_linear
from livetaps.spec.kinds import Choice, Flag, Integer, Key, Number
from livetaps.spec.optimisers import is_optimised, settle_optimiser

LOSSES = ("squared", "absolute", "huber", "logcosh", "correntropy", "fourth")
MOST_WHITENED = 8192  # taps. Making the transform afresh takes their square

KEYS = {
    "loss": Key(Choice(LOSSES), "squared", "what is minimised; absolute gives sign-error LMS"),
    "threshold": Key(
        Number(above=True), None, "the size of error at which the loss bends; else it follows e"
    ),
    "sign_data": Key(Flag(), False, "step along the signs of the inputs"),
    "proportionate": Key(Number(0, 1), 0.0, "the share of the step that goes to the taps by their size"),
    "whiten": Key(Flag(), False, "give each frequency a step to suit its power"),
    "tune": Key(Choice(("gradient", "gngd")), None, "how the step tunes itself"),
    "rho": Key(Number(above=True), None, "how fast the step tunes itself"),
    "order": Key(Integer(1, 64), 4, "how many of the latest samples each update fits"),
}
_DIRECTIONS = ("sign_data", "proportionate", "whiten")


def is_steered(spec: Spec) -> bool:
    """Whether an update is other than the regressor times a gain that follows from the sample alone."""
    return any(map(spec.get, (*_DIRECTIONS, "tune"))) or spec.get("batch", 1) > 1 or is_optimised(spec)


def is_plain(spec: Spec) -> bool:
    return spec.get("loss", "squared") == "squared" and not is_steered(spec)


def _settle_loss(spec: Spec) -> None:
    if spec["loss"] == "squared" and spec["threshold"]:
        raise Refused(f"threshold needs a loss that has one: {', '.join(LOSSES[1:])}")


def _settle_lms(spec: Spec) -> None:
    settle_optimiser(spec["taps"] * spec["inputs"] * spec["outputs"], spec)
    _settle_loss(spec)
    if spec["loss"] in ("absolute", "fourth") and not spec["threshold"]:
        spec["threshold"] = 1.0  # which gives the textbook's sign(e) and e³


def _settle_nlms(spec: Spec) -> None:
    settle_linear(spec)
    _settle_loss(spec)
    if len(chosen := [key for key in _DIRECTIONS if spec[key]]) > 1:
        raise Refused(f"{' and '.join(chosen)} each set the direction of the update; choose one")
    if spec["whiten"] and spec["taps"] > MOST_WHITENED:
        raise TooLarge(f"whiten takes at most {MOST_WHITENED:,} taps, not {spec['taps']:,}; fdaf takes more")
    if spec["tune"] and spec["batch"] > 1:
        raise Refused("tune changes the step at every sample, so batch must be 1")
    if spec["rho"] and not spec["tune"]:
        raise Refused("rho is how fast the step tunes itself, so it needs tune: gradient or gngd")


def _settle_apa(spec: Spec) -> None:
    limit_weights(spec["taps"] * spec["inputs"] * (spec["outputs"] + spec["order"]), spec)
    _settle_loss(spec)


_ALL = ("mu", "leak", "bias", "loss", "threshold")

ALGORITHMS = {
    "lms": Algorithm(
        "least mean squares",
        "lms:choose",
        (*_ALL, "sign_data", "batch", "optimizer"),
        {"mu": None},
        _settle_lms,
    ),
    "nlms": Algorithm(
        "normalised least mean squares",
        "lms:choose",
        (*_ALL, "eps", *_DIRECTIONS, "tune", "rho", "batch"),
        {"mu": 0.5},
        _settle_nlms,
    ),
    "apa": Algorithm("affine projection", "apa:Apa", (*_ALL, "eps", "order"), {"mu": 0.2}, _settle_apa),
}
