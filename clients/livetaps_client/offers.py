"""One source's timestamped samples, for a stream that has `join` in its settings."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from livetaps import wire
from livetaps.errors import Refused
from livetaps.joining.layout import by_sample
from livetaps.samples import Array, Shapes
from livetaps_client.instants import times_of
from livetaps_client.kept import Kept
from livetaps_client.session import Call, Reply, Session, Steps, framed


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


def offer_to_shards(session: Session, request: Reply, own: Kept, others: Iterable[Kept]) -> Steps[Reply]:
    """Each stream gets a push of its own, which takes its turn with the stream's others and is kept."""
    pushes = {own: request | {"also": None}}
    for kept in others:
        if kept.name != own.name:  # with `also`, a stream that has no join refuses it
            pushes[kept] = request | {
                "stream": kept.name,
                "also": [kept.name],
                "epoch": None,
                "results": False,
            }
    shards = session.shards
    reply, *rest = replies = yield from _push_and_keep(session, pushes)
    # An offer leaves no gap by which a new owner would show that it lacks the one before. So one that went
    # by the front is put on disk at once, and made again if the owner may have changed on the way.
    while session.shards and (
        relayed := {
            kept: push
            for (kept, push), answer in zip(pushes.items(), replies, strict=True)
            if answer["ok"] and kept.slot not in session.direct
        }
    ):
        yield from session.sync(relayed)
        before, shards = shards, (yield from session.ask({"op": "info"})).get("shards", [])
        if shards == before:
            break
        yield from _push_and_keep(session, relayed)
    if not reply["ok"]:
        raise wire.error_from(reply)
    return reply | {"also": {kept.name: answer for kept, answer in zip([*pushes][1:], rest, strict=True)}}


def _push_and_keep(session: Session, pushes: dict[Kept, Reply]) -> Steps[list[Reply]]:
    def keep(kept: Kept, call: Call) -> None:
        if (reply := call.reply) and reply["ok"]:
            frame = framed(pushes[kept] | {"results": False, "sure": True}, call.id)
            kept.offers = True
            repeat = Call(call.id, frame, len(frame), kept.slot, at=reply["at"], end=reply["count"])
            kept.add(repeat, reply["synced"])

    calls = yield from session.ask_all(pushes.values(), [partial(keep, kept) for kept in pushes])
    return [call.reply or {} for call in calls]


def released(shapes: Shapes, reply: Reply) -> Released:
    """It raises the first refusal of the other streams."""
    for name, answer in reply.get("also", {}).items():
        if not answer["ok"]:
            raise wire.error_from(answer | {"error": f"{name}: {answer['error']}"})
    y, e = (np.frombuffer(reply[name], shapes.dtype).reshape(-1, *shapes.y_row).copy() for name in "ye")
    return Released(reply["at"], y, e, np.frombuffer(reply["t"]).copy())
