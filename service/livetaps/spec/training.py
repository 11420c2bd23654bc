"""The options of `Filter.fit`, which are flags of `replay` too. They are no part of a filter's spec."""

from collections.abc import Mapping
from typing import Any

from livetaps.errors import Refused
from livetaps.spec.families.least_squares import is_short
from livetaps.spec.keys import Spec
from livetaps.spec.kinds import Flag, Integer, Key, Number, checked

TRAINING = {
    "epochs": Key(Integer(1, 10**9), None, "how many times the training set is presented"),
    "shuffle": Key(Flag(), None, "present the (u, d) pairs in a new random order in each epoch"),
    "seed": Key(Integer(0, 2**63 - 1), 0, "draws the orders, and the rows that are held out"),
    "validation": Key(Number(0, 1), None, "the share of the samples that is held out, and only scored"),
    "patience": Key(Integer(1, 10**9), None, "stop after this many epochs with no gain, and keep the best"),
}

_ANY_ORDER = ("lms", "nlms", "apa", "rls", "auto", "mlp", "bayes", "pca")


def training_for(spec: Spec, given: Mapping[str, Any]) -> dict[str, Any]:
    """The options, checked and with their defaults. It shuffles wherever that has a meaning."""
    options, bound = checked("fit", TRAINING, given), bound_to_order(spec)
    if options["shuffle"] and bound:
        raise Refused(
            f"{bound} needs its samples in the order of time, so it cannot shuffle; train it without"
        )
    if options["shuffle"] is None:
        options["shuffle"] = not bound
    if options["epochs"] is None:  # bayes is exact after one, and would count repeats as new evidence
        options["epochs"] = 1 if spec["algorithm"] == "bayes" else 20
    return options


def bound_to_order(spec: Spec) -> str | None:
    """What in the spec needs the samples in the order of time, if anything does."""
    name: str = spec["algorithm"]
    if name not in _ANY_ORDER:
        return name
    if name == "auto" and not is_short(spec | {"taps": spec["taps"] or 1}):
        return "auto with this many taps"
    if spec.get("whiten"):
        return f"{name} with whiten"
    return f"{name} with tones that follow their lines (notch=0 fixes them)" if spec.get("notch") else None
