"""The default `eps`: a share of the power that x has shown, so that a quiet x does not throw the weights.

The level rises when x is louder for three periods, or much louder for three short stretches: a spike reaches
at most two of either. It falls only on evidence that a quieter x is the signal now.
"""

from typing import Any

from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.state import at, energy, power

STRETCH = 32  # samples
SHARE = 0.03  # of the regressor's power at the level
QUIET = 1e-3  # x's power over its level, in a quiet passage
QUIET_SHARE = 0.3  # there, which keeps the weights' noise near what it is while x is loud
LOUDER = 10.0  # a ratio of powers that is no mere fluctuation
THROWN = 30.0  # e's power over d's, when the weights are to be discarded

# e's variance over d's, for weights that explain d, that do some good, and that do harm.
EXPLAINED, USEFUL, HARMFUL = 0.03, 0.5, 1.3


@inlined
def eps_now(plan: Any, now: Any) -> float:
    eps: float = (QUIET_SHARE if now.quiet else SHARE) * plan.taps * now.x_level
    return eps


@inlined
def _span(plan: Any) -> float:
    """Three stretches fill only a part of a long regressor."""
    span: float = max(STRETCH, plan.taps / 3)
    return span


@inlined
def first_heard(plan: Any, now: Any, stop: int, x_energy: float) -> int:
    """If the samples up to `stop` cannot change eps, only those from the last two stretches on matter."""
    recent = x_energy + now.stretch + now.stretch_1 + now.stretch_2
    steady = not now.quiet and recent < 3 * LOUDER * _span(plan) * now.x_level
    first: int = max(stop - (now.age + stop) % STRETCH - 2 * STRETCH, 0) if steady else 0
    return first


@inlined
def notable_energy(plan: Any, now: Any) -> float:
    """A stretch with no more than this cannot change eps."""
    notable: float = (QUIET * STRETCH if now.quiet else LOUDER * _span(plan)) * now.x_level
    return notable


@inlined
def end_stretch(plan: Any, now: Any) -> bool:
    """Gives whether eps has changed."""
    lasting, span = min(now.stretch, now.stretch_1, now.stretch_2), _span(plan)
    louder = lasting > LOUDER * span * now.x_level
    changed: bool = louder or (now.quiet and now.stretch > notable_energy(plan, now))
    now.stretch, now.stretch_1, now.stretch_2 = 0.0, now.stretch, now.stretch_1
    if changed:
        now.quiet, now.x_level = False, lasting / span if louder else now.x_level
    return changed


@kernel
def listen(plan: Any, now: Any, block: Block, start: int, x_energy: float) -> int:
    """Follow the block's samples from `start` until eps changes, and give the place of the next one."""
    stop: int = block.mu.size
    for j in range(start * block.outputs, block.d.size if now.x_before else 0):
        if power(block.d[at(j)]) > now.d_limit:  # with a lowered level, this sample could throw the weights
            stop = j // block.outputs
            if stop == start:
                now.x_level, now.x_before, now.x_useful = max(now.x_level, now.x_before), 0.0, 0.0
            break

    ahead = first_heard(plan, now, stop, x_energy)
    if ahead > start:
        start, now.stretch, now.stretch_1, now.stretch_2 = ahead, 0.0, 0.0, 0.0
    while start < stop:
        run = min(stop - start, STRETCH - (now.age + start) % STRETCH)
        now.stretch += energy(
            block.line, block.first + block.width + (start - 1) * block.hop, run * block.hop
        )
        start += run
        if (now.age + start) % STRETCH == 0 and end_stretch(plan, now):
            break
    return start


@kernel
def review(plan: Any, now: Any, measured: int) -> None:
    """After a period with that many measurements has been closed."""
    now.x_level = max(now.x_level, now.x_lasting)
    quiet = now.x_highest < QUIET * now.x_level
    if 2 * measured >= plan.period:
        left = now.last_e_spread / now.last_d_spread  # NaN for a constant d, which is evidence of nothing
        lower = LOUDER * now.x_highest < now.x_level and now.x_lasting > 0
        as_before = LOUDER * now.x_lasting > now.x_useful > 0  # so the loud passage was a fault
        if lower and (left < EXPLAINED or (quiet and (left > HARMFUL or as_before))):
            now.x_before, now.x_level, quiet = max(now.x_before, now.x_level), now.x_highest, False
            now.d_limit = LOUDER**2 * max(now.d_power_1, now.d_power_2)
        if left < USEFUL and not quiet:
            now.x_useful = now.x_highest
        now.given = False
    now.quiet, now.x_known, now.excused = quiet, now.x_level, 0.0


@inlined
def harmless_energy(now: Any) -> float:
    """What e can yet gain in this period, while d gains nothing, before the weights count as thrown."""
    room: float = THROWN * (now.d_energy + now.last_d_energy) + now.excused - now.e_energy
    return room


@inlined
def learned_in_silence(plan: Any, now: Any, line: Array, first: int) -> bool:
    """Whether the weights were doing no good, and x has never been as loud as in this regressor."""
    if now.given or now.last_e_spread < USEFUL * now.last_d_spread:
        return False
    loud: bool = energy(line, first, plan.taps * plan.inputs) > LOUDER * plan.taps * now.x_known
    return loud
