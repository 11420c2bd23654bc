"""How much memory a filter needs, known from its spec before any is taken."""

import functools
import json

from livetaps.rules import rule_for
from livetaps.spec import Spec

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
    return int(
        _FIXED + (3 * rule.size + 2 * (rule.taps + rule.history) * rule.inputs + held) * rule.dtype.itemsize
    )
