"""Least mean squares and its relatives."""

from livetaps.spec.keys import Algorithm
from livetaps.spec.kinds import Key

KEYS: dict[str, Key] = {}

ALGORITHMS = {
    "lms": Algorithm("least mean squares", "lms:Lms", ("mu", "leak", "bias"), {"mu": 0.01}),
    "nlms": Algorithm(
        "normalised least mean squares", "lms:Nlms", ("mu", "eps", "leak", "bias"), {"mu": 0.5}
    ),
}
