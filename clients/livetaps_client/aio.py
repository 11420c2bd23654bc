"""The asyncio twins of `Client` and `Monitor`. Every verb and property of a stream is awaited."""

import asyncio
import copy
import time
from collections import deque
from collections.abc import Iterable
from functools import partial
from itertools import chain
from typing import Any, Self

import zmq
import zmq.asyncio

from livetaps.errors import Refused
from livetaps_client.client import Client
from livetaps_client.connection import TICK, Connection
from livetaps_client.gaps import Gaps
from livetaps_client.keys import KeyFile
from livetaps_client.link import NoAnswer
from livetaps_client.messages import Message, Selection
from livetaps_client.monitor import FILLING_TIMEOUT, deadline_after, milliseconds, next_message, subscribed
from livetaps_client.service_verbs import ServiceVerbs
from livetaps_client.session import MINDING, WINDOW, Call, Result, Steps
from livetaps_client.stream_verbs import StreamVerbs
from livetaps_client.twins import Awaited, verb
from livetaps_client.writer import LINGER, Writer

_FAIR = 0.001  # seconds for which a monitor reads on without letting other tasks run


class AsyncStream(StreamVerbs["AsyncStream"], Awaited):
    _client: "AsyncClient"

    @verb
    def process(
        self, x: Any = None, d: Any = None, *, t: Any = None, sure: bool = False
    ) -> Steps[tuple[Any, Any]]:
        """y and e. `t` is the time of each sample, or of the first. Large arrays go as pipelined pushes.

        With `sure`, a time is believed however far it is from the last.
        """
        writer = self._writer
        return writer.process_soon(x, d) if t is None else writer.process(x, d, t, sure)

    async def send(self, x: Any = None, d: Any = None, *, t: Any = None, sure: bool = False) -> None:
        """Like `process`, but it does not wait for the result. A later verb raises any refusal."""
        writer, client = self._writer, self._client
        try:
            if t is None and not client._closed and self.name not in client._turns:
                if writer.takes_as_number(x, d):
                    writer.numbers += x, d
                    return
                if writer.batches(x, d):
                    return
            await self._run(writer.send(x, d, t, sure))
        finally:
            if not writer.listed:
                client._linger(writer)
                client._keep_ticking()


class AsyncClient(ServiceVerbs[AsyncStream], Awaited):
    """Tasks may share one: verbs on different streams overlap, and those on one stream take turns."""

    def _prepare(self) -> None:
        self._turns: dict[str, deque[Call]] = {}  # for each stream, the verb under way and those behind it
        self._waiters: dict[Call | None, deque[asyncio.Future[None]]] = {}  # None: for room
        self._timer: asyncio.TimerHandle | None = None
        self._watched: dict[Connection, int] = {}
        self._delay = self._yielded = 0.0
        self._link.before_closing = self._unwatch

    async def close(self) -> None:
        """Deliver all that was sent, and disconnect."""
        if self._closed:
            return
        try:
            await self._run(self._finish())
        finally:
            self._closed = True
            if self._timer:
                self._timer.cancel()
            self._link.close()
            self._fail(Refused("this client is closed"), list(self._waiters))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _handle(self, writer: Writer) -> AsyncStream:
        return AsyncStream(self, writer)

    def _in_turn(self, name: str, steps: Steps[Result]) -> Steps[Result]:
        queue = self._turns.setdefault(name, deque())
        queue.append(turn := Call(0, b"", 0))  # it is answered when those before it have ended
        try:
            while queue[0] is not turn:
                yield turn
            if time.monotonic() > self._yielded + LINGER:  # sends that never wait must not starve other tasks
                self._yielded = time.monotonic()
                asyncio.get_running_loop().call_soon(self._wake, turn)
                yield turn
            return (yield from steps)
        finally:
            queue.remove(turn)
            if queue:
                self._wake(queue[0])
            else:
                del self._turns[name]

    async def _run(self, steps: Steps[Result], name: str | None = None) -> Result:
        self._require_open()
        steps = steps if name is None else self._in_turn(name, steps)
        if not self._waiters:
            self._link.silence = 0.0
        try:
            while True:
                awaited, waiter = next(steps), asyncio.get_running_loop().create_future()
                self._waiters.setdefault(awaited, deque()).append(waiter)
                self._exchange()
                self._keep_ticking()
                try:
                    await waiter
                except asyncio.CancelledError:
                    self._wake(awaited)  # so that nothing is left of this wait; the others only look again
                    raise
                self._require_open()
        except StopIteration as end:
            result: Result = end.value
        finally:
            steps.close()
        self._exchange()
        return result

    def _exchange(self, signalled: Connection | None = None) -> None:
        """A descriptor signals only changes, and a send can swallow one, so read until it is empty."""
        if self._closed:
            return
        link, loop = self._link, asyncio.get_running_loop()
        link.transmit()
        for answered in link.replies(signalled):
            self._wake(answered)
        if None in self._waiters and self._session.unanswered_bytes < WINDOW:
            self._make_way()
        if link.can_transmit:
            loop.call_soon(self._exchange)
        if len(self._watched) < len(link.routes.connections):
            for connection in set(link.routes.connections) - self._watched.keys():
                self._watched[connection] = descriptor = connection.socket.fileno()
                loop.add_reader(descriptor, self._exchange, connection)
            loop.call_soon(self._exchange)

    def _unwatch(self, connection: Connection) -> None:
        if connection in self._watched:
            asyncio.get_running_loop().remove_reader(self._watched.pop(connection))

    def _keep_ticking(self, delay: float = LINGER) -> None:
        if self._timer and self._delay > TICK >= delay:
            self._timer.cancel()
            self._timer = None
        if not (self._timer or self._closed):
            self._timer, self._delay = asyncio.get_running_loop().call_later(delay, self._tick), delay

    def _tick(self) -> None:
        self._timer = None
        self._dispatch_lingering()
        routes = self._link.routes
        try:
            self._exchange()
            if self._session.minding:
                self._session.sync_idle()
            if self._session.unanswered or self._session.minding:
                self._link.tick()
                if self._waiters:
                    self._link.check_timeout()
                self._exchange()
        except (NoAnswer, Refused) as error:
            held = [None, *routes.front.calls.values()]  # streams of other shards carry on
            self._fail(error, held if routes.stalled else list(self._waiters))
        if (busy := self._session.unanswered or None in self._waiters) or self._session.minding:
            self._keep_ticking(TICK if busy else MINDING)

    def _wake(self, awaited: Call | None) -> None:
        for waiter in self._waiters.pop(awaited, ()):
            if not waiter.done():
                waiter.set_result(None)

    def _make_way(self) -> None:
        """For one task, whose next step ends in `_exchange`. Waking all would take time by their square."""
        queue = self._waiters[None]
        while queue:
            if not (waiter := queue.popleft()).done():
                waiter.set_result(None)
                break
        if not queue:
            del self._waiters[None]

    def _fail(self, error: Exception, awaited: Iterable[Call | None]) -> None:
        for waiter in chain.from_iterable(self._waiters.pop(call, ()) for call in awaited):
            if not waiter.done():
                waiter.set_exception(copy.copy(error))


