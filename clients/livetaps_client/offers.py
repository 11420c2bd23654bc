"""One source's timestamped samples, for a stream that has `join` in its settings."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from livetaps import wire
from livetaps.errors import Refused
from livetaps.joining.layout import by_sample
from livetaps.samples import Array, Shapes
from livetaps_client.instants import times_of
from livetaps_client.session import Reply


class Released(NamedTuple):
    """The samples of the grid that an offer let through, from index `at`. There may be none."""

    at: int
    y: Array
    e: Array
    t: Array


def offered(shapes: Shapes, rate: float | None, t: Any, x: Any, d: Any, one_input: bool = False) -> Reply:
    """The samples and their times, as a push holds them."""
    signals = {
        name: rows
        for name, rows in zip("xd", by_sample(shapes, x, d, one_input), strict=True)
        if rows is not None
    }
    if not signals or t is None:
        raise Refused("a joined stream needs t, and x or d")
    times = times_of(t, len(next(iter(signals.values()))), rate)
    return {name: rows.tobytes() for name, rows in signals.items()} | {
        "t": times.tobytes() if isinstance(times, np.ndarray) else times
    }


def names_of(also: str | Sequence[str]) -> list[str] | None:
    return [wire.check_name(name) for name in ([also] if isinstance(also, str) else also)] or None


def released(shapes: Shapes, reply: Reply) -> Released:
    """It raises the first refusal of the other streams."""
    for name, answer in reply.get("also", {}).items():
        if not answer["ok"]:
            raise wire.error_from(answer | {"error": f"{name}: {answer['error']}"})
    y, e = (np.frombuffer(reply[name], shapes.dtype).reshape(-1, *shapes.y_row).copy() for name in "ye")
    return Released(reply["at"], y, e, np.frombuffer(reply["t"]).copy())
