"""Normalised LMS towards d where it is given, and elsewhere towards a target that follows from y.

`learned` holds each output's weights, laid out like a regressor. Then comes a count for each output, of how
many more of its recent symbols were far too loud than not.
"""

import math
from typing import Any

import numpy as np

from livetaps.kernels.block import Block
from livetaps.kernels.either import either
from livetaps.kernels.jit import Array, inlined
from livetaps.kernels.lms import flush_leaked, output_and_power
from livetaps.kernels.state import ZERO, energy, fill, power
from livetaps.kernels.tables import table
from livetaps.kernels.update import update

MODULUS, AXES, NEAREST = range(3)  # the targets


def dispersion(points: Array) -> float:
    """Godard's R, for which the constellation itself is at rest."""
    powers = np.abs(points) ** 2
    return float(np.sum(powers**2) / np.sum(powers)) if powers.any() else np.finfo(float).tiny


@inlined
def _pulled(y: Any, radius: float) -> Any:
    """So that e = y (1 − |y|² / R), but never more than takes y to zero, which keeps a loud start stable."""
    return y * max(2 - power(y) / radius, 0.0)


_pulled_apart = either(
    lambda y, real, imaginary: _pulled(y, real),
    lambda y, real, imaginary: complex(_pulled(y.real, real), _pulled(y.imag, imaginary)),
)


@inlined
def _target(plan: Any, points: Array, y: Any) -> Any:
    if plan.target == MODULUS:
        return _pulled(y, plan.radius)
    if plan.target == AXES:
        return _pulled_apart(y, plan.real_radius, plan.imaginary_radius)
    nearest, least = 0, math.inf
    for k in range(len(points)):
        distance = power(points[k] - y)
        nearest, least = k if distance < least else nearest, min(least, distance)
    return points[nearest]


def adapt(setup: Array, learned: Array, work: Array, block: Block) -> None:
    plan, width, hop, outputs = setup[0], block.width, block.hop, block.outputs
    points, waiting = table(plan.points, learned.dtype), (plan.phase - block.age) % plan.oversampling
    for i in range(len(block.mu)):
        u, mu, blind = block.line[block.first + i * hop :], block.mu[i], not block.measured[i]
        for output in range(outputs):
            w, j = learned[output * width : (output + 1) * width], i * outputs + output
            y, u_power = output_and_power(w, u)
            block.y[j] = y
            if waiting:  # between symbols
                block.d[j] = y if power(y) < math.inf else 0
                continue
            if blind:
                block.d[j] = _target(plan, points, y)
            if not mu:
                continue
            count = outputs * width + output
            overloads = max(learned[count].real + (1 if blind and power(y) > plan.loudest else -1), 0)
            learned[count] = overloads if overloads < plan.patience else 0
            if overloads < plan.patience and not (blind and y == 0 and energy(w, ZERO, width) == 0):
                update(plan, w, u, block.d[j] - y, mu, block.eps + u_power)
            elif block.age + i >= plan.filling and u_power > plan.tiny:
                # A blind start: a plain delay, with the gain that x calls for.
                fill(w, ZERO, width, 0.0)
                w[plan.centre * hop + output % hop] = math.sqrt(plan.power * width / u_power)
        waiting = (waiting or plan.oversampling) - 1
    flush_leaked(plan, learned, block)
