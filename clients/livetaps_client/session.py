"""A client's requests and what has become of them. It does no I/O, so both kinds of client share it."""

from collections import deque
from collections.abc import Callable, Generator
from typing import Any, TypeVar

import numpy as np

from livetaps import wire
from livetaps.errors import Refused, TooLarge

Result = TypeVar("Result")
Reply = dict[str, Any]
Steps = Generator[None, None, Result]
"""A verb under way. It yields whenever it needs another reply, and its client decides how to wait."""


class Call:
    __slots__ = ("at", "end", "frame", "id", "reply", "resent", "watcher")

    def __init__(self, id: int, frame: bytes, watcher: Any) -> None:
        self.id, self.frame, self.watcher = id, frame, watcher
        self.at = self.end = 0  # the samples of a push
        self.reply: Reply | None = None
        self.resent = False


class Session:
    def __init__(self, transmit: Callable[[], None]) -> None:
        self.transmit = transmit  # sends what is `unsent`, so far as that needs no waiting
        self.unanswered: dict[int, Call] = {}
        self.unanswered_bytes = 0
        self.unsent: deque[Call] = deque()
        self.unsynced: dict[int, Call] = {}  # pushes that were answered, but would not survive a power cut
        self.unsynced_bytes = 0
        self._last_id = 0

    def submit(self, request: dict[str, Any], watcher: Any = None) -> Call:
        """`watcher(call)` is called with the reply in place."""
        request["id"] = self._last_id = self._last_id + 1
        try:
            frame = _encode(request)
        except (TypeError, OverflowError, UnicodeError) as error:
            raise Refused(f"cannot send this {request['op']}: {error}") from None
        if len(frame) > wire.MOST_MESSAGE:
            raise TooLarge(
                f"this {request['op']} has {len(frame):,} bytes; the limit is {wire.MOST_MESSAGE:,}"
            )
        call = Call(self._last_id, frame, watcher)
        self.enqueue(call)
        return call

    def enqueue(self, call: Call) -> None:
        call.reply = None
        self.unanswered[call.id] = call
        self.unanswered_bytes += len(call.frame)
        self.unsent.append(call)

    def ask(self, request: dict[str, Any]) -> Steps[Reply]:
        """The reply, or its refusal raised."""
        call = self.submit(request)
        try:
            while call.reply is None:
                yield
        finally:
            self.withdraw(call)
        if not call.reply["ok"] and not (
            call.resent and (request["op"], call.reply["code"]) == _DELETED_ALREADY
        ):
            raise wire.error_from(call.reply)
        return {key: value for key, value in call.reply.items() if key not in ("ok", "id")}

    def withdraw(self, call: Call) -> None:
        """Nobody waits for it any more, so it must not be sent later."""
        if self.unanswered.pop(call.id, None):
            self.unanswered_bytes -= len(call.frame)
            if call in self.unsent:
                self.unsent.remove(call)

    def receive(self, frame: bytes) -> Reply:
        reply: Reply = wire.decode(frame)
        if call := self.unanswered.pop(reply.get("id", 0), None):
            self.unanswered_bytes -= len(call.frame)
            call.reply = reply
            if call.watcher:
                call.watcher(call)
        return reply

    def keep(self, call: Call) -> None:
        self.unsynced[call.id] = call
        self.unsynced_bytes += len(call.frame)

    def release(self, call: Call) -> None:
        if self.unsynced.pop(call.id, None):
            self.unsynced_bytes -= len(call.frame)

    def start_over(self) -> None:
        """The connection is lost. All that the service may lack goes again, in its first order."""
        waiting = set(self.unsent)
        for call in list(self.unsynced.values()):
            self.release(call)
            self.enqueue(call)
        self.unsent = deque(sorted(self.unanswered.values(), key=lambda call: call.id))
        for call in self.unsent:
            call.resent |= call not in waiting


def _from_numpy(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return wire.plain(value)
    raise TypeError(f"it holds a value of type {type(value).__name__}")


_DELETED_ALREADY = ("delete", "unknown_stream")
_encode = wire.encoder(_from_numpy)
