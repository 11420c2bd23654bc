"""`serve --workers`, beside the single server."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import count
from random import Random

from benchmarks import Row, Run, duel
from benchmarks.service import dealer, exchange, pin_to_one_core, push, service_process, signals
from livetaps.sharding.placement import shard_of
from livetaps_client import Client

STREAMS, TAPS, BLOCK, BLOCKS, TRIPS = 8, 4096, 4096, 16, 200


def names_on(shard: int, shards: int) -> Iterator[str]:
    return (name for name in map("s{}".format, count()) if shard_of(name, shards) == shard)


def heavy_streams(stack: ExitStack, endpoint: str) -> Run:
    client, (x, d) = stack.enter_context(Client(endpoint)), signals(BLOCK)
    sources = [names_on(shard, 2) for shard in range(2)]
    streams = [client.open(next(sources[n % 2]), "nlms", taps=TAPS, mu=0.5) for n in range(STREAMS)]

    def run() -> None:
        for _ in range(BLOCKS):
            for stream in streams:
                stream.send(x, d)
        for stream in streams:
            stream.flush()

    return run


def filter_bound(stack: ExitStack) -> tuple[Run, Run]:
    single, endpoint = service_process(stack)
    pin_to_one_core(stack, single.pid)  # or it would use every core, since it runs long pushes in threads
    return heavy_streams(stack, front_of_two(stack)), heavy_streams(stack, endpoint)


def front_of_two(stack: ExitStack) -> str:
    return service_process(stack, "--workers", "2")[1]


def trips(stack: ExitStack, endpoint: str, route: str) -> Run:
    client = stack.enter_context(Client(endpoint))
    stream, (x, d) = client.open("bench", "nlms", taps=32, mu=0.5), signals(64)
    if route == "Client":
        return lambda: [stream.process(x, d) for _ in range(TRIPS)]
    if route == "plain client" and (shards := client.info().get("shards")):
        endpoint = shards[shard_of("bench", len(shards))]
    return partial(exchange, dealer(stack, endpoint), push(64), TRIPS, 1)


def round_trip(stack: ExitStack, route: str) -> tuple[Run, Run]:
    pin_to_one_core(stack, os.getpid())
    return trips(stack, front_of_two(stack), route), trips(stack, service_process(stack)[1], route)


def rows(_: Random) -> Iterator[Row]:
    goal = 1.4 if len(os.sched_getaffinity(0)) <= 2 else 1.7  # on two cores, the client takes its part
    name = f"workers: two of them, {STREAMS} streams of {TAPS:,} taps"
    yield duel(name, "one core", goal, STREAMS * BLOCK * BLOCKS, filter_bound)
    for route, goal in (("Client", 1 / 1.1), ("plain client", 1 / 1.1), ("through the front", None)):
        name = f"workers: round trip of 64, {route}"
        yield duel(name, "single server", goal, TRIPS, round_trip, route, unit="trip")
