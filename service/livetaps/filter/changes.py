"""What `Filter.set` may change, and what each change does to the state."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from livetaps.alerts import Alerts
from livetaps.errors import Refused, shown
from livetaps.filter.design import Design
from livetaps.kernels import detector, plateau, schedules
from livetaps.kernels.state import DETECTOR, State
from livetaps.samples import Array, numbers
from livetaps.spec import KEYS
from livetaps.spec.kinds import Flag


def check_changes(design: Design, changes: Mapping[str, Any]) -> dict[str, Any]:
    parts = design.rule.shown
    allowed = [*(["mu"] if "mu" in design.rule.spec else []), "frozen", *parts, "alerts"]
    checked: dict[str, Any] = {}
    for name, value in changes.items():
        if name not in allowed:
            raise Refused(f"{shown(name)} cannot be set on this filter; what can: {', '.join(allowed)}")
        if value is None:
            continue
        if name in parts:
            checked[name] = _checked_part(design, name, value)
        elif name == "alerts":
            checked[name] = Alerts().check(name, value)
        else:
            checked[name] = (KEYS[name].kind if name == "mu" else Flag()).check(name, value)
    return checked


def changed(design: Design, state: State, changes: Mapping[str, Any]) -> State:
    """The same arrays, but for a new schedule."""
    now = state.progress
    state.learned[:] = design.sound(state, state.learned)
    if "mu" in changes:
        state = state._replace(schedule=schedules.encode(changes["mu"]))
        now["adapted"] %= design.rule.batch
        now["caution"], now["patience"], now["ceiling"] = 0, 0, np.inf
        for name in plateau.FIELDS:
            now[name] = 0
    if "mu" in changes or changes.get("frozen", now["frozen"][0]) != now["frozen"][0]:
        now[["phase", "anchor", "stalled"]] = detector.CONVERGING, 0, False
    if "frozen" in changes:
        now["frozen"] = changes["frozen"]
    for name in changes.keys() & {"weights", "offset"}:
        for target in (state.learned, state.candidate, state.good):
            design.write(target, name, changes[name])
        now[[name for name, _ in DETECTOR]] = 0
        now["given"], now["unsettled"] = True, now["age"] > now["period_start"]
    if "alerts" in changes:
        now["reporting"] = bool(changes["alerts"])
    now["stopped"] &= changes.keys() <= {"alerts"}
    return state


def _checked_part(design: Design, name: str, value: Any) -> Array:
    array, shape = numbers(name, value, design.shapes.dtype), design.shape_of(name)
    if array.shape != shape and array.shape != (math.prod(shape),):
        raise Refused(f"{name} has shape {array.shape}, but this filter's has shape {shape}")
    if not np.isfinite(array).all():
        raise Refused(f"{name} must be finite, but holds NaN or infinity")
    return array.copy()
