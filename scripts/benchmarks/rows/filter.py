"""The matrix through `Filter.process`."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from random import Random

from benchmarks import Lineup, Row, Timed, afterwards, matrix
from benchmarks.jobs import Job, job
from benchmarks.peers import PEERS, peers_for
from benchmarks.scaling import scaling_row
from livetaps import Filter


def through_filter(job: Job, stack: ExitStack) -> Timed:
    filters = [Filter(**job.given) for _ in range(job.streams)]
    timed = job.feeding([each.process for each in filters])

    def require_sound() -> None:
        if filters[0].stats["divergences"]:
            raise RuntimeError("the filter diverged, so it did not do the work that the row names")

    afterwards(stack, require_sound)
    if job.streams == 1:
        while filters[0].count < job.spec["taps"]:  # so that the taps are full
            timed.run()
    return timed


def beside_peers(job: Job, stack: ExitStack) -> Lineup:
    plain = through_filter(job.without_options(), stack) if job.options else None
    return Lineup(through_filter(job, stack), peers_for(job, stack), plain)


def beside_bare_loop(job: Job, stack: ExitStack) -> Lineup:
    """All that is left of Python's part is the call itself, which no real program could manage."""
    (theirs,) = PEERS["baseline.c"].filters(job)
    calls = [theirs.ready(job.block, x, d, *theirs.results_for(job.block)) for x, d in job.blocks()]
    bare = Timed(lambda: [call() for call in calls], job.units)
    return Lineup(through_filter(job, stack), {"baseline.c, pointers ready made": bare})


def row(job: Job, prefix: str = "") -> Row:
    line_up = partial(beside_peers, job)
    return Row(
        f"Filter: {prefix}{job.name}", line_up, multiply_adds=job.multiply_adds, dtype=job.spec["dtype"]
    )


def rows(random: Random) -> Iterator[Row]:
    yield from {each.name: row(each) for each in matrix.in_process()}.values()
    yield from {each.name: row(each, "drawn, ") for each in matrix.drawn(random, 24)}.values()
    for each in (job("nlms", taps, block=block) for taps in (32, 512) for block in (7, 160)):
        yield Row(f"Filter: {each.name}, beside the bare loop", partial(beside_bare_loop, each), None)
    for name, sized in matrix.SCALINGS.items():
        yield scaling_row(f"Filter: scaling, {name}", through_filter, sized)
