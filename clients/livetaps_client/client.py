"""`Client`, whose verbs block."""

import atexit
import threading
import time
from typing import Any, Self

from livetaps.errors import Refused
from livetaps_client.link import NoAnswer
from livetaps_client.service_verbs import ServiceVerbs
from livetaps_client.session import MINDING, Result, Steps
from livetaps_client.stream_verbs import StreamVerbs
from livetaps_client.twins import Blocking
from livetaps_client.writer import LINGER, Writer


class Stream(StreamVerbs["Stream"], Blocking):
    _client: "Client"

    def process(self, x: Any = None, d: Any = None, *, t: Any = None, sure: bool = False) -> tuple[Any, Any]:
        """y and e. `t` is the time of each sample, or of the first. Large arrays go as pipelined pushes.

        With `sure`, a time is believed however far it is from the last.
        """
        writer, client = self._writer, self._client
        with client._lock:
            if t is not None or writer.joined:
                return client._run(writer.process(x, d, t, sure))
            flat_x, flat_d, shape = writer.shapes.flatten(x, d)
            if client._closed or (call := writer.push_at_once(flat_x, flat_d)) is None:
                return client._run(writer.process(x, d))
            try:
                client._link.exchange(call)
            except BaseException as error:
                writer.take_back([call], call.at)
                client._recover(error)
                raise
            return writer.results(call, shape)

    def send(self, x: Any = None, d: Any = None, *, t: Any = None, sure: bool = False) -> None:
        """Like `process`, but it does not wait for the result. A later verb raises any refusal."""
        writer, client = self._writer, self._client
        try:
            if t is None and not client._closed:
                if writer.takes_as_number(x, d):
                    writer.numbers += x, d
                    return
                with client._lock:
                    if writer.batches(x, d):
                        return
            client._run(writer.send(x, d, t, sure))
        finally:
            if not writer.listed:
                client._linger(writer)


class Client(ServiceVerbs[Stream], Blocking):
    """A connection to a service. Threads may share one; their verbs take turns."""

    def _prepare(self) -> None:
        self._lock = threading.RLock()
        self._courier: threading.Thread | None = None  # it delivers what `send` has left
        self._posted = threading.Event()

    def close(self) -> None:
        """Deliver all that was sent, and disconnect."""
        with self._lock:
            if self._closed:
                return
            try:
                self._run(self._finish())
            finally:
                self._closed = True
                self._link.close()
                self._posted.set()
                atexit.unregister(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _handle(self, writer: Writer) -> Stream:
        return Stream(self, writer)

    def _run(self, steps: Steps[Result], name: str | None = None) -> Result:
        link = self._link
        with self._lock:
            self._require_open()
            link.silence = 0.0
            try:
                while True:
                    next(steps)
                    link.wait()
            except StopIteration as end:
                link.transmit()
                result: Result = end.value
                return result
            except BaseException as error:
                steps.close()
                self._recover(error)
                raise

    def _recover(self, error: BaseException) -> None:
        """Ctrl-C can come between reading a reply and noting it, so whatever is unanswered is asked again."""
        if not isinstance(error, Refused | NoAnswer):
            self._link.dial()

    def _linger(self, writer: Writer) -> None:
        super()._linger(writer)
        if not self._posted.is_set():
            self._posted.set()
        if self._courier is None:
            with self._lock:
                if self._courier is None and not self._closed:
                    atexit.register(self.close)  # a program that just ends still delivers what it sent
                    self._courier = threading.Thread(target=self._deliver, name="livetaps", daemon=True)
                    self._courier.start()

    def _deliver(self) -> None:
        link, session = self._link, self._session
        while True:
            self._posted.wait(MINDING if session.minding else None)
            time.sleep(LINGER)
            with self._lock:
                if self._closed:
                    return
                self._posted.clear()
                self._dispatch_lingering()
                link.transmit()
                for _ in link.replies():
                    pass
                if session.minding:
                    session.sync_idle()
                if session.unanswered or session.minding:
                    link.tick()
                if session.unanswered:
                    self._posted.set()
