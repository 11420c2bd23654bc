"""The LMS update of one output, over x's taps, d's past and tones, each read where it lies.

It gives what `feeding` would with `lms` as the inner rule, without making a row or a call for each sample.
The weights are copied into `work`, where each group is laid out like its window and made up to whole vectors.
An update is put off until the next sample's pass over them.
"""

import math
from typing import Any

import numpy as np

from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.lms import divisor_of, flush_leaked, gain_of
from livetaps.kernels.memory import recall, remember
from livetaps.kernels.simd import conjugate, fma, lanes, load, masked, store, total, zeros
from livetaps.kernels.state import ZERO, at, copy, fill
from livetaps.kernels.tables import table
from livetaps.kernels.terms.feeding import eps_for
from livetaps.kernels.terms.tones import TONE, write_tones

UNIT = 2  # registers in a vector


@inlined
def _add_terms(work: Array, weight: int, gain: Any, before: Any, u: Any, sums: Any) -> Any:
    w = fma(gain, conjugate(before), load(work, weight, UNIT))
    store(work, weight, w)
    return fma(u, w, sums[0]), fma(conjugate(u), u, sums[1])


@inlined
def _pass(
    plan: Any, work: Array, weights: int, count: int, gain: Any, signal: Array, old: int, new: int, sums: Any
) -> Any:
    """Update a group by the window at `old`, and add to w·u and ‖u‖² for the one at `new`."""
    j, width = 0, UNIT * lanes(work)
    while j + width <= count:
        sums = _add_terms(
            work, weights + j, gain, load(signal, old + j, UNIT), load(signal, new + j, UNIT), sums
        )
        j += width
    if j < count:
        mask = load(plan.masks, width - (count - j), UNIT)
        before, u = masked(load(signal, old + j, UNIT), mask), masked(load(signal, new + j, UNIT), mask)
        sums = _add_terms(work, weights + j, gain, before, u, sums)
    return sums


@kernel
def _run(plan: Any, learned: Array, work: Array, block: Block, eps: float, start: int, stop: int) -> None:
    """The last turn of the loop only makes the update that is owed."""
    number, nothing = learned.dtype.type, (zeros(work, UNIT), zeros(work, UNIT))
    taps, feedback, tones, past = plan.taps * plan.inputs, plan.feedback, plan.tone_terms, plan.past
    bias, offset = number(plan.bias), learned[at(plan.offset)] if plan.bias else number(0)
    gain, tone_gain, i, last = number(0), number(0), start, start
    while True:
        now = min(i, stop - 1)
        old, new = block.first + last * block.hop, block.first + now * block.hop
        sums = _pass(plan, work, ZERO, taps, gain, block.line, old, new, nothing)
        sums = _pass(plan, work, plan.of_past, feedback, gain, work, past + last, past + now, sums)
        old, new = plan.phasors + (last - start) * tones, plan.phasors + (now - start) * tones
        hum = number(0)
        if plan.followed:
            hum = total(_pass(plan, work, plan.of_tones, tones, tone_gain, work, old, new, nothing)[0])
        else:
            sums = _pass(plan, work, plan.of_tones, tones, gain, work, old, new, sums)
        if i == stop:
            break
        mu, rest, y = block.mu[at(i)], block.d[at(i)] - hum, total(sums[0]) + offset
        divisor = divisor_of(eps + plan.bias + total(sums[1]).real, plan.normalised, plan.tiny)
        gain = number(gain_of(plan, learned, ZERO, mu / divisor, rest, y, 1.0))
        tone_gain = number(plan.step if mu else 0.0) * (rest - y)
        block.y[at(i)] = y + hum
        if feedback and not block.measured[at(i)]:
            work[at(past + feedback + i)] = y + hum
        if plan.leak and divisor < math.inf:
            keep = number(1 - mu * plan.leak)
            offset *= keep
            for j in range(0, plan.of_tones if plan.followed else plan.past, UNIT * lanes(work)):
                store(work, j, keep * load(work, j, UNIT))
        offset, i, last = fma(bias, gain, offset), i + 1, i
    if plan.bias:
        learned[at(plan.offset)] = offset


def adapt(setup: Array, learned: Array, work: Array, block: Block) -> None:
    plan, samples, eps = setup[0], len(block.mu), eps_for(setup[0], block.eps)
    memory, past, moves = (
        learned[plan.memory :][: 1 + plan.feedback],
        work[plan.past :],
        table(plan.moves, np.intp),
    )
    if plan.feedback:
        recall(memory, block.age, past)
        copy(block.d, ZERO, past, plan.feedback, samples)
    fill(work, ZERO, plan.past, 0.0)
    for j in range(0, len(moves), 2):
        work[at(moves[at(j + 1)])] = learned[at(moves[at(j)])]
    for start in range(0, samples, plan.run):
        stop = min(start + plan.run, samples)
        write_tones(
            table(plan.tones, TONE), block.age + start, stop - start, work, plan.phasors, plan.tone_terms
        )
        _run(plan, learned, work, block, eps, start, stop)
    for j in range(0, len(moves), 2):
        learned[at(moves[at(j)])] = work[at(moves[at(j + 1)])]
    flush_leaked(plan, learned[: plan.inner_size], block)
    if plan.feedback:
        remember(memory, block.age + samples, past, samples)
