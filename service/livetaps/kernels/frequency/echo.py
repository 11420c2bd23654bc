"""A Kalman filter for each bin of each partition, whose weight W has the variance V.

    D = Σ V |X|² + noise        W ← W + V conj(X) E / D        V ← V (1 − r V |X|² / D) + wander

where r is the share of the window that was measured. The noise is the recent |E|², so a near talker slows
learning in just the bins that the voice is in. That alone would take a changed path for a talker too. X and
the estimate Y tell them apart, since a talker has nothing to do with either:

- The trust is the multiple of Y that d holds. While it is low, y is muted and V is held high.
- The coherence of E with Y sets how fast V grows towards |W|².
- If E keeps pulling a partition's weights the same way, they are wrong, and its V multiplies.
- A phase of E against Y that rises with frequency is a delay. A locked loop follows it, and so the clocks.

Rates are for a frame. Those that `plan.pace` multiplies are for 16 ms, or a frame if that is longer.
"""

import math
from typing import Any

from livetaps.kernels.block import Block
from livetaps.kernels.frequency import partitions
from livetaps.kernels.frequency.partitions import GATHERED, MUTED, input_row, own_start, reals
from livetaps.kernels.frequency.spectra import (
    against,
    get,
    larger,
    plus,
    plus_against,
    put,
    scaled,
    smaller,
    squared,
    times,
)
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.simd import call_llvm, intrinsic, lanes, lanewise, load, store, total, zeros
from livetaps.kernels.state import ZERO, energy, fill
from livetaps.kernels.tables import table

# Each output's `numbers`. The drift is in samples a frame; the evidence is how sharply Y shows a delay.
TRUST, X_LEVEL, D_LEVEL, DRIFT, EVIDENCE, SEEN = range(MUTED + 1, MUTED + 7)
E, Y, D, TURN, WORK = 1, 3, 5, 6, 8  # places in the scratch, in units of M

TRUST_STEP, TRUST_CAUTION = 0.45, 0.25  # the second is the weight of d's power against Y's in slowing it
SILENT, WORTHLESS, TRUSTED = 0.04, 0.25, 0.3  # below the last, y fades out and V is held up
PROVEN, UNPROVEN = 0.1, 0.25  # e's power over d's in a frame. Below the last, y fades in whatever the trust
LEVEL_KEPT, NOISE_KEPT, COHERENCE_KEPT, EVIDENCE_KEPT = 0.96, 0.7, 0.975, 0.95
ONSET = 6.0  # a fall in d's power over x's, in one frame, which shows that x was only noise before
DOUBT, CEILING = 2.4, 0.75  # V with no trust, over all partitions, and V at most: of d's power over x's
FAVOUR = 1.5  # more doubt, shared out by the partitions' sizes, so that a late echo is soon found
CAUTION, SUDDEN = 2.0, 0.1  # of the noise in D, and of this frame's |E|², for a talker's first syllable
LEAKAGE = 0.16  # of D's mean in each bin, since E leaks from the strong bins into the weak
BOOST = 1.6  # windowing E and constraining W each lose part of a step
WANDER, CHASE, CHANCE = 5e-5, 0.35, 0.03  # V's growth: at rest, and for coherence above what chance gives
RELAX = 0.015  # V's fall where it is above what it grows towards, as in a partition that holds no echo
ACROSS_TIME, ACROSS_BINS = 0.1, 0.5  # shares of the neighbours' |W|² that V grows towards
PULL_KEPT, STEADY, SURGE = 0.9, 1.3, 0.3  # pulls above STEADY times chance make V grow, by SURGE at most
COMMON = 0.7  # of the partitions' mean excess is discounted, since a held note pulls them all alike
FAINT = 0.03  # of x's mean power: bins below this count for less in the pulls
LOCK, NUDGE, MOST_DRIFT = 0.004, 0.2, 1e-3  # the loop's integral and proportional gains, and its range
SCANT = 4.0  # evidence below this moves the loop only in part
OFFSET_FRAMES = 64
SLIGHT = 1e-12  # beside ratios of powers, so that none decays into the denormals


@intrinsic
def _root(_: Any, vector: Any) -> Any:
    return lanewise(lambda builder, values: call_llvm(builder, "sqrt", values), vector)


