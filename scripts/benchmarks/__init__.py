"""Benchmarks, each a ratio to the fastest peer.

`matrix` lists the jobs, and `peers` says who else can do them. Each module of `rows` times something of ours.
"""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

Run = Callable[[], object]


class Timed(NamedTuple):
    run: Run
    units: float  # samples or calls in one run


@dataclass(frozen=True)
class Lineup:
    ours: Timed
    peers: Mapping[str, Timed | None] = field(default_factory=dict)  # None: it is not installed
    plain: Timed | None = None  # ours again, without the row's options


@dataclass(frozen=True)
class Row:
    name: str
    line_up: Callable[[ExitStack], Lineup | str]  # or the name of what it needs and is not installed
    goal: float | None = 2.0  # the least ratio of the fastest peer's time to ours
    unit: str = "sample"
    multiply_adds: float | None = None  # the textbook's for each unit, in real numbers
    dtype: str = "float64"


def afterwards(stack: ExitStack, run: Callable[..., object], *arguments: object) -> None:
    """Like `stack.callback`, but not after an error or Ctrl-C, which may have ended the servers too."""

    @stack.push
    def on_exit(error_type: type | None, *_: object) -> None:
        if error_type is None:
            run(*arguments)


def duel(
    name: str,
    peer: str,
    goal: float | None,
    units: int,
    runs: Callable[..., tuple[Run, ...]],
    *arguments: object,
    unit: str = "sample",
) -> Row:
    """A row with one peer. `runs(stack, *arguments)` gives our run and the peer's, which do as much."""

    def line_up(stack: ExitStack) -> Lineup:
        ours, theirs = runs(stack, *arguments)
        return Lineup(Timed(ours, units), {peer: Timed(theirs, units)})

    return Row(name, line_up, goal, unit)
