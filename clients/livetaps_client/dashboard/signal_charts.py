"""Charts of a stream's signals: the learning curve, the latest samples, and their spectra."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from livetaps.samples import Array
from livetaps.spec import Spec
from livetaps_client.dashboard.charts import Chart, Timeline, spectrum, trace
from livetaps_client.dashboard.past import Curve
from livetaps_client.levels import frequency_title, in_db

_SAMPLES_DRAWN, _DOTS_DRAWN, _SEGMENT = 128, 400, 512
_NAMES = {"d": "d, measured", "y": "y, estimated", "e": "e, error"}


@dataclass(frozen=True)
class Window:
    """The latest samples of d, y and e, each (n, members, columns)."""

    at: int
    signals: dict[str, Array]

    def column(self, member: int, output: int) -> dict[str, Array]:
        return {name: rows[:, member, output] for name, rows in self.signals.items()}


def learning_curve(spec: Spec, curve: Curve, events: Iterable[dict[str, Any]], timeline: Timeline) -> Chart:
    samples, power = curve.points()
    start = samples[0] - 1 if len(samples) else 0
    whose = "error, over the whole bank" if spec["bank"] else "error"
    chart = Chart(
        "Learning curve",
        f"The power of the {whose}. It falls as the filter learns; a jump means that something changed.",
        timeline.title,
        "error (dB)",
        [trace("line", "error", timeline.place(samples), in_db(power, 300).round(2), "e")],
        least_height=10,
        wide=True,
        timed=True,
    )
    steps = [(count, mu) for count, mu in curve.steps if count >= start and mu is not None]
    if steps:
        counts, sizes = zip(*steps, strict=True)
        chart.y2 = "step size μ"
        chart.traces.append(trace("line", "step size μ", timeline.place(counts), sizes, "mu", right=True))
    chart.marks = [
        {"x": timeline.place(event["at"]), "label": event["event"], "text": event["message"]}
        for event in events
        if start <= event["at"] and event["event"] != "opened"
    ]
    return chart


def signal_charts(
    spec: Spec, window: Window, member: int, output: int, timeline: Timeline
) -> Iterator[Chart]:
    signals = window.column(member, output)
    length, is_complex = len(signals["e"]), np.iscomplexobj(signals["e"])
    drawn = window.at + np.arange(length)[-_SAMPLES_DRAWN:]
    timeline = timeline.close_up(drawn[0], drawn[-1])
    times = timeline.place(drawn)
    if spec.get("classes"):
        d, y = (window.signals[name][-_SAMPLES_DRAWN:, member] for name in "dy")  # a column for each class
        truth = np.where(np.isnan(d).any(axis=1), np.nan, d.argmax(axis=1))
        given = trace("line", "d, the true class", times, truth, "d")
        traces = [given, trace("dots", "the likeliest in y", times, y.argmax(axis=1), "y")]
        yield Chart(
            "Classes", "A dot on the line is a right answer.", timeline.title, "class", traces, timed=True
        )
        return
    yield Chart(
        "Signals",
        "The latest samples. When the filter has learned, y covers d, and e = d − y is small."
        if "components" not in spec
        else "The latest samples. Here d is x itself, y is x rebuilt from the components, and e is the rest.",
        timeline.title,
        "real part" if is_complex else "value",
        [
            trace("line", _NAMES[name], times, row[-_SAMPLES_DRAWN:].real, name)
            for name, row in signals.items()
        ],
        timed=True,
    )
    if length >= 16:
        yield _spectra(signals, spec["rate"], is_complex)
    y = signals["y"][-_DOTS_DRAWN:]
    if is_complex:
        meaning = "y in the complex plane. Tight clusters are symbols that can be told apart."
        dots = trace("dots", "y", y.real, y.imag, "y")
        yield Chart("Constellation", meaning, "real part", "imaginary part", [dots], square=True)
    elif "hidden" in spec:
        d = signals["d"][-_DOTS_DRAWN:]
        ends = [np.fmin.reduce(d), np.fmax.reduce(d)]
        traces = [trace("line", "y = d", ends, ends, "d"), trace("dots", "samples", d, y, "y")]
        meaning = "Each dot is a sample. The closer to the line, the better the network."
        yield Chart("Estimate against measurement", meaning, _NAMES["d"], _NAMES["y"], traces)


def power_density(samples: Array) -> Array:
    """Welch's, in the FFT's order. Importing scipy.signal for it would take longer than all the rest."""
    length = min(_SEGMENT, len(samples) // 4)
    taper = np.hanning(length + 1)[:-1]
    segments = sliding_window_view(samples, length)[:: length // 2] * taper
    return np.asarray(np.mean(abs(np.fft.fft(segments)) ** 2, axis=0) / (taper @ taper))


def _spectra(signals: dict[str, Array], rate: float | None, is_complex: bool) -> Chart:
    traces = []
    for name in "de":
        power = power_density(np.where(np.isfinite(signals[name]), signals[name], 0)) / (rate or 1)
        traces.append(spectrum(_NAMES[name], power * (1 if is_complex else 2), rate, is_complex, name))
    meaning = "The gap between the curves is how much the filter removes at each frequency."
    return Chart("Spectra", meaning, frequency_title(rate), "power density (dB)", traces, least_height=10)
