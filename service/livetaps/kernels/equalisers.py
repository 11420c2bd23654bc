"""Normalised LMS towards d where it is given, and elsewhere towards a target that follows from y.

`learned` holds a row of weights for each output. Then comes a count for each output, of how many more of its
recent symbols were far too loud than not. `work` holds each regressor's power.
"""

import math
from typing import Any

import numpy as np

from livetaps.kernels.block import Block
from livetaps.kernels.either import either
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.lms import flush_leaked
from livetaps.kernels.pairs import scaled
from livetaps.kernels.rows import regressor, step_along, sweep
from livetaps.kernels.state import ZERO, at, energy, fill, power
from livetaps.kernels.tables import table
from livetaps.kernels.windows import Line, inner_products

MODULUS, AXES, NEAREST, GRID = range(4)  # the targets. GRID is NEAREST, for points in even rows and columns


@inlined
def _pulled(y: Any, curvature: Any, real: Any) -> Any:
    """So that e = y (1 − |y|² / R), but never more than takes y to zero, which keeps a loud start stable."""
    return scaled(y, max(real(2) - power(y) * curvature, real(0)))


@inlined
def _on_axis(plan: Any, y: Any, axis: int, real: Any) -> Any:
    if plan.target == AXES:
        return _pulled(y, plan.curvatures[axis], real)
    edge = plan.edges[axis]  # the outermost level, in spacings
    level = np.ceil(y * plan.density + (edge - real(0.5))) - edge
    level = level if level > -edge else -edge
    return plan.spacing * (level if level < edge else edge)


_on_axes = either(
    lambda y, plan, real: _on_axis(plan, y, ZERO, real),
    lambda y, plan, real: complex(_on_axis(plan, y.real, ZERO, real), _on_axis(plan, y.imag, ZERO + 1, real)),
)


@inlined
def _target(plan: Any, points: Array, y: Any, real: Any) -> Any:
    if plan.target == MODULUS:
        return _pulled(y, plan.curvature, real)
    if plan.target != NEAREST:
        return _on_axes(y, plan, real)
    nearest, least = 0, real(math.inf)
    for k in range(len(points)):
        distance = power(points[k] - y)
        nearest, least = k if distance < least else nearest, min(least, distance)
    return points[at(nearest)]


@kernel
def _equalise(plan: Any, learned: Array, work: Array, block: Block, output: int) -> None:
    width, hop, number, real = block.width, block.hop, learned.dtype.type, block.mu.dtype.type
    points, waiting = table(plan.points, learned.dtype), (plan.phase - block.age) % plan.oversampling
    w, count = output * plan.row, at(plan.overloads + output)
    keep, gain, u = real(1), number(0), regressor(plan, block.line, block.first)
    for i in range(len(block.mu)):
        v, u = u, regressor(plan, block.line, block.first + i * hop)
        place, mu, blind = at(i * block.outputs + output), block.mu[at(i)], not block.measured[at(i)]
        block.y[place] = y = sweep(learned, w, keep, gain, v, u)
        keep, gain = real(1), number(0)
        if waiting:  # between symbols
            block.d[place], waiting = y if power(y) < math.inf else 0, waiting - 1
            continue
        block.d[place] = d = _target(plan, points, y, real) if blind else block.d[place]
        waiting, u_power = plan.oversampling - 1, work[at(i)].real
        if not mu:
            continue
        overloads = learned[count].real
        if blind and power(y) > plan.loudest:
            overloads += real(1)
            learned[count] = overloads if overloads < plan.patience else 0
        elif overloads:
            learned[count] = overloads = max(overloads - real(1), real(0))
        if overloads < plan.patience and not (blind and y == 0 and energy(learned, w, width) == 0):
            if block.eps + u_power > plan.tiny:
                keep, gain = real(1 - mu * plan.leak), scaled(d - y, real(mu / (block.eps + u_power)))
        elif block.age + i >= plan.filling and u_power > plan.tiny:
            # A blind start: a plain delay, with the gain that x calls for.
            fill(learned, w, width, 0.0)
            learned[w + plan.centre * hop + output % hop] = math.sqrt(plan.power * width / u_power)
    step_along(learned, w, keep, gain, u)


def adapt(setup: Array, learned: Array, work: Array, block: Block) -> None:
    line = Line(block.line, block.first, block.hop)
    inner_products(work, ZERO, len(block.mu), line, line, block.width, 0.0)
    for output in range(block.outputs):
        _equalise(setup[0], learned, work, block, output)
    flush_leaked(setup[0], learned, block)
