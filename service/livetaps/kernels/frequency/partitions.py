"""Partitioned overlap-save filtering with no delay, which every frequency-domain rule shares.

Time is cut into frames of B samples and the weights into partitions of B taps. The newest partition, the
head, is applied sample by sample. The others see only whole past frames, so their output for a frame, the
tail, is known before it begins. A rule's kernel calls `resume`, and then `advance` and `conclude` in turn,
changing the weights' spectra between the two.

`learned` holds what the outputs share and then each one's own part. The plan gives places in real numbers.
Spectra are in rows: row p · inputs + c is of input c, for partition p.
"""

from typing import Any

from numba.np.arrayobj import populate_array

from livetaps.kernels.block import Block
from livetaps.kernels.frequency.fft import forward, get, inverse, plus, put, times
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.products import dot
from livetaps.kernels.simd import fma, intrinsic, lanes, load, store, zeros
from livetaps.kernels.state import ZERO, at, copy, fill

# What `learned` starts with: the age expected next, in two pieces that float32 can hold; how many errors are
# gathered; whether they are of a frame that has ended; whether the spectra have moved on from the weights.
AGE_LOW, AGE_HIGH, GATHERED, DUE, LOOSE = range(5)
MUTED = 0  # the first of each output's `numbers`: the share of wᵀu that is kept out of y
_PIECE = 1 << 22


@intrinsic
def reals(_: Any, values: Any) -> Any:
    """The same memory as real numbers: two for each that is complex."""
    real = getattr(values.dtype, "underlying_float", values.dtype)
    kind = values.copy(dtype=real)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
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


@inlined
def _move(source: Array, start: int, step: int, target: Array, to: int, stride: int, count: int) -> None:
    """With steps of 1 or −1 known to the compiler, the loops are vectorised."""
    if step == stride == 1:
        copy(source, start, target, to, count)
    elif step * stride == -1:
        first, last = start + min(step, 0) * (count - 1), to + max(stride, 0) * (count - 1)
        for n in range(count):
            target[at(last - n)] = source[at(first + n)]
    else:
        for n in range(count):
            target[at(to + n * stride)] = source[at(start + n * step)]


@kernel
def _transform(
    plan: Any, values: Array, start: int, step: int, place: int, count: int, work: Array, spectrum: Array
) -> None:
    """Of a window that is zero but for `count` samples from `place` on."""
    fill(work, ZERO, 2 * plan.bins, 0.0)
    for part in range(plan.parts):
        source, target, stride = start + part, part * plan.bins + place, step * plan.parts
        _move(values, source, stride, work, target, ZERO + 1, count)
    forward(plan, work, spectrum)


@kernel
def _restore(
    plan: Any, spectrum: Array, work: Array, place: int, count: int, values: Array, start: int, step: int
) -> None:
    """The reverse of `_transform`."""
    inverse(plan, spectrum, work)
    for part in range(plan.parts):
        source, target, stride = part * plan.bins + place, start + part, step * plan.parts
        _move(work, source, ZERO + 1, values, target, stride, count)


@inlined
def transform_frame(plan: Any, own: Array, start: int, work: Array, spectrum: Array) -> None:
    """Of one of an output's records of the last frame: its errors, or its estimates."""
    _transform(plan, own, start, ZERO + 1, plan.window - plan.frame, plan.frame, work, spectrum)


@kernel
def _constrain(plan: Any, state: Array, work: Array, first: int, count: int, from_spectra: bool) -> None:
    """Make some partitions' spectra those of B taps, as learning does not leave them."""
    inputs = plan.inputs
    for output in range(plan.outputs):
        own = state[own_start(plan, output) :]
        for row in range(first * inputs, min((first + count) * inputs, plan.rows)):
            left = plan.taps - row // inputs * plan.frame
            newest = plan.weights + ((left - 1) * inputs + row % inputs) * plan.parts
            spectrum, taps = own[plan.spectra + row * 2 * plan.bins :], min(left, plan.frame)
            if from_spectra:
                _restore(plan, spectrum, work, ZERO, taps, own, newest, -inputs)
            _transform(plan, own, newest, -inputs, ZERO, taps, work, spectrum)


@kernel
def _hear(plan: Any, state: Array, work: Array, block: Block, i: int) -> None:
    """Put in the ring the spectra of the frame that ends before sample i."""
    start = block.first + i * block.hop + block.width - (plan.window + 1) * plan.inputs
    line = reals(block.line)
    for c in range(plan.inputs):
        spectrum = state[input_row(plan, block.age + i, c) :]
        _transform(plan, line, (start + c) * plan.parts, plan.inputs, ZERO, plan.window, work, spectrum)


@kernel
def _foresee(plan: Any, state: Array, work: Array, age: int) -> None:
    """Each output's tail, for the frame that this age is in."""
    bins, sums = plan.bins, work[4 * plan.bins :]
    for output in range(plan.outputs if plan.partitions > 1 else 0):
        own = state[own_start(plan, output) :]
        fill(sums, ZERO, 2 * bins, 0.0)
        for row in range(plan.inputs, plan.rows):
            x, w = input_row(plan, age, row - plan.inputs), plan.spectra + row * 2 * bins
            for k in range(0, bins, lanes(state)):
                product = times(get(own, w + k, bins), get(state, x + k, bins))
                put(sums, k, bins, plus(get(sums, k, bins), product))
        _restore(plan, sums, work, plan.window - plan.frame, plan.frame, own, plan.tail, ZERO + 1)


