"""A client's requests and what has become of them. It does no I/O, so both kinds of client share it."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import Any, Protocol, TypeVar

import msgspec
import numpy as np

from livetaps import wire
from livetaps.errors import Refused, TooLarge

Result = TypeVar("Result")
Reply = dict[str, Any]


class Answer(msgspec.Struct, gc=False):
    """What a push needs of its reply. Results are decoded straight into memory that an array can own."""

    ok: bool
    id: int = 0
    synced: int = 0
    y: bytearray | None = None
    e: bytearray | None = None


class Call(msgspec.Struct, eq=False):
    id: int
    frame: bytes
    size: int  # the bytes that it counts for, while on its way or kept
    watcher: "Callable[[Call], None] | None" = None  # told when the answer is in place
    at: int = 0  # the samples of a push
    end: int = 0
    answer: Answer | None = None
    reply: Reply | None = None  # all of it, unless this is a push that was taken
    resent: bool = False


Steps = Generator[Call | None, None, Result]
"""A verb under way. It yields the call whose answer it needs (None: any), and its client does the waiting."""


class Keeper(Protocol):
    """It holds pushes that were answered, but would not survive a power cut."""

    def repeats(self) -> Iterable[Call]: ...
    def request(self, op: str) -> Reply: ...
    def synced(self, call: Call) -> None: ...


class Session:
    def __init__(self, transmit: Callable[[], None]) -> None:
        self.transmit = transmit  # sends what is `unsent`, so far as that needs no waiting
        self.last_id = 0
        self.unsent: deque[Call] = deque()
        self.unanswered: dict[int, Call] = {}
        self.unanswered_bytes = 0
        self.keepers: set[Keeper] = set()
        self.kept_bytes = 0

    def submit(self, request: Reply) -> Call:
        self.last_id += 1
        try:
            frame = _encode(request | {"id": self.last_id})
        except (TypeError, OverflowError, UnicodeError, RecursionError) as error:
            raise Refused(f"cannot send this {request['op']}: {error}") from None
        if len(frame) > wire.MOST_MESSAGE:
            raise TooLarge(
                f"this {request['op']} has {len(frame):,} bytes; the limit is {wire.MOST_MESSAGE:,}"
            )
        self.enqueue(call := Call(self.last_id, frame, len(frame)))
        return call

    def enqueue(self, call: Call) -> None:
        self.unanswered[call.id] = call
        self.unanswered_bytes += call.size
        self.unsent.append(call)

    def ask(self, request: Reply) -> Steps[Reply]:
        """The reply, or its refusal raised."""
        call = self.submit(request)
        try:
            while call.reply is None:
                yield call
        finally:
            self.withdraw(call)
        if not call.reply["ok"] and not (
            call.resent and (request["op"], call.reply["code"]) == _DELETED_ALREADY
        ):
            raise wire.error_from(call.reply)
        return {key: value for key, value in call.reply.items() if key not in ("ok", "id")}

    def sync(self, keepers: Iterable[Keeper]) -> Steps[None]:
        """Flush these streams, all at once."""
        calls = {keeper: self.submit(keeper.request("flush")) for keeper in keepers}
        try:
            for keeper, call in calls.items():
                while call.reply is None:
                    yield call
                keeper.synced(call)
        finally:
            for call in calls.values():
                self.withdraw(call)

    def withdraw(self, call: Call) -> None:
        """Nobody waits for it any more, so it must not be sent later."""
        if self.unanswered.pop(call.id, None):
            self.unanswered_bytes -= call.size
            if call in self.unsent:
                self.unsent.remove(call)

    def receive(self, frame: bytes) -> Call | None:
        """The call that this answers, if it is still wanted."""
        answer = read_answer(frame)
        call = self.unanswered.pop(answer.id, None)
        if call is not None:
            self.unanswered_bytes -= call.size
            call.answer = answer
            if not (answer.ok and call.end):
                call.reply = wire.decode(frame)
            if call.watcher is not None:
                call.watcher(call)
        return call

    def start_over(self) -> None:
        """The connection is lost. All that the service may lack goes again, in its first order."""
        waiting = set(self.unsent)
        calls = {call.id: call for keeper in self.keepers for call in keeper.repeats()} | self.unanswered
        self.unanswered, self.unanswered_bytes = {}, 0
        self.unsent.clear()
        for _, call in sorted(calls.items()):
            call.resent |= call not in waiting
            self.enqueue(call)


def _from_numpy(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return wire.plain(value)
    raise TypeError(f"it holds a value of type {type(value).__name__}")


_DELETED_ALREADY = ("delete", "unknown_stream")
_encode = wire.encoder(_from_numpy)
read_answer = msgspec.msgpack.Decoder(Answer).decode
