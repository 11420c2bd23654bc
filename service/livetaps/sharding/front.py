"""The one address of a sharded service. To a plain client it is a single server."""

import logging
import math
from contextlib import ExitStack
from functools import partial
from time import monotonic
from typing import Any

import zmq

from livetaps import certificates, wire
from livetaps.config import resolve_options
from livetaps.errors import Refused
from livetaps.receiver import Receiver
from livetaps.server import sockets
from livetaps.server.doors import Doors
from livetaps.server.intake import unwrap
from livetaps.server.replies import NOW, Replies
from livetaps.server.tasks import Tasks
from livetaps.server.webhook import Webhook
from livetaps.sharding.census import Census
from livetaps.sharding.feeding import MOST_KEPT, Feeding
from livetaps.sharding.forwarding import Forwarding
from livetaps.sharding.glance import glance, split
from livetaps.sharding.hop import MOST_OWED, Hop
from livetaps.sharding.lanes import Lanes
from livetaps.sharding.merging import Merging
from livetaps.sharding.placement import Address, shard_of
from livetaps.sharding.reactor import Reactor

log = logging.getLogger("livetaps.server")

_TICK = 0.05  # seconds between looks at the clock's work
_RETRY = 0.002  # and at a client that is not reading
# Seconds for which a stopping front still reads requests, reads a feed that keeps coming, and awaits shards.
_LAST_REQUEST, _LAST_CALL, _LAST_WAIT = 2.0, 10.0, 12.0
_LULL = 0.25  # seconds of silence that show the feed to be empty


