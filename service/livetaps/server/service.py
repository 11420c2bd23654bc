"""The order in which requests are served: at once if they are quick, and one at a time within a stream."""

import logging
import math
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from livetaps import wire
from livetaps.errors import Failed, Refused
from livetaps.server.publisher import Publisher
from livetaps.server.replies import Sender
from livetaps.server.stream import Outcome, Stream
from livetaps.server.tasks import Tasks, finished
from livetaps.store import Store

log = logging.getLogger("livetaps.server")

_OVERHEAD = 400  # bytes that a waiting request takes beyond its frame

Reply = dict[str, Any]
Waiting = tuple[Sender | None, wire.Request, int]  # no sender means the feed
Result = TypeVar("Result")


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
    ) -> None:
        self.streams, self._tasks, self._publisher, self._send = streams, tasks, publisher, send
        self._store, self.sync_always = store, sync_always
        self.operate: Callable[[wire.Request, Sender | None], Any]
        self._gathering: dict[Stream, None] = {}
        self._lanes: dict[
            str, deque[Waiting]
        ] = {}  # for each stream with a request under way, those behind it
        self.waiting_bytes = 0

    def handle(self, sender: Sender | None, request: Any, size: int) -> None:
        if type(request) is wire.Push and request.stream not in self._lanes:
            stream = self.streams.get(request.stream)
            if stream is not None and self._gather(stream, sender, request):
                self._gathering[stream] = None
                return
        self.end_turn()
        name = getattr(request, "stream", None)
        if name is None:
            self._tasks.start(self._answer(sender, request))
            return
        idle = name not in self._lanes
        self._lanes.setdefault(name, deque()).append((sender, request, size + _OVERHEAD))
        self.waiting_bytes += size + _OVERHEAD
        if idle:
            self._tasks.start(self._work_through(name))

    def end_turn(self) -> None:
        """Run what was gathered."""
        gathering, self._gathering = self._gathering, {}
        for stream in gathering:
            if stream.next - stream.count > stream.light or stream.journal.due or self.sync_always:
                self._lanes[stream.name] = deque()
                self._tasks.start(self._work_through(stream.name))
            else:
                self._conclude(stream, self._attempt(stream))

    def in_lane(self, name: str, work: Callable[[], Awaitable[Result]]) -> Future[Result]:
        done: Future[Result] = Future()
        self.handle(None, _Job(stream=name, work=work, done=done), 0)
        return done

    def busy(self, name: str) -> bool:
        return name in self._lanes

    async def run(self, stream: Stream) -> None:
        """Run what one stream has gathered, from the task that has its lane."""
        if stream.next - stream.count > stream.light or stream.journal.due:
            outcome = await self.apart(stream, self._attempt, stream)
        else:
            outcome = self._attempt(stream)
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

    async def on_disk(self, stream: Stream, mark: bool = False) -> None:
        """Wait until all that the stream has taken would survive a power cut."""
        journal = stream.journal
        if journal.chapters[-1].failed:
            await self.apart(stream, stream.snapshot)
        last = journal.chapters[-1]
        if mark and last.marked < last.end[0]:
            journal.marked_at = -math.inf
        elif last.durable == last.end:
            return
        await finished(self._store.synced(journal))

    async def apart(self, stream: Stream, work: Callable[..., Any], *arguments: Any) -> Any:
        """Do work with the stream's filter in a thread."""
        stream.stats()
        stream.ready = False
        try:
            return await self._tasks.in_thread(work, *arguments)
        finally:
            stream.ready = True

    @staticmethod
    def _gather(stream: Stream, sender: Sender | None, push: wire.Push) -> bool:
        try:
            return stream.gather(sender, push)
        except Refused:  # it will be refused again in its turn
            return False

    async def _work_through(self, name: str) -> None:
        lane = self._lanes[name]
        while True:
            stream = self.streams.get(name)
            while (
                stream
                and lane
                and type(push := lane[0][1]) is wire.Push
                and self._gather(stream, lane[0][0], push)
            ):
                self.waiting_bytes -= lane.popleft()[2]
            if stream and stream.gathered:
                await self.run(stream)
            elif lane:
                sender, request, size = lane.popleft()
                await self._answer(sender, request)
                self.waiting_bytes -= size
            if not lane:
                del self._lanes[name]
                return
            await self._tasks.pause()

    async def _answer(self, sender: Sender | None, request: wire.Request) -> None:
        if isinstance(request, _Job):
            try:
                request.done.set_result(await request.work())
            except Exception as error:
                request.done.set_exception(error)
            return
        try:
            reply = await self.operate(request, sender)
        except Exception as error:
            self._refuse(sender, request, error)
        else:
            if reply is not None:
                self._reply(sender, request, {"ok": True} | reply)

    def _reply(self, sender: Sender | None, request: wire.Request, reply: Reply) -> None:
        if sender is not None:
            if request.id:
                reply["id"] = request.id
            self._send(sender, wire.encode(reply))

    def _refuse(self, sender: Sender | None, request: wire.Request, error: Exception) -> None:
        if not isinstance(error, Refused):
            log.error("A request failed unexpectedly.", exc_info=error)
            error = Failed(
                f"the service failed on this request ({type(error).__name__}); its log has the details"
            )
        self._reply(sender, request, wire.refusal(error))
        if sender is None:
            name = getattr(request, "stream", None)
            stream = self.streams.get(name or "")
            self._publisher.refused(name, stream.count if stream else 0, str(error))

    @staticmethod
    def _attempt(stream: Stream) -> Outcome | Exception:
        try:
            return stream.run()
        except Exception as error:
            return error

    def _conclude(
        self, stream: Stream, outcome: Outcome | Exception, unsynced: Exception | None = None
    ) -> None:
        gathered, stream.gathered, start = stream.gathered, [], stream.count
        stream.changed()
        if isinstance(outcome, Exception):
            stream.next = start
            for sender, push, _, _ in gathered:
                self._refuse(sender, push, outcome)
            return
        y, e, diverged = outcome
        stream.count = stream.next = stream.next if diverged is None else stream.filter.count
        forms, synced, at, y_bytes, e_bytes = (
            stream.forms,
            stream.journal.synced,
            start,
            y.tobytes(),
            e.tobytes(),
        )
        for sender, push, count, form in gathered:
            if diverged is not None:
                diverged.details |= {"at": at, "y": y_bytes, "e": e_bytes}
                self._refuse(sender, push, diverged)
            elif unsynced is not None:
                self._refuse(sender, push, unsynced)
            elif sender is not None:
                reply: Reply = {"ok": True, "at": at, "count": at + count, "synced": min(synced, at + count)}
                if push.results:
                    low = (at - start) * forms.d_bytes
                    high = low + count * forms.d_bytes
                    forms.add_results(reply, push, form, y_bytes[low:high], e_bytes[low:high])
                if push.id:
                    reply["id"] = push.id
                self._send(sender, wire.encode(reply))
            at += count
        if self._publisher.prefixes:
            self._publisher.errors(stream, start, e)
        while stream.events:
            event, at, message = stream.events.pop(0)
            log.warning("%s: %s", stream.name, message)
            self._publisher.event(stream.name, event, at, message)
