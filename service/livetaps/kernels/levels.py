"""How loud x, d and e are and have been, and the default `eps` that follows from it.

Sums gather over a period. Periods end at fixed counts of samples, so nothing here depends on how the samples
were cut into calls. They start short and double, so that a new filter soon knows its signals.
"""

from typing import Any

from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined, kernel, summing
from livetaps.kernels.state import D_CENTRE, D_SUM, E_SUM, at, energy, power

FIRST_PERIOD = 16
EPS_SHARE = 0.03  # of the power that the regressor has shown
EXPLAINED = 0.01  # with e's variance below this share of d's, a quiet x is signal, and the level follows it
THROWN = 30.0  # e's power over d's, when weights are worth less than none
LOUDER = 10.0  # the regressor's power over its level, when x is loud for the first time


@inlined
def regulariser(plan: Any, now: Any) -> float:
    eps: float = EPS_SHARE * plan.taps * now.x_level if plan.follows else plan.eps
    return eps


@summing
def fill_errors(block: Block, e: Array) -> float:
    """e = d − y, and its energy."""
    total = 0.0
    for j in range(block.d.size):
        e[at(j)] = error = block.d[at(j)] - block.y[at(j)]
        total += power(error)
    return total


@summing
def add_to_sums(now: Any, sums: Array, d: Array, e: Array, outputs: int, rows: int, measured: int) -> None:
    """Of the rows, those without a measurement hold values that add nothing."""
    for column in range(outputs):
        centre = sums[at(D_CENTRE * outputs + column)]
        d_sum = e_sum = centre - centre
        d_spread = e_energy = 0.0
        for i in range(rows):
            j = at(column + i * outputs)
            d_sum += d[j] - centre
            d_spread += power(d[j] - centre)
            e_sum += e[j]
            e_energy += power(e[j])
        sums[at(D_SUM * outputs + column)] += d_sum
        sums[at(E_SUM * outputs + column)] += e_sum
        now.d_spread += d_spread
        now.d_energy += d_spread + 2 * (d_sum * centre.conjugate()).real + measured * power(centre)
        now.e_energy += e_energy
    now.measured += measured


@inlined
def harmless_energy(now: Any) -> float:
    """The energy that e can yet gain in this period, while d gains none, before the weights count as thrown."""
    room: float = THROWN * (now.d_energy + now.last_d_energy) + now.excused - now.e_energy
    return room


@inlined
def learned_in_silence(plan: Any, now: Any, line: Array, first: int) -> bool:
    """Whether the weights were doing no good, and x has never been as loud as in this regressor."""
    if now.given or now.last_e_spread < 0.5 * now.last_d_spread:
        return False
    loud: bool = energy(line, first, plan.taps * plan.inputs) > LOUDER * plan.taps * now.x_level
    return loud


@kernel
def close_period(plan: Any, now: Any, sums: Array) -> None:
    # A level must last for three periods, so that a spike does not count even if it straddles two.
    x_power = now.x_energy / (now.period_end - now.period_start)
    now.x_lasting = min(x_power, now.x_power_1, now.x_power_2)
    now.x_power_1, now.x_power_2 = x_power, now.x_power_1
    now.x_level = max(now.x_level, now.x_lasting)
    if now.measured:
        d_power = now.d_energy / now.measured
        now.d_level = max(0.9 * now.d_level, min(d_power, now.d_power_1, now.d_power_2))
        now.d_power_1, now.d_power_2 = d_power, now.d_power_1

        now.last_d_energy, now.last_d_spread = now.d_energy, now.d_spread
        now.last_e_energy = now.last_e_spread = now.e_energy
        now.last_measured = now.measured
        for column in range(plan.outputs):
            d_sum, e_sum = at(D_SUM * plan.outputs + column), at(E_SUM * plan.outputs + column)
            now.last_d_spread -= power(sums[d_sum]) / now.measured
            now.last_e_spread -= power(sums[e_sum]) / now.measured
            sums[at(D_CENTRE * plan.outputs + column)] += sums[d_sum] / now.measured
            sums[d_sum] = sums[e_sum] = 0
        now.given &= now.measured < plan.period // 2
        if now.measured >= plan.period // 2 and now.e_energy < EXPLAINED * now.last_d_spread:
            now.x_level = min(now.x_level, max(x_power, 0.1 * now.x_level))

    now.x_energy = now.d_energy = now.d_spread = now.e_energy = now.excused = 0.0
    now.measured = now.period_skipped = 0
    now.period_start = now.age
    now.period_end = now.age + min(now.age, plan.period)
