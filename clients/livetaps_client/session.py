"""A client's requests and what has become of them. It does no I/O, so both kinds of client share it."""

import time
from collections import deque
from collections.abc import Callable, Container, Generator, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
import numpy as np

from livetaps import wire
from livetaps.errors import Refused, TooLarge
from livetaps.sharding.placement import SLOTS, slot_for

if TYPE_CHECKING:
    from livetaps_client.kept import Kept

Result = TypeVar("Result")
Reply = dict[str, Any]

FRONT = SLOTS  # stands for the slot of a call that concerns no one shard
IDLE = 1.0  # seconds after which a shard is asked to sync what a stream was last sent
MINDING = 0.25  # seconds between looks at the shards, while they may yet lose something
OVERHEAD = 400  # bytes that a push takes beyond its samples
WINDOW = 2 << 20  # bytes of pushes on their way
_MOST_TRIES = 8


class Astray(Exception):
    """A reply shows that its stream has a new owner, which may lack what the old one took."""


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
    slot: int = FRONT
    stream: str = ""  # if the reply's `count` is that stream's
    watcher: "Watcher | None" = None  # told when the answer is in place
    at: int = 0  # the samples of a push
    end: int = 0
    answer: Answer | None = None
    reply: Reply | None = None  # all of it, unless this is a push that was taken
    sent: int = 0  # times
    resent: bool = False
    again: bytes | None = None  # the frame to be resent, if that differs


Watcher = Callable[[Call], None]
Steps = Generator[Call | None, None, Result]
"""A verb under way. It yields the call whose answer it needs, or None for room; its client waits."""


