"""Least squares that chooses how much to remember: the rule behind `auto`.

Samples are gathered into spans of about one for each weight. Each span joins the main memory, which gives y
and keeps growing, and five shorter ones that challenge it. All are scored on a span before they learn from
it, so none wins by fitting the wanted signal. One that has long done better replaces every longer memory.

`learned` holds some numbers, those of each output, the anchor (what the main weights shrink towards), the
span's samples in rows, and the memories.
"""

import math
from typing import Any

from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.least_squares.moments import EVIDENCE, FRESH, MASS, PLAIN_MASS, measure, merge, solve
from livetaps.kernels.matrices import REPLACE, Matrix, multiply
from livetaps.kernels.products import dot
from livetaps.kernels.rows import copy_regressor
from livetaps.kernels.simd import lanes, store, zeros
from livetaps.kernels.state import ZERO, at, copy, power

# The numbers: samples in this span; samples and spans so far; samples in the opening mean, or -1 if the user
# gave the weights; samples for which those are still kept; and how far the main memory's growth is held back.
GATHERED, SEEN, SPANS, OPENED, HELD, HASTE = range(6)
# For each output: the error's correlation with its last sample, and its whitened power: usual, and of late.
COLOUR, USUAL, LATELY = range(3)
SUSTAINED = 4  # spans for which a louder error must last to count in full
EACH = LATELY + SUSTAINED

# The challengers remember 2, 8, ... 512 spans. Each must gain this much a span, in nepers of power.
MARGINS = (0.4, 0.15, 0.06, 0.03, 0.015)
MAIN = len(MARGINS)
MOST_GAIN, DOUBT = 3.0, 0.1  # a gain g counts as g − DOUBT g², so that one which swings about adds nothing
PROOF, PROOF_SAMPLES, PROOF_COLOURED = 4.0, 10.0, 6.0  # the evidence needed: see `_winner`
# What the main memory forgets for each sample that it gains. Offsets wander more than responses do.
LATER, LATER_PLAIN = 0.25, 0.6
LONGEST = 1 << 14  # spans in the main memory
# A span weighs less in proportion once its error's power is this many times the usual: in the weights, in the
# offset, and in the shortest memory.
LOUD, WILD, WILDEST = 5.0, 1e3, 1e6
RISING, FALLING = 256, 32  # spans over which the usual power follows
STALE = 16  # a memory is solved when one part in this many is new, or this many spans
PATIENCE = 16  # lengths of the main memory, over which its growth resumes after a drift
MOST_COUNT = 1 << 22  # which float32 holds exactly


@inlined
def _bounded(setup: Any, value: float) -> float:
    bounded: float = value + setup.tiny if value < setup.huge else setup.huge
    return bounded


@inlined
def _fit_span(setup: Any, learned: Array, work: Array, rows: int) -> None:
    """Every memory's conj(w·u), in a row of `fits` for each sample."""
    width, across = setup.width, setup.across
    for j in range(width):
        store(work, setup.rivals + (j + 1) * across - lanes(work), zeros(work, 1))
    for level in range(MAIN + 1):
        for output in range(setup.outputs):
            w = setup.memories + level * setup.memory + setup.weights + output * (width + 1)
            column = setup.rivals + level * setup.outputs + output
            for j in range(width):
                work[at(column + j * across)] = learned[at(w + j)].conjugate()
    samples, rivals = Matrix(learned, setup.samples, setup.stride), Matrix(work, setup.rivals, across)
    multiply(Matrix(work, setup.fits, across), samples, ZERO + 1, rivals, rows, width, across, REPLACE)


@inlined
def _powers(setup: Any, learned: Array, work: Array, level: int, output: int, rows: int) -> Any:
    """Of a memory's errors on the span: their power, that once whitened, and their correlation."""
    w = setup.memories + level * setup.memory + setup.weights + output * (setup.width + 1)
    d, y = setup.samples + setup.width + output, setup.fits + level * setup.outputs + output
    offset, colour = learned[at(w + setup.width)], learned[at(setup.each + output * EACH + COLOUR)]
    before = learned[at(d)] - offset - work[at(y)].conjugate()
    plain, white, pairs, product = 1.0 * power(before), 0.0, 0.0, 0.0 * colour
    for n in range(1, rows):
        error = learned[at(d + n * setup.stride)] - offset - work[at(y + n * setup.across)].conjugate()
        plain += power(error)
        white += power(error - colour * before)
        pairs += power(error) + power(before)
        product += error * before.conjugate()
        before = error
    correlation = product * (2 / pairs) if setup.tiny < pairs < setup.huge else 0.0 * colour
    return _bounded(setup, plain / rows), _bounded(setup, white / (rows - 1)), correlation


