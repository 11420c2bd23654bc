"""One source's timestamped samples, for a stream that has `join` in its settings."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from livetaps import wire
from livetaps.errors import Refused
from livetaps.joining.layout import by_sample
from livetaps.samples import Array, Shapes
from livetaps_client.instants import times_of
from livetaps_client.kept import Kept
from livetaps_client.session import OVERHEAD, Call, Reply, Session, Steps, framed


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
    return {name: rows.tobytes() for name, rows in signals.items()} | {"t": times}


def names_of(also: str | Sequence[str]) -> list[str] | None:
    return [wire.check_name(name) for name in ([also] if isinstance(also, str) else also)] or None


def offer_and_keep(session: Session, request: Reply, keepers: list[Kept]) -> Steps[Reply]:
    """`keepers` are for the request's own stream, and then for those in `also`."""
    if session.shards:
        reply = yield from _offer_to_shards(session, request, keepers)
    else:
        (call,) = yield from session.ask_all([request], [partial(_keep, request, keepers)])
        reply = call.reply or {}
    if not reply["ok"]:
        raise wire.error_from({key: value for key, value in reply.items() if key != "also"})
    return reply


def _offer_to_shards(session: Session, request: Reply, keepers: list[Kept]) -> Steps[Reply]:
    """Each stream gets a push of its own, which takes its turn with the stream's others."""
    own, *others = keepers
    pushes = {own: request | {"also": None}} | {kept: _readdressed(request, [kept]) for kept in others}
    shards = session.shards
    reply, *rest = replies = yield from _push_each(session, pushes)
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
        yield from _push_each(session, relayed)
    return reply | {"also": {kept.name: answer for kept, answer in zip(others, rest, strict=True)}}


def _push_each(session: Session, pushes: dict[Kept, Reply]) -> Steps[list[Reply]]:
    watchers = [partial(_keep, push, [kept]) for kept, push in pushes.items()]
    return [call.reply or {} for call in (yield from session.ask_all(pushes.values(), watchers))]


def _keep(request: Reply, keepers: list[Kept], call: Call) -> None:
    """The streams that took it share one repeat, which goes again if any of them may lack it."""
    reply = call.reply or {}
    answers = reply.get("also", {}) | {request["stream"]: reply}
    if takers := [kept for kept in keepers if answers.get(kept.name, {}).get("ok")]:
        frame = framed(_readdressed(request, takers) | {"sure": True}, call.id)
        size = OVERHEAD + sum(len(value) for value in request.values() if isinstance(value, bytes))
        for kept in takers:
            answer, kept.offers = answers[kept.name], True
            repeat = Call(call.id, frame, size, kept.slot, at=answer["at"], end=answer["count"])
            kept.add(repeat, answer["synced"])


def _readdressed(request: Reply, keepers: list[Kept]) -> Reply:
    """All are named in `also`, so that one without `join` refuses it, and does not append the samples."""
    names = [kept.name for kept in keepers]
    epoch = request["epoch"] if names[0] == request["stream"] else None
    return request | {"stream": names[0], "also": names, "epoch": epoch, "results": False}


def released(shapes: Shapes, reply: Reply) -> Released:
    """It raises the first refusal of the other streams."""
    for name, answer in reply.get("also", {}).items():
        if not answer["ok"]:
            raise wire.error_from(answer | {"error": f"{name}: {answer['error']}"})
    y, e = (np.frombuffer(reply[name], shapes.dtype).reshape(-1, *shapes.y_row).copy() for name in "ye")
    return Released(reply["at"], y, e, np.frombuffer(reply["t"]).copy())
