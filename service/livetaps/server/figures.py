"""A service's figures as one snapshot of plain data, which a request could carry."""

import heapq
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from livetaps.politeness import politely
from livetaps.server.tally import Tally
from livetaps.server.tasks import Slices, Tasks

if TYPE_CHECKING:  # a front reads snapshots, and needs no compiler
    from livetaps.server.catalog import Catalog
    from livetaps.server.service import Service

Snapshot = dict[str, Any]
Row = dict[str, Any]

STATES = ("converging", "steady", "changed", "diverged", "frozen", "skipping", "silent", "damaged")
_COPIED = ("state", "count", "mse", "reduction_db", "mu", "novelty", "stalled")


class Figures:
    """Its methods are tasks for the loop."""

    def __init__(self, tally: Tally, catalog: "Catalog", service: "Service", tasks: Tasks, most: int) -> None:
        self._tally, self._catalog, self._service, self._tasks = tally, catalog, service, tasks
        self._store, self._most = catalog.store, most

    async def fault(self) -> str | None:
        """What is wrong with the disk, if anything. That it answers at all shows the loop to be turning."""
        return await self._tasks.in_thread(self._store.examine)

    async def snapshot(self) -> Snapshot:
        """`streams` has rows for only so many streams, while the totals are over all."""
        catalog, fault, rows = self._catalog, await self.fault(), await self._rows()
        damaged = [_row({"stream": name, "state": "damaged"}, None) for name in catalog.damaged]
        snapshot = self._tally.copy() | {
            "fault": fault,
            "journal_lag_seconds": self._store.lag,
            "journal_bytes": self._store.upkeep.used,
            "waiting_bytes": dict(zip(("requests", "feed"), self._service.waiting_bytes, strict=True)),
        }
        others = {"damaged": len(catalog.nameless), "loading": len(catalog.dormant.keys() - catalog.damaged)}
        return snapshot | await self._tasks.in_thread(_summed, rows + damaged, others, self._most)

    async def snapshots(self) -> list[Snapshot]:
        """For a page of this server alone."""
        return [await self.snapshot()]

    async def _rows(self) -> list[Row]:
        streams, rows, slices = self._catalog.streams, [], Slices(self._tasks)
        for name in list(streams):
            if stream := streams.get(name):
                rows.append(_row(stream.summary(), stream.count - stream.synced))
            if slices.spent():
                await slices.pause()
        return rows


def foremost(rows: Iterable[Row], most: int) -> list[Row]:
    """The worst off, and among equals the first by name, so that the choice holds from scrape to scrape."""
    return heapq.nsmallest(most, rows, key=lambda row: (-_trouble(row), row["stream"]))


def _trouble(row: Row) -> int:
    if row["state"] in ("damaged", "diverged"):
        return 4
    if row.get("alerts") or row["stalled"]:
        return 3
    return {"changed": 2, "silent": 1, "skipping": 1}.get(row["state"], 0)


def _row(summary: dict[str, Any], lag: int | None) -> Row:
    row = {name: summary.get(name) for name in ("stream", *_COPIED)}
    return row | {"alerts": len(summary.get("alerts", ())), "lag": lag}


def _summed(rows: list[Row], others: dict[str, int], most: int) -> Snapshot:
    states = Counter(row["state"] for row in politely(rows))
    states.update(others)
    return {
        "states": dict.fromkeys(STATES, 0) | dict(states),
        "stalled": sum(bool(row["stalled"]) for row in politely(rows)),
        "alerting": sum(bool(row.get("alerts")) for row in politely(rows)),
        "journal_lag_samples": sum(row["lag"] or 0 for row in politely(rows)),
        "streams": foremost(politely(rows), most),
    }
