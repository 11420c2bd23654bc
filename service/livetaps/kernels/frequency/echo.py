"""A Kalman filter for each bin of each partition, whose weight W has the variance V.

    D = Σ V |X|² + noise        W ← W + V conj(X) E / D        V ← V (1 − r V |X|² / D) + wander

The noise is the recent |E|², so a near talker slows learning in just the bins that the voice is in. That
alone would take a changed path for a talker too. The estimate Y tells them apart, since a talker has nothing
to do with it:

- `trust` is the multiple of Y that d holds. While it is low, y is muted and V is held up to what d could be.
- The coherence of E with Y sets how fast V grows.
- A phase of E against Y that rises with frequency is a delay. A locked loop follows it, and so the clocks.
"""

import math
from typing import Any

from livetaps.kernels.block import Block
from livetaps.kernels.frequency import partitions
from livetaps.kernels.frequency.fft import (
    against,
    get,
    larger,
    plus,
    put,
    scaled,
    smaller,
    squared,
    times,
)
from livetaps.kernels.frequency.partitions import GATHERED, MUTED, input_row, own_start, reals
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.simd import lanes, load, store, total, zeros
from livetaps.kernels.state import ZERO, energy, fill
from livetaps.kernels.tables import table

# Each output's `numbers`. The drift is in samples a frame; its evidence is how sharply Y shows a delay.
TRUST, X_LEVEL, D_LEVEL, DRIFT, EVIDENCE, SEEN = range(MUTED + 1, MUTED + 7)
E, Y, D, TURN, SPREAD, WORK = 4, 6, 8, 9, 11, 12  # places in the scratch, in units of M
SLIGHT = 1e-12  # beside ratios of powers, so that none decays into the denormals


@inlined
def _judge(plan: Any, numbers: Array, work: Array, x_energy: float) -> float:
    """Update the trust and the levels. Gives what the weights are to be multiplied by."""
    bins, step = plan.bins, lanes(work)
    d_sums = y_sums = surplus = zeros(work, 1)
    for k in range(0, bins, step):
        y = get(work, Y * bins + k, bins)
        d_sums += squared(plus(get(work, E * bins + k, bins), y))
        y_sums += squared(y)
    d_energy, y_energy, trust = total(d_sums) / bins, total(y_sums) / bins, numbers[TRUST]
    floor = plan.white * (d_energy + y_energy) + plan.tiny
    for k in range(0, bins, step):
        y = get(work, Y * bins + k, bins)
        d = plus(get(work, E * bins + k, bins), y)
        surplus += (against(d, y)[0] - trust * squared(y)) / (squared(d) + squared(y) + floor)
    numbers[TRUST] = trust = trust + plan.al * (1 + plan.white) * total(surplus) / bins
    numbers[MUTED] = 1 - min(max(plan.g1 * trust - plan.g0, 0.0), 1.0)
    numbers[X_LEVEL] = plan.lv * numbers[X_LEVEL] + x_energy
    numbers[D_LEVEL] = plan.lv * numbers[D_LEVEL] + d_energy + plan.tiny
    # Weights that were fitted to noise while x was faint, or to a path that has gone, are mostly discarded.
    return (
        plan.shr * math.sqrt(d_energy / y_energy)
        if y_energy > plan.loud * d_energy and trust < plan.low
        else 1.0
    )


@inlined
def _expect(plan: Any, state: Array, own: Array, work: Array, age: int) -> None:
    """Bound the variances by the echo that there could be, and leave Σ V |X|² in D."""
    bins, numbers = plan.bins, own[plan.numbers :]
    possible = numbers[D_LEVEL] / numbers[X_LEVEL]
    doubt, early = plan.p0 * max(1 - numbers[TRUST] / plan.fl, 0.0) * possible, plan.early
    fill(work, D * bins, bins, plan.tiny)
    for row in range(plan.rows):
        x, v, least = input_row(plan, age, row), plan.variances + row * bins, doubt * (early + plan.late)
        for k in range(0, bins, lanes(work)):
            variance = smaller(larger(load(own, v + k, 1), least), plan.cap * possible)
            store(own, v + k, variance)
            store(
                work, D * bins + k, load(work, D * bins + k, 1) + variance * squared(get(state, x + k, bins))
            )
        if (row + 1) % plan.inputs == 0:
            early *= plan.decay


