"""How another thread gets an answer from the loop."""

import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from livetaps.server.tasks import Tasks

Answer = TypeVar("Answer")

PATIENCE = 8.0  # seconds: more than the disk is given, and less than Prometheus waits


class Question(Generic[Answer]):
    """Those who ask at the same time share one answer, so no number of them can pile work on the loop."""

    def __init__(self, tasks: Tasks, work: Callable[[], Awaitable[Answer]]) -> None:
        self._tasks, self._work = tasks, work
        self._answer: Future[Answer] | None = None
        self._asking = threading.Lock()

    def ask(self) -> Answer:
        """Raises TimeoutError if the loop is stuck."""
        with self._asking:
            answer = self._answer
            if answer is None or answer.done():
                self._answer = answer = Future()
                self._tasks.call_soon(lambda: self._tasks.start(self._settle(answer)))
        return answer.result(PATIENCE)

    async def _settle(self, answer: Future[Answer]) -> None:
        try:
            answer.set_result(await self._work())
        except Exception as error:
            answer.set_exception(error)
