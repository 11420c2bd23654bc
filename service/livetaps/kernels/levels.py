"""How loud x, d and e are and have been.

Sums gather over a period. Periods end at fixed counts of samples, so nothing here depends on how the samples
were cut into calls. They start short and double, so that a new filter soon knows its signals.
"""

from typing import Any

from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined, kernel, rare, summing
from livetaps.kernels.pairs import powers
from livetaps.kernels.simd import lane, lanes, load, zeros
from livetaps.kernels.state import D_CENTRE, D_SUM, E_SUM, ZERO, at, power

FIRST_PERIOD = 16
FADING = 0.9  # of d's level, in a period
_WORTH_IT = 32  # rows, more than any register has lanes


@summing
def fill_errors(block: Block, e: Array) -> float:
    """e = d − y, and its energy."""
    total = 0.0
    for j in range(block.d.size):
        e[at(j)] = error = block.d[at(j)] - block.y[at(j)]
        total += power(error)
    return total


@inlined
def add_column(now: Any, sums: Array, outputs: int, column: int, measured: int, totals: Any) -> None:
    """`totals` are the sum and the energy of d about its centre, and those of e."""
    d_sum, d_spread, e_sum, e_energy = totals
    centre = sums[at(D_CENTRE * outputs + column)]
    sums[at(D_SUM * outputs + column)] += d_sum
    sums[at(E_SUM * outputs + column)] += e_sum
    now.d_spread += d_spread
    now.d_energy += d_spread + 2 * (d_sum * centre.conjugate()).real + measured * power(centre)
    now.e_energy += e_energy


@rare
def _add_abreast(now: Any, sums: Array, d: Array, e: Array, outputs: int, rows: int) -> int:
    """A register of columns at a time, for the rows with as many values after them. Gives their number."""
    rows -= (lanes(d) + outputs - 2) // outputs
    for first in range(0, outputs, lanes(d)):
        start = load(d, first, 1)  # the sums are about this, until they are moved to the centre
        d_sum = d_spread = e_sum = e_energy = zeros(d, 1)
        for j in range(first, rows * outputs, outputs):
            apart, error = load(d, j, 1) - start, load(e, j, 1)
            d_sum, d_spread = d_sum + apart, d_spread + powers(apart)
            e_sum, e_energy = e_sum + error, e_energy + powers(error)
        for k in range(min(lanes(d), outputs - first)):
            shift, own = lane(start, k) - sums[at(D_CENTRE * outputs + first + k)], lane(d_sum, k)
            spread = lane(d_spread, k).real + 2 * (own * shift.conjugate()).real + rows * power(shift)
            totals = own + rows * shift, spread, lane(e_sum, k), lane(e_energy, k).real
            add_column(now, sums, outputs, first + k, ZERO, totals)
    return int(rows)


@summing
def add_to_sums(now: Any, sums: Array, d: Array, e: Array, outputs: int, rows: int, measured: int) -> None:
    """The rows without a measurement hold d's centre and no error, so that they add nothing."""
    done = _add_abreast(now, sums, d, e, outputs, rows) if outputs > 1 and rows >= _WORTH_IT else 0
    for column in range(outputs):
        centre = sums[at(D_CENTRE * outputs + column)]
        d_sum = e_sum = centre - centre
        d_spread = e_energy = 0.0
        for i in range(done, rows):
            j = at(i if outputs == 1 else column + i * outputs)  # the first form is vectorised
            d_sum += d[j] - centre
            d_spread += power(d[j] - centre)
            e_sum += e[j]
            e_energy += power(e[j])
        add_column(now, sums, outputs, column, measured, (d_sum, d_spread, e_sum, e_energy))
    now.measured += measured


@rare
def count_correct(now: Any, block: Block, live: Array) -> None:
    """Of classes that tie, the first is the one chosen."""
    correct, y, d, outputs = 0, block.y, block.d, block.outputs
    for i in range(block.mu.size):
        best, aim = y[at(i * outputs)].real, d[at(i * outputs)].real
        for j in range(i * outputs + 1, (i + 1) * outputs):
            value = y[at(j)].real
            aim += (value > best) * (d[at(j)].real - aim)  # a branch would be a guess
            best = value if value > best else best
        correct += live[at(i)] & (aim == 1)
    now.correct += correct


@kernel
def close_period(plan: Any, now: Any, sums: Array) -> None:
    # A level must last for three periods, so that a spike does not count even if it straddles two.
    x_power = now.x_energy / (now.period_end - now.period_start)
    now.x_lasting = min(x_power, now.x_power_1, now.x_power_2)
    now.x_highest = max(x_power, now.x_power_1, now.x_power_2)
    now.x_power_1, now.x_power_2 = x_power, now.x_power_1
    if now.measured:
        d_power = now.d_energy / now.measured
        now.d_level = max(FADING * now.d_level, min(d_power, now.d_power_1, now.d_power_2))
        now.d_power_1, now.d_power_2 = d_power, now.d_power_1

        now.last_d_energy, now.last_d_spread = now.d_energy, now.d_spread
        now.last_e_energy = now.last_e_spread = now.e_energy
        now.last_measured, now.last_correct = now.measured, now.correct
        for column in range(plan.outputs):
            d_sum, e_sum = at(D_SUM * plan.outputs + column), at(E_SUM * plan.outputs + column)
            now.last_d_spread -= power(sums[d_sum]) / now.measured
            now.last_e_spread -= power(sums[e_sum]) / now.measured
            sums[d_sum] = sums[e_sum] = 0

    now.x_energy = now.d_energy = now.d_spread = now.e_energy = 0.0
    now.measured = now.correct = now.period_skipped = 0
    now.period_start = now.age
    now.period_end = now.age + min(now.age, plan.period)
