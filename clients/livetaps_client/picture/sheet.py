"""The sheet: signals and the learning curve over time, and below them views of the final filter."""

from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from livetaps.files import replacing
from livetaps.samples import Array
from livetaps_client import figures
from livetaps_client.figures import BLUE, COLOURS, GREY, ORANGE, short
from livetaps_client.levels import in_db
from livetaps_client.picture.outcome import View, among, final_views, titled
from livetaps_client.picture.trace import MOST_SHOWN, Envelope, Trace
from livetaps_client.terminal.specs import describe
from livetaps_client.terminal.text import printable

History = dict[str, list[float]]  # a training's curves, with a value for each epoch

_PALE_BLUE, _DARK_GREEN = "#8dbdee", "#0d7358"
_CURVE_POINTS = 300
_LONGEST_HEADING = 110


def draw_sheet(trace: Trace, weights: Array, path: Path, history: History | None = None) -> None:
    # Names are text, even with $ in them. PDF's default fonts cannot be searched or edited.
    settings = matplotlib.rc_context({"text.parse_math": False, "pdf.fonttype": 42})
    with figures.styled(), settings, np.errstate(all="ignore"), replacing(path) as draft:
        _sheet(trace, weights, history).savefig(draft, format=path.suffix[1:].lower(), dpi=110)


def _sheet(trace: Trace, weights: Array, history: History | None) -> Figure:
    strips: list[View] = [partial(_inputs, trace)] if trace.x_names and not trace.shapes.reconstructs else []
    if not trace.shapes.classes:
        strips += [strip for n in range(min(len(trace.d_names), MOST_SHOWN)) for strip in _signals(trace, n)]
    if not history:
        strips.append(partial(_accuracy if trace.shapes.classes else _learning, trace))
    views = final_views(trace, np.nan_to_num(weights, posinf=0, neginf=0))
    heights = [1.8] * (len(strips) + bool(history)) + [2.7]
    figure = Figure(figsize=(11, sum(heights) + 0.55 * len(heights) + 0.8))
    grid = figure.add_gridspec(len(heights), len(views), height_ratios=heights)
    for row, strip in enumerate(strips):
        strip(axes := figure.add_subplot(grid[row, :]))
        axes.set_xlim(0, max(trace.scores.count - 1, 1) / (trace.rate or 1))
        axes.set_xlabel("time (s)" if trace.rate else "sample", loc="right", labelpad=1)
    if history:
        _epochs(history, figure.add_subplot(grid[-2, :]))
    for column, view in enumerate(views):
        view(figure.add_subplot(grid[-1, column]))
    spec = {key: value for key, value in trace.spec.items() if key != "labels"}
    heading = printable(f"{trace.title}: {describe(spec)}")
    figure.suptitle(heading if len(heading) <= _LONGEST_HEADING else f"{heading[:_LONGEST_HEADING]}…")
    return figure


def _band(
    axes: Axes, trace: Trace, envelope: Envelope, column: int, name: str, width: float = 0.8, **style: Any
) -> None:
    """From each span's least value to its greatest, which looks as the whole signal would."""
    middles, least, greatest = envelope.extremes()
    times, low, high = middles / (trace.rate or 1), least[column], greatest[column]
    if envelope.span > 1:
        axes.fill_between(times, low, high, linewidth=width, **style)
        times = low = np.empty(0)  # the line is then for the legend alone
    figures.draw(axes, name, times, low, linewidth=width if len(times) else 3, **style)


def _measure(trace: Trace) -> str:
    return "magnitude" if trace.shapes.dtype.kind == "c" else "value"


def _inputs(trace: Trace, axes: Axes) -> None:
    names = trace.x_names[:MOST_SHOWN]
    titled(axes, "Input x" + among(len(names), len(trace.x_names))).set_ylabel(_measure(trace))
    for column, (name, colour) in enumerate(zip(names, (GREY, *COLOURS[3:]), strict=False)):
        _band(axes, trace, trace.x, column, short(name), color=colour, alpha=0.8)
    figures.add_legend(axes)