@inlined
def _score(setup: Any, learned: Array, work: Array, rows: int) -> None:
    """Try every memory on the span, and add to the challengers' evidence.

    A gain must show in the plain and the whitened error alike. Following a slow wanted signal lowers only the
    first, and luck in the weights only the second. It counts for less while the main memory's error is below
    its usual level, since that is a quiet passage and no change.
    """
    outputs = setup.outputs
    _fit_span(setup, learned, work, rows)
    for level in range(MAIN, -1, -1):
        memory, gain = setup.memories + level * setup.memory, 0.0
        for output in range(outputs):
            plain, white, correlation = _powers(setup, learned, work, level, output, rows)
            own, main, last = level * outputs + output, MAIN * outputs + output, memory + setup.last + output
            work[at(setup.plains + own)], work[at(setup.whites + own)] = plain, white
            work[at(setup.correlations + own)] = correlation
            work[at(setup.calm + own)] = min(plain, learned[at(last)].real or plain)  # which ignores a spike
            learned[at(last)] = plain
            ratio = min(
                work[at(setup.plains + main)].real / plain, work[at(setup.whites + main)].real / white
            )
            usual = learned[at(setup.each + output * EACH + USUAL)].real + setup.tiny
            gain += math.log(ratio) * min(1.0, 2 * work[at(setup.whites + main)].real / usual) / outputs
        if level < MAIN:
            gain = min(max(gain, -MOST_GAIN), MOST_GAIN)
            more = (gain - DOUBT * gain * gain - MARGINS[level]) * rows / setup.span
            learned[at(memory + EVIDENCE)] = max(learned[at(memory + EVIDENCE)].real + more, 0.0)


@inlined
def _loudness(setup: Any, learned: Array, work: Array, rows: int) -> float:
    """The main memory's whitened error power over its usual one, which this also brings up to date."""
    spans, loudness = learned[SPANS].real, 0.0
    for output in range(setup.outputs):
        each, main = setup.each + output * EACH, MAIN * setup.outputs + output
        lasting = white = 1.0 * work[at(setup.whites + main)].real
        for k in range(each + EACH - 1, each + LATELY, -1):
            learned[at(k)] = learned[at(k - 1)]
            lasting = min(lasting, learned[at(k)].real)
        learned[at(each + LATELY)] = white
        usual = learned[at(each + USUAL)].real or white
        loudness += white / usual / setup.outputs
        pace = min(spans, RISING if white > usual else FALLING)
        learned[at(each + USUAL)] = usual + (min(white, max(4 * usual, lasting)) - usual) / pace
        change = work[at(setup.correlations + main)] - learned[at(each + COLOUR)]
        learned[at(each + COLOUR)] += change * (1 / min(learned[SEEN].real / rows, max(64, 512 / setup.span)))
    return loudness


@inlined
def _share(learned: Array, mass: int, weight: float, kept: float, later: float, most: float) -> float:
    """Add a span's weight to a mass, and give its share of it."""
    before = learned[at(mass)].real * kept
    learned[at(mass)] = after = min(before * (1 - later * weight / (before + weight)) + weight, most)
    share: float = weight / after
    return share


@inlined
def _remember(setup: Any, learned: Array, work: Array, rows: int, loudness: float) -> None:
    """Spans in which the wanted signal is loud weigh less, but not in the offset, which that would bias."""
    measure(setup, learned, work, rows)
    haste, most = learned[HASTE].real, float(LONGEST * setup.span)
    for level in range(MAIN + 1):
        memory = setup.memories + level * setup.memory
        weight, plain = min(1.0, LOUD / loudness), min(1.0, WILD / loudness)
        kept, later, later_plain = 1 - rows / (setup.span * (2 << 2 * level)), 0.0, 0.0
        if level == 0:  # it must learn a change, which is loud too
            weight = plain = min(1.0, WILDEST / loudness)
        elif level == MAIN:
            kept, later, later_plain = 1.0, max(LATER, haste), max(LATER_PLAIN, haste)
        share = _share(learned, memory + MASS, rows * weight, kept, later, most)
        plain_share = _share(learned, memory + PLAIN_MASS, rows * plain, kept, later_plain, most)
        merge(setup, learned, work, memory, rows, (share, plain_share))
        learned[at(memory + FRESH)] += rows
    learned[HASTE] = haste * (1 - rows / (PATIENCE * learned[at(setup.main + MASS)].real + rows))


