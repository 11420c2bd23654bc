"""`Analysis`: the error bowl J(w) = J₀ + (w − w₀)ᴴ R (w − w₀), and how searches and LMS descend it."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import eigh, norm
from scipy.sparse.linalg import ArpackNoConvergence, eigsh

from livetaps.analysis.wiener import EPS, Solution, Statistics, nested_errors, solve
from livetaps.errors import Refused
from livetaps.samples import Array, Shape, numbers
from livetaps.spec import Spec, resolve
from livetaps.spec.kinds import Integer, Number

MOST_VALUES = 1 << 27  # in one path or curve
_AT_ONCE = 1 << 20
_FEW_TERMS = 1024  # beyond this, Lanczos finds λmax far sooner than all eigenvalues can be found
_GENTLE, _BRISK = 0.12, 0.5  # the range of μ tr(R) for a suggested step


@dataclass(frozen=True)
class Recording:
    """What only samples can tell. Given statistics leave all of it None."""

    spec: Spec | None = None
    samples: int | None = None
    skipped: int | None = None
    max_power: float | None = None
    x_mean: Any = None
    x_variance: Any = None
    d_mean: Any = None
    d_variance: Any = None
    taps_needed: Array | None = None
    find_delay: Callable[[], int | None] | None = None


def _fixed(array: Array) -> Array:
    """Other results are worked out from it later, so it must not be changed."""
    array.flags.writeable = False
    return array


class Analysis:
    """Made by `analyze`. Each result is worked out when it is first asked for.

    `wiener` is shaped like a filter's weights. `R`, `r`, `optimum` and the eigenvectors are flat, in the
    order of u, where `bias` is a last term.
    """

    def __init__(
        self, statistics: Statistics, outputs: Shape, row: Shape, recording: Recording | None = None
    ) -> None:
        self._statistics, self._outputs, self._row = statistics, outputs, row
        self._recording = recording = recording or Recording()
        self._mean = np.append(statistics.mean, [1] * statistics.bias)
        self.spec, self.samples, self.skipped = recording.spec, recording.samples, recording.skipped
        self.x_mean, self.x_variance = recording.x_mean, recording.x_variance
        self.d_mean, self.d_variance = recording.d_mean, recording.d_variance
        self.max_power = recording.max_power
        self.d_power = float(np.mean(statistics.d_variance + abs(statistics.d_mean) ** 2))
        self.trace = float(statistics.covariance.trace().real + np.vdot(self._mean, self._mean).real)

    def __repr__(self) -> str:
        source = f"{self.samples:,} samples" if self.samples else "given statistics"
        return f"<Analysis of {len(self._mean):,} terms from {source}>"

    @cached_property
    def R(self) -> Array:
        """E[conj(u) uᵀ]."""
        covariance = self._statistics.covariance
        total = np.outer(self._mean.conj(), self._mean).astype(covariance.dtype, copy=False)
        total[: len(covariance), : len(covariance)] += covariance
        return _fixed(total)

    @cached_property
    def r(self) -> Array:
        """E[conj(u) d], with a row for each of several outputs."""
        statistics = self._statistics
        cross = np.pad(statistics.cross.T, ((0, 0), (0, statistics.bias)))
        return _fixed((cross + np.outer(statistics.d_mean, self._mean.conj())).reshape(*self._outputs, -1))

    @cached_property
    def _solution(self) -> Solution:
        return solve(self._statistics)

    @cached_property
    def optimum(self) -> Array:
        """w₀, shaped like r: the solution of R w₀ = r, of least norm where R is singular."""
        return _fixed(self._solution.weights.T.reshape(*self._outputs, -1))

    @property
    def wiener(self) -> Array:
        """w₀ as `Filter.set(weights=...)` takes it."""
        return self._shaped(self.optimum).copy()

    @property
    def offset(self) -> Any:
        """With `bias`, the constant that goes with `wiener`, for each output. Otherwise None."""
        return self.optimum[..., -1].copy()[()] if self._statistics.bias else None

    @property
    def min_mse(self) -> float:
        """J₀. Like every error here, it is the mean over the outputs."""
        return float(self._solution.errors.mean())

    @cached_property
    def min_mse_by_taps(self) -> Array | None:
        """At index k, J₀ on the same samples with only the k newest taps, from none to all."""
        if (needed := self._recording.taps_needed) is None:
            return None
        terms = np.cumsum(np.bincount(needed))
        return np.asarray(nested_errors(self._statistics, np.argsort(needed, kind="stable"))[terms])

    @property
    def rank(self) -> int:
        """Of R: the directions that the input excites."""
        return self._solution.rank

    @cached_property
    def _modes(self) -> tuple[Array, Array]:
        values, vectors = eigh(self.R.T, driver="evd", check_finite=False)  # in LAPACK's order, so conjugate
        return values, _fixed(vectors.conj())

    @cached_property
    def eigenvalues(self) -> Array:
        """Ascending. Those of directions that the input does not excite are exactly zero."""
        known = "_modes" in vars(self)
        values = (self._modes[0] if known else eigh(self.R.T, eigvals_only=True)).clip(0)
        values[: len(values) - self.rank] = 0
        return _fixed(values)

    @property
    def eigenvectors(self) -> Array:
        """As columns, in the order of `eigenvalues`."""
        return self._modes[1]

    @property
    def spread(self) -> float:
        """λmax / λmin, which is infinite where R is singular."""
        least, most = map(float, self.eigenvalues[[0, -1]])
        return most / least if least else math.inf

    @cached_property
    def _largest_eigenvalue(self) -> float:
        size = len(self._mean)
        if size > _FEW_TERMS and self.trace and "eigenvalues" not in vars(self):
            start = np.random.default_rng(0).standard_normal(size)
            with suppress(ArpackNoConvergence):  # as when the largest ones crowd together
                (share,), _ = eigsh(self.R / self.trace, 1, v0=start, maxiter=30, tol=1e-10)
                return float(share) * self.trace
        return float(self.eigenvalues[-1])

    @property
    def mu_max(self) -> float:
        """2 / λmax: where gradient search, and so the mean of LMS, diverges. LMS itself does far sooner."""
        return 2 / self._largest_eigenvalue if self.trace else math.inf

    @property
    def mu_suggested(self) -> float:
        """A step for `lms`, with a misadjustment from 6% to 25%, and stable on the loudest regressor.

        Over N samples, learning from zero adds ‖w₀‖² / 2μN to the mean error, and noise adds J₀ μ tr(R) / 2.
        Within those bounds, this makes their sum least.
        """
        if not self.trace:  # no step does anything
            return float(resolve({"algorithm": "lms", "taps": 1})["mu"])
        if not (self.samples and self.max_power):
            return _GENTLE / self.trace
        distance = float(norm(self.optimum.ravel())) * math.sqrt(self.trace)
        noise = math.sqrt(self.samples * self._solution.errors.sum())
        share = max(distance / noise, _GENTLE) if noise else _BRISK
        return min(min(share, _BRISK) / self.trace, 0.9 / self.max_power)

    @cached_property
    def _delay(self) -> int | None:
        return self._recording.find_delay() if self._recording.find_delay else None

    @property
    def delay(self) -> int | None:
        """Samples by which d is behind x, whatever the spec's `delay`: 0 if unclear, None without x."""
        return self._delay or 0 if self._recording.find_delay else None

    @property
    def delay_is_clear(self) -> bool:
        """Whether some lag between x and d stands out from chance."""
        return self._delay is not None

    def time_constants(self, mu: float) -> Array:
        """For each mode, the steps in which it falls by e: −1 / ln|1 − μλ|. Negative for one that grows."""
        steps = _step(mu) * self.eigenvalues
        with np.errstate(divide="ignore", over="ignore"):
            rates = np.log1p(np.where(steps <= 1, -steps, steps - 2))
            return np.where(rates == 0, np.inf, -1 / rates)

    def misadjustment(self, mu: float) -> float:
        """The share of J₀ by which LMS settles above it, for a small step: μ tr(R) / 2."""
        return _step(mu) * self.trace / 2

    def learning_curve(self, mu: float, steps: int, start: Any = None) -> Array:
        """J(k) = J₀ + Σ λ (1 − μλ)²ᵏ |v(0)|² along gradient search, for k from 0 to `steps`."""
        mu, curve = _step(mu), np.empty(Integer(0, MOST_VALUES).check("steps", steps) + 1)
        modes = (self._start(start) - self.optimum) @ self.eigenvectors.conj()
        shares = (abs(np.sqrt(self.eigenvalues) * np.atleast_2d(modes)) ** 2).mean(0)
        factors, shares = abs(1 - mu * self.eigenvalues[shares > 0]), shares[shares > 0]
        batch = _AT_ONCE // len(self._mean)
        with np.errstate(over="ignore"):
            for first in range(0, len(curve), batch):
                k = np.arange(first, min(first + batch, len(curve)))
                curve[k] = factors ** (2 * k[:, None]) @ shares
        return curve + self.min_mse

    def gradient_search(self, mu: float, steps: int, start: Any = None, *, flat: bool = False) -> Array:
        """The weights after 0 to `steps` steps of w ← w − μ(Rw − r): like `wiener`, or r if `flat`."""
        mu = _step(mu)
        return self._descend(lambda _: mu, steps, start, flat)

    def steepest_descent(self, steps: int, start: Any = None, *, flat: bool = False) -> Array:
        """As `gradient_search`, but each step goes to the lowest point along its gradient."""
        return self._descend(self._exact_step, steps, start, flat)

    def _exact_step(self, gradient: Array) -> Array:
        """gᴴg / gᴴRg, for each output. At the bottom, and along a flat valley, there is none to take."""
        g = gradient / abs(gradient).max(-1, keepdims=True)
        length, curvature = ((g.conj() * other).real.sum(-1, keepdims=True) for other in (g, g @ self.R.T))
        return np.where(curvature > EPS * self.trace * length, length / curvature, 0)

    def _descend(self, step_along: Callable[[Array], Any], steps: int, start: Any, flat: bool) -> Array:
        steps = Integer(0, MOST_VALUES // self.r.size).check("steps", steps)
        weights = self._start(start)
        path = np.empty((steps + 1, *weights.shape), weights.dtype)
        path[0] = weights
        with np.errstate(all="ignore"):  # to watch it diverge is a fair use
            for k in range(steps):
                gradient = path[k] @ self.R.T - self.r
                path[k + 1] = path[k] - step_along(gradient) * gradient
        return path if flat else self._shaped(path)

    def _shaped(self, flat: Array) -> Array:
        return flat[..., : math.prod(self._row)].reshape(*flat.shape[:-1], *self._row)

    def _start(self, start: Any) -> Array:
        """Flat weights, from flat ones or from ones like `wiener`, whose offset is then zero."""
        flat, shape = np.zeros_like(self.r), self._outputs + self._row
        if start is not None:
            given = numbers("start", start, flat.dtype)
            if given.shape not in (shape, flat.shape):
                raise Refused(f"start must be weights of shape {shape}, but it has shape {given.shape}")
            if not np.isfinite(given).all():
                raise Refused("start must be finite weights, but it holds a NaN or an infinity")
            given = given.reshape(*self._outputs, -1)
            flat[..., : given.shape[-1]] = given
        return flat


def _step(mu: Any) -> float:
    return Number().check("mu", mu)
