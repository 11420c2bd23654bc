"""Reads requests from a socket, a turn's worth at a time."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import zmq

from livetaps import wire
from livetaps.server.access import Access
from livetaps.server.replies import NOW
from livetaps.server.sockets import Socket

if TYPE_CHECKING:
    from livetaps.server.service import Service

TURN_MESSAGES, TURN_BYTES = 128, 1 << 16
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

    def catch_up(self) -> None:
        """The loop was busy with something else, so the next turn is to take all that came meanwhile."""
        self._streak = self._proof

    def turn(self) -> bool:
        """Whether more is waiting.

        Until senders are ahead, each message is answered before looking for another: finding none raises
        an exception, which takes longer than a small push.
        """
        service, receive = self._service, self._receive
        messages = size = 0
        while True:
            try:
                sender: Any = (receive(NOW),) if self._routed else None
                frame = receive(NOW, False)
            except zmq.Again:
                break
            if frame.more:
                sender, frame = unwrap(receive, sender, frame, self._relayed)
            length = len(frame)
            request = wire.read_request(frame, length)
            if self.screen and length:
                request = self.screen(frame, request)
            messages += 1
            size += length
            room = service.handle(sender, request, length)
            if self._streak < self._proof or not room or messages == TURN_MESSAGES or size >= TURN_BYTES:
                break
        service.end_turn()
        self.taken = messages
        if has_message(self._watch, 0):
            self._streak += 1
            return True
        self._streak = 0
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
