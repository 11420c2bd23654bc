"""The backlog's kernels. Short calls need them, where NumPy would take many times as long as the filter."""

from typing import NamedTuple

from livetaps.kernels.jit import Array, kernel
from livetaps.kernels.state import ZERO, any_beyond, copy, fill, flag_whole_rows

# A sample's mark, unless it had its measurement. SPOILED joins either where its x was missing.
WAITING, ANSWERED, SPOILED = 1, 2, 4


class Rings(NamedTuple):
    """They are empty if the samples cannot be kept this way."""

    end: Array  # of one value: the places from here on had their measurement
    marks: Array
    x: Array  # flat


@kernel
def lacks(d: Array, largest: float) -> bool:
    return d.size == 0 or any_beyond(d, ZERO, d.size, largest)


@kernel
def _write(source: Array, start: int, count: int, ring: Array, end: int) -> None:
    """Put in the values that come just before that place."""
    slot, last, count = end % ring.size, start + count, min(count, ring.size)
    unwrapped = min(count, slot)
    copy(source, last - unwrapped, ring, slot - unwrapped, unwrapped)
    copy(source, last - count, ring, ring.size - count + unwrapped, count - unwrapped)


@kernel
def _mark(marks: Array, d: Array, outputs: int, largest: float) -> None:
    flag_whole_rows(marks[: d.size], d, outputs, largest)
    for i in range(marks.size):
        marks[i] = 0 if d.size and marks[i] else WAITING


@kernel
def keep(plans: Array, progress: Array, line: Array, x: Array, d: Array, rings: Rings) -> bool:
    """Put the samples that are about to be taken in the rings, unless an x is missing."""
    plan, now, marks = plans[0], progress[0], rings.marks
    if not marks.size or now.tainted or any_beyond(x, ZERO, x.size, plan.largest):
        return False
    samples, earlier = x.size // plan.inputs, plan.taps * plan.inputs
    _write(line, now.end - earlier, earlier, rings.x, now.count * plan.inputs)
    _write(x, ZERO, x.size, rings.x, (now.count + samples) * plan.inputs)
    end = now.count + samples
    place = max(min(rings.end[0], now.count), end - marks.size)
    while place < end:
        slot = place % marks.size
        run = marks[slot : slot + (now.count if place < now.count else end) - place]
        if place < now.count:  # those since the last that were kept had their measurements
            fill(run, ZERO, run.size, 0.0)
        else:
            _mark(run, d[(place - now.count) * plan.outputs :], plan.outputs, plan.largest)
        place += run.size
    rings.end[0] = end
    return True
