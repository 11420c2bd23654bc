"""The `join` setting."""

from collections.abc import Mapping
from typing import Any

from livetaps.errors import Refused
from livetaps.spec.kinds import REQUIRED, Flag, Key, Kind, Number, Several, Text, checked

MOST_SOURCES = 64  # inputs that can come one by one

KEYS = {
    "wait": Key(Number(most=1e9), REQUIRED, "the seconds by which one source may trail the newest"),
    "inputs": Key(Several(Text(), MOST_SOURCES), None, "a name for each column of x"),
    "hole": Key(Number(above=True), None, "the most seconds between two samples that are interpolated"),
    "leap": Key(Number(above=True), None, "the most seconds by which one push may move time on"),
    "patient": Key(Flag(), None, "hold every sample for the whole wait"),
}


class Join(Kind):
    allowed = (
        "a map of wait, in seconds, and optionally inputs, hole, leap and patient, as in "
        "wait=0.5,inputs=flow:heat; or false"
    )

    def check(self, name: str, value: Any) -> Any:
        if value is False:
            return False
        if not isinstance(value, Mapping):
            raise self.refusal(name, value)
        join = {key: given for key, given in checked(name, KEYS, value).items() if given is not None}
        if len(set(names := join.get("inputs", ()))) < len(names):
            raise Refused(f"the inputs of {name} must have different names")
        return join

    def parse(self, text: str) -> Any:
        """A number alone is the wait."""
        if text.lower() in ("false", "none"):
            return False
        join = {}
        for item in text.split(","):
            key, value = map(str.strip, item.split("=", 1)) if "=" in item else ("wait", item)
            join[key] = KEYS[key].kind.parse(value.replace(":", ",")) if key in KEYS else value
        return join
