"""The service: socket → decode → stream → Filter → reply, publish."""

import select
import time

import zmq

from livetaps import wire
from livetaps.errors import Refused
from livetaps.server.intake import TURN_MESSAGES, Intake
from livetaps.server.operations import Operations
from livetaps.server.publisher import Publisher
from livetaps.server.replies import NOW, Replies
from livetaps.server.service import Service
from livetaps.server.sockets import Socket, bound
from livetaps.server.stream import Stream
from livetaps.server.tasks import Tasks

MOST_WAITING = (
    128 << 20
)  # bytes of requests behind busy streams; beyond it nothing is read, which slows senders
_RETRY = 2  # milliseconds between tries at clients that are not reading


class Server:
    """It listens from when it is made, and serves within `run`."""

    def __init__(
        self, bind: str = wire.DEFAULT_ENDPOINT, publish: str | None = None, feed: str | None = None
    ) -> None:
        self._context: zmq.Context[Socket] = zmq.Context()
        try:
            self._sockets = bound(self._context, bind, publish, feed)
        except Refused:
            self._context.destroy(linger=0)
            raise
        self.endpoint, self.publish, self.feed = (
            s.getsockopt_string(zmq.LAST_ENDPOINT) for s in self._sockets
        )
        streams: dict[str, Stream] = {}
        self._tasks = Tasks()
        self._replies = Replies(self._sockets.requests)
        self._publisher = Publisher(self._sockets.publish, streams)
        self._service = Service(streams, self._tasks, self._publisher, self._replies.send)
        endpoints = {"publish": self.publish, "feed": self.feed}
        self._service.operate = Operations(streams, self._tasks, self._publisher, self._service, endpoints)
        self._stopping = False

    @property
    def wakeup_fd(self) -> int:
        """For `signal.set_wakeup_fd`."""
        return self._tasks.bell.fileno()

    def stop(self) -> None:
        """From any thread, or a signal handler. `run` finishes what it has taken, and returns."""
        self._stopping = True
        self._tasks.ring()

    def run(self) -> None:
        try:
            self._serve()
        finally:
            self._tasks.close()
            self._context.destroy()

    def _serve(self) -> None:
        # A ZeroMQ socket's descriptor only says that it may have changed. So each is read until it is empty,
        # and again after each send on it. That costs a third of what zmq.Poller does for the same.
        requests, publish, feed = (socket.fileno() for socket in self._sockets)
        alarm = self._tasks.alarm.fileno()
        everything, only_tasks = select.poll(), select.poll()
        for descriptor in (requests, publish, feed, alarm):
            everything.register(descriptor, select.POLLIN)
        only_tasks.register(alarm, select.POLLIN)
        service, publisher, replies = self._service, self._publisher, self._replies
        read_requests = Intake(self._sockets.requests, service).turn
        read_feed = Intake(self._sockets.feed, service).turn
        unread = {requests, publish, feed}

        while not self._stopping or self._tasks.waiting:
            reading = not self._stopping and service.waiting_bytes < MOST_WAITING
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
                unread.add(requests)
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
