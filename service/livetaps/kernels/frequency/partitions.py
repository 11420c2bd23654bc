"""Partitioned overlap-save filtering with no delay, which every frequency-domain rule shares.

Time is cut into frames of B samples and the weights into partitions of B taps. The newest partition, the
head, is applied to samples as they come: directly, or by a transform if many come at once. The others see
only whole past frames, so their output for a frame, the tail, is made once for all its calls. A rule's kernel
calls `resume`, and then `advance` and `conclude` in turn, changing the weights' spectra between the two.

`learned` holds what the outputs share and then each one's own part. The plan gives places in real numbers.
Spectra are in rows: row p · inputs + c is of input c, for partition p.
These functions use up the start of `work`: a spectrum for sums, one for each input, and then a frame of y.
"""

from typing import Any

from livetaps.kernels.block import Block
from livetaps.kernels.frequency.fft import backward, forward
from livetaps.kernels.frequency.spectra import get, plus_times, put
from livetaps.kernels.jit import Array, inlined, kernel, rare, summing
from livetaps.kernels.products import dot
from livetaps.kernels.simd import fma, intrinsic, lanes, lanewise, load, shuffled, store, zeros
from livetaps.kernels.state import ZERO, at, energy, fill

# What `learned` starts with: the age expected next, in two pieces that float32 can hold; how many errors are
# gathered; whether they are of a frame that has ended; whether the spectra have moved on from the weights;
# whether the tails are those of this frame.
AGE_LOW, AGE_HIGH, GATHERED, DUE, LOOSE, FORESEEN = range(6)
MUTED = 0  # the first of each output's `numbers`: the share of wᵀu that is kept out of y
_PIECE = 1 << 22
_STRETCH = 64  # steps that are looked at together
# A transform spreads the rounding error of each sample to those before it. So it is not for a run with this
# many times the energy of its first regressor.
_SUDDEN = 1e4


