"""Which kernel runs a bank, and the constants and memory that it is given."""

from collections.abc import Callable

import numpy as np

from livetaps.kernels.bank import abreast, in_turn, seats, sweep
from livetaps.kernels.bank.lanes import CACHE_LINE
from livetaps.kernels.block import aligned_zeros
from livetaps.kernels.jit import Array
from livetaps.kernels.lms import settings_for
from livetaps.kernels.state import Scratch
from livetaps.rules import Rule, setup_of
from livetaps.rules.lms import Lms
from livetaps.spec.families.lms import LOSSES

_MOST_TAPS = 96  # for a full vector of members. Beyond that, a member's own taps fill the vectors better
_MOST_STAGED = 1 << 14  # values of x or d, for the members that are staged together
_RUN = 16  # samples that a group takes before the next. Each is four more streams for the memory to serve


def _lanes(rule: Rule) -> int:
    return CACHE_LINE // rule.dtype.itemsize


def _groups(rule: Rule) -> int:
    """Of members that are swept together. 0 if they go in turn."""
    members: int = rule.spec["bank"]
    groups = -(-members // _lanes(rule))
    fits = isinstance(rule, Lms) and rule.inputs == rule.outputs == 1
    return groups if fits and members > 1 and rule.taps * groups * _lanes(rule) <= _MOST_TAPS * members else 0


def _height(rule: Rule) -> int:
    """The rows of a tile."""
    return sweep.WEIGHTS + 2 * rule.taps + 1


def kernel_for(rule: Rule) -> Callable[..., int]:
    return abreast.process if _groups(rule) else in_turn.process


def layout_for(rule: Rule, pipeline: int = 0, largest: float = 0.0) -> Array:
    spec, columns = rule.spec, max(rule.inputs, rule.outputs)
    together = min(spec["bank"], max(1, 2 * CACHE_LINE // (columns * rule.dtype.itemsize)))
    leak, bias = spec.get("leak") or 0, bool(spec.get("bias"))
    return setup_of(
        pipeline=pipeline,  # its address
        size=rule.size,
        together=together,
        rows=min(rule.period, max(1, _MOST_STAGED // (together * columns))),  # that a member takes at once
        # For the sweep
        run=_RUN,
        taps=rule.taps,
        line=sweep.WEIGHTS + rule.taps,  # the row at which it begins
        height=_height(rule),
        offset=int(rule.places["offset"][0]) if bias and _groups(rule) else 0,  # its place in `learned`
        loudest=largest**2 / 2,  # a power that is surely not that of a missing sample
        loss=LOSSES.index(spec["loss"]) if _groups(rule) else 0,
        threshold=float(spec.get("threshold") or 0),
        leaks=leak > 0,
        biased=bias,
        **settings_for(leak, bias, rule.normalised, rule.dtype),
    )


def seating_bytes(rule: Rule) -> int:
    lane = _height(rule) * rule.dtype.itemsize + seats.SEAT.itemsize
    return _groups(rule) * (_lanes(rule) * lane + seats.GROUP.itemsize)


def new_seating(rule: Rule) -> tuple[Array, Array, Array]:
    """The tiles, groups and seats."""
    lanes = _groups(rule) * _lanes(rule)
    tiles = aligned_zeros(lanes * _height(rule), rule.dtype)
    return tiles, np.zeros(_groups(rule), seats.GROUP), np.zeros(lanes, seats.SEAT)


def new_scratch(
    rule: Rule, layout: Array, plan: Array, member: Scratch, line_size: int
) -> in_turn.BankScratch:
    members, dtype, sizes = rule.spec["bank"], rule.dtype, layout[0]
    staged = sizes["together"] * (sizes["rows"] * max(rule.inputs, rule.outputs) + in_turn.PADDING)
    undelayed = plan.copy()
    undelayed["holds_d"] = False
    return in_turn.BankScratch(
        layout=layout,
        member=member,
        line=np.zeros(line_size, dtype),
        staged=np.zeros((4, staged), dtype),
        news=np.zeros(members, np.uint8),
        mu=np.zeros(members),
        plan=undelayed,
        columns=aligned_zeros(4 * _RUN * _lanes(rule), dtype).reshape(4, -1),
        steps=aligned_zeros(_RUN * _lanes(rule), dtype),
        places=np.zeros((2, _lanes(rule)), np.intp),
    )
