"""The report's plots. Each comes with one sentence on how to read it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, NullFormatter
from numpy.typing import NDArray

from livetaps.analysis import Analysis
from livetaps.spec import weight_groups
from livetaps_client import figures
from livetaps_client.explain.findings import Advice
from livetaps_client.explain.trial import Trial
from livetaps_client.figures import (
    BLUE,
    COLOURS,
    GREEN,
    GREY,
    ORANGE,
    PINK,
    add_legend,
    draw,
    new_axes,
)
from livetaps_client.levels import in_db
from livetaps_client.terminal.text import counted, number

_DESCENT_STEPS = 30
_FRAME = np.array([1, 0.68])
_MARKED: dict[str, Any] = {"marker": "o", "markersize": 3.5}


@dataclass(frozen=True)
class Plot:
    title: str
    svg: str
    reading: str


@dataclass(frozen=True)
class Section:
    title: str
    lead: str
    plots: list[Plot]


def sections(analysis: Analysis, advice: Advice, trial: Trial, inputs: Sequence[str]) -> list[Section]:
    """`inputs` names the columns of x."""
    with figures.styled():
        modes = _Modes(analysis, trial)
        several = " Weights are those of d's first column." if np.ndim(analysis.d_mean) else ""
        noisy = (
            " With these taps there is so little to gain that LMS's own noise is larger than its progress."
            if modes.shares.sum() < analysis.min_mse * analysis.misadjustment(trial.mu)
            else ""
        )
        return [
            Section(
                "How the filter learns",
                "The mean squared error is a bowl over the weights, with the best weights at its bottom. "
                "Gradient search walks downhill with a fixed step μ, and steepest descent goes as far as "
                "pays each time. LMS is gradient search that guesses the slope from one sample. Here they "
                f"start from zero weights, with μ = {number(trial.mu)}, before any of the advice."
                + several
                + noisy,
                [_bowl(modes), _learning_curve(modes)],
            ),
            Section(
                "The modes",
                "The bowl has a principal axis for each weight: an eigenvector of the input's correlation "
                "matrix R. Along each, the weights settle independently of the others. That motion is a "
                "mode, and its eigenvalue λ is the bowl's steepness there.",
                [_eigenvalues(analysis), _decays(modes)],
            ),
            Section(
                "The best fixed filter",
                "The bottom of the bowl is the Wiener filter, whose weights solve R w = r. "
                "It is what every linear rule tries to learn.",
                list(_responses(analysis, inputs)),
            ),
            Section(
                "What the advice changes",
                "The plots above are of the filter that was asked about. These look further.",
                [*_lengths(analysis, advice), *_advised_response(analysis, advice, inputs)],
            ),
        ]


class _Modes:
    """The first output's weights, along R's eigenvectors."""

    def __init__(self, analysis: Analysis, trial: Trial) -> None:
        self.analysis, self.trial = analysis, trial
        self.vectors, self.values = analysis.eigenvectors, analysis.eigenvalues
        starts = -np.atleast_2d(analysis.optimum) @ self.vectors.conj()
        self.bottom, self.start = np.atleast_2d(analysis.optimum)[0], starts[0]
        self.shares = (abs(np.sqrt(self.values) * starts) ** 2).mean(axis=0)  # of the error at the start
        self.largest = np.lexsort((self.values, abs(np.sqrt(self.values) * self.start)))[::-1]

    def left(self, steps: NDArray[Any], modes: Any = slice(None)) -> NDArray[np.float64]:
        """(1 − μλ)ᵏ, with a row for each k. It is cut off where a diverging mode leaves any plot."""
        with np.errstate(over="ignore"):
            return np.asarray(((1 - self.trial.mu * self.values[modes]) ** steps[:, None]).clip(-1e9, 1e9))

    def name(self, mode: int) -> str:
        return f"mode {len(self.values) - mode:,}"


def _bowl(modes: _Modes) -> Plot:
    analysis, chosen = modes.analysis, np.sort(modes.largest[:2])
    is_plain = len(modes.values) <= 2 and not np.iscomplexobj(modes.start)
    if is_plain:
        chosen = np.arange(len(modes.values))
        to_plot, labels = np.eye(len(chosen)), ["first weight", "second weight"]
    else:
        # Each axis is turned so that the bottom lies along it, in the positive real direction.
        to_plot = modes.vectors[:, chosen].conj() * np.exp(-1j * np.angle(-modes.start[chosen]))
        labels = [f"weights along {modes.name(k)} (λ = {number(modes.values[k])})" for k in chosen]
    curvature = analysis.R if is_plain else np.diag(modes.values[chosen])
    steps = np.unique(np.geomspace(1, 1e9, 500).astype(int)) - 1
    searched = modes.bottom + (modes.left(steps, chosen) * modes.start[chosen]) @ modes.vectors[:, chosen].T
    descended = analysis.steepest_descent(_DESCENT_STEPS, flat=True)
    paths = {
        "LMS, on the recording": (modes.trial.path, {"color": ORANGE, "linewidth": 0.9}),
        "gradient search": (searched, {"color": BLUE, "linewidth": 2}),
        "steepest descent": (
            descended.reshape(len(descended), -1, len(modes.values))[:, 0],
            {"color": GREEN, "linewidth": 1.1, **_MARKED},
        ),
    }
    bottom = (modes.bottom @ to_plot).real

    def height(points: NDArray[Any]) -> NDArray[Any]:
        return np.asarray((((points - bottom) @ curvature) * (points - bottom)).sum(-1))

    # The view holds the start, the bottom, and as much of the paths as stays near them.
    reach = abs(bottom).max() or 1
    points = np.vstack([bottom, *((path @ to_plot).real for path, _ in paths.values())])
    points = points[(abs(points - bottom) <= 8 * reach).all(axis=1)]
    margin = 0.3 * np.maximum(np.ptp(points, axis=0), 1e-3 * reach)
    low, high = points.min(axis=0) - margin, points.max(axis=0) + margin

    if len(chosen) == 1:
        axes = new_axes("weight", "error above the least")
        grid = np.linspace(bottom - 1.2 * reach, bottom + 1.2 * reach, 101)
        axes.plot(grid, height(grid), color=GREY)
        axes.set(xlim=grid[[0, -1], 0], ylim=np.array([-0.05, 1]) * (height(grid).max() or 1))
        reading = "The grey curve is the error for each weight, and each method slides down it to the star."
    else:
        axes = new_axes(labels[0], labels[1])
        if is_plain:  # one scale, so that steepest descent is seen to turn at right angles
            half = _FRAME * max((high - low) / _FRAME) / 2
            low, high = (low + high) / 2 - half, (low + high) / 2 + half
            axes.set_aspect("equal")
        grid = np.stack(np.meshgrid(*np.linspace(low, high, 120).T), axis=-1)
        if top := height(grid).max():
            levels = top * np.linspace(0.04, 1, 13) ** 2
            axes.contour(*grid.transpose(2, 0, 1), height(grid), levels, colors=GREY, linewidths=0.6)
        axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
        axes.grid(False)
        seen = "" if is_plain else ", seen along the two axes that hold the most error,"
        reading = (
            f"Each grey contour{seen} joins weights of equal error, and each path runs from the square to "
            "the star: the narrower the valley, the longer the crawl along its floor."
        )

    def placed(weights: NDArray[Any]) -> Any:
        points = np.atleast_2d(weights @ to_plot).real.clip(-1e3 * reach, 1e3 * reach)
        return points.T if len(chosen) == 2 else (points[:, 0], height(points))

    for name, (path, style) in paths.items():
        draw(axes, name, *placed(path), **style)
    axes.plot(*placed(0 * modes.bottom), "s", color=PINK)
    draw(axes, "best weights", *placed(modes.bottom), color=PINK, marker="*", markersize=13, linestyle="")
    add_legend(axes, columns=2)
    return Plot("The bowl, and three ways down", figures.svg(axes), reading)


def _learning_curve(modes: _Modes) -> Plot:
    analysis, trial = modes.analysis, modes.trial
    axes = new_axes("samples learned from", "mean squared error (dB)")
    # The first looks are a sample apart, so they are pooled.
    edges = np.unique(
        np.append(trial.updates.searchsorted(30 * 1.15 ** np.arange(1, 100) - 30), [0, len(trial.errors)])
    )
    edges = edges[edges < len(trial.updates)]
    totals = np.diff(trial.updates) * trial.errors
    measured = np.add.reduceat(totals, edges[:-1]) / np.diff(trial.updates[edges])
    middles = (trial.updates[edges[:-1]] + trial.updates[edges[1:]] + 1) / 2
    steps = np.unique(np.geomspace(1, max(trial.updates[-1], 10), 200).astype(int))
    settled = analysis.min_mse * (1 + analysis.misadjustment(trial.mu))
    predicted = settled + modes.left(steps - 1) ** 2 @ modes.shares
    floor = 1e-14 * analysis.d_power
    draw(axes, "measured", middles, in_db(measured + floor, math.inf), color=ORANGE, linewidth=1.3)
    draw(axes, "predicted", steps, in_db(predicted + floor, math.inf), color=BLUE, linewidth=2)
    least = in_db([analysis.min_mse + floor] * 2)
    draw(axes, "best fixed filter", steps[[0, -1]], least, color=GREY, linestyle="--")
    _count_along(axes)
    low, high = axes.get_ylim()  # silence and divergence may leave the plot
    axes.set_ylim(max(low, least[0] - 40), min(high, float(in_db(analysis.d_power)) + 40))
    figures.at_least(axes, 10)
    add_legend(axes)
    return Plot(
        "The learning curve",
        figures.svg(axes),
        "LMS's measured error should scatter around the prediction and settle just above the dashed line; "
        "it strays, even below that line, if the signals change over time or the step is large.",
    )


def _eigenvalues(analysis: Analysis) -> Plot:
    axes = new_axes("mode, from the fastest to the slowest", "eigenvalue λ (dB)")
    values = analysis.eigenvalues[analysis.eigenvalues > 0][::-1]
    axes.plot(np.arange(len(values)) + 1, in_db(values, math.inf), **(_MARKED if len(values) <= 64 else {}))
    axes.locator_params("x", integer=True, nbins=6, min_n_ticks=1)
    figures.at_least(axes, 10)
    idle = len(analysis.eigenvalues) - len(values)
    return Plot(
        "The eigenvalues",
        figures.svg(axes),
        "A level line means a round bowl, where all modes settle together, and each 10 dB of fall makes a "
        "mode ten times slower" + (f" (left out: {counted(idle, 'mode')} with λ = 0)." if idle else "."),
    )


def _decays(modes: _Modes) -> Plot:
    axes = new_axes("samples learned from", "share of the way still to go")
    last, excited = len(modes.values) - 1, np.flatnonzero(modes.values)
    shown = list(dict.fromkeys([last, *sorted(modes.largest[:2])[::-1], *excited[:1]]))
    slowest = modes.analysis.time_constants(modes.trial.mu)[shown].max()
    steps = np.unique(
        np.geomspace(1, np.clip(5 * slowest, 10, 100 * max(modes.trial.updates[-1], 10)), 200) // 1
    )
    for mode, colour in zip(shown, COLOURS, strict=False):
        if abs(modes.start[mode]) > 1e-9 * abs(modes.start).max():
            measured = (
                (modes.trial.path - modes.bottom) @ modes.vectors[:, mode].conj() / modes.start[mode]
            ).real
            if mode in modes.largest[:2] and np.mean(abs(measured) > 1.5) < 0.05:
                axes.plot(modes.trial.updates[1:], measured[1:].clip(-9, 9), ":", color=colour, linewidth=1.3)
        rank = " (fastest)" if mode == last else " (slowest)" if mode in excited[:1] else ""
        draw(axes, modes.name(mode) + rank, steps, modes.left(steps, [mode]), color=colour, linewidth=1.8)
    _count_along(axes)
    axes.set(xlim=(1, steps[-1]), ylim=(-1.1 if modes.trial.mu * modes.values[-1] > 1 else -0.2, 1.2))
    add_legend(axes, columns=2)
    return Plot(
        "How the modes settle",
        figures.svg(axes),
        "Each solid curve is the theory's (1 − μλ)ᵏ after k samples, which falls later the smaller λ is, "
        "and the dots are LMS along the bowl's two axes, unless its noise would swamp the plot.",
    )


def _responses(analysis: Analysis, inputs: Sequence[str]) -> Iterator[Plot]:
    spec = analysis.spec
    assert spec
    groups = weight_groups(spec, analysis.wiener)
    if spec["taps"] == 1 or not spec["taps"]:
        axes = new_axes("term, in the order of the weights", "size of the weight")
        sizes = abs(analysis.wiener).reshape(spec["outputs"], -1)[0]
        axes.bar(np.arange(len(sizes)) + 1, sizes, width=min(0.8, len(sizes) / 8))
        axes.set_xlim(0.2, len(sizes) + 0.8)
        axes.locator_params("x", integer=True, min_n_ticks=1)
        yield Plot("The Wiener weights", figures.svg(axes), "A taller bar gives its term more say in y.")
        return
    taps = groups["taps"].reshape(spec["outputs"], spec["inputs"], -1)[0]
    strongest = np.sort(np.argsort(-np.linalg.norm(taps, axis=1))[: len(COLOURS)])
    taps, names = taps[strongest], [inputs[k] for k in strongest]
    some = f" (for the {len(names)} inputs with the largest weights)" if len(names) < len(inputs) else ""
    yield Plot(
        "The Wiener response, in time",
        figures.svg(figures.impulse_responses(taps, names, spec["predict"] or spec["delay"])),
        f"Each weight is how much of the input, that many samples ago, shows up in d now{some}; "
        "if they have not died away at the edges, the taps miss some of the response.",
    )
    yield Plot(
        "The Wiener response, in frequency",
        figures.svg(figures.frequency_responses(taps, names, spec["rate"])),
        "Above 0 dB the filter makes a frequency louder and below it quieter, "
        "but trust the curve only where the input has power.",
    )


def _advised_response(analysis: Analysis, advice: Advice, inputs: Sequence[str]) -> Iterator[Plot]:
    if (advised := advice.analysis()) is not analysis:
        plot = next(_responses(advised, inputs))
        yield replace(plot, title="The Wiener filter, with the advice")


def _lengths(analysis: Analysis, advice: Advice) -> Iterator[Plot]:
    assert analysis.spec
    survey = advice.survey
    if not survey or len(survey.fitted) <= 2:
        return
    axes = new_axes("taps", "removed from d (dB)")
    gains = -in_db(survey.fitted)
    axes.plot(np.arange(1, len(gains)), gains[1:], color=BLUE)
    for name, taps, style in (
        ("analysed", analysis.spec["taps"], {"marker": "o", "color": ORANGE, "markersize": 10}),
        ("advised", advice.keys["taps"], {"marker": "D", "color": GREEN}),
    ):
        draw(axes, f"{name}: {taps:,}", taps, gains[taps], linestyle="", **style)
    _count_along(axes)
    figures.at_least(axes, 3)
    add_legend(axes)
    yield Plot(
        "What more taps would gain",
        figures.svg(axes),
        f"With an offset and a delay of {survey.delay:,}, taps help for as long as the curve climbs steeply; "
        "a slow rise at the far right is only the filter fitting noise.",
    )


def _count_along(axes: Axes) -> None:
    """A logarithmic axis, with numbers such as 10k."""
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.xaxis.set_minor_formatter(NullFormatter())
