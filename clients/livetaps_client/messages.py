"""Publications as messages with NumPy arrays, and the choice among them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from livetaps import wire
from livetaps.errors import Refused, unknown

_ARRAYS = {"d", "y", "e", "weights", "low", "high", "rms"}


@dataclass(frozen=True)
class Message:
    """A publication. The keys of `fields` are attributes too: `message.e`, `message.weights`, ..."""

    kind: str
    stream: str
    fields: dict[str, Any]

    def __getattr__(self, name: str) -> Any:
        fields = self.__dict__.get("fields", {})
        if name not in fields:
            raise AttributeError(f"this message has no {name}; it has {', '.join(fields)}")
        return fields[name]


def with_arrays(fields: dict[str, Any]) -> dict[str, Any]:
    """A reply or a publication, with NumPy arrays for its payload."""
    fields = fields.copy()
    for name in fields.keys() & _ARRAYS:
        fields[name] = wire.unpack_array(fields, name)
    if isinstance(fields.get("t"), bytes):
        fields["t"] = np.frombuffer(fields["t"]).copy()
    if "weights" in fields and fields.setdefault("offset", None) is not None:
        dtype = fields["weights"].dtype
        offset = np.array(fields["offset"], np.finfo(dtype).dtype)
        fields["offset"] = (offset.view(dtype)[..., 0] if dtype.kind == "c" else offset)[()]
    return fields


def read_message(topic: bytes, payload: bytes) -> Message:
    fields = with_arrays(wire.decode(payload))
    return Message(topic.partition(b"/")[0].decode(), fields["stream"], fields)


class Selection:
    """What a monitor is asked for. None stands for all streams, or all kinds but those that must be named."""

    def __init__(self, streams: Iterable[str] | None, kinds: Iterable[str] | None, fill_gaps: bool) -> None:
        self.kinds = list(wire.KINDS if kinds is None else _several(kinds))
        self._names = None if streams is None else set(map(wire.check_name, _several(streams)))
        for kind in self.kinds:
            if kind not in (known := wire.KINDS + wire.NAMED_KINDS):
                raise unknown("kind", kind, known)
        if not self.kinds or self._names == set():
            raise Refused("streams and kinds cannot be empty; leave one out to get them all")
        if fill_gaps and "errors" not in self.kinds:
            raise Refused("fill_gaps fills the gaps in errors, so kinds must include errors")
        needed = {*self.kinds, "events"} if fill_gaps else self.kinds  # events tell where a stream begins
        self.topics = [
            wire.topic(kind, name)
            for kind in needed
            for name in ([None] if self._names is None or kind == "overview" else self._names)
        ]

    def covers(self, name: str) -> bool:
        return self._names is None or name in self._names


def _several(names: Iterable[str]) -> Iterable[str]:
    return [names] if isinstance(names, str) else names
