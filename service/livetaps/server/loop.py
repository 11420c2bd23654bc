"""The one thread that uses the sockets: it reads each in turn, and resumes what has finished waiting."""

import math
import select
import time

import zmq

from livetaps import wire
from livetaps.errors import Refused
from livetaps.server.access import Access
from livetaps.server.intake import TURN_MESSAGES, Intake, has_message
from livetaps.server.publisher import Publisher
from livetaps.server.replies import NOW, Replies
from livetaps.server.rounds import Rounds
from livetaps.server.service import Service
from livetaps.server.sockets import Sockets
from livetaps.server.tasks import Tasks

# Bytes from one socket that wait behind busy streams. Beyond it that socket is not read, which slows senders.
MOST_WAITING = 128 << 20
LAST_CALL = 10.0  # seconds for which a stopping service still reads a feed that keeps coming
_LAST_REQUEST = 2.0  # and the same for requests, whose senders will learn that they got no reply
_LULL = 0.25  # seconds of silence that show the feed to be empty: ZeroMQ's queue refills in bursts
_RETRY = 0.002  # seconds between looks at what gives no signal, such as a client that is not reading


class Loop:
    def __init__(
        self,
        sockets: Sockets,
        access: Access | None,
        tasks: Tasks,
        service: Service,
        publisher: Publisher,
        replies: Replies,
        rounds: Rounds,
        relayed: bool,
    ) -> None:
        self._tasks, self._service, self._publisher, self._replies = tasks, service, publisher, replies
        self._subscriptions, self._rounds = sockets.publish, rounds
        self._watch = [(sockets.publish, int(zmq.POLLIN))]
        self._requests = Intake(sockets.requests, service, access, relayed)
        self._feed = Intake(sockets.feed, service, access)
        self._descriptors = (*(socket.fileno() for socket in sockets), tasks.alarm.fileno())
        self._poll = select.poll()
        for descriptor in self._descriptors:
            self._poll.register(descriptor, select.POLLIN)
        # A ZeroMQ socket's descriptor only says that it may have changed. So each is read until it is empty,
        # and again after each send on it. That costs a third of what zmq.Poller does for the same.
        self._unread = set(self._descriptors)
        self._held: set[int] = set()  # back from being read
        self._stopped_at = self._fed_at = math.inf
        self._stopping = False

    def stop(self) -> None:
        """From any thread."""
        self._stopped_at = min(self._stopped_at, time.monotonic())
        self._stopping = True
        self._tasks.ring()

    def refuse_all(self, error: Refused) -> None:
        """From now on."""
        for intake in (self._requests, self._feed):
            intake.screen = lambda _, request: wire.Unreadable(id=request.id, error=error)

    def run(self) -> None:
        self._tasks.start(self._rounds.run())
        requests, publish, feed, alarm = self._descriptors
        service, publisher, replies = self._service, self._publisher, self._replies
        backlogs = replies.backlogs
        poll, unread, held = self._poll.poll, self._unread, self._held
        read_requests = self._requests.turn

        while True:
            if held or service.lanes or backlogs or self._stopping:
                self._hold_back()
                if self._stopping:
                    self._rounds.stop()
                    if self._finished():
                        return
                timeout = 0 if unread else self._longest_wait()
            else:
                timeout = 0 if unread else None if publisher.due is None else self._longest_wait()
            for descriptor, _ in poll(timeout):
                unread.add(descriptor)

            if publish in unread and not self._read_subscriptions():
                unread.discard(publish)
            if alarm in unread:
                unread.discard(alarm)
                self._tasks.resume()
                self._requests.catch_up()
                unread.add(requests)
            if backlogs:
                replies.retry()
                unread.add(requests)
            if feed in unread:
                if not self._feed.turn():
                    unread.discard(feed)
                if self._feed.taken:
                    self._fed_at = time.monotonic()
                unread.add(requests)
            if requests in unread and requests not in held and not read_requests():
                unread.discard(requests)
            if replies.bundled:
                replies.send_bundle()
                unread.add(requests)
            if publisher.due is not None and publisher.publish_due():
                self._requests.catch_up()
            if publisher.used:
                publisher.used = False
                unread.add(publish)

    def _hold_back(self) -> None:
        requests, _, feed, _ = self._descriptors
        stopping_for = time.monotonic() - self._stopped_at
        inputs = zip((requests, feed), self._service.waiting_bytes, (_LAST_REQUEST, LAST_CALL), strict=True)
        for descriptor, waiting, last_call in inputs:
            hold = waiting >= MOST_WAITING or stopping_for > last_call
            if hold and descriptor not in self._held:
                self._held.add(descriptor)
                self._poll.unregister(descriptor)
            elif not hold and descriptor in self._held:
                self._held.remove(descriptor)
                self._poll.register(descriptor, select.POLLIN)
                self._unread.add(descriptor)
                if descriptor == feed:
                    self._fed_at = time.monotonic()
        self._unread -= self._held

    def _finished(self) -> bool:
        now, feed = time.monotonic(), self._descriptors[2]
        stopping_for = now - self._stopped_at
        if self._tasks.waiting or stopping_for < 5 * _RETRY:
            return False
        unanswered = (self._unread or self._replies.backlogs) and stopping_for < _LAST_REQUEST
        feeding = (feed in self._unread or 0 <= now - self._fed_at < _LULL) and stopping_for < LAST_CALL
        return not (unanswered or feeding)

    def _longest_wait(self) -> float | None:
        """In milliseconds."""
        wait = _RETRY if self._replies.backlogs or self._stopping else math.inf
        if self._publisher.due is not None:
            wait = min(wait, max(0.0, self._publisher.due - time.monotonic()))
        return None if wait == math.inf else wait * 1000

    def _read_subscriptions(self) -> bool:
        for _ in range(TURN_MESSAGES):
            if not has_message(self._watch, 0):
                return False
            self._publisher.subscription(self._subscriptions.recv(NOW))
        return True
