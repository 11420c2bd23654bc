"""The service: socket → decode → stream → Filter → reply, publish."""

import logging
import math
import select
import time
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import zmq

from livetaps import wire
from livetaps.config import resolve_options
from livetaps.errors import Refused
from livetaps.server import sockets
from livetaps.server.access import Access
from livetaps.server.catalog import Catalog
from livetaps.server.intake import TURN_MESSAGES, Intake
from livetaps.server.operations import Operations
from livetaps.server.publisher import Publisher
from livetaps.server.replies import NOW, Replies
from livetaps.server.service import Service
from livetaps.server.stream import Stream
from livetaps.server.tasks import Tasks, finished
from livetaps.store import Store
from livetaps.store.disk import Disk

log = logging.getLogger("livetaps.server")

# Bytes of requests behind busy streams. Beyond it nothing is read, which slows the senders.
MOST_WAITING = 128 << 20
_RETRY = 2  # milliseconds between tries at clients that are not reading
_LAST_CALL = 2.0  # seconds for which a stopping service still serves what keeps arriving


class Server:
    """It listens from when it is made, and serves within `run`.

    The options are those of `livetaps.config`. Without `state`, its streams last only as long as it does.
    """

    def __init__(
        self,
        bind: str | None = None,
        publish: str | None = None,
        feed: str | None = None,
        *,
        streams: Iterable[wire.Open] = (),
        disk: Disk | None = None,
        **options: Any,
    ) -> None:
        options = resolve_options({"bind": bind, "publish": publish, "feed": feed} | options)
        addresses = sockets.endpoints(options["bind"], options["publish"], options["feed"])
        self._access = access = _access_for(addresses, options)
        with ExitStack() as stack:
            self._context: zmq.Context[sockets.Socket] = zmq.Context()
            stack.callback(self._context.destroy)
            self._tasks = tasks = Tasks()
            stack.callback(tasks.close)
            state = options["state"] or Path(stack.enter_context(TemporaryDirectory(prefix="livetaps-")))
            self.store = store = Store(state, options["keep"], disk)
            stack.callback(store.close)
            if access:
                access.start(self._context)
                stack.callback(access.stop)
                access.on_removal = partial(tasks.call_soon, self._drop_subscribers)
            self._sockets = sockets.bound(self._context, addresses, access.protect if access else None)
            self.endpoint, self.publish, self.feed = (
                s.getsockopt_string(zmq.LAST_ENDPOINT) for s in self._sockets
            )

            loaded: dict[str, Stream] = {}
            self._replies = Replies(self._sockets.requests)
            self._publisher = publisher = Publisher(self._sockets.publish, loaded)
            self._service = Service(
                loaded, tasks, publisher, self._replies.send, store, options["sync"] == "always"
            )
            self._catalog = Catalog(store, tasks, publisher, self._service)
            about = {"publish": self.publish, "feed": self.feed, "state": str(store.root)}
            self._service.operate = self._operations = Operations(
                self._catalog, tasks, publisher, self._service, about
            )
            self._to_open = list(streams)
            self._stop_by = math.inf
            self._parts = stack.pop_all()

    @property
    def wakeup_fd(self) -> int:
        """For `signal.set_wakeup_fd`."""
        return self._tasks.bell.fileno()

    def stop(self) -> None:
        """From any thread, or a signal handler. `run` serves what has arrived, snapshots, and returns."""
        self._catalog.stopping = True
        self._stop_by = min(self._stop_by, time.monotonic() + _LAST_CALL)
        self._tasks.ring()

    def run(self) -> None:
        with self._parts:
            for request in self._to_open:
                self._tasks.start(self._open(request))
            self._tasks.start(self._catalog.warm_up())
            self._serve()
            self._catalog.snapshot_all()

    async def _open(self, request: wire.Open) -> None:
        try:
            await finished(
                self._service.in_lane(request.stream, partial(self._operations.opening.open, request))
            )
        except Refused as error:
            log.error("%s: cannot be opened as configured: %s", request.stream, error)

    def _drop_subscribers(self) -> None:
        try:
            sockets.bind_again(self._sockets.publish, self.publish)
        except Refused as error:
            log.error("Nothing is published any more: %s", error)
        self._publisher.used = True

    def _serve(self) -> None:
        # A ZeroMQ socket's descriptor only says that it may have changed. So each is read until it is empty,
        # and again after each send on it. That costs a third of what zmq.Poller does for the same.
        requests, publish, feed = (socket.fileno() for socket in self._sockets)
        alarm = self._tasks.alarm.fileno()
        everything, only_tasks = select.poll(), select.poll()
        for descriptor in (requests, publish, feed, alarm):
            everything.register(descriptor, select.POLLIN)
        only_tasks.register(alarm, select.POLLIN)
        service, publisher, replies, catalog = self._service, self._publisher, self._replies, self._catalog
        read_requests = Intake(self._sockets.requests, service, self._access).turn
        read_feed = Intake(self._sockets.feed, service, self._access).turn
        unread = {requests, publish, feed}

        while True:
            reading = service.waiting_bytes < MOST_WAITING
            if catalog.stopping:
                reading &= time.monotonic() < self._stop_by
                if not (self._tasks.waiting or (reading and (unread or replies.backlogs))):
                    return
            if reading and unread:
                timeout: float | None = 0
            else:
                timeout = None if publisher.due is None else max(0.0, publisher.due - time.monotonic()) * 1000
                if replies.backlogs:
                    timeout = _RETRY if timeout is None else min(timeout, _RETRY)
            for descriptor, _ in (everything if reading else only_tasks).poll(timeout):
                unread.add(descriptor)

            if publish in unread and not self._read_subscriptions():
                unread.discard(publish)
            if alarm in unread:
                unread.discard(alarm)
                self._tasks.resume()
                unread.update((requests, feed) if catalog.stopping else (requests,))
            if replies.backlogs:
                replies.retry()
                unread.add(requests)
            if reading and feed in unread:
                if not read_feed(False):
                    unread.discard(feed)
                unread.add(requests)
            if reading and requests in unread and not read_requests(timeout != 0):
                unread.discard(requests)
            if publisher.due is not None:
                publisher.publish_due()
            if publisher.used:
                publisher.used = False
                unread.add(publish)

    def _read_subscriptions(self) -> bool:
        socket = self._sockets.publish
        for _ in range(TURN_MESSAGES):
            try:
                self._publisher.subscription(socket.recv(NOW))
            except zmq.Again:
                return False
        return True


def _access_for(addresses: list[str], options: dict[str, Any]) -> Access | None:
    if options["secret_key"]:
        if options["insecure"]:
            raise Refused("--insecure and --secret-key contradict each other; give one")
        return Access(options["secret_key"], options["allow"], options["allow_read"])
    if options["allow"] or options["allow_read"]:
        raise Refused("--allow and --allow-read need --secret-key, the service's own key")
    for address in addresses:
        if not sockets.is_local(address) and not options["insecure"]:
            raise Refused(
                f"{address} can be reached from other machines: give --secret-key and --allow "
                "(`livetaps keygen` makes keys), or --insecure to let anyone in"
            )
    return None
