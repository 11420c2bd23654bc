"""The program that a worker runs: one shard, for as long as its parent holds the other end of a pipe.

The parent sends a `Brief`, and None to stop it. The worker sends log records, and `Started` or a refusal.
"""

import logging
import os
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from livetaps import wire
from livetaps.errors import Refused
from livetaps.server.process import allow_many_files, settle_in
from livetaps.sharding.placement import Address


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


def main() -> None:
    parent, stopping = Connection(int(sys.argv[1])), threading.Event()
    brief: Brief = parent.recv()
    threading.Thread(target=_obey, args=(parent, stopping), daemon=True).start()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    to_parent = _ToParent(parent)
    logging.basicConfig(handlers=[to_parent])
    logging.captureWarnings(True)
    logging.getLogger("livetaps").setLevel(brief.log_level)
    allow_many_files()
    with suppress(KeyboardInterrupt):
        _serve(brief, to_parent, stopping)


def _serve(brief: Brief, to_parent: _ToParent, stopping: threading.Event) -> None:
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
        to_parent.send(Started(shard.address, len(shard.server.store.journals)))
        while not (stopping.wait(0.25) or shard.wait(0)):
            pass
    finally:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        shard.stop()


def _obey(parent: Connection, stopping: threading.Event) -> None:
    with suppress(EOFError, OSError):
        while True:
            parent.recv()
            stopping.set()
    os._exit(1)  # at once, since the folder's lock went with the parent. The journals hold all that was taken
