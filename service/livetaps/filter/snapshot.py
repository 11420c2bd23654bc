"""A filter's state as plain data, which does not depend on the processor or on how the samples were cut."""

from collections.abc import Callable
from typing import Any

import numpy as np

from livetaps.filter.design import Design
from livetaps.kernels.bank.in_turn import OF_MEMBERS
from livetaps.kernels.detector import CHANGED
from livetaps.kernels.jit import Array
from livetaps.kernels.state import PROGRESS, State

_SCALARS = PROGRESS.names or ()
_COUNTS = [name for name in _SCALARS if PROGRESS[name].kind == "i"]
_WEIGHTS = ("learned", "candidate", "good")


def _signals(design: Design, state: State) -> tuple[Array, Array]:
    """The samples under the taps and those in the delay, oldest first."""
    end, cursor = state.progress[0]["end"], state.progress[0]["cursor"]
    held = np.roll(state.held, -cursor, -1) if cursor else state.held
    return state.line[..., end - design.plan["history"][0] : end], held


def packed(values: Array) -> bytes:
    return np.asarray(values, values.dtype.newbyteorder("<")).tobytes()


def unpacked(data: bytes, dtype: np.dtype[Any], size: int) -> Array:
    values = np.frombuffer(data, dtype.newbyteorder("<"))
    if values.size != size:
        raise ValueError(f"{values.size} values for {size} places")
    return values


def export(design: Design, state: State) -> dict[str, Any]:
    """In a bank each scalar is a column of the members' values, and each array is theirs end to end."""
    values = (packed(state.progress[name]) for name in _SCALARS) if design.members else state.progress.item()
    scalars = dict(zip(_SCALARS, values, strict=True))
    del scalars["end"], scalars["cursor"]  # their buffers are saved from the beginning
    history, held = _signals(design, state)
    contents: dict[str, Any] = {"scalars": scalars, "history": packed(history), "held": packed(held)}
    contents["sums"] = packed(state.sums)
    for name in _WEIGHTS:
        weights = design.sound(state, getattr(state, name))
        contents[name] = {
            part: packed(weights.take(places, -1)) for part, places in design.rule.places.items()
        }
    return contents


def _restore_scalars(state: State, now: dict[str, Any]) -> None:
    if not all(isinstance(now[name], int) and 0 <= now[name] < 2**62 for name in _COUNTS):
        raise ValueError("a count is out of range")
    state.progress[0] = tuple(map(now.__getitem__, _SCALARS))


def _restore_columns(state: State, columns: dict[str, bytes]) -> None:
    now = state.progress
    for name in set(_SCALARS) - {"end", "cursor"}:
        column = unpacked(columns[name], PROGRESS[name], now.size)
        now[name] = column.view(np.uint8) if column.dtype == bool else column
    if not all(((now[name] >= 0) & (now[name] < 2**62)).all() for name in _COUNTS):
        raise ValueError("a count is out of range")
    if any((now[name] != now[name][0]).any() for name in ("count", "frozen")):
        raise ValueError("its members are out of step")


def restore(design: Design, state: State, contents: dict[str, Any]) -> None:
    """Into a new state. Contents that do not fit raise KeyError, TypeError, ValueError or OverflowError."""
    # Kernels check no bounds, so the counts that place things must make sense.
    scalars, now = contents["scalars"] | {"end": design.history.stop, "cursor": 0}, state.progress
    (_restore_columns if design.members else _restore_scalars)(state, scalars)
    if not ((now["period_start"] <= now["age"]) & (now["age"] < now["period_end"])).all():
        raise ValueError("its period has ended")
    if (now["phase"] > CHANGED).any():
        raise ValueError("its state is unknown")
    signals = {"history": state.line[..., design.history], "held": state.held, "sums": state.sums}
    for name, target in signals.items():
        target[:] = unpacked(contents[name], target.dtype, target.size).reshape(target.shape)
    for name in _WEIGHTS:
        weights = getattr(state, name)
        for part, places in design.rule.places.items():
            values = unpacked(contents[name][part], weights.dtype, now.size * places.size)
            weights[..., places] = values.reshape(*design.members, places.size)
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
    ring = state.held.shape[-1]  # a long delay is not copied whole
    places = np.arange(cursor, cursor + min(values // state.progress.size, ring)) % max(ring, 1)
    held = state.held.take(places, -1)

    def undo() -> None:
        for array, before in zip(arrays, copies, strict=True):
            array[:] = before
        state.held[..., places] = held

    return undo


def put_members(fresh: State, state: State, members: Array) -> None:
    """Give these members of a bank their state in a new one. An empty delay may begin anywhere."""
    fresh.progress["cursor"] = state.progress["cursor"][0]
    state.progress[members] = fresh.progress[members]
    for source, target in zip(fresh[OF_MEMBERS], state[OF_MEMBERS], strict=True):
        target[members] = source[members]


def carry_over(old: Design, source: State, new: Design, target: State) -> None:
    """Into a new state: a linear filter's newest taps, or all of another kind if its shape is the same."""
    before, after = old.rule, new.rule
    if before.dtype.kind != after.dtype.kind:
        return
    if before.outputs != after.outputs or any(
        before.spec[key] != after.spec[key] for key in ("inputs", "outputs", "delay", "predict")
    ):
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
