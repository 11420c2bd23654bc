"""Sends replies without ever blocking, and keeps within a budget those that a client is not yet reading."""

import logging
from collections import deque
from dataclasses import dataclass, field

import zmq

from livetaps import wire
from livetaps.errors import TooLarge

log = logging.getLogger("livetaps.server")

Sender = tuple[bytes, ...]  # the frames that lead a reply back

MOST_UNREAD = 64 << 20  # bytes of replies kept for one client, beyond ZeroMQ's own queue
_LARGE = 1 << 18  # ZeroMQ's queue counts messages, so replies from this size are also counted in bytes
_MOST_QUEUED = 16 << 20
_MOST_BUNDLED = 128
_OVERHEAD = 100  # bytes that Python adds to each
MORE, NOW = int(zmq.SNDMORE | zmq.DONTWAIT), int(zmq.DONTWAIT)
send_frame = zmq.backend.Socket.send  # what `zmq.Socket.send` calls, at half its cost


class Bundler(tuple[bytes, ...]):
    """The sender of a request that came in a bundle, whose reply may go in one."""

    __slots__ = ()


class Tracked:
    """Counts the bytes that ZeroMQ has been given and has not let go of."""

    def __init__(self) -> None:
        self._messages: deque[tuple[zmq.MessageTracker, int]] = deque()
        self._size = 0

    def send(self, socket: zmq.Socket[bytes], frame: bytes) -> None:
        tracker = socket.send(frame, NOW, copy=False, track=True)
        self._messages.append((tracker, len(frame)))
        self._size += len(frame)

    def size(self) -> int:
        for _ in range(len(self._messages)):
            tracker, size = self._messages.popleft()
            if tracker.done:
                self._size -= size
            else:
                self._messages.append((tracker, size))
        return self._size


@dataclass
class _Backlog:
    replies: deque[tuple[Sender, bytes]] = field(default_factory=deque)
    size: int = 0
    dropped: int = 0


class Replies:
    def __init__(self, socket: zmq.Socket[bytes]) -> None:
        self._socket = socket
        self._large: dict[bytes, Tracked] = {}
        self.backlogs: dict[bytes, _Backlog] = {}
        self.bundled: list[bytes] = []  # replies that wait for `send_bundle`
        self._bundler: Sender = ()

    def send(self, sender: Sender, reply: bytes) -> None:
        if type(sender) is Bundler and len(reply) < wire.WORTH_BUNDLING:
            if sender != self._bundler or len(self.bundled) == _MOST_BUNDLED:
                self.send_bundle()
                self._bundler = sender
            self.bundled.append(reply)
            return
        if self.bundled:
            self.send_bundle()
        if self.backlogs or not self._offer(sender, reply):
            self._queue(sender, reply, 1)

    def send_bundle(self) -> None:
        if replies := self.bundled:
            self.bundled = []
            self._queue(self._bundler, wire.bundle(replies), len(replies))

    def _queue(self, sender: Sender, frame: bytes, replies: int) -> None:
        if sender[0] in self.backlogs or not self._offer(sender, frame):
            backlog = self.backlogs.setdefault(sender[0], _Backlog())
            if backlog.dropped or backlog.size > MOST_UNREAD:
                if not backlog.dropped:
                    log.warning("A client is not reading its replies; further ones to it are dropped.")
                backlog.dropped += replies
            else:
                backlog.replies.append((sender, frame))
                backlog.size += len(frame) + _OVERHEAD

    def retry(self) -> None:
        for peer, backlog in list(self.backlogs.items()):
            while backlog.replies and self._offer(*backlog.replies[0]):
                sender, reply = backlog.replies.popleft()
                backlog.size -= len(reply) + _OVERHEAD
                if backlog.dropped and not backlog.replies:
                    notice = TooLarge(
                        f"{backlog.dropped:,} requests were served but their replies were dropped, because "
                        f"{MOST_UNREAD:,} bytes of replies were unread; read them as you send",
                        dropped=backlog.dropped,
                    )
                    backlog.replies.append((sender, wire.encode(wire.refusal(notice))))
                    backlog.dropped = 0
            if not backlog.replies:
                del self.backlogs[peer]

    def _offer(self, sender: Sender, reply: bytes) -> bool:
        """False if the client's queue is full. Only the first frame can fail, so none is left dangling."""
        socket, large = self._socket, len(reply) >= _LARGE
        if large:
            self._large = {peer: tracked for peer, tracked in self._large.items() if tracked.size()}
            if self._large.setdefault(sender[0], Tracked()).size() > _MOST_QUEUED:
                return False
        try:
            for frame in sender:
                send_frame(socket, frame, MORE)
        except zmq.ZMQError as error:
            return error.errno == zmq.EHOSTUNREACH  # the client has gone
        if large:
            self._large[sender[0]].send(socket, reply)
        else:
            send_frame(socket, reply, NOW)
        return True
