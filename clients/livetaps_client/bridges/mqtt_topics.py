"""Where in MQTT's topics and payloads a filter's signals are."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import msgspec

from livetaps.errors import Refused, shown
from livetaps.timing import check_time

UNITS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}  # of times, to the second

Device = tuple[str, ...]  # what a topic has in place of the wildcards


class NoField(Refused):
    pass


@dataclass(frozen=True)
class Pattern:
    """A topic filter."""

    text: str

    def __post_init__(self) -> None:
        levels = self.text.split("/")
        mixed = any(len(level) > 1 and {"+", "#"} & set(level) for level in levels)
        if not self.text or not self.text.isprintable() or mixed or "#" in levels[:-1]:
            raise Refused(
                f"{shown(self.text)} is no topic: + must be a whole level, and # the whole last one"
            )

    @property
    def wildcards(self) -> int:
        return self.text.count("+") + self.text.count("#")

    def match(self, topic: str) -> Device | None:
        wanted, levels = self.text.split("/"), topic.split("/")
        if wanted[-1] == "#":
            wanted = wanted[:-1] + ["+"] * (len(levels) - len(wanted) + 1)
        if len(wanted) != len(levels):
            return None
        pairs = list(zip(wanted, levels, strict=True))
        if any(want not in ("+", level) for want, level in pairs):
            return None
        return tuple(level for want, level in pairs if want == "+")


@dataclass(frozen=True)
class Column:
    """One column of x or d: a topic's whole payload, or a field of its JSON."""

    pattern: Pattern
    field: str

    @classmethod
    def parse(cls, text: str, topic: str | None) -> "Column":
        """`text` is a field of the topic, or without one TOPIC or TOPIC:FIELD."""
        if topic is not None:
            return cls(Pattern(topic), text)
        before, colon, field = text.rpartition(":")
        return cls(Pattern(before), field) if colon and "/" not in field else cls(Pattern(text), "")

    def __str__(self) -> str:
        return f"{self.pattern.text}:{self.field}" if self.field else self.pattern.text


class Payload:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._json: Any = None

    def number(self, field: str) -> float:
        """null is a missing value. Many devices send their numbers as text."""
        value = self._field(field) if field else self._data
        try:
            return math.nan if value in (None, b"null") else float(value)
        except (TypeError, ValueError, OverflowError):
            if field:
                raise Refused(f"the field {shown(field)} is {shown(value)}, not a number") from None
            hint = "; name a field of its JSON, as in TOPIC:FIELD" if value.startswith((b"{", b"[")) else ""
            raise Refused(f"the payload {self._shown()} is not a number{hint}") from None

    def time(self, field: str, unit: str) -> float:
        """Seconds since 1970, from a number or from ISO 8601, which is in UTC unless it says otherwise."""
        value = self._field(field)
        if isinstance(value, str) and not value.replace(".", "").isdecimal():
            try:
                moment = datetime.fromisoformat(value)
            except ValueError:
                raise Refused(f"the time {shown(value)} is neither a number nor ISO 8601") from None
            return check_time(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), field)
        seconds = self.number(field) / UNITS[unit]
        try:
            return check_time(seconds, field)
        except Refused as refusal:
            raise Refused(f"{refusal} (--t-unit takes {', '.join(UNITS)})") from None

    def _field(self, field: str) -> Any:
        """Dots lead into maps and lists, unless a key has the whole name."""
        if self._json is None:
            try:
                self._json = msgspec.json.decode(self._data)
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                raise Refused(f"the payload {self._shown()} is not JSON") from None
        value = self._json
        for step in [field] if isinstance(value, dict) and field in value else field.split("."):
            if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
                value = value[int(step)]
            elif isinstance(value, dict) and step in value:
                value = value[step]
            else:
                raise NoField(f"the payload {self._shown()} has no field {shown(field)}")
        return value

    def _shown(self) -> str:
        return shown(self._data[:300].decode(errors="replace"))


class Layout:
    """All the columns of one filter. Topics with wildcards make one such filter for each device."""

    def __init__(self, x: Sequence[Column], d: Sequence[Column]) -> None:
        self.x, self.d = x, d
        self.patterns = list(dict.fromkeys(column.pattern for column in (*x, *d)))
        self.joined = len(self.patterns) > 1
        if len({pattern.wildcards for pattern in self.patterns} - {0}) > 1:
            raise Refused("wildcards name the device, so all topics that have any need the same number")
        if len({column.pattern for column in d}) > 1:
            raise Refused("the columns of d must come in one message; run a bridge for each topic of d")
        self.per_device = any(pattern.wildcards for pattern in self.patterns)
