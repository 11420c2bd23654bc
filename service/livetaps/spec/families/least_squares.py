"""Least squares and the Kalman filter."""

from livetaps.spec.keys import Algorithm, Spec, limit_weights
from livetaps.spec.kinds import Key, Number

KEYS = {
    "forget": Key(
        Number(1e-3, 1.0), None, "the forgetting factor; by default 0.999, or more for over 50 weights"
    ),
    "delta": Key(Number(above=True), None, "P starts as I / delta; by default it follows the signal"),
    "drift": Key(
        Number(0.0, 1e15), None, "a weight's variance a sample, over the noise's; by default it follows x"
    ),
}


def _settle_kalman(spec: Spec) -> None:
    columns = spec["taps"] * spec["inputs"] + spec["bias"]
    limit_weights(columns * (columns + 2 * spec["outputs"]))


def _settle_rls(spec: Spec) -> None:
    _settle_kalman(spec)
    spec["forget"] = spec["forget"] or 1 - 1 / max(1000, 20 * spec["taps"] * spec["inputs"])


ALGORITHMS = {
    "rls": Algorithm("recursive least squares", "rls:Rls", ("forget", "delta", "bias"), settle=_settle_rls),
    "kalman": Algorithm(
        "a Kalman filter for drifting weights", "rls:Rls", ("drift", "delta", "bias"), settle=_settle_kalman
    ),
}
