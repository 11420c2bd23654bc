"""Signals that a rule carries from one block to the next, in a stretch of `learned`.

The stretch begins with a stamp of the age that it expects, so that one which the guard has put back is
known to be stale. Then come the values, oldest first.
"""

from livetaps.kernels.jit import Array, inlined
from livetaps.kernels.state import ZERO, copy, fill


@inlined
def _stamp(age: int) -> int:
    """It is exact in float32, and never the 0 of a new stretch."""
    return (age & (1 << 23) - 1) + 1


@inlined
def recall(memory: Array, age: int, signal: Array) -> None:
    """Begin the signal with the values from before that age, or with zeros if they are not known."""
    if memory[0].real == _stamp(age):
        copy(memory, ZERO + 1, signal, ZERO, len(memory) - 1)
    else:
        fill(signal, ZERO, len(memory) - 1, 0.0)


@inlined
def remember(memory: Array, age: int, signal: Array, start: int) -> None:
    memory[0] = _stamp(age)
    copy(signal, start, memory, ZERO + 1, len(memory) - 1)
