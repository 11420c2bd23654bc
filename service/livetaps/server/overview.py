"""The `overview` publication: every stream's row, twice a second."""

import time
from typing import Any

from livetaps.server.catalog import Catalog
from livetaps.server.publisher import Publisher
from livetaps.server.tasks import Slices, Tasks

INTERVAL = 0.45  # seconds, at least, from one pass to the next: two rounds, give or take
_MOST_SHARE = 0.25  # of the loop's time. With tens of thousands of streams, passes come less often
_ROWS = 256  # in a message


class Overview:
    def __init__(self, catalog: Catalog, tasks: Tasks, publisher: Publisher) -> None:
        self._catalog, self._tasks, self._publisher = catalog, tasks, publisher
        self._running = self._owed = False
        self._due = self._affordable = 0.0
        publisher.on_overview_subscriber = self._greet

    def start_if_due(self) -> None:
        due = self._affordable if self._owed else max(self._due, self._affordable)
        if not self._running and time.monotonic() >= due and self._publisher.wants("overview", ""):
            self._running, self._owed = True, False
            self._tasks.start(self._publish())

    def _greet(self) -> None:
        self._owed = True
        self.start_if_due()

    async def _publish(self) -> None:
        catalog, slices, began = self._catalog, Slices(self._tasks), time.monotonic()
        names = [*catalog.streams, *catalog.dormant]
        rows: list[dict[str, Any]] = []
        for name in names:
            if row := catalog.row(name):
                rows.append(row)
            if len(rows) == _ROWS:
                self._publisher.send("overview", "", {"streams": rows, "total": len(names), "last": False})
                rows = []
            if slices.spent():
                await slices.pause()
        ending = {"total": len(names), "last": True, "damaged": catalog.all_damage()}
        self._publisher.send("overview", "", {"streams": rows} | ending)
        self._due, self._affordable = began + INTERVAL, began + slices.worked / _MOST_SHARE
        self._running = False
