"""The nonlinear terms: a memory polynomial's powers, and a Volterra series' products."""

import math

import numpy as np

from livetaps.kernels.either import either
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.simd import lanes, load, store
from livetaps.kernels.state import at, power

# What raises the order by one: x itself, or at baseband its envelope.
_factor = either(lambda x: x, lambda x: math.sqrt(power(x)))


@kernel
def write_powers(x: Array, samples: int, inputs: int, order: int, columns: Array) -> None:
    """For each sample, its inputs to the first power, then to the second, and so on."""
    hop = order * inputs
    for column in range(inputs):
        for n in range(samples):
            columns[at(n * hop + column)] = x[at(n * inputs + column)]
        for place in range(column + inputs, hop, inputs):
            for n in range(samples):
                factor = _factor(columns[at(n * hop + column)])
                columns[at(n * hop + place)] = columns[at(n * hop + place - inputs)] * factor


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
def write_products(products: Array, terms: Array, rows: int, width: int, to: int) -> None:
    """After the taps, with which each row begins. They may spoil what follows them in the row.

    Each run goes through all the rows, since a vector is slow to read from several that were just written.
    """
    for run in range(0, len(products), 3):
        tap, start, count = products[run], products[run + 1], products[run + 2]
        whole = min(count + lanes(terms) - 1, width - to) & -lanes(terms)
        for row in range(0, rows * width, width):
            factor, j = terms[at(row + tap)], 0
            while j < whole:
                store(terms, row + to + j, factor * load(terms, row + start + j, 1))
                j += lanes(terms)
            while j < count:
                terms[at(row + to + j)] = factor * terms[at(row + start + j)]
                j += 1
        to += count
