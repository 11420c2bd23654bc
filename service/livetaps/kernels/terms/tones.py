"""Sinusoids whose phase follows from a sample's age alone."""

import math
from collections.abc import Iterable
from fractions import Fraction

import numpy as np

from livetaps.kernels.either import either
from livetaps.kernels.jit import Array, kernel
from livetaps.kernels.state import at

_AHEAD = 8  # samples that are turned from one phasor, so that they do not wait for each other

TONE = np.dtype([("whole", "u8"), ("rest", "f8"), ("turns", "c16", _AHEAD + 1)])
"""A sample's advance in 2⁻⁶⁴ cycles, what that leaves over in cycles, and the turns of 0, 1, 2… samples."""

_CYCLE = 2.0**64


def tones_of(frequencies: Iterable[Fraction]) -> Array:
    """From cycles a sample."""
    records = []
    for cycles in frequencies:
        whole, rest = divmod(cycles % 1 * 2**64, 1)
        turns = [np.exp(2j * np.pi * float(cycles * k % 1)) for k in range(_AHEAD + 1)]
        records.append((whole, float(rest) / _CYCLE, turns))
    return np.array(records, TONE)


def _put_parts(target: Array, start: int, tone: int, phasor: complex) -> None:
    target[at(start + 2 * tone)], target[at(start + 2 * tone + 1)] = phasor.real, phasor.imag


def _put_whole(target: Array, start: int, tone: int, phasor: complex) -> None:
    target[at(start + tone)] = phasor


_put = either(_put_parts, _put_whole)  # a real tone is cos φ and sin φ, and a complex one exp(jφ)


@kernel
def write_tones(tones: Array, age: int, rows: int, target: Array, start: int, stride: int) -> None:
    """Whole cycles wrap out of the 64-bit product, so the first phase is exact at any age."""
    for k in range(len(tones)):
        tone = tones[k]
        angle = 2 * math.pi * (np.uint64(age) * tone.whole / _CYCLE + age * tone.rest)
        phasor = complex(math.cos(angle), math.sin(angle))
        for first in range(0, rows, _AHEAD):
            for i in range(min(_AHEAD, rows - first)):
                _put(target, start + (first + i) * stride, k, phasor * tone.turns[at(i)])
            phasor *= tone.turns[_AHEAD]
        for i in range(min(-age, rows)):
            _put(target, start + i * stride, k, 0j)
