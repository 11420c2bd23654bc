"""A filter's state as plain data, which does not depend on the processor or on how the samples were cut."""

from typing import Any

import numpy as np

from livetaps.filter.design import Design
from livetaps.kernels.jit import Array
from livetaps.kernels.state import PROGRESS, State

_SCALARS = PROGRESS.names or ()
_PLACES = ("end", "cursor")  # in buffers that are saved from their beginning


def gathered(views: list[Array]) -> Array:
    return np.concatenate([view.ravel() for view in views])


def scatter(values: Array, views: list[Array]) -> None:
    start = 0
    for view in views:
        view[...] = values[start : start + view.size].reshape(view.shape)
        start += view.size
    if start != values.size:
        raise ValueError(f"{values.size} values for {start} places")


def _arrays(design: Design, state: State, learned: Array) -> dict[str, list[Array]]:
    end, cursor = state.progress["end"][0], state.progress["cursor"][0]
    arrays = {
        "history": [state.line[end - design.rule.width : end]],
        "held": [state.held[cursor:], state.held[:cursor]],
        "sums": [state.sums],
    }
    for prefix, source in (("", learned), ("candidate.", state.candidate), ("good.", state.good)):
        arrays |= {prefix + name: views for name, views in design.rule.parts(source).items()}
    return arrays


def export(design: Design, state: State, learned: Array) -> dict[str, Any]:
    scalars = zip(_SCALARS, state.progress[0].item(), strict=True)
    arrays = {name: gathered(views) for name, views in _arrays(design, state, learned).items()}
    return {
        "scalars": {name: value for name, value in scalars if name not in _PLACES},
        "arrays": {name: np.asarray(a, a.dtype.newbyteorder("<")).tobytes() for name, a in arrays.items()},
    }


def restore(design: Design, state: State, contents: dict[str, Any]) -> None:
    """Into a new state. Contents that do not fit raise KeyError, TypeError, ValueError or OverflowError."""
    fresh = dict(zip(_SCALARS, state.progress[0].item(), strict=True))
    now = {name: fresh[name] if name in _PLACES else contents["scalars"][name] for name in _SCALARS}
    # Kernels check no bounds, so the counts that place things must make sense.
    counts = (value for name, value in now.items() if isinstance(fresh[name], int))
    if not all(isinstance(count, int) and 0 <= count < 2**62 for count in counts):
        raise ValueError("a count is out of range")
    if not now["period_start"] <= now["age"] < now["period_end"]:
        raise ValueError("its period has ended")
    state.progress[0] = tuple(now.values())
    for name, views in _arrays(design, state, state.learned).items():
        scatter(np.frombuffer(contents["arrays"][name], views[0].dtype.newbyteorder("<")), views)


def carry_over(old: Design, source: State, learned: Array, new: Design, target: State) -> None:
    """Into a new state: the newest taps of a linear filter, or all of another kind if its shape is the same."""
    before, after = old.rule, new.rule
    if (before.inputs, before.outputs) != (
        after.inputs,
        after.outputs,
    ) or before.dtype.kind != after.dtype.kind:
        return
    if any(before.spec[key] != after.spec[key] for key in ("delay", "predict")):
        return
    end, shared = source.progress["end"][0], min(before.width, after.width)
    target.line[new.history][-shared:] = source.line[end - shared : end]
    target.held[:] = gathered(_arrays(old, source, learned)["held"])

    had, parts = before.parts(learned), after.parts(target.learned)
    if before.linear and after.linear:
        weights, taps = np.zeros(after.weights_shape, after.dtype), min(before.taps, after.taps)
        weights[..., :taps] = gathered(had["weights"]).reshape(before.weights_shape)[..., :taps]
        had["weights"] = [weights]
        names = had.keys() & parts.keys() & {"weights", "offset"}
    else:
        alike = all(before.spec.get(key) == after.spec.get(key) for key in after.structure)
        names = set(had) if alike and type(before) is type(after) else set()
    for name in names:
        scatter(gathered(had[name]), parts[name])
    if not np.isfinite(target.learned).all():
        target.learned[:] = target.good
    target.candidate[:] = target.good[:] = target.learned
    target.progress["given"] = bool(names)
