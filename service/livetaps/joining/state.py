"""A stream's join as the journal knows it: a state in each snapshot, and then records of arrivals."""

from typing import Any, Self

import msgspec

from livetaps.joining.inbox import Inbox, Known
from livetaps.joining.joiner import Joiner
from livetaps.joining.layout import Layout
from livetaps.spec import Spec
from livetaps.spec.settings import Settings

_encode = msgspec.msgpack.Encoder().encode
_known = msgspec.msgpack.Decoder(Known).decode
_arrivals = msgspec.msgpack.Decoder(tuple[bytes, bytes]).decode


def layout_of(spec: Spec, settings: Settings) -> Layout | None:
    """It refuses a setting that does not fit the spec."""
    return Layout(spec, settings["join"]) if settings.get("join") else None


class JoinState:
    def __init__(self, joiner: Joiner, known: bytes | None = None) -> None:
        self.joiner, self.inbox = joiner, Inbox(joiner.layout, _known(known) if known else None)
        self._known = _encode(self.inbox.known)  # as last journalled
        self.told: dict[str, tuple[float, list[float]]] = {}  # for each event, when and of which tallies

    @classmethod
    def following(cls, old: Self | None, layout: Layout | None, count: int) -> Self | None:
        """After a change of the settings or the filter. What waits is kept if sources and rate are."""
        if layout is None:
            return None
        if old is None or old.joiner.layout.form != layout.form:
            return cls(Joiner(layout, count))
        joiner = Joiner.from_state(layout, old.joiner.state())
        return cls(joiner, old._known)

    @classmethod
    def restored(cls, layout: Layout | None, saved: dict[str, Any] | None) -> Self | None:
        return cls(Joiner.from_state(layout, saved), saved["known"]) if layout and saved else None

    def saved(self) -> dict[str, Any]:
        return self.joiner.state() | {"known": self._known}

    def record(self) -> bytes:
        """Empty the inbox. Once this is journalled it goes to `commit`; in any other case call `rewind`."""
        return _encode((self.inbox.take(), _encode(self.inbox.known)))

    def commit(self, record: bytes | memoryview) -> bytes:
        """Gives its rows, which are for the joiner."""
        rows, self._known = _arrivals(record)
        return rows

    def apply(self, record: bytes | memoryview) -> None:
        """In a replay of the journal."""
        self.joiner.queue(self.commit(record))

    def rewind(self) -> None:
        """Have the inbox know what the journal does, and no more."""
        self.inbox = Inbox(self.joiner.layout, _known(self._known))
