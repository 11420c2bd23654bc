"""`Client`, whose verbs block."""

import atexit
import threading
import time
from typing import Any, Self

from livetaps_client.session import Result, Steps
from livetaps_client.verbs import ServiceVerbs, StreamVerbs
from livetaps_client.writer import LINGER, Writer


class Stream(StreamVerbs):
    _client: "Client"

    def send(self, x: Any = None, d: Any = None) -> None:
        """Like `process`, but it does not wait for the result. A later verb raises any refusal."""
        writer, client = self._writer, self._client
        if writer.takes_as_number(x, d) and not client._closed:
            writer.numbers += x, d
        else:
            client._run(writer.send(x, d))
        if not client._courier:
            client._start_courier()


class Client(ServiceVerbs):
    """A connection to a service. Threads may share one; their verbs take turns."""

    def __init__(self, endpoint: str | None = None, timeout: float = 10.0) -> None:
        super().__init__(endpoint, timeout)
        self._lock = threading.Lock()
        self._courier = False  # whether a thread is delivering what `send` has left

    def close(self) -> None:
        """Deliver all that was sent, and disconnect."""
        if self._closed:
            return
        try:
            self._run(self._flush_all())
        finally:
            atexit.unregister(self.close)
            with self._lock:
                self._closed = True
                self._link.socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _handle(self, writer: Writer) -> Stream:
        return Stream(self, writer)

    def _run(self, steps: Steps[Result], name: str | None = None) -> Result:
        link = self._link
        with self._lock:
            if self._closed:
                self._require_open()
            link.begin()
            try:
                while True:
                    next(steps)
                    link.wait()
            except StopIteration as end:
                if link.session.unsent:
                    link.transmit()
                result: Result = end.value
                return result
            finally:
                steps.close()

    def _start_courier(self) -> None:
        self._courier = True
        atexit.unregister(self.close)
        atexit.register(self.close)  # a program that just ends still delivers what it sent
        threading.Thread(target=self._deliver, name="livetaps-courier", daemon=True).start()

    def _deliver(self) -> None:
        idle = 0
        while True:
            time.sleep(LINGER)
            with self._lock:
                if self._closed:
                    return
                idle = 0 if self._dispatch_all() else idle + 1
                if idle * LINGER > 2:
                    self._courier = False  # first, so that a send after the last look starts another
                    if not any(writer.batched for writer in self._writers.values()):
                        return
                    self._courier, idle = True, 0
