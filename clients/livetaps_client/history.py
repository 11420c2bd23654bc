"""A stream's past samples, put together from the service's partial replies."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from livetaps.errors import Expired, Refused
from livetaps.samples import Array, Shapes
from livetaps.spec import Spec
from livetaps.spec.kinds import Integer
from livetaps.timing import spoken
from livetaps_client.instants import instant_or_none
from livetaps_client.session import Reply, Steps

INDEX = Integer(0, 2**62)


@dataclass(frozen=True, eq=False)
class History:
    """Samples from index `at` on, shaped as `Filter.process` takes and gives them."""

    at: int
    x: Array | None  # None with `predict`
    d: Array | None  # None with `pca`
    y: Array
    e: Array
    spec: Spec  # as it was at `at`
    t: Array | None = None  # None if the stream has no times, and NaN for a sample that has none

    @property
    def stop(self) -> int:
        return self.at + len(self.e)


class Limits(NamedTuple):
    """Of a range: indices, times, or both."""

    start: int | None
    stop: int | None
    since: Any
    until: Any


def index_or_none(name: str, index: Any) -> int | None:
    return None if index is None else int(INDEX.check(name, index))


def arrays_in(reply: Reply) -> dict[str, Array]:
    """Those of one reply, read-only."""
    shapes = Shapes(reply["spec"])
    rows = shapes.rows()
    return {name: np.frombuffer(reply[name], shapes.dtype).reshape(-1, *row) for name, row in rows.items()}


def require_same_shape(before: Spec, after: Spec, at: int) -> None:
    old, new = _shape(before), _shape(after)
    if old != new:
        raise Refused(
            f"at sample {at:,} the stream changed from {old} to {new}; ask for a range on one side of it",
            at=at,
        )


def _shape(spec: Spec) -> str:
    x = "no x" if Shapes(spec).predicts else f"inputs={spec['inputs']}"
    bank = f"bank={spec['bank']}, " if spec["bank"] else ""
    d = f"classes={spec['classes']}" if spec.get("classes") else f"outputs={spec['outputs']}"
    return f"({bank}{x}, {d if Shapes(spec).targets else 'no d'}, {spec['dtype']})"


def read_span(ask: Callable[..., Steps[Reply]], limits: Limits) -> Steps[tuple[int, int, Reply]]:
    """The range with its ends filled in, and the reply that has its first sample."""
    start, stop = index_or_none("start", limits.start), index_or_none("stop", limits.stop)
    since, until = instant_or_none("since", limits.since), instant_or_none("until", limits.until)
    if since is not None and until is not None and until < since:
        raise Refused(f"the range ends at {spoken(until)}, before it begins at {spoken(since)}")
    if start is not None and stop is not None and stop < start:
        raise Refused(f"stop ({stop:,}) is before start ({start:,})")
    reply = yield from ask(at=start, samples=1, since=since, until=until)
    at, count = reply["at"], reply["count"]
    if stop is not None and start is None and at and stop <= at:
        raise Expired(f"the samples before {at:,} are no longer kept", first=at, count=count)
    end: Any = reply.get("stop", count)  # the reply has one if `until` was given
    return at, end if stop is None else max(at, min(stop, end)), reply


def read_history(ask: Callable[..., Steps[Reply]], limits: Limits) -> Steps[History]:
    start, stop, reply = yield from read_span(ask, limits)
    spec, at = reply["spec"], start
    whole: dict[str, Any] = {
        name: np.empty((stop - start, *rows.shape[1:]), rows.dtype) for name, rows in arrays_in(reply).items()
    }
    times = np.empty(stop - start) if "t" in reply else None
    while at < stop:
        if at > start:
            reply = yield from ask(at=at, samples=stop - at)
            require_same_shape(spec, reply["spec"], at)
        if not reply["samples"]:
            raise Refused(f"the stream went back to sample {reply['count']:,} while it was being read")
        for name, rows in arrays_in(reply).items():
            whole[name][at - start :][: len(rows)] = rows
        if times is not None:
            times[at - start :][: reply["samples"]] = np.frombuffer(reply["t"])
        at += reply["samples"]
    return History(start, whole.get("x"), whole.get("d"), whole["y"], whole["e"], spec, times)
