"""Reads requests from a socket, a turn's worth at a time."""

from typing import Any

import zmq

from livetaps import wire
from livetaps.server.access import Access
from livetaps.server.replies import NOW
from livetaps.server.service import Service
from livetaps.server.sockets import Socket

TURN_MESSAGES, TURN_BYTES = 128, 1 << 16


class Intake:
    def __init__(self, socket: Socket, service: Service, access: Access | None) -> None:
        self._receive: Any = socket.recv
        self._watch = [(socket, int(zmq.POLLIN))]
        self._routed = socket.type == zmq.ROUTER
        self._service, self._access = service, access

    def turn(self, eager: bool) -> bool:
        """False if the socket is empty, and nothing has been sent on it since that was seen.

        When `eager`, as after a wait, the first message is answered before looking for a second.
        """
        service, receive, routed = self._service, self._receive, self._routed
        messages = size = 0
        while messages < TURN_MESSAGES and size < TURN_BYTES:
            try:
                sender: Any = (receive(NOW),) if routed else None
                frame = receive(NOW, False)
            except zmq.Again:
                break
            if frame.more:
                sender, frame = self._unwrap(sender, frame)
            length = len(frame)
            request = wire.read_request(frame, length)
            if self._access and length:
                request = self._access.screen(frame, request)
            room = service.handle(sender, request, length)
            if eager:
                service.end_turn()
                return bool(_poll(self._watch, 0))
            messages += 1
            size += length
            if not room:
                break
        service.end_turn()
        return messages > 0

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
