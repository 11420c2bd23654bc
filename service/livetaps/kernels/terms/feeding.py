"""Makes the regressors of a run of samples, and feeds them to the inner rule.

Where all terms are taps of some signal, the inner rule's line holds those signals as columns. Otherwise it
holds a whole row of terms for each sample, in the order that users see. `learned` holds the inner rule's,
then the amplitudes of tones that follow by themselves, then the memory of d.
"""

from typing import Any

import numpy as np

from livetaps.kernels.block import SLACK, Block, call_rule
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.memory import recall, remember
from livetaps.kernels.regulariser import SHARE
from livetaps.kernels.state import ZERO, at, copy, fill
from livetaps.kernels.tables import table
from livetaps.kernels.terms.powers import write_powers, write_products
from livetaps.kernels.terms.tones import TONE, write_tones


@inlined
def eps_for(plan: Any, eps: float) -> float:
    """The default is a share of x's power. Each order of terms adds as much of its own at that level."""
    if not plan.follows:
        return eps
    total, level = 0.0, eps / (SHARE * plan.taps * plan.inputs)
    counts = table(plan.counts, np.float64)
    for order in range(len(counts) - 1, -1, -1):
        total = (total + counts[order]) * level
    return SHARE * total


@inlined
def _unfold(signal: Array, newest: int, columns: int, taps: int, row: Array) -> None:
    """Each column's taps in turn, newest first."""
    if columns == 1:  # which is vectorised
        for k in range(taps):
            row[at(k)] = signal[at(newest - k)]
        return
    for column in range(columns):
        for k in range(taps):
            row[at(column * taps + k)] = signal[at(newest + column - k * columns)]


@kernel
def _regressors(plan: Any, work: Array, block: Block, start: int, rows: int) -> tuple[Array, int]:
    """The inner rule's line for these samples, and the place of the first one's regressor."""
    taps, behind, width, outputs = plan.taps, plan.history, plan.width, block.outputs
    columns, total = plan.inputs * plan.order, behind + rows
    line, first = block.line, block.first + start * block.hop
    if plan.order > 1:
        x, line, samples = line[first - behind * block.hop :], work[plan.columns :], taps - 1 + total
        write_powers(x, samples, plan.inputs, plan.order, line[SLACK:])
        fill(line, ZERO, ZERO + SLACK, 0.0)
        fill(line, SLACK + samples * columns, ZERO + SLACK, 0.0)
        first = SLACK + behind * columns
    if plan.shares_taps:
        return line, first

    terms, past, products = work[plan.rows :], work[plan.past :], table(plan.products, np.intp)
    for i in range(total):
        row = terms[SLACK + i * width :]
        row[0] = 0  # for a rule that is left only its offset to learn
        _unfold(line, first + (i - behind + taps - 1) * columns, columns, taps, row)
    write_products(products, terms[SLACK:], total, width, taps * columns)
    for i in range(total if plan.feedback else 0):
        newest = (start + i + plan.feedback - 1) * outputs
        _unfold(past, newest, outputs, plan.feedback, terms[SLACK + i * width + plan.feedback_at :])
    if not plan.followed:
        age = block.age + start - behind
        write_tones(table(plan.tones, TONE), age, total, terms, SLACK + plan.tones_at, width)
    fill(terms, ZERO, ZERO + SLACK, 0.0)
    fill(terms, SLACK + total * width, ZERO + SLACK, 0.0)
    return terms, SLACK + behind * width


@inlined
def _call(plan: Any, learned: Array, work: Array, block: Block) -> None:
    if plan.inner:
        setup = table(plan.inner_setup, np.uint8)
        call_rule(plan.inner, setup, learned[: plan.inner_size], work[: plan.columns], block)
    else:
        fill(block.y, ZERO, len(block.y), 0.0)


@kernel
def _follow_tones(plan: Any, learned: Array, work: Array, run: Block) -> None:
    """The tones learn by LMS at a step of their own, from the error that they share with the inner rule."""
    count, outputs, rows, number = plan.followed, run.outputs, len(run.mu), learned.dtype.type
    phasors, amplitudes = work[plan.phasors :], learned[plan.inner_size :]
    hum, rest = work[plan.hum :], work[plan.rest :][:outputs]
    write_tones(table(plan.tones, TONE), run.age, rows, phasors, ZERO, count)
    for i in range(rows):
        d, y = run.d[i * outputs :], run.y[i * outputs : (i + 1) * outputs]
        for output in range(outputs):
            total = number(0)
            for k in range(count):
                total += amplitudes[at(output * count + k)] * phasors[at(i * count + k)]
            hum[at(output)], rest[at(output)] = total, d[at(output)] - total
        first, mu, measured = run.first + i * run.hop, run.mu[i : i + 1], run.measured[i:]
        one = Block(run.line, first, run.hop, run.width, outputs, run.eps, mu, rest, y, measured, run.age + i)
        _call(plan, learned, work, one)
        for output in range(outputs):
            gain = number(plan.step * (rest[at(output)] - y[at(output)]))
            y[at(output)] += hum[at(output)]
            for k in range(count if mu[0] else 0):
                amplitudes[at(output * count + k)] += gain * phasors[at(i * count + k)].conjugate()


def adapt(setup: Array, learned: Array, work: Array, block: Block) -> None:
    plan, outputs, samples = setup[0], block.outputs, len(block.mu)
    kept = (plan.feedback + plan.history) * outputs
    memory, past, eps = learned[plan.memory :][: 1 + kept], work[plan.past :], eps_for(plan, block.eps)
    if plan.feedback:
        recall(memory, block.age, past)
        copy(block.d, ZERO, past, kept, samples * outputs)
    start = ZERO
    while start < samples:
        stop = min(start + plan.run, samples)
        for i in range(start, stop if plan.feedback else start):
            if not block.measured[i]:  # the next regressor must wait for this sample's y
                stop = i + 1
                break
        line, first = _regressors(plan, work, block, start, stop - start)
        low, high = start * outputs, stop * outputs
        mu, d, y, measured = (
            block.mu[start:stop],
            block.d[low:high],
            block.y[low:high],
            block.measured[start:],
        )
        run = Block(line, first, plan.hop, plan.width, outputs, eps, mu, d, y, measured, block.age + start)
        if plan.followed:
            _follow_tones(plan, learned, work, run)
        else:
            _call(plan, learned, work, run)
        if plan.feedback and not block.measured[stop - 1]:
            copy(block.y, high - outputs, past, kept + high - outputs, outputs)
        start = stop
    if plan.feedback:
        remember(memory, block.age + samples, past, samples * outputs)
