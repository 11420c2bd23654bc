"""Where a service is, and the keys to it. ZeroMQ is imported only once it is reached for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import livetaps_client

if TYPE_CHECKING:
    from livetaps_client import Client, Monitor
    from livetaps_client.keys import KeyFile
    from livetaps_client.overview import Event, Overview

CONNECT_TIMEOUT = 2.0  # seconds: a person would rather hear soon that there is no service


@dataclass(frozen=True)
class Service:
    """What is None is left to the environment."""

    to: str | None
    secret_key: "KeyFile" = None
    server_key: "KeyFile" = None

    @property
    def _keys(self) -> dict[str, Any]:
        return {"secret_key": self.secret_key, "server_key": self.server_key}

    def client(self, timeout: float = 10.0) -> "Client":
        return livetaps_client.Client(self.to, timeout, connect_timeout=CONNECT_TIMEOUT, **self._keys)

    def monitor(self, streams: Sequence[str] | None, **options: Any) -> "Monitor":
        return livetaps_client.Monitor(self.to, streams, **options, **self._keys)

    def overview(self, on_event: "Callable[[Event], None]" = lambda event: None) -> "Overview":
        from livetaps_client.overview import Overview

        return Overview(self.to, on_event=on_event, **self._keys)
