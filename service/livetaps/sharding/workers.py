"""A service as a front and several local processes, each of which is started again if it dies or hangs."""

import logging
import os
import secrets
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from livetaps import wire
from livetaps.config import resolve_options
from livetaps.errors import Refused
from livetaps.receiver import Receiver
from livetaps.server.sockets import is_local
from livetaps.sharding.front import Front
from livetaps.sharding.hop import HUNG
from livetaps.sharding.placement import Address
from livetaps.sharding.worker import Brief, Started, Word
from livetaps.store import folder
from livetaps.store.disk import Disk

log = logging.getLogger("livetaps.workers")

_LEAST_PAUSE, _MOST_PAUSE = 0.1, 10.0  # seconds before a restart, doubling while deaths follow each other
_SETTLED = 30.0  # seconds of life after which a death is a new matter
_LAST_CALL = 60.0  # seconds that stopping workers have for their snapshots
_STARTING = 60.0  # seconds of silence that are allowed while a worker loads its libraries
_TICK = (
    0.25  # seconds. Silence is counted in these, so that a pause of the parent's own is not held against it
)
_PROGRAM = "from livetaps.sharding.worker import main; main()"


class Workers:
    """Used as a `Server` is, with the option `workers`. Every worker is serving by the time it is made."""

    def __init__(
        self,
        bind: str | None = None,
        publish: str | None = None,
        feed: str | None = None,
        *,
        workers: int,
        streams: Iterable[wire.Open] = (),
        webhook: Receiver | None = None,
        **options: Any,
    ) -> None:
        options = resolve_options(
            {"bind": bind, "publish": publish, "feed": feed, "workers": workers} | options
        )
        shards, streams = options.pop("workers"), list(streams)
        with ExitStack() as stack:
            state = options["state"] or Path(stack.enter_context(TemporaryDirectory(prefix="livetaps-")))
            self.state = options["state"] = state.resolve()
            stack.callback(os.close, folder.claim(self.state, Disk()))
            self._front = front = Front(shards=shards, webhook=webhook, **options)
            self.endpoint, self.publish, self.feed = front.endpoint, front.publish, front.feed
            self.metrics, self.wakeup_fd = front.metrics, front.wakeup_fd
            self._keepers: list[_Keeper] = []
            stack.callback(self._stop_workers)
            try:
                for index in range(shards):
                    listen_on = beside(Address(self.endpoint, self.publish, self.feed), index)
                    level, holder = log.getEffectiveLevel(), secrets.token_hex().encode()
                    brief = Brief(index, shards, listen_on, options, streams, level, holder)
                    self._keepers.append(_Keeper(brief, partial(front.place, index)))
                self.streams_found = sum(keeper.started.result().streams for keeper in self._keepers)
            except BaseException:
                front.close()
                raise
            self._parts = stack.pop_all()

    def stop(self) -> None:
        """From any thread, or a signal handler."""
        self._front.stop()

    def run(self) -> None:
        """The front ends first, so that the shards get all that it holds."""
        with self._parts:
            self._front.run()

    def _stop_workers(self) -> None:
        for keeper in self._keepers:
            keeper.stop()
        deadline = time.monotonic() + _LAST_CALL
        for keeper in self._keepers:
            keeper.wait(deadline)


def beside(front: Address, index: int) -> Address:
    """Where a worker listens: never more widely than the front, which alone subscribes to it and feeds it."""

    def near(endpoint: str, private: bool) -> str:
        if endpoint.startswith("ipc://"):
            return f"{endpoint}.{index}"
        return (
            "tcp://127.0.0.1:*" if private and not is_local(endpoint) else f"{endpoint.rpartition(':')[0]}:*"
        )

    return Address(near(front.requests, False), near(front.publish, True), near(front.feed, True))


class _Keeper:
    """A thread that keeps one shard running, and passes on what it logs."""

    def __init__(self, brief: Brief, place: Callable[[Address | None], None]) -> None:
        self._brief, self._place = brief, place
        self.started: Future[Started] = Future()  # for the first time
        self._stopping, self._changing = threading.Event(), threading.Lock()
        self._spawn()
        self._thread = threading.Thread(
            target=self._keep, name=f"livetaps-worker-{brief.number}", daemon=True
        )
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._say(Word.STOP)

    def wait(self, deadline: float) -> None:
        self._thread.join(max(0.0, deadline - time.monotonic()))
        if self._thread.is_alive():
            log.warning(
                "Worker %d did not stop in time, so its journals will be replayed.", self._brief.number
            )
            self.process.kill()
            self._thread.join()

    def _say(self, word: Word) -> None:
        with self._changing, suppress(OSError):  # it is dead already
            self._pipe.send(word)

    def _spawn(self) -> None:
        """In a session of its own, so that Ctrl-C reaches only the parent, which stops things in order."""
        self._pipe: Connection
        self._pipe, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, str(theirs.fileno())],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        with suppress(OSError):  # that it has died is found by reading
            self._pipe.send(self._brief)

    def _keep(self) -> None:
        number, pause = self._brief.number, _LEAST_PAUSE
        while True:
            born = time.monotonic()
            cause = self._attend(HUNG + pause)  # a machine that is only overloaded gets longer each time
            if not self.started.done():
                self.started.set_exception(Refused(f"worker {number} cannot start: {cause}"))
                return
            if self._stopping.is_set():
                return
            self._place(None)
            if time.monotonic() - born > _SETTLED:
                pause = _LEAST_PAUSE
            log.error("Worker %d is down: %s. It starts again in %.1f s.", number, cause, pause)
            while True:
                if self._stopping.wait(pause):
                    return
                pause = min(2 * pause, _MOST_PAUSE)
                if self._respawn():
                    break

    def _respawn(self) -> bool:
        with self._changing:
            if self._stopping.is_set():
                return False
            try:
                self._spawn()
            except OSError as error:
                log.error("Worker %d cannot start yet: %s", self._brief.number, error)
                return False
        return True

    def _attend(self, patience: float) -> str:
        """Until the process ends, or is ended for so many seconds of silence. Gives the reason."""
        number, cause, silence, limit = self._brief.number, None, 0.0, _STARTING
        with suppress(EOFError, OSError):
            while silence <= limit or self._stopping.is_set():
                if not self._pipe.poll(_TICK):
                    if not silence:
                        self._say(Word.PING)
                    silence += _TICK
                    continue
                match self._pipe.recv():
                    case Word.PING:
                        silence = 0.0
                    case logging.LogRecord() as record:
                        record.msg = f"Worker {number}: {record.msg}"
                        logging.getLogger(record.name).handle(record)
                    case Started(address) as started:
                        silence, limit = 0.0, patience
                        self._place(address)
                        log.info("Worker %d is process %d.", number, self.process.pid)
                        if not self.started.done():
                            self.started.set_result(started)
                    case Refused() as error:
                        cause = str(error)
            cause = f"it hung for {limit:.0f} s, and was killed"
            self.process.kill()
        status = self.process.wait()
        with self._changing:
            self._pipe.close()
        if status < 0:
            return cause or f"it got signal {-status} ({signal.strsignal(-status)})"
        return cause or f"it exited with status {status}"
