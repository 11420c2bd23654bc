"""One stream's pushes that were answered, but would not survive a power cut or the loss of their shard."""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from livetaps.sharding.placement import slot_for
from livetaps_client.session import Call, Reply, Session


class Kept:
    """While it holds any, it is among its session's `keepers`."""

    def __init__(self, session: Session, name: str) -> None:
        self._session, self.name, self.slot = session, name, slot_for(name)
        self.epoch: str | None = None
        self.calls: deque[Call] = deque()
        self.offers = False  # they are a joined stream's, and each spans the samples that it let through
        self.behind = False  # the service lost some, and had no room for them when they came again
        self.on_refusal: Callable[[Call], None] = self._warn

    def request(self, op: str, **fields: Any) -> Reply:
        return {"op": op, "stream": self.name, "epoch": self.epoch} | fields

    def add(self, call: Call, synced: int) -> None:
        calls = self.calls
        if calls and calls[0].end <= synced:
            self.release(synced)
        if call.end > synced or self.offers:
            if not calls:
                self._session.keepers[self.name] = self
            call.answer = None  # the results need not stay in memory
            calls.append(call)
            self._session.kept_bytes += call.size

    def release(self, synced: float, before: int = 0) -> None:
        """Let go of those whose samples are on disk, and those with an id `before` this."""
        calls, session = self.calls, self._session
        synced -= self.offers  # part of an offer may still be waiting, so only a later sample vouches for it
        while calls and (calls[0].end <= synced or calls[0].id < before):
            session.kept_bytes -= calls.popleft().size
            if not calls:
                session.keepers.pop(self.name, None)

    def flushed(self, flush: Call, quietly: bool = False) -> None:
        """A `flush` has its answer."""
        if flush.answer and flush.answer.ok:
            self.release(flush.answer.synced, 0 if self.behind else flush.id)
        else:
            self._lost(flush, quietly)

    def go_on_from(self, count: int) -> bool:
        """Whether a stream with this count lacks some of them, and would take them."""
        if self.behind or count >= self.calls[-1].end:
            return False
        return any(call.at <= count < call.end for call in self.calls)

    def repeats(self) -> Iterator[Call]:
        return (
            Call(c.id, c.frame, c.size, c.slot, c.stream, self._repeated, c.at, c.end) for c in self.calls
        )

    def _repeated(self, call: Call) -> None:
        """A push that had been answered went again, in case the service had lost it."""
        code = call.reply and call.reply.get("code")
        if code and code != "expired" and not self.behind:  # those after a refused one only find a gap
            self.behind = code == "storage"
            self._lost(call)

    def _lost(self, call: Call, quietly: bool = False) -> None:
        if not quietly:
            self.on_refusal(call)
        if call.reply and call.reply["code"] != "storage":
            self.release(math.inf)

    def _warn(self, call: Call) -> None:
        """A stream that was only named in `also` has no verb to raise this."""
        cause = (call.reply or {}).get("error")
        logging.getLogger("livetaps.client").warning("%s: offers may be lost: %s", self.name, cause)
