"""Normalised LMS towards d where it is given, and elsewhere towards a target that follows from y.

`learned` holds a row of weights for each output. Then comes a count for each output, of how many more of its
recent symbols were far too loud than not. `work` holds each regressor's power, and then its product with the
one before.

A sample would wait for the last one's update, and then for a sum over the weights. So the weights lag by one
more update, g conj(v), and y makes up for it: y = w·u + g (conj(v)·u).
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
from livetaps.kernels.simd import fma
from livetaps.kernels.state import ZERO, at, energy, fill, power
from livetaps.kernels.tables import table
from livetaps.kernels.windows import Line, inner_products, onward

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
    samples, none = len(block.mu), (real(1), number(0))
    older = newer = none  # what the updates that are due keep of w, and their gains
    v = u = regressor(plan, block.line, block.first)
    for i in range(samples):
        t, v, u = v, u, regressor(plan, block.line, block.first + i * hop)
        place, mu, blind = at(i * block.outputs + output), block.mu[at(i)], not block.measured[at(i)]
        if plan.leak:
            y = scaled(sweep(learned, w, older[0], older[1], t, u), newer[0])
        else:
            y = sweep(learned, w, real(1), older[1], t, u)
        block.y[place] = y = fma(newer[1], work[at(samples + i)], y)
        older, newer = newer, none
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
        lost = overloads >= plan.patience
        if lost or (blind and y == 0):
            step_along(learned, w, older[0], older[1], v)
            older, lost = none, lost or energy(learned, w, width) == 0
        if not lost:
            if block.eps + u_power > plan.tiny:
                newer = real(1 - mu * plan.leak), scaled(d - y, real(mu / (block.eps + u_power)))
        elif block.age + i >= plan.filling and u_power > plan.tiny:
            # A blind start: a plain delay, with the gain that x calls for.
            fill(learned, w, width, 0.0)
            learned[w + plan.centre * hop + output % hop] = math.sqrt(plan.power * width / u_power)
    step_along(learned, w, older[0], older[1], v)
    step_along(learned, w, newer[0], newer[1], u)


def adapt(setup: Array, learned: Array, work: Array, block: Block) -> None:
    line, samples = Line(block.line, block.first, block.hop), len(block.mu)
    inner_products(work, ZERO, samples, line, line, block.width, 0.0)
    work[at(samples)] = 0
    inner_products(work, samples + 1, samples - 1, line, onward(line, ZERO + 1), block.width, 0.0)
    for output in range(block.outputs):
        _equalise(setup[0], learned, work, block, output)
    flush_leaked(setup[0], learned, block)
