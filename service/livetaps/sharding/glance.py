"""What the front reads of a message: enough to find its shards, and nothing of its samples."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec
import zmq
from msgspec.structs import replace

from livetaps import wire
from livetaps.server.access import Access
from livetaps.sharding.placement import shard_of


class _Push(msgspec.Struct, gc=False):
    op: Literal["push"]
    stream: str
    id: msgspec.Raw = wire.NO_ID
    at: int | None = None
    input: str | int | None = None
    also: None = None  # one that has it is read in full, to be split


_push = msgspec.msgpack.Decoder(_Push).decode


def glance(frame: zmq.Frame | bytes, access: Access | None) -> Iterator[tuple[wire.Request, bytes]]:
    """Each request or its refusal, and its bytes. Whatever else is wrong with a push, its shard will say."""

    def read(data: bytes) -> wire.Request:
        return _outline(data) or wire.read_request(data, len(data))

    data = frame if isinstance(frame, bytes) else frame.bytes
    found = [(whole := read(data), data)]
    if type(whole) is wire.Bundle:
        found = [(read(part), part) for part in map(bytes, whole.parts)]
    for request, data in found:
        if access and isinstance(frame, zmq.Frame) and data and access.screen(frame, request) is not request:
            request = access.screen(frame, wire.read_request(data, len(data)))
        yield request, data


def _outline(data: bytes) -> wire.Push | None:
    try:
        push = _push(data)
    except (ValueError, RecursionError, msgspec.MsgspecError):
        return None
    if len(data) > wire.MOST_MESSAGE or len(push.id) > wire.MOST_ID:
        return None
    return wire.Push(id=push.id, stream=push.stream, at=push.at, input=push.input)


def split(push: wire.Push, shards: int) -> dict[int, wire.Push]:
    """A push with `also`, as one for each shard that it names. That of its own stream is the first."""
    groups: dict[int, list[str]] = {}
    for name in wire.streams_of(push):
        groups.setdefault(shard_of(name, shards), []).append(name)
    parts: dict[int, wire.Push] = {}
    for index, group in groups.items():
        others: dict[str, Any] = {"stream": group[0], "epoch": None, "results": False} if parts else {}
        # Each names its own stream again, so that even alone it is judged as a push with `also` is.
        parts[index] = replace(push, id=wire.NO_ID, also=group, **others)
    return parts
