"""The nonlinear terms: a memory polynomial's powers, and a Volterra series' products."""

import math

import numpy as np

from livetaps.kernels.either import either
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.state import at, power

# What raises the order by one: x itself, or at baseband its envelope.
_factor = either(lambda x: x, lambda x: math.sqrt(power(x)))


@kernel
def write_powers(x: Array, samples: int, inputs: int, order: int, columns: Array) -> None:
    """For each sample, its inputs to the first power, then to the second, and so on."""
    for n in range(samples):
        for column in range(inputs):
            term = x[at(n * inputs + column)]
            factor = _factor(term)
            for k in range(order):
                columns[at((n * order + k) * inputs + column)] = term
                term *= factor


def products_of(width: int, order: int) -> Array:
    """Rows of (tap, start, count): the next terms are that tap times so many earlier terms from there.

    In dictionary order, the products that begin with tap i are it times a tail of the order below.
    """
    runs, end = [], width
    for below in range(1, order):
        counts = [math.comb(width - tap + below - 1, below) for tap in range(width)]
        runs += [(tap, end - count, count) for tap, count in enumerate(counts)]
        end += sum(counts)
    return np.array(runs, np.intp)


@inlined
def write_products(products: Array, row: Array, to: int) -> None:
    """After the taps, with which the row begins."""
    for run in range(0, len(products), 3):
        tap, start, count = row[at(products[run])], products[run + 1], products[run + 2]
        for j in range(count):
            row[at(to + j)] = tap * row[at(start + j)]
        to += count
