"""A shard as a Ray actor."""

import asyncio
import logging
import os
import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING

from livetaps.cluster.connection import ray
from livetaps.cluster.plan import Plan
from livetaps.server.process import allow_many_files, settle_in
from livetaps.sharding.placement import Address

if TYPE_CHECKING:
    from livetaps.sharding.shard import Shard

log = logging.getLogger("livetaps.cluster")

PULSE = 1.0  # seconds between a shard's answers, while nothing changes


@dataclass(frozen=True)
class Home:
    """Where one life of a shard is spent."""

    address: Address
    node: str
    pid: int


class ShardActor:
    """It takes over its slots only when the front asks where it is.

    So it never does without the front's lock on the folder. And a failure to start is an answer, to be
    asked for again, whereas Ray gives up for good on an actor whose constructor fails.
    """

    def __init__(self, index: int, plan: Plan) -> None:
        self._index, self._plan, self._stopping = index, plan, False
        self._shard: Shard | None = None
        plan.start_log(plan.options["log"])
        allow_many_files()

    async def home(self, known: Home | None) -> Home:
        """At once if that is news. If the shard's loop hangs, so does this."""
        self._shard = shard = self._shard or self._start()
        home = Home(shard.address, ray.get_runtime_context().get_node_id(), os.getpid())
        if home == known:
            await asyncio.sleep(PULSE)
            await asyncio.wrap_future(shard.next_turn())
        return home

    async def stop(self) -> None:
        self._stopping = True
        if self._shard:
            self._shard.stop()

    def _start(self) -> "Shard":
        from livetaps.sharding.shard import Shard

        plan = self._plan
        address = plan.shard_address(ray.util.get_node_ip_address())
        shard = Shard(self._index, plan.shards, address, plan.options, plan.streams, plan.neighbours)
        settle_in()
        threading.Thread(target=self._end_with, args=[shard], daemon=True).start()
        return shard

    def _end_with(self, shard: "Shard") -> None:
        """If this is the life that Ray knows of, Ray then starts another, which takes the slots back."""
        shard.wait()
        if not self._stopping:
            log.error("Shard %d has %s.", self._index, "a later owner" if shard.fenced else "failed")
            os._exit(1)
