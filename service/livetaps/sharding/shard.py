"""One shard, serving from a thread of whatever process holds it."""

import threading
from collections.abc import Iterable
from concurrent.futures import Future
from functools import partial
from typing import Any

from livetaps import wire
from livetaps.server import Server
from livetaps.sharding.placement import Address

_THE_FRONTS = ("bind", "publish", "feed", "workers", "webhook")


class Shard:
    """`options` and `streams` are the whole service's: it takes its own share of each.

    The state folder must already be claimed. `neighbours` counts the shards on this machine, by default all.
    `holder` is the `Store`'s.
    """

    def __init__(
        self,
        index: int,
        shards: int,
        listen_on: Address,
        options: dict[str, Any],
        streams: Iterable[wire.Open] = (),
        neighbours: int | None = None,
        holder: bytes = b"",
    ) -> None:
        own = {name: value for name, value in options.items() if name not in _THE_FRONTS}
        self.server = server = Server(
            *listen_on, streams=streams, shard=(index, shards), neighbours=neighbours, holder=holder, **own
        )
        self.address = Address(server.endpoint, server.publish, server.feed)
        self._thread = threading.Thread(target=server.run, name="livetaps-shard")
        self._thread.start()

    @property
    def fenced(self) -> bool:
        """Whether it has found that its slots have a later owner, and so stopped by itself."""
        return self.server.store.fenced

    def next_turn(self) -> Future[None]:
        """It is done once the loop has taken a turn, which one that hangs never does."""
        turn: Future[None] = Future()
        turn.set_running_or_notify_cancel()  # so that no cancelling can make the loop's call fail
        self.server.call_soon(partial(turn.set_result, None))
        return turn

    def stop(self) -> None:
        """Returns once it has served what had arrived, and made its snapshots."""
        self.server.stop()
        self._thread.join()

    def wait(self, timeout: float | None = None) -> bool:
        """Whether it has ended."""
        self._thread.join(timeout)
        return not self._thread.is_alive()
