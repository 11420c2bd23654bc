"""Filtered-x LMS: the drive w·u reaches the microphone through a path, so w learns from u through its model.

`learned` holds the weights, laid out like a regressor, then the memories of the filtered x and of the drive.
"""

from typing import Any

from livetaps.kernels.block import Block
from livetaps.kernels.guard import OVERFLOW
from livetaps.kernels.jit import Array, inlined, summing
from livetaps.kernels.lms import flush_leaked
from livetaps.kernels.memory import recall, remember
from livetaps.kernels.state import ZERO, at, energy, power
from livetaps.kernels.tables import table
from livetaps.kernels.update import update


@summing
def _dot(w: Array, signal: Array, start: int, stride: int) -> Any:
    total = w.dtype.type(0)
    for j in range(len(w)):
        total += w[j] * signal[at(start + (j if stride == 1 else j * stride))]  # the first form is vectorised
    return total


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


def adapt(setup: Array, learned: Array, work: Array, block: Block) -> None:
    plan, width, hop, samples = setup[0], block.width, block.hop, len(block.mu)
    model, path = table(plan.model, learned.dtype), table(plan.path, learned.dtype)  # oldest sample first
    w, filtered, drive, eps = learned[:width], work, work[plan.drive :], plan.eps_scale * block.eps
    filtered_memory = learned[width : 2 * width + 1]
    drive_memory = learned[2 * width + 1 :][: len(path) + 1]
    recall(filtered_memory, block.age, filtered)
    recall(drive_memory, block.age, drive)
    for j in range(samples * hop):
        filtered[at(width + j)] = _dot(model, block.line, block.first + width + j - len(model) * hop, hop)
    for i in range(samples):
        drive[at(len(path) + i)] = out = _dot(w, block.line, block.first + i * hop, ZERO + 1)
        if plan.residual:
            e, block.y[i] = _hear(block, i, -out), -out
        else:
            block.y[i] = _dot(path, drive, i + 1, ZERO + 1)
            e = block.d[i] - block.y[i]
        first = (i + 1) * hop
        update(plan, w, filtered[first:], e, block.mu[i], eps + energy(filtered, first, width))
    remember(filtered_memory, block.age + samples, filtered, samples * hop)
    remember(drive_memory, block.age + samples, drive, samples)
    flush_leaked(plan, w, block)
