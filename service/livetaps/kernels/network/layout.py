"""Where a network's numbers lie, and how samples enter and leave it.

The first layer's weights have a row for the biases and then one for each element of the regressor. The
later layers' have a row for each unit, so that a layer with a single output wastes no lanes.
"""

from typing import Any

import numpy as np

from livetaps.kernels import optimisers
from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array, inlined
from livetaps.kernels.matrices import clear
from livetaps.kernels.network import standardise
from livetaps.kernels.network.standardise import (
    gradient_weight,
    observe,
    spread,
    standard_regressor,
    standard_target,
)
from livetaps.kernels.optimisers import flush

_LAYER = [
    ("units", np.intp),
    ("padded", np.intp),  # the units, in whole registers
    ("activation", np.intp),
    ("softmax", np.bool_),  # it follows linear sums
    # In `learned`:
    ("biases", np.intp),
    ("weights", np.intp),
    ("stride", np.intp),
    # In `work`, padded to WIDE registers:
    ("outputs", np.intp),  # in `batched`, these two have a row for each sample of a group
    ("deltas", np.intp),
    ("span", np.intp),  # the stride of such rows
    ("live", np.intp),  # 1 for each unit: it masks the padding, which would otherwise learn
]
_NETWORK = [
    ("layers", np.intp),  # the pipeline passes the records as bytes, so their array cannot tell
    ("leak", np.float64),
    ("batch", np.intp),
    ("direct", np.bool_),  # each sample's gradient goes straight into the weights, as plain descent
    ("holding", np.bool_),  # the statistics stay as they are: training sets it once they know the set
    ("group", np.intp),
    ("size", np.intp),  # of all the weights, with which `learned` starts
    ("moments", np.intp),  # where the optimiser's begin. They end at its corrections
    # In `work`, with a row for each of the `group` samples that the kernel holds at once:
    ("regressors", np.intp),
    ("regressor_stride", np.intp),
    ("sums", np.intp),  # the first layer's a
    ("pending", np.intp),  # and its δ, if `direct`
    ("targets", np.intp),
    ("scales", np.intp),
    ("rates", np.intp),  # the weight of each gradient, times mu if `direct`
    ("ones", np.intp),  # the bias's part of each product
    ("products", np.intp),  # of the regressors, for looking ahead
    ("cleared", np.intp),  # `work` must start as zeros up to here
]
# A record for each layer. What concerns the whole network is read from the first.
SETUP = np.dtype(_LAYER + _NETWORK + standardise.SETUP + optimisers.SETUP, align=True)


@inlined
def prepare(setup: Array, learned: Array, work: Array, block: Block) -> None:
    """Set up the scratch, at the start of every call."""
    net = setup[0]
    if net.leak:
        flush(learned, 0, net.size)
    clear(work, 0, net.cleared)
    spread(net, learned, work, block.width)
    for depth in range(net.layers):
        live = setup[np.uintp(depth)].live
        for j in range(live, live + setup[np.uintp(depth)].units):
            work[np.uintp(j)] = 1


@inlined
def admit(net: Any, learned: Array, work: Array, block: Block, i: int, s: int, power: float) -> bool:
    """Lay out in row s all of sample i but its regressor, which has this power. y starts as the centre.

    It returns whether the standard units have changed for the samples after it.
    """
    share = gradient_weight(net, power)
    mu = block.mu[np.uintp(i)]
    work[np.uintp(net.rates + s)] = share * mu if net.direct else share if mu else 0
    for o in range(block.outputs):
        at, sample = s * block.outputs + o, np.uintp(i * block.outputs + o)
        target, centre, scale = standard_target(net, learned, o, block.d[sample])
        work[np.uintp(net.targets + at)], work[np.uintp(net.scales + at)] = target, scale
        block.y[sample] = centre
    return observe(net, learned, work, block, i) if net.columns and mu and not net.holding else False


@inlined
def admit_in_row(net: Any, learned: Array, work: Array, block: Block, i: int, s: int) -> None:
    """The same with its regressor, which follows a 1: the input of the biases."""
    row = net.regressors + s * net.regressor_stride
    admit(net, learned, work, block, i, s, standard_regressor(net, work, row, block, i))
    work[np.uintp(row - 1)] = 1


@inlined
def answer(net: Any, work: Array, block: Block, i: int, s: int, o: int, output: float) -> float:
    """Finish y for output o of the sample that `admit` laid out, and return its error times its rate."""
    at = s * block.outputs + o
    block.y[np.uintp(i * block.outputs + o)] += work[np.uintp(net.scales + at)] * output
    return float((work[np.uintp(net.targets + at)] - output) * work[np.uintp(net.rates + s)])
