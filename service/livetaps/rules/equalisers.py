"""Equalisers: `nlms` once a symbol, towards d or, where that is missing, a target of their own."""

import numpy as np

from livetaps.kernels import equalisers
from livetaps.kernels.guard import ABSOLUTE
from livetaps.kernels.jit import Array
from livetaps.kernels.lms import settings_for
from livetaps.kernels.tables import place_of
from livetaps.rules import Rule, setup_of
from livetaps.spec import Spec
from livetaps.spec.families.equalisers import points_of


class Equaliser(Rule):
    blind, normalised, stability = True, True, ABSOLUTE
    target: int

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.adapt, self.size = equalisers.adapt, self.outputs * (self.width + 1)
        self.batch = spec["oversampling"]
        points = points_of(spec)
        self._points = points.astype(self.dtype)
        self.setup = setup_of(
            target=self.target,
            points=place_of(self._points),
            power=np.mean(np.abs(points) ** 2),
            loudest=4 * np.max(np.abs(points) ** 2),
            patience=self.taps // self.batch + 16,  # symbols: more than a spike can reach
            radius=equalisers.dispersion(points),
            real_radius=equalisers.dispersion(points.real),
            imaginary_radius=equalisers.dispersion(points.imag),
            oversampling=self.batch,
            phase=max(-spec["delay"], 0),  # a negative delay holds d's first symbol back
            filling=self.filling,
            centre=self.taps - 1 - self.taps // 2 // self.batch * self.batch,  # whole symbols late
            **settings_for(spec["leak"], False, True, self.dtype),
        )

    def parts(self, learned: Array) -> dict[str, list[Array]]:
        weights, overloads = np.split(learned[: self.size], [self.outputs * self.width])
        return {"weights": [self.newest_first(weights)], "overloads": [overloads]}


class ConstantModulus(Equaliser):
    """e = y (1 − |y|² / R), with R = E|s|⁴ / E|s|² over the symbols s."""

    target = equalisers.MODULUS


class MultiModulus(Equaliser):
    """The same for the real and imaginary parts apart."""

    target = equalisers.AXES


class DecisionDirected(Equaliser):
    """e = (the nearest symbol) − y."""

    target = equalisers.NEAREST
