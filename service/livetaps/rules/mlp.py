"""A multilayer perceptron, trained by backpropagation: where its numbers lie, and how they start."""

import math
from collections.abc import Callable

import numpy as np

from livetaps.kernels.block import period_of
from livetaps.kernels.jit import Array
from livetaps.kernels.matrices import ROWS, WIDE
from livetaps.kernels.network import batched, grouped, layout, standardise, swept
from livetaps.kernels.network.activations import ACTIVATIONS
from livetaps.kernels.simd import REGISTER_BYTES
from livetaps.rules import Rule
from livetaps.spec import Spec
from livetaps.spec.optimisers import OPTIMISERS, is_optimised

CACHE_LINE = 64  # bytes
# Bytes that stay in the nearest cache. The widest registers are slower to store, so groups pay sooner.
SMALL_LAYER = (28 if REGISTER_BYTES > 32 else 32) << 10
LARGE_GROUP = 1 << 18  # values in the rows that a group's samples take, in all layers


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
        self.period = period_of(max(self.width, 8 * self.batch))  # a review copies all that is learned
        self._lanes = REGISTER_BYTES // self.dtype.itemsize
        units = [*spec["hidden"], self.outputs]
        self._shapes = list(zip([self.width, *units], units, strict=False))  # fan-in and units
        self.weights_shape = (sum((fan_in + 1) * units for fan_in, units in self._shapes),)

        self.setup = np.zeros(len(units), layout.SETUP)
        self.setup["units"] = units
        self.setup["padded"] = [_rounded_up(count, self._lanes) for count in units]
        self.setup["activation"] = [list(ACTIVATIONS).index(name) for name in spec["activation"]]
        self.setup["softmax"][-1] = bool(spec["classes"])
        self._net = net = self.setup[0]
        net["layers"] = len(units)
        net["leak"], net["batch"] = spec["leak"], self.batch
        net["direct"] = self.batch == 1 and not is_optimised(spec)
        self._optimiser = optimiser = OPTIMISERS[spec["optimizer"]]
        net["momentum"], net["decay"], net["corrected"] = (
            optimiser.momentum,
            optimiser.decay,
            optimiser.corrected,
        )
        self.adapt, net["group"] = self._kernel()
        self._choose_statistics()
        self._lay_out_learned()
        self._lay_out_work()

    def _kernel(self) -> tuple[Callable[..., None], int]:
        """The quicker kernel, and how many samples it holds at once.

        Longer groups pass over the first layer less often, but have more updates to look ahead over.
        """
        small = self.width * self._net["padded"] * self.dtype.itemsize <= SMALL_LAYER
        shallow = self.spec["activation"][1:] == ["linear"] and not self.spec["classes"]
        if self._net["direct"]:
            if small and shallow:
                return swept.adapt, swept.SAMPLES
            return grouped.adapt, ROWS if small else 3 * ROWS
        if self.batch == 1 and shallow:
            return swept.adapt_with_optimiser, swept.SAMPLES
        row = self.width + 2 * int(self.setup["padded"].sum())
        return batched.adapt, ROWS * min(max(LARGE_GROUP // (ROWS * row), 1), 10)

    def _choose_statistics(self) -> None:
        """softmax, tanh and sigmoid outputs fix the units of d, and relu fixes its zero."""
        net, numbers = self._net, np.finfo(self.dtype)
        last = "softmax" if self.spec["classes"] else self.spec["activation"][-1]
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
            net["changes"] = space.take(net["size"] * (self.batch > 1))
            net["moments"] = space.used
            for name in self._optimiser.moments:
                net[name] = space.take(net["size"])
            net["corrections"], net["filled"] = space.take(2), space.take(1)
        self._statistics = standardise.HEADER + net["columns"] * standardise.FIELDS
        net["statistics"] = space.take(self._statistics)
        self.size = int(space.used)

    def _lay_out_work(self) -> None:
        space, net, wide = _Space(self._lanes), self._net, WIDE * self._lanes
        group, in_rows = net["group"], self.adapt is batched.adapt
        for layer in self.setup:
            layer["span"] = self._stride(_rounded_up(layer["units"], wide))
            layer["live"] = space.take(layer["span"])
        net["centres"], net["gains"] = space.take(self.width), space.take(self.width)
        net["cleared"], rows = space.used, group if in_rows else 1
        for layer in self.setup:
            layer["outputs"], layer["deltas"] = (space.take(rows * layer["span"]) for _ in range(2))
        if self.adapt is grouped.adapt:
            net["sums"], net["pending"] = (space.take(group * net["span"]) for _ in range(2))
        if not in_rows:
            net["cleared"] = space.used
        slide = swept.SLIDE * (self.adapt in (swept.adapt, swept.adapt_with_optimiser))
        net["regressor_stride"] = self._stride(self._lanes + self.width + slide)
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

    def _like_weights(self, values: Array) -> list[Array]:
        return [view for layer in self._layers(values) for view in layer]

    def parts(self, learned: Array) -> dict[str, list[Array]]:
        net = self._net
        parts = {"weights": self._like_weights(learned)}
        if self.batch > 1:
            parts["batch"] = [learned[net["filled"] :][:1], *self._like_weights(learned[net["changes"] :])]
        # These bear the optimiser's name, so that a change of spec hands them to no other.
        for name in self._optimiser.moments:
            parts[f"{self.spec['optimizer']} {name}"] = self._like_weights(learned[net[name] :])
        if net["corrected"]:
            parts[f"{self.spec['optimizer']} corrections"] = [learned[net["corrections"] :][:2]]
        if net["columns"]:
            header, fields = np.split(learned[net["statistics"] :][: self._statistics], [standardise.HEADER])
            parts["statistics"] = [header, fields.reshape(standardise.FIELDS, -1).T]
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
