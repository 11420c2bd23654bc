"""Least mean squares, plain and normalised: w ← (1 − μ·leak) w + step · e · conj(u)."""

import numpy as np

from livetaps.kernels.block import Block
from livetaps.kernels.jit import Array
from livetaps.rules import Rule
from livetaps.spec import Spec

SETUP = np.dtype([("leak", "f8"), ("bias", "f8"), ("normalised", "?")], align=True)


def adapt(setup: Array, learned: Array, work: Array, block: Block) -> None:
    leak, bias, width = setup[0].leak, setup[0].bias, block.width
    for i in range(len(block.mu)):
        u = block.line[block.first + i * block.hop :]
        step, keep = block.mu[i], 1 - block.mu[i] * leak
        if setup[0].normalised:
            power = block.eps + bias
            for j in range(width):
                power += u[j] * u[j]
            step, keep = (step / power, keep) if power > 1e-290 else (0.0, 1.0)
        for output in range(block.outputs):
            w, offset = learned[output * width :], block.outputs * width + output
            y = learned[offset]
            for j in range(width):
                y += w[j] * u[j]
            block.y[i * block.outputs + output] = y
            if step:
                gain = step * (block.d[i * block.outputs + output] - y)
                learned[offset] = keep * learned[offset] + gain * bias
                for j in range(width):
                    w[j] = keep * w[j] + gain * u[j]


class Lms(Rule):
    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.adapt = adapt
        self.setup = np.array([(spec["leak"], spec["bias"], self.normalised)], SETUP)
        self.size = self.outputs * (self.width + 1)
        self.weights_shape = (*(n for n in (self.outputs, self.inputs) if n > 1), self.taps)

    def parts(self, learned: Array) -> dict[str, list[Array]]:
        rows, offsets = np.split(learned[: self.size], [self.outputs * self.width])
        weights = rows.reshape(self.outputs, self.taps, self.inputs)[:, ::-1].transpose(0, 2, 1)
        return {"weights": [weights]} | ({"offset": [offsets]} if self.spec["bias"] else {})


class Nlms(Lms):
    normalised = True
