"""What livetaps refuses, in-process and over the wire alike."""

import difflib
from collections.abc import Collection, Sequence
from typing import Any, ClassVar


class Refused(ValueError):
    """A call or request that was not carried out. `code` and `details` are what a reply holds."""

    code: ClassVar[str] = "bad_request"

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message)
        self.details = details

    @property
    def count(self) -> int | None:
        """The samples taken so far, where the refusal is about position."""
        return self.details.get("count")


class UnknownStream(Refused):
    code = "unknown_stream"


class TooLarge(Refused):
    code = "too_large"


class Conflict(Refused):
    code = "conflict"


class Gap(Refused):
    code = "gap"


class Expired(Refused):
    code = "expired"


class Forbidden(Refused):
    code = "forbidden"


class Moved(Refused):
    """The shard that was asked does not own the stream, or no longer does."""

    code = "moved"


class Unavailable(Refused):
    """The stream's shard was away for as long as the front would wait."""

    code = "unavailable"


class Interrupted(Refused):
    """The stream's shard was lost with the request. Unlike other refusals, it may have been carried out."""

    code = "interrupted"


class Storage(Refused):
    code = "storage"


class Damaged(Storage):
    """A journal holds bytes that no crash explains."""


class Failed(Refused):
    """A fault of the service's own."""

    code = "internal"


class Diverged(Refused):
    """With `on_divergence="stop"`. `y` and `e` hold the results of the samples that the call did take."""

    code = "diverged"
    y: Any = None
    e: Any = None


class FilterWarning(UserWarning):
    """The filter carried on, but something about its input or its step needs attention."""


def shown(value: object) -> str:
    """A user's value as it may appear in a message: short, escaped, and never walked into."""
    if isinstance(value, str):
        return repr(value if len(value) <= 60 else value[:57] + "...")
    if value is None or isinstance(value, float | bool) or (isinstance(value, int) and abs(value) < 1e30):
        return str(value)
    return "a map" if isinstance(value, dict) else f"a value of type {type(value).__name__}"


def listed(values: Sequence[object], most: int = 20) -> str:
    """The first of a user's values, each as `shown` has it."""
    return ", ".join(map(shown, values[:most])) + (", ..." if len(values) > most else "")


def unknown(what: str, name: object, known: Collection[str]) -> Refused:
    """The refusal of a name that is not among `known`, with a guess at what was meant."""
    close = difflib.get_close_matches(name[:60], known, 1) if isinstance(name, str) else []
    guess = f" (did you mean {close[0]}?)" if close else ""
    return Refused(f"unknown {what} {shown(name)}{guess}; allowed: {', '.join(known)}")