@inlined
def _winner(setup: Any, learned: Array) -> int:
    """The challenger with the most evidence, if that is proof. Short spans and coloured errors need more."""
    colour, winner = 0.0, MAIN
    for output in range(setup.outputs):
        colour = max(colour, min(math.sqrt(power(learned[at(setup.each + output * EACH + COLOUR)])), 0.98))
    most = PROOF + (PROOF_SAMPLES + PROOF_COLOURED * 2 * colour / (1 - colour)) / setup.span
    for level in range(MAIN):
        evidence = learned[at(setup.memories + level * setup.memory + EVIDENCE)].real
        if evidence > most:
            most, winner = evidence, level
    return winner


@inlined
def _adopt(setup: Any, learned: Array, work: Array, winner: int) -> None:
    memory = setup.memories + winner * setup.memory
    learned[at(memory + EVIDENCE)], learned[at(memory + FRESH)] = 0, MOST_COUNT
    for longer in range(winner + 1, MAIN + 1):
        copy(learned, memory, learned, setup.memories + longer * setup.memory, setup.memory)
    copy(learned, memory + setup.weights, learned, setup.anchor, setup.outputs * (setup.width + 1))
    for output in range(setup.outputs):
        each = setup.each + output * EACH
        learned[at(each + USUAL)] = work[at(setup.whites + winner * setup.outputs + output)]
        learned[at(each + LATELY)] = 0
    learned[HELD], learned[HASTE] = 0, (2 + learned[HASTE].real) / 3 if winner else 0.0


@kernel
def _close_span(setup: Any, learned: Array, work: Array, rows: int) -> None:
    learned[SEEN] = min(max(learned[SEEN].real, 0) + rows, MOST_COUNT)
    learned[SPANS] = min(max(learned[SPANS].real, 0) + 1, MOST_COUNT)
    learned[HELD] = max(learned[HELD].real - rows, 0)
    _score(setup, learned, work, rows)
    _remember(setup, learned, work, rows, _bounded(setup, _loudness(setup, learned, work, rows)))
    winner = _winner(setup, learned)
    if winner < MAIN:
        _adopt(setup, learned, work, winner)
    for level in range(MAIN - (learned[HELD].real > 0), -1, -1):
        memory = setup.memories + level * setup.memory
        if learned[at(memory + FRESH)].real >= min(
            learned[at(memory + MASS)].real / STALE, STALE * setup.span
        ):
            anchor = setup.anchor if level == MAIN else setup.main + setup.weights
            solve(setup, learned, work, memory, anchor, setup.calm + min(level, winner) * setup.outputs)


def adapt(setups: Array, learned: Array, work: Array, block: Block) -> None:
    setup, width, outputs = setups[0], block.width, block.outputs
    for i in range(block.mu.size):
        first, learns = block.first + i * block.hop, block.mu[at(i)] != 0
        filling, opened = block.age + i < setup.filling, learned[OPENED].real
        opens = learns and setup.bias and (opened == 0 or (opened > 0 and filling))
        learned[OPENED] += opens
        for output in range(outputs):
            w, j = setup.main + setup.weights + output * (width + 1), at(i * outputs + output)
            offset = learned[at(w + width)]
            if opens:  # the offset starts as the first d, and is d's mean until the taps are full
                learned[at(w + width)] += (block.d[j] - offset) * (1 / (opened + 1))
                offset = offset if opened else block.d[j]
            block.y[j] = dot(learned, w, block.line, first, width) + offset
        if learns and not filling:
            row = int(learned[GATHERED].real) if 0 <= learned[GATHERED].real < setup.span else ZERO
            to = setup.samples + row * setup.stride
            copy_regressor(learned, to, block, i, 0.0)
            for output in range(outputs):
                learned[at(to + width + output)] = block.d[at(i * outputs + output)]
            learned[GATHERED] = row + 1
            # The first spans are short, so that learning starts at once.
            if row and (row + 1 == setup.span or 4 * (row + 2) > learned[SEEN].real):
                learned[GATHERED] = 0
                _close_span(setup, learned, work, row + 1)
