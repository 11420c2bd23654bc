"""An analysis from given statistics, once they are known to be those of some signals."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import get_lapack_funcs

from livetaps.analysis.bowl import Analysis
from livetaps.analysis.wiener import EPS, Statistics, limit_terms, solve
from livetaps.errors import Refused
from livetaps.samples import Array, numbers
from livetaps.spec.kinds import Number

_SLACK = 1e-6  # of rounding in what is given: single precision passes


def _finite(name: str, values: Any) -> Array:
    array = numbers(name, values, np.dtype(complex))
    if not np.isfinite(array).all():
        raise Refused(f"{name} must hold finite numbers, but it holds NaN or infinity")
    return array if np.iscomplexobj(values) else array.real


def _check_correlation(balanced: Array) -> None:
    if abs(balanced - balanced.conj().T).max() > _SLACK:
        raise Refused("R must be symmetric (Hermitian if complex), as every correlation matrix is")
    _, failed = get_lapack_funcs("potrf", (balanced,))(balanced + _SLACK * np.eye(len(balanced)))
    if failed:
        raise Refused("R has a negative eigenvalue, which no correlation matrix has")


def from_statistics(R: Any, r: Any, d_power: Any) -> Analysis:
    """Without `d_power`, u is taken to explain all of d."""
    R, r = np.atleast_2d(_finite("R", R)), np.atleast_1d(_finite("r", r))
    size, dtype = len(R), np.result_type(R, r)
    if R.shape != (size, size):
        raise Refused(f"R must be a square matrix, but it has shape {R.shape}")
    limit_terms(size)
    r = r[:, 0] if r.shape == (size, 1) else r
    if r.ndim > 2 or r.shape[-1] != size or not r.size:
        raise Refused(f"r has shape {r.shape}, but with this R it must be ({size},) or (outputs, {size})")

    cross, powers = r.reshape(-1, size).T.astype(dtype), abs(R.diagonal())
    zeros, levels = np.zeros(cross.shape[1]), np.maximum(powers, powers.max() * EPS)
    statistics = Statistics(R.astype(dtype), cross, zeros, np.zeros(size), zeros, levels, bias=False)
    _check_correlation(statistics.balanced()[0])
    statistics = replace(statistics, covariance=(R / 2 + R.conj().T / 2).astype(dtype))

    weights = solve(statistics).weights
    unmet = abs(R @ weights - cross).max(0)
    if (unmet > _SLACK * (abs(R) @ abs(weights) + abs(cross)).max(0)).any():
        raise Refused("R is singular and r is not in its range, so no signals have these statistics")
    explained = np.einsum("ij,ij->j", cross.conj(), weights).real
    power = explained.mean() if d_power is None else Number().check("d_power", d_power)
    if power < explained.mean() * (1 - _SLACK):
        raise Refused(f"with this R and r, d_power must be at least {explained.mean():.6g}, not {power:.6g}")
    return Analysis(
        replace(statistics, d_variance=explained + (power - explained.mean())), r.shape[:-1], (size,)
    )
