"""Weights as a C header. The only text of a user's in it is the file's name, reduced to an identifier."""

import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from livetaps.samples import Array
from livetaps.spec.terms import has_terms
from livetaps_client.recordings.weights import Weights

_COUNTS = ("bank", "outputs", "inputs", "taps", "delay", "predict", "classes", "components")
_FIR = """\
{name}_weights has the newest tap first, as b in lfilter(b, 1, x) has:
    y[n] = {offset}sum over k of weights[k] * {source}[n - {lag} - k]"""
_CMSIS = """\
CMSIS-DSP wants the reverse order, oldest tap first. Give {name}_cmsis to its
arm_fir_init_f32 (for arm_lms_init_f32, a copy that it can change). It adds no delay or offset."""

# Compiled on its own, a header uses none of its arrays.
_QUIET = """
#ifdef __GNUC__
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-const-variable"
#endif
"""
_END = """
#ifdef __GNUC__
#pragma GCC diagnostic pop
#endif

#endif
"""


def write_header(weights: Weights, draft: Path, path: Path) -> list[str]:
    name, layout, values = _identifier(path.stem), weights.layout, weights.values
    macro, is_complex = name.upper(), np.iscomplexobj(values)
    arrays = {"weights": values}
    comments = [weights.caption(with_offset=False)]
    if "algorithm" in layout or has_terms(layout):
        comments.append(f"{name}_weights is laid out as this filter's weights are. It is not an FIR filter.")
        if "hidden" in layout:
            comments.append(
                "Each layer's matrix follows the last, row by row. Row 0 holds its units' biases."
            )
    else:
        offset = "offset + " * (weights.offset is not None)
        source, lag = ("d", f"{macro}_PREDICT") if "predict" in layout else ("x", f"{macro}_DELAY")
        comments.append(_FIR.format(name=name, offset=offset, source=source, lag=lag))
        if axes := [key for key in _COUNTS[:3] if key in layout]:
            comments.append(f"Its axes are {', '.join(axes)} and taps. Each output sums over the inputs.")
        if is_complex:
            comments.append("CMSIS-DSP wants the oldest tap first, but its FIR filters are real.")
        elif abs(values).max() <= np.finfo(np.float32).max:
            comments.append(_CMSIS.format(name=name))
            arrays["cmsis"] = values[..., ::-1].astype(np.float32)
    if is_complex:
        comments.append("Each value is a pair, real part first.")
    if weights.offset is not None:
        arrays["offset"] = weights.offset

    counts = {key: value for key, value in ({"delay": 0} | layout).items() if key in _COUNTS}
    with draft.open("w", encoding="ascii") as file:
        comment = textwrap.indent("\n\n".join(comments), " * ", lambda line: True).replace(" \n", "\n")
        file.write(f"/*\n{comment}\n */\n#ifndef LIVETAPS_{macro}_H\n#define LIVETAPS_{macro}_H\n\n")
        for key, value in (counts | ({"rate": weights.rate} if weights.rate else {})).items():
            file.write(f"#define {macro}_{key.upper()} {f'({value})' if value < 0 else value}\n")
        file.write(_QUIET)
        for part, array in arrays.items():
            file.writelines(_definition(f"{name}_{part}", array))
        file.write(_END)
    return []


def _identifier(stem: str) -> str:
    name = "_".join(re.findall("[a-z0-9]+", stem.lower()))[:48]
    return name if name[:1].isalpha() else f"filter_{name}".rstrip("_")


def _definition(name: str, array: Array) -> Iterator[str]:
    if np.iscomplexobj(array):
        array = np.stack([array.real, array.imag], axis=-1)
    kind, suffix = ("float", "f") if array.dtype == np.float32 else ("double", "")
    yield f"\nstatic const {kind} {name}{''.join(f'[{n}]' for n in array.shape)} = "
    yield from _braced(array, suffix, "")
    yield ";\n"


def _braced(array: Array, suffix: str, margin: str) -> Iterator[str]:
    """NumPy's str gives the shortest digits that read back exactly, always with a point or an exponent."""
    if array.ndim == 1 and len(array) <= 4:
        yield "{" + ", ".join(f"{value!s}{suffix}" for value in array) + "}"
        return
    inner = margin + "    "
    yield "{\n"
    if array.ndim == 1:
        for at in range(0, len(array), 4):
            yield inner + " ".join(f"{value!s}{suffix}," for value in array[at : at + 4]) + "\n"
    else:
        for row in array:
            yield from (inner, *_braced(row, suffix, inner), ",\n")
    yield margin + "}"
