"""Whitening, by the sliding cosine transform (the orthonormal DCT-II) of each input's taps.

With ω = πk / taps, cosine k is the real part of Z[n] = Σ x[n − m] exp(iω (m + ½)), and

    Z[n] = exp(iω) Z[n − 1] + exp(iω / 2) (x[n] − (−1)ᵏ x[n − taps]).

Z's two parts are kept apart, so that x may be complex too. They hold the rounding error of all that they have
met, so they are made afresh at fixed ages, and when the input falls far below the loudest since then.

The tables and each input's rows are made up with zeros to `span`: whole registers, on any processor.
"""

import math
from typing import Any

from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined, kernel, rare
from livetaps.kernels.pairs import doubled, over, powers, times
from livetaps.kernels.simd import fma, lanes, load, store, total, zeros
from livetaps.kernels.state import at, fill

# Of the mean power. Weaker frequencies get no greater step than this one, so they gather no noise.
FLOOR = 1e-3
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
def _slid(learned: Array, layout: Any, place: int, k: int, new: Any, old: Any) -> Any:
    """Move on a register of the transform, from cosine k of the input whose rows begin at `place`."""
    tables, span, cosines, sines = layout
    cos, sin = load(learned, tables + k, 1), load(learned, tables + span + k, 1)
    change = fma(old, load(learned, tables + 4 * span + k, 1), new)
    c, s = load(learned, cosines + place + k, 1), load(learned, sines + place + k, 1)
    z = fma(load(learned, tables + 2 * span + k, 1), change, cos * c - sin * s)
    store(
        learned, sines + place + k, fma(load(learned, tables + 3 * span + k, 1), change, fma(sin, c, cos * s))
    )
    store(learned, cosines + place + k, z)
    return z


@rare
def _renew(plan: Any, learned: Array, line: Array, first: int) -> None:
    """Transform all of the regressor but its newest sample."""
    taps, inputs, zero = plan.taps, plan.inputs, learned.dtype.type(0)
    layout = plan.tables, plan.span, plan.cosines, plan.sines
    if not learned[at(plan.tables)]:
        _tabulate(learned, plan.tables, taps, plan.span)
    fill(learned, plan.cosines, plan.span * inputs, 0.0)
    fill(learned, plan.sines, plan.span * inputs, 0.0)
    for column in range(inputs):
        learned[at(plan.oldest + column)], heard = 0, False
        for j in range(first + column, first + (taps - 1) * inputs, inputs):
            heard |= line[at(j)] != 0
            for k in range(0, taps if heard else 0, lanes(learned)):
                _slid(learned, layout, column * plan.span, k, line[at(j)], zero)


@inlined
def whiten(
    plan: Any, learned: Array, work: Array, block: Block, start: int, stop: int, u: int, v: int
) -> None:
    """Write rows from work[u] and work[v], and turn each ‖u‖² among the `energies` into conj(v)·u.

    v = u / (p / mean p + FLOOR), where u is in cosines and p is the running power of each. The transform
    keeps energy, so their mean follows from ‖u‖².
    """
    taps, inputs, span, stride, running, line = (
        plan.taps,
        plan.inputs,
        plan.span,
        plan.stride,
        plan.powers,
        block.line,
    )
    layout, each, zero = (plan.tables, span, plan.cosines, plan.sines), 1 / block.width, zeros(work, 1)
    sums, loudest = zero, float(learned[at(plan.loudest)].real)
    for k in range(0, span * inputs, lanes(work)):
        sums += load(learned, running + k, 1)
    mean, renewal, spread = total(sums).real * each, plan.renewal - 1, plan.spread**2
    in_step = learned[at(plan.expected)].real == (block.age + start) % _AGES and learned[at(plan.tables)] != 0
    for i in range(start, stop):
        first, place = block.first + i * block.hop, at(plan.energies + i)
        energy = float(work[place].real)
        if not (in_step and block.hop == inputs and (block.age + i) & renewal) or energy * spread < loudest:
            _renew(plan, learned, line, first)
            in_step, loudest = True, 0.0
        loudest = loudest if loudest > energy else energy
        rate = plan.rate if loudest and block.mu[at(i)] else 0.0  # silence leaves the powers
        mean += rate * (energy * each - mean)
        rates, means, weighted = doubled(rate, zero), doubled(max(mean, plan.tiny), zero), zero
        floor = times(doubled(FLOOR, zero), means)
        for column in range(inputs):
            new, old = line[at(first + block.width - inputs + column)], learned[at(plan.oldest + column)]
            learned[at(plan.oldest + column)] = line[at(first + column)]
            for k in range(0, taps, lanes(work)):  # zeros may spill over what follows in the rows
                z, p = (
                    _slid(learned, layout, column * span, k, new, old),
                    load(learned, running + column * span + k, 1),
                )
                p = p + times(rates, powers(z) - p)
                gains = over(means, p + floor)
                store(learned, running + column * span + k, p)
                store(work, u + column * taps + k, z)
                store(work, v + column * taps + k, times(gains, z))
                weighted += times(gains, powers(z))
        work[place] = total(weighted).real + plan.bias
        u, v = u + stride, v + stride
    learned[at(plan.loudest)], learned[at(plan.expected)] = loudest, (block.age + stop) % _AGES
