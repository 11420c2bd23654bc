"""Neural networks."""

import math
from itertools import pairwise

from livetaps.errors import Refused
from livetaps.spec.keys import MOST_COLUMNS, Algorithm, Spec, results_of
from livetaps.spec.kinds import Choice, Flag, Integer, Key, Several
from livetaps.spec.optimisers import OPTIMISERS, settle_optimiser
from livetaps.spec.terms import group_sizes

ACTIVATIONS = ("linear", "tanh", "sigmoid", "relu")

KEYS = {
    "hidden": Key(Several(Integer(1, MOST_COLUMNS), 256), [16], "the widths of the hidden layers"),
    "activation": Key(
        Several(Choice(ACTIVATIONS), 257), None, "tanh by default; for all hidden layers, or for each layer"
    ),
    "optimizer": Key(Choice(tuple(OPTIMISERS)), "sgd", "how gradients become steps"),
    "batch": Key(Integer(1, 1 << 20), 1, "samples whose gradients are averaged into one update"),
    "normalize": Key(Flag(), True, "make the step independent of the signals' scale"),
    "seed": Key(Integer(0, 2**63 - 1), 0, "draws the first weights"),
}


def layer_shapes(spec: Spec) -> list[tuple[int, int]]:
    """Of the matrices that follow one another in the weights. Row 0 of each holds its units' biases."""
    widths = [sum(group_sizes(spec).values()), *spec["hidden"], results_of(spec)]
    return [(fan_in + 1, units) for fan_in, units in pairwise(widths)]


def _settle_network(spec: Spec) -> None:
    """Give every layer, the last too, its own activation."""
    if spec["dtype"].startswith("complex"):
        raise Refused("mlp takes real samples, so dtype must be float64 or float32")
    depth = len(spec["hidden"])
    named = spec["activation"] or ["tanh"] * depth
    if not spec["bias"]:
        raise Refused("mlp always learns a bias; leave bias out, or set it to true")
    if len(named) not in (1, depth, depth + 1):
        raise Refused(
            f"activation has {len(named)} names for {depth} hidden layers: give one for all of them, "
            "one for each, or one more for the output layer"
        )
    spec["activation"] = [*(named * max(depth, 1) if len(named) == 1 else named), "linear"][: depth + 1]
    if spec["classes"] and spec["activation"][-1] != "linear":
        raise Refused(
            f"with classes the output layer is a softmax, so it cannot be {spec['activation'][-1]}: "
            "give activation for the hidden layers only"
        )
    settle_optimiser(sum(map(math.prod, layer_shapes(spec))), spec)


ALGORITHMS = {
    "mlp": Algorithm(
        "a neural network, trained by backpropagation",
        "mlp:Mlp",
        ("mu", "leak", "bias", "classes", *KEYS),
        {"mu": None, "bias": True},
        _settle_network,
        ("taps", "hidden", "activation", "batch", "normalize", "classes"),
    ),
}
