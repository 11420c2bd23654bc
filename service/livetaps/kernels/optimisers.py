"""How a batch's gradient becomes a step, for any weights that lie in one stretch of whole registers.

With g the descent, minus the gradient of the cost:

    m ← β₁ m + g        v ← β₂ v + (1 − β₂) |g|²        w ← keep · w + μ m / (√v + ε)

Without β₁, m is g, and without β₂ there is no division. Adam's correction multiplies μ by
(1 − β₁) √(1 − β₂ᵗ) / (1 − β₁ᵗ) at update t.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from livetaps.kernels.elementary import Lanes, formula, where
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.pairs import doubled, powers
from livetaps.kernels.simd import fma, lanes, load, store, zeros
from livetaps.kernels.state import at

EPSILON = 1e-8
FLUSH_EVERY = 32  # updates, in which no moment can decay from what `flushed` leaves into the denormals

# For each size of float: a number which, less half the bits of v, gives an r within 4% of 1 / √v; then a
# polynomial near 1 / √t for t = v r², highest power first; and a least root, so that v = 0 makes no 0 / 0.
_ROOTS = {
    32: (0x5F375A86, (-0.50014544, 1.50102095), 1e-18),
    64: (0x5FE6EB50C7B537A9, (-0.31279793, 1.31467191, -2.19095136, 2.18907663), 1e-100),
}

# The weights start `learned`, and these say where the rest is. The first three are laid out like them.
SETUP = [
    ("changes", np.intp),  # the batch's summed descent. It follows the weights, so this is also their size
    ("velocities", np.intp),  # m
    ("squares", np.intp),  # v / (1 − β₂), which is a plain sum like m. A complex weight has it in both parts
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
    """An infinite v would never decay. This leaves room for the sums, and for their products."""
    limit = math.sqrt(g.format.max) / 1024
    return g.at_most(limit).at_least(-limit)


@formula
def _over_root(m: Lanes, v: Lanes, epsilon: Lanes) -> Lanes:
    """Half of m / (√v + ε). A root would keep the divider twice as long as the division does.

    So s comes near √v by multiplying, and Heron's (s + v / s) / 2 shares the division. That is good to 4e-7
    in float32, and 3e-13 in float64.
    """
    halved, (leading, *others), least = _ROOTS[v.format.bits]
    r = v.bitwise("lshr", 1).bitwise("xor", -1).bitwise("add", halved + 1)
    t = v * r * r
    s = v * r * functools.reduce(lambda p, c: p * t + c, others, v.like(leading)) + least
    return m * s / (s * (s + 2 * epsilon) + v)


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
    epsilon: float  # these two are for v as it is kept, and for `_over_root`
    mu: float
    keep: float


@inlined
def next_update(plan: Any, learned: Array, mu: float, keep: float) -> Update:
    if plan.corrected:
        mu *= _correction(plan, learned)
    root = math.sqrt(1 - plan.decay)
    mu *= 2 / root if plan.decay else 1
    velocities, squares = plan.velocities if plan.momentum else 0, plan.squares if plan.decay else 0
    return Update(velocities, squares, plan.momentum, plan.decay, EPSILON / root, mu, keep)


@inlined
def add_to_moments(update: Update, learned: Array, j: int, g: Any, flushing: bool) -> tuple[Any, Any]:
    """Gives m and v of the weights from learned[j] on. Without `flushing`, the caller must `flush` them."""
    m = v = g = _bounded(g) if update.squares else g
    if update.velocities:
        m = fma(update.momentum, load(learned, update.velocities + j, g), g)
        m = flushed(m) if flushing else m
        store(learned, update.velocities + j, m)
    if update.squares:
        v = fma(update.decay, load(learned, update.squares + j, g), powers(g))
        store(learned, update.squares + j, flushed(v) if flushing else v)
    return m, v


@inlined
def step_by_moments(update: Update, learned: Array, j: int, m: Any, v: Any) -> Any:
    """Gives the new weights."""
    step = _over_root(m, v, doubled(update.epsilon, v)) if update.squares else m
    weights = fma(update.mu, step, update.keep * load(learned, j, m))
    store(learned, j, weights)
    return weights


@inlined
def descend(update: Update, learned: Array, j: int, g: Any, flushing: bool) -> Any:
    m, v = add_to_moments(update, learned, j, g, flushing)
    return step_by_moments(update, learned, j, m, v)


@kernel
def end_batch(plan: Any, learned: Array, share: float, mu: float, keep: float) -> None:
    """Step along g, which is this share of the batch's sum, and start the next batch."""
    changes, update = plan.changes, next_update(plan, learned, mu, keep)
    for j in range(0, changes, lanes(learned)):
        descend(update, learned, j, share * load(learned, changes + j, 1), flushing=True)
        store(learned, changes + j, zeros(learned, 1))
    learned[at(plan.filled)] = 0
