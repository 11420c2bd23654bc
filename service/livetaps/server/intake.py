"""Reads requests from a socket, a turn's worth at a time."""

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import zmq

from livetaps import wire
from livetaps.server.access import Access
from livetaps.server.replies import NOW, Bundler
from livetaps.server.sockets import Socket

if TYPE_CHECKING:
    from livetaps.server.service import Service

TURN_MESSAGES, TURN_BYTES = 128, 1 << 18
# Journalling and filtering cost by the stream, not by the push. So while many streams are ahead of the
# service its turns grow, until each has several pushes in one and it can keep up.
_MANY, _MOST_TAKEN = 64, 8192
_STREAK = 8  # turns in a row that leave a message waiting, which show that senders are ahead
has_message = zmq.backend.zmq_poll  # at a fraction of what a `recv` costs that finds none and raises

Screen = Callable[[zmq.Frame, wire.Request], wire.Request]  # gives the request, or its refusal


class Intake:
    def __init__(
        self, socket: Socket, service: "Service", access: Access | None, relayed: bool = False
    ) -> None:
        """`relayed` says that a front may be among the senders."""
        self._receive: Any = socket.recv
        self._watch = [(socket, int(zmq.POLLIN))]
        self._routed = socket.type == zmq.ROUTER
        self._service, self._relayed = service, relayed
        self.screen: Screen | None = access.screen if access else None
        self._streak, self._proof = 0, _STREAK if self._routed else 0  # the feed awaits no answers
        self.taken = 0  # messages in the last turn
        self._most = TURN_MESSAGES
        self._parts: deque[Any] = deque()  # what is left of a bundle
        self._bundle: tuple[Any, Any] = None, None  # its sender and its frame

    def catch_up(self) -> None:
        """The loop was busy with something else, so the next turn is to take all that came meanwhile."""
        self._streak = self._proof

    def turn(self) -> bool:
        """Whether more is waiting.

        Until senders are ahead, each message is answered before looking for another: finding none raises
        an exception, which takes longer than a small push.
        """
        service, receive, parts, screen = self._service, self._receive, self._parts, self.screen
        handle, read = service.handle, wire.read_request
        sender, frame = self._bundle
        taken, room, most = 0, TURN_BYTES // TURN_MESSAGES * self._most, self._most
        while True:
            if parts:
                message = parts.popleft()
            else:
                try:
                    sender = (receive(NOW),) if self._routed else None
                    message = frame = receive(NOW, False)
                except zmq.Again:
                    break
                if frame.more:
                    sender, frame = unwrap(receive, sender, frame, self._relayed)
                    message = frame
            length = len(message)
            request = read(message, length)
            if type(request) is wire.Bundle:
                parts += request.parts
                sender = sender and Bundler(sender)
                continue
            if screen and length:
                request = screen(frame, request)
            taken += 1
            room -= length
            if not handle(sender, request, length) or taken == most or room <= 0:
                break
            if self._streak < self._proof and not parts:
                break
        self._bundle, self.taken = (sender, frame) if parts else (None, None), taken
        streams = service.end_turn()
        if parts or has_message(self._watch, 0):
            self._streak += 1
            if taken == most:
                self._most = min(2 * most, _MOST_TAKEN) if streams >= _MANY else TURN_MESSAGES
            return True
        self._streak, self._most = 0, TURN_MESSAGES
        return False


def unwrap(receive: Any, sender: Any, frame: zmq.Frame, relayed: bool = False) -> tuple[Any, Any]:
    """A REQ puts an empty frame before its request, and a front a tag. Any other extra frame spoils it."""
    if sender and (not len(frame) or (relayed and frame.bytes.startswith(wire.RELAYED))):
        lead, frame = frame.bytes, receive(0, False)
        sender = None if lead == wire.FED else (*sender, lead)
        if not frame.more:
            return sender, frame
    while frame.more:
        frame = receive(0, False)
    return sender, b""
