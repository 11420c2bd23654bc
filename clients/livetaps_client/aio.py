"""The asyncio twins of `Client` and `Monitor`. Every verb and property of a stream is awaited."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any, Self

import zmq
import zmq.asyncio

from livetaps_client.link import TICK
from livetaps_client.monitor import Message, read_message, subscribed, topics
from livetaps_client.session import Result, Steps
from livetaps_client.verbs import ServiceVerbs, StreamVerbs
from livetaps_client.writer import LINGER, Writer


class AsyncStream(StreamVerbs):
    _client: "AsyncClient"

    async def send(self, x: Any = None, d: Any = None) -> None:
        """Like `process`, but it does not wait for the result. A later verb raises any refusal."""
        writer, client = self._writer, self._client
        if writer.takes_as_number(x, d) and not client._closed and not client._turns[self.name].locked():
            writer.numbers += x, d
        else:
            await client._run(writer.send(x, d), self.name)
        if not client._timer:
            client._keep_ticking()


class AsyncClient(ServiceVerbs):
    """Tasks may share one: verbs on different streams overlap, and those on one stream take turns."""

    def __init__(self, endpoint: str | None = None, timeout: float = 10.0) -> None:
        super().__init__(endpoint, timeout)
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._waiters: list[asyncio.Future[None]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._watched: int | None = None
        self._link.before_dialling = self._unwatch

    async def close(self) -> None:
        """Deliver all that was sent, and disconnect."""
        if self._closed:
            return
        try:
            await self._run(self._flush_all())
        finally:
            self._closed = True
            if self._timer:
                self._timer.cancel()
            self._unwatch()
            self._link.socket.close()
            self._wake()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _handle(self, writer: Writer) -> AsyncStream:
        return AsyncStream(self, writer)

    async def _run(self, steps: Steps[Result], name: str | None = None) -> Result:
        async with nullcontext() if name is None else self._turns[name]:
            self._require_open()
            if not self._waiters:
                self._link.begin()
            try:
                while True:
                    next(steps)
                    self._waiters.append(waiter := asyncio.get_running_loop().create_future())
                    self._exchange()
                    self._keep_ticking()
                    await waiter
                    self._require_open()
            except StopIteration as end:
                self._exchange()
                result: Result = end.value
                return result
            finally:
                steps.close()

    def _exchange(self) -> None:
        """The descriptor signals only changes, and a send can swallow one, so read until it is empty."""
        link = self._link
        link.transmit()
        while link.receive(False):
            self._wake()
        if link.session.unsent and link.connected:
            asyncio.get_running_loop().call_soon(self._on_signal)
        if self._watched is None:
            self._watched = link.socket.fileno()
            asyncio.get_running_loop().add_reader(self._watched, self._on_signal)

    def _on_signal(self) -> None:
        if not self._closed:
            self._exchange()

    def _unwatch(self) -> None:
        if self._watched is not None:
            asyncio.get_running_loop().remove_reader(self._watched)
            self._watched = None

    def _keep_ticking(self) -> None:
        self._timer = self._timer or asyncio.get_running_loop().call_later(LINGER, self._tick)

    def _tick(self) -> None:
        self._timer = None
        try:
            busy = self._dispatch_all()
            if self._waiters:
                self._link.check_timeout()
        except TimeoutError as error:
            busy = True
            self._wake(error)
        self._exchange()
        self._wake()
        if busy:
            self._timer = asyncio.get_running_loop().call_later(TICK, self._tick)

    def _wake(self, error: Exception | None = None) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if waiter.done():
                continue
            if error:
                waiter.set_exception(error)
            else:
                waiter.set_result(None)


class AsyncMonitor:
    """It subscribes on entering `async with`, or else when it is first read."""

    def __init__(
        self,
        endpoint: str | None = None,
        streams: Iterable[str] | None = None,
        kinds: Iterable[str] | None = None,
        timeout: float = 10.0,
    ) -> None:
        self._subscription = endpoint, topics(streams, kinds), timeout
        self._sockets: tuple[zmq.Socket[bytes], zmq.asyncio.Socket] | None = None

    async def receive(self, timeout: float | None = None) -> Message | None:
        """The next message, or None after `timeout` seconds."""
        socket = await self._socket()
        await asyncio.sleep(0)  # with data always ready, nothing else would ever run
        if timeout is not None and not await socket.poll(max(0, round(timeout * 1000))):
            return None
        return read_message(*await socket.recv_multipart())

    async def close(self) -> None:
        if self._sockets:
            self._sockets[1].close()
            self._sockets[0].close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message:
        message = None if (await self._socket()).closed else await self.receive()
        if message is None:
            raise StopAsyncIteration
        return message

    async def __aenter__(self) -> Self:
        await self._socket()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _socket(self) -> zmq.asyncio.Socket:
        if self._sockets is None:
            plain = await asyncio.to_thread(subscribed, *self._subscription)
            self._sockets = plain, zmq.asyncio.Socket.from_socket(plain)
        return self._sockets[1]
