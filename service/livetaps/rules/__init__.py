"""The update rules. Each lays out its own weights and names its own kernel; `Filter` does the rest."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib import import_module
from typing import ClassVar

import numpy as np

from livetaps.kernels.block import period_of
from livetaps.kernels.jit import Array
from livetaps.spec import ALGORITHMS, Spec


class Rule(ABC):
    """What follows from a spec. It holds no state, so filters with one spec can share it."""

    adapt: Callable[..., None]  # the kernel, as a plain function: see `kernels.block`
    setup: Array  # the records that the kernel is given
    size: int  # elements in `learned`
    work: int = 0  # elements of scratch that one period needs
    batch: int = 1  # samples to an update, by which the schedule advances
    weights_shape: tuple[int, ...]  # as users see it
    normalised: ClassVar[bool] = False  # whether the kernel reads `block.eps`

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.dtype = np.dtype(spec["dtype"])
        self.taps: int = spec["taps"]
        self.inputs: int = spec["inputs"]
        self.outputs: int = spec["outputs"]
        self.width = self.taps * self.inputs
        self.period = period_of(self.width)
        self.structure = ALGORITHMS[spec["algorithm"]].structure
        self.linear = not self.structure

    @abstractmethod
    def parts(self, learned: Array) -> dict[str, list[Array]]:
        """Writable views of all that matters in `learned`, by name; whatever they leave out starts as zero.

        A part is its views, flattened and joined. Parts are what is saved, so neither their order nor their
        size may depend on the processor. Users see `weights`, and `offset` if it is there.
        """

    def start(self, learned: Array) -> None:  # noqa: B027
        """Turn zeros into the state before the first sample."""


def rule_for(spec: Spec) -> Rule:
    module, name = ALGORITHMS[spec["algorithm"]].rule.split(":")
    rule: Rule = getattr(import_module(f"{__name__}.{module}"), name)(spec)
    return rule
