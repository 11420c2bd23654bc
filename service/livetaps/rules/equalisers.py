"""Equalisers: `nlms` once a symbol, towards d or, where that is missing, a target of their own."""

import numpy as np

from livetaps.kernels import equalisers
from livetaps.kernels.guard import ABSOLUTE
from livetaps.kernels.jit import Array
from livetaps.kernels.lms import settings_for
from livetaps.kernels.tables import place_of
from livetaps.rules import setup_of
from livetaps.rules.rows import InRows
from livetaps.spec import Spec
from livetaps.spec.families.equalisers import points_of


def _curvature(points: Array, real: type[np.floating]) -> float:
    """1 / R, where Godard's R is that for which the constellation itself is at rest."""
    powers = np.abs(points) ** 2
    return float(np.sum(powers) / np.sum(powers**2)) if powers.any() else float(np.finfo(real).max)


def _grid(points: Array) -> tuple[float, Array]:
    """If the points fill a square lattice about 0 in rising order, its spacing, or else 0; and its edges."""
    edges = (np.array([len(np.unique(part)) for part in (points.real, points.imag)]) - 1) / 2
    spacing = float(np.ptp(points.real) / (2 * edges[0])) if edges[0] else 0.0
    if len(points) != np.prod(2 * edges + 1):
        return 0.0, edges
    columns, rows = (np.arange(-edge, edge + 1) for edge in edges)
    return spacing * np.allclose(points, spacing * np.add.outer(columns, 1j * rows).ravel(), 1e-14, 0), edges


class Equaliser(InRows):
    blind, normalised, stability = True, True, ABSOLUTE
    target: int

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.adapt, self.work, self.batch = equalisers.adapt, 2 * self.period, spec["oversampling"]
        points, real = points_of(spec), np.finfo(self.dtype).dtype.type
        self._points = points.astype(self.dtype)
        spacing, edges = _grid(points)
        self.setup = setup_of(
            target=equalisers.GRID if self.target == equalisers.NEAREST and spacing else self.target,
            points=place_of(self._points),
            power=np.mean(np.abs(points) ** 2),
            loudest=4 * np.max(np.abs(points) ** 2),
            patience=float(self.taps // self.batch + 16),  # symbols: more than a spike can reach
            curvature=real(_curvature(points, real)),
            curvatures=np.array([_curvature(part, real) for part in (points.real, points.imag)], real),
            spacing=real(spacing),
            density=real(1 / (spacing or 1)),
            edges=edges.astype(real),
            oversampling=self.batch,
            phase=max(-spec["delay"], 0),  # a negative delay holds d's first symbol back
            filling=self.filling,
            centre=self.taps - 1 - self.taps // 2 // self.batch * self.batch,  # whole symbols late
            **self.lay_out({}, {"overloads": self.outputs}),
            **settings_for(spec["leak"], False, True, self.dtype),
        )


class ConstantModulus(Equaliser):
    """e = y (1 − |y|² / R), with R = E|s|⁴ / E|s|² over the symbols s."""

    target = equalisers.MODULUS


class MultiModulus(Equaliser):
    """The same for the real and imaginary parts apart."""

    target = equalisers.AXES


class DecisionDirected(Equaliser):
    """e = (the nearest symbol) − y."""

    target = equalisers.NEAREST
