"""What can be searched: each algorithm's knobs, and the spec that a setting of them stands for."""

import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from livetaps.spec import ALGORITHMS, Spec
from livetaps.spec.families.least_squares import is_short
from livetaps.spec.terms import group_sizes
from livetaps_client.tuning.excerpt import TEST, Excerpt

Point = dict[str, Any]  # the algorithm, and a value for each of its knobs

USUAL = ("auto", "nlms", "rls", "kalman", "apa", "lms", "echo", "fdaf", "mlp", "bayes")
"""The first of these that suits the flags is the default, which the others must beat."""

_LEAST_TAPS = {"echo": 128, "fdaf": 128}  # with fewer, transforms gain nothing
_SCHEDULES = ("inverse", "exponential", "cosine")
_MOST_TAPS = 1 << 14
_SAMPLES_A_WEIGHT = 8
_RANDOM_MOVES = 3


@dataclass(frozen=True)
class Scale:
    """A knob that moves by factors."""

    first: tuple[float, ...]
    least: float
    most: float
    factor: float
    whole: bool = False

    def moved(self, value: float, strides: float) -> float:
        value = min(max(value * self.factor**strides, self.least), self.most)
        return round(value) if self.whole else value


@dataclass(frozen=True)
class Switch:
    first: tuple[Any, ...]
    options: tuple[Any, ...]


