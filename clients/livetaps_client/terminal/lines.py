"""An overview as lines that follow one another, for a log or for `jq`."""

import time
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any, Protocol, TypeVar

from livetaps_client.overview import Event, Overview
from livetaps_client.terminal.board import summary, totals
from livetaps_client.terminal.specs import told
from livetaps_client.terminal.text import printable
from livetaps_client.trouble import condition

_REPORT_SECONDS = 1.0
_TICK = 0.1

Line = TypeVar("Line", covariant=True)


class Teller(Protocol[Line]):
    def event(self, event: Event) -> Iterator[Line]: ...

    def report(self, overview: Overview) -> Iterator[Line]: ...


def tell(
    teller: Teller[Line], overview: Overview, events: SimpleQueue[Event], finished: Callable[[], bool]
) -> Iterator[Line]:
    """Each event as it comes, and a report once a second and at the end."""
    due, last = 0.0, False
    while not last:
        last = finished()
        time.sleep(_TICK)
        for _ in range(events.qsize()):
            yield from teller.event(events.get())
        if last or time.monotonic() >= due:
            due = time.monotonic() + _REPORT_SECONDS
            yield from teller.report(overview)


class Prose:
    """The totals when they change, and each stream as it gets into trouble or out of it."""

    def __init__(self) -> None:
        self._heading = ""
        self._troubled: dict[str, str] = {}

    def event(self, event: Event) -> Iterator[str]:
        yield told(event, named=True)

    def report(self, overview: Overview) -> Iterator[str]:
        rows = overview.rows()
        if not overview.connected:
            heading = "the service is away; waiting for it"
        else:
            heading = summary(rows).plain if rows else "there are no streams yet"
        if heading != self._heading:
            self._heading = heading
            yield heading
        before, self._troubled = self._troubled, {r["stream"]: condition(r) for r in rows if r["trouble"]}
        for row in rows:
            name = row["stream"]
            if before.get(name) != self._troubled.get(name):
                yield printable(f"{name} is {condition(row)}. {row['trouble'] or 'All is well again.'}")


class Records:
    """Objects that `kind` tells apart. With a stream's name, they are confined to that stream."""

    def __init__(self, name: str | None) -> None:
        self._name = name
        self._connected = True

    def event(self, event: Event) -> Iterator[dict[str, Any]]:
        if self._name in (None, event["stream"]):
            yield {"kind": "event"} | event

    def report(self, overview: Overview) -> Iterator[dict[str, Any]]:
        connected, now = overview.connected, {"time": time.time()}
        if connected != self._connected:
            self._connected = connected
            yield {"kind": "service", "connected": connected, "problem": overview.problem} | now
        if connected:
            rows = [row for row in overview.rows() if self._name in (None, row["stream"])]
            yield from ({"kind": "stats"} | row | now for row in rows)
            if self._name is None:
                yield {"kind": "totals"} | totals(rows) | now
            elif not rows:
                yield {"kind": "absent", "stream": self._name} | now
