"""The front's one thread waits here, on sockets that come and go with the shards."""

import select
from collections.abc import Callable
from typing import Any

import zmq

from livetaps.server.intake import TURN_BYTES, TURN_MESSAGES
from livetaps.server.sockets import Socket
from livetaps.server.tasks import Tasks

Reader = Callable[[], int]  # takes one message and gives its size, or raises zmq.Again
_IN = int(zmq.POLLIN)


class Reactor:
    def __init__(self, tasks: Tasks) -> None:
        self._tasks, self._alarm = tasks, tasks.alarm.fileno()
        self._poll = select.poll()
        self._poll.register(self._alarm, select.POLLIN)
        self._watched: dict[int, tuple[Socket, Reader, Callable[[], bool]]] = {}
        # A ZeroMQ socket's descriptor only says that it may have changed, and a send can swallow even that.
        # So whoever sends on a socket adds its descriptor here.
        self.unread: set[int] = set()
        self._outboxes: list[Outbox] = []  # those that hold something

    def watch(self, socket: Socket, read: Reader, has_room: Callable[[], bool] = lambda: True) -> int:
        """Gives its descriptor. Without room it is not read until `look_again`, which slows senders."""
        descriptor = socket.fileno()
        self._watched[descriptor] = socket, read, has_room
        self._poll.register(descriptor, select.POLLIN)
        self.unread.add(descriptor)
        return descriptor

    def close(self, socket: Socket) -> None:
        """What it has yet to send or to deliver is dropped."""
        self._poll.unregister(descriptor := socket.fileno())
        del self._watched[descriptor]
        socket.close(0)

    def look_again(self) -> None:
        self.unread.update(self._watched)

    def turn(self, longest_wait: float) -> None:
        unread = self.unread
        self.send_all()
        for descriptor, _ in self._poll.poll(0 if unread else longest_wait * 1000):
            unread.add(descriptor)
        for descriptor in list(unread):
            unread.discard(descriptor)
            if descriptor == self._alarm:
                self._tasks.resume()
            elif watched := self._watched.get(descriptor):
                socket, read, has_room = watched
                if _ready([(socket, _IN)], 0) and has_room() and _read_some(socket, read):
                    unread.add(descriptor)
            self.send_all()

    def send_all(self) -> None:
        while self._outboxes:
            outbox = self._outboxes.pop()
            self.unread.add(outbox.descriptor)
            outbox.empty()

    def outbox(self, descriptor: int, send: Callable[[Any, bytes], None]) -> "Outbox":
        """For the socket that has this descriptor."""
        return Outbox(descriptor, send, self._outboxes)


class Outbox:
    """Messages that wait until a turn's reading is done.

    ZeroMQ's thread makes one write of all that it finds. Sent as they came, each would wake it for a write
    of its own, which takes longer than forwarding does.
    """

    def __init__(self, descriptor: int, send: Callable[[Any, bytes], None], filled: "list[Outbox]") -> None:
        self.descriptor, self._send, self._filled = descriptor, send, filled
        self.messages: list[tuple[Any, bytes]] = []

    def put(self, lead: Any, frame: bytes) -> None:
        if not self.messages:
            self._filled.append(self)
        self.messages.append((lead, frame))

    def empty(self) -> None:
        messages, self.messages, send = self.messages, [], self._send
        for lead, frame in messages:
            send(lead, frame)


def _read_some(socket: Socket, read: Reader) -> bool:
    """Whether more may be waiting. Most messages come alone, and asking costs less than an exception."""
    try:
        size = read()
        if socket.closed or not _ready([(socket, _IN)], 0):
            return False
        for _ in range(TURN_MESSAGES):
            if size >= TURN_BYTES or socket.closed:
                break
            size += read()
    except zmq.Again:
        return False
    return True


_ready = zmq.backend.zmq_poll
