"""The part of a service that one server holds: all of it, or a shard's slots and its share of the limits."""

import os
from dataclasses import dataclass

from livetaps.errors import Moved, Refused, shown
from livetaps.sharding.placement import SLOTS, shard_of, slots_of

# For all the servers of a service on one machine.
MOST_STREAMS = 100_000
MOST_MEMORY = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2  # in filters


@dataclass(frozen=True)
class Share:
    index: int = 0
    shards: int = 1
    neighbours: int = 1  # shards on this machine, counting this one

    def __post_init__(self) -> None:
        if not 0 <= self.index < self.shards <= SLOTS:
            raise Refused(f"there is no shard {self.index} of {self.shards}: there can be 1 to {SLOTS}")

    @property
    def slots(self) -> range:
        return slots_of(self.index, self.shards)

    @property
    def most_streams(self) -> int:
        return MOST_STREAMS // self.neighbours

    @property
    def most_memory(self) -> int:
        return MOST_MEMORY // self.neighbours

    def of_the_disk(self, keep: int) -> int:
        return keep * len(self.slots) // SLOTS

    def holds(self, name: str) -> bool:
        return self.shards == 1 or shard_of(name, self.shards) == self.index

    def check(self, name: str) -> None:
        if not self.holds(name):
            raise Moved(
                f"stream {shown(name)} belongs to shard {shard_of(name, self.shards)} of {self.shards}, "
                f"and this is shard {self.index}; ask at the service's own address"
            )
