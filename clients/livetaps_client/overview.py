"""`Overview`: how all of a service's streams are doing, kept up to date by a thread of its own."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

from livetaps.errors import Refused
from livetaps_client.client import Client
from livetaps_client.keys import KeyFile
from livetaps_client.link import NoAnswer
from livetaps_client.messages import Message
from livetaps_client.monitor import Monitor
from livetaps_client.terminal.text import power_in_db
from livetaps_client.trouble import state_of, trouble, urgency

Row = dict[str, Any]
Event = dict[str, Any]
Point = tuple[int, float | None]  # a count of samples, and the error's power then, in dB

HISTORY = 240  # points for each stream: two minutes of a running one
EVENTS = 1000
LOST_SECONDS = 3.0  # without an overview, which the service sends twice a second
ABSENT_SECONDS = 5.0
_FIRST_HISTORY = 60  # points asked for on connecting, so that a late start has something to show
_CONNECT_SECONDS = 2.0
_TICK = 0.1


@dataclass
class _Followed:
    row: Row
    seen: float
    history: deque[Point] = field(default_factory=partial(deque, maxlen=HISTORY))

    def update(self, row: Row, now: float) -> None:
        if recent := row.pop("recent", None):
            for count, mse in zip(recent["count"], recent["mse"], strict=True):
                if not self.history or count > self.history[-1][0]:
                    self.history.append((count, power_in_db(mse)))
        self.row, self.seen = row, now
        if self.history and row.get("count", 0) < self.history[-1][0]:  # a new stream of this name
            self.history.clear()
        if row.get("count", 0) > (self.history[-1][0] if self.history else 0):
            self.history.append((row["count"], power_in_db(row["mse"])))


class Overview:
    """It may start before the service, and outlives it. Any thread may read it.

    `on_event` is called with each event, from the overview's thread.
    """

    def __init__(
        self,
        endpoint: str | None = None,
        *,
        secret_key: KeyFile = None,
        server_key: KeyFile = None,
        on_event: Callable[[Event], None] = lambda event: None,
    ) -> None:
        options: dict[str, Any] = {
            "timeout": _CONNECT_SECONDS,
            "secret_key": secret_key,
            "server_key": server_key,
        }
        with Client(endpoint, **options) as client:
            self.endpoint = client.endpoint  # a bad endpoint or key file is refused here, to the caller
        self._new_client = partial(Client, self.endpoint, **options)
        self._new_monitor = partial(Monitor, self.endpoint, kinds=["overview", "events"], **options)
        self.connected = False  # when it is not, the rows are the last that were known
        self.problem: str | None = None  # why it is not connected, once that is known
        self._on_event = on_event
        self._streams: dict[str, _Followed] = {}
        self._events: deque[Event] = deque(maxlen=EVENTS)
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="livetaps overview", daemon=True)
        self._thread.start()

    def rows(self) -> list[Row]:
        """As from `Client.list`, those in most trouble first, those never fed last, and otherwise by name.

        Each has a `state`, which may be `damaged`, and `trouble`: why and what to do, or None.
        """
        with self._lock:
            rows = [followed.row for followed in self._streams.values()]
        return sorted(rows, key=lambda row: (urgency(row), not row.get("count"), row["stream"]))

    def row(self, name: str) -> Row | None:
        followed = self._streams.get(name)
        return followed.row if followed else None

    def history(self, name: str) -> list[Point]:
        """Oldest first, with a point for each overview in which the stream had advanced."""
        with self._lock:
            return list(self._streams[name].history) if name in self._streams else []

    def events(self, name: str | None = None) -> list[Event]:
        """The latest, oldest first: `stream`, `event`, `at`, `message`, and `time` of arrival (Unix)."""
        with self._lock:
            return [event for event in self._events if name in (None, event["stream"])]

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _follow(self) -> None:
        """Each connection has a new monitor, since a service may publish elsewhere after a restart."""
        while not self._closing.is_set():
            try:
                with self._new_client() as client:
                    asked = time.monotonic()
                    self._merge(client.list(recent=_FIRST_HISTORY))
                    self._drop_unseen_since(asked)
                with self._new_monitor() as monitor:
                    self._listen(monitor)
            except (NoAnswer, Refused) as error:
                self.problem, self.connected = str(error), False
                self._closing.wait(5 * _TICK)

    def _listen(self, monitor: Monitor) -> None:
        pass_began, quiet = time.monotonic(), 0.0
        while not self._closing.is_set():
            message = monitor.receive(_TICK)
            if message is None:
                quiet += _TICK  # time in which this process did not run is not the service's silence
                if quiet > LOST_SECONDS:
                    raise NoAnswer(f"{self.endpoint} has stopped publishing; is `livetaps serve` running?")
            elif message.kind == "overview":
                quiet = 0.0
                self._merge(message.streams)
                if message.last:  # of a pass over all the streams
                    self._merge(
                        [{"stream": name, "damaged": cause} for name, cause in message.damaged.items()]
                    )
                    limit = min(pass_began, time.monotonic() - ABSENT_SECONDS)
                    if message.fields.get("away"):
                        self._mark_unseen_since(limit)
                    else:
                        self._drop_unseen_since(limit)
                    self.connected, self.problem, pass_began = True, None, time.monotonic()
            else:
                self._note(message)

    def _merge(self, rows: list[Row]) -> None:
        now = time.monotonic()
        rows = [{"damaged": None} | row | {"state": state_of(row), "trouble": trouble(row)} for row in rows]
        with self._lock:
            for row in rows:
                followed = self._streams.get(row["stream"]) or _Followed(row, now)
                followed.update(row, now)
                self._streams[row["stream"]] = followed

    def _drop_unseen_since(self, limit: float) -> None:
        with self._lock:
            self._streams = {name: each for name, each in self._streams.items() if each.seen >= limit}

    def _mark_unseen_since(self, limit: float) -> None:
        """While a shard is down, its streams are missing but not gone."""
        with self._lock:
            for followed in self._streams.values():
                if followed.seen < limit:
                    row = followed.row | {"away": True}
                    followed.row = row | {"trouble": trouble(row)}

    def _note(self, message: Message) -> None:
        event = message.fields | {"time": time.time()}
        with self._lock:
            self._events.append(event)
            if message.event == "deleted":
                self._streams.pop(message.stream, None)
        self._on_event(event)
