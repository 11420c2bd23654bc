"""The theory of the error bowl, applied to a recording or to given statistics."""

from collections.abc import Iterable, Sequence
from typing import Any

from livetaps.analysis.analyzer import Analyzer
from livetaps.analysis.bowl import Analysis
from livetaps.analysis.textbook import from_statistics
from livetaps.errors import Refused

__all__ = ["Analysis", "Analyzer", "analyze"]


def analyze(
    x: Any = None, d: Any = None, *, R: Any = None, r: Any = None, d_power: Any = None, **keys: Any
) -> Analysis:
    """Analyse x and d under the keys of a spec, or an iterable of (x, d) blocks, or the statistics R and r.

    >>> analyze([1, 2, 3, 5], [2, 5, 8, 13], taps=2).wiener.round(6)
    array([2., 1.])
    >>> analyze(R=[[2, 1], [1, 2]], r=[3, 0]).eigenvalues
    array([1., 3.])
    """
    if R is not None or r is not None or d_power is not None:
        if x is not None or d is not None or keys or R is None or r is None:
            raise Refused("give either R and r (and d_power if known), or x and d with the keys of a spec")
        return from_statistics(R, r, d_power)
    analyzer = Analyzer(**keys)
    in_blocks = d is None and isinstance(x, Iterable) and not hasattr(x, "shape")
    for block in x if in_blocks else [(x, d)]:
        if not isinstance(block, Sequence) or len(block) != 2:
            raise Refused("give x and d, or blocks that are each a pair (x, d); with predict, give d=d alone")
        analyzer.add(*block)
    return analyzer.result()
