"""The kinds of value that a key can hold: how each is checked, described, and read from a command line."""

import math
import numbers
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from livetaps.errors import Refused, TooLarge, shown, unknown

REQUIRED: Any = object()


class Kind(ABC):
    @property
    @abstractmethod
    def allowed(self) -> str:
        """The values that pass, in words."""

    @abstractmethod
    def check(self, name: str, value: Any) -> Any:
        """`value` as plain Python data, or a refusal that names the key."""

    def parse(self, text: str) -> Any:
        """Command-line text as a value for `check`. Text that does not fit is left for it to refuse."""
        for number in (int, float):
            try:
                return number(text)
            except ValueError:
                continue
        return text

    def refusal(self, name: str, value: object, error: type[Refused] = Refused) -> Refused:
        return error(f"{name} must be {self.allowed}, not {shown(value)}")


@dataclass(frozen=True)
class Integer(Kind):
    least: int
    most: int

    @property
    def allowed(self) -> str:
        return f"a whole number from {self.least:,} to {self.most:,}"

    def check(self, name: str, value: Any) -> int:
        if isinstance(value, bool) or not isinstance(value, (int, numbers.Integral)):
            raise self.refusal(name, value)
        whole = int(value)
        if not self.least <= whole <= self.most:
            raise self.refusal(name, whole, TooLarge if whole > self.most else Refused)
        return whole


@dataclass(frozen=True)
class Number(Kind):
    least: float = 0.0
    most: float = math.inf
    above: bool = False  # `least` itself is not allowed

    @property
    def allowed(self) -> str:
        if self.least <= -1e308:
            return "a finite number"
        lower = f"above {self.least:g}" if self.above else f"of at least {self.least:g}"
        return f"a finite number {lower}" + (f" and at most {self.most:g}" if self.most < math.inf else "")

    def check(self, name: str, value: Any) -> float:
        if isinstance(value, bool) or not isinstance(value, (float, numbers.Real)):
            raise self.refusal(name, value)
        number: Any = value.item() if isinstance(value, np.generic) else value
        if not self.least <= number <= min(self.most, 1e308) or (self.above and number == self.least):
            raise self.refusal(name, number)
        return float(number)


class Size(Kind):
    allowed = "a number of bytes, or text such as 500MB or 2GiB"

    def check(self, name: str, value: Any) -> int:
        if not isinstance(value, str):
            return Integer(0, 2**62).check(name, value)
        if not (size := re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?) ?(?:([KMGT])(I?))?B?", value.upper())):
            raise self.refusal(name, value)
        unit = (1024 if size[3] else 1000) ** (" KMGT".index(size[2] or " "))
        return Integer(0, 2**62).check(name, int(float(size[1]) * unit))


class Flag(Kind):
    allowed = "true or false"

    def check(self, name: str, value: Any) -> bool:
        if not isinstance(value, bool | np.bool_):
            raise self.refusal(name, value)
        return bool(value)

    def parse(self, text: str) -> Any:
        return {"true": True, "false": False}.get(text.lower(), text)


class Text(Kind):
    allowed = "text of 1 to 256 characters"

    def check(self, name: str, value: Any) -> str:
        if not isinstance(value, str) or not 0 < len(value) <= 256:
            raise self.refusal(name, value)
        return str(value)

    def parse(self, text: str) -> Any:
        return text


@dataclass(frozen=True)
class Choice(Kind):
    options: tuple[str, ...]

    @property
    def allowed(self) -> str:
        return "one of " + ", ".join(self.options)

    def check(self, name: str, value: Any) -> str:
        if not isinstance(value, str) or value not in self.options:
            raise self.refusal(name, value)
        return str(value)

    def parse(self, text: str) -> Any:
        return text


@dataclass(frozen=True)
class Several(Kind):
    """A list. One value alone stands for a list of one."""

    each: Kind
    most: int

    @property
    def allowed(self) -> str:
        return f"{self.each.allowed}, or a list of up to {self.most:,} of them"

    def check(self, name: str, value: Any) -> list[Any]:
        values = value.tolist() if isinstance(value, np.ndarray) else value
        if not isinstance(values, list | tuple):
            return [self.each.check(name, values)]
        if len(values) > self.most:
            raise TooLarge(f"{name} has {len(values):,} entries; the limit is {self.most:,}")
        return [self.each.check(f"each of {name}", item) for item in values]

    def parse(self, text: str) -> Any:
        return [self.each.parse(item.strip()) for item in text.split(",") if item.strip()]


@dataclass(frozen=True)
class Key:
    kind: Kind
    default: Any
    meaning: str


def checked(owner: str, keys: Mapping[str, Key], given: Mapping[Any, Any]) -> dict[str, Any]:
    """`given` with every key checked and the defaults filled in. None stands for the default."""
    for name in given:
        if name not in keys:
            raise unknown(f"key for {owner}:", name, keys)
    filled = {}
    for name, key in keys.items():
        value = key.default if given.get(name) is None else given[name]
        if value is REQUIRED:
            raise Refused(f"{owner} needs {name} ({key.meaning}): {key.kind.allowed}")
        filled[name] = None if value is None else key.kind.check(name, value)
    return filled
