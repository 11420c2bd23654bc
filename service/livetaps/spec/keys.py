"""The keys that algorithms share, and how one is declared. Each family adds its own keys to the table."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from livetaps.errors import TooLarge
from livetaps.spec.kinds import REQUIRED, Choice, Flag, Integer, Key, Number, Several, Text
from livetaps.spec.schedules import Step

Spec = dict[str, Any]

MOST_TAPS = 1 << 20
MOST_COLUMNS = 1 << 16
MOST_MEMBERS = 1 << 20
MOST_TONES = 1 << 10
MOST_ORDER = 15
MOST_CLASSES = 1 << 12
MOST_WEIGHTS = 1 << 24
MOST_DELAY = 1 << 24

KEYS: dict[str, Key] = {
    "taps": Key(Integer(1, MOST_TAPS), None, "how many recent samples of each input the filter sees"),
    "inputs": Key(Integer(1, MOST_COLUMNS), 1, "columns of x"),
    "outputs": Key(Integer(1, MOST_COLUMNS), 1, "columns of d"),
    "bank": Key(Integer(1, MOST_MEMBERS), None, "that many independent filters with this spec, fed together"),
    "dtype": Key(
        Choice(("float64", "float32", "complex128", "complex64")),
        "float64",
        "the type of the samples and weights",
    ),
    "mu": Key(Step(), REQUIRED, "the step size"),
    "eps": Key(Number(), None, "added to the input's power; by default it follows the signal"),
    "leak": Key(Number(), 0.0, "shrinks the weights by mu times this at each update"),
    "bias": Key(Flag(), False, "also learn a constant offset"),
    "delay": Key(Integer(-MOST_DELAY, MOST_DELAY), 0, "samples by which x is held back; negative holds d"),
    "predict": Key(Integer(1, MOST_DELAY), None, "there is no x: the input is d, this many samples earlier"),
    "tones": Key(
        Several(Number(-1e308), MOST_TONES), None, "sinusoids at these frequencies in Hz, as inputs"
    ),
    "harmonics": Key(Integer(1, MOST_TONES), 1, "how many multiples of each tone, itself included"),
    "notch": Key(Number(), None, "the width in Hz over which each tone follows its line"),
    "feedback": Key(Integer(0, MOST_COLUMNS), None, "how many past values of d the filter also sees"),
    "polynomial": Key(Integer(2, MOST_ORDER), None, "also sees the powers of each tap, up to this order"),
    "volterra": Key(Integer(2, MOST_ORDER), None, "also sees all products of the taps, up to this order"),
    "classes": Key(Integer(2, MOST_CLASSES), None, "d is the number of one of this many classes, from 0"),
    "labels": Key(Several(Text(), MOST_CLASSES), None, "a name for each class"),
    "reach": Key(
        Integer(0, MOST_DELAY), None, "how many samples late `learn` may bring d; by default 65,536"
    ),
    "rate": Key(Number(above=True), None, "samples a second"),
    "on_divergence": Key(
        Choice(("recover", "stop", "ignore")), "recover", "what to do if the filter blows up"
    ),
}
_COMMON = ("taps", "inputs", "outputs", "bank", "dtype", "delay", "predict", "reach", "rate", "on_divergence")
# An algorithm whose regressor can gain a constant, by `bias`, can gain these too.
TERMS = ("tones", "harmonics", "notch", "feedback", "polynomial", "volterra")


def limit_weights(count: int, spec: Spec) -> None:
    """Refuse a spec that needs `count` weights in each of its filters, if that is too many in all."""
    count *= spec["bank"] or 1
    if count > MOST_WEIGHTS:
        raise TooLarge(f"this spec needs {count:,} weights; the limit is {MOST_WEIGHTS:,}")


def results_of(spec: Spec) -> int:
    """The columns of y and e."""
    columns: int = spec.get("classes") or spec["outputs"]
    return columns


def settle_linear(spec: Spec) -> None:
    limit_weights(spec["taps"] * spec["inputs"] * spec["outputs"], spec)


@dataclass(frozen=True)
class Algorithm:
    summary: str
    rule: str  # "module:class" under livetaps.rules, named so that reading a spec loads no compiler
    takes: tuple[str, ...]  # beyond the keys that all take
    defaults: dict[str, Any] = field(default_factory=dict)
    settle: Callable[[Spec], None] = settle_linear  # checks and fills in what depends on several keys
    structure: tuple[str, ...] = ()  # unless y = wᵀu, the keys that give what it learns its meaning
    reconstructs: bool = False  # there is no d: the target is x itself

    @cached_property
    def keys(self) -> dict[str, Key]:
        takes = {*_COMMON, *self.takes}
        takes |= {*TERMS * ("bias" in takes), *["labels"] * ("classes" in takes)}
        return {
            name: replace(key, default=self.defaults[name]) if name in self.defaults else key
            for name, key in KEYS.items()
            if name in takes
        }