@inlined
def _weigh(plan: Any, own: Array, work: Array, kept: float) -> tuple[float, float]:
    """Add the noise to D and leave its reciprocal. Gives the coherence of E with Y, and the delay it shows."""
    bins, step, omegas, numbers = plan.bins, lanes(work), table(plan.tables, work.dtype), own[plan.numbers :]
    sums = coherence = lag = evidence = zeros(work, 1)
    for k in range(0, bins, step):
        e = plus(get(work, E * bins + k, bins), scaled(get(work, Y * bins + k, bins), 1 - kept))
        put(work, E * bins + k, bins, e)
        noise = plan.sm * load(own, plan.noise + k, 1) + (1 - plan.sm) * squared(e) + plan.tiny
        store(own, plan.noise + k, noise)
        divisor = load(work, D * bins + k, 1) + plan.ps * noise + plan.pe * squared(e)
        store(work, D * bins + k, divisor)
        sums += divisor
    floor = plan.sh * total(sums) / bins
    for k in range(0, bins, step):
        e, y = get(work, E * bins + k, bins), scaled(get(work, Y * bins + k, bins), kept)
        weight, omega = 1.0 / (load(work, D * bins + k, 1) + floor), load(omegas, k, 1)
        store(work, D * bins + k, weight)
        cross, e_power, y_power = scaled(against(e, y), weight), squared(e) * weight, squared(y) * weight
        lag += omega * cross[1]
        evidence += omega * omega * y_power
        cross = plus(scaled(get(own, plan.cross + k, bins), plan.lc), (cross[0] + SLIGHT, cross[1] + SLIGHT))
        powers = plus(scaled(get(own, plan.powers + k, bins), plan.lc), (e_power + SLIGHT, y_power + SLIGHT))
        put(own, plan.cross + k, bins, cross)
        put(own, plan.powers + k, bins, powers)
        coherence += squared(cross) / (powers[0] * powers[1] + SLIGHT)
    numbers[EVIDENCE] += plan.ev * (total(evidence) - numbers[EVIDENCE])
    return total(coherence) / bins, total(lag) / (max(total(evidence), numbers[EVIDENCE]) + plan.ev0)


@inlined
def _follow_clock(plan: Any, numbers: Array, work: Array, lag: float) -> None:
    """Leave in TURN the phases that move the path on by one frame's drift."""
    bins, omegas, most = plan.bins, table(plan.tables, work.dtype), plan.most_drift
    lag = (1 - numbers[MUTED]) * min(max(lag, -1.0), 1.0)
    numbers[DRIFT] = min(max(numbers[DRIFT] + plan.kd * lag, -most), most)
    for k in range(0, bins, lanes(work)):
        half = load(omegas, k, 1) * ((numbers[DRIFT] + plan.kp * lag) / 2)
        # exp(2ia) ≈ (1 + ia) / (1 − ia), whose size is exactly 1
        put(work, TURN * bins + k, bins, scaled((1.0 - half * half, half + half), 1.0 / (1.0 + half * half)))


@inlined
def _correct(plan: Any, state: Array, own: Array, work: Array, age: int, kept: float, wander: float) -> None:
    bins, share = plan.bins, plan.r * state[GATHERED] / plan.window
    for k in range(0, bins, lanes(work)):
        store(work, SPREAD * bins + k, load(own, plan.spread + k, 1) * (plan.qa / plan.rows))
    fill(own, plan.spread, bins, 0.0)
    for row in range(plan.rows):
        xs, ws, vs = input_row(plan, age, row), plan.spectra + row * 2 * bins, plan.variances + row * bins
        for k in range(0, bins, lanes(work)):
            x, variance = get(state, xs + k, bins), load(own, vs + k, 1)
            gain = scaled(x, variance * load(work, D * bins + k, 1))
            w = plus(scaled(get(own, ws + k, bins), kept), against(get(work, E * bins + k, bins), gain))
            put(own, ws + k, bins, times(w, get(work, TURN * bins + k, bins)))
            variance -= variance * (share * against(gain, x)[0])
            # It grows towards the weight's own size, and a little of the other partitions'.
            room = larger(squared(w) + load(work, SPREAD * bins + k, 1) - variance, 0.0)
            store(own, vs + k, variance + wander * room)
            store(own, plan.spread + k, load(own, plan.spread + k, 1) + squared(w))


@kernel
def _update(plan: Any, state: Array, own: Array, work: Array, age: int) -> None:
    bins, numbers = plan.bins, own[plan.numbers :]
    numbers[SEEN] = min(numbers[SEEN] + state[GATHERED], plan.offset_memory)
    partitions.learn_offset(plan, own, 1 / numbers[SEEN])
    x_energy = energy(state, input_row(plan, age, ZERO), plan.inputs * 2 * bins) * plan.x_scale
    partitions.transform_frame(plan, own, plan.errors, work, work[E * bins :])
    partitions.transform_frame(plan, own, plan.estimates, work, work[Y * bins :])
    if x_energy + energy(work, Y * bins, 2 * bins) <= plan.tiny:
        return
    kept = _judge(plan, numbers, work, x_energy * state[GATHERED] + plan.tiny)
    _expect(plan, state, own, work, age)
    coherence, lag = _weigh(plan, own, work, kept)
    _follow_clock(plan, numbers, work, lag)
    _correct(plan, state, own, work, age, kept, min(plan.q + plan.co * max(coherence - plan.c0, 0.0), 1.0))


def adapt(setup: Array, learned: Array, work: Array, block: Block) -> None:
    plan, state, scratch, i = setup[0], reals(learned), reals(work), ZERO
    partitions.resume(plan, state, scratch, block)
    while i < len(block.mu):
        i, due = partitions.advance(plan, learned, work, block, i)
        if due:
            for output in range(plan.outputs):
                _update(plan, state, state[own_start(plan, output) :], scratch, block.age + i)
            partitions.conclude(plan, state, scratch, block.age + i)
