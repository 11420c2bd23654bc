"""Equalisers, which go on learning from a constellation where d is missing."""

from typing import Any

import numpy as np

from livetaps.errors import Refused
from livetaps.spec.keys import Algorithm, Spec, settle_linear
from livetaps.spec.kinds import Integer, Key
from livetaps.spec.values import Values, as_array, require_dtype_for

Points = np.ndarray[Any, Any]


def _pam(count: int) -> Points:
    return np.arange(1.0 - count, count, 2)


def _qam(side: int) -> Points:
    points: Points = np.add.outer(_pam(side), 1j * _pam(side)).ravel()
    return points


NAMED = {
    "bpsk": _pam(2),
    "4pam": _pam(4),
    "8pam": _pam(8),
    "qpsk": _qam(2),
    "8psk": np.exp(2j * np.pi * np.arange(8) / 8),
    "16qam": _qam(4),
    "64qam": _qam(8),
    "256qam": _qam(16),
}


class Constellation(Values):
    @property
    def allowed(self) -> str:
        return f"one of {', '.join(NAMED)}, or {super().allowed}"

    def check(self, name: str, value: Any) -> Any:
        return str(value) if isinstance(value, str) and value in NAMED else super().check(name, value)


def points_of(spec: Spec) -> Points:
    """A named constellation has a mean power of 1. A listed one is as given."""
    if isinstance(spec["constellation"], list):
        return as_array(spec["constellation"])
    points = NAMED[spec["constellation"]]
    scaled: Points = points / np.sqrt(np.mean(np.abs(points) ** 2))
    return scaled


KEYS = {
    "constellation": Key(Constellation(4096), None, "the symbols that are sent; by default qpsk, or bpsk"),
    "oversampling": Key(Integer(1, 1024), 1, "samples of x in each symbol"),
}


def _settle(spec: Spec) -> None:
    if spec["predict"]:
        raise Refused("an equaliser's input is the received signal x, so leave predict out")
    spec["constellation"] = spec["constellation"] or ("qpsk" if "complex" in spec["dtype"] else "bpsk")
    points = points_of(spec)
    require_dtype_for(spec, "constellation", points)
    if spec["mu"] is None:  # where the symbols differ in size, e never falls to zero and shakes the weights
        spec["mu"] = 0.1 if np.allclose(np.abs(points / np.abs(points).max()), 1) else 0.02
    settle_linear(spec)


def _equaliser(summary: str, rule: str, mu: float | None = None) -> Algorithm:
    return Algorithm(summary, f"equalisers:{rule}", ("mu", "eps", "leak", *KEYS), {"mu": mu}, _settle)


ALGORITHMS = {
    "cma": _equaliser("a blind equaliser, by constant modulus", "ConstantModulus"),
    "mma": _equaliser("a blind equaliser for QAM, which also finds the phase", "MultiModulus"),
    "dd": _equaliser("a decision-directed equaliser", "DecisionDirected", 0.1),
}
