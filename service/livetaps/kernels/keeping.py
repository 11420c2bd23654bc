"""The backlog's kernels. Short calls need them, where NumPy would take many times as long as the filter."""

from livetaps.kernels.jit import Array
from livetaps.kernels.state import any_beyond, at

# A sample's mark, unless it had its measurement. SPOILED joins either where its x was missing.
WAITING, ANSWERED, SPOILED = 1, 2, 4


def lacks(d: Array, largest: float) -> bool:
    return d.size == 0 or any_beyond(d, 0, d.size, largest)


def keep(plans: Array, progress: Array, line: Array, x: Array, d: Array, ring: Array, marks: Array) -> int:
    """Put the samples that are about to be taken in the rings. Gives how many: 0 if an x is missing."""
    plan, now = plans[0], progress[0]
    if now.tainted or any_beyond(x, 0, x.size, plan.largest):
        return 0
    samples, earlier = x.size // plan.inputs, plan.taps * plan.inputs
    to = (now.count - plan.taps) % marks.size * plan.inputs
    for i in range(-earlier, x.size):
        ring[at(to)] = x[at(i)] if i >= 0 else line[at(now.end + i)]
        to = to + 1 if to + 1 < ring.size else 0
    to = now.count % marks.size
    for i in range(samples):
        marks[at(to)] = WAITING * (d.size == 0 or any_beyond(d, i * plan.outputs, plan.outputs, plan.largest))
        to = to + 1 if to + 1 < marks.size else 0
    return int(samples)
