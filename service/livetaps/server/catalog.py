"""All the streams: those in memory, and those on disk, which are loaded when needed or in idle moments."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any

from livetaps import wire
from livetaps.errors import Conflict, Damaged, Refused, TooLarge, UnknownStream, shown
from livetaps.server import recovery
from livetaps.server.publisher import Publisher
from livetaps.server.service import Service
from livetaps.server.share import Share
from livetaps.server.stream import Stream
from livetaps.server.tasks import Tasks, finished
from livetaps.sharding.placement import key_of
from livetaps.store import Store
from livetaps.store.journal import Journal

log = logging.getLogger("livetaps.server")


class Catalog:
    def __init__(
        self, store: Store, tasks: Tasks, publisher: Publisher, service: Service, share: Share
    ) -> None:
        self.share = share
        self.store, self._tasks, self._publisher, self._service = store, tasks, publisher, service
        self.streams = service.streams
        self.dormant: dict[str, dict[str, Any]] = {}  # the summary of each stream that is not loaded
        self.damaged: dict[str, str] = {}  # and the cause, for those that cannot be
        self.nameless: dict[str, str] = {}  # the same by key, where the damage hides the name
        self._names: dict[Journal, str] = {}
        self._memory = self._reserved = 0
        self.stopping = False
        for journal in list(store.journals.values()):
            summary, damage = recovery.glance(store, journal)
            if summary is None:
                self._examine_nameless(journal)
                continue
            name = summary["stream"]
            self.dormant[name], self._names[journal] = summary, name
            if damage:
                self._note_damage(name, damage)
        service.find = self.find
        store.upkeep.wants_snapshot = lambda journal: tasks.call_soon(lambda: self._snapshot_soon(journal))

    async def lookup(self, name: str) -> Stream | None:
        """From the task that has the name's lane."""
        if stream := self.streams.get(wire.check_name(name)):
            return stream
        self.share.check(name)
        journal = self.store.find(name)
        if journal is None:
            return None
        if name not in self.damaged:
            try:
                if stream := self.admit(
                    name, await self._tasks.in_thread(recovery.load, self.store, journal)
                ):
                    await self._service.joining.resume(stream)
                return stream
            except Damaged as error:
                self._note_damage(name, error)
        raise self._damage(name)

    async def find(self, request: wire.ForStream) -> Stream:
        stream = await self.lookup(request.stream)
        if stream is None:
            names = [shown(name) for table in (self.streams, self.dormant) for name in islice(table, 11)]
            others = (
                f"there are {', '.join(names[:10])}{', ...' * (len(names) > 10)}" if names else "none is open"
            )
            if self.share.shards > 1:  # it knows too few to name them
                others = "`livetaps list` names them all"
            raise UnknownStream(f"there is no stream {shown(request.stream)}; {others}")
        if request.epoch not in (None, stream.epoch):
            message = f"stream {shown(stream.name)} was created anew or repaired since; open it again"
            raise Conflict(message, count=stream.count, epoch=stream.epoch)
        return stream

    def row(self, name: str) -> dict[str, Any] | None:
        """What `list` says of a stream, unless it is damaged or gone."""
        if stream := self.streams.get(name):
            return stream.summary()
        return None if name in self.damaged else self.dormant.get(name)

    def all_damage(self) -> dict[str, str]:
        return self.damaged | self.nameless

    def admit(self, name: str, stream: Stream | None) -> Stream | None:
        """What has become of a name, be it nothing."""
        self.dormant.pop(name, None)
        self.damaged.pop(name, None)
        if old := self.streams.pop(name, None):
            self._memory -= old.counted_bytes
            self._names.pop(old.journal, None)
        if stream:
            self.streams[name], self._names[stream.journal] = stream, name
            stream.counted_bytes = stream.memory
            self._memory += stream.counted_bytes
            self._publisher.revised(stream)
        else:
            self._publisher.forget(name)
        return stream

    @contextmanager
    def room_for(self, memory: int, new: bool) -> Iterator[None]:
        """Holds room for a filter while it is being made."""
        share = self.share
        if new and len(self.store.journals) + self._reserved >= share.most_streams:
            who = "the service" if share.shards == 1 else f"shard {share.index}"
            raise TooLarge(f"{who} has {share.most_streams:,} streams, which is the limit")
        if self._memory + memory > share.most_memory:
            among = f" shared among {share.neighbours} shards" if share.neighbours > 1 else ""
            raise TooLarge(
                f"this filter needs {memory:,} bytes and the others have {self._memory:,}; "
                f"the limit for all is {share.most_memory:,}, half of this machine's memory{among}"
            )
        self._memory, self._reserved = self._memory + memory, self._reserved + 1
        try:
            yield
        finally:
            self._memory, self._reserved = self._memory - memory, self._reserved - 1

    async def warm_up(self) -> None:
        """Load every stream, so that damage is found early and a first push does not wait."""
        for name in list(self.dormant):
            if self.stopping:
                return
            try:
                await finished(self._service.in_lane(name, partial(self.lookup, name)))
            except Refused:
                continue  # its own requests will be told
            except Exception:
                log.exception("%s: cannot be loaded; the other streams carry on.", name)

    def snapshot_all(self) -> None:
        """After the loop has ended. A later version then has nothing to replay through its own kernels."""
        for journal, name in list(self._names.items()):
            if not journal.chapters:  # it was deleted before it was ever loaded
                continue
            try:
                stream = self.streams.get(name)
                if name in self.dormant and name not in self.damaged and recovery.needs_replay(journal):
                    stream = recovery.load(self.store, journal)
                if stream and not journal.only_snapshot:
                    stream.snapshot()
            except Exception as error:  # the others still need theirs
                log.error("%s: no snapshot was made, so its journal will be replayed: %s", name, error)

    def _snapshot_soon(self, journal: Journal) -> None:
        if (name := self._names.get(journal, "")) and not self.stopping:
            self._service.snapshot_soon(name)

    def _examine_nameless(self, journal: Journal) -> None:
        try:
            if stream := recovery.load(self.store, journal):
                self.admit(stream.name, stream)
        except Refused as error:
            log.error("A stream's name cannot be read, and requests for it will be refused: %s", error)
            self.nameless[journal.key] = str(error)

    def _note_damage(self, name: str, error: Damaged) -> None:
        self.nameless.pop(key_of(name), None)
        self.damaged[name] = str(error)
        log.error("%s", self._damage(name))
        self._publisher.event(name, "damaged", 0, str(self._damage(name)))

    def _damage(self, name: str) -> Damaged:
        advice = "`livetaps repair` takes it back to its last good sample"
        return Damaged(f"stream {shown(name)} is damaged: {self.damaged[name]}; {advice}")
