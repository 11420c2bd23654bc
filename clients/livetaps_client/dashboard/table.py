"""The part of the table of all streams that a page has in sight."""

from collections import Counter
from typing import Annotated, Any, Literal

import msgspec

from livetaps_client.overview import Overview, Row
from livetaps_client.terminal.text import counted

_TREND = 60  # points in a sparkline: half a minute
_SHOWN = ("stream", "state", "trouble", "count", "speed", "mse", "reduction_db")


class TableView(msgspec.Struct, forbid_unknown_fields=True):
    sort: Literal["stream", "state", "speed", "mse", "reduction_db"] = "state"
    descending: bool = False
    state: str = ""
    search: str = ""
    first: Annotated[int, msgspec.Meta(ge=0)] = 0
    rows: Annotated[int, msgspec.Meta(ge=0, le=1000)] = 100

    def of(self, overview: Overview) -> dict[str, Any]:
        rows, words = overview.rows(), self.search.casefold().split()
        matching = [row for row in rows if self.state in ("", row["state"]) and _mentions(row, words)]
        return {
            "total": len(rows),
            "states": Counter(row["state"] for row in rows),
            "matching": len(matching),
            "first": self.first,
            "rows": [_shown(row, overview) for row in self._sorted(matching)[self.first :][: self.rows]],
        }

    def _sorted(self, rows: list[Row]) -> list[Row]:
        """They come with the most trouble first. Unknown figures go last either way."""
        if self.sort == "state":
            rows = sorted(rows, key=lambda row: "" if row["trouble"] else row["state"])
            return rows[::-1] if self.descending else rows
        known = [row for row in rows if row.get(self.sort) is not None]
        known.sort(key=lambda row: row[self.sort], reverse=self.descending)
        return known + [row for row in rows if row.get(self.sort) is None]


def _mentions(row: Row, words: list[str]) -> bool:
    return all(
        word in row["stream"].casefold() or word in (row["state"], row.get("algorithm")) for word in words
    )


def _shown(row: Row, overview: Overview) -> Row:
    taps, bank = row.get("taps"), row.get("bank")
    kind = [row.get("algorithm"), taps and counted(taps, "tap"), bank and f"bank of {bank:,}"]
    trend = [level and round(level, 1) for _, level in overview.history(row["stream"])[-_TREND:]]
    return {key: row.get(key) for key in _SHOWN} | {"kind": ", ".join(filter(None, kind)), "trend": trend}
