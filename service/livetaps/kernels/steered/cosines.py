"""The sliding cosine transform (the orthonormal DCT-II) of each input's taps.

With ω = πk / taps, cosine k is the real part of Z[n] = Σ x[n − m] exp(iω (m + ½)), and

    Z[n] = exp(iω) Z[n − 1] + exp(iω / 2) (x[n] − (−1)ᵏ x[n − taps]).

Z's two parts are kept apart, so that x may be complex too. They hold the rounding error of all that they have
met, so they are made afresh at fixed ages, and when the input falls far below the loudest since then.

The tables and each input's two parts are made up with zeros to `span`: whole registers, on any processor.
"""

import math
from typing import Any

from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.simd import conjugate, fma, lanes, load, store, total, zeros
from livetaps.kernels.state import at, fill

TABLES = 5
_AGES = 1 << 23  # a float32 counts this far


@kernel
def _tabulate(learned: Array, tables: int, taps: int, span: int) -> None:
    for k in range(taps):
        omega, scale = math.pi * k / taps, math.sqrt((2 if k else 1) / taps)
        entry = scale * math.cos(omega / 2), scale * math.sin(omega / 2)
        for table, value in enumerate(
            (math.cos(omega), math.sin(omega), entry[0], entry[1], k % 2 * 2 - 1.0)
        ):
            learned[at(tables + table * span + k)] = value


@inlined
def _slide(plan: Any, learned: Array, work: Array, to: int, column: int, new: Any, old: Any) -> float:
    """Move one input's transform on by a sample, and give its energy.

    It is copied to its place in the regressor at work[to], where zeros may spill over what follows.
    """
    taps, span, tables, energy = plan.taps, plan.span, plan.tables, zeros(work, 1)
    u, cosines, sines = to + column * taps, plan.cosines + column * span, plan.sines + column * span
    for k in range(0, taps, lanes(work)):
        cos, sin = load(learned, tables + k, 1), load(learned, tables + span + k, 1)
        change = fma(old, load(learned, tables + 4 * span + k, 1), new)
        c, s = load(learned, cosines + k, 1), load(learned, sines + k, 1)
        z = fma(load(learned, tables + 2 * span + k, 1), change, cos * c - sin * s)
        store(learned, sines + k, fma(load(learned, tables + 3 * span + k, 1), change, fma(sin, c, cos * s)))
        store(learned, cosines + k, z)
        store(work, u + k, z)
        energy = fma(conjugate(z), z, energy)
    return float(total(energy).real)


@kernel
def _renew(plan: Any, learned: Array, work: Array, to: int, line: Array, first: int) -> float:
    taps, inputs, zero, energy = plan.taps, plan.inputs, work.dtype.type(0), 0.0
    if not learned[at(plan.tables)]:
        _tabulate(learned, plan.tables, taps, plan.span)
    fill(learned, plan.cosines, plan.span * inputs, 0.0)
    fill(learned, plan.sines, plan.span * inputs, 0.0)
    fill(work, to, taps * inputs, 0.0)
    for column in range(inputs):
        latest = 0.0
        for j in range(first + column, first + taps * inputs, inputs):
            if latest or line[at(j)]:
                latest = _slide(plan, learned, work, to, column, line[at(j)], zero)
        energy += latest
    return energy


@inlined
def transform(plan: Any, learned: Array, work: Array, to: int, block: Block, sample: int) -> None:
    """Put the sample's regressor at work[to] as cosines, input by input."""
    first, age, inputs = block.first + sample * block.hop, block.age + sample, plan.inputs
    loudest, energy = float(learned[at(plan.loudest)].real), 0.0
    in_step = learned[at(plan.expected)].real == age % _AGES and block.hop == inputs
    sliding = in_step and age & (plan.renewal - 1) != 0 and learned[at(plan.tables)] != 0
    for column in range(inputs):
        if sliding:
            new = block.line[at(first + block.width - inputs + column)]
            energy += _slide(plan, learned, work, to, column, new, learned[at(plan.oldest + column)])
        learned[at(plan.oldest + column)] = block.line[at(first + column)]
    if not sliding or energy * plan.spread**2 < loudest:
        loudest = energy = _renew(plan, learned, work, to, block.line, first)
    learned[at(plan.loudest)], learned[at(plan.expected)] = max(loudest, energy), (age + 1) % _AGES
