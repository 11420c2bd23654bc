"""The order in which requests are served: at once if they are quick, and one at a time within a stream."""

import logging
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import partial
from time import monotonic
from typing import Any, TypeVar

from livetaps import wire
from livetaps.errors import Failed, Refused
from livetaps.samples import Array
from livetaps.server.joining import Joining
from livetaps.server.publisher import Publisher
from livetaps.server.replies import Sender
from livetaps.server.share import Share
from livetaps.server.stream import Outcome, Stream
from livetaps.server.tally import Tally
from livetaps.server.tasks import Tasks, finished
from livetaps.store import Store

log = logging.getLogger("livetaps.server")

_OVERHEAD = 400  # bytes that a waiting request takes beyond its frame
_SMALL = 1 << 18  # a larger push goes through its lane, so that its bytes are counted until it has run
_COPIED = 1 << 14  # bytes of results, below which a copy is cheaper than a view
_REPLIED_TOGETHER = 32  # streams. Close together, replies wake ZeroMQ's thread only once
_LISTING = "/"  # the lane for `list`, which is no stream's name

Reply = dict[str, Any]
Waiting = tuple[Sender | None, wire.Request, int, float]  # with its size and arrival. No sender: the feed
Result = TypeVar("Result")


def _as_bytes(array: Array) -> Any:
    return array.ravel().view("u1").data


class _Job(wire.ForStream, kw_only=True):
    """The service's own work, which takes its turn in a stream's lane."""

    work: Callable[[], Awaitable[Any]]
    done: Future[Any]


