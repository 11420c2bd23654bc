"""One stream's pushes, from a client: numbered, and kept until they are on disk."""

import secrets
from collections import deque
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from livetaps import wire
from livetaps.errors import Diverged, Refused, Storage
from livetaps.samples import ONE_NUMBER, Array, Shape, shaped
from livetaps.timing import Clock, Times, spread
from livetaps_client.instants import times_of
from livetaps_client.kept import Kept
from livetaps_client.offers import Released, offer_and_keep, offered, released
from livetaps_client.pieces import PUSH_BYTES, Batch, Cutter, Piece
from livetaps_client.session import OVERHEAD, WINDOW, Call, Reply, Session, Steps

MOST_KEPT = 64 << 20
LINGER = 0.005  # seconds that small sends wait for more
_MOST_NUMBERS = 8192


class _Push(msgspec.Struct, tag_field="op", tag="push", omit_defaults=True, gc=False):
    """`wire.Push` as a writer sends it."""

    id: int
    stream: str
    epoch: str
    at: int
    x: Any = None
    d: Any = None
    results: bool = True
    writer: int = 0
    follows: bool = False
    t: Any = None
    sure: bool = False


class Writer:
    def __init__(self, session: Session, name: str, opened: Reply) -> None:
        self._session, self.name = session, name
        self.epoch: str = opened["epoch"]
        self._token = 1 + secrets.randbits(31)  # tells its pushes from another writer's
        self.listed = False  # whether its client knows that it may have a batch to dispatch
        self.numbers: list[float] = []  # x, d, x, d... of single sends
        self._batch = Batch()
        self._clock = Clock()  # once the service has taken a time, the next ones are judged here
        self._sends: dict[int, Call] = {}  # those on their way
        self._turned_away: list[Call] = []  # sends for which the service had no room
        self._refused: Call | None = None  # the first such send, for the next verb to raise
        self.kept = session.keepers.get(name) or Kept(session, name)
        self.kept.epoch, self.kept.on_refusal = self.epoch, self._note_refusal
        self.resume(opened)

    def resume(self, opened: Reply) -> None:
        """Go on from the stream as the service has just described it."""
        self.next: int = opened["count"]  # the index of the next sample to be pushed
        self._resumed_at = self.next
        self._cutter = Cutter(opened["spec"])
        self.shapes = self._cutter.shapes
        self.joined = bool(opened.get("settings", {}).get("join"))
        self.kept.offers &= self.joined

    @property
    def feeds(self) -> bool:
        """Whether the stream's samples come from here, so that `next` is its count."""
        return self.next > self._resumed_at and not self.joined

    @property
    def owes(self) -> bool:
        """Whether it has sends that the service has not taken, or a refusal to raise."""
        return bool(
            self.numbers
            or self._batch.samples
            or self._sends
            or self._turned_away
            or self.kept.behind
            or self._refused
        )

    @property
    def _held_up(self) -> bool:
        """Whether there are pushes that must go again before any new one."""
        return self.kept.behind or bool(self._turned_away)

    # Pushes whose results are wanted

    def offer(
        self,
        t: Any,
        x: Any,
        d: Any,
        input: str | int | None = None,
        others: Iterable[Kept] = (),
        **fields: Any,
    ) -> Steps[Released]:
        """`others` are for the streams in `also`."""
        yield from self.settle()
        if not self.joined:  # another program may have set it since
            self.resume((yield from self._session.ask(self.kept.request("get"))))
        if not self.joined:
            raise Refused("offer is for a stream with join in its settings, such as {'join': {'wait': 1.0}}")
        fields |= offered(self.shapes, self._cutter.rate, t, x, d, input is not None)
        request = self.kept.request("push", input=input, **fields)
        yield from self._make_room()
        keepers = [self.kept, *(kept for kept in others if kept.name != self.name)]
        return released(self.shapes, (yield from offer_and_keep(self._session, request, keepers)))

    def process(self, x: Any, d: Any, t: Any = None, sure: bool = False) -> Steps[tuple[Any, Any]]:
        if self.joined:
            return (yield from self.offer(t, x, d, sure=sure))[1:3]
        yield from self.settle()
        x, d, shape = self.shapes.flatten(x, d)
        session, shapes, start = self._session, self.shapes, self.next
        y, e = (np.empty(shapes.count(x, d) * shapes.outputs, shapes.dtype) for _ in "ye")
        sure, times = sure or self._clock.last is not None, self._admit(t, shapes.count(x, d), sure)
        calls: deque[Call] = deque()
        filled = 0

        def collect() -> Steps[None]:
            nonlocal filled
            while (answer := calls[0].answer) is None:
                yield calls[0]
            size = len(answer.y or b"") // y.itemsize
            for results, data in ((y, answer.y), (e, answer.e)):
                results[filled : filled + size] = np.frombuffer(data or b"", y.dtype)
            filled += size
            if not answer.ok:
                raise self._refusal(calls[0], y[:filled], e[:filled])
            calls.popleft()

        try:
            for piece in self._cutter.pieces(x, d, times):
                while calls and (calls[0].answer or session.unanswered_bytes >= WINDOW):
                    yield from collect()
                yield from self._make_room()
                calls.append(self._push(*piece, True, self._token, bool(calls), sure or self.next > start))
                calls[-1].watcher = self._processed
                session.enqueue(calls[-1])
                session.transmit()
            while calls:
                yield from collect()
        except BaseException as error:
            final = isinstance(error, Refused) and not isinstance(error, Storage)
            self.take_back(calls, self.next if final else start)
            self._clock = Clock()
            raise
        return shaped(y, e, shape)

    def process_soon(self, x: Any, d: Any) -> Steps[tuple[Any, Any]]:
        """`process`, by the short cut if it can."""
        if not self.joined:
            flat_x, flat_d, shape = self.shapes.flatten(x, d)
            if call := self.push_at_once(flat_x, flat_d):
                call.watcher = self._processed
                self._session.enqueue(call)
                try:
                    while call.answer is None:
                        yield call
                except BaseException:
                    self.take_back([call], call.at)
                    raise
                return self.results(call, shape)
        return (yield from self.process(x, d))

    def push_at_once(self, x: Array, d: Array) -> Call | None:
        """A short cut past `process`, for samples that fit in one push and need wait for nothing."""
        shapes = self.shapes
        count = len(x) if shapes.plain else shapes.count(x, d)
        if 0 < count <= self._cutter.per_push and self._session.kept_bytes < MOST_KEPT and not self.owes:
            return self._push(x.tobytes(), d.tobytes(), count, None)
        return None

    def results(self, call: Call, shape: Shape) -> tuple[Any, Any]:
        """Of a call from `push_at_once`, when it has its answer."""
        answer: Any = call.answer
        dtype = self.shapes.dtype
        y, e = _frombuffer(answer.y or b"", dtype), _frombuffer(answer.e or b"", dtype)
        if not answer.ok:
            raise self._refusal(call, y, e)
        if call.watcher is None:  # or else that has kept it
            self.kept.add(call, answer.synced)
        return shaped(y, e, shape)

    def _processed(self, call: Call) -> None:
        """It is kept from now, since the connection may be lost before its results are collected."""
        if call.answer and call.answer.ok:
            self.kept.add(replace(call), call.answer.synced)

    def take_back(self, calls: Iterable[Call], start: int) -> None:
        """Whichever of them were taken, the same samples from `start` will be known as a repeat."""
        self.next = start
        for call in calls:
            self._session.withdraw(call)

    # Sends

    def takes_as_number(self, x: Any, d: Any) -> bool:
        """Whether this send can simply be added to `numbers`."""
        return (
            type(x) in ONE_NUMBER
            and type(d) in ONE_NUMBER
            and self.shapes.plain
            and len(self.numbers) < _MOST_NUMBERS
            and self._refused is None
            and (self.listed or self._has_room())
        )

    def batches(self, x: Any, d: Any) -> bool:
        """A short cut past `send`. Whether it took the samples, which it does if they just join the batch."""
        if self.joined or type(x) is not np.ndarray or x.nbytes > PUSH_BYTES // 2:
            return False
        shapes, batch = self.shapes, self._batch
        x, d, _ = shapes.flatten(x, d)
        count = len(x) if shapes.plain else shapes.count(x, d)
        if self.numbers or self._refused or self._turned_away or self.kept.behind or not self._has_room():
            return False
        if not count or not batch.fits(count, self._cutter.per_push, len(d) > 0, False):
            return False
        batch.add(x.tobytes(), d.tobytes(), count)
        return True

    def send(self, x: Any, d: Any, t: Any = None, sure: bool = False) -> Steps[None]:
        if self.joined:
            yield from self.offer(t, x, d, sure=sure)
            return
        if t is not None and self._clock.last is None:  # refused later, it would take other sends with it
            yield from self.process(x, d, t, sure)
            return
        x, d, _ = self.shapes.flatten(x, d)
        for piece in self._cutter.pieces(x, d, self._admit(t, self.shapes.count(x, d), sure)):
            if self._refused or self._held_up:
                yield from self.settle()
            yield from self._make_room()
            self._batch_numbers()
            self._add_to_batch(piece)

    def dispatch(self) -> None:
        """Turn what is batched into a push."""
        self._batch_numbers()
        self._push_batch()

    def drain(self) -> Steps[None]:
        """Wait until all sends are answered."""
        if self.kept.behind:
            yield from self._catch_up()
        if self._turned_away and not self._refused:
            for call in self._turned_away:
                call.answer = call.reply = None
                self._sends[call.id] = call
                self._session.enqueue(call)
            self._turned_away = []
        self.dispatch()
        while self._sends:
            yield next(reversed(self._sends.values()))

    def settle(self) -> Steps[None]:
        """The same, and raise the refusal of any. Unless the disk was full, later sends are dropped."""
        yield from self.drain()
        if call := self._refused:
            self._refused = None
            if self._held_up:
                raise wire.error_from(call.reply or {})
            self.numbers.clear()
            self._batch.take()
            raise self._refusal(call)

    def _batch_numbers(self) -> None:
        if size := len(self.numbers):  # another thread may be adding to them
            pairs = np.fromiter(self.numbers[:size], self.shapes.dtype, size)
            del self.numbers[:size]
            self._add_to_batch(Piece(pairs[::2].tobytes(), pairs[1::2].tobytes(), size // 2, None))

    def _add_to_batch(self, piece: Piece) -> None:
        x, d, samples, t = piece
        large = self._cutter.is_large(samples)
        if large or not self._batch.fits(samples, self._cutter.per_push, bool(d), t is not None):
            self._push_batch()
        if large:
            self._push_send(*piece)
        else:
            times = b"" if t is None else spread(t, samples, self._cutter.rate).tobytes()
            self._batch.add(bytes(x), bytes(d), samples, times)

    def _push_batch(self) -> None:
        if self._batch.samples:
            self._push_send(*self._batch.take())

    def _push_send(self, x: Any, d: Any, samples: int, t: Any) -> None:
        held_up = self._held_up
        call = self._push(x, d, samples, t, False, self._token, held_up or bool(self._sends), True)
        call.watcher = self._sent
        if held_up:  # it must not overtake them
            self._turned_away.append(call)
        elif not self._refused:
            self._sends[call.id] = call
            self._session.enqueue(call)

    def _sent(self, call: Call) -> None:
        del self._sends[call.id]
        code = call.reply and call.reply["code"]
        if not code or (call.resent and code == "expired"):
            self.kept.add(call, call.answer.synced if call.answer else 0)
            return
        if self._held_up or (code == "storage" and not self._refused):
            self._turned_away.append(call)
            self._turned_away.sort(key=lambda call: call.id)
        self._note_refusal(call)

    def _note_refusal(self, call: Call) -> None:
        self._refused = self._refused or call

    def _catch_up(self) -> Steps[None]:
        """Once the refusal has been raised, what is kept goes again."""
        yield from self._await_repeats()
        if not self._refused:
            self.kept.behind = False
            for call in self.kept.repeats():
                self._session.enqueue(call)
            yield from self._await_repeats()

    def _await_repeats(self) -> Steps[None]:
        for kept in tuple(self.kept.calls):
            while call := self._session.unanswered.get(kept.id):
                yield call

    # Both kinds of push

    def _has_room(self) -> bool:
        return self._session.unanswered_bytes < WINDOW and self._session.kept_bytes < MOST_KEPT

    def _make_room(self) -> Steps[None]:
        while self._session.unanswered_bytes >= WINDOW:
            yield None
        if self._session.kept_bytes >= MOST_KEPT:
            yield from self._session.sync(self._session.keepers.values())
            if self._session.kept_bytes >= MOST_KEPT and self._refused:
                yield from self.settle()

    def _admit(self, t: Any, count: int, sure: bool = False) -> Times | None:
        if t is None:
            return None
        times = times_of(t, count, self._cutter.rate)
        if count and self._clock.admit(times, count, self._cutter.rate, sure):
            self.dispatch()  # the service tells of a jump that comes between pushes
        return times

    def _push(
        self,
        x: Any,
        d: Any,
        count: int,
        t: Any,
        results: bool = True,
        writer: int = 0,
        follows: bool = False,
        sure: bool = False,
    ) -> Call:
        """One that `follows` an unanswered push must not be taken after another writer's instead."""
        session, at = self._session, self.next
        session.last_id = id = session.last_id + 1
        push = _Push(id, self.name, self.epoch, at, x or None, d or None, results, writer, follows)
        if t is not None:
            push.t, push.sure = t, sure
        frame = _encode(push)
        self.next = end = at + count
        return Call(
            id, frame, count * self._cutter.sample_bytes + OVERHEAD, self.kept.slot, self.name, None, at, end
        )

    def _refusal(self, call: Call, y: Array | None = None, e: Array | None = None) -> Refused:
        """The error to raise. The next samples will follow on from those that the service has."""
        if self.kept.behind and self._refused:  # this push only found the gap that that one left
            self.next, cause, self._refused = call.at, self._refused, None
            return wire.error_from(cause.reply or {})
        error = wire.error_from(call.reply or {})
        if call.end:
            self.next = call.at if error.count is None else error.count
        if isinstance(error, Diverged) and y is not None and e is not None:
            error.y, error.e = y.reshape(-1, *self.shapes.y_row), e.reshape(-1, *self.shapes.y_row)
        return error


_encode, _frombuffer = wire.encode, np.frombuffer