@inlined
def _possible(plan: Any, numbers: Array) -> float:
    """‖w‖² if all of d were echo."""
    ratio: float = min(numbers[D_LEVEL] / (numbers[X_LEVEL] + plan.tiny), 1 / plan.tiny)
    return ratio


@inlined
def _judge(plan: Any, numbers: Array, work: Array, x_energy: float) -> float:
    """Update the trust and the levels. Gives what the weights are to be multiplied by."""
    bins, trust, before = plan.bins, numbers[TRUST], _possible(plan, numbers)
    d_sums = e_sums = y_sums = surplus = zeros(work, 1)
    for k in range(0, bins, lanes(work)):
        e, y = get(work, E * bins + k, bins), get(work, Y * bins + k, bins)
        d_sums += squared(plus(e, y))
        e_sums += squared(e)
        y_sums += squared(y)
    d_energy, y_energy = total(d_sums) / bins, total(y_sums) / bins
    floor = TRUST_CAUTION * d_energy + y_energy + plan.tiny
    for k in range(0, bins, lanes(work)):
        y = get(work, Y * bins + k, bins)
        d = plus(get(work, E * bins + k, bins), y)
        surplus += (against(d, y)[0] - trust * squared(y)) / (TRUST_CAUTION * squared(d) + squared(y) + floor)
    numbers[TRUST] = trust = trust + TRUST_STEP * math.sqrt(plan.pace) * total(surplus) / bins
    left = (total(e_sums) / bins + plan.tiny) / (d_energy + plan.tiny)
    muted = min((TRUSTED - trust) / (TRUSTED - SILENT), (left - PROVEN) / (UNPROVEN - PROVEN))
    numbers[MUTED] = min(max(muted, 0.0), 1.0)
    numbers[X_LEVEL] = LEVEL_KEPT * numbers[X_LEVEL] + x_energy + plan.tiny
    numbers[D_LEVEL] = LEVEL_KEPT * numbers[D_LEVEL] + d_energy + plan.tiny
    if trust < WORTHLESS and before > ONSET * _possible(plan, numbers):
        return 0.0
    return math.sqrt(d_energy / y_energy) if trust < WORTHLESS and y_energy > 2 * d_energy else 1.0


@inlined
def _expect(plan: Any, state: Array, own: Array, work: Array, age: int) -> None:
    """Bound the variances by the echo that there could be, and leave Σ V |X|² in D."""
    bins, numbers, sums = plan.bins, own[plan.numbers :], work[D * plan.bins :]
    possible, early, whole = _possible(plan, numbers), plan.early, plan.tiny
    doubt = DOUBT * max(1 - numbers[TRUST] / TRUSTED, 0.0) * possible
    fill(sums, ZERO, bins, plan.tiny)
    for row in range(plan.rows):
        whole += own[plan.sizes + row]
    for row in range(plan.rows):
        x, variances = input_row(plan, age, row), own[plan.variances + row * bins :]
        least = doubt * (early + plan.late + FAVOUR * own[plan.sizes + row] / whole)
        most = CEILING * possible + own[plan.sizes + row]  # a path can be strong where x is weak
        for k in range(0, bins, lanes(work)):
            variance = smaller(larger(load(variances, k, 1), least), most)
            store(variances, k, variance)
            store(sums, k, load(sums, k, 1) + variance * squared(get(state, x + k, bins)))
        if (row + 1) % plan.inputs == 0:
            early *= plan.decay


@inlined
def _add_noise(plan: Any, own: Array, work: Array, kept: float) -> None:
    """Make E and Y those of the weights that are kept, and turn D into the reciprocal of the whole."""
    bins, divisors, sums = plan.bins, work[D * plan.bins :], zeros(work, 1)
    for k in range(0, bins, lanes(work)):
        y = get(work, Y * bins + k, bins)
        e = plus(get(work, E * bins + k, bins), scaled(y, 1 - kept))
        put(work, E * bins + k, bins, e)
        put(work, Y * bins + k, bins, scaled(y, kept))
        noise = NOISE_KEPT * load(own, plan.noise + k, 1) + (1 - NOISE_KEPT) * squared(e) + plan.tiny
        store(own, plan.noise + k, noise)
        store(divisors, k, load(divisors, k, 1) + CAUTION * noise + SUDDEN * squared(e))
        sums += load(divisors, k, 1)
    floor = LEAKAGE * total(sums) / bins
    for k in range(0, bins, lanes(work)):
        store(divisors, k, 1.0 / (load(divisors, k, 1) + floor))


