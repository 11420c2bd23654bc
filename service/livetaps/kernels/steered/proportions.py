"""The proportionate direction, v = (1 − share + share · |w| / mean |w|) u: IPNLMS, with share = (1 + α) / 2.

It depends on the weights, so it has a sweep of its own. A mix is the pair (a, b) for which v = (a + b |w|) u.
"""

from typing import Any

from livetaps.kernels.jit import Array, inlined
from livetaps.kernels.pairs import add_products, doubled, joined, powers, scaled, sizes, times
from livetaps.kernels.rows import TILE, Regressor, as_regressor, stepped
from livetaps.kernels.simd import lanes, load, store, total, zeros


@inlined
def _mixed(even: Any, each: Any, learned: Array, at: int) -> Any:
    return even + times(each, sizes(load(learned, at, TILE)))


@inlined
def direction(plan: Any, learned: Array, w: int, work: Array, mix: Any, u: Regressor) -> Regressor:
    """v itself, as a row of `work`."""
    v, even, each = plan.v, doubled(mix[0], u.end), doubled(mix[1], u.end)
    for j in range(0, u.last, TILE * lanes(work)):
        store(work, v + j, times(_mixed(even, each, learned, w + j), load(u.values, u.start + j, TILE)))
    store(work, v + u.last, times(_mixed(even, each, learned, w + u.last), u.end))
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
    sums, even, each = ((zero, zero), zero, zero), scaled(gain, mix[0]), scaled(gain, mix[1])
    for j in range(0, u.last, TILE * lanes(learned)):
        gains, v = _mixed(even, each, learned, w + j), load(before.values, before.start + j, TILE)
        sums = _add_terms(stepped(learned, w + j, keep, gains, v), load(u.values, u.start + j, TILE), sums)
    end = stepped(learned, w + u.last, keep, _mixed(even, each, learned, w + u.last), before.end)
    (straight, crossed), lengths, weighted = _add_terms(end, u.end, sums)
    length = total(lengths).real
    mix = (real(1 - share), real(share * plan.count) / length) if length > 1e-30 else (real(1), real(0))
    return total(joined(straight, crossed)), mix, total(weighted).real
