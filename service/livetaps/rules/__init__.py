"""The update rules. Each lays out its own weights and names its own kernel; `Filter` does the rest."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from itertools import accumulate
from typing import Any

import numpy as np

from livetaps.kernels.block import period_of
from livetaps.kernels.guard import UNKNOWN
from livetaps.kernels.jit import Array
from livetaps.spec import ALGORITHMS, Spec
from livetaps.spec.keys import results_of
from livetaps.spec.terms import has_terms


class Rule(ABC):
    """What follows from a spec. It holds no state, so filters with one spec can share it.

    A rule whose spec has no `mu` gets steps of 1, and of 0 where it must not learn.
    """

    adapt: Callable[..., None]  # the kernel, as a plain function: see `kernels.block`
    setup: Array  # the records that the kernel is given
    size: int  # elements in `learned`
    work: int = 0  # elements of scratch that one period needs
    batch: int = 1  # samples to an update, by which the schedule advances
    history: int = 0  # samples before the oldest tap that the kernel may read from the line
    normalised: bool = False  # whether the kernel reads `block.eps`
    stability: int = UNKNOWN  # what limits its step, for the guard
    blind: bool = False  # whether it learns where d is missing. It then writes its own target in `block.d`
    inner: "Rule | None" = None  # one that the kernel calls, at the address that it finds in setup["inner"]

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.dtype = np.dtype(spec["dtype"])
        self.taps: int = spec["taps"] or 1
        self.inputs: int = spec["inputs"]
        self.outputs = results_of(spec)
        self.width = self.taps * self.inputs
        self.filling: int = spec.get("filling", self.taps - 1)  # samples before the regressor is full
        self.period = period_of(self.width)
        self.structure = ALGORITHMS[spec["algorithm"]].structure
        self.linear = not self.structure
        self.weights_shape = (
            *(n for n in (self.outputs, self.inputs) if n > 1),
            self.taps,
        )  # as users see it
        self.shown = ("weights", "offset") if self.linear and spec.get("bias") else ("weights",)

    @property
    def cost(self) -> int:
        """Roughly, the multiply-adds that a sample takes."""
        return self.size

    @abstractmethod
    def parts(self, learned: Array) -> dict[str, list[Array]]:
        """Writable views of all that matters in `learned`, by name; whatever they leave out starts as zero.

        A part is its views, flattened and joined. Parts are what is saved, so neither their order nor their
        size may depend on the processor.
        """

    def start(self, learned: Array) -> None:  # noqa: B027
        """Turn zeros into the state before the first sample."""

    def read(self, learned: Array, name: str) -> Array:
        """One of `shown`, flat. It is the part of that name, unless the rule keeps it in another form."""
        return learned.take(self.places[name])

    def write(self, learned: Array, name: str, values: Array) -> None:
        learned[self.places[name]] = values

    @cached_property
    def places(self) -> dict[str, Array]:
        """For each part, where its values lie in `learned`."""
        parts = self.parts(np.arange(self.size, dtype=np.int32))
        return {name: np.concatenate([view.ravel() for view in views]) for name, views in parts.items()}

    def newest_first(self, rows: Array) -> Array:
        """A view in the users' order, of each output's weights laid out like a regressor."""
        return rows.reshape(self.outputs, self.taps, self.inputs)[:, ::-1].transpose(0, 2, 1)

    def chain(self) -> list["Rule"]:
        return [self, *(self.inner.chain() if self.inner else ())]


def setup_of(**fields: Any) -> Array:
    """One record, whose type follows from the values."""
    record = [(name, np.asarray(value).dtype, np.shape(value)) for name, value in fields.items()]
    return np.array([tuple(fields.values())], np.dtype(record, align=True))


def starts_of(lengths: dict[str, int], alignment: int = 1) -> dict[str, int]:
    """Where each array starts when they are laid end to end, and the `end` of them all."""
    ends = accumulate(length + -length % alignment for length in lengths.values())
    return dict(zip([*lengths, "end"], [0, *ends], strict=True))


def rule_for(spec: Spec) -> Rule:
    module, name = ALGORITHMS[spec["algorithm"]].rule.split(":")
    if has_terms(spec):
        module, name = "terms", "WithTerms"
    rule: Rule = getattr(import_module(f"{__name__}.{module}"), name)(spec)
    return rule
