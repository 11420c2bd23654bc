"""The bottom of the bowl. R is kept as a covariance and a mean: their sum could round the former away."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import get_lapack_funcs, qr, solve_triangular

from livetaps.errors import TooLarge
from livetaps.samples import Array

MOST_TERMS = 1 << 13
EPS = float(np.finfo(float).eps)


def limit_terms(count: int) -> None:
    if count > MOST_TERMS:
        raise TooLarge(f"this analysis has {count:,} terms; the limit is {MOST_TERMS:,}")


@dataclass(frozen=True)
class Statistics:
    """Of u without its constant, and of d. `cross` has a column for each output."""

    covariance: Array
    cross: Array
    d_variance: Array
    mean: Array
    d_mean: Array
    levels: Array  # for each term, the variance to which its rounding errors are proportional
    bias: bool

    @property
    def rounding(self) -> float:
        """The share of a term's level below which what it adds to the others is not real."""
        return (len(self.mean) + 64) * EPS

    @property
    def units(self) -> Array:
        """A size for each term, so that the rank does not depend on the signals' scales."""
        units = np.maximum(np.sqrt(self.levels), abs(self.mean) * EPS**0.5)
        return np.where(units > 0, units, 1)

    def balanced(self) -> tuple[Array, Array, Array]:
        """The covariance, the cross-covariance and the mean, in those units."""
        units = self.units
        covariance = self.covariance / units[:, None]
        covariance /= units
        return covariance, self.cross / units[:, None], self.mean / units


class Solution(NamedTuple):
    weights: Array  # a column for each output, with the offset last
    errors: Array  # the mean square of each output's error
    rank: int  # of R


def _least_norm(rows: Array, targets: Array) -> Array:
    """The shortest solution of independent equations."""
    weights = np.zeros((rows.shape[1], targets.shape[1]), targets.dtype)
    if len(rows):
        order = np.argsort(-abs(rows).max(0))  # Householder's method is accurate with the large ones first
        basis, triangle = qr(rows[:, order].conj().T, mode="economic", check_finite=False)
        weights[order] = basis @ solve_triangular(triangle, targets, trans="C", check_finite=False)
    return weights


def _forward(lower: Array, mean: Array, cross: Array) -> tuple[Array, Array]:
    """h and z of Fᴴh = conj(mean) and Fᴴz = cross. F is given transposed, which LAPACK takes with no copy."""
    both = solve_triangular(lower, np.column_stack([mean, cross.conj()]), lower=True, check_finite=False)
    return both[:, 0].conj(), both[:, 1:].conj()


def solve(statistics: Statistics) -> Solution:
    """With FᴴF the covariance and Fᴴz the cross-covariance, the cost is

    J(w) = d's variance − ‖z‖² + ‖Fw − z‖² + |d's mean − meanᵀw − offset|².
    """
    covariance, cross, mean = statistics.balanced()
    size, bias, rounding = len(mean), statistics.bias, statistics.rounding
    excited = covariance.diagonal().real.max() > rounding  # LAPACK takes any first pivot above zero
    cholesky = get_lapack_funcs("pstrf", (covariance,))
    lower, order, rank, _ = cholesky(covariance.T, tol=rounding, lower=True, overwrite_a=True)
    order, rank = order - 1, rank if excited else 0
    factor, mean, units = lower.T[:rank], mean[order], statistics.units[order]

    h, z = _forward(lower[:rank, :rank], mean[:rank], cross[order[:rank]])
    errors = statistics.d_variance - (abs(z) ** 2).sum(0)
    stiffness = 1 + np.vdot(h, h).real
    beyond = mean[rank:] - h.conj() @ factor[:, rank:]  # the mean's part in directions that do not vary
    meets_mean = bias or bool((abs(beyond) ** 2 > rounding * stiffness).any())
    gap = statistics.d_mean - h.conj() @ z
    if not meets_mean:  # the weights must strike a balance between the mean and the rest
        z = z + np.outer(h, gap / stiffness)
        errors = errors + abs(gap) ** 2 / stiffness

    if rank == size:
        weights = solve_triangular(lower, z, trans="T", lower=True, check_finite=False) / units[:, None]
        weights = np.vstack([weights, gap]) if bias else weights
    else:
        rows = np.pad(np.triu(factor) * units, ((0, 0), (0, bias)))
        if meets_mean:
            mean_row = np.r_[np.zeros(rank), beyond * units[rank:], [1] * bias]
            rows, z = np.vstack([rows, mean_row]), np.vstack([z, gap])
        weights = _least_norm(rows, z)
    weights[order] = weights[:size].copy()
    return Solution(weights, errors.clip(0), rank + meets_mean)


def nested_errors(statistics: Statistics, order: Array) -> Array:
    """The least mean square error with none of the terms, with the first in `order`, the first two, ..."""
    covariance, cross, mean = statistics.balanced()
    cholesky = get_lapack_funcs("potrf", (covariance,))
    ridge, failed = statistics.rounding, True
    while failed:  # the order forbids pivoting, so a ridge lets dependent terms pass
        ordered = covariance[np.ix_(order, order)]
        ordered[np.diag_indices(len(order))] += ridge
        lower, failed = cholesky(ordered.T, lower=True, overwrite_a=True, clean=False)
        ridge *= 16
    h, z = _forward(lower, mean[order], cross[order])
    h, z = (np.pad(each, ((1, 0), (0, 0))) for each in (h[:, None], z))
    errors = statistics.d_variance - np.cumsum(abs(z) ** 2, 0)
    if not statistics.bias:
        errors += abs(statistics.d_mean - np.cumsum(h.conj() * z, 0)) ** 2 / (1 + np.cumsum(abs(h) ** 2, 0))
    return np.asarray(errors.clip(0).mean(1))
