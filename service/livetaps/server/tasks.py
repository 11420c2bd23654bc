"""Requests that must wait, as coroutines that the server's loop resumes when a future is done.

asyncio would do this too, but its loop would add more to each push than the filter takes.
"""

import socket
import time
import types
from collections import deque
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

Result = TypeVar("Result")
Task = Coroutine[Future[Any], None, None]

_THREADS = 64  # more than there are cores, so that a short job need not queue behind long ones
_LEAST_SLICE, _MOST_SLICE = 0.00025, 0.002  # seconds of a long job, before the loop has its turn


@types.coroutine
def finished(future: Future[Result]) -> Generator[Future[Result], None, Result]:
    yield future
    return future.result()


class Tasks:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_THREADS, "livetaps")
        self._ready: deque[Task] = deque()
        self._calls: deque[Callable[[], None]] = deque()
        self.waiting = 0
        self.alarm, self.bell = socket.socketpair()  # the loop watches the first
        self.alarm.setblocking(False)
        self.bell.setblocking(False)

    def start(self, task: Task) -> None:
        """Run it until it has to wait."""
        try:
            future = task.send(None)
        except StopIteration:
            return
        self.waiting += 1
        future.add_done_callback(lambda _: self._resume_soon(task))

    async def in_thread(self, work: Callable[..., Result], *arguments: Any) -> Result:
        return await finished(self._threads.submit(work, *arguments))

    def call_soon(self, function: Callable[[], None]) -> None:
        """From any thread: have the loop call it."""
        self._calls.append(function)
        self.ring()

    async def pause(self) -> None:
        """Let the loop take a turn."""
        done: Future[None] = Future()
        done.set_result(None)
        await finished(done)

    def resume(self) -> None:
        with suppress(BlockingIOError):
            self.alarm.recv(4096)
        for _ in range(len(self._ready)):
            self.waiting -= 1
            self.start(self._ready.popleft())
        while self._calls:
            self._calls.popleft()()

    def ring(self) -> None:
        """Wake the loop, from any thread."""
        with suppress(OSError):  # it is awake already, or gone
            self.bell.send(b"!")

    def close(self) -> None:
        self._threads.shutdown()
        self.alarm.close()
        self.bell.close()

    def _resume_soon(self, task: Task) -> None:
        self._ready.append(task)
        self.ring()


class Slices:
    """Cuts a task's long job into pieces, between which the loop takes a turn.

    A piece is a third as long as the turn before it, so that the job also ends when the service is busy.
    """

    def __init__(self, tasks: Tasks) -> None:
        self._tasks, self._worked = tasks, 0.0
        self._begin(0.0)

    @property
    def worked(self) -> float:
        """The processor's seconds, in the job alone."""
        return self._worked + time.thread_time() - self._began

    def spent(self) -> bool:
        return time.monotonic() >= self._ends

    async def pause(self) -> None:
        self._worked, paused = self.worked, time.monotonic()
        await self._tasks.pause()
        self._begin(time.monotonic() - paused)

    def _begin(self, turn: float) -> None:
        self._began = time.thread_time()
        self._ends = time.monotonic() + min(max(turn / 3, _LEAST_SLICE), _MOST_SLICE)
