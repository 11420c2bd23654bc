"""A filter's state as plain data, which does not depend on the processor or on how the samples were cut."""

from collections.abc import Callable
from typing import Any

import numpy as np

from livetaps.filter.design import Design
from livetaps.kernels.jit import Array
from livetaps.kernels.state import PROGRESS, State

_SCALARS = PROGRESS.names or ()
_COUNTS = [name for name in _SCALARS if PROGRESS[name].kind == "i"]
_WEIGHTS = ("learned", "candidate", "good")


def _signals(design: Design, state: State) -> tuple[Array, Array]:
    """The samples under the taps and those in the delay, oldest first."""
    end, cursor = state.progress[0]["end"], state.progress[0]["cursor"]
    held = np.concatenate([state.held[cursor:], state.held[:cursor]]) if cursor else state.held
    return state.line[end - design.plan["history"][0] : end], held


def _packed(values: Array) -> bytes:
    return np.asarray(values, values.dtype.newbyteorder("<")).tobytes()


def _unpacked(data: bytes, dtype: np.dtype[Any], size: int) -> Array:
    values = np.frombuffer(data, dtype.newbyteorder("<"))
    if values.size != size:
        raise ValueError(f"{values.size} values for {size} places")
    return values


def export(design: Design, state: State) -> dict[str, Any]:
    scalars = dict(zip(_SCALARS, state.progress.item(), strict=True))
    del scalars["end"], scalars["cursor"]  # their buffers are saved from the beginning
    history, held = _signals(design, state)
    contents: dict[str, Any] = {"scalars": scalars, "history": _packed(history), "held": _packed(held)}
    contents["sums"] = _packed(state.sums)
    for name in _WEIGHTS:
        weights = design.sound(state, getattr(state, name))
        contents[name] = {part: _packed(weights.take(places)) for part, places in design.rule.places.items()}
    return contents


def restore(design: Design, state: State, contents: dict[str, Any]) -> None:
    """Into a new state. Contents that do not fit raise KeyError, TypeError, ValueError or OverflowError."""
    now = contents["scalars"] | {"end": design.history.stop, "cursor": 0}
    # Kernels check no bounds, so the counts that place things must make sense.
    if not all(isinstance(now[name], int) and 0 <= now[name] < 2**62 for name in _COUNTS):
        raise ValueError("a count is out of range")
    if not now["period_start"] <= now["age"] < now["period_end"]:
        raise ValueError("its period has ended")
    state.progress[0] = tuple(map(now.__getitem__, _SCALARS))
    for name, target in (("history", state.line[design.history]), ("held", state.held), ("sums", state.sums)):
        target[:] = _unpacked(contents[name], target.dtype, target.size)
    for name in _WEIGHTS:
        weights = getattr(state, name)
        for part, places in design.rule.places.items():
            weights.put(places, _unpacked(contents[name][part], weights.dtype, places.size))
        if design.rule.spec["on_divergence"] != "ignore" and not np.isfinite(weights).all():
            raise ValueError("a weight is not finite")


def undoer(state: State, values: int) -> Callable[[], None]:
    """What puts the state back as it is now, after at most that many values have entered the delay."""
    arrays = (
        state.progress.view(np.uint8),
        state.line,
        state.sums,
        state.learned,
        state.candidate,
        state.good,
    )
    copies = [array.copy() for array in arrays]
    cursor = state.progress[0]["cursor"]
    places = np.arange(cursor, cursor + min(values, state.held.size))  # a long delay is not copied whole
    held = state.held.take(places, mode="wrap")

    def undo() -> None:
        for array, before in zip(arrays, copies, strict=True):
            array[:] = before
        state.held.put(places, held, mode="wrap")

    return undo


def carry_over(old: Design, source: State, new: Design, target: State) -> None:
    """Into a new state: a linear filter's newest taps, or all of another kind if its shape is the same."""
    before, after = old.rule, new.rule
    if before.dtype.kind != after.dtype.kind:
        return
    if any(before.spec[key] != after.spec[key] for key in ("inputs", "outputs", "delay", "predict")):
        return
    history, target.held[:] = _signals(old, source)
    shared = min(history.size, target.line[new.history].size)
    target.line[new.history][-shared:] = history[-shared:]

    learned = old.sound(source, source.learned)
    if before.linear and after.linear:
        weights, taps = np.zeros(after.weights_shape, after.dtype), min(before.taps, after.taps)
        weights[..., :taps] = before.read(learned, "weights").reshape(before.weights_shape)[..., :taps]
        after.write(target.learned, "weights", weights.ravel())
        if "offset" in before.shown and "offset" in after.shown:
            after.write(target.learned, "offset", before.read(learned, "offset"))
    elif type(before) is type(after) and all(
        before.spec.get(k) == after.spec.get(k) for k in after.structure
    ):
        for name in before.places.keys() & after.places.keys():
            if before.places[name].size == after.places[name].size:
                target.learned[after.places[name]] = learned[before.places[name]]
    else:
        return
    if not np.isfinite(target.learned).all():
        target.learned[:] = target.good
    target.candidate[:] = target.good[:] = target.learned
    target.progress["given"] = True