def _signals(trace: Trace, column: int) -> list[View]:
    """Beside a d that is far from zero, such as a temperature, e needs a scale of its own."""
    low, high = trace.d.bounds(column)
    if np.isnan(low):
        return [partial(_strip, trace, column, "y")]
    if min(abs(low), abs(high)) > high - low > 0:
        return [partial(_strip, trace, column, signals) for signals in ("dy", "e")]
    return [partial(_strip, trace, column, "dye")]


def _strip(trace: Trace, column: int, signals: str, axes: Axes) -> None:
    name, count = trace.d_names[column], len(trace.d_names)
    title = ("Error" if signals == "e" else "Signals") + (f" of {short(name)}" if name != "d" else "")
    titled(axes, title + (f" ({column + 1} of {count:,})" if count > 1 else "")).set_ylabel(_measure(trace))
    if "d" in signals:  # broad and pale, so that it shows around a y that fits
        _band(axes, trace, trace.d, column, f"{_target(trace)}, the target", 2.4, color=_PALE_BLUE)
    if "y" in signals:
        _band(axes, trace, trace.y, column, "y, the output", color=_DARK_GREEN)
    if "e" in signals:
        _band(axes, trace, trace.e, column, "e, the error", color=ORANGE, alpha=0.9)
    if signals == "dy":  # y's climb from zero would flatten the rest
        low, high = trace.d.bounds(column)
        axes.set_ylim(low - (high - low) / 5, high + (high - low) / 5)
    figures.add_legend(axes)


def _target(trace: Trace) -> str:
    return "x" if trace.shapes.reconstructs else "d"


def _curves(trace: Trace, least_span: int) -> tuple[Array, Array]:
    count = trace.scores.count
    middles, means = trace.scores.means(max(count / _CURVE_POINTS, min(least_span, count / 20)))
    return middles / (trace.rate or 1), means


def _learning(trace: Trace, axes: Axes) -> None:
    count = len(trace.d_names)
    titled(axes, "Learning curve" + (f" (the mean of {count:,} outputs)" if count > 1 else ""))
    times, powers = _curves(trace, 8)
    target, error = in_db(powers, span=320)
    if np.isfinite(target).any():
        figures.draw(axes, _target(trace), times, target, color=BLUE, linewidth=1)
    figures.draw(axes, "e", times, error, color=ORANGE, linewidth=1.5)
    axes.set_ylabel("mean square (dB)")
    if len(known := error[np.isfinite(error)]):  # a short spell with no error at all would flatten the rest
        axes.set_ylim(bottom=max(axes.get_ylim()[0], np.percentile(known, 10) - 25))
    figures.at_least(axes, 6)
    figures.add_legend(axes)


def _accuracy(trace: Trace, axes: Axes) -> None:
    titled(axes, "Learning curve").set(ylabel="share (%)", ylim=(-3, 103))
    times, (right, belief) = _curves(trace, 50)
    figures.draw(axes, "right answers", times, 100 * right, color=BLUE)
    figures.draw(axes, "probability given to the true class", times, 100 * belief, color=ORANGE, linewidth=1)
    figures.add_legend(axes)


def _epochs(history: History, axes: Axes) -> None:
    measure = "accuracy" if "accuracy" in history else "mse"
    up = "right answers (%)" if measure == "accuracy" else "mean square of e (dB)"
    figures.new_axes("epoch", up, titled(axes, "Learning curve")).locator_params("x", integer=True)
    for name, curve, colour in (("training", measure, BLUE), ("held out", f"validation_{measure}", ORANGE)):
        if values := history.get(curve):
            shown = np.multiply(values, 100) if measure == "accuracy" else in_db(values)
            marker = "o" if len(values) <= 40 else ""
            figures.draw(axes, name, np.arange(len(values)) + 1, shown, color=colour, marker=marker, ms=3.5)
    figures.add_legend(axes)
