"""Every key of a spec and every algorithm. Python, the wire, config files and flags all read these tables."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

from livetaps.errors import Refused, TooLarge
from livetaps.spec.kinds import REQUIRED, Choice, Flag, Integer, Key, Number, Several
from livetaps.spec.schedules import Step

Spec = dict[str, Any]

MOST_TAPS = 1 << 20
MOST_COLUMNS = 1 << 16
MOST_WEIGHTS = 1 << 24
MOST_DELAY = 1 << 24
ACTIVATIONS = ("linear", "tanh", "sigmoid", "relu")

KEYS: dict[str, Key] = {
    "taps": Key(Integer(1, MOST_TAPS), REQUIRED, "how many recent samples of each input the filter sees"),
    "inputs": Key(Integer(1, MOST_COLUMNS), 1, "columns of x"),
    "outputs": Key(Integer(1, MOST_COLUMNS), 1, "columns of d"),
    "dtype": Key(Choice(("float64",)), "float64", "the type of the samples and weights"),
    "mu": Key(Step(), REQUIRED, "the step size"),
    "eps": Key(Number(), None, "added to the input's power; by default it follows the signal"),
    "leak": Key(Number(), 0.0, "shrinks the weights by mu times this at each update"),
    "bias": Key(Flag(), False, "also learn a constant offset"),
    "delay": Key(Integer(-MOST_DELAY, MOST_DELAY), 0, "samples by which x is held back; negative holds d"),
    "predict": Key(Integer(1, MOST_DELAY), None, "there is no x: the input is d, this many samples earlier"),
    "rate": Key(Number(above=True), None, "samples a second"),
    "on_divergence": Key(
        Choice(("recover", "stop", "ignore")), "recover", "what to do if the filter blows up"
    ),
    "hidden": Key(Several(Integer(1, MOST_COLUMNS), 256), [16], "the widths of the hidden layers"),
    "activation": Key(
        Several(Choice(ACTIVATIONS), 257), None, "tanh by default; for all hidden layers, or for each layer"
    ),
    "optimizer": Key(Choice(("sgd",)), "sgd", "how gradients become steps"),
    "batch": Key(Integer(1, 1 << 20), 1, "samples whose gradients are averaged into one update"),
    "normalize": Key(Flag(), True, "standardise the inputs and d by running statistics"),
    "seed": Key(Integer(0, 2**63 - 1), 0, "draws the first weights"),
}
_COMMON = ("taps", "inputs", "outputs", "dtype", "delay", "predict", "rate", "on_divergence")


def limit_weights(count: int) -> None:
    if count > MOST_WEIGHTS:
        raise TooLarge(f"this spec needs {count:,} weights; the limit is {MOST_WEIGHTS:,}")


def _settle_network(spec: Spec) -> None:
    """Give every layer, the last too, its own activation."""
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
    widths = [spec["taps"] * spec["inputs"], *spec["hidden"], spec["outputs"]]
    limit_weights(sum((fan_in + 1) * units for fan_in, units in pairwise(widths)))


def _settle_linear(spec: Spec) -> None:
    limit_weights(spec["taps"] * spec["inputs"] * spec["outputs"])


@dataclass(frozen=True)
class Algorithm:
    summary: str
    rule: str  # "module:class" under livetaps.rules, named so that reading a spec loads no compiler
    takes: tuple[str, ...]  # beyond the keys that all take
    defaults: dict[str, Any] = field(default_factory=dict)
    settle: Callable[[Spec], None] = _settle_linear  # checks and fills in what depends on several keys
    structure: tuple[str, ...] = ()  # unless y = wᵀu, the keys that give what it learns its meaning

    @cached_property
    def keys(self) -> dict[str, Key]:
        return {
            name: replace(key, default=self.defaults[name]) if name in self.defaults else key
            for name, key in KEYS.items()
            if name in _COMMON or name in self.takes
        }


ALGORITHMS: dict[str, Algorithm] = {
    "lms": Algorithm("least mean squares", "lms:Lms", ("mu", "leak", "bias"), {"mu": 0.01}),
    "nlms": Algorithm(
        "normalised least mean squares", "lms:Nlms", ("mu", "eps", "leak", "bias"), {"mu": 0.5}
    ),
    "mlp": Algorithm(
        "a neural network, trained by backpropagation",
        "mlp:Mlp",
        ("mu", "leak", "bias", "hidden", "activation", "optimizer", "batch", "normalize", "seed"),
        {"mu": 0.01, "bias": True},
        _settle_network,
        ("taps", "hidden", "activation", "batch", "normalize"),
    ),
}