@intrinsic
def reals(_: Any, values: Any) -> Any:
    """The same memory as real numbers: two for each that is complex."""
    real = getattr(values.dtype, "underlying_float", values.dtype)
    kind = values.copy(dtype=real)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        from numba.np.arrayobj import populate_array  # which takes long, and only compiling needs

        given, view = (
            context.make_array(values)(context, builder, args[0]),
            context.make_array(kind)(context, builder),
        )
        word = given.nitems.type
        size, step = (
            builder.mul(given.nitems, word(values.dtype.bitwidth // real.bitwidth)),
            word(real.bitwidth // 8),
        )
        populate_array(view, builder.bitcast(given.data, view.data.type), [size], [step], step, None)
        return view._getvalue()

    return kind(values), emit


@inlined
def own_start(plan: Any, output: int) -> int:
    start: int = plan.shared + output * plan.each
    return start


@inlined
def input_row(plan: Any, age: int, row: int) -> int:
    """Where in the ring of input spectra is the one that this row met in the last whole frame."""
    place: int = plan.ring + (row - age // plan.frame * plan.inputs) % plan.rows * 2 * plan.bins
    return place


@intrinsic
def _reversed(_: Any, vector: Any) -> Any:
    return lanewise(
        lambda builder, values: shuffled(builder, values, values, range(vector.lanes)[::-1]), vector
    )


@kernel
def _move(
    source: Array, start: int, step: int, target: Array, to: int, stride: int, count: int, by: float
) -> None:
    """And multiply. Steps of 1 or −1 take whole registers."""
    across = lanes(source)
    whole = count & -across if abs(step * stride) == 1 else 0
    first, place = start + min(step, 0) * (across - 1), to + min(stride, 0) * (across - 1)
    for n in range(0, whole, across):
        values = by * load(source, first + n * step, 1)
        store(target, place + n * stride, values if step == stride else _reversed(values))
    for n in range(whole, count):
        target[at(to + n * stride)] = target.dtype.type(by) * source[at(start + n * step)]


@rare
def _transform(
    plan: Any, values: Array, start: int, step: int, place: int, count: int, spectrum: Array
) -> None:
    """Of a window that is zero but for `count` samples from `place` on."""
    for part in range(plan.parts):
        first = part * plan.window
        fill(spectrum, first, place, 0.0)
        _move(values, start + part, step * plan.parts, spectrum, first + place, ZERO + 1, count, 1.0)
        fill(spectrum, first + place + count, plan.window - place - count, 0.0)
    forward(plan, spectrum)


@rare
def _restore(
    plan: Any, spectrum: Array, place: int, count: int, values: Array, start: int, step: int
) -> None:
    """The reverse of `_transform`. It uses up the spectrum."""
    backward(plan, spectrum)
    for part in range(plan.parts):
        first = part * plan.window + place
        _move(spectrum, first, ZERO + 1, values, start + part, step * plan.parts, count, 1 / plan.bins)


@inlined
def transform_frame(plan: Any, own: Array, start: int, spectrum: Array) -> None:
    """Of one of an output's records of the last frame: its errors, or its estimates."""
    _transform(plan, own, start, ZERO + 1, plan.window - plan.frame, plan.frame, spectrum)


@rare
def _constrain(plan: Any, state: Array, first: int, count: int, from_spectra: bool) -> None:
    """Make some partitions' spectra those of B taps, as learning does not leave them."""
    inputs, state[FORESEEN] = plan.inputs, 0
    for output in range(plan.outputs):
        own = state[own_start(plan, output) :]
        for partition in range(first, min(first + count, plan.partitions)):
            left = plan.taps - partition * plan.frame
            for c in range(inputs):
                newest, taps = plan.weights + ((left - 1) * inputs + c) * plan.parts, min(left, plan.frame)
                spectrum = own[plan.spectra + (partition * inputs + c) * 2 * plan.bins :]
                if from_spectra:
                    _restore(plan, spectrum, ZERO, taps, own, newest, -inputs)
                _transform(plan, own, newest, -inputs, ZERO, taps, spectrum)


@rare
def _hear(plan: Any, block: Block, i: int, unheard: int, spectra: Array) -> None:
    """Each input's spectrum for a frame, of which that many samples, from sample i on, count as zeros."""
    count, line = plan.window - unheard, reals(block.line)
    start = block.first + i * block.hop + block.width - (count + 1) * plan.inputs
    for c in range(plan.inputs):
        _transform(
            plan, line, (start + c) * plan.parts, plan.inputs, ZERO, count, spectra[c * 2 * plan.bins :]
        )


@inlined
def _add_products(plan: Any, w: Array, x: Array, sums: Array) -> None:
    """Of one partition, for every input."""
    bins = plan.bins
    for row in range(0, plan.inputs * 2 * bins, 2 * bins):
        for k in range(0, bins, lanes(sums)):
            put(sums, k, bins, plus_times(get(sums, k, bins), get(w, row + k, bins), get(x, row + k, bins)))


@kernel
def _sum_tail(plan: Any, state: Array, own: Array, sums: Array, age: int) -> None:
    """The spectrum of an output's tail, for the frame that this age is in."""
    fill(sums, ZERO, 2 * plan.bins, 0.0)
    for row in range(plan.inputs, plan.rows, plan.inputs):
        x = state[input_row(plan, age, row - plan.inputs) :]
        _add_products(plan, own[plan.spectra + row * 2 * plan.bins :], x, sums)


@inlined
def _foresee(plan: Any, state: Array, work: Array, age: int) -> None:
    for output in range(plan.outputs if plan.partitions > 1 else 0):
        own = state[own_start(plan, output) :]
        _sum_tail(plan, state, own, work, age)
        _restore(plan, work, plan.window - plan.frame, plan.frame, own, plan.tail, ZERO + 1)
    state[FORESEEN] = 1


@kernel
def _drop_errors(plan: Any, state: Array) -> None:
    state[GATHERED] = state[DUE] = 0
    for output in range(plan.outputs):
        own = state[own_start(plan, output) :]
        fill(own, plan.errors, plan.frame * plan.parts, 0.0)
        fill(own, plan.estimates, plan.frame * plan.parts, 0.0)


@summing
def _four_products(w: Array, line: Array, start: int, hop: int, y: Array) -> None:
    """Four samples share the loads of w."""
    first, a = start * hop, w.dtype.type(0)
    b = c = d = a
    for j in range(len(w)):
        a += w[at(j)] * line[at(first + j)]
        b += w[at(j)] * line[at(first + hop + j)]
        c += w[at(j)] * line[at(first + 2 * hop + j)]
        d += w[at(j)] * line[at(first + 3 * hop + j)]
    y[at(start)], y[at(start + 1)], y[at(start + 2)], y[at(start + 3)] = a, b, c, d


@inlined
def _apply_head(w: Array, line: Array, hop: int, y: Array) -> None:
    tile, i = 4 * lanes(w), ZERO
    while hop == 1 and i + tile <= len(y):
        sums = zeros(w, 4)
        for j in range(len(w)):
            sums = fma(w[j], load(line, i + j, 4), sums)
        store(y, i, sums)
        i += tile
    while len(y) >= 4 and len(y) - i > 2:
        _four_products(w, line, min(i, len(y) - 4), hop, y)
        i += 4
    for n in range(i, len(y)):
        y[n] = dot(w, ZERO, line, n * hop, len(w))


@kernel
def _answer(plan: Any, learned: Array, work: Array, block: Block, start: int, stop: int) -> None:
    """y for samples of one frame, all learned from or none. Errors are kept times their steps.

    If they end the frame, its spectra go into the ring.
    """
    head, parts, outputs = min(plan.taps, plan.frame) * plan.inputs, plan.parts, block.outputs
    line, count = block.line[block.first + start * block.hop + block.width - head :], stop - start
    place, learning = (block.age + start) % plan.frame, block.mu[start] != 0
    state, sums, y = reals(learned), reals(work), work[(1 + plan.inputs) * plan.window :][:count]
    unheard = plan.frame - place - count
    x = sums[2 * plan.bins :] if unheard else state[input_row(plan, block.age + stop, ZERO) :]
    at_once = count >= plan.long_run and (
        energy(line, head, (count - 1) * block.hop) <= _SUDDEN * energy(line, ZERO, head)
    )
    together = at_once and not unheard and not state[FORESEEN]  # the tail can share the head's transform
    if not (together or state[FORESEEN]):
        _foresee(plan, state, sums, block.age + start)
    if at_once or not unheard:
        _hear(plan, block, stop, unheard, x)
    for output in range(outputs):
        own = learned[own_start(plan, output) // parts :]
        if together:
            _sum_tail(plan, state, reals(own), sums, block.age + start)
        elif at_once:
            fill(sums, ZERO, 2 * plan.bins, 0.0)
        if at_once:
            _add_products(plan, reals(own)[plan.spectra :], x, sums)
            _restore(plan, sums, plan.window - plan.frame + place, count, reals(y), ZERO, ZERO + 1)
        else:
            _apply_head(own[plan.weights // parts + block.width - head :][:head], line, block.hop, y)
        tail, errors = own[plan.tail // parts + place :], own[plan.errors // parts + place :]
        estimates, offset = own[plan.estimates // parts + place :], own[plan.offset // parts]
        muted = own[plan.numbers // parts].real
        first = start * outputs + output
        for n in range(0 if together else count):
            y[at(n)] += tail[at(n)]
        for n in range(count):
            block.y[at(first + n * outputs)] = y[at(n)] - muted * y[at(n)] + offset
        for n in range(count if learning else 0):
            mu, estimate = block.mu[at(start + n)], y[at(n)]
            errors[at(n)], estimates[at(n)] = (
                mu * (block.d[at(first + n * outputs)] - estimate - offset),
                mu * estimate,
            )


@inlined
def resume(plan: Any, state: Array, block: Block) -> None:
    """Start afresh from the weights and the line, unless the block follows on from the last."""
    age, after = block.age, block.age + len(block.mu)
    if state[AGE_LOW] != age % _PIECE or state[AGE_HIGH] != age // _PIECE % _PIECE:
        _constrain(plan, state, ZERO, plan.partitions, state[LOOSE] != 0)
        state[LOOSE] = 0
        for back in range(plan.partitions):
            i = -(age % plan.frame) - back * plan.frame
            _hear(plan, block, i, ZERO, state[input_row(plan, age + i, ZERO) :])
        _drop_errors(plan, state)
    state[AGE_LOW], state[AGE_HIGH] = after % _PIECE, after // _PIECE % _PIECE


@inlined
def _end_of_run(mu: Array, start: int, stop: int) -> int:
    """Of samples that are all learned from, or none."""
    learning = mu[at(start)] != 0
    while start < stop:
        end, mixed = min(start + _STRETCH, stop), False
        for i in range(start, end):  # with no way out, it is vectorised
            mixed |= (mu[at(i)] != 0) != learning
        if mixed:
            break
        start = end
    while start < stop and (mu[at(start)] != 0) == learning:
        start += 1
    return start


@inlined
def advance(plan: Any, learned: Array, work: Array, block: Block, i: int) -> tuple[int, bool]:
    """Filter from sample i until an update is due or the block ends. Gives where it stopped, and which.

    Weights change only beside a sample that is learned from. So a frame that ends on another waits for one,
    as long as the next frame lasts.
    """
    state, count = reals(learned), len(block.mu)
    while i < count:
        learning = block.mu[i] != 0
        if learning and state[DUE]:
            return i, True
        if not learning and state[LOOSE]:  # what is frozen is exactly the weights that users see
            _constrain(plan, state, ZERO, plan.partitions, state[LOOSE] != 0)
            state[LOOSE] = 0
        start, end = i, i + plan.frame - (block.age + i) % plan.frame
        i = _end_of_run(block.mu, start, min(end, count))
        _answer(plan, learned, work, block, start, i)
        state[GATHERED] += (i - start) * learning
        if i == end:
            if state[DUE]:
                _drop_errors(plan, state)
            state[DUE], state[FORESEEN] = state[GATHERED] > 0, 0
            if learning:
                return i, True
    return i, False


@inlined
def learn_offset(plan: Any, own: Array, step: float) -> None:
    for part in range(plan.parts if plan.bias else 0):
        total = 0.0
        for n in range(plan.frame):
            total += own[at(plan.errors + n * plan.parts + part)]
        own[plan.offset + part] += step * total


@inlined
def conclude(plan: Any, state: Array, age: int) -> None:
    """After an update: constrain the head, and those of the other partitions whose turn it is."""
    turn = age // plan.frame % plan.turns
    for first, count in ((ZERO, ZERO + 1), (1 + turn * plan.in_turn, plan.in_turn)):
        _constrain(plan, state, first, count, state[DUE] != 0)
    state[LOOSE] = plan.turns > 1
    _drop_errors(plan, state)