@inlined
def _compare(plan: Any, own: Array, work: Array) -> tuple[float, float]:
    """The coherence of E with Y, and the samples by which Y comes late."""
    bins, omegas, numbers = plan.bins, table(plan.tables, work.dtype), own[plan.numbers :]
    coherence = lag = evidence = zeros(work, 1)
    for k in range(0, bins, lanes(work)):
        e, y = get(work, E * bins + k, bins), get(work, Y * bins + k, bins)
        weight, omega = load(work, D * bins + k, 1), load(omegas, k, 1)
        cross, powers = scaled(against(e, y), weight), scaled((squared(e), squared(y)), weight)
        lag += omega * cross[1]
        evidence += omega * omega * powers[1]
        cross = _remembered(own, plan.cross + k, bins, COHERENCE_KEPT, cross)
        powers = _remembered(own, plan.powers + k, bins, COHERENCE_KEPT, powers)
        coherence += squared(cross) / (powers[0] * powers[1] + SLIGHT)
    numbers[EVIDENCE] += (1 - EVIDENCE_KEPT) * (total(evidence) - numbers[EVIDENCE])
    return total(coherence) / bins, total(lag) / (max(total(evidence), numbers[EVIDENCE]) + SCANT)


@inlined
def _remembered(own: Array, place: int, bins: int, kept: float, pair: tuple[Any, Any]) -> tuple[Any, Any]:
    sums = plus(scaled(get(own, place, bins), kept), (pair[0] + SLIGHT, pair[1] + SLIGHT))
    put(own, place, bins, sums)
    return sums


@inlined
def _follow_clock(plan: Any, numbers: Array, work: Array, lag: float, kept: float) -> None:
    """Leave in TURN the factors that move the weights that are kept on by one frame's drift."""
    bins, omegas, most = plan.bins, table(plan.tables, work.dtype), MOST_DRIFT * plan.frame
    lag = plan.pace * (1 - numbers[MUTED]) * min(max(lag, -1.0), 1.0)
    numbers[DRIFT] = min(max(numbers[DRIFT] + LOCK * plan.pace * lag, -most), most)
    shift = numbers[DRIFT] + NUDGE * lag
    for k in range(0, bins, lanes(work)):
        a = load(omegas, k, 1) * (shift / 2)  # exp(2ia) ≈ (1 + ia) / (1 − ia), whose size is exactly 1
        put(work, TURN * bins + k, bins, scaled((1.0 - a * a, a + a), kept / (1.0 + a * a)))


@inlined
def _correct(plan: Any, state: Array, own: Array, work: Array, age: int, wander: float) -> None:
    bins, share, relax = plan.bins, state[GATHERED] / plan.window, RELAX * plan.pace
    errors, turns, weights = work[E * bins :], work[TURN * bins :], work[D * bins :]
    spread = own[plan.spread :]  # Σ |W|² in each bin. The last frame's goes to the start of `work`
    for k in range(0, bins, lanes(work)):
        put(errors, k, bins, scaled(get(errors, k, bins), BOOST))
        store(work, k, load(spread, k, 1) * (ACROSS_TIME / plan.rows))
    fill(spread, ZERO, bins, 0.0)
    for row in range(plan.rows):
        size, sizes, xs = ACROSS_BINS * own[plan.sizes + row], zeros(work, 1), input_row(plan, age, row)
        spectrum, variances = own[plan.spectra + row * 2 * bins :], own[plan.variances + row * bins :]
        for k in range(0, bins, lanes(work)):
            x, variance = get(state, xs + k, bins), load(variances, k, 1)
            gain = scaled(x, variance * load(weights, k, 1))
            w = plus_against(times(get(spectrum, k, bins), get(turns, k, bins)), get(errors, k, bins), gain)
            put(spectrum, k, bins, w)
            variance -= variance * (share * against(gain, x)[0])
            power = squared(w)
            gap = power + load(work, k, 1) + size - variance
            store(variances, k, variance + wander * larger(gap, 0.0) + relax * smaller(gap, 0.0))
            store(spread, k, load(spread, k, 1) + power)
            sizes += power
        own[plan.sizes + row] = total(sizes) / bins


