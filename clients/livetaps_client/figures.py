"""One look for every plot, and the plots that several commands draw. Import it on use: matplotlib is slow."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from numpy.typing import ArrayLike, NDArray

from livetaps_client.levels import by_frequency, frequency_title, in_db
from livetaps_client.terminal.text import printable

# Middle tones, which show on white and on black, and which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, PINK, GOLD, GREY = "#2b83d6", "#e06c1b", "#16a07c", "#c9679f", "#b39400", "#8a8f98"
COLOURS = (BLUE, ORANGE, GREEN, PINK, GOLD)

_MOST_STEMS = 64
_LONGEST_NAME = 16
_STYLE: dict[Any, Any] = {
    "figure.figsize": (4.6, 3.5),
    "figure.constrained_layout.use": True,
    "font.size": 10.5,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-3, 6),
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": GREY,
    "grid.alpha": 0.2,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": "black",
    "ytick.labelcolor": "black",
    "legend.frameon": False,
    "legend.fontsize": 9.5,
    "legend.columnspacing": 1.2,
    "legend.handlelength": 1.5,
    "svg.fonttype": "none",  # text stays text, for the browser to set and colour
}


@contextmanager
def styled() -> Iterator[None]:
    """Draw and save within this, whatever the user's own matplotlib settings are."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name may be in any script
        yield


def new_axes(across: str, up: str, panel: Axes | None = None) -> Axes:
    """A figure of its own, unless it is given a titled panel of a larger one."""
    axes = panel or Figure().add_subplot()
    axes.set(xlabel=across, ylabel=up)
    return axes


def add_legend(axes: Axes, columns: int = 3) -> None:
    """Above the plot, where it hides nothing."""
    lines = [line for line in axes.lines if line.get_gid() == "named"]
    if axes.get_title("left"):  # a panel, whose title has made room for it
        legend = axes.legend(handles=lines, loc="lower left", bbox_to_anchor=(0, 1), ncols=5, borderaxespad=0)
    else:
        legend = axes.figure.legend(handles=lines, loc="outside upper center", ncols=columns)
    for text in legend.get_texts():
        text.set_parse_math(False)


def draw(axes: Axes, name: str, *values: ArrayLike, **style: Any) -> None:
    """A line that the legend will name."""
    axes.plot(*values, label=f" {name}", gid="named", **style)  # a label that starts with _ would be hidden


def short(name: str) -> str:
    """A user's name for something, fit for a legend."""
    name = printable(name)
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"


def svg(axes: Axes) -> str:
    """The figure as an element for a web page."""
    figure, text = axes.get_figure(root=True), io.StringIO()
    assert figure is not None
    unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(text, format="svg", transparent=True, metadata=unsigned)
    return "<svg" + text.getvalue().partition("<svg")[2]


def impulse_responses(
    taps: NDArray[Any], names: Sequence[str], delay: int, panel: Axes | None = None
) -> Axes:
    """`taps` has a row for each name, newest tap first."""
    is_complex = np.iscomplexobj(taps)
    axes = new_axes("lag of d behind x (samples)", "size of the weight" if is_complex else "weight", panel)
    lags = delay + np.arange(taps.shape[1])
    few = len(lags) <= _MOST_STEMS
    for row, name, colour in zip(abs(taps) if is_complex else taps, names, COLOURS, strict=False):
        if few:
            axes.vlines(lags, 0, row, color=colour, linewidth=1)
        style = {"marker": "o", "markersize": 3.5, "linestyle": ""} if few else {"linewidth": 0.8}
        draw(axes, short(name), lags, row, color=colour, **style)
    axes.axhline(0, color=GREY, linewidth=0.8)
    axes.locator_params("x", integer=True, nbins=6)
    if len(names) > 1:
        add_legend(axes)
    return axes


def frequency_responses(
    taps: NDArray[Any], names: Sequence[str], rate: float | None, panel: Axes | None = None
) -> Axes:
    axes = new_axes(frequency_title(rate), "gain (dB)", panel)
    response = np.fft.fft(taps, max(1024, 2 * taps.shape[1]))
    frequencies, gains = by_frequency(abs(response) ** 2, rate, np.iscomplexobj(taps))
    for row, name, colour in zip(in_db(gains, span=100), names, COLOURS, strict=False):
        draw(axes, short(name), frequencies, row, color=colour, linewidth=1.2)
    at_least(axes, 6)
    if len(names) > 1:
        add_legend(axes)
    return axes


def at_least(axes: Axes, height: float) -> None:
    """Keep a flat curve flat, where the axis would blow its ripples up."""
    low, high = axes.get_ylim()
    spare = max(height - (high - low), 0) / 2
    axes.set_ylim(low - spare, high + spare)
