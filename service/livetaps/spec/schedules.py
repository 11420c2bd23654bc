"""How a step size is written: a number, or a map that names a schedule."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from livetaps.errors import Refused, TooLarge, shown, unknown
from livetaps.spec.kinds import REQUIRED, Flag, Integer, Key, Kind, Number, checked

MOST_POINTS = 10_000


class Points(Kind):
    allowed = "a list of [k, mu] pairs whose k starts at 0 and rises"

    def check(self, name: str, value: Any) -> list[list[float]]:
        pairs = value.tolist() if isinstance(value, np.ndarray) else value
        if not isinstance(pairs, list | tuple):
            raise self.refusal(name, value)
        if len(pairs) > MOST_POINTS:
            raise TooLarge(f"{name} has {len(pairs):,} pairs; the limit is {MOST_POINTS:,}")
        if all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
            points = [[self._index(k), Number().check("a point's mu", mu)] for k, mu in pairs]
            if points and points[0][0] == 0 and all(a[0] < b[0] for a, b in pairwise(points)):
                return points
        raise Refused(f"{name} must be {self.allowed}, such as [[0, 0.5], [1000, 0.1]]")

    @staticmethod
    def _index(k: Any) -> int:
        whole = int(k) if isinstance(k, float) and k.is_integer() else k
        return Integer(0, 2**53).check("a point's k", whole)

    def parse(self, text: str) -> Any:
        return [[Number().parse(part) for part in pair.split(":")] for pair in text.split("/")]


_CURVE = {
    "start": Key(Number(), REQUIRED, "the first step"),
    "end": Key(Number(), 0.0, "the step that it settles at"),
    "scale": Key(Number(above=True), REQUIRED, "the number of updates that it takes"),
}

_SHAPES = {
    "constant": {"start": _CURVE["start"]},
    "inverse": _CURVE | {"power": Key(Number(above=True), 1.0, "the exponent")},
    "exponential": _CURVE,
    "linear": _CURVE,
    "cosine": _CURVE | {"repeat": Key(Flag(), False, "start again every `scale` updates")},
    "piecewise": {"points": Key(Points(), REQUIRED, "the step from each k on")},
    "plateau": _CURVE
    | {
        "scale": Key(Number(above=True), 1000.0, "the number of updates over which the error is judged"),
        "factor": Key(Number(0, 1, above=True), 0.5, "what the step is multiplied by on a plateau"),
        "jump": Key(Number(1, above=True), 4.0, "the rise in the error's power that restores the step"),
    },
}
_WARMUP = Key(Integer(0, 2**53), 0, "the number of updates over which the step rises from nothing")
SCHEDULES: dict[str, dict[str, Key]] = {name: keys | {"warmup": _WARMUP} for name, keys in _SHAPES.items()}


class Step(Kind):
    allowed = f"a finite number of at least 0, or a schedule ({', '.join(SCHEDULES)})"

    def check(self, name: str, value: Any) -> float | dict[str, Any]:
        if not isinstance(value, Mapping):
            try:
                return Number().check(name, value)
            except Refused:
                raise self.refusal(name, value) from None
        given = dict(value)
        schedule = given.pop("schedule", None)
        if not isinstance(schedule, str) or schedule not in SCHEDULES:
            raise unknown(f"schedule for {name}:", schedule, SCHEDULES)
        return {"schedule": schedule} | checked(f"the {schedule} schedule", SCHEDULES[schedule], given)

    def parse(self, text: str) -> Any:
        """`0.5`, `inverse:start=0.5,scale=1000` or `piecewise:points=0:0.5/1000:0.1`."""
        schedule, colon, settings = text.partition(":")
        if not colon and schedule not in SCHEDULES:
            return super().parse(text)
        value = {"schedule": schedule}
        for setting in filter(None, settings.split(",")):
            name, equals, rest = (part.strip() for part in setting.partition("="))
            if not equals:
                raise Refused(f"write {shown(setting)} as KEY=VALUE, as in inverse:start=0.5,scale=1000")
            key = SCHEDULES.get(schedule, {}).get(name)
            value[name] = key.kind.parse(rest) if key else rest
        return value
