"""Directions for an update.

For a normalised rule conj(v)·u is about ‖u‖², so that eps means the same to all of them. `work` holds it for
each sample among the `energies`, and among the `scales` a factor that is yet to be applied to v.
"""

from typing import Any, NamedTuple

import numpy as np

from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.pairs import doubled, over, powers, times
from livetaps.kernels.simd import lanes, load, store, total, zeros
from livetaps.kernels.state import at, fill
from livetaps.kernels.steered import cosines
from livetaps.kernels.windows import Line, inner_products, onward

STRAIGHT, SIGNS, PROPORTIONATE, WHITENED = range(4)

# Of the mean power. Weaker frequencies get no greater step than this one, so they gather no noise.
FLOOR = 1e-3


class Run(NamedTuple):
    """Some of the block's samples, and lines whose window i is u and v for its sample i."""

    start: int
    stop: int
    us: Line
    vs: Line


@inlined
def _signs(plan: Any, work: Array, us: Line, width: int, start: int, count: int) -> Line:
    """v = u / |u|, which a normalised rule scales by ‖u‖² / Σ|u|."""
    us, vs = onward(us, start), Line(work, plan.v, us.hop)
    for j in range(width + (count - 1) * us.hop):
        u = us.values[at(us.first + j)]
        work[at(vs.first + j)] = u / abs(u) if u.imag else np.sign(u.real)
    if plan.normalised:
        energies, scales = plan.energies + start, plan.scales + start
        inner_products(work, scales, count, vs, us, width, plan.bias)
        for i in range(count):
            length = work[at(scales + i)].real
            work[at(scales + i)] = work[at(energies + i)].real / length if length else length
    return onward(vs, -start)


@inlined
def _whiten(plan: Any, learned: Array, work: Array, u: int, v: int, width: int) -> Any:
    """v = u / (p / mean p + FLOOR), where u is in cosines and p is the running power of each."""
    sums = weighted = zeros(work, 1)
    rate = doubled(plan.rate if learned[at(plan.loudest)].real else 0.0, sums)  # silence leaves the powers
    running = plan.powers
    for j in range(0, width, lanes(work)):
        p = load(learned, running + j, 1)
        p = p + times(rate, powers(load(work, u + j, 1)) - p)
        store(learned, running + j, p)
        sums += p
    mean = max(total(sums).real * (1 / width), plan.tiny)
    means, floor = doubled(mean, sums), doubled(FLOOR * mean, sums)
    for j in range(0, width, lanes(work)):
        gains, z = over(means, load(learned, running + j, 1) + floor), load(work, u + j, 1)
        store(work, v + j, times(gains, z))
        weighted += times(gains, powers(z))
    return total(weighted).real


@kernel
def prepare(plan: Any, learned: Array, work: Array, block: Block, start: int) -> Run:
    """For as many samples from `start` as there is room for. A proportionate v must wait for the weights."""
    us = vs = Line(block.line, block.first, block.hop)
    width, count = block.width, min(len(block.mu) - start, plan.most)
    fill(work, plan.scales + start, count, 1.0)
    if plan.direction == WHITENED:
        us = onward(Line(work, plan.u, plan.stride), -start)
        vs = onward(Line(work, plan.v, plan.stride), -start)
        for i in range(start, start + count):
            u, v = us.first + i * us.hop, vs.first + i * vs.hop
            store(work, u + width, zeros(work, 1))  # which makes u up to whole registers
            cosines.transform(plan, learned, work, u, block, i)
            if block.mu[at(i)]:
                work[at(plan.energies + i)] = _whiten(plan, learned, work, u, v, width) + plan.bias
            else:
                fill(work, v, width, 0.0)
    elif plan.normalised:
        ahead = onward(us, start)
        inner_products(work, plan.energies + start, count, ahead, ahead, width, plan.bias)
    if plan.direction == SIGNS:
        vs = _signs(plan, work, us, width, start, count)
    return Run(start, start + count, us, vs)
