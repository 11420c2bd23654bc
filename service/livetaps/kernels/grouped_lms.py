"""The LMS update for several inputs with few taps, in groups of four samples.

It rests on the same identity as `lookahead`. With w the weights at the group's start,

    y[i] = w·u[i] + Σ g[j] conj(u[j])·u[i]   over j < i.

So short a look ahead leaves a group just six such terms, which need no shuffling of lanes. One group's update
and the next one's w·u share a sweep over the weights, so each output's gains wait in `work`.

That begins with four products for each sample i: conj(u[j])·u[i] for j from i − 3 to i. Only those within a
group are made, and the last, which is the power, gives way to the step.
"""

from typing import Any

import numpy as np

from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.lms import divisor_of, flush_leaked, gain_of, learns, one_by_one
from livetaps.kernels.pairs import add_conjugate, add_products, doubled, joined, times
from livetaps.kernels.simd import (
    REGISTER_BYTES,
    conjugate,
    fma,
    lane,
    load,
    load_field,
    mask_of,
    masked,
    store,
    totals,
    zeros,
)
from livetaps.kernels.state import at

GROUP = 4
LAGS = GROUP - 1
_SHORTEST = 8  # samples, of the blocks that repay their setting up


def plan_for(width: int, outputs: int, period: int, dtype: np.dtype[Any]) -> dict[str, Any]:
    """The fields that `adapt` needs in its record, among them where each array starts in `work`."""
    size = REGISTER_BYTES // dtype.itemsize
    starts = np.cumsum([GROUP * period, period, period, period, GROUP * outputs])
    whole = (width - 1) // size * size
    places = dict(zip(["scales", "fades", "kept", "gains", "end"], starts.tolist(), strict=True))
    return places | {"mask": mask_of(width - whole, size, dtype), "whole": whole}


@inlined
def _regressors(line: Array, first: int, hop: int, size: Any) -> Any:
    """A vector from each of a group's."""
    early = load(line, first, size), load(line, first + hop, size)
    return early[0], early[1], load(line, first + 2 * hop, size), load(line, first + 3 * hop, size)


