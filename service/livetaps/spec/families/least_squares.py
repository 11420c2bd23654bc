"""Least squares and the Kalman filter."""

from livetaps.spec.families import frequency
from livetaps.spec.keys import Algorithm, Spec, limit_weights
from livetaps.spec.kinds import Key, Number

KEYS = {
    "forget": Key(
        Number(1e-3, 1.0),
        None,
        "the forgetting factor, where 1 forgets nothing; each algorithm has a default",
    ),
    "delta": Key(Number(above=True), None, "P starts as I / delta; by default it follows the signal"),
    "drift": Key(
        Number(0.0, 1e15), None, "a weight's variance a sample, over the noise's; by default it follows x"
    ),
}


def _settle_kalman(spec: Spec) -> None:
    columns = spec["taps"] * spec["inputs"] + spec["bias"]
    limit_weights(columns * (columns + 2 * spec["outputs"]), spec)


def _settle_rls(spec: Spec) -> None:
    _settle_kalman(spec)
    spec["forget"] = spec["forget"] or 1 - 1 / max(1000, 20 * spec["taps"] * spec["inputs"])


def is_short(spec: Spec) -> bool:
    """Whether `auto` can afford least squares. Transforms save little on few taps to an input."""
    width: int = spec["taps"] * spec["inputs"]
    return width <= (1024 if spec["taps"] <= 128 else 384)


def _settle_auto(spec: Spec) -> None:
    if is_short(spec):
        width = spec["taps"] * spec["inputs"] + 3
        limit_weights(width * (4 * width + 26 * spec["outputs"]) + 128 * (width + spec["outputs"]), spec)
    else:
        frequency.ALGORITHMS["echo"].settle(spec)


ALGORITHMS = {
    "auto": Algorithm(
        "learns the relation from x to d with no tuning",
        "auto:auto_for",
        ("bias",),
        {"bias": True},
        _settle_auto,
    ),
    "rls": Algorithm("recursive least squares", "rls:Rls", ("forget", "delta", "bias"), settle=_settle_rls),
    "kalman": Algorithm(
        "a Kalman filter for drifting weights", "rls:Rls", ("drift", "delta", "bias"), settle=_settle_kalman
    ),
}
