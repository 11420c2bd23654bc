"""Arithmetic on spectra, which are M real parts and then M imaginary parts."""

from typing import Any

from livetaps.kernels.jit import Array, inlined
from livetaps.kernels.simd import intrinsic, lanewise, load, store

Pair = tuple[Any, Any]  # a vector of real parts and one of imaginary parts


@intrinsic
def larger(_: Any, left: Any, right: Any) -> Any:
    return lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b), left, right)


@intrinsic
def smaller(_: Any, left: Any, right: Any) -> Any:
    return lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b), left, right)


@inlined
def get(values: Array, place: int, bins: int) -> Pair:
    return load(values, place, 1), load(values, place + bins, 1)


@inlined
def put(values: Array, place: int, bins: int, pair: Pair) -> None:
    store(values, place, pair[0])
    store(values, place + bins, pair[1])


@inlined
def plus(a: Pair, b: Pair) -> Pair:
    return a[0] + b[0], a[1] + b[1]


@inlined
def minus(a: Pair, b: Pair) -> Pair:
    return a[0] - b[0], a[1] - b[1]


@inlined
def scaled(a: Pair, factor: Any) -> Pair:
    return a[0] * factor, a[1] * factor


@inlined
def times(a: Pair, b: Pair) -> Pair:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


@inlined
def plus_times(c: Pair, a: Pair, b: Pair) -> Pair:
    return c[0] + a[0] * b[0] - a[1] * b[1], c[1] + a[0] * b[1] + a[1] * b[0]


@inlined
def against(a: Pair, b: Pair) -> Pair:
    """a · conj(b)."""
    return a[0] * b[0] + a[1] * b[1], a[1] * b[0] - a[0] * b[1]


@inlined
def plus_against(c: Pair, a: Pair, b: Pair) -> Pair:
    return c[0] + a[0] * b[0] + a[1] * b[1], c[1] + a[1] * b[0] - a[0] * b[1]


@inlined
def squared(a: Pair) -> Any:
    return a[0] * a[0] + a[1] * a[1]
