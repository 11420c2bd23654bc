"""Posts events to one URL, from a thread of its own. Nothing here may log the URL or the headers."""

import json
import logging
import secrets
import socket
import threading
import time
from collections import Counter, OrderedDict, deque
from contextlib import closing, suppress
from datetime import UTC, datetime
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from itertools import count
from typing import NamedTuple

from livetaps import __version__
from livetaps.receiver import Receiver

log = logging.getLogger("livetaps.server")

MOST_WAITING = 10_000  # events. Beyond that the oldest go
MOST_ALIKE = 10  # of one kind and one stream, so that a noisy stream cannot crowd out the others
MOST_IN_POST = 1000
INTERVAL = 1.0  # seconds from one post to the next, which is what chat services allow
TIMEOUT = 10.0  # seconds for one attempt
RETRIES = (1.0, 2.0, 4.0, 8.0, 16.0)  # seconds before each further attempt
REMINDER = 60.0  # seconds between tries at telling of dropped events, if no new ones come
_GATHER = 0.05  # seconds for which the first event waits for others with the same cause
_LAST_CALL = 0.2  # seconds that a stopping service gives a receiver which was answering
_LINES, _LONGEST_MESSAGE = 10, 1000
_LONGEST_TEXT = 1900  # characters, within the least that a chat service takes
# What chat services read as links, mentions or formatting, even in a code span, becomes its full-width twin.
_INERT = {ord(mark): ord(mark) + 0xFEE0 for mark in "`<>&@\\*[]~|/"}


class _Event(NamedTuple):
    stream: str
    event: str
    at: int
    message: str
    time: float


class Webhook:
    def __init__(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._waiting: OrderedDict[int, _Event] = OrderedDict()
        self._alike: dict[tuple[str, str], deque[int]] = {}  # the keys in `_waiting`, by stream and kind
        self._numbers = count()
        self._untold: Counter[str] = Counter()  # dropped events that the receiver has not heard of
        self._posting = 0  # events
        self._answering = True
        self._changed, self._closing = threading.Condition(), threading.Event()
        self.outcomes = {"delivered": 0, "dropped": 0}
        self._thread = threading.Thread(target=self._work, name="livetaps-webhook", daemon=True)
        self._thread.start()

    def event(self, stream: str, event: str, at: int, message: str) -> None:
        """From any thread. It never waits for the receiver."""
        if event not in self._receiver.events:
            return
        with self._changed:
            if len(self._alike.get((stream, event), ())) == MOST_ALIKE:
                self._drop([self._take(self._alike[stream, event][0])])
            elif len(self._waiting) == MOST_WAITING:
                self._drop([self._take(next(iter(self._waiting)))])
            number = next(self._numbers)
            self._waiting[number] = _Event(stream, event, at, message[:_LONGEST_MESSAGE], time.time())
            self._alike.setdefault((stream, event), deque()).append(number)
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closing.set()
            self._changed.notify()
        self._thread.join(_LAST_CALL if self._answering else 0)
        with self._changed:
            if left := len(self._waiting) + self._posting + self._untold.total():
                log.warning("Events that the webhook has not been told of: %d.", left)

    def _take(self, number: int) -> _Event:
        """Always the oldest of those alike."""
        event = self._waiting.pop(number)
        self._alike[event[:2]].popleft()
        if not self._alike[event[:2]]:
            del self._alike[event[:2]]
        return event

    def _drop(self, events: list[_Event]) -> None:
        self._untold.update(each.event for each in events)
        self.outcomes["dropped"] += len(events)

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._waiting or self._closing.is_set(), REMINDER if self._untold else None
                )
            stopping = self._closing.wait(_GATHER)
            with self._changed:
                if stopping and not (self._waiting and self._answering):
                    return
                events = [self._take(number) for number in list(self._waiting)[:MOST_IN_POST]]
                dropped, self._posting = self._untold.copy(), len(events)
            if dropped and self._answering:
                log.warning("Events came too fast for the webhook. Dropped: %s.", _counted(dropped))
            failure = self._deliver(_body(events, dropped))
            with self._changed:
                self._posting = 0
                if failure:
                    self._drop(events)
                else:
                    self._untold -= dropped
                    self.outcomes["delivered"] += len(events)
            if failure and not self._closing.is_set():
                log.error("The webhook failed: %s. Events dropped: %d.", failure, len(events))
            self._closing.wait(INTERVAL)

    def _deliver(self, body: bytes) -> str | None:
        """Gives the cause, if it failed in the end."""
        pauses = iter(RETRIES)
        while True:
            try:
                status = self._post(body)
            except (OSError, ValueError, HTTPException) as error:  # their own words can quote the URL
                failure, passing = f"it did not answer ({type(error).__name__})", True
            else:
                if 200 <= status < 300:
                    self._answering = True
                    return None
                failure = f"it answered {status}" + ", and redirects are not followed" * (status // 100 == 3)
                passing = status >= 500 or status in (
                    HTTPStatus.REQUEST_TIMEOUT,
                    HTTPStatus.TOO_MANY_REQUESTS,
                )
            self._answering = False
            if not passing or (pause := next(pauses, None)) is None or self._closing.wait(pause):
                return failure

    def _post(self, body: bytes) -> int:
        receiver = self._receiver
        headers = {"content-type": "application/json", "user-agent": f"livetaps/{__version__}"}
        kind = HTTPSConnection if receiver.secure else HTTPConnection
        with closing(kind(receiver.host, receiver.port, timeout=TIMEOUT)) as connection:
            connection.connect()
            # The socket's timeout is for each read, which an answer that trickles would never reach.
            deadline = threading.Timer(TIMEOUT, _cut, [connection.sock])
            deadline.daemon = True
            deadline.start()
            try:
                connection.request("POST", receiver.target, body, headers | receiver.headers)
                with connection.getresponse() as response:
                    return response.status
            finally:
                deadline.cancel()


def _cut(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _body(events: list[_Event], dropped: Counter[str]) -> bytes:
    listed = [
        each._asdict() | {"time": datetime.fromtimestamp(each.time, UTC).isoformat(timespec="milliseconds")}
        for each in events
    ]
    post = {"id": secrets.token_hex(8), "text": _text(events, dropped), "events": listed, "dropped": dropped}
    return json.dumps(post).encode()


def _text(events: list[_Event], dropped: Counter[str]) -> str:
    """For people, in a chat. Only `events` has the names exactly."""
    lines = [f"Dropped, and not listed: {_counted(dropped)}."] if dropped else []
    if len(events) > 1:
        lines.append(f"{len(events):,} events: {_counted(Counter(each.event for each in events))}.")
    for index, each in enumerate(events):
        line = f"{_quoted(each.stream)} {each.event} at sample {each.at:,}: {_quoted(each.message)}"
        if index == _LINES or len("\n".join([*lines, line])) > _LONGEST_TEXT:
            lines.append(f"And {len(events) - index:,} more.")
            break
        lines.append(line)
    return "livetaps: " + "\n".join(lines)


def _quoted(text: str) -> str:
    return f"`{' '.join(text.split()).translate(_INERT) or ' '}`"


def _counted(events: Counter[str]) -> str:
    return ", ".join(f"{number:,} {event}" for event, number in events.most_common())
