"""`on_divergence="stop"`: samples are taken up to the one that failed."""

from typing import Any

import numpy as np

from livetaps.errors import Diverged
from livetaps.filter import snapshot
from livetaps.filter.design import Design
from livetaps.kernels.jit import Array
from livetaps.kernels.pipeline import DIVERGED, LOGGED, MOSTLY_SKIPPED
from livetaps.kernels.state import State
from livetaps.members import named


def run_up_to_failure(
    design: Design, state: State, scratch: Any, x: Array, d: Array, y: Array, e: Array
) -> tuple[int, int]:
    """The news, and the number of results. The kernel cannot take samples back, so the call is run again.

    The members of a bank share their count, so all of them stop at the first divergence of any.
    """
    now, taken = state.progress, y.size
    undo, start = snapshot.undoer(state, max(x.size, y.size)), int(now["count"][0])
    while (news := int(design.process(state, scratch, x, d, y[:taken], e[:taken]))) & DIVERGED:
        failed = design.concerned(DIVERGED)
        design.concerned(MOSTLY_SKIPPED)
        at = int(now["diverged_at"][failed].min())
        failed, taken = failed[now["diverged_at"][failed] == at], (at - start) * design.shapes.outputs
        undo()
        design.take_readings(scratch)
    if taken == y.size:
        return news, taken
    design.concerned(MOSTLY_SKIPPED)
    rows = failed if design.members else slice(None)
    state.learned[rows] = state.candidate[rows] = state.good[rows]
    now["stopped"][failed], now["diverged_at"][failed], now["strikes"][failed] = True, at, 0
    now["divergences"][failed] += 1
    return LOGGED, taken


def stopped(design: Design, state: State, y: Array, e: Array) -> Diverged:
    """What a filter that has stopped raises, with the results that the call did give."""
    now, bank = state.progress, bool(design.members)
    who = f"{named(np.flatnonzero(now['stopped']))} of the bank" if bank else "the filter"
    error = Diverged(
        f"{who} diverged at sample {now['diverged_at'][now['stopped']].min():,} and {'the bank ' * bank}has "
        "stopped, with its last good weights; set a smaller mu, or reset it, to carry on",
        count=int(now["count"][0]),
    )
    error.y, error.e = (results.reshape(-1, *design.shapes.y_row).copy() for results in (y, e))
    return error
