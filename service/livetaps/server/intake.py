"""Reads requests from a socket, a turn's worth at a time."""

from collections.abc import Callable
from typing import Any

import zmq

from livetaps import wire
from livetaps.server.access import Access
from livetaps.server.replies import NOW
from livetaps.server.service import Service
from livetaps.server.sockets import Socket

TURN_MESSAGES, TURN_BYTES = 128, 1 << 16
_STREAK = 8  # turns in a row that leave a message waiting, which show that senders are ahead

Screen = Callable[[zmq.Frame, wire.Request], wire.Request]  # gives the request, or its refusal


class Intake:
    def __init__(self, socket: Socket, service: Service, access: Access | None) -> None:
        self._receive: Any = socket.recv
        self._watch = [(socket, int(zmq.POLLIN))]
        self._routed = socket.type == zmq.ROUTER
        self._service = service
        self.screen: Screen | None = access.screen if access else None
        self._streak, self._proof = 0, _STREAK if self._routed else 0  # the feed awaits no answers
        self.taken = 0  # messages in the last turn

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
                sender, frame = self._unwrap(sender, frame)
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
        if _poll(self._watch, 0):
            self._streak += 1
            return True
        self._streak = 0
        return False

    def _unwrap(self, sender: Any, frame: zmq.Frame) -> tuple[Any, zmq.Frame | bytes]:
        """A REQ puts an empty frame before its request. Any other extra frame makes it no request."""
        if sender and not len(frame):
            sender, frame = (*sender, b""), self._receive(0, False)
            if not frame.more:
                return sender, frame
        while frame.more:
            frame = self._receive(0, False)
        return sender, b""


_poll = zmq.backend.zmq_poll
