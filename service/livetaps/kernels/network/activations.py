"""Activation functions. A new one needs a line in `ACTIVATIONS`, here and in `spec.families.network`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types

from livetaps.kernels.elementary import Lanes, decay, formula, switch, tanh, where
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.matrices import WIDE
from livetaps.kernels.simd import intrinsic, lanes, load, store, total, zeros


class Activation(NamedTuple):
    value: Callable[[Lanes], Lanes]  # o = f(a)
    slope: Callable[[Lanes], Lanes]  # f′(a), given o


ACTIVATIONS = {
    "linear": Activation(lambda a: a, lambda o: o.like(1)),
    "tanh": Activation(tanh, lambda o: 1 - o * o),
    "sigmoid": Activation(lambda a: 0.5 + 0.5 * tanh(0.5 * a), lambda o: o - o * o),
    "relu": Activation(lambda a: a.at_least(0), lambda o: where(o > 0, o.like(1), 0)),
}
LINEAR = list(ACTIVATIONS).index("linear")


def _by_place(functions: list[Callable[[Lanes], Lanes]]) -> Callable[..., Any]:
    @intrinsic
    def apply(_: Any, place: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return switch(args[0], functions, Lanes(builder, args[1])).value

        return vector(types.intp, vector), emit

    return apply


# Kernels call these with an activation's place in the table and a vector.
activated = _by_place([activation.value for activation in ACTIVATIONS.values()])
slope = _by_place([activation.slope for activation in ACTIVATIONS.values()])


@formula
def _odds(a: Lanes, top: Lanes) -> Lanes:
    return decay((top - a).at_least(0))


@kernel
def _softmax(layer: Any, work: Array, row: int) -> None:
    """o = exp(a) / Σ exp(a). Under cross-entropy δ is the error itself, just as for linear outputs."""
    top, sums = work[np.uintp(row)], zeros(work, 1)
    for j in range(row, row + layer.units):
        top = max(top, work[np.uintp(j)])
    for j in range(0, layer.units, lanes(work)):
        odds = _odds(load(work, row + j, 1), top) * load(work, layer.live + j, 1)
        store(work, row + j, odds)
        sums += odds
    whole = total(sums)
    for j in range(row, row + layer.units, lanes(work)):
        store(work, j, load(work, j, 1) / whole)


@inlined
def activate(layer: Any, work: Array, count: int) -> None:
    """Turn that many rows of a layer's sums into its outputs."""
    if layer.softmax:
        for s in range(count):
            _softmax(layer, work, layer.outputs + s * layer.span)
    elif layer.activation != LINEAR:
        place, live, units = layer.activation, layer.live, layer.units
        for s in range(count):
            row = layer.outputs + s * layer.span
            for j in range(0, units, WIDE * lanes(work)):
                store(work, row + j, activated(place, load(work, row + j, WIDE)) * load(work, live + j, WIDE))


@inlined
def apply_slopes(layer: Any, work: Array, count: int) -> None:
    """Turn that many rows of the errors of a layer's outputs into its δ."""
    place, outputs, deltas, span, units = (
        layer.activation,
        layer.outputs,
        layer.deltas,
        layer.span,
        layer.units,
    )
    for s in range(count):
        for j in range(s * span, s * span + units, WIDE * lanes(work)):
            slopes = slope(place, load(work, outputs + j, WIDE))
            store(work, deltas + j, load(work, deltas + j, WIDE) * slopes)
