"""The network, as slow and as obvious as it can be."""

from itertools import pairwise

import numpy as np
from scipy.special import softmax

from livetaps.kernels.network.standardise import CLIP, FULL_POWER, GROWTH, INTERVAL, MEMORY, OPENING
from twins.optimisers import Optimiser

OPTIONS = {"adam": {"optimizer": "adam", "batch": 4, "hidden": [6, 5]}, "classes": {"classes": 3}}

ACTIVATIONS = {  # f(a) and f′(a)
    "linear": (lambda a: a, np.ones_like),
    "tanh": (np.tanh, lambda a: 1 - np.tanh(a) ** 2),
    "sigmoid": (lambda a: np.exp(-np.logaddexp(0, -a)), lambda a: (1 - np.tanh(a / 2) ** 2) / 4),
    "relu": (lambda a: np.maximum(a, 0), lambda a: 1.0 * (a > 0)),
}
SILENCE = np.finfo(float).tiny / np.finfo(float).eps


class Column:
    """The running statistics of one column of x or d."""

    def __init__(self, centred):
        self.centred = centred
        self.mean = self.variance = self.reach = self.centre = self.scale = 0.0
        self.count = 0
        self.changes, self.deviations = [], []

    def standard(self, value):
        return np.clip((value - self.centre) * (1 / self.scale if self.scale else 0), -CLIP, CLIP)

    def observe(self, value):
        """Whether the value calls for a revision at once."""
        deviation = value - self.mean
        if self.count:
            deviation = np.clip(deviation, -self.reach, self.reach)
            self.deviations.append(deviation)
            self.reach = max(self.reach, GROWTH * abs(deviation))
            return abs(deviation) > CLIP * self.scale
        if deviation**2 <= SILENCE:
            return False
        self.changes.append((abs(deviation), value))
        self.mean = self.centre = value
        return True

    def revise(self):
        if self.count:
            fresh, self.deviations = np.array(self.deviations), []
            self.count += len(fresh)
            if fresh @ fresh > SILENCE:
                memory = min(self.count, MEMORY)
                shift, kept = fresh.sum() / memory, 1 - len(fresh) / memory
                self.mean += shift
                self.variance = kept * self.variance + fresh @ fresh / memory - shift**2
                self.reach *= kept if self.count > MEMORY else 1
        elif len(self.changes) == OPENING:
            self.reach, self.mean = min(self.changes, key=lambda change: change[0])
            self.variance, self.count = self.reach**2, 1
        else:
            return
        self.centre = self.mean if self.centred else 0.0
        self.scale = np.sqrt(self.variance + (self.mean - self.centre) ** 2)
        self.reach = max(self.reach, GROWTH * self.scale)


class Twin:
    def __init__(self, spec, weights):
        self.spec = spec
        widths = [spec["taps"] * spec["inputs"], *spec["hidden"], spec["classes"] or spec["outputs"]]
        self.shapes = [(fan_in + 1, units) for fan_in, units in pairwise(widths)]
        self.weights = np.array(weights, float)
        self.gradients, self.optimiser = [], Optimiser(spec["optimizer"])
        last = "softmax" if spec["classes"] else spec["activation"][-1]
        self.x_columns = [Column(True) for _ in range(spec["inputs"] * spec["normalize"])]
        scales_d = spec["normalize"] and last in ("linear", "relu")
        self.d_columns = [Column(last == "linear") for _ in range(spec["outputs"] * scales_d)]
        self.wait = 0

    def step(self, u, d, mu):
        z, target, share = u, d, 1
        by_input = np.reshape(u, (self.spec["inputs"], -1))
        if self.x_columns:
            ages = np.arange(self.spec["taps"])
            pairs = zip(self.x_columns, by_input, strict=True)
            z = np.concatenate([column.standard(taps) * (ages < column.count) for column, taps in pairs])
            share = FULL_POWER / max(FULL_POWER, z @ z)
        if self.d_columns:
            target = np.array([c.standard(value) for c, value in zip(self.d_columns, d, strict=True)])
        y, gradient = self._propagate(z, target)
        if self.d_columns:
            y = np.array([c.centre + c.scale * value for c, value in zip(self.d_columns, y, strict=True)])
        if mu:
            self._observe([*by_input[:, 0], *d])
            self.gradients.append(share * gradient)
            if len(self.gradients) == self.spec["batch"]:
                direction, self.gradients = self.optimiser.direction(-np.mean(self.gradients, 0)), []
                self.weights = (1 - mu * self.spec["leak"]) * self.weights + mu * direction
        return y

    def _propagate(self, z, target):
        """The outputs, and the gradient of ‖y − target‖² / 2, or of the cross-entropy with classes."""
        pieces = np.split(self.weights, np.cumsum([rows * units for rows, units in self.shapes])[:-1])
        layers, o = [], z
        for piece, shape, name in zip(pieces, self.shapes, self.spec["activation"], strict=True):
            (function, slope), w, inputs = ACTIVATIONS[name], piece.reshape(shape), np.append(1, o)
            layers.append((w, inputs, slope(inputs @ w)))
            o = function(inputs @ w)
        if self.spec["classes"]:
            o = softmax(o)
        gradients, error = [], o - target
        for w, inputs, slopes in reversed(layers):
            gradients.insert(0, np.outer(inputs, error * slopes).ravel())
            error = w[1:] @ (error * slopes)
        return o, np.concatenate(gradients)

    def _observe(self, values):
        columns = self.x_columns + self.d_columns
        surprises = [column.observe(value) for column, value in zip(columns, values, strict=False)]
        self.wait -= 1
        if self.wait <= 0 or any(surprises):
            for column in columns:
                column.revise()
            self.wait = min([INTERVAL, *(column.count / 4 for column in columns if column.count)])
