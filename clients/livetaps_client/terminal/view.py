"""What is known of one stream from its publications, drawn to fit a terminal or told in a line."""

import textwrap
import time
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from rich.text import Text

from livetaps.timing import spoken
from livetaps_client.dates import Dates
from livetaps_client.terminal.curve import LearningCurve
from livetaps_client.terminal.plots import MARGIN, Plot
from livetaps_client.terminal.screen import CAPTION, Screen, coloured_state, trouble_style
from livetaps_client.terminal.specs import describe, told
from livetaps_client.terminal.text import decibels, number, per_second, percent, power_in_db, printable
from livetaps_client.trouble import condition, trouble

_EVENTS_KEPT = 1000
_STATS_KEPT = 6000  # five minutes of them
_IDLE_SECONDS = 3
_LEAST_PLOT = 5  # lines: a title, two rows, the axis and its scale


class StreamView(Screen):
    def __init__(self, name: str, caption: str = CAPTION) -> None:
        self.name = name
        self.caption = caption
        self.away = False  # the service does not answer
        self._events: deque[tuple[int, str]] = deque(maxlen=_EVENTS_KEPT)
        self._unread: deque[str] = deque(maxlen=_EVENTS_KEPT)
        self._clear()

    def _clear(self) -> None:
        self.spec: Mapping[str, Any] | None = None
        self.stats: dict[str, Any] = {}
        self.weights = np.empty(0)
        self.curve = LearningCurve()
        self._reductions: deque[tuple[int, float | None]] = deque(maxlen=_STATS_KEPT)
        self._dates = Dates()
        self._advanced = time.monotonic()
        self._events.clear()

    def take(self, kind: str, fields: Mapping[str, Any]) -> None:
        """Take in one publication."""
        self._dates.take(kind, fields)
        if kind == "errors":
            self.curve.add(fields["at"], fields["e"])
            self._advanced = time.monotonic()
        elif kind == "weights":
            self.weights = fields["weights"]
        elif kind == "stats":
            self.stats = dict(fields)
            if self._reductions and fields["count"] < self._reductions[-1][0]:  # a new stream of this name
                self._reductions.clear()
            self._reductions.append((fields["count"], fields["reduction_db"]))
        elif kind == "events":
            if fields["event"] == "deleted":
                self._clear()
            elif fields["event"] == "opened":  # perhaps in place of another filter
                self.spec = None
            self._events.append((fields["at"], told(fields)))
            self._unread.append(told(fields))

    def unread_events(self) -> Iterator[str]:
        while self._unread:
            yield self._unread.popleft()

    def status(self) -> str:
        stats = self.stats
        if self.away:
            return "the service is away; waiting for it"
        if not stats:
            return "there is no such stream yet; waiting for it"
        facts = [
            f"{stats['count']:,} samples",
            f"error {decibels(power_in_db(stats['mse']))}",
            f"reduction {decibels(stats['reduction_db'])}",
        ]
        if stats.get("t") is not None:
            facts[0] += f" to {spoken(stats['t'])}"
        if "accuracy" in stats:
            facts.append(f"accuracy {percent(stats['accuracy'])}")
        if stats["mu"] is not None and not stats["frozen"]:
            facts.append(f"mu {number(stats['mu'])}")
        facts.append(f"novelty {number(stats.get('novelty'))}")
        if stats["skipped"]:
            facts.append(f"{stats['skipped']:,} skipped")
        return "   ".join(facts)

    def line(self) -> str:
        line = f"{printable(self.name)}: {self.status()}"
        if not self._current:
            return line
        return "   ".join([line, condition(self.stats), *filter(None, [self._trouble()])])

    @property
    def _current(self) -> bool:
        return bool(self.stats) and not self.away

    def _trouble(self) -> str:
        return printable(trouble(self.stats | {"stream": self.name}) or "")

    def _heading(self, width: int, height: int) -> list[Text]:
        title = [Text(printable(self.name), "bold")]
        title += [coloured_state(self.stats), Text(per_second(self.stats.get("speed")))] * self._current
        title += [Text(printable(describe(self.spec)), "dim")] if self.spec else []
        lines = [Text("   ").join(title), Text(self.status(), "bold red" if self.away else "")]
        if self._current:
            why = textwrap.wrap(self._trouble(), width, break_on_hyphens=False)
            lines += [Text(line, trouble_style(self.stats)) for line in why[: 1 + height // 12]]
        return lines

    def frame(self, width: int, height: int, ascii_only: bool = False) -> list[Text]:
        """At most `height` lines. The reduction gives way first, then the taps, then the curve."""
        lines = self._heading(width, height)
        footer = [Text(self._events[-1][1] if self._events else "", "yellow"), Text(self._footnote(), "dim")]
        room = height - len(lines) - len(footer)
        if self.stats and width >= 2 * MARGIN and room >= _LEAST_PLOT:
            spacer = [Text()] if room >= 26 else []
            if room >= 18:
                lines += spacer + self._reduction(Plot(width, _LEAST_PLOT, ascii_only))
                room -= 2 + 3 * len(spacer)
            for_taps = room // 2 if room >= 2 * _LEAST_PLOT else 0
            lines += spacer + self._learning_curve(Plot(width, room - for_taps - 1, ascii_only))
            if for_taps:
                lines += spacer + self._taps(Plot(width, for_taps - 1, ascii_only))
        return (lines + footer)[:height]

    def _footnote(self) -> str:
        idle = time.monotonic() - self._advanced
        remarks = [f"no samples for {idle:,.0f} s"] if self.stats and idle > _IDLE_SECONDS else []
        if self.curve.missed:
            remarks.append(f"{self.curve.missed:,} errors came too fast to draw")
        return "   ".join([*remarks, self.caption])

    def _reduction(self, plot: Plot) -> list[Text]:
        """The error's power also follows the signal's, so on speech this is what shows convergence."""
        start, end = self.curve.start, self.curve.end
        counts, reductions = np.array([(start, np.nan), *self._reductions], dtype=float).T
        shown = (counts >= start) & (counts <= end)
        along = np.interp(np.linspace(start, end, plot.columns), counts[shown], reductions[shown])
        best = np.max(along, where=np.isfinite(along), initial=1.0)
        return [
            _title("Reduction", f"how far e has been below d, from 0 to {best:.0f} dB"),
            plot.bars(along / best),
        ]

    def _learning_curve(self, plot: Plot) -> list[Text]:
        title = _title("Learning curve", "the power of the error e; it falls as the filter learns")
        levels = self.curve.levels(plot.dots)
        if np.isnan(levels).all():
            return _empty(
                title, plot, "the error is zero or missing" if len(levels) else "waiting for samples"
            )
        start, end, times = self.curve.start, self.curve.end, None
        if self._dates.known:
            first, last = self._dates.times([start, end - 1], self.spec["rate"] if self.spec else None)
            times = (spoken(first), spoken(last))
        return [title, *plot.curve(levels, start, end, [at for at, _ in self._events], times)]

    def _taps(self, plot: Plot) -> list[Text]:
        if self.spec and self.weights.size == self.spec.get("taps"):
            title, unit = _title("Taps", "the response that the filter has learned"), "delay in samples"
        else:
            title, unit = _title("Weights", "all that the filter has learned, end to end"), "weight"
        if not self.weights.size:
            return _empty(title, plot, "waiting for weights")
        if self.weights.dtype.kind == "c":
            title.append(", as magnitudes", "dim")
        values = abs(self.weights) if self.weights.dtype.kind == "c" else self.weights
        return [title, *plot.stems(values.ravel().astype(float), unit)]


def _title(name: str, meaning: str) -> Text:
    return Text.assemble((name, "bold"), (f"   {meaning}", "dim"))


def _empty(title: Text, plot: Plot, reason: str) -> list[Text]:
    return [title, Text(" " * MARGIN + reason), *[Text()] * (plot.rows + 1)]
