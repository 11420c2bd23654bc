"""Charts of what a filter has learned, to suit its kind."""

from collections.abc import Iterator, Sequence

import numpy as np

from livetaps.samples import Array
from livetaps.spec import ALGORITHMS, Spec
from livetaps.spec.families.network import layer_shapes
from livetaps.spec.terms import frequencies, group_sizes, weight_groups
from livetaps_client.dashboard.charts import Chart, Timeline, Trace, heat, peaks, spectrum, trace
from livetaps_client.dashboard.past import WeightHistory
from livetaps_client.levels import frequency_title
from livetaps_client.terminal.text import counted

_MOST_LINES, _MOST_BARS, _MOST_POINTS, _MOST_CELLS, _MOST_LAYERS = 5, 64, 1024, 96, 6
_TERMS = {
    "polynomial": ("Powers of x", "The weights of x², x³ and so on, one power after another."),
    "volterra": ("Products of x", "The weights of the products of x's taps."),
    "feedback": ("Feedback", "The weights of d's own past, newest first."),
}


def is_linear(spec: Spec) -> bool:
    return not ALGORITHMS[spec["algorithm"]].structure


def weights_of(spec: Spec, weights: Array, member: int, output: int) -> Array:
    """One member's, flat; and of a linear filter, only those of one output."""
    own = weights.reshape(spec["bank"] or 1, -1)[member]
    return np.asarray(own.reshape(spec["outputs"], -1)[output] if is_linear(spec) else own)


def weight_charts(spec: Spec, weights: Array) -> Iterator[Chart]:
    """`weights` is from `weights_of`."""
    if "hidden" in spec:
        yield from _layers(spec, weights)
    elif is_linear(spec):
        for group, values in weight_groups(spec, weights).items():
            if group == "taps":
                yield from _taps(spec, values.reshape(spec["inputs"], -1))
            elif group == "tones":
                yield _tones(spec, values)
            else:
                yield _rows(*_TERMS[group], "term", values.reshape(1, -1))
    else:
        rows = weights.reshape(spec.get("classes") or spec.get("components") or 1, -1)
        if spec.get("classes"):
            yield _rows(
                "Class means",
                "The typical input of each class.",
                "feature",
                rows,
                "class",
                names=spec["labels"] or (),
            )
        else:
            yield _rows("Components", "The directions in which x varies most.", "feature", rows, "component")


def history_chart(spec: Spec, history: WeightHistory, timeline: Timeline) -> Chart:
    counts, columns = zip(*history.moments, strict=True)
    what = "tap" if is_linear(spec) and group_sizes(spec) == {"taps": spec["taps"]} else "weight"
    return Chart(
        f"History of the {what}s",
        f"Each row is a {what}. Level stripes mean that the filter has settled.",
        timeline.title,
        what,
        [heat(timeline.place(counts), history.places, np.array(columns).T)],
        timed=True,
    )


def bank_charts(spec: Spec, weights: Array, reductions: Array | None) -> Iterator[Chart]:
    if reductions is not None:
        # Of neighbours that share a bar, the worst is the one to see.
        members, worst = peaks(reductions, 256, size=lambda runs: np.nan_to_num(-runs, nan=-np.inf))
        meaning = "How far each member's e is below its d. A short bar is a member in trouble."
        if not np.isnan(reductions).all():
            meaning += f" The worst is member {np.nanargmin(reductions):,}."
        yield Chart("Members", meaning, "member", "reduction (dB)", [trace("bars", "", members, worst, "y")])
    meaning = "Each column is a member. One that differs from its neighbours stands out."
    yield Chart(
        "Weights of all members", meaning, "member", "weight", [_matrix(weights.reshape(spec["bank"], -1).T)]
    )


def _taps(spec: Spec, rows: Array) -> Iterator[Chart]:
    if spec["taps"] == 1:
        yield _rows("Weights", "How much each input counts towards y.", "input", rows.T)
        return
    meaning = "The response that the filter has learned: how much each past sample counts towards y."
    yield _rows(
        "Taps", meaning, "delay (samples)", rows, "input", (spec["delay"] or 0) + (spec["predict"] or 0)
    )
    gains = abs(np.fft.fft(rows[:_MOST_LINES], max(512, 2 * spec["taps"]))) ** 2
    traces = [
        spectrum(f"input {index}", gain, spec["rate"], np.iscomplexobj(rows), index)
        for index, gain in enumerate(gains)
    ]
    meaning = "How much the taps pass of each frequency. At 0 dB it is unchanged."
    if len(rows) > _MOST_LINES:
        meaning += f" These are the first {_MOST_LINES} inputs."
    yield Chart(
        "Frequency response", meaning, frequency_title(spec["rate"]), "gain (dB)", traces, least_height=6
    )


def _tones(spec: Spec, values: Array) -> Chart:
    sizes = np.linalg.norm(values.reshape(len(values), -1), axis=1)
    bars = trace("bars", "tones", frequencies(spec), sizes)
    return Chart("Tones", "How strong each tone is in d.", frequency_title(spec["rate"]), "amplitude", [bars])


def _layers(spec: Spec, weights: Array) -> Iterator[Chart]:
    shapes, start = layer_shapes(spec), 0
    layers = len(shapes)
    for number, (rows, units) in enumerate(shapes, 1):
        matrix = weights[start : (start := start + rows * units)].reshape(rows, units)
        if number < _MOST_LAYERS or number == layers:
            layer = counted(units, f"{spec['activation'][number - 1]} unit")
            meaning = f"The weights from {counted(rows - 1, 'input')} to {layer}. Input 0 is the bias."
            yield Chart(f"Layer {number} of {layers}", meaning, "input", "unit", [_matrix(matrix.T)])


def _rows(
    title: str,
    meaning: str,
    across: str,
    rows: Array,
    what: str = "",
    first: int = 0,
    names: Sequence[str] = (),
) -> Chart:
    """A few rows as bars or lines, and many as a heat map. Each is one `what`."""
    names = names or [f"{what} {index}" for index in range(len(rows))]
    if len(rows) > _MOST_LINES:
        return Chart(title, meaning, across, what, [_matrix(rows, first)])
    if np.iscomplexobj(rows):
        names = ["real part", "imaginary part"] if len(rows) == 1 else [f"size of {name}" for name in names]
        rows = np.concatenate([rows.real, rows.imag]) if len(rows) == 1 else abs(rows)
    places, values = peaks(rows, _MOST_POINTS)
    kind = "bars" if rows.size <= _MOST_BARS else "line"
    traces = [trace(kind, str(names[index]), first + places, row, index) for index, row in enumerate(values)]
    return Chart(title, meaning, across, "weight", traces)


def _matrix(values: Array, first: int = 0) -> Trace:
    across, values = peaks(values, _MOST_CELLS)
    up, values = peaks(values, _MOST_CELLS, axis=0)
    return heat(first + across, up, values)
