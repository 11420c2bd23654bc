"""Losses other than the square. A rule steps by the loss's slope ψ(e) in place of e.

Each has a threshold c, in the units of d. Unless it is given, it follows each output's error, in `learned`.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numpy import uintp

from livetaps.kernels.either import either
from livetaps.kernels.elementary import Lanes, tanh
from livetaps.kernels.jit import Array, inlined
from livetaps.kernels.pairs import scaled
from livetaps.kernels.simd import INDEX, intrinsic

SQUARED, ABSOLUTE, HUBER, LOGCOSH, CORRENTROPY, FOURTH = range(6)  # in the order of the spec's LOSSES

WIDTH = 1.5  # the threshold over the mean of |e|
OUTLIER = 2.0  # thresholds. A larger error counts in that mean as this
MEMORY = 64  # samples, of the mean
NEGLIGIBLE = 1e-6  # of |d|. Smaller errors must not steer a filter, as they may be mere rounding


@intrinsic
def _tanh(_: Any, value: Any) -> Any:
    """It takes a third of the time of the C library's."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pair = builder.insert_element(ir.VectorType(args[0].type, 2)(None), args[0], INDEX(0))
        return builder.extract_element(tanh(Lanes(builder, pair)).value, INDEX(0))

    return types.float64(types.float64), emit


# With e's sign or phase, and that size.
_resized = either(lambda e, _, size: math.copysign(size, e), lambda e, own, size: scaled(e, size / own))


@inlined
def slope(settings: Any, e: Any, c: float) -> Any:
    """ψ(e), which has the sign or the phase of e. The next y waits for it, so little here waits for e."""
    loss, size, each = settings.loss, abs(e), 1 / c
    if loss == SQUARED or not size:
        return e
    if loss == LOGCOSH:
        return _resized(e, size, c * _tanh(size * each))
    if loss == CORRENTROPY:
        return scaled(e, math.exp(-0.5 * (size * each) ** 2))
    if loss == FOURTH:  # with a threshold that follows, the step is kept within that of the square
        share, most = (size * each) ** 2, math.inf if settings.threshold else 1.0
        return scaled(e, share if share < most else most)
    if loss == HUBER:
        return _resized(e, size, size if size < c else c)
    return _resized(e, size, c)


@inlined
def threshold_for(settings: Any, learned: Array, output: int, d: Any, e: Any) -> float:
    """The threshold for a sample that is learned from. The next one's takes account of it."""
    given: float = settings.threshold
    if given or settings.loss == SQUARED:
        return given
    place, size = uintp(settings.thresholds + output), max(abs(e), NEGLIGIBLE * abs(d))
    c: float = learned[place].real or WIDTH * size
    if size:
        learned[place] = c + (WIDTH * min(size, OUTLIER * c) - c) * (1 / MEMORY)
    return c


@inlined
def shaped(settings: Any, learned: Array, output: int, d: Any, y: Any) -> Any:
    """ψ(d − y), for a sample that is learned from."""
    return slope(settings, d - y, threshold_for(settings, learned, output, d, d - y))
