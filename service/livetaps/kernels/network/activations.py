"""Activation functions. To add one, name it in `spec.keys` and give it a line in `ACTIVATIONS`."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba import types

from livetaps.kernels.elementary import Lanes, switch, tanh, where
from livetaps.kernels.simd import intrinsic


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