@inlined
def _add_pairs(sums: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    (aa, ab, bb), (ac, bc, cc), (ad, bd, cd, dd) = sums
    p, q, r, s = conjugate(a), conjugate(b), conjugate(c), conjugate(d)
    return (
        (fma(p, a, aa), fma(p, b, ab), fma(q, b, bb)),
        (fma(p, c, ac), fma(q, c, bc), fma(r, c, cc)),
        (fma(p, d, ad), fma(q, d, bd), fma(r, d, cd), fma(s, d, dd)),
    )


@kernel
def _multiply(plan: Any, work: Array, block: Block, samples: int) -> None:
    """A regressor is `whole` values, and then a vector with that `mask`."""
    line, hop, mask, bias = block.line, block.hop, load_field(plan.mask), block.mu.dtype.type(plan.bias)
    for start in range(0, samples, GROUP):
        first, to, zero = block.first + start * hop, GROUP * start, zeros(line, mask)
        sums = (zero, zero, zero), (zero, zero, zero), (zero, zero, zero, zero)
        for k in range(0, plan.whole, len(plan.mask)):
            sums = _add_pairs(sums, *_regressors(line, first + k, hop, mask))
        a, b, c, d = _regressors(line, first + plan.whole, hop, mask)
        (aa, ab, bb), third, fourth = _add_pairs(
            sums, masked(a, mask), masked(b, mask), masked(c, mask), masked(d, mask)
        )
        early = totals((aa, *third)) + bias
        store(work, to + 2 * GROUP, early)
        store(work, to + 3 * GROUP, totals(fourth) + bias)
        store(work, to + GROUP + 2, totals((ab, bb)) + bias)
        work[at(to + LAGS)] = lane(early, 0)


@kernel
def _put_steps(plan: Any, work: Array, block: Block, samples: int) -> None:
    """Each in place of its sample's power."""
    real = block.mu.dtype.type
    normalised, eps, tiny = plan.normalised, real(block.eps), real(plan.tiny)
    for i in range(samples):
        place = at(GROUP * i + LAGS)
        work[place] = block.mu[at(i)] / real(divisor_of(eps + work[place].real, normalised, tiny))


@inlined
def _updated(w: Any, update: Any, u: Any) -> Any:
    gains, kept = update
    w = w if kept == 1 else times(doubled(kept, w), w)
    for j in range(GROUP):
        w = add_conjugate(gains[j], u[j], w)
    return w


@inlined
def _add_terms(y: Any, w: Any, u: Any) -> Any:
    first, second = add_products(w, u[0], y[0]), add_products(w, u[1], y[1])
    return first, second, add_products(w, u[2], y[2]), add_products(w, u[3], y[3])


@inlined
def _sweep(plan: Any, weights: Array, block: Block, old: int, new: int, update: Any, learning: bool) -> Any:
    """Update the weights for the group whose regressors begin at `old`, and give w·u for the one at `new`."""
    line, hop, whole, mask = block.line, block.hop, plan.whole, load_field(plan.mask)
    w = zeros(weights, mask)
    y = (w, w), (w, w), (w, w), (w, w)
    for k in range(0, whole, len(plan.mask)):
        w = load(weights, k, mask)
        if learning:
            w = _updated(w, update, _regressors(line, old + k, hop, mask))
            store(weights, k, w)
        y = _add_terms(y, w, _regressors(line, new + k, hop, mask))
    w = load(weights, whole, mask)
    if learning:
        w = masked(_updated(w, update, _regressors(line, old + whole, hop, mask)), mask)
        store(weights, whole, w)
    a, b, c, d = _add_terms(y, w, _regressors(line, new + whole, hop, mask))
    return totals((joined(*a), joined(*b), joined(*c), joined(*d)))


@inlined
def _gain(plan: Any, learned: Array, block: Block, i: int, output: int, step: Any, y: Any) -> Any:
    result, one = at(i * block.outputs + output), block.mu.dtype.type(1)
    block.y[result] = y
    return learned.dtype.type(gain_of(plan, learned, output, step.real, block.d[result], y, one))


@inlined
def _substitute(plan: Any, learned: Array, work: Array, block: Block, i: int, output: int, ys: Any) -> None:
    """Finish y for the group that begins with sample i, and leave its gains in `work`."""
    r, g = work[GROUP * i :], work[plan.gains + GROUP * output :]
    place = at(block.outputs * plan.pitch + output)  # of the offset
    ys = (ys + learned[place]) * load(work, plan.scales + i, ys) if plan.leak else ys + learned[place]
    a = _gain(plan, learned, block, i, output, r[3], lane(ys, 0))
    b = _gain(plan, learned, block, i + 1, output, r[7], fma(a, r[6], lane(ys, 1)))
    c = _gain(plan, learned, block, i + 2, output, r[11], fma(b, r[10], fma(a, r[9], lane(ys, 2))))
    y = fma(c, r[14], fma(b, r[13], fma(a, r[12], lane(ys, 3))))
    g[0], g[1], g[2], g[3] = a, b, c, _gain(plan, learned, block, i + 3, output, r[15], y)
    if plan.leak:
        store(g, 0, load(g, 0, ys) * load(work, plan.fades + i, ys))
        learned[place] *= work[at(plan.kept + i)]
    if plan.bias:
        learned[place] += g[0] + g[1] + g[2] + g[3]


@kernel
def _prepare_leak(plan: Any, work: Array, block: Block, samples: int) -> None:
    """For each sample, the share of the weights that its group has kept before it, and will keep after it.

    A product fades by the samples between its two.
    """
    for i in range(0, samples, GROUP):
        a, b = _keep(plan, work, block, i), _keep(plan, work, block, i + 1)
        c, d = _keep(plan, work, block, i + 2), _keep(plan, work, block, i + 3)
        before, after, r = work[plan.scales + i :], work[plan.fades + i :], work[GROUP * i :]
        before[0], before[1], before[2], before[3] = 1, a, a * b, a * b * c
        after[0], after[1], after[2], after[3] = b * c * d, c * d, d, 1
        r[9], r[12], r[13] = b * r[9], b * c * r[12], c * r[13]
        work[at(plan.kept + i)] = a * b * c * d


@inlined
def _keep(plan: Any, work: Array, block: Block, i: int) -> float:
    keep: float = 1 - plan.leak * block.mu[at(i)] if work[at(GROUP * i + LAGS)] else 1.0
    return keep


@inlined
def _in_groups(plan: Any, learned: Array, work: Array, block: Block, samples: int) -> None:
    """The outputs take turns, so that one's sweep runs while another's recursion waits on itself."""
    learning, new = learns(block.mu), block.first
    for start in range(0, samples + 1, GROUP):
        old, new = new, block.first + min(start, samples - GROUP) * block.hop
        kept = work[at(plan.kept + start - GROUP)].real if start and plan.leak else block.mu.dtype.type(1)
        for output in range(block.outputs):
            g, weights = work[plan.gains + GROUP * output :], learned[output * plan.pitch :]
            update = (g[0], g[1], g[2], g[3]), kept
            ys = _sweep(plan, weights, block, old, new, update, learning and start > 0)
            if start < samples:
                _substitute(plan, learned, work, block, start, output, ys)


def adapt(setup: Array, learned: Array, work: Array, block: Block) -> None:
    plan, samples = setup[0], len(block.mu)
    grouped = samples & -GROUP if samples >= _SHORTEST else 0
    if grouped:
        _multiply(plan, work, block, grouped)
        _put_steps(plan, work, block, grouped)
        if plan.leak:
            _prepare_leak(plan, work, block, grouped)
        _in_groups(plan, learned, work, block, grouped)
    one_by_one(plan, learned, block, grouped, samples)
    flush_leaked(plan, learned, block)
