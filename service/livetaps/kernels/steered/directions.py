"""Directions for an update. Each reads u from the first row of `work`, and writes v in the second.

For a normalised rule conj(v)·u is about ‖u‖², so that eps means the same to all of them.
"""

from typing import Any

import numpy as np

from livetaps.kernels.jit import Array, summing
from livetaps.kernels.state import at, power

FLOOR = (
    1e-3  # of the mean power. Weaker frequencies get no greater step than this one, so they gather no noise
)


@summing
def signs(work: Array, row: int, normalised: bool) -> None:
    """v = u / |u|, which a normalised rule scales by ‖u‖² / Σ|u|."""
    energy = length = work.dtype.type(0).real
    for j in range(row):
        u = work[at(j)]
        size = abs(u)
        work[at(row + j)] = u / size if u.imag else np.sign(u.real)
        energy, length = energy + size * size, length + size
    for j in range(row if normalised and length else 0):
        work[at(row + j)] *= energy / length


@summing
def in_proportion(work: Array, row: int, learned: Array, w: int, count: int, share: float) -> None:
    """v = (1 − share + share · |w| / mean |w|) u: IPNLMS, with share = (1 + α) / 2."""
    length = work.dtype.type(0).real
    for j in range(row):
        length += abs(learned[at(w + j)])
    even, each = (1 - share, share * count / length) if length > 1e-30 else (1.0, 0.0)
    even, each = work.dtype.type(even).real, work.dtype.type(each).real
    for j in range(row):
        work[at(row + j)] = (even + each * abs(learned[at(w + j)])) * work[at(j)]


@summing
def whitened(plan: Any, learned: Array, work: Array) -> None:
    """v = u / (p / mean p + FLOOR), where u is in cosines and p is the running power of each."""
    row, width, powers, number = plan.row, plan.taps * plan.inputs, plan.powers, work.dtype.type
    rate, mean = number(plan.rate if learned[at(plan.loudest)].real else 0.0).real, number(0).real
    for j in range(width):  # silence leaves the powers as they are
        p = learned[at(powers + j)].real
        p += rate * (power(work[at(j)]) - p)
        learned[at(powers + j)] = p
        mean += p
    mean = number(max(mean / width, plan.tiny)).real
    floor = number(FLOOR).real * mean
    for j in range(width):
        work[at(row + j)] = mean / (learned[at(powers + j)].real + floor) * work[at(j)]
    for j in range(width, row):
        work[at(row + j)] = work[at(j)]
