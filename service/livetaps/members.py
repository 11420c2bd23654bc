"""Members of a bank, as users choose them and as messages name them."""

from typing import Any

import numpy as np

from livetaps.errors import Refused
from livetaps.samples import Array, Shape

_MOST_NAMED = 10


def checked_members(members: Any, axis: Shape) -> Array | None:
    """An index, several, or a mask with a flag for each member, as sorted indices. None stays None."""
    if members is None:
        return None
    if not axis:
        raise Refused("members needs a bank, and this is a lone filter")
    (bank,) = axis
    wanted = f"members must be indices from 0 to {bank - 1:,}, or {bank:,} flags"
    try:
        chosen = np.atleast_1d(sorted(members) if isinstance(members, set | frozenset) else members)
    except (ValueError, TypeError):
        raise Refused(wanted) from None
    if chosen.dtype == bool and chosen.shape == (bank,):
        return np.flatnonzero(chosen)
    if chosen.ndim > 1 or (chosen.size and chosen.dtype.kind not in "iu"):
        raise Refused(wanted)
    if (outside := chosen[(chosen < 0) | (chosen >= bank)] if chosen.size else chosen).size:
        raise Refused(f"there is no member {outside[0]}: {wanted}")
    return np.unique(chosen).astype(np.intp)


def named(members: Array | list[int]) -> str:
    """Such as "member 3" or "members 3, 8 and 21"."""
    names = [str(member) for member in members[:_MOST_NAMED]]
    if len(members) > _MOST_NAMED:
        names.append(f"{len(members) - _MOST_NAMED:,} more")
    if len(names) > 1:
        return f"members {', '.join(names[:-1])} and {names[-1]}"
    return f"member {names[0]}" if names else "no member"
