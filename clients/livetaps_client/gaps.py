"""Puts back, from history, the errors that a monitor missed. It does no I/O, so both kinds share it."""

import logging
import time
from collections import deque
from dataclasses import dataclass

import numpy as np

from livetaps.errors import Expired, Gap, Storage, UnknownStream
from livetaps_client.history import arrays_in
from livetaps_client.messages import Message, Selection
from livetaps_client.session import Session, Steps

log = logging.getLogger("livetaps.monitor")

PIECE = 1 << 16  # samples
LOOK_AGAIN = 1.0  # seconds between looks for streams whose last errors were missed, which no jump shows


@dataclass
class _Missed:
    stream: str
    at: int
    stop: int


@dataclass
class _Place:
    published: int  # where its last publication ended
    given: int  # and its last message, which can be further on
    heard: bool = False  # since the last look


class Gaps:
    def __init__(self, session: Session, selection: Selection) -> None:
        self._session, self._selection = session, selection
        self._places: dict[str, _Place] = {}
        self.pending: deque[Message | _Missed] = deque()
        self.due = 0.0  # when `step` should next be run, though nothing is pending

    @property
    def has_work(self) -> bool:
        return bool(self.pending) or time.monotonic() >= self.due

    def start(self) -> Steps[None]:
        """Before subscribing. What the streams hold already is no gap."""
        self._places = {name: _Place(count, count) for name, count in (yield from self._counts()).items()}

    def take(self, message: Message) -> None:
        if message.kind == "errors":
            self._take_errors(message)
            return
        if message.kind == "events" and message.event == "deleted":
            self._places.pop(message.stream, None)
        elif message.kind == "events" and message.event == "opened":  # a clone does not start at 0
            self._places.setdefault(message.stream, _Place(message.at, message.at))
        if message.kind in self._selection.kinds:
            self.pending.append(message)

    def step(self) -> Steps[Message | None]:
        """Perhaps the next message. Nothing changes before a reply, so an interrupted step loses nothing."""
        if not self.pending:
            yield from self._look()
            return None
        head = self.pending[0]
        if isinstance(head, Message):
            self.pending.popleft()
            return head
        message = yield from self._fill(head)
        if head.at == head.stop:
            self.pending.popleft()
        return message

    def _take_errors(self, message: Message) -> None:
        at, e = message.at, message.e
        place = self._places.setdefault(message.stream, _Place(0, 0))
        if at < place.published:  # the stream went back, or was made anew
            place.given = at
        self._miss(message.stream, place, at)
        if len(new := e[place.given - at :]):
            fields = message.fields | {"at": place.given, "e": new, "shape": list(new.shape)}
            self.pending.append(Message("errors", message.stream, fields))
            place.given += len(new)
        place.published, place.heard = at + len(e), True

    def _miss(self, name: str, place: _Place, stop: int) -> None:
        if stop > place.given:
            self.pending.append(_Missed(name, place.given, stop))
            place.given = stop

    def _look(self) -> Steps[None]:
        for name, count in (yield from self._counts()).items():
            place = self._places.setdefault(name, _Place(0, 0))
            if count < place.given:
                place.published = place.given = count
            elif not place.heard:
                self._miss(name, place, count)
            place.heard = False

    def _counts(self) -> Steps[dict[str, int]]:
        try:
            streams = (yield from self._session.ask({"op": "list"}))["streams"]
        finally:
            self.due = time.monotonic() + LOOK_AGAIN
        return {row["stream"]: row["count"] for row in streams if self._selection.covers(row["stream"])}

    def _fill(self, missed: _Missed) -> Steps[Message | None]:
        name, at = missed.stream, missed.at
        request = {"op": "history", "stream": name, "at": at, "samples": min(missed.stop - at, PIECE)}
        try:
            reply = yield from self._session.ask(request)
        except Expired as error:
            return self._skip(missed, min(error.details["first"], missed.stop), "they are no longer kept")
        except (Gap, Storage, UnknownStream) as error:
            return self._skip(missed, missed.stop, str(error))
        if not reply["samples"]:
            return self._skip(missed, missed.stop, "the stream no longer has them")
        e = arrays_in(reply)["e"].copy()
        missed.at += len(e)
        fields = {"stream": name, "at": at, "e": e, "dtype": e.dtype.name, "shape": list(e.shape)}
        times = {"t": np.frombuffer(reply["t"]).copy()} if "t" in reply else {}
        return Message("errors", name, fields | times)

    def _skip(self, missed: _Missed, stop: int, cause: str) -> Message | None:
        name, at, missed.at = missed.stream, missed.at, stop
        text = f"the errors from sample {at:,} to {stop:,} were missed, and {cause}"
        log.warning("%s: %s", name, text)
        fields = {"stream": name, "at": at, "samples": stop - at, "event": "expired", "message": text}
        return Message("events", name, fields) if "events" in self._selection.kinds else None
