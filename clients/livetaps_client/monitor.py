"""`Monitor`: the service's publications, as messages with NumPy arrays."""

import math
import secrets
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Self

import zmq

from livetaps.errors import Refused
from livetaps_client.client import Client
from livetaps_client.connection import NOW, connect, new_socket, reachable, receive
from livetaps_client.gaps import Gaps
from livetaps_client.keys import KeyFile
from livetaps_client.link import NoAnswer
from livetaps_client.messages import Message, Selection, read_message

FILLING_TIMEOUT = 1.0  # seconds of silence after which a monitor looks at its own deadline, and asks again


def milliseconds(timeout: float | None) -> int | None:
    return None if timeout is None else math.ceil(min(max(0.0, timeout * 1000), 2**31 - 1))


def deadline_after(timeout: float | None) -> float:
    return math.inf if timeout is None else time.monotonic() + timeout


def next_message(socket: zmq.Socket[bytes], flags: int = NOW) -> Message | None:
    """By default, only if one has come. Trying costs far less than polling does."""
    try:
        while not (topic := receive(socket, flags, False)).more:
            pass  # Ctrl-C can leave the second half of a message behind
    except zmq.Again:
        return None
    return read_message(topic.bytes, receive(socket, 0))


def subscribed(new_client: Callable[[], Client], wanted: list[bytes]) -> zmq.Socket[bytes]:
    """A socket whose subscriptions the service has seen, so that it misses nothing from now on."""
    with new_client() as client:
        info, timeout = client.info(), client._link.timeout
        if len(wanted) >= info["limits"]["subscriptions"]:
            raise Refused(f"{len(wanted):,} topics are too many; leave streams out to get them all")
        publish = reachable(info["publish"], client.endpoint)
        socket = new_socket(zmq.SUB, publish, client._link.keys, sndhwm=0, rcvhwm=1024)
        try:
            connect(socket, publish)
            mark = f"~{secrets.token_hex(8)}"  # it sorts last, and so arrives last
            for topic in (*wanted, mark.encode()):
                socket.subscribe(topic)
            deadline = time.monotonic() + timeout
            while not client.info(subscribed=mark)["subscribed"]:
                if time.monotonic() > deadline:
                    raise NoAnswer(
                        f"no answer from {publish}, where {client.endpoint} publishes, in {timeout:g} s"
                    )
                socket.poll(2)
            socket.unsubscribe(mark)
        except BaseException:
            socket.close()
            raise
    return socket


class Monitor:
    """Iterates over publications for ever, through restarts of the service. Streams need not exist yet."""

    def __init__(
        self,
        endpoint: str | None = None,
        streams: Iterable[str] | None = None,
        kinds: Iterable[str] | None = None,
        timeout: float = 10.0,
        *,
        fill_gaps: bool = False,
        secret_key: KeyFile = None,
        server_key: KeyFile = None,
    ) -> None:
        selection = Selection(streams, kinds, fill_gaps)
        new_client = partial(Client, endpoint, secret_key=secret_key, server_key=server_key)
        self._filling: tuple[Client, Gaps] | None = None
        with ExitStack() as stack:
            if fill_gaps:
                client = stack.enter_context(new_client(timeout))
                client._run((gaps := Gaps(client._session, selection)).start())
                client._link.set_timeout(FILLING_TIMEOUT)
                self._filling = client, gaps
            self._socket = stack.enter_context(subscribed(partial(new_client, timeout), selection.topics))
            self._parts = stack.pop_all()

    def receive(self, timeout: float | None = None) -> Message | None:
        """The next message, or None after `timeout` seconds or once it is closed."""
        return self._filled(*self._filling, deadline_after(timeout)) if self._filling else self._next(timeout)

    def _filled(self, client: Client, gaps: Gaps, deadline: float) -> Message | None:
        while not self._socket.closed:
            if not gaps.pending and (message := self._next(min(deadline, gaps.due) - time.monotonic())):
                gaps.take(message)
                continue
            if gaps.has_work:
                with suppress(NoAnswer):
                    if message := client._run(gaps.step()):
                        return message
            if time.monotonic() >= deadline:
                break
        return None

    def _next(self, timeout: float | None) -> Message | None:
        socket = self._socket
        if socket.closed:
            return None
        if timeout is None:
            return next_message(socket, 0)
        return next_message(socket) or (next_message(socket) if socket.poll(milliseconds(timeout)) else None)

    def close(self) -> None:
        self._parts.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Message:
        message = self.receive()
        if message is None:
            raise StopIteration
        return message

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
