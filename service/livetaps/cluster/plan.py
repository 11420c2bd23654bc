"""What every actor is told of the service. Ray keeps it, and tells it again to one that restarts."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from livetaps import wire
from livetaps.errors import Refused
from livetaps.server.access import access_for
from livetaps.server.sockets import endpoints
from livetaps.sharding.placement import Address
from livetaps.store.folder import default_folder


@dataclass(frozen=True)
class Plan:
    """Keys are in the options as paths, so they never pass through Ray."""

    options: dict[str, Any]
    streams: list[wire.Open]
    shards: int
    neighbours: int  # the most shards that are expected on one machine, whose memory they share
    front_host: str
    start_log: Callable[[str], object]  # given the option `log`

    @property
    def state(self) -> Path:
        return Path(self.options["state"])

    def shard_address(self, host: str) -> Address:
        """Where a shard on that host listens. A service for one machine alone keeps to loopback."""
        if host == self.front_host and not (self.options["secret_key"] or self.options["insecure"]):
            host = "127.0.0.1"
        return Address(*[f"tcp://[{host}]:*" if ":" in host else f"tcp://{host}:*"] * 3)


def lasting(options: dict[str, Any]) -> dict[str, Any]:
    """The options such that they mean the same in any process, at any restart."""
    front = endpoints(options["bind"], options["publish"], options["feed"])
    named = dict(zip(("bind", "publish", "feed"), front, strict=True))
    for name, address in (named | {"metrics": options["metrics"] or ""}).items():
        if address.endswith((":*", ":0")):
            raise Refused(f"--{name} needs a fixed port on a cluster, for the front to keep if it restarts")
    access_for(front, options)
    options = options | named | {"state": options["state"] or default_folder()}
    return {name: value.absolute() if isinstance(value, Path) else value for name, value in options.items()}
