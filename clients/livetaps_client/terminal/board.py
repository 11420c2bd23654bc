"""All of a service's streams on one screen, those in trouble first."""

import textwrap
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from rich.cells import cell_len
from rich.text import Text

from livetaps_client.overview import Overview, Row
from livetaps_client.terminal.plots import Values, sparkline
from livetaps_client.terminal.screen import CAPTION, Screen, coloured_state, trouble_style
from livetaps_client.terminal.specs import told
from livetaps_client.terminal.text import counted, decibels, number, per_second, power_in_db, printable
from livetaps_client.trouble import condition

_GAP = "  "
_LEAST_NAME, _MOST_NAME = 12, 40
_LEAST_SPARK, _MOST_SPARK = 12, 60
_LEAST_SPAN = 12.0  # dB from a sparkline's foot to its top, so that a steady error looks flat
_WHY_LINES = 3


class _Column(NamedTuple):
    title: str
    width: int
    needs: int  # the narrowest terminal that shows it
    cell: Callable[[Row], str]


_COLUMNS = (
    _Column("RATE", 8, 44, lambda row: per_second(row.get("speed"))),
    _Column("ERROR", 9, 34, lambda row: decibels(power_in_db(row["mse"]))),
    _Column("REDUCTION", 9, 78, lambda row: decibels(row["reduction_db"])),
    _Column("NOVELTY", 8, 100, lambda row: number(row.get("novelty"))),
    _Column("SAMPLES", 15, 120, lambda row: f"{row['count']:,}"),
)


def totals(rows: Sequence[Row]) -> dict[str, Any]:
    return {
        "streams": len(rows),
        "in_trouble": sum(row["trouble"] is not None for row in rows),
        "states": dict(Counter(row["state"] for row in rows).most_common()),
        "speed": sum(row.get("speed") or 0.0 for row in rows),
    }


def summary(rows: Sequence[Row]) -> Text:
    total = totals(rows)
    troubled = total["in_trouble"]
    return Text.assemble(
        f"{counted(len(rows), 'stream')}, ",
        (f"{troubled:,} in trouble", "bold red") if troubled else ("none in trouble", "green"),
        f"   {per_second(total['speed'])} in all   ",
        (", ".join(f"{count:,} {state}" for state, count in total["states"].items()), "dim"),
    )


class Board(Screen):
    def __init__(self, overview: Overview) -> None:
        self._overview = overview
        self.caption = CAPTION

    def frame(self, width: int, height: int, ascii_only: bool = False) -> list[Text]:
        overview, rows = self._overview, self._overview.rows()
        events = [told(event, named=True) for event in overview.events()[-1:]]
        top = self._heading(rows)
        foot = [Text(event, "yellow") for event in events] + [
            Text(f"{printable(overview.endpoint)}   {self.caption}", "dim")
        ]
        if height < 10:
            foot = []
        if height >= 20:
            top, foot = [*top, Text()], [Text(), *foot]
        if rows:
            body = self._table(rows, width, height - len(top) - len(foot), ascii_only)
        else:
            hint = "They appear here as they are opened. Try: livetaps replay FILE --stream NAME --speed 1"
            body = [Text(line) for line in textwrap.wrap(hint, width) if overview.connected]
        if not overview.connected:
            body = [Text(line.plain, "dim") for line in body]
        return [*top, *body, *foot][:height]

    def _heading(self, rows: list[Row]) -> list[Text]:
        overview = self._overview
        if overview.connected:
            return [summary(rows) if rows else Text("There are no streams yet.", "bold")]
        if overview.problem is None:
            return [Text("Connecting...", "bold")]
        stale = " These are its last figures." if rows else ""
        return [
            Text(f"The service is away; waiting for it.{stale}", "bold red"),
            Text(printable(overview.problem)),
        ]

    def _table(self, rows: list[Row], width: int, room: int, ascii_only: bool) -> list[Text]:
        """Only what fits is formatted. Explanations take the lines that troubled rows leave, or half."""
        layout = _Layout(rows[: max(room, 1)], width)
        lines = [layout.titles()] if room > 3 else []
        for_why = max(room - 2 - sum(row["trouble"] is not None for row in rows), room // 2)
        for index, row in enumerate(rows):
            left = room - len(lines) - (index < len(rows) - 1)  # one is kept for the count of the rest
            if left < 1:
                return [*lines, _rest(rows[index:])]
            levels = [level for _, level in self._overview.history(row["stream"])]
            lines.append(layout.line(row, levels, ascii_only))
            if len(why := _why(row, width)) <= min(for_why, left - 1):
                lines += why
                for_why -= len(why)
        return lines


class _Layout:
    """Which columns a terminal has room for, and how wide they are."""

    def __init__(self, rows: Sequence[Row], width: int) -> None:
        self._columns = [column for column in _COLUMNS if width >= column.needs]
        self._state = max(len("converging"), *(len(condition(row)) for row in rows))
        free = width - sum(len(_GAP) + each for each in (self._state, *(c.width for c in self._columns)))
        longest = max(len("STREAM"), *(cell_len(printable(row["stream"])) for row in rows))
        spare = len(_GAP) + _LEAST_SPARK
        self._name = max(1, min(longest, _MOST_NAME, free - spare * (free - spare >= _LEAST_NAME)))
        spark = min(free - self._name - len(_GAP), _MOST_SPARK)
        self._spark = spark if spark >= _LEAST_SPARK else 0

    def titles(self) -> Text:
        cells = ["STREAM".ljust(self._name), "STATE".ljust(self._state)]
        cells += [column.title.rjust(column.width) for column in self._columns]
        return Text(_GAP.join(cells + ["RECENT ERROR"] * bool(self._spark)), "bold")

    def line(self, row: Row, levels: list[float | None], ascii_only: bool) -> Text:
        state = coloured_state(row)
        state.align("left", self._state)
        cells = [Text(_fitted(printable(row["stream"]), self._name)), state]
        if not row["damaged"]:
            cells += [Text(column.cell(row).rjust(column.width)) for column in self._columns]
        if self._spark:
            cells.append(Text(sparkline(_heights(levels[-self._spark :]), ascii_only), "cyan"))
        return Text(_GAP).join(cells)


def _heights(levels: list[float | None]) -> Values:
    values = np.array(levels, float)
    values -= np.fmin.reduce(values, initial=np.inf)
    values /= np.fmax.reduce(values, initial=_LEAST_SPAN)
    return values


def _fitted(name: str, width: int) -> str:
    """A long name loses its middle, since those of one family differ at an end."""
    kept, short = min(width, len(name)), name
    while cell_len(short) > width:
        kept -= 1
        short = f"{name[: kept // 2]}~{name[len(name) - (kept + 1) // 2 :]}"
    return short + " " * (width - cell_len(short))


def _why(row: Row, width: int) -> list[Text]:
    if not row["trouble"] or width < 2 * _LEAST_NAME:
        return []
    lines = textwrap.wrap(
        printable(row["trouble"]), width - len(_GAP), max_lines=_WHY_LINES, break_on_hyphens=False
    )
    return [Text(_GAP + line, trouble_style(row)) for line in lines]


def _rest(rows: Sequence[Row]) -> Text:
    troubled = totals(rows)["in_trouble"]
    which = f"{troubled:,} of them in trouble" if troubled else "all well"
    return Text(f"and {len(rows):,} more, {which}; `livetaps list` has them all", "dim")
