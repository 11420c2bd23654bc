"""All that is known of one stream, and the picture of it that the page draws."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from livetaps.samples import Array, Shapes
from livetaps.spec import Spec
from livetaps.spec.keys import results_of
from livetaps_client.dashboard import signal_charts, weight_charts
from livetaps_client.dashboard.charts import DATED, Chart, Timeline
from livetaps_client.dashboard.controls import schedule_examples
from livetaps_client.dashboard.past import Curve, WeightHistory
from livetaps_client.dates import Dates
from livetaps_client.history import History
from livetaps_client.messages import Message
from livetaps_client.recordings.weights import WRITERS
from livetaps_client.session import Reply
from livetaps_client.terminal.specs import describe, setting

_EVENTS_KEPT, _HISTORIES_KEPT, _WINDOW, _FIRST_BINS = 32, 8, 2048, 1024


class Portrait:
    def __init__(self, state: Reply, recent: Reply, history: History | None, read_only: bool) -> None:
        """From a stream's `get`, its `recent`, and the last of its recording, so that it starts full."""
        self.spec: Spec = state["spec"]
        self.stats: dict[str, Any] = state["stats"]
        self.reductions: Array | None = None  # of a bank's members
        self._weights: Array = state["weights"]
        self._row, self._read_only = Shapes(self.spec).y_row, read_only
        self._events = deque(map(_event, recent["events"]), _EVENTS_KEPT)
        self._histories: dict[tuple[int, int], WeightHistory] = {}  # by member and output
        self.past_weights: dict[int, Array] = {}  # by count, from before it was followed
        self._window: signal_charts.Window | None = None
        self._curve = Curve()
        self._dates = Dates()
        for count, t in zip(recent["count"], recent["t"], strict=True):
            if count <= (history.at if history else state["count"]):
                self._dates.add(count - 1, t)
        points = zip(recent["count"], recent["mse"], recent["mu"], strict=True)
        self._curve.begin(points, history.at if history else state["count"])
        if history and len(history.e):
            self._take_history(history)
        self.update(state)

    def update(self, state: Reply) -> None:
        """From a later `get` of the same filter."""
        self.spec, self.stats, self._weights = state["spec"], state["stats"], state["weights"]
        self._dates.add(state["count"] - 1, state.get("t"))
        self._curve.add_step(state["count"], self.stats["mu"])
        for choice, history in self._histories.items():
            history.add(state["count"], weight_charts.weights_of(self.spec, self._weights, *choice))

    def take(self, message: Message) -> None:
        """Arrays of another shape are from a filter that has replaced this one, which gets a new portrait."""
        self._dates.take(message.kind, message.fields)
        if message.kind == "events":
            if (event := _event(message.fields)) not in self._events:
                self._events.append(event)
        elif message.kind == "envelope" and message.samples:
            edges = np.minimum(np.arange(len(message.rms) + 1) * message.step, message.samples)
            self._curve.add(message.at + edges, _power(message.rms, len(message.rms)))
        elif message.kind == "window" and message.e.shape[1:] == self._row and len(message.e):
            self._take_window(message.at, message.d, message.y, message.e)

    def picture(self, member: int, output: int) -> dict[str, Any]:
        spec = self.spec
        members, outputs = spec["bank"] or 1, 1 if spec.get("classes") else results_of(spec)
        with np.errstate(all="ignore"):  # a filter that has diverged is drawn with gaps
            charts = list(self._charts(min(member, members - 1), min(output, outputs - 1)))
        return {
            "description": describe(spec),
            "stats": self.stats,
            "step": None if spec.get("mu") is None else setting(spec["mu"]),
            "schedules": schedule_examples(spec.get("mu")),
            "formats": list(WRITERS),
            "read_only": self._read_only,
            "choices": {"member": members, "output": outputs},
            "events": list(self._events),
            "charts": [replace(chart, dated=chart.x == DATED) for chart in charts],
        }

    def _charts(self, member: int, output: int) -> Iterator[Chart]:
        spec, timeline = self.spec, Timeline(self.spec["rate"], self._dates)
        weights = weight_charts.weights_of(spec, self._weights, member, output)
        history = self._histories.pop((member, output), None) or WeightHistory(
            (count, weight_charts.weights_of(spec, past, member, output))
            for count, past in self.past_weights.items()
        )
        self._histories[member, output] = history
        if len(self._histories) > _HISTORIES_KEPT:
            del self._histories[next(iter(self._histories))]
        history.add(self.stats["count"], weights)
        yield signal_charts.learning_curve(spec, self._curve, self._events, timeline)
        if spec["bank"]:
            yield from weight_charts.bank_charts(spec, self._weights, self.reductions)
        own = [
            *weight_charts.weight_charts(spec, weights),
            weight_charts.history_chart(spec, history, timeline),
        ]
        if self._window:
            own += signal_charts.signal_charts(spec, self._window, member, output, timeline)
        for chart in own:
            yield replace(chart, title=f"{chart.title}, member {member:,}") if spec["bank"] else chart

    @np.errstate(all="ignore")
    def _take_history(self, history: History) -> None:
        e, y = history.e, history.y
        if e.shape[1:] != self._row:
            return
        step = -(-len(e) // _FIRST_BINS)
        bins, first = len(e) // step, len(e) % step
        self._curve.add(history.at + first + step * np.arange(bins + 1), _power(e[first:], bins))
        if history.t is not None:
            for place in range(0, len(e), step):
                self._dates.add(history.at + place, float(history.t[place]))
        y, e = y[-_WINDOW:].copy(), e[-_WINDOW:].copy()
        self._take_window(history.stop - len(e), y + e, y, e)  # what y aimed at, whatever the kind of d

    def _take_window(self, at: int, *signals: Array) -> None:
        d, y, e = (each.reshape(len(each), self.spec["bank"] or 1, -1) for each in signals)
        self._window = signal_charts.Window(at, {"d": d, "y": y, "e": e})


def _event(fields: Reply) -> Reply:
    return {key: fields[key] for key in ("at", "event", "message", "t") if key in fields}


@np.errstate(all="ignore")
def _power(values: Array, bins: int) -> Array:
    """The mean square in each bin, of the values that are not missing."""
    squares = np.square(abs(values), dtype=float).reshape(bins, -1)
    return np.asarray(np.nansum(squares, axis=1) / (~np.isnan(squares)).sum(axis=1))
