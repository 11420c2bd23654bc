"""Filtered-x LMS: the drive w·u reaches the microphone through a path, so w learns from u through its model.

`learned` holds a row of weights, then the memories of the filtered x and of the drive. `work` holds those two
signals, each after its memory, and two products for each sample: the power of its filtered regressor, and its
regressor times the last filtered one. With that the weights may lag by two updates, as in `equalisers`.
"""

import math
from typing import Any

from livetaps.kernels.block import Block
from livetaps.kernels.guard import OVERFLOW
from livetaps.kernels.jit import Array, inlined
from livetaps.kernels.lms import divisor_of, flush_leaked
from livetaps.kernels.memory import recall, remember
from livetaps.kernels.pairs import scaled
from livetaps.kernels.rows import TILE, Regressor, dot, regressor, step_along, sweep
from livetaps.kernels.simd import fma, lanes, load
from livetaps.kernels.state import ZERO, at, fill, power
from livetaps.kernels.tables import table
from livetaps.kernels.windows import Line, combine, inner_products, onward


@inlined
def _hear(block: Block, i: int, y: Any) -> Any:
    """In a real loop d is the error itself. It is left as d + y, so that the pipeline's d − y gives it back.

    The guard may run a sample again. Its mark as a measurement is taken off, to tell that d is such a sum.
    """
    e = block.d[i] if block.measured[i] else block.d[i] - block.y[i]
    if (block.measured[i] or block.mu[i]) and power(y) <= OVERFLOW:
        block.d[i], block.measured[i] = e + y, False
    elif block.mu[i]:
        block.d[i], block.measured[i] = e, True
    return e


@inlined
def _echo(path: Array, work: Array, now: int) -> Any:
    """What the path makes of the drives before work[now]. It is a row, and then the tap for that drive."""
    tile = TILE * lanes(work)
    row = len(path) - 1
    return dot(path, ZERO, Regressor(work, now - row, row - tile, load(work, now - tile, TILE)))


def adapt(setup: Array, learned: Array, work: Array, block: Block) -> None:
    plan, width, hop, samples = setup[0], block.width, block.hop, len(block.mu)
    number, real, eps = learned.dtype.type, block.mu.dtype.type, plan.eps_scale * block.eps
    model, path = table(plan.model, learned.dtype), table(plan.path, learned.dtype)  # oldest sample first
    filtered_memory = learned[plan.signals :][: width + 1]
    drive_memory, drives = learned[plan.signals + width + 1 :][: plan.reach + 1], plan.drives + len(path)
    recall(filtered_memory, block.age, work)
    fill(work, plan.drives, len(path) - plan.reach, 0.0)
    recall(drive_memory, block.age, work[drives - plan.reach :])

    heard, filtered = Line(block.line, block.first + width - len(model) * hop, hop), Line(work, hop, hop)
    combine(work, width, samples * hop, model, ZERO, len(model), heard)
    inner_products(work, plan.powers, samples if plan.normalised else ZERO, filtered, filtered, width, 0.0)
    inputs, none = Line(block.line, block.first, hop), (real(1), number(0))
    work[at(plan.products)] = 0
    inner_products(work, plan.products + 1, samples - 1, filtered, onward(inputs, ZERO + 1), width, 0.0)
    older = newer = none
    t = v = regressor(plan, work, ZERO)
    for i in range(samples):
        u, mu = regressor(plan, block.line, block.first + i * hop), block.mu[at(i)]
        t, v = v, regressor(plan, work, i * hop)
        if plan.leak:
            drive = scaled(sweep(learned, ZERO, older[0], older[1], t, u), newer[0])
        else:
            drive = sweep(learned, ZERO, real(1), older[1], t, u)
        work[at(drives + i)] = drive = fma(newer[1], work[at(plan.products + i)], drive)
        older, newer = newer, none
        if plan.residual:
            e, block.y[at(i)] = _hear(block, i, -drive), -drive
        else:
            block.y[at(i)] = y = _echo(path, work, drives + i) + path[at(len(path) - 1)] * drive
            e = block.d[at(i)] - y
        divisor = divisor_of(eps + work[at(plan.powers + i)].real, plan.normalised, plan.tiny)
        if mu and divisor < math.inf:
            newer = real(1 - mu * plan.leak), scaled(e, real(mu / divisor))
    step_along(learned, ZERO, older[0], older[1], v)
    step_along(learned, ZERO, newer[0], newer[1], regressor(plan, work, samples * hop))

    remember(filtered_memory, block.age + samples, work, samples * hop)
    remember(drive_memory, block.age + samples, work, drives - plan.reach + samples)
    flush_leaked(plan, learned[:width], block)
