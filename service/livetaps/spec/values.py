"""A list of real or complex numbers in a spec, such as an impulse response or a constellation."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from livetaps.errors import Refused, TooLarge
from livetaps.spec.keys import Spec
from livetaps.spec.kinds import Kind, Number

_PART = Number(-1e15, 1e15)


@dataclass(frozen=True)
class Values(Kind):
    """As plain data, a complex number is a pair, real part first."""

    most: int

    @property
    def allowed(self) -> str:
        return f"a list of 1 to {self.most:,} numbers, not all zero (complex ones may be [real, imaginary])"

    def check(self, name: str, value: Any) -> list[Any]:
        values = value.tolist() if isinstance(value, np.ndarray) else value
        if not isinstance(values, list | tuple):
            raise self.refusal(name, value)
        if len(values) > self.most:
            raise TooLarge(f"{name} has {len(values):,} entries; the limit is {self.most:,}")
        pairs = [[_PART.check(f"each of {name}", part) for part in _parts(item)] for item in values]
        if not any(map(any, pairs)):
            raise self.refusal(name, value)
        return [pair if pair[1] else pair[0] for pair in pairs]

    def parse(self, text: str) -> Any:
        try:
            return [complex(item) for item in text.split(",")]
        except ValueError:
            return text


def _parts(item: Any) -> Any:
    if isinstance(item, complex | np.complexfloating):
        return item.real, item.imag
    return item if isinstance(item, list | tuple) and len(item) == 2 else (item, 0)


def as_array(values: list[Any]) -> np.ndarray[Any, Any]:
    """Complex only if one of them is."""
    return np.array([complex(*item) if isinstance(item, list) else item for item in values])


def require_dtype_for(spec: Spec, name: str, values: np.ndarray[Any, Any]) -> None:
    if np.iscomplexobj(values) and not spec["dtype"].startswith("complex"):
        raise Refused(f"this {name} is complex, so dtype must be complex128 or complex64")
