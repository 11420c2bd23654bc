"""The proportionate direction, v = (1 − share + share · |w| / mean |w|) u: IPNLMS, with share = (1 + α) / 2.

It depends on the weights, so it has a sweep of its own. A mix is the pair (a, b) for which v = (a + b |w|) u.
"""

from typing import Any

from livetaps.kernels.jit import Array, inlined
from livetaps.kernels.pairs import add_products, doubled, joined, powers, sizes, times
from livetaps.kernels.rows import TILE, Regressor, as_regressor, stepped
from livetaps.kernels.simd import lanes, load, store, total, zeros


@inlined
def _mixed(mix: Any, learned: Array, at: int, u: Any) -> Any:
    return times(doubled(mix[0], u) + times(doubled(mix[1], u), sizes(load(learned, at, TILE))), u)


@inlined
def direction(plan: Any, learned: Array, w: int, work: Array, mix: Any, u: Regressor) -> Regressor:
    """v itself, as a row of `work`."""
    v = plan.v
    for j in range(0, u.last, TILE * lanes(work)):
        store(work, v + j, _mixed(mix, learned, w + j, load(u.values, u.start + j, TILE)))
    store(work, v + u.last, _mixed(mix, learned, w + u.last, u.end))
    return as_regressor(plan, work, v)


@inlined
def _add_terms(w: Any, u: Any, sums: Any) -> Any:
    """Of w u, |w| and |w| |u|²."""
    return add_products(w, u, sums[0]), sums[1] + sizes(w), sums[2] + times(sizes(w), powers(u))


@inlined
def sweep(
    plan: Any, learned: Array, w: int, keep: Any, gain: Any, mix: Any, before: Regressor, u: Regressor
) -> Any:
    """Step along the direction for the regressor `before`. Gives w·u, the new mix, and Σ |w| |u|²."""
    zero, real, share = zeros(learned, TILE), type(keep), plan.proportionate
    sums = (zero, zero), zero, zero
    for j in range(0, u.last, TILE * lanes(learned)):
        v = _mixed(mix, learned, w + j, load(before.values, before.start + j, TILE))
        sums = _add_terms(stepped(learned, w + j, keep, gain, v), load(u.values, u.start + j, TILE), sums)
    v = _mixed(mix, learned, w + u.last, before.end)
    (straight, crossed), lengths, weighted = _add_terms(
        stepped(learned, w + u.last, keep, gain, v), u.end, sums
    )
    length = total(lengths).real
    mix = (real(1 - share), real(share * plan.count) / length) if length > 1e-30 else (real(1), real(0))
    return total(joined(straight, crossed)), mix, total(weighted).real
