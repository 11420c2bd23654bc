"""The service: socket → decode → stream → Filter → reply, publish."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from livetaps.server.assembly import Server

__all__ = ["Server"]


def __getattr__(name: str) -> Any:
    # A front shares the sockets, keys and metrics here, and has no use for numba.
    if name == "Server":
        from livetaps.server.assembly import Server

        return Server
    raise AttributeError(f"module 'livetaps.server' has no attribute {name!r}")
