"""Whether any value of d is missing. Every short call asks, and NumPy would take longer than the filter."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from livetaps.kernels.block import array_type
from livetaps.kernels.jit import Array, compiled


def _lacks(d: Array, largest: float) -> bool:
    missing = d.size == 0
    for i in range(d.size):
        value = d[np.uintp(i)]
        missing |= not (value * value.conjugate()).real <= largest * largest
    return missing


def lacking_for(dtype: np.dtype[Any]) -> Callable[[Array, float], bool]:
    return compiled(_lacks, array_type(dtype), numba.float64).call
