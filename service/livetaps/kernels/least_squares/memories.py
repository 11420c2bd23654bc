"""Least squares that chooses how much to remember: what `auto` does at the end of a span.

Each span joins the main memory, which gives y and keeps growing, and five shorter ones that challenge it.
All are scored on a span before they learn from it, so none wins by fitting the wanted signal. One that has
long done better replaces every longer memory.

Time is counted in spans of the usual length, about one sample for each weight. While nothing happens the
spans grow longer than that, and each counts as several.

`learned` holds some numbers, those of each output, the anchor (what the main weights shrink towards), the
span's samples in rows, and the memories. Weights are rows too: a regressor's and then the offset.
"""

import math
from typing import Any

from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.least_squares.moments import EVIDENCE, FRESH, MASS, PLAIN_MASS, measure, merge, solve
from livetaps.kernels.matrices import REPLACE, Matrix, multiply
from livetaps.kernels.simd import conjugate, fma, lanes, load, partwise_fma, store, zeros
from livetaps.kernels.state import ZERO, at, copy, power

# The numbers: samples in this span; samples and spans so far; samples in the opening mean, or -1 if the user
# gave the weights; samples for which those are still kept; samples since the last sign of a change; how much
# louder than before this span has been; and how far the main memory's growth is held back.
GATHERED, SEEN, SPANS, OPENED, HELD, STEADY, EXCESS, HASTE = range(8)
# For each output: the last error, its correlation with the next, and its whitened power: usual, and of late.
BEFORE, COLOUR, USUAL, LATELY = range(4)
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
GROWTH, REGROWTH = 4, 2  # a span is at most one part in so many of the samples so far, and of the steady ones
HINT = 1.5  # evidence that is a sign of change
MOST_COUNT = 1 << 22  # which float32 holds exactly


@inlined
def _bounded(setup: Any, value: float) -> float:
    bounded: float = value + setup.tiny if value < setup.huge else setup.huge
    return bounded


@inlined
def span_length(setup: Any, learned: Array) -> int:
    """The first are short, so that learning starts at once. None is so long as to keep a solution waiting."""
    steady = min(learned[STEADY].real / REGROWTH, learned[at(setup.main + MASS)].real / STALE)
    length = min(learned[SEEN].real / GROWTH, max(steady, setup.span))
    return int(min(length, setup.longest_span)) if length > 2 else 2


@inlined
def _fit_span(setup: Any, learned: Array, work: Array, rows: int) -> None:
    """Every memory's conj(w·u), in a row of `fits` for each sample. `rivals` ends with the offsets."""
    width, across = setup.width, setup.across
    for j in range(0, (width + 1) * across, lanes(work)):
        store(work, setup.rivals + j, zeros(work, 1))
    for level in range(MAIN + 1):
        for output in range(setup.outputs):
            w = setup.memories + level * setup.memory + setup.weights + output * setup.row
            column = setup.rivals + output * setup.group + level
            for j in range(width + 1):
                work[at(column + j * across)] = learned[at(w + j)].conjugate()
    samples, rivals = Matrix(learned, setup.samples, setup.stride), Matrix(work, setup.rivals, across)
    multiply(Matrix(work, setup.fits, across), samples, ZERO + 1, rivals, rows, width, across, REPLACE)


@inlined
def _sum_errors(setup: Any, learned: Array, work: Array, output: int, column: int, rows: int) -> None:
    """For a register of memories, sum their errors' squares, plain and whitened, and neighbours' products.

    A complex lane has the squares of each part apart. The errors are conjugated, like the fits.
    """
    d, y, stride, across = (
        setup.samples + setup.width + output,
        setup.fits + column,
        setup.stride,
        setup.across,
    )
    offset = load(work, setup.rivals + setup.width * across + column, 1)
    whitening = -learned[at(setup.each + output * EACH + COLOUR)].conjugate()
    first = before = learned[at(d)].conjugate() - offset - load(work, y, 1)
    second = learned[at(d + stride)].conjugate() - offset - load(work, y + across, 1)
    whitened = fma(whitening.conjugate(), second, first)  # backwards, since it has no sample before it
    store(work, setup.firsts + column, partwise_fma(whitened, whitened, zeros(work, 1)))
    earlier = white = product = zeros(work, 1)
    for n in range(1, rows):
        error = learned[at(d + n * stride)].conjugate() - offset - load(work, y + n * across, 1)
        whitened = fma(whitening, before, error)
        earlier, white = partwise_fma(before, before, earlier), partwise_fma(whitened, whitened, white)
        product, before = fma(conjugate(error), before, product), error
    plain = partwise_fma(before, before, earlier)
    store(work, setup.plains + column, plain)
    store(work, setup.whites + column, white)
    store(work, setup.pairs + column, partwise_fma(zeros(work, 1) - first, first, plain) + earlier)
    store(work, setup.products + column, product)


@inlined
def _mean(setup: Any, work: Array, place: int, share: float) -> float:
    """Turn a sum of squares into a power."""
    work[at(place)] = mean = _bounded(setup, (work[at(place)].real + work[at(place)].imag) * share)
    return mean


