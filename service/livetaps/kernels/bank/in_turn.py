"""A bank of any rule: each member goes through the pipeline in its turn."""

from typing import NamedTuple

from livetaps.kernels.block import SLACK, call_pipeline
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.pipeline import DIVERGED
from livetaps.kernels.state import STOP, ZERO, Scratch, State, at, copy

OF_MEMBERS = slice(State._fields.index("held"), len(State._fields))  # the arrays with a row for each
PADDING = 8  # between members' staged samples, so that they do not compete for the same sets of the cache
_FEW = 8  # members


class Bank(NamedTuple):
    """A `State`, and then what `abreast` keeps from one call to the next: see `seats`."""

    plan: Array
    progress: Array
    setup: Array
    schedule: Array
    held: Array
    line: Array
    sums: Array
    learned: Array
    candidate: Array
    good: Array
    tiles: Array
    groups: Array
    seats: Array


class BankScratch(NamedTuple):
    layout: Array  # a record of constants: see `filter.bank_layout`
    member: Scratch
    line: Array  # lent to each member in turn
    staged: Array  # the x, d, y and e of a few members, each in a row
    news: Array  # for each member, the bits that the pipeline has returned. Their reader clears them
    mu: Array  # for each member, what the pipeline leaves when it is given no samples
    # For `abreast`
    plan: Array  # without the delay
    columns: Array  # a group's x, d, y and e, where they cannot be used in place
    steps: Array  # a vector for each sample
    places: Array  # two rows of integers, with one for each lane


class Signals(NamedTuple):
    x: Array
    d: Array
    y: Array
    e: Array


@inlined
def state_of(bank: Bank, member: int, line: Array, size: int) -> State:
    m = at(member)
    weights = bank.learned[m][:size], bank.candidate[m][:size], bank.good[m][:size]
    return State(
        bank.plan, bank.progress[m:], bank.setup, bank.schedule, bank.held[m], line, bank.sums[m], *weights
    )


@kernel
def _transpose(
    source: Array, outer: int, inner: int, target: Array, shape: tuple[int, int, int], to: tuple[int, int]
) -> None:
    """Copy cells of shape[2] values. Cell (i, j) lies at i · outer + j · inner, and goes likewise by `to`."""
    if shape[1] < _FEW:  # then j is no good for the innermost loop
        outer, inner, to, shape = inner, outer, (to[1], to[0]), (shape[1], shape[0], shape[2])
    for i in range(shape[0]):
        for k in range(shape[2]):
            for j in range(shape[1]):
                target[at(i * to[0] + j * to[1] + k)] = source[at(i * outer + j * inner + k)]


@inlined
def run_member(bank: Bank, scratch: BankScratch, member: int, state: State, own: Signals) -> int:
    """Its signals are its own alone. `state` has the scratch's line."""
    now, history = state.progress[0], state.plan[0].history
    copy(bank.line[at(member)], ZERO, state.line, ZERO + SLACK, history)
    now.end, scratch.member.log[0].member = SLACK + history, member
    news: int = call_pipeline(scratch.layout[0].pipeline, state, scratch.member, own.x, own.d, own.y, own.e)
    copy(state.line, now.end - history, bank.line[at(member)], ZERO, history)
    now.end = history
    scratch.mu[at(member)] = scratch.member.mu[0]
    scratch.news[at(member)] |= news
    return news


@inlined
def _run_members(
    bank: Bank, scratch: BankScratch, signals: Signals, first: int, count: int, start: int, rows: int
) -> int:
    """Take `rows` samples from `start` on, for up to `layout.together` members, which share cache lines."""
    members, inputs, outputs, news = bank.progress.size, bank.plan[0].inputs, bank.plan[0].outputs, 0
    stride, corner = rows * max(inputs, outputs) + PADDING, start * members + first
    x, d, y, e = scratch.staged[0], scratch.staged[1], scratch.staged[2], scratch.staged[3]
    cells, d_rows = (rows, count, outputs), rows if signals.d.size else ZERO
    _transpose(
        signals.x[corner * inputs :], members * inputs, inputs, x, (rows, count, inputs), (inputs, stride)
    )
    _transpose(
        signals.d[corner * outputs :],
        members * outputs,
        outputs,
        d,
        (d_rows, count, outputs),
        (outputs, stride),
    )
    for member in range(first, first + count):
        low = (member - first) * stride
        high = low + rows * outputs
        own = Signals(x[low:], d[low : low + d_rows * outputs], y[low:high], e[low:high])
        state = state_of(bank, member, scratch.line, scratch.layout[0].size)
        news |= run_member(bank, scratch, member, state, own)
    _transpose(y, outputs, stride, signals.y[corner * outputs :], cells, (members * outputs, outputs))
    _transpose(e, outputs, stride, signals.e[corner * outputs :], cells, (members * outputs, outputs))
    return news


@inlined
def must_stop(bank: Bank, news: int) -> bool:
    """The members are then left at different samples, so the caller has to undo the call."""
    stop: bool = news & DIVERGED != 0 and bank.plan[0].on_divergence == STOP
    return stop


@kernel
def run_all(bank: Bank, scratch: BankScratch, signals: Signals) -> int:
    layout, members = scratch.layout[0], bank.progress.size
    samples, news = signals.y.size // (members * bank.plan[0].outputs), 0
    for start in range(0, max(samples, 1), layout.rows):
        for first in range(0, members, layout.together):
            count, rows = min(layout.together, members - first), min(layout.rows, samples - start)
            news |= _run_members(bank, scratch, signals, first, count, start, rows)
        if must_stop(bank, news):
            break
    return news


def process(bank: Bank, scratch: BankScratch, x: Array, d: Array, y: Array, e: Array) -> int:
    """As `pipeline.process` does for one filter."""
    return run_all(bank, scratch, Signals(x, d, y, e))
