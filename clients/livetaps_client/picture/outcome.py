"""Views of the filter as it ended: for each kind, those that say most about it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from livetaps.samples import Array
from livetaps.spec import weight_groups
from livetaps.spec.families.network import layer_shapes
from livetaps.spec.terms import frequencies
from livetaps_client import figures
from livetaps_client.figures import BLUE, COLOURS, GREY, short
from livetaps_client.picture.trace import Trace

View = Callable[[Axes], None]

_MOST_LINES = 4
_MOST_ROWS, _MOST_CELLS = 256, 1024  # of a map of weights
_MOST_TICKS = 12


def titled(axes: Axes, title: str) -> Axes:
    """With room beneath for a legend."""
    axes.set_title(title, loc="left", pad=20, fontsize=11, fontweight="bold")
    return axes


def among(shown: int, count: int) -> str:
    return f" (the first {shown:,} of {count:,})" if shown < count else ""


def final_views(trace: Trace, weights: Array) -> tuple[View, ...]:
    spec, is_complex = trace.spec, trace.shapes.dtype.kind == "c"
    check = partial(_answers if trace.shapes.classes else _constellation if is_complex else _agreement, trace)
    first = weights[0] if spec["bank"] else weights
    whose = " (first member)" if spec["bank"] else ""
    if "hidden" in spec:
        rows, units = layer_shapes(spec)[0]
        layer, title = first[: rows * units].reshape(rows, units)[1:].T, "Final weights of the first layer"
        return partial(_map, layer, title + whose, "term of the input", "unit"), check
    if trace.shapes.classes or trace.shapes.reconstructs:
        row, title = (
            ("class", "Class means") if trace.shapes.classes else ("component", "Principal components")
        )
        names = spec.get("labels") or ()
        return partial(_map, first, title + whose, "term of the input", row, rows=names), check
    groups = weight_groups(spec, weights)
    if "taps" not in groups:
        return partial(_tones, trace, groups["tones"]), check
    if spec["taps"] == 1:
        return partial(_features, trace, groups["taps"].reshape(-1, spec["inputs"])), check
    taps = groups["taps"].reshape(-1, spec["taps"])
    # With other terms beside them, the taps are not the whole response.
    of = "Final" if len(groups) == 1 else "The taps'"
    response = partial(_gains, trace, taps, f"{of} frequency response")
    return partial(_impulses, trace, taps, f"{of} impulse response"), response, *[check] * is_complex


def _paths(trace: Trace, count: int) -> list[str]:
    """A name for each of the first responses, in the order of the weights."""
    inputs, outputs, names = trace.spec["inputs"], trace.spec["outputs"], []
    for row in range(min(count, _MOST_LINES)):
        output, column = divmod(row, inputs)
        source = (trace.x_names or trace.d_names)[output // outputs * inputs + column]
        target = trace.d_names[output]
        names.append(target if inputs == 1 else source if count == inputs else f"{source[:7]}→{target[:7]}")
    return names


def _impulses(trace: Trace, taps: Array, title: str, axes: Axes) -> None:
    delay = trace.spec["predict"] or trace.spec["delay"]
    if len(taps) > _MOST_LINES:
        _map(taps, f"{title}s", "lag of d behind x (samples)", "response", axes, start=delay)
    else:
        figures.impulse_responses(taps, _paths(trace, len(taps)), delay, titled(axes, title))


def _gains(trace: Trace, taps: Array, title: str, axes: Axes) -> None:
    names = _paths(trace, len(taps))
    titled(axes, title + (f" ({len(names)} of {len(taps):,})" if len(names) < len(taps) else ""))
    figures.frequency_responses(taps[: len(names)], names, trace.rate, axes)


def _map(
    values: Array, title: str, across: str, up: str, axes: Axes, start: int = 0, rows: Sequence[str] = ()
) -> None:
    figures.new_axes(across, up, titled(axes, title + among(_MOST_ROWS, len(values)))).grid(False)
    is_complex, shown = np.iscomplexobj(values), values[:_MOST_ROWS]
    shown, (height, width) = abs(shown) if is_complex else shown, shown.shape
    starts = np.arange(0, width, -(-width // _MOST_CELLS))  # each cell shows the largest that it covers
    low, high = (fold.reduceat(shown, starts, axis=1) for fold in (np.minimum, np.maximum))
    peak = float(abs(shown).max()) or 1.0
    image = axes.imshow(
        np.where(high > -low, high, low),
        cmap="Blues" if is_complex else "RdBu_r",
        vmin=0 if is_complex else -peak,
        vmax=peak,
        aspect="auto",
        interpolation="nearest",
        extent=(start - 0.5, start + width - 0.5, height - 0.5, -0.5),
    )
    axes.locator_params(integer=True, min_n_ticks=1)
    if 0 < len(rows) <= _MOST_TICKS:
        axes.set_yticks(range(len(rows)), map(short, rows))
    scale = axes.inset_axes((1.02, 0, 0.03, 1))
    axes.figure.colorbar(image, cax=scale, label="size of the weight" if is_complex else "weight")


def _features(trace: Trace, weights: Array, axes: Axes) -> None:
    if len(weights) > 1 or weights.size > _MOST_TICKS:
        _map(weights, "Final weights", "input", "output", axes)
        return
    is_complex = np.iscomplexobj(weights)
    figures.new_axes("size of the weight" if is_complex else "weight", "input", titled(axes, "Final weights"))
    names = list(map(short, trace.x_names or trace.d_names))
    axes.barh(
        range(weights.size), abs(weights[0]) if is_complex else weights[0], tick_label=names, color=BLUE
    )
    axes.invert_yaxis()


def _tones(trace: Trace, weights: Array, axes: Axes) -> None:
    hertz = frequencies(trace.spec)
    sizes = np.linalg.norm(weights.reshape(len(trace.d_names), len(hertz), -1), axis=2)
    title = "Final tones" + among(_MOST_LINES, len(sizes))
    figures.new_axes("frequency (Hz)", "amplitude", titled(axes, title))
    for row, name, colour in zip(sizes[:_MOST_LINES], trace.d_names, COLOURS, strict=False):
        axes.vlines(hertz, 0, row, color=colour)
        figures.draw(axes, short(name), hertz, row, color=colour, marker="o", linestyle="")
    axes.set_ylim(bottom=0)
    figures.add_legend(axes)


def _recent(trace: Trace, title: str, axes: Axes) -> Array:
    """The end of the run, or the last quarter of a short one, whose start would show only the learning."""
    recent = trace.recent[-max(trace.scores.count // 4, 20) :]
    whose = f" of {short(trace.d_names[0])}" if len(trace.d_names) > 1 else ""
    titled(axes, f"{title} (the last {len(recent):,}{whose})")
    return recent[(abs(recent[:, 1].astype(complex)) < 1e200)].T


def _agreement(trace: Trace, axes: Axes) -> None:
    d, y = _recent(trace, "Output against target", axes)
    figures.new_axes("x" if trace.shapes.reconstructs else "d", "y", axes)
    axes.plot(d, y, ".", color=BLUE, markersize=3, alpha=0.5)
    ends = axes.get_xlim()
    axes.plot(ends, ends, color=GREY, linewidth=0.8, scalex=False)


def _constellation(trace: Trace, axes: Axes) -> None:
    _, y = _recent(trace, "y", axes)
    figures.new_axes("real part", "imaginary part", axes).set_aspect("equal", adjustable="datalim")
    axes.plot(y.real, y.imag, ".", color=BLUE, markersize=3, alpha=0.5)


def _answers(trace: Trace, axes: Axes) -> None:
    counts, places = trace.answers, range(len(trace.answers))
    title = "Answers" + among(len(counts), trace.spec["classes"])
    figures.new_axes("class answered", "true class", titled(axes, title)).grid(False)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    labels, few = trace.spec["labels"], len(counts) <= _MOST_TICKS
    names, size = [short(labels[n]) if labels else str(n) for n in places], 9 if few else 7
    crowded = max(map(len, names)) * len(names) > 48
    slant: dict[str, Any] = {"rotation": 30, "horizontalalignment": "right"} if crowded else {}
    axes.set_xticks(places, names, fontsize=size, **slant)
    axes.set_yticks(places, names, fontsize=size)
    for row, column in np.argwhere(counts) if few else ():
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, f"{counts[row, column]:,}", ha="center", va="center", color=colour, fontsize=8)
