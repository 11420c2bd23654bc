"""A multilayer perceptron, trained by backpropagation: where its numbers lie, and how they start."""

import math
from collections.abc import Callable

import numpy as np

from livetaps.kernels.jit import Array
from livetaps.kernels.network import grouped, layout, standardise, swept
from livetaps.kernels.network.activations import ACTIVATIONS
from livetaps.kernels.network.matrices import ROWS, WIDE
from livetaps.kernels.simd import REGISTER_BYTES
from livetaps.rules import Rule
from livetaps.spec import Spec

CACHE_LINE = 64  # bytes
SMALL_LAYER = 32 << 10  # bytes that stay in the nearest cache


def _rounded_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


class _Space:
    """Hands out aligned stretches of an array."""

    def __init__(self, alignment: int) -> None:
        self.alignment, self.used = alignment, 0

    def take(self, size: int) -> int:
        start = self.used
        self.used += _rounded_up(size, self.alignment)
        return start


class Mlp(Rule):
    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.batch = spec["batch"]
        self._lanes = REGISTER_BYTES // self.dtype.itemsize
        units = [*spec["hidden"], self.outputs]
        self._shapes = list(zip([self.width, *units], units, strict=False))  # fan-in and units
        self.weights_shape = (sum((fan_in + 1) * units for fan_in, units in self._shapes),)

        self.setup = np.zeros(len(units), layout.SETUP)
        self.setup["units"] = units
        self.setup["padded"] = [_rounded_up(count, self._lanes) for count in units]
        self.setup["activation"] = [list(ACTIVATIONS).index(name) for name in spec["activation"]]
        self._net = net = self.setup[0]
        net["layers"] = len(units)
        net["leak"], net["batch"], net["direct"] = spec["leak"], self.batch, self.batch == 1
        self.adapt, net["group"] = self._kernel()
        self._choose_statistics()
        self._lay_out_learned()
        self._lay_out_work()

    def _kernel(self) -> tuple[Callable[..., None], int]:
        """The quicker kernel, and how many samples it holds at once.

        Longer groups pass over the first layer less often, but have more updates to look ahead over.
        """
        if not self._net["direct"]:
            return grouped.adapt, 8 * ROWS if self.width <= 1024 else ROWS
        small = self.width * self._net["padded"] * self.dtype.itemsize <= SMALL_LAYER
        if small and self.spec["activation"][1:] == ["linear"]:
            return swept.adapt, swept.SAMPLES
        return grouped.adapt, ROWS if small else 3 * ROWS

    def _choose_statistics(self) -> None:
        """tanh and sigmoid outputs fix the units of d, and relu fixes its zero."""
        net, last, numbers = self._net, self.spec["activation"][-1], np.finfo(self.dtype)
        net["inputs"], net["tiny"] = self.inputs, numbers.tiny / numbers.eps
        net["clip"] = standardise.CLIP if self.spec["normalize"] else np.inf
        if self.spec["normalize"]:
            net["columns"] = self.inputs + self.outputs * (last in ("linear", "relu"))
            net["centred"] = self.inputs + self.outputs * (last == "linear")

    def _stride(self, size: int) -> int:
        """Rows a large power of two apart would all compete for the same few sets of the cache."""
        stride, line = _rounded_up(size, self._lanes), CACHE_LINE // self.dtype.itemsize
        return stride + line * (stride % (8 * line) == 0)

    def _lay_out_learned(self) -> None:
        space, net = _Space(self._lanes), self._net
        net["stride"] = self._stride(self._shapes[0][1])
        net["biases"], net["weights"] = space.take(net["stride"]), space.take(self.width * net["stride"])
        for layer, (fan_in, units) in zip(self.setup[1:], self._shapes[1:], strict=True):
            layer["stride"] = self._stride(fan_in)
            layer["biases"], layer["weights"] = space.take(units), space.take(units * layer["stride"])
        net["size"] = space.used
        if not net["direct"]:
            space.take(net["size"])
            net["filled"] = space.take(1)
        self._statistics = standardise.HEADER + net["columns"] * standardise.FIELDS
        net["statistics"] = space.take(self._statistics)
        self.size = int(space.used)

    def _lay_out_work(self) -> None:
        space, net, wide = _Space(self._lanes), self._net, WIDE * self._lanes
        group = net["group"]
        for layer in self.setup:
            for name in ("outputs", "deltas", "live"):
                layer[name] = space.take(_rounded_up(layer["units"], wide))
        net["centres"], net["gains"] = space.take(self.width), space.take(self.width)
        net["span"] = self._stride(_rounded_up(net["units"], wide))
        net["sums"], net["pending"] = space.take(group * net["span"]), space.take(group * net["span"])
        net["cleared"] = space.used
        net["regressor_stride"] = self._stride(
            self._lanes + self.width + swept.SLIDE * (self.adapt is swept.adapt)
        )
        net["regressors"] = space.take(group * net["regressor_stride"]) + self._lanes
        net["targets"], net["scales"] = space.take(group * self.outputs), space.take(group * self.outputs)
        net["rates"], net["ones"], net["products"] = (space.take(group) for _ in range(3))
        self.work = int(space.used)

    def _layers(self, values: Array) -> list[tuple[Array, Array]]:
        """Each layer's biases and other weights, as views in the order that users see."""
        views: list[tuple[Array, Array]] = []
        for layer, (fan_in, units) in zip(self.setup, self._shapes, strict=True):
            rows = units if views else fan_in
            matrix = values[layer["weights"] :][: rows * layer["stride"]].reshape(rows, -1)
            if views:
                weights = matrix[:, :fan_in].T
            else:
                weights = matrix.reshape(self.taps, self.inputs, -1)[::-1, :, :units].swapaxes(0, 1)
            views.append((values[layer["biases"] :][:units], weights))
        return views

    def parts(self, learned: Array) -> dict[str, list[Array]]:
        net = self._net
        parts = {"weights": [view for layer in self._layers(learned) for view in layer]}
        if not net["direct"]:
            descent = [view for layer in self._layers(learned[net["size"] :]) for view in layer]
            parts["batch"] = [learned[net["filled"] :][:1], *descent]
        if net["columns"]:
            parts["statistics"] = [learned[net["statistics"] :][: self._statistics]]
        return parts

    def start(self, learned: Array) -> None:
        """Uniform weights, within He's limit for relu and Glorot's otherwise. Biases stay zero.

        The first layer gets half of that. Taps are correlated, and what is drawn in their weak directions
        takes long to unlearn: the half gains 2 to 5 dB on recordings of real plants.
        """
        generator, gain = np.random.default_rng(self.spec["seed"]), 0.5
        layers = zip(self._layers(learned), self._shapes, self.spec["activation"], strict=True)
        for (_, weights), (fan_in, units), activation in layers:
            limit = math.sqrt(6 / (fan_in if activation == "relu" else fan_in + units))
            weights[...] = gain * limit * (2 * generator.random(weights.shape) - 1)
            gain = 1.0