class Session:
    def __init__(self, transmit: Callable[[], None]) -> None:
        self.transmit = transmit  # sends what is `unsent`, so far as that needs no waiting
        self.last_id = 0
        self.unsent: deque[Call] = deque()
        self.unanswered: dict[int, Call] = {}
        self.unanswered_bytes = 0
        self.keepers: dict[str, Kept] = {}
        self.kept_bytes = 0
        self.shards: list[str | None] = []  # as the front last told of them. A single server has none
        self.told = False  # whether it has, on this connection. Other answers can overtake that one
        self.direct: set[int] = set()  # the slots whose calls go straight to their shard
        self._looked = 0.0, 0  # when `sync_idle` last did, and the last id then
        self._syncing: set[Kept] = set()

    def submit(self, request: Reply) -> Call:
        self.last_id += 1
        frame = framed(request, self.last_id)
        call, op = Call(self.last_id, frame, len(frame)), request["op"]
        if "stream" in request and op != "clone" and {*(request.get("also") or ())} <= {request["stream"]}:
            call.slot, call.stream = slot_for(request["stream"]), "" if op == "repair" else request["stream"]
        self.enqueue(call)
        return call

    def enqueue(self, call: Call) -> None:
        self.unanswered[call.id] = call
        self.unanswered_bytes += call.size
        self.unsent.append(call)

    def ask(self, request: Reply, if_resent: Reply | None = None) -> Steps[Reply]:
        """The reply, or its refusal raised. `if_resent` has keys that make it safe to repeat."""
        call = self.submit(request)
        try:
            if if_resent:
                call.again = framed(request | if_resent, call.id)
            while call.reply is None:
                yield call
        finally:
            self.withdraw(call)
        if not call.reply["ok"]:
            if call.resent and if_resent and call.reply["code"] in ("conflict", "gap"):
                return (yield from self.ask(request))  # it had not been done, and the stream has moved on
            if not (call.resent and (request["op"], call.reply["code"]) == _DELETED_ALREADY):
                raise wire.error_from(call.reply)
        return {key: value for key, value in call.reply.items() if key not in ("ok", "id")}

    def ask_all(self, requests: Iterable[Reply], watchers: Iterable[Watcher]) -> Steps[list[Call]]:
        """All at once. Gives their calls, each with its reply."""
        calls = []
        try:
            for request, watcher in zip(requests, watchers, strict=True):
                calls.append(call := self.submit(request))
                call.watcher = watcher
            for call in calls:
                while call.reply is None:
                    yield call
        finally:
            for call in calls:
                self.withdraw(call)
        return calls

    def sync(self, keepers: Iterable["Kept"]) -> Steps[None]:
        """Flush these streams."""
        keepers = list(keepers)
        yield from self.ask_all([k.request("flush") for k in keepers], [k.flushed for k in keepers])

    @property
    def may_have_shards(self) -> bool:
        return bool(self.shards) or not self.told

    @property
    def minding(self) -> bool:
        """Whether it keeps pushes that a shard could lose while the service goes on."""
        return bool(self.keepers) and self.may_have_shards

    def sync_idle(self) -> None:
        """In the background, flush the streams that have gone quiet, since no later push will show a loss."""
        (then, last_id), now = self._looked, time.monotonic()
        if now > then + IDLE:
            for kept in self.keepers.values():
                if kept.calls[-1].id <= last_id and kept not in self._syncing:
                    self._syncing.add(kept)
                    self.submit(kept.request("flush")).watcher = partial(self._synced_idle, kept)
            self._looked = now, self.last_id

    def _synced_idle(self, kept: "Kept", flush: Call) -> None:
        self._syncing.discard(kept)
        kept.flushed(flush, quietly=True)

    def withdraw(self, call: Call) -> None:
        """Nobody waits for it any more, so it must not be sent later."""
        if self.unanswered.pop(call.id, None):
            self.unanswered_bytes -= call.size
            if call in self.unsent:
                self.unsent.remove(call)

    def receive(self, answer: Answer, frame: bytes) -> Call | None:
        """The call that this answers, if it is still wanted. With `Astray`, it stays unanswered."""
        call = self.unanswered.get(answer.id)
        if call is not None:
            if not (answer.ok and call.end):
                reply = wire.decode(frame)
                if self._is_astray(call, reply):
                    raise Astray
                call.reply = reply
            del self.unanswered[answer.id]
            self.unanswered_bytes -= call.size
            call.answer = answer
            if call.watcher is not None:
                call.watcher(call)
        return call

    def _is_astray(self, call: Call, reply: Reply) -> bool:
        """By way of the front, a count that is too low may be all that tells of a new owner."""
        code, count, kept = reply.get("code"), reply.get("count"), self.keepers.get(call.stream)
        if code in (None, "gap") and self.may_have_shards and kept and count is not None:
            astray = kept.go_on_from(count)
        else:
            astray = code == "interrupted" or (code == "moved" and bool(self.shards))
        return code == "unavailable" or (astray and call.sent < _MOST_TRIES)  # the timeout ends the first

    def start_over(self, slots: Container[int] = range(FRONT + 1)) -> None:
        """Their connection is lost. All that the service may lack goes again, in its first order."""
        calls = {c.id: c for kept in self.keepers.values() if kept.slot in slots for c in kept.repeats()}
        calls |= {id: call for id, call in self.unanswered.items() if call.slot in slots}
        others = [call for call in self.unsent if call.slot not in slots]
        self.unanswered |= calls
        self.unanswered_bytes = sum(call.size for call in self.unanswered.values())
        self.unsent.clear()
        self.unsent += others
        for _, call in sorted(calls.items()):
            if call.sent:
                call.resent, call.frame = True, call.again or call.frame
            self.unsent.append(call)


def framed(request: Reply, id: int) -> bytes:
    try:
        frame = _encode(request | {"id": id})
    except (TypeError, OverflowError, UnicodeError, RecursionError) as error:
        raise Refused(f"cannot send this {request['op']}: {error}") from None
    if len(frame) > wire.MOST_MESSAGE:
        raise TooLarge(f"this {request['op']} has {len(frame):,} bytes; the limit is {wire.MOST_MESSAGE:,}")
    return frame


def _from_numpy(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return wire.plain(value)
    raise TypeError(f"it holds a value of type {type(value).__name__}")


_DELETED_ALREADY = ("delete", "unknown_stream")
_encode = wire.encoder(_from_numpy)
read_answer = msgspec.msgpack.Decoder(Answer).decode