class Space:
    """`held` are the keys that every candidate has. `default` is the spec that they give with no search."""

    def __init__(self, held: Spec, default: Spec, excerpt: Excerpt, most_taps: int | None = None) -> None:
        self._held, self._default, self._updates = held, default, excerpt.updates
        self._searches_taps = bool(default["taps"]) and "taps" not in held
        learnable = max(excerpt.bounds[TEST] // (_SAMPLES_A_WEIGHT * default["inputs"]), default["taps"] or 1)
        self._most_taps = most_taps or min(learnable, _MOST_TAPS)
        x, d = excerpt.seen()
        x = x if x.size else d
        order = default.get("polynomial") or default.get("volterra") or 1
        with np.errstate(all="ignore"):
            self._has_offset = any((abs(s.mean(axis=0)) > 0.1 * s.std(axis=0)).any() for s in (x, d))
            powers = [float(np.mean(abs(x) ** (2 * k))) for k in range(1, order + 1)]
            self._powers = {"taps": powers[0], "feedback": float(np.mean(abs(d) ** 2)), "tones": 1.0}
        self._powers |= dict.fromkeys(("polynomial", "volterra"), max(powers[1:], default=0.0))

    def default_keys(self) -> Spec:
        taps = {"taps": min(self._default["taps"], self._most_taps)} if self._searches_taps else {}
        return self._with_held({"algorithm": self._default["algorithm"]} | taps)

    def ladder(self) -> list[Point]:
        """The default's algorithm at lengths a factor of 4 apart, to find roughly how long the filter is."""
        name = self._default["algorithm"]
        lengths = [4**k for k in range(int(math.log(self._most_taps, 4)) + 1)] if self._searches_taps else []
        return [next(self.openings(name, taps)) for taps in lengths]

    def suits(self, name: str, taps: int | None) -> bool:
        """Whether it is worth trying unasked. With tones alone, all linear filters make the same notch."""
        return taps >= _LEAST_TAPS.get(name, 1) if taps else name == self._default["algorithm"]

    def openings(self, name: str, taps: int | None) -> Iterator[Point]:
        """A coarse grid over the algorithm's knobs, at that length."""
        grid = {key: knob.first for key, knob in self._knobs(name).items()}
        if "taps" in grid and taps:
            grid["taps"] = (taps, min(taps, 4)) if "hidden" in grid else (taps,)
        for values in itertools.product(*grid.values()):
            yield {"algorithm": name} | dict(zip(grid, values, strict=True))

    def neighbours(self, point: Point, stride: float, chance: random.Random) -> Iterator[Point]:
        """Each knob moved either way, other schedules, and some moves of all knobs at once."""
        knobs = self._knobs(point["algorithm"])
        if "schedule" in point:
            knobs |= {"start": Scale((), 1.5, 1e4, 3), "scale": Scale((), 4, self._updates, 4)}
        scales = {key: knob for key, knob in knobs.items() if isinstance(knob, Scale)}
        for key, knob in knobs.items():
            if isinstance(knob, Scale):
                yield from (point | {key: knob.moved(point[key], way)} for way in (stride, -stride))
            else:
                yield from (point | {key: option} for option in knob.options)
        if "schedule" in point:
            yield from (point | {"schedule": schedule} for schedule in _SCHEDULES)
        elif "mu" in point:
            for schedule, share in zip(_SCHEDULES, (0.01, 0.05, 0.5), strict=True):
                falling = {"schedule": schedule, "start": 4 / share**0.3, "scale": share * self._updates}
                yield point | falling | {"mu": point["mu"] / 3}
        for _ in range(_RANDOM_MOVES if len(scales) > 1 else 0):
            yield point | {
                key: knob.moved(point[key], chance.gauss(0, stride)) for key, knob in scales.items()
            }

    def keys(self, point: Point) -> Spec:
        """The keys of the spec that it stands for. Numbers are rounded, as a person would write them."""
        name = point["algorithm"]
        keys = self._with_held(point)
        if "hidden" in point:
            keys["hidden"] = [point["hidden"]]
        if "notch" in point:
            keys["notch"] = _rounded(point["notch"])
        if "forget" in point:  # the knob is the memory, in samples
            keys["forget"] = round(1 - _rounded(1 / point["forget"]), 12)
        if "drift" in point:
            keys["drift"] = _rounded(point["drift"] / self._energy(keys))
        if "mu" in point:
            unit = 1 / self._energy(keys) if name == "lms" else 1
            keys["mu"] = end = _rounded(point["mu"] * unit)
            if "schedule" in point:
                start = _rounded(min(point["mu"] * point["start"], _step(name).most) * unit)
                scale = _rounded(point["scale"])
                keys["mu"] = {"schedule": point["schedule"], "start": start, "end": end, "scale": scale}
        return keys

    def _with_held(self, point: Point) -> Spec:
        name, values = point["algorithm"], point | self._held
        # The recording's rate goes in only where it shapes the filter, since it overrides another file's.
        framed = name == "echo" or (
            name == "auto" and "taps" in values and not is_short(self._default | values)
        )
        if self._default["rate"] and (framed or values.get("tones")):
            values["rate"] = self._default["rate"]
        return {"algorithm": name} | {key: values[key] for key in ALGORITHMS[name].keys if key in values}

    def _energy(self, keys: Spec) -> float:
        """About the mean of ‖u‖², which is tr R."""
        sizes = group_sizes(self._default | keys)
        return sum(size * self._powers[group] for group, size in sizes.items()) + keys.get("bias", 0) or 1.0

    def _knobs(self, name: str) -> dict[str, Scale | Switch]:
        taken, default = ALGORITHMS[name].keys, self._default
        knobs: dict[str, Scale | Switch] = {
            "mu": _step(name),
            "forget": Scale((1e4, 1e7, 300), 4, 1e9, 5),
            "drift": Scale((1e-6, 1e-3), 1e-14, 1e3, 10),
            "order": Scale((4,), 2, 32, 2, whole=True),
            "hidden": Scale((16,), 2, 256, 2, whole=True),
        }
        if self._searches_taps:
            knobs["taps"] = Scale((default["taps"],), 1, self._most_taps, 2, whole=True)
        if "hidden" in taken:
            knobs["activation"] = Switch(("tanh",), ("tanh", "relu"))
            knobs["optimizer"] = Switch(("adam", "sgd"), ("adam", "sgd"))
        elif default["taps"] and not default.get("classes"):
            knobs["bias"] = Switch((self._has_offset or name == "auto",), (False, True))
        if default.get("notch") and not knobs.keys() & taken.keys() & {"mu", "forget", "drift", "hidden"}:
            knobs["notch"] = Scale(tuple(default["notch"] / k for k in (3, 10, 100)), 0, math.inf, 3)
        if "notch" in self._held and not default["taps"]:  # the notch then sets the pace
            del knobs["mu"], knobs["forget"]
        return {key: knob for key, knob in knobs.items() if key in taken and key not in self._held}


def _step(name: str) -> Scale:
    """For lms, in units of 1 / tr R, so that it suits signals of any size."""
    first = {"lms": (0.03, 0.3, 0.003), "mlp": (0.01, 0.001, 0.1)}.get(name, (0.1, 0.5, 0.01))
    return Scale(first, 1e-7, 1.5, 3)


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
