"""Adaptive filters that learn as the samples arrive."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from livetaps.analysis import Analysis, analyze
    from livetaps.errors import Diverged, FilterWarning, Refused
    from livetaps.filter import Filter
    from livetaps.spec import weight_groups
    from livetaps.spec.files import read_spec

__version__ = "0.1.0"
__all__ = [
    "Analysis",
    "Diverged",
    "Filter",
    "FilterWarning",
    "Refused",
    "analyze",
    "read_spec",
    "weight_groups",
]
_HOMES = {
    "Analysis": "livetaps.analysis",
    "analyze": "livetaps.analysis",
    "Filter": "livetaps.filter",
    "read_spec": "livetaps.spec.files",
    "weight_groups": "livetaps.spec",
}


def __getattr__(name: str) -> Any:
    # Importing numba takes most of a second, which programs that only talk to a server need not pay.
    if name in __all__:
        return getattr(import_module(_HOMES.get(name, "livetaps.errors")), name)
    raise AttributeError(f"module 'livetaps' has no attribute {name!r}")
