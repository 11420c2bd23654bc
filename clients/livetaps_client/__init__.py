"""Talk to a livetaps service: `Client` feeds and controls streams, and `Monitor` watches them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from livetaps_client.aio import AsyncClient, AsyncMonitor, AsyncStream
    from livetaps_client.client import Client, Stream
    from livetaps_client.history import History
    from livetaps_client.link import NoAnswer
    from livetaps_client.messages import Message
    from livetaps_client.monitor import Monitor
    from livetaps_client.recordings.weights import Weights

__all__ = [
    "AsyncClient",
    "AsyncMonitor",
    "AsyncStream",
    "Client",
    "History",
    "Message",
    "Monitor",
    "NoAnswer",
    "Stream",
    "Weights",
]
_MODULES = {
    "Client": "client",
    "Stream": "client",
    "NoAnswer": "link",
    "History": "history",
    "Message": "messages",
    "Monitor": "monitor",
    "Weights": "recordings.weights",
}


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'aio')}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
