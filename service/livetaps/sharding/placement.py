"""Where a stream lives: its name gives its slot, and shard i of n owns the slots s with s % n == i."""

import hashlib
from pathlib import Path
from typing import NamedTuple

SLOTS = 64


class Address(NamedTuple):
    """A shard's three endpoints."""

    requests: str
    publish: str
    feed: str


def key_of(name: str) -> str:
    """What stands for a stream's name on disk, since a name from the network must never become a path."""
    return hashlib.blake2b(name.encode(), digest_size=16).hexdigest()


def slot_of(key: str) -> int:
    return int(key[:2], 16) % SLOTS


def slot_for(name: str) -> int:
    return slot_of(key_of(name))


def shard_of(name: str, shards: int) -> int:
    return slot_for(name) % shards


def slots_of(index: int, shards: int) -> range:
    return range(index, SLOTS, shards)


def identity_of(state: Path) -> str:
    """The same for all who share a claimed state folder, and another for one made elsewhere at that path."""
    return key_of(f"{(state / 'format').stat().st_mtime_ns} {state.resolve()!r}")
