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
