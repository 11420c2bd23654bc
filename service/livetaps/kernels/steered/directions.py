"""Directions for an update.

For a normalised rule conj(v)·u is about ‖u‖², so that eps means the same to all of them. `work` holds it for
each sample among the `energies`, and among the `scales` a factor that is yet to be applied to v.
"""

from typing import Any, NamedTuple

import numpy as np

from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.state import at, fill
from livetaps.kernels.steered import cosines
from livetaps.kernels.windows import Line, inner_products, onward

STRAIGHT, SIGNS, PROPORTIONATE, WHITENED = range(4)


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


@kernel
def prepare(plan: Any, learned: Array, work: Array, block: Block, start: int) -> Run:
    """For as many samples from `start` as there is room for. A proportionate v must wait for the weights."""
    us = vs = Line(block.line, block.first, block.hop)
    width, count = block.width, min(len(block.mu) - start, plan.most)
    fill(work, plan.scales + start, count, 1.0)
    if plan.normalised:
        ahead, bias = onward(us, start), 0.0 if plan.direction == WHITENED else plan.bias
        inner_products(work, plan.energies + start, count, ahead, ahead, width, bias)
    if plan.direction == WHITENED:
        cosines.whiten(plan, learned, work, block, start, start + count, plan.u, plan.v)
        us = onward(Line(work, plan.u, plan.stride), -start)
        vs = onward(Line(work, plan.v, plan.stride), -start)
    if plan.direction == SIGNS:
        vs = _signs(plan, work, us, width, start, count)
    return Run(start, start + count, us, vs)
