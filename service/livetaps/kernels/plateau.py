"""The schedule that follows the error: it lowers the step on a plateau, and restores it after a jump.

The error is summed over stretches of the samples that were learned from, and a window is `scale` updates,
in whole stretches. So no decision depends on how the samples were cut into calls.
"""

from typing import Any

from livetaps.kernels.jit import Array, inlined, rare
from livetaps.kernels.schedules import JUMP, PLATEAU, SCALE
from livetaps.kernels.state import at, power

STRETCH = 128  # samples: enough that noise alone never looks like a jump
PROGRESS = 0.99  # a window must have less than this share of the last one's error
FIELDS = ("lowered", "stretch_error", "window_error", "window_stretches", "last_error", "least_error")


@inlined
def is_watching(table: Array) -> bool:
    watching: bool = table[0] == PLATEAU
    return watching


@inlined
def _stretch(plan: Any) -> int:
    samples: int = (STRETCH + plan.batch - 1) // plan.batch * plan.batch
    return samples


@inlined
def left_of_stretch(plan: Any, now: Any) -> int:
    left: int = _stretch(plan) - now.adapted % _stretch(plan)
    return left


@rare
def watch(plan: Any, now: Any, table: Array, live: Array, e: Array) -> None:
    """Take the errors of samples that lie within one stretch, and that `adapted` has counted."""
    for i in range(e.size // plan.outputs):
        for j in range(i * plan.outputs, (i + live[at(i)]) * plan.outputs):
            now.stretch_error += power(e[at(j)])
    if now.adapted % _stretch(plan):
        return
    error, now.stretch_error = now.stretch_error, 0.0
    if now.lowered and error > table[JUMP] * now.least_error:
        now.lowered = now.window_stretches = 0
        now.window_error = now.last_error = now.least_error = 0.0
        return
    now.window_error += error
    now.window_stretches += 1
    if now.window_stretches * _stretch(plan) >= table[SCALE] * plan.batch:
        error = now.window_error / now.window_stretches
        first = not (now.last_error or now.lowered)
        now.lowered += not first and error >= PROGRESS * now.last_error
        now.least_error = error if first or not now.lowered else min(error, now.least_error)
        now.last_error, now.window_error, now.window_stretches = error, 0.0, 0
