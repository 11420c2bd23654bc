"""Losses other than the square. A rule steps by the loss's slope ψ(e) in place of e.

Each has a threshold c, in the units of d. Unless it is given, it follows each output's error, in `learned`.
"""

import math
from typing import Any

from numpy import uintp

from livetaps.kernels.jit import Array, inlined

SQUARED, ABSOLUTE, HUBER, LOGCOSH, CORRENTROPY, FOURTH = range(6)  # in the order of the spec's LOSSES

WIDTH = 1.5  # the threshold over the mean of |e|
OUTLIER = 2.0  # thresholds. A larger error counts in that mean as this
MEMORY = 64  # samples, of the mean
NEGLIGIBLE = 1e-6  # of |d|. Smaller errors must not steer a filter, as they may be mere rounding


@inlined
def slope(settings: Any, e: Any, c: float) -> Any:
    """ψ(e), which has the sign or the phase of e."""
    loss, size = settings.loss, abs(e)
    if loss == SQUARED or not size or (loss == HUBER and size <= c):
        return e
    if loss == LOGCOSH:
        return e * (c * math.tanh(size / c) / size)
    if loss == CORRENTROPY:
        return e * math.exp(-0.5 * (size / c) ** 2)
    if loss == FOURTH:  # with a threshold that follows, the step is kept within that of the square
        return e * (size / c) ** 2 if settings.threshold or size < c else e
    return e * (c / size)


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
