"""The ways in which `swept` can step its weights: by plain descent, or by an optimiser."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from livetaps.kernels.jit import Array, inlined
from livetaps.kernels.optimisers import (
    FLUSH_EVERY,
    Update,
    add_to_moments,
    descend,
    flush,
    next_update,
    step_by_moments,
)
from livetaps.kernels.simd import fma, load, store, zeros

_BAND = 16  # rows whose moments stay in the nearest cache until their step


class Tile(NamedTuple):
    """Some units of the first layer."""

    a: Any  # their sums so far
    delta: Any
    learned: Array
    at: int  # their first row
    stride: int
    z: Array
    width: int
    old: int  # where z has the regressor that δ is of,
    new: int  # and the next
    narrow: bool  # a constant: whether there are registers for a second a


def _summing(step: Callable[..., Any]) -> Callable[..., Any]:
    @inlined
    def rows(update: Any, tile: Tile) -> Any:
        """Update it along z[old:], and give a plus its product with z[new:]."""
        a, delta, w, at, stride, z, width, old, new, narrow = tile
        other = zeros(w, a)
        for m in range(width):
            row = step(update, w, at + m * stride, z[np.uintp(old + m)], delta)
            a = fma(z[np.uintp(new + m)], row, a)
            if narrow:  # two sums take turns, so that each row need not wait for the last
                a, other = other, a
        return a + other if narrow else a

    return rows


class Way(NamedTuple):
    """A way to learn."""

    update_for: Callable[..., Any]  # what all weights share in an update
    step: Callable[..., Any]  # applies that to a vector of weights, along factor · vector, and gives them
    rows: Callable[..., Any]  # `_summing(step)`, with the usual updates as constants that simplify its loop


@inlined
def _kept_share(net: Any, learned: Array, mu: float, age: int) -> float:
    keep: float = 1 - mu * net.leak
    return keep


@inlined
def _plain_step(keep: float, learned: Array, at: int, factor: float, vector: Any) -> Any:
    weights = fma(factor, vector, keep * load(learned, at, vector))
    store(learned, at, weights)
    return weights


@inlined
def _plain_rows(keep: float, tile: Tile) -> Any:
    return _any_plain_rows(np.float64(1), tile) if keep == 1 else _any_plain_rows(keep, tile)


@inlined
def _optimiser_update(net: Any, learned: Array, mu: float, age: int) -> Update:
    if age % FLUSH_EVERY == 0:
        flush(learned, net.moments, net.corrections)
    return next_update(net, learned, mu, 1 - mu * net.leak) if mu else Update(0, 0, 0.0, 0.0, 0.0, 0.0, 1.0)


@inlined
def _optimiser_step(update: Update, learned: Array, at: int, factor: float, vector: Any) -> Any:
    return descend(update, learned, at, factor * vector, flushing=False)


@inlined
def _known_step(update: Update, learned: Array, at: int, factor: float, vector: Any) -> Any:
    """Of weights whose two moments have had the descent already."""
    m, v = load(learned, update.velocities + at, vector), load(learned, update.squares + at, vector)
    return step_by_moments(update, learned, at, m, v)


@inlined
def _optimiser_rows(update: Update, tile: Tile) -> Any:
    velocities, squares, momentum, decay, epsilon, mu, keep = update
    if keep != 1 or not velocities:
        return _any_optimiser_rows(update, tile)
    if not squares:
        return _any_optimiser_rows(Update(velocities, 0, momentum, decay, epsilon, mu, 1.0), tile)
    a, delta, learned, at, stride, z, width, old, new, narrow = tile
    update = Update(velocities, squares, momentum, decay, epsilon, mu, 1.0)
    for first in range(0, width, _BAND):
        rows, start = min(_BAND, width - first), at + first * stride
        for m in range(rows):  # in one loop with the steps, more would be waiting than a processor can hold
            add_to_moments(update, learned, start + m * stride, z[np.uintp(old + first + m)] * delta, False)
        band = Tile(a, delta, learned, start, stride, z, rows, old + first, new + first, narrow)
        a = _known_rows(update, band)
    return a


_any_plain_rows = _summing(_plain_step)
_any_optimiser_rows, _known_rows = _summing(_optimiser_step), _summing(_known_step)

PLAIN = Way(_kept_share, _plain_step, _plain_rows)
OPTIMISED = Way(_optimiser_update, _optimiser_step, _optimiser_rows)
