"""Rows that hold ten times the work to at most eleven times as long."""

from collections.abc import Callable
from contextlib import ExitStack

from benchmarks import Lineup, Row, Timed
from benchmarks.jobs import Job


def scaling_row(name: str, through: Callable[[Job, ExitStack], Timed], sized: Callable[[int], Job]) -> Row:
    """`sized(10)` has ten times the work of `sized(1)`, in more samples or else in each sample."""

    def line_up(stack: ExitStack) -> Lineup:
        small, large = sized(1), sized(10)
        in_each_sample = small.block == large.block and small.filters == large.filters
        run, units = through(small, stack)
        tenth = Timed(run, units / 10 if in_each_sample else units)
        return Lineup(through(large, stack), {"a tenth of it, ten times": tenth})

    return Row(name, line_up, 10 / 11)