class Front:
    """It listens from when it is made, and serves within `run`. The options are those of `livetaps.config`.

    Every shard is down until `place` says where it is.
    """

    def __init__(
        self,
        bind: str | None = None,
        publish: str | None = None,
        feed: str | None = None,
        *,
        shards: int,
        webhook: Receiver | None = None,
        **options: Any,
    ) -> None:
        options = resolve_options({"bind": bind, "publish": publish, "feed": feed} | options)
        doors = Doors(options)
        self._access = doors.access
        self._pair = certificates.read_pair(options["secret_key"]) if doors.access else None
        self._addresses: list[Address | None] = [None] * shards
        self._stopped_at, self._fed_at = math.inf, 0.0
        with ExitStack() as stack:
            self._context: zmq.Context[sockets.Socket] = zmq.Context()
            stack.callback(self._context.destroy)
            self._tasks = tasks = Tasks()
            stack.callback(tasks.close)
            self._sockets = doors.open(self._context, tasks, stack)
            self.endpoint, self.publish, self.feed = doors.endpoints

            self._reactor = reactor = Reactor(tasks)
            # The feed has connections of its own, so that no request waits behind it.
            self._hops, self._feed_hops = (
                [Hop((index, shards), reactor, self._connect) for index in range(shards)] for _ in range(2)
            )
            self._feedings = [Feeding(hop, tasks) for hop in self._feed_hops]
            self._merging = Merging(self._sockets.publish, self._hops, reactor, self._connect)
            about = {"publish": self.publish, "feed": self.feed}
            self._forwarding = Forwarding(self._hops, tasks, self._merging.prefixes, about)
            self._replies = Replies(self._sockets.requests)
            self._requests = reactor.watch(self._sockets.requests, self._read_request, self._takes_requests)
            self._lanes = Lanes(
                self._forwarding.serve, reactor.outbox(self._requests, self._replies.send).put
            )
            reactor.watch(self._sockets.feed, self._read_feed, self._takes_feed)

            self._webhook = Webhook(webhook) if webhook else None
            if self._webhook:
                stack.callback(self._webhook.close)
                self._merging.listeners.append(self._webhook.event)
            self.metrics = None
            if options["metrics"]:
                census = Census(self._hops, self._forwarding.refusals)
                self.metrics = doors.serve_metrics(census.snapshots, census.fault, self._webhook)
            self._parts = stack.pop_all()

    @property
    def wakeup_fd(self) -> int:
        """For `signal.set_wakeup_fd`."""
        return self._tasks.bell.fileno()

    def place(self, index: int, address: Address | None) -> None:
        """From any thread: where a shard now is, or that it is down. Its predecessor is heard no more."""
        self._tasks.call_soon(partial(self._place, index, address))

    def stop(self) -> None:
        """From any thread, or a signal handler. `run` returns once the shards have what had arrived."""
        self._stopped_at = min(self._stopped_at, monotonic())
        self._tasks.ring()

    def close(self) -> None:
        """For one that is never to be run."""
        self._parts.close()

    def run(self) -> None:
        with self._parts:
            due, backlogs = 0.0, self._replies.backlogs
            while True:
                self._reactor.turn(_RETRY if backlogs else _TICK)
                if backlogs:
                    self._replies.retry()
                    self._reactor.unread.add(self._requests)
                if (now := monotonic()) >= due:
                    if self._finished(now):
                        break
                    self._tick(now)
                    due = now + _TICK
            self._abandon()

    def _place(self, index: int, address: Address | None) -> None:
        if address != self._addresses[index]:
            self._addresses[index] = address
            mark = self._merging.place(index, address.publish if address else None)
            for hop in (self._hops[index], self._feed_hops[index]):
                hop.place(address.requests if address else None, mark)
            if address and self._webhook:
                self._tasks.start(self._merging.tell_of_damage(index))

    def _connect(self, kind: int) -> sockets.Socket:
        socket = self._context.socket(kind)
        socket.linger, socket.ipv6 = 0, True
        socket.sndhwm = 0  # which counts messages. The front keeps its own count, of bytes
        wire.keep_alive(socket)
        if self._pair:
            socket.curve_publickey, socket.curve_secretkey = self._pair
            socket.curve_serverkey = self._pair[0]
        return socket

    def _read_request(self) -> int:
        receive: Any = self._sockets.requests.recv
        sender, frame = (receive(NOW),), receive(NOW, False)
        if frame.more:
            sender, frame = unwrap(receive, sender, frame)
        for request, data in glance(frame, self._access):
            self._lanes.add(sender, request, data, monotonic())
        return len(frame)

    def _read_feed(self) -> int:
        receive: Any = self._sockets.feed.recv
        frame = receive(NOW, False)
        for request, data in glance(unwrap(receive, None, frame)[1] if frame.more else frame, self._access):
            self._feed(request, data)
        self._fed_at = monotonic()
        return len(frame)

    def _feed(self, request: wire.Request, data: bytes) -> None:
        feedings = self._feedings
        try:
            if isinstance(request, wire.Push) and request.also:
                for index, part in split(request, len(feedings)).items():
                    feedings[index].add(part, wire.encode(part))
            elif isinstance(request, wire.Push | wire.Learn):
                feedings[shard_of(request.stream, len(feedings))].add(request, data)
            else:
                raise getattr(request, "error", None) or Refused("the feed takes only push and learn")
        except Refused as error:
            self._forwarding.refusals[error.code] += 1
            self._merging.refused(getattr(request, "stream", None), str(error))

    def _takes_requests(self) -> bool:
        """A busy shard slows the senders, as a single server would. One that is away has them refused."""
        if self._lanes.size >= MOST_OWED or monotonic() > self._stopped_at + _LAST_REQUEST:
            return False
        return not any(hop.owed >= MOST_OWED and not hop.away for hop in self._hops)

    def _takes_feed(self) -> bool:
        if monotonic() > self._stopped_at + _LAST_CALL:
            return False
        if all(feeding.size < MOST_KEPT for feeding in self._feedings):
            return True
        self._fed_at = monotonic()
        return False

    def _tick(self, now: float) -> None:
        for hop in (*self._hops, *self._feed_hops):
            hop.tick(now)
        for feeding in self._feedings:
            feeding.tick(now, hurry=now >= self._stopped_at)
        self._merging.tick()
        self._reactor.look_again()

    def _finished(self, now: float) -> bool:
        if now < self._stopped_at + _TICK:
            return False
        unread = self._replies.backlogs and now < self._stopped_at + _LAST_REQUEST
        unanswered = self._lanes.busy and (
            now < self._stopped_at + _LAST_REQUEST or any(hop.owed and not hop.away for hop in self._hops)
        )
        feeding = now < self._fed_at + _LULL or any(self._feedings)
        return now > self._stopped_at + _LAST_WAIT or not (unread or unanswered or feeding)

    def _abandon(self) -> None:
        for index in range(len(self._hops)):
            self._place(index, None)
        while self._lanes.busy:
            for hop in self._hops:
                hop.abandon()
            self._tasks.resume()
        self._reactor.send_all()
        for index, feeding in enumerate(self._feedings):
            if feeding:
                log.error("%d messages of the feed may be lost: shard %d is away.", len(feeding), index)
