"""How much memory a filter needs, known from its spec before any is taken."""

import functools
import json

from livetaps.filter.bank_layout import seating_bytes
from livetaps.filter.design import aligned_size
from livetaps.kernels.state import PROGRESS
from livetaps.rules import rule_for
from livetaps.spec import Spec
from livetaps.spec.late import sample_bytes

_FIXED = 16 << 10


def memory_of(spec: Spec) -> int:
    """In bytes, roughly."""
    return _memory(json.dumps(spec | {"mu": None}))


@functools.lru_cache(256)
def _memory(text: str) -> int:
    spec = json.loads(text)
    rule = rule_for(spec)
    held = abs(spec["predict"] or spec["delay"]) * max(rule.inputs, rule.outputs)
    # The guard keeps two more copies of what is learned.
    weights, history = 3 * aligned_size(rule), (rule.taps + rule.history) * rule.inputs
    member = PROGRESS.itemsize + (weights + history + held + 3 * rule.outputs) * rule.dtype.itemsize
    backlog = (spec["reach"] or 0) * sample_bytes(spec)  # the usual one is made only if it is needed
    seating = seating_bytes(rule) if spec["bank"] else 0
    return int(_FIXED + backlog + seating + history * rule.dtype.itemsize + (spec["bank"] or 1) * member)
