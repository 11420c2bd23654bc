"""A server, put together from its parts."""

import logging
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import zmq

from livetaps import wire
from livetaps.config import resolve_options
from livetaps.errors import Moved, Refused
from livetaps.receiver import Receiver
from livetaps.server import sockets
from livetaps.server.catalog import Catalog
from livetaps.server.doors import Doors
from livetaps.server.figures import Figures
from livetaps.server.loop import Loop
from livetaps.server.operations import Operations
from livetaps.server.publisher import Publisher
from livetaps.server.replies import Replies
from livetaps.server.rounds import Rounds
from livetaps.server.service import Service
from livetaps.server.share import Share
from livetaps.server.stream import Stream
from livetaps.server.tally import Tally
from livetaps.server.tasks import Tasks, finished
from livetaps.server.webhook import Webhook
from livetaps.sharding.placement import identity_of
from livetaps.store import Store
from livetaps.store.disk import Disk

log = logging.getLogger("livetaps.server")


class Server:
    """It listens from when it is made, and serves within `run`.

    The options are those of `livetaps.config`. Without `state`, its streams last only as long as it does.
    With `shard=(i, n)` it is one of n that share `state` behind a front, `neighbours` of them on this host.
    """

    def __init__(
        self,
        bind: str | None = None,
        publish: str | None = None,
        feed: str | None = None,
        *,
        streams: Iterable[wire.Open] = (),
        webhook: Receiver | None = None,
        disk: Disk | None = None,
        shard: tuple[int, int] | None = None,
        neighbours: int | None = None,
        holder: bytes = b"",
        **options: Any,
    ) -> None:
        options = resolve_options({"bind": bind, "publish": publish, "feed": feed} | options)
        if options["workers"]:
            raise Refused("a Server is one process; for workers, use livetaps.sharding.workers.Workers")
        share = Share(*shard, neighbours or shard[1]) if shard else Share()
        doors = Doors(options, bool(shard))
        with ExitStack() as stack:
            self._context: zmq.Context[sockets.Socket] = zmq.Context()
            stack.callback(self._context.destroy)
            self._tasks = tasks = Tasks()
            stack.callback(tasks.close)
            state = options["state"] or Path(stack.enter_context(TemporaryDirectory(prefix="livetaps-")))
            self.store = store = Store(
                state, share.of_the_disk(options["keep"]), disk, share.slots if shard else None, holder
            )
            stack.callback(store.close)
            store.on_fenced = partial(tasks.call_soon, self._stand_down)
            self._sockets = doors.open(self._context, tasks, stack)
            self.endpoint, self.publish, self.feed = doors.endpoints

            loaded: dict[str, Stream] = {}
            replies = Replies(self._sockets.requests)
            self._publisher = publisher = Publisher(self._sockets.publish, loaded)
            self._service = Service(
                loaded, tasks, publisher, replies.send, store, options["sync"] == "always", share
            )
            self._webhook = Webhook(webhook) if webhook else None
            if self._webhook:
                stack.callback(self._webhook.close)
                publisher.listeners.append(self._webhook.event)
            tally = Tally()
            if options["metrics"]:
                self._service.tally = tally
                publisher.listeners.append(tally.event)
            self._catalog = Catalog(store, tasks, publisher, self._service, share)
            figures = Figures(tally, self._catalog, self._service, tasks, options["metrics_streams"])
            about: dict[str, Any] = {"publish": self.publish, "feed": self.feed, "state": str(store.root)}
            if shard:
                about |= {"shard": shard, "identity": identity_of(store.root)}
            self._service.operate = self._operations = Operations(
                self._catalog, tasks, publisher, self._service, figures, about
            )
            self._to_open = [request for request in streams if share.holds(request.stream)]
            rounds = Rounds(self._catalog, tasks, publisher)
            self._loop = Loop(
                self._sockets, doors.access, tasks, self._service, publisher, replies, rounds, bool(shard)
            )
            doors.on_bound_again = partial(setattr, publisher, "used", True)
            self.metrics = None
            if options["metrics"] and not shard:
                self.metrics = doors.serve_metrics(figures.snapshots, figures.fault, self._webhook)
            self._parts = stack.pop_all()

    @property
    def wakeup_fd(self) -> int:
        """For `signal.set_wakeup_fd`."""
        return self._tasks.bell.fileno()

    def call_soon(self, function: Callable[[], None]) -> None:
        """From any thread: have the loop call it."""
        self._tasks.call_soon(function)

    def stop(self) -> None:
        """From any thread, or a signal handler. `run` serves what has arrived, snapshots, and returns."""
        self._catalog.stopping = True
        self._loop.stop()

    def run(self) -> None:
        with self._parts:
            for request in self._to_open:
                self._tasks.start(self._open(request))
            self._tasks.start(self._catalog.warm_up())
            self._loop.run()
            if not self.store.fenced:
                self._catalog.snapshot_all()

    def _stand_down(self) -> None:
        log.error("A later owner has taken over these streams, so this server stops.")
        self._loop.refuse_all(
            Moved("a later owner has taken over from this server; ask at the service's own address")
        )
        self.stop()

    async def _open(self, request: wire.Open) -> None:
        try:
            await finished(
                self._service.in_lane(request.stream, partial(self._operations.opening.open, request))
            )
        except Exception as error:
            log.error(
                "%s: cannot be opened as configured: %s", request.stream, self._service.as_refusal(error)
            )