class Service:
    def __init__(
        self,
        streams: dict[str, Stream],
        tasks: Tasks,
        publisher: Publisher,
        send: Callable[[Sender, bytes], None],
        store: Store,
        sync_always: bool,
        share: Share,
    ) -> None:
        self.streams, self._tasks, self._publisher, self._send = streams, tasks, publisher, send
        self._store, self.sync_always = store, sync_always
        self.operate: Callable[[wire.Request, Sender | None], Any]
        self.find: Callable[[wire.ForStream], Awaitable[Stream]]
        self.share = share
        self.joining = Joining(self, tasks, publisher)
        self.tally: Tally | None = None  # nothing is counted without one
        self._gathering_since = 0.0
        self._gathering: list[Stream] = []
        self._work = 0  # multiply-adds in what is gathered
        self.lanes: dict[str, deque[Waiting]] = {}  # for each busy stream, the requests that wait for it
        self.waiting_bytes = [0, 0]  # in the lanes: from the requests socket, and from the feed

    def handle(self, sender: Sender | None, request: Any, size: int) -> bool:
        """False once the turn holds enough work, and the other sockets should be looked at."""
        if type(request) is wire.Push:
            if request.also:
                self.joining.spread(sender, request, size)
                return True
            stream = self.streams.get(request.stream)
            if stream is not None and request.stream not in self.lanes and size < _SMALL:
                if self.tally and not self._gathering:
                    self._gathering_since = monotonic()
                if stream.join is not None:
                    if self.joining.take(stream, sender, request):
                        return True
                elif work := stream.try_gather(sender, request):
                    if len(stream.gathered) == 1:
                        self._gathering.append(stream)
                    self._work += work
                    return self._work < wire.LIGHT_WORK // 2  # so that another like it would still be light
        arrived = monotonic()
        name = _LISTING if type(request) is wire.List else getattr(request, "stream", None)
        if type(request) is not wire.Push or name not in self.lanes:  # which would wait there anyway
            self.end_turn()
        if name is None:
            self._tasks.start(self._answer(sender, request, arrived))
            return False
        if request.id:
            request.id = request.id.copy()  # or it would keep its whole frame, which may be a bundle
        busy = name in self.lanes
        self.lanes.setdefault(name, deque()).append((sender, request, size + _OVERHEAD, arrived))
        self.waiting_bytes[sender is None] += size + _OVERHEAD
        if not busy:
            self._tasks.start(self._work_through(name))
        return busy

    def end_turn(self) -> int:
        """Run what was gathered. Gives the number of streams."""
        gathering, self._gathering, self._work = self._gathering, [], 0
        since, outcomes = self._gathering_since, []
        for stream in gathering:
            if stream.next - stream.count > stream.light or stream.journal.due or self.sync_always:
                self.lanes[stream.name] = deque()
                self._tasks.start(self._work_through(stream.name, len(stream.gathered), since))
            else:
                outcomes.append((stream, stream.run()))
                if len(outcomes) == _REPLIED_TOGETHER:
                    self._conclude_all(outcomes, since)
        self._conclude_all(outcomes, since)
        if self.joining.pending:
            self.joining.end_turn()
        return len(gathering)

    def _conclude_all(self, outcomes: list[tuple[Stream, Outcome | Exception]], since: float) -> None:
        if self.tally and outcomes:
            self.tally.served("push", since, sum([len(stream.gathered) for stream, _ in outcomes]))
        for stream, outcome in outcomes:
            self._conclude(stream, outcome)
            if stream.journal.due and not isinstance(outcome, Exception):
                self._tasks.call_soon(partial(self.snapshot_soon, stream.name))
        outcomes.clear()

    def snapshot_soon(self, name: str) -> None:
        """If it is still due in its turn. Between two pushes, it holds up neither."""

        async def snapshot() -> None:
            stream = self.streams.get(name)
            if stream and stream.journal.due:
                await self.apart(stream, stream.snapshot)

        self.in_lane(name, snapshot)  # after a failure the next push tries again, and is told

    def attend(self, stream: Stream) -> None:
        """Have a joined stream run what it has put by. A lane that is busy will do so anyway."""
        if stream.name not in self.lanes:
            self.lanes[stream.name] = deque()
            self._tasks.start(self._work_through(stream.name))

    def in_lane(
        self, name: str, work: Callable[[], Awaitable[Result]], size: int = 0, sender: Sender | None = None
    ) -> Future[Result]:
        """The job may stand for a request of that size, from that sender."""
        done: Future[Result] = Future()
        self.handle(sender, _Job(stream=name, work=work, done=done), size)
        return done

    async def run(self, stream: Stream) -> Outcome | Exception:
        """Run what one stream has gathered, from the task that has its lane."""
        if stream.next - stream.count > stream.light or stream.journal.due:
            outcome = await self.apart(stream, stream.run)
        else:
            outcome = stream.run()
        unsynced = None
        if self.sync_always and not isinstance(outcome, Exception):
            try:
                stream.ready = False  # nothing is published ahead of the disk either
                await finished(self._store.synced(stream.journal))
            except Exception as error:
                unsynced = error
            stream.ready = True
        self._conclude(stream, outcome, unsynced)
        self._publisher.publish_state(stream)  # now, since it may be busy whenever the loop looks
        return unsynced or outcome

    async def on_disk(self, stream: Stream, mark: bool = False) -> None:
        """Wait until all that the stream has taken would survive a power cut."""
        journal = stream.journal
        if journal.chapters[-1].failed:
            await self.apart(stream, stream.snapshot)
        last = journal.chapters[-1]
        if last.durable != last.end or (mark and last.marked < last.end[0]):
            await finished(self._store.synced(journal, mark))

    async def apart(self, stream: Stream, work: Callable[..., Any], *arguments: Any) -> Any:
        """Do work with the stream's filter in a thread."""
        stream.filter_stats()
        stream.ready = False
        try:
            return await self._tasks.in_thread(work, *arguments)
        finally:
            stream.ready = True

    async def _work_through(self, name: str, gathered: int = 0, since: float = 0.0) -> None:
        """The stream may start with so many pushes that were gathered outside its lane, since that time."""
        lane = self.lanes[name]
        while True:
            stream, taken = self.streams.get(name), []
            while (
                stream
                and lane
                and type(push := lane[0][1]) is wire.Push
                and (
                    self.joining.take(stream, lane[0][0], push)
                    if stream.join
                    else stream.try_gather(lane[0][0], push)
                )
            ):
                taken.append(lane.popleft())
            if stream and stream.join:
                await self.joining.catch_up(stream)
            apart = stream is not None and stream.next - stream.count > stream.light
            if stream and stream.gathered:
                await self.run(stream)
                if self.tally:
                    self.tally.served("push", since, gathered)
                    for *_, arrived in taken:
                        self.tally.served("push", arrived)
                gathered = 0
            elif lane and not taken:
                taken.append(lane.popleft())
                sender, request, _, arrived = taken[0]
                await self._answer(sender, request, arrived)
            for sender, _, size, _ in taken:
                self.waiting_bytes[sender is None] -= size
            if not lane:
                del self.lanes[name]
                return
            if not apart:  # or else the loop has had its turns, and the core should not idle
                await self._tasks.pause()

    async def _answer(self, sender: Sender | None, request: wire.Request, arrived: float) -> None:
        if isinstance(request, _Job):
            try:
                request.done.set_result(await request.work())
            except Exception as error:
                request.done.set_exception(error)
            return
        try:
            reply = await self.operate(request, sender)
        except Exception as error:
            self.refuse(sender, request, error)
        else:
            if reply is not None:
                self.reply(sender, request, {"ok": True} | reply)
        if self.tally:
            self.tally.served(type(request).__name__.lower(), arrived)

    def reply(self, sender: Sender | None, request: wire.Request, reply: Reply) -> None:
        if sender is not None:
            if request.id:
                reply["id"] = request.id
            self._send(sender, wire.encode(reply))

    def as_refusal(self, error: Exception) -> Refused:
        if not isinstance(error, Refused):
            log.error("A request failed unexpectedly.", exc_info=error)
            error = Failed(
                f"the service failed on this request ({type(error).__name__}); its log has the details"
            )
        if self.tally:
            self.tally.refusals[error.code] += 1
        return error

    def refuse(self, sender: Sender | None, request: wire.Request, error: Exception) -> None:
        error = self.as_refusal(error)
        self.reply(sender, request, wire.refusal(error))
        if sender is None:
            name = getattr(request, "stream", None)
            stream = self.streams.get(name or "")
            self._publisher.refused(name, stream.count if stream else 0, str(error))

    def _conclude(
        self, stream: Stream, outcome: Outcome | Exception, unsynced: Exception | None = None
    ) -> None:
        gathered, stream.gathered, start = stream.gathered, (), stream.count
        stream.known_stats = None
        if isinstance(outcome, Exception):
            stream.next = start
            for sender, push, *_ in gathered:
                self.refuse(sender, push, outcome)
            return
        y, e, diverged = outcome
        stream.count = stream.next = stream.next if diverged is None else stream.filter.count
        if self.tally:
            self.tally.samples += stream.count - start
        forms, synced, at = stream.forms, stream.journal.synced, start
        y_bytes, e_bytes = (y.tobytes(), e.tobytes()) if e.nbytes < _COPIED else map(_as_bytes, (y, e))
        for sender, push, _, _, count, form in gathered:
            if diverged is not None:
                diverged.details |= {"at": at, "y": y_bytes, "e": e_bytes}
                self.refuse(sender, push, diverged)
            elif unsynced is not None:
                self.refuse(sender, push, unsynced)
            elif sender is not None:
                end = at + count
                reply: Reply = {"ok": True, "at": at, "count": end, "synced": synced if synced < end else end}
                if push.results:
                    low, high = (at - start) * forms.y_bytes, (end - start) * forms.y_bytes
                    forms.add_results(reply, push, form, y_bytes[low:high], e_bytes[low:high])
                if push.id:
                    reply["id"] = push.id
                self._send(sender, wire.encode(reply))
            at += count
        if stream.unheard:
            self._publisher.heard(stream)
        if self._publisher.prefixes:
            self._publisher.results(stream, start, gathered, y, e)
        if stream.events:
            self._publisher.tell(stream)
