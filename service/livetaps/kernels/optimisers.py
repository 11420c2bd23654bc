"""How a batch's gradient becomes a step, for any weights that lie in one stretch of whole registers.

With g the descent, minus the gradient of the cost:

    m ← β₁ m + g        v ← β₂ v + (1 − β₂) |g|²        w ← keep · w + μ m / (√v + ε)

Without β₁, m is g, and without β₂ there is no division. Adam's correction multiplies μ by
(1 − β₁) √(1 − β₂ᵗ) / (1 − β₁ᵗ) at update t.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from livetaps.kernels.elementary import Lanes, formula, where
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.pairs import powers
from livetaps.kernels.simd import fma, lanes, load, store, zeros
from livetaps.kernels.state import at

EPSILON = 1e-8
FLUSH_EVERY = 32  # updates, in which no moment can decay from what `flushed` leaves into the denormals

# The weights start `learned`, and these say where the rest is. The first three are laid out like them.
SETUP = [
    ("changes", np.intp),  # the batch's summed descent. It follows the weights, so this is also their size
    ("velocities", np.intp),  # m
    ("squares", np.intp),  # v. A complex weight has it in both parts
    ("corrections", np.intp),  # 1 − β₁ᵗ and 1 − β₂ᵗ
    ("filled", np.intp),  # how many samples are in the batch so far
    ("momentum", np.float64),
    ("decay", np.float64),
    ("corrected", np.bool_),
]


@formula
def flushed(value: Lanes) -> Lanes:
    """Zero for what has all but decayed, which would otherwise stick among the slow denormals."""
    # As a product, since LLVM would make a choice into a masked store, which some processors are slow at.
    return value * where(value.call("fabs") < value.format.tiny / value.format.eps, value.like(0), 1)


@inlined
def flush(learned: Array, start: int, stop: int) -> None:
    for j in range(start, stop, lanes(learned)):
        store(learned, j, flushed(load(learned, j, 1)))


@formula
def _bounded(g: Lanes) -> Lanes:
    """An infinite v would never decay."""
    limit = math.sqrt(g.format.max) / 2
    return g.at_most(limit).at_least(-limit)


@formula
def _over_root(m: Lanes, v: Lanes) -> Lanes:
    return m / (v.call("sqrt") + EPSILON)


@inlined
def _correction(plan: Any, learned: Array) -> float:
    first, second = at(plan.corrections), at(plan.corrections + 1)
    learned[first] += (1 - plan.momentum) * (1 - learned[first])
    learned[second] += (1 - plan.decay) * (1 - learned[second])
    return float((1 - plan.momentum) * math.sqrt(learned[second].real) / learned[first].real)


class Update(NamedTuple):
    """What all weights share in one update."""

    velocities: int  # these two are 0 if there are none
    squares: int
    momentum: float
    decay: float
    mu: float
    keep: float


@inlined
def next_update(plan: Any, learned: Array, mu: float, keep: float) -> Update:
    if plan.corrected:
        mu *= _correction(plan, learned)
    velocities, squares = plan.velocities if plan.momentum else 0, plan.squares if plan.decay else 0
    return Update(velocities, squares, plan.momentum, plan.decay, mu, keep)


@inlined
def descend(update: Update, learned: Array, j: int, g: Any, flushing: bool) -> None:
    """Step the weights from learned[j] on. Without `flushing`, the caller must `flush` the moments."""
    velocities, squares, momentum, decay, mu, keep = update
    step = g = _bounded(g) if squares else g
    if velocities:
        step = fma(momentum, load(learned, velocities + j, g), g)
        step = flushed(step) if flushing else step
        store(learned, velocities + j, step)
    if squares:
        v = fma(decay, load(learned, squares + j, g), (1 - decay) * powers(g))
        store(learned, squares + j, flushed(v) if flushing else v)
        step = _over_root(step, v)
    store(learned, j, fma(mu, step, keep * load(learned, j, g)))


@kernel
def end_batch(plan: Any, learned: Array, share: float, mu: float, keep: float) -> None:
    """Step along g, which is this share of the batch's sum, and start the next batch."""
    changes, update = plan.changes, next_update(plan, learned, mu, keep)
    for j in range(0, changes, lanes(learned)):
        descend(update, learned, j, share * load(learned, changes + j, 1), flushing=True)
        store(learned, changes + j, zeros(learned, 1))
    learned[at(plan.filled)] = 0