@kernel
def _drop_errors(plan: Any, state: Array) -> None:
    state[GATHERED] = state[DUE] = 0
    for output in range(plan.outputs):
        own = state[own_start(plan, output) :]
        fill(own, plan.errors, plan.frame * plan.parts, 0.0)
        fill(own, plan.estimates, plan.frame * plan.parts, 0.0)


@inlined
def _apply_head(w: Array, line: Array, hop: int, y: Array) -> None:
    tile = 4 * lanes(w)
    tiled = len(y) - len(y) % tile if hop == 1 else 0
    for i in range(0, tiled, tile):
        sums = zeros(w, 4)
        for j in range(len(w)):
            sums = fma(w[j], load(line, i + j, 4), sums)
        store(y, i, sums)
    for i in range(tiled, len(y)):
        y[i] = dot(w, ZERO, line, i * hop, len(w))


@kernel
def _answer(plan: Any, learned: Array, work: Array, block: Block, start: int, stop: int) -> None:
    """y for samples of one frame, all learned from or none. Errors are kept times their steps."""
    head, parts, outputs = min(plan.taps, plan.frame) * plan.inputs, plan.parts, block.outputs
    line = block.line[block.first + start * block.hop + block.width - head :]
    place, y, learning = (block.age + start) % plan.frame, work[: stop - start], block.mu[start] != 0
    for output in range(outputs):
        own = learned[own_start(plan, output) // parts :]
        _apply_head(own[plan.weights // parts + block.width - head :][:head], line, block.hop, y)
        tail, errors = own[plan.tail // parts + place :], own[plan.errors // parts + place :]
        estimates, offset = own[plan.estimates // parts + place :], own[plan.offset // parts]
        muted = own[plan.numbers // parts].real
        for n in range(len(y)):
            estimate, j = y[n] + tail[n], at((start + n) * outputs + output)
            block.y[j] = estimate - muted * estimate + offset
            if learning:
                mu = block.mu[at(start + n)]
                errors[n], estimates[n] = mu * (block.d[j] - estimate - offset), mu * estimate


@inlined
def resume(plan: Any, state: Array, work: Array, block: Block) -> None:
    """Start afresh from the weights and the line, unless the block follows on from the last."""
    age, after = block.age, block.age + len(block.mu)
    if state[AGE_LOW] != age % _PIECE or state[AGE_HIGH] != age // _PIECE % _PIECE:
        _constrain(plan, state, work, ZERO, plan.partitions, state[LOOSE] != 0)
        state[LOOSE] = 0
        for back in range(plan.partitions):
            _hear(plan, state, work, block, -(age % plan.frame) - back * plan.frame)
        _drop_errors(plan, state)
        _foresee(plan, state, work, age)
    state[AGE_LOW], state[AGE_HIGH] = after % _PIECE, after // _PIECE % _PIECE


@inlined
def advance(plan: Any, learned: Array, work: Array, block: Block, i: int) -> tuple[int, bool]:
    """Filter from sample i until an update is due or the block ends. Gives where it stopped, and which.

    Weights change only beside a sample that is learned from. So a frame that ends on another waits for one,
    as long as the next frame lasts.
    """
    state, scratch, count = reals(learned), reals(work), len(block.mu)
    while i < count:
        learning = block.mu[i] != 0
        if learning and state[DUE]:
            return i, True
        if not learning and state[LOOSE]:  # what is frozen is exactly the weights that users see
            _constrain(plan, state, scratch, ZERO, plan.partitions, state[LOOSE] != 0)
            _foresee(plan, state, scratch, block.age + i)
            state[LOOSE] = 0
        start, end = i, i + plan.frame - (block.age + i) % plan.frame
        while i < min(end, count) and (block.mu[at(i)] != 0) == learning:
            i += 1
        _answer(plan, learned, work, block, start, i)
        state[GATHERED] += (i - start) * learning
        if i == end:
            if state[DUE]:
                _drop_errors(plan, state)
            _hear(plan, state, scratch, block, i)
            state[DUE] = state[GATHERED] > 0
            if learning:
                return i, True
            _foresee(plan, state, scratch, block.age + i)
    return i, False


@inlined
def learn_offset(plan: Any, own: Array, step: float) -> None:
    for part in range(plan.parts if plan.bias else 0):
        total = 0.0
        for n in range(plan.frame):
            total += own[at(plan.errors + n * plan.parts + part)]
        own[plan.offset + part] += step * total


@inlined
def conclude(plan: Any, state: Array, work: Array, age: int) -> None:
    """After an update: constrain the head, and those of the other partitions whose turn it is."""
    turn = age // plan.frame % plan.turns
    for first, count in ((ZERO, ZERO + 1), (1 + turn * plan.in_turn, plan.in_turn)):
        _constrain(plan, state, work, first, count, state[DUE] != 0)
    state[LOOSE] = plan.turns > 1
    _drop_errors(plan, state)
    _foresee(plan, state, work, age)
