"""The sliding cosine transform (the orthonormal DCT-II) of each input's taps.

With ω = πk / taps, cosine k is the real part of Z[n] = Σ x[n − m] exp(iω (m + ½)), and

    Z[n] = exp(iω) Z[n − 1] + exp(iω / 2) (x[n] − (−1)ᵏ x[n − taps]).

Z's two parts are kept apart, so that x may be complex too. They hold the rounding error of all that they have
met, so they are made afresh at fixed ages, and when the input falls far below the loudest since then.
"""

import math
from typing import Any

from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined, kernel, summing
from livetaps.kernels.state import at, power

TABLES = 5
_AGES = 1 << 23  # a float32 counts this far


@kernel
def _tabulate(learned: Array, tables: int, taps: int) -> None:
    for k in range(taps):
        omega, scale = math.pi * k / taps, math.sqrt((2 if k else 1) / taps)
        turn, entry = (math.cos(omega), math.sin(omega)), (math.cos(omega / 2), math.sin(omega / 2))
        for table, value in enumerate(
            (turn[0], turn[1], scale * entry[0], scale * entry[1], k % 2 * 2 - 1.0)
        ):
            learned[at(tables + table * taps + k)] = value


@summing
def _slide(plan: Any, learned: Array, work: Array, column: int, new: Any, old: Any) -> float:
    """Move one input's transform on by a sample, copy it to `work`, and give its energy."""
    taps, energy = plan.taps, work.dtype.type(0).real
    u, cosines, sines = column * taps, plan.cosines + column * taps, plan.sines + column * taps
    for k in range(taps):
        table = plan.tables + k
        cos, sin = learned[at(table)].real, learned[at(table + taps)].real
        change = new + learned[at(table + 4 * taps)].real * old
        c, s = learned[at(cosines + k)], learned[at(sines + k)]
        z = cos * c - sin * s + learned[at(table + 2 * taps)].real * change
        learned[at(sines + k)] = sin * c + cos * s + learned[at(table + 3 * taps)].real * change
        learned[at(cosines + k)] = work[at(u + k)] = z
        energy += power(z)
    return float(energy)


@kernel
def _renew(plan: Any, learned: Array, work: Array, line: Array, first: int) -> float:
    taps, inputs, zero, energy = plan.taps, plan.inputs, work.dtype.type(0), 0.0
    if not learned[at(plan.tables)]:
        _tabulate(learned, plan.tables, taps)
    for j in range(taps * inputs):
        learned[at(plan.cosines + j)] = learned[at(plan.sines + j)] = work[at(j)] = 0
    for column in range(inputs):
        latest = 0.0
        for j in range(first + column, first + taps * inputs, inputs):
            if latest or line[at(j)]:
                latest = _slide(plan, learned, work, column, line[at(j)], zero)
        energy += latest
    return energy


@inlined
def transform(plan: Any, learned: Array, work: Array, block: Block, sample: int) -> None:
    """Put the sample's regressor in `work` as cosines, input by input, and then any bias."""
    first, age, inputs = block.first + sample * block.hop, block.age + sample, plan.inputs
    loudest, energy = float(learned[at(plan.loudest)].real), 0.0
    in_step = learned[at(plan.expected)].real == age % _AGES and block.hop == inputs
    sliding = in_step and age & (plan.renewal - 1) != 0 and learned[at(plan.tables)] != 0
    for column in range(inputs):
        if sliding:
            new = block.line[at(first + block.width - inputs + column)]
            energy += _slide(plan, learned, work, column, new, learned[at(plan.oldest + column)])
        learned[at(plan.oldest + column)] = block.line[at(first + column)]
    if not sliding or energy * plan.spread**2 < loudest:
        loudest = energy = _renew(plan, learned, work, block.line, first)
    learned[at(plan.loudest)], learned[at(plan.expected)] = max(loudest, energy), (age + 1) % _AGES
    if plan.bias:
        work[at(block.width)] = plan.bias
