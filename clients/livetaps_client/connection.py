"""One socket to a service or to one of its shards, and the calls that are on it."""

import re
import time
from collections import deque
from collections.abc import Mapping

import zmq

from livetaps import wire
from livetaps.errors import Refused, shown
from livetaps_client.keys import Handshake, Keys
from livetaps_client.session import Call

TICK = 0.02  # seconds that a client waits for a reply before it looks after its connections
NOW, IN, OUT = int(zmq.DONTWAIT), int(zmq.POLLIN), int(zmq.POLLOUT)
send, receive = zmq.backend.Socket.send, zmq.backend.Socket.recv  # quicker than through `zmq.Socket`
poll = zmq.backend.zmq_poll
_MOST_BUNDLED = 128  # so that the service can begin on the first while the rest are on their way
_PING = wire.encode({"op": "info"})


def new_socket(kind: int, endpoint: str, keys: Keys, **options: int) -> zmq.Socket[bytes]:
    socket: zmq.Socket[bytes] = zmq.Context.instance().socket(kind)
    wire.keep_alive(socket)
    for name, value in {"linger": 0, "ipv6": "[" in str(endpoint), **keys.options, **options}.items():
        setattr(socket, name, value)
    return socket


def connect(socket: zmq.Socket[bytes], endpoint: str) -> None:
    try:
        socket.connect(endpoint)
    except (zmq.ZMQError, UnicodeError, TypeError):
        socket.close()
        raise Refused(
            f"{shown(endpoint)} is not an endpoint; write it like {wire.DEFAULT_ENDPOINT}"
        ) from None


def reachable(advertised: str, endpoint: str) -> str:
    """What listens on all its addresses is reached at the one that we know."""
    everywhere = re.fullmatch(r"tcp://(?:0\.0\.0\.0|\[::\]):(\d+)", advertised)
    if not everywhere:
        return advertised
    host = endpoint.rpartition(":")[0] if endpoint.startswith("tcp://") else "tcp://127.0.0.1"
    return f"{host}:{everywhere[1]}"


def longer(silence: float, elapsed: float) -> float:
    """Time in which this process did not run, or did not listen, is not the service's silence."""
    return silence + min(elapsed, 10 * TICK if silence else TICK)


class Connection:
    """It never reconnects by itself, so no request can overtake a lost one."""

    def __init__(self, endpoint: str, keys: Keys, watched: bool = False) -> None:
        self.endpoint = endpoint
        self.socket = new_socket(
            zmq.DEALER,
            endpoint,
            keys,
            immediate=1,
            reconnect_ivl=-1,
            sndhwm=0,
            rcvhwm=0,
            rcvtimeo=int(TICK * 1000),
        )
        self._handshake = Handshake(self.socket) if watched else None
        connect(self.socket, endpoint)
        self.dialled, self.pinged = time.monotonic(), 0.0
        self.used = self.closed = False
        self.direct = False  # it is known to lead straight to the owner of its streams
        self.held = False  # its calls wait for earlier ones, which went another way
        self.calls: dict[int, Call] = {}  # those without a reply, wanted or not
        self.unsent: deque[Call] = deque()
        self.ping_due = self.pinging = False

    @property
    def connected(self) -> bool:
        return bool(poll([(self.socket, OUT)], 0))

    @property
    def readable(self) -> bool:
        """Asking costs less than the exception from a read that finds nothing."""
        return bool(poll([(self.socket, IN)], 0))

    @property
    def shaking_hands(self) -> bool:
        """Whether it is watched, and has been let in at the port. On a slow line the rest takes seconds."""
        return self._handshake is not None and self._handshake.under_way

    @property
    def has_more(self) -> bool:
        """Whether it has something to send, once it is connected."""
        return self.ping_due or (bool(self.unsent) and not self.held)

    def ping(self) -> None:
        """Have `info` asked, ahead of whatever is unsent."""
        self.ping_due = self.pinging = True
        self.pinged = time.monotonic()

    def transmit(self, wanted: Mapping[int, Call]) -> bool:
        """False if the connection was made, and has been lost."""
        unsent = self.unsent
        try:
            if self.ping_due:
                send(self.socket, _PING, NOW)
                self.used, self.ping_due, self.pinged = True, False, time.monotonic()
            while unsent and not self.held:
                calls, taken = self._next_calls(wanted)
                if calls:
                    frame = calls[0].frame if len(calls) == 1 else wire.bundle([each.frame for each in calls])
                    send(self.socket, frame, NOW)
                    self.used = True
                for call in calls:
                    call.sent += 1
                for _ in range(taken):
                    unsent.popleft()
        except zmq.Again:  # there is no connection, since the queue has no limit
            return not self.used
        return True

    def _next_calls(self, wanted: Mapping[int, Call]) -> tuple[list[Call], int]:
        """Those for one frame, and how many of the unsent that takes, with any that are no longer wanted."""
        calls: list[Call] = []
        taken = 0
        for call in self.unsent:
            large = len(call.frame) >= wire.WORTH_BUNDLING
            if len(calls) == _MOST_BUNDLED or (large and calls):
                break
            taken += 1
            if call.id not in wanted:
                self.calls.pop(call.id, None)
                continue
            calls.append(call)
            if large:
                break
        return calls, taken

    def end_handshake(self) -> int | None:
        """If it was being watched: the event of its failure, or 0."""
        handshake, self._handshake = self._handshake, None
        return handshake.end() if handshake else None

    def close(self) -> None:
        self.end_handshake()
        self.closed = True
        self.socket.close()
