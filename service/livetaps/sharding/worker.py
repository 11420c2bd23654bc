"""The program that a worker runs: one shard, for as long as its parent holds the other end of a pipe.

The parent sends a `Brief`, and then `Word`s. The worker sends log records, `Started` or a refusal, and the
answer to each ping.
"""

import logging
import os
import signal
import sys
import threading
from contextlib import suppress
from enum import Enum, auto
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any, NamedTuple

from livetaps import wire
from livetaps.errors import Refused
from livetaps.server.process import allow_many_files, settle_in
from livetaps.sharding.placement import Address

if TYPE_CHECKING:
    from livetaps.sharding.shard import Shard


class Brief(NamedTuple):
    number: int
    shards: int
    listen_on: Address
    options: dict[str, Any]
    streams: list[wire.Open]
    log_level: int
    holder: bytes  # the same for each of a keeper's workers, since it sees one dead before it starts the next


class Started(NamedTuple):
    address: Address
    streams: int


class Word(Enum):
    STOP = auto()
    PING = auto()


class _ToParent(logging.Handler):
    def __init__(self, parent: Connection) -> None:
        super().__init__()
        self._parent = parent

    def emit(self, record: logging.LogRecord) -> None:
        trace = record.exc_info and logging.Formatter().formatException(record.exc_info)
        as_text = {"msg": record.getMessage(), "args": None, "exc_info": None, "exc_text": trace}
        self.send(logging.makeLogRecord(vars(record) | as_text))

    def send(self, message: object) -> None:
        assert self.lock
        with self.lock, suppress(OSError):  # with the parent gone, this process is about to end
            self._parent.send(message)


class _Listener(threading.Thread):
    """Does what the parent says. While the shard serves, a ping is answered only by way of its loop."""

    def __init__(self, parent: Connection, to_parent: _ToParent) -> None:
        super().__init__(daemon=True)
        self._parent, self._to_parent = parent, to_parent
        self.stopping = threading.Event()
        self.serving: Shard | None = None

    def run(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                if self._parent.recv() is Word.STOP:
                    self.stopping.set()
                elif shard := self.serving:
                    shard.next_turn().add_done_callback(self._answer)
                else:
                    self._answer()
        # At once, since the folder's lock went with the parent. The journals hold all that was taken.
        os._exit(1)

    def _answer(self, *_: object) -> None:
        self._to_parent.send(Word.PING)


def main() -> None:
    parent = Connection(int(sys.argv[1]))
    brief: Brief = parent.recv()
    to_parent = _ToParent(parent)
    listener = _Listener(parent, to_parent)
    listener.start()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.basicConfig(handlers=[to_parent])
    logging.captureWarnings(True)
    logging.getLogger("livetaps").setLevel(brief.log_level)
    allow_many_files()
    with suppress(KeyboardInterrupt):
        _serve(brief, to_parent, listener)


def _serve(brief: Brief, to_parent: _ToParent, listener: _Listener) -> None:
    from livetaps.sharding.shard import Shard  # slow, so only now that the parent is watched

    try:
        shard = Shard(
            brief.number, brief.shards, brief.listen_on, brief.options, brief.streams, holder=brief.holder
        )
    except (Refused, OSError) as error:
        to_parent.send(Refused(str(error)))
        sys.exit(1)
    try:
        settle_in()
        listener.serving = shard
        to_parent.send(Started(shard.address, len(shard.server.store.journals)))
        while not (listener.stopping.wait(0.25) or shard.wait(0)):
            pass
    finally:
        listener.serving = None
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        shard.stop()