@inlined
def _score(setup: Any, learned: Array, work: Array, rows: int) -> None:
    """Try every memory on the span, and add to the challengers' evidence.

    A gain must show in the plain and the whitened error alike. Following a slow wanted signal lowers only the
    first, and luck in the weights only the second. It counts for less while the main memory's error is below
    its usual level, since that is a quiet passage and no change.
    """
    outputs = setup.outputs
    _fit_span(setup, learned, work, rows)
    for output in range(outputs):
        for level in range(0, MAIN + 1, lanes(work)):
            _sum_errors(setup, learned, work, output, output * setup.group + level, rows)
    for level in range(MAIN, -1, -1):
        memory, gain = setup.memories + level * setup.memory, 0.0
        for output in range(outputs):
            own, main = output * setup.group + level, output * setup.group + MAIN
            plain = _mean(setup, work, setup.plains + own, 1 / rows)
            white = _mean(setup, work, setup.whites + own, 1 / (rows - 1))
            last = at(memory + setup.last + output)
            # The lesser of two spans' errors ignores a spike.
            work[at(setup.calm + level * outputs + output)] = min(plain, learned[last].real or plain)
            learned[last] = plain
            main_white = work[at(setup.whites + main)].real
            ratio = min(work[at(setup.plains + main)].real / plain, main_white / white)
            usual = learned[at(setup.each + output * EACH + USUAL)].real + setup.tiny
            gain += math.log(ratio) * min(1.0, 2 * main_white / usual) / outputs
        if level < MAIN:
            gain = min(max(gain, -MOST_GAIN), MOST_GAIN)
            more = (gain - DOUBT * gain * gain - MARGINS[level]) * (rows / setup.span)
            learned[at(memory + EVIDENCE)] = evidence = max(learned[at(memory + EVIDENCE)].real + more, 0.0)
            if evidence > HINT:
                learned[STEADY] = 0


@inlined
def _loudness(setup: Any, learned: Array, work: Array, rows: int) -> float:
    """The main memory's whitened error power over its usual one, which this also brings up to date."""
    spans, loudness = max(rows / setup.span, 1.0), 0.0
    learned[SPANS] = so_far = min(max(learned[SPANS].real, 0) + spans, MOST_COUNT)
    colour_share = max(rows / learned[SEEN].real, spans / max(64, 512 / setup.span))
    for output in range(setup.outputs):
        each, main = setup.each + output * EACH, output * setup.group + MAIN
        first = _mean(setup, work, setup.firsts + main, 1 / rows)  # or a spike there would go unheard
        lasting = white = max(1.0 * work[at(setup.whites + main)].real, first)
        for k in range(each + EACH - 1, each + LATELY, -1):
            learned[at(k)] = learned[at(k - 1)]
            lasting = min(lasting, learned[at(k)].real)
        learned[at(each + LATELY)] = white
        usual = learned[at(each + USUAL)].real or white
        loudness += white / usual / setup.outputs
        share = min(spans / min(so_far, RISING if white > usual else FALLING), 1.0)
        learned[at(each + USUAL)] = usual + (min(white, max(4 * usual, lasting)) - usual) * share
        pairs, colour = (
            work[at(setup.pairs + main)].real + work[at(setup.pairs + main)].imag,
            at(each + COLOUR),
        )
        correlation = (
            work[at(setup.products + main)] * (2 / pairs) if setup.tiny < pairs < setup.huge else 0.0
        )
        learned[colour] += (correlation - learned[colour]) * colour_share
    return loudness


@inlined
def _share(learned: Array, mass: int, weight: float, kept: float, later: float, most: float) -> float:
    """Add a span's weight to a mass, and give its share of it."""
    before = learned[at(mass)].real * kept
    after = before * (1 - later * weight / (before + weight)) + weight
    learned[at(mass)] = min(after, most)
    share: float = weight / after
    return share


@inlined
def _reach(setup: Any, level: int) -> float:
    """The most samples that a memory holds."""
    reach: float = float(setup.span * (2 << 2 * level if level < MAIN else LONGEST))
    return reach


@inlined
def _remember(setup: Any, learned: Array, work: Array, rows: int, loudness: float) -> None:
    """Spans in which the wanted signal is loud weigh less, but not in the offset, which that would bias."""
    measure(setup, learned, work, rows)
    haste = learned[HASTE].real
    for level in range(MAIN + 1):
        memory, most = setup.memories + level * setup.memory, _reach(setup, level)
        weight, plain = min(1.0, LOUD / loudness), min(1.0, WILD / loudness)
        kept, later, later_plain = max(1 - rows / most, 0.0), 0.0, 0.0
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
    copy(learned, memory + setup.weights, learned, setup.anchor, setup.outputs * setup.row)
    for output in range(setup.outputs):
        each = setup.each + output * EACH
        learned[at(each + USUAL)] = work[at(setup.whites + output * setup.group + winner)]
        learned[at(each + LATELY)] = 0
    learned[HELD], learned[HASTE] = 0, (2 + learned[HASTE].real) / 3 if winner else 0.0


@kernel
def close_span(setup: Any, learned: Array, work: Array, rows: int) -> int:
    """Gives the length of the next."""
    learned[SEEN] = min(max(learned[SEEN].real, 0) + rows, MOST_COUNT)
    learned[STEADY] = min(learned[STEADY].real + rows, MOST_COUNT)
    learned[HELD] = max(learned[HELD].real - rows, 0)
    _score(setup, learned, work, rows)
    _remember(setup, learned, work, rows, _bounded(setup, _loudness(setup, learned, work, rows)))
    winner = _winner(setup, learned)
    if winner < MAIN:
        _adopt(setup, learned, work, winner)
    length = span_length(setup, learned)
    for level in range(MAIN - (learned[HELD].real > 0), -1, -1):
        memory = setup.memories + level * setup.memory
        due = min(learned[at(memory + MASS)].real / STALE, STALE * setup.span)
        # Over a long span, a short memory would be out of date almost from the start.
        if learned[at(memory + FRESH)].real >= due and length <= 2 * _reach(setup, level):
            anchor = setup.anchor if level == MAIN else setup.main + setup.weights
            solve(setup, learned, work, memory, anchor, setup.calm + min(level, winner) * setup.outputs)
    return length
