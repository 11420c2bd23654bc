"""One stream's pushes, from a client: cut, batched, numbered, and kept until they are on disk."""

from collections import deque
from typing import Any

import numpy as np

from livetaps import wire
from livetaps.errors import Diverged, Refused
from livetaps.samples import ONE_NUMBER, Array, Shapes
from livetaps_client.session import Call, Reply, Session, Steps

PUSH_BYTES = 120 << 10  # of x or d in one push
WINDOW = 2 << 20  # bytes of pushes on their way
MOST_UNSYNCED = 64 << 20
BATCH = 1 << 16  # bytes of small sends that go out together
LINGER = 0.005  # seconds that they wait for more


class Writer:
    def __init__(self, session: Session, name: str, opened: Reply) -> None:
        self._session, self.name = session, name
        self.epoch: str = opened["epoch"]
        self.next: int = opened["count"]  # the index of the next sample to be pushed
        self.numbers: list[float] = []  # x, d, x, d... of single sends
        self._batch: list[tuple[bytes, bytes, int]] = []
        self._batch_bytes = 0
        self._unanswered = 0
        self._kept: deque[Call] = deque()
        self._turned_away: list[Call] = []  # sends for which the service had no room
        self._refusal: Reply | None = None  # of a send, for the next verb to raise
        self.reshape(opened["spec"])

    def reshape(self, spec: dict[str, Any]) -> None:
        self.shapes = shapes = Shapes(spec)
        self._per_push = max(1, PUSH_BYTES // (max(shapes.inputs, shapes.outputs) * shapes.dtype.itemsize))

    def request(self, op: str, **fields: Any) -> dict[str, Any]:
        return {"op": op, "stream": self.name, "epoch": self.epoch} | fields

    @property
    def batched(self) -> bool:
        return bool(self.numbers or self._batch)

    @property
    def owes(self) -> bool:
        """Whether it has sends that the service has not yet taken."""
        return bool(self.batched or self._unanswered or self._turned_away or self._refusal)

    def process(self, x: Any, d: Any) -> Steps[tuple[Any, Any]]:
        shapes, session = self.shapes, self._session
        x, d, shape = shapes.flatten(x, d)
        if self.numbers or self._batch or self._unanswered or self._turned_away or self._refusal:
            yield from self.settle()
        if session.unsynced_bytes > MOST_UNSYNCED:
            yield from self._sync()
        count, start = shapes.count(x, d), self.next
        calls: deque[Call] = deque()
        try:
            if 0 < count <= self._per_push:
                calls.append(call := self._push(x.tobytes(), d.tobytes(), count, False))
                while (reply := call.reply) is None:
                    yield
                call.reply = _TAKEN
                y, e = (
                    _writable(reply.get("y", b""), shapes.dtype),
                    _writable(reply.get("e", b""), shapes.dtype),
                )
            else:
                reply, y, e = yield from self._pipeline(x, d, count, calls)
        except BaseException:
            self.next = start  # the same samples again will be known as a repeat, whichever were taken
            for call in calls:
                session.withdraw(call)
            raise
        if not reply["ok"]:
            self.next = reply.get("count", start)
            raise self._refused(reply, y, e)
        return (y, e) if len(shape) == 1 else (y.reshape(shape)[()], e.reshape(shape)[()])

    def _pipeline(
        self, x: Array, d: Array, count: int, calls: deque[Call]
    ) -> Steps[tuple[Reply, Array, Array]]:
        """The last reply or the first refusal, and the results up to there."""
        session, dtype, reply = self._session, self.shapes.dtype, _TAKEN
        y, e = np.empty(count * self.shapes.outputs, dtype), np.empty(count * self.shapes.outputs, dtype)
        pushed = filled = 0
        while reply["ok"] and (pushed < count or calls):
            if pushed < count and (not calls or session.unanswered_bytes < WINDOW):
                if session.unsynced_bytes > MOST_UNSYNCED:
                    yield from self._sync()
                calls.append(self._push(*self._cut(x, d, pushed, count), False))
                pushed += self._per_push
                session.transmit()
            elif calls[0].reply is None:
                yield
            else:
                reply, calls.popleft().reply = calls[0].reply, _TAKEN
                size = len(reply.get("y", b"")) // dtype.itemsize
                for name, results in (("y", y), ("e", e)):
                    results[filled : filled + size] = np.frombuffer(reply.get(name, b""), dtype)
                filled += size
        while calls and calls[-1].reply is None:
            yield
        return reply, y[:filled], e[:filled]

    def send(self, x: Any, d: Any) -> Steps[None]:
        """If this raises, none of these samples were taken; if it is interrupted, all were."""
        x, d, _ = self.shapes.flatten(x, d)
        if self._refusal or self._turned_away:
            yield from self.settle()
        yield from self.make_room()
        self._batch_numbers()
        count = self.shapes.count(x, d)
        if self._batch and (x.nbytes + d.nbytes > BATCH or (not d.size) != (not self._batch[0][1])):
            self._push_batch()
        for start in range(0, count, self._per_push):
            self._batch.append(self._cut(x, d, start, count))
            self._batch_bytes += x.nbytes + d.nbytes
            if self._batch_bytes >= BATCH:
                self._push_batch()

    def takes_as_number(self, x: Any, d: Any) -> bool:
        """Whether this send can simply be added to `numbers`."""
        return (
            type(x) in ONE_NUMBER
            and type(d) in ONE_NUMBER
            and self.shapes.plain
            and len(self.numbers) < BATCH // 8
            and self._refusal is None
            and self._session.unanswered_bytes < WINDOW
        )

    def dispatch(self) -> None:
        """Turn what is batched into a push."""
        self._batch_numbers()
        self._push_batch()

    def _push_batch(self) -> None:
        if self._batch:
            x, d, counts = zip(*self._batch, strict=True)
            self._batch, self._batch_bytes = [], 0
            self._push(b"".join(x), b"".join(d), sum(counts), True)

    def make_room(self) -> Steps[None]:
        while self._session.unanswered_bytes >= WINDOW:
            yield
        if self._session.unsynced_bytes > MOST_UNSYNCED:
            yield from self._sync()

    def settle(self) -> Steps[None]:
        """Wait until all sends are answered, and raise the refusal of any."""
        if self._refusal is None:
            for call in self._turned_away:
                self._session.enqueue(call)
            self._unanswered += len(self._turned_away)
            self._turned_away = []
        self.dispatch()
        while self._unanswered:
            yield
        if self._refusal:
            error, self._refusal = wire.error_from(self._refusal), None
            if not self._turned_away and error.count is not None:
                self.next = error.count
            raise error

    def flush(self) -> Steps[None]:
        yield from self.settle()
        yield from self._sync()

    def abandon(self) -> None:
        """The stream is gone."""
        self.release(2**63)

    def release(self, synced: int) -> None:
        while self._kept and self._kept[0].end <= synced:
            self._session.release(self._kept.popleft())

    def _sync(self) -> Steps[None]:
        self.release((yield from self._session.ask(self.request("flush")))["synced"])

    def _cut(self, x: Array, d: Array, start: int, count: int) -> tuple[bytes, bytes, int]:
        if count <= self._per_push:
            return x.tobytes(), d.tobytes(), count
        stop, inputs, outputs = min(start + self._per_push, count), self.shapes.inputs, self.shapes.outputs
        return (
            x[start * inputs : stop * inputs].tobytes(),
            d[start * outputs : stop * outputs].tobytes(),
            stop - start,
        )

    def _batch_numbers(self) -> None:
        if size := len(self.numbers):  # another thread may be adding to them
            pairs = np.fromiter(self.numbers[:size], self.shapes.dtype, size)
            del self.numbers[:size]
            if self._batch and not self._batch[0][1]:
                self._push_batch()
            self._batch.append((pairs[::2].tobytes(), pairs[1::2].tobytes(), size // 2))
            self._batch_bytes += pairs.nbytes

    def _push(self, x: bytes, d: bytes, count: int, sent: bool) -> Call:
        at = self.next
        request = {
            "op": "push",
            "stream": self.name,
            "epoch": self.epoch,
            "at": at,
            "x": x or None,
            "d": d or None,
        }
        if sent:
            request["results"] = False
            self._unanswered += 1
        call = self._session.submit(request, self._sent if sent else self._processed)
        call.at, call.end = at, at + count
        self.next = call.end
        return call

    def _processed(self, call: Call) -> None:
        reply: Any = call.reply
        if reply["ok"]:
            call.watcher = self._repeated
            self._session.keep(call)
            self._kept.append(call)
            if self._kept[0].end <= reply["synced"]:
                self.release(reply["synced"])

    def _sent(self, call: Call) -> None:
        reply: Any = call.reply
        self._unanswered -= 1
        self._processed(call)
        if not reply["ok"]:
            if reply["code"] == "storage" or (self._turned_away and reply["code"] == "gap"):
                self._turned_away.append(call)
            self._refusal = self._refusal or reply

    def _repeated(self, call: Call) -> None:
        """A push that had been answered went again, in case the service had lost it."""
        reply: Any = call.reply
        call.reply = _TAKEN
        if not reply["ok"] and reply["code"] != "expired":
            self._refusal = self._refusal or reply
        elif self._kept and call.end >= self._kept[0].end:
            self._session.keep(call)

    def _refused(self, reply: Reply, y: Array, e: Array) -> Refused:
        error = wire.error_from(reply)
        if isinstance(error, Diverged):
            error.y, error.e = y.reshape(-1, *self.shapes.d_row), e.reshape(-1, *self.shapes.d_row)
        return error


def _writable(data: bytes, dtype: np.dtype[Any]) -> Array:
    return np.frombuffer(bytearray(data), dtype)


_TAKEN: Reply = {"ok": True}  # in place of a reply whose results need not stay in memory