class AsyncMonitor:
    """It subscribes on entering `async with`, or else when it is first read."""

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
        self._selection = Selection(streams, kinds, fill_gaps)
        self._new_client = partial(Client, endpoint, timeout, secret_key=secret_key, server_key=server_key)
        self._filling: tuple[AsyncClient, Gaps] | None = None
        if fill_gaps:
            client = AsyncClient(endpoint, timeout, secret_key=secret_key, server_key=server_key)
            self._filling = client, Gaps(client._session, self._selection)
        self._subscribing: asyncio.Task[None] | None = None
        self._sockets: tuple[zmq.asyncio.Socket, zmq.Socket[bytes]] | None = None
        self._closed, self._yielded = False, 0.0

    async def receive(self, timeout: float | None = None) -> Message | None:
        """The next message, or None after `timeout` seconds or once it is closed."""
        await self._subscribed()
        if (
            now := time.monotonic()
        ) > self._yielded + _FAIR:  # with data always ready, nothing else would run
            self._yielded = now
            await asyncio.sleep(0)
        if self._filling:
            return await self._filled(*self._filling, deadline_after(timeout))
        return await self._next(timeout)

    async def _filled(self, client: AsyncClient, gaps: Gaps, deadline: float) -> Message | None:
        while not self._closed:
            if not gaps.pending and (message := await self._next(min(deadline, gaps.due) - time.monotonic())):
                gaps.take(message)
                continue
            if gaps.has_work:
                try:
                    if message := await client._run(gaps.step()):
                        return message
                except (NoAnswer, Refused) as error:
                    if isinstance(error, Refused) and not self._closed:
                        raise
            if time.monotonic() >= deadline:
                break
        return None

    async def _next(self, timeout: float | None) -> Message | None:
        if not self._sockets:
            return None
        socket, plain = self._sockets
        try:
            while not (
                message := next_message(plain)
            ):  # only waiting is awaited, so cancelling loses nothing
                if not await socket.poll(milliseconds(timeout)) or self._closed:
                    return None
        except asyncio.CancelledError:
            if self._closed and not ((task := asyncio.current_task()) and task.cancelling()):
                return None  # closing a socket cancels the waits on it
            raise
        return message

    async def close(self) -> None:
        self._closed = True
        sockets, self._sockets = self._sockets, None
        for socket in sockets or ():
            socket.close()
        if self._filling:
            await self._filling[0].close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message:
        message = await self.receive()
        if message is None:
            raise StopAsyncIteration
        return message

    async def __aenter__(self) -> Self:
        try:
            await self._subscribed()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _subscribed(self) -> None:
        if not (self._sockets or self._closed):
            if self._subscribing is None or self._subscribing.done():
                self._subscribing = asyncio.create_task(self._subscribe())
            await asyncio.shield(self._subscribing)

    async def _subscribe(self) -> None:
        if self._filling:
            client, gaps = self._filling
            await client._run(gaps.start())
            client._link.set_timeout(FILLING_TIMEOUT)
        plain = await asyncio.to_thread(subscribed, self._new_client, self._selection.topics)
        self._sockets = zmq.asyncio.Socket.from_socket(plain), plain
        if self._closed:
            await self.close()