@inlined
def _whiten(plan: Any, state: Array, work: Array, age: int) -> None:
    """Divide E by √(D Σ |X|²) in the even bins, which are the first half."""
    bins, half, errors, sums = plan.bins, plan.bins // 2, work[E * plan.bins :], zeros(work, 1)
    fill(work, ZERO, half, plan.tiny)
    for row in range(plan.rows):
        x = state[input_row(plan, age, row) :]
        for k in range(0, half, lanes(work)):
            power = squared(get(x, k, bins))
            store(work, k, load(work, k, 1) + power)
            sums += power
    floor = FAINT * total(sums) / half
    for k in range(0, half, lanes(work)):
        factor = _root(load(work, D * bins + k, 1)) / _root(load(work, k, 1) + floor)
        put(errors, k, bins, scaled(get(errors, k, bins), factor))


@inlined
def _heed_pulls(plan: Any, state: Array, own: Array, work: Array, age: int) -> None:
    """Raise V in the partitions whose recent pulls, E conj(X), add up to more than chance gives.

    E fills half a window, so the odd bins would add little.
    """
    bins, half, kept, mean = plan.bins, plan.bins // 2, PULL_KEPT**plan.pace, 0.0
    for row in range(plan.rows):
        x, pulls = state[input_row(plan, age, row) :], own[plan.pulls + row * bins :]
        together = apart = zeros(work, 1)
        for k in range(0, half, lanes(work)):
            pull = against(get(work, E * bins + k, bins), get(x, k, bins))
            apart += squared(pull)
            together += squared(_remembered(pulls, k, half, kept, pull))
        own[plan.chances + row] = chance = kept * kept * own[plan.chances + row] + total(apart) + SLIGHT
        own[plan.steadiness + row] = total(together) / chance
        mean += own[plan.steadiness + row] / plan.rows
    usual = STEADY + COMMON * max(mean - 1, 0.0)
    for row in range(plan.rows):
        excess, variances = min(own[plan.steadiness + row] - usual, 1.0), own[plan.variances + row * bins :]
        for k in range(0, bins if excess > 0 else 0, lanes(work)):
            store(variances, k, load(variances, k, 1) * (1 + SURGE * plan.pace * excess))


@kernel
def _update(plan: Any, state: Array, own: Array, work: Array, age: int) -> None:
    bins, numbers = plan.bins, own[plan.numbers :]
    numbers[SEEN] = min(numbers[SEEN] + state[GATHERED], OFFSET_FRAMES * plan.frame)
    partitions.learn_offset(plan, own, 1 / numbers[SEEN])
    partitions.transform_frame(plan, own, plan.errors, work[E * bins :])
    partitions.transform_frame(plan, own, plan.estimates, work[Y * bins :])
    values = plan.inputs * bins
    x_power = energy(state, input_row(plan, age, ZERO), 2 * values) / (values * plan.window)
    if x_power + energy(work, Y * bins, 2 * bins) > plan.tiny:
        kept = _judge(plan, numbers, work, x_power * state[GATHERED])
        _expect(plan, state, own, work, age)
        _add_noise(plan, own, work, kept)
        coherence, lag = _compare(plan, own, work)
        _follow_clock(plan, numbers, work, lag, kept)
        _correct(plan, state, own, work, age, plan.pace * (WANDER + CHASE * max(coherence - CHANCE, 0.0)))
        _whiten(plan, state, work, age)
        _heed_pulls(plan, state, own, work, age)


def adapt(setup: Array, learned: Array, work: Array, block: Block) -> None:
    plan, state, scratch, i = setup[0], reals(learned), reals(work), ZERO
    partitions.resume(plan, state, block)
    while i < len(block.mu):
        i, due = partitions.advance(plan, learned, work, block, i)
        if due:
            for output in range(plan.outputs):
                _update(plan, state, state[own_start(plan, output) :], scratch, block.age + i)
            partitions.conclude(plan, state, block.age + i)
