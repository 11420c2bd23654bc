"""What being watched costs the service, beside the same service with nobody watching."""

import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from multiprocessing import get_context
from random import Random

import zmq

from benchmarks import Row, Run, duel
from benchmarks.service import dealer, exchange, opened, pin_to_one_core, push, service_process, signals
from livetaps import wire
from livetaps.samples import Shapes
from livetaps.server.envelope import Envelope
from livetaps.spec import resolve
from livetaps_client import Client, Monitor
from livetaps_client.messages import read_message

DASHBOARD = ("overview", "envelope", "window", "events")
SAMPLES = 4096 * 2048  # in a run: enough to span some of the service's rounds
STREAMS, PASSES, TRIPS, QUARTER = 1000, 2, 5000, 2_500_000


def beside(stack: ExitStack, work, *arguments: object) -> None:
    """In a process of its own, from when it says that it is ready."""
    context = get_context("spawn")
    child = context.Process(target=work, args=(ready := context.Event(), *arguments))
    child.start()
    stack.callback(child.join)
    stack.callback(child.terminate)
    if not ready.wait(60):
        raise TimeoutError(f"{work.__name__} did not start")


def watch(ready, endpoint: str, kinds: tuple[str, ...]) -> None:
    with Monitor(endpoint, "bench", kinds) as monitor:
        ready.set()
        for _ in monitor:
            pass


def feed_all(ready, feed: str) -> None:
    """Each stream gets a block twice a second, so that every row is new in every overview."""
    socket, frames = zmq.Context().socket(zmq.PUSH), [push(64, f"s{index}") for index in range(STREAMS)]
    socket.connect(feed)
    ready.set()
    while True:
        for start in range(0, STREAMS, STREAMS // 20):
            for frame in frames[start : start + STREAMS // 20]:
                socket.send(frame)
            time.sleep(0.02)


def watched(stack: ExitStack, kinds: tuple[str, ...], block: int, samples: int) -> tuple[Run, Run]:
    endpoints = [opened(stack) for _ in range(2)]
    beside(stack, watch, endpoints[0], kinds)
    ours, theirs = (
        partial(exchange, dealer(stack, endpoint), push(block), samples // block, 16)
        for endpoint in endpoints
    )
    return ours, theirs


def crowded(stack: ExitStack) -> Client:
    client = stack.enter_context(Client(service_process(stack)[1], timeout=120))
    for index in range(STREAMS):
        client.open(f"s{index}", "nlms", taps=32)
    beside(stack, feed_all, client.info()["feed"])
    return client


def freshness(stack: ExitStack) -> tuple[Run, Run]:
    """A run lasts from a push until the overview shows it. Each begins just too late for a pass."""
    client = crowded(stack)
    monitor, probe = stack.enter_context(Monitor(client.endpoint, kinds="overview")), client.stream("s0")
    socket, frame = dealer(stack, client.endpoint), push(1, probe.name)

    def ours() -> None:
        for _ in range(PASSES):
            socket.send(frame)
            count = wire.decode(socket.recv())["count"]
            for message in monitor:
                if any(row["stream"] == "s0" and row["count"] >= count for row in message.streams):
                    break

    return ours, partial(time.sleep, PASSES)


def round_trips(stack: ExitStack) -> tuple[Run, Run]:
    """One at a time and over several passes, so that any stall of the loop adds to the run."""
    endpoints = [crowded(stack).endpoint for _ in range(2)]
    beside(stack, watch, endpoints[0], ("overview",))
    ours, theirs = (partial(exchange, dealer(stack, each), push(64, "s0"), TRIPS, 1) for each in endpoints)
    return ours, theirs


def reading(stack: ExitStack) -> tuple[Run, Run]:
    """The subscriber's own work on a quarter of a second of errors, at ten million samples a second."""
    e, shapes = signals(QUARTER)[0], Shapes(resolve({"algorithm": "nlms", "taps": 32}))
    (envelope := Envelope(shapes, 0)).add(e)
    pieces = [{"at": at} | wire.pack_array("e", e[at : at + 8192]) for at in range(0, QUARTER, 8192)]

    def reader(kind: str, messages: list[dict]) -> Run:
        topic, payloads = wire.topic(kind, "bench"), [wire.encode({"stream": "bench"} | m) for m in messages]
        return lambda: deque((read_message(topic, payload) for payload in payloads), 0)

    return reader("envelope", [envelope.fields()]), reader("errors", pieces)


def metered(stack: ExitStack, block: int, count: int, window: int) -> tuple[Run, ...]:
    pin_to_one_core(stack, os.getpid())
    endpoints = (opened(stack, *flags) for flags in (("--metrics", "127.0.0.1:0"), ()))
    return tuple(partial(exchange, dealer(stack, each), push(block), count, window) for each in endpoints)


def rows(_: Random) -> Iterator[Row]:
    alone = "unwatched"
    for name, kinds, block, samples in (
        ("a dashboard's subscriptions", DASHBOARD, 4096, SAMPLES),
        ("a dashboard's subscriptions", DASHBOARD, 64, SAMPLES // 16),
        ("envelope", ("envelope",), 4096, SAMPLES),
    ):
        name = f"monitoring: {name}, blocks of {block:,}"
        yield duel(name, alone, 0.9, samples, watched, kinds, block, samples)
    yield duel(
        "monitoring: overview's lag, 1,000 live streams", "a second", 1, PASSES, freshness, unit="pass"
    )
    yield duel("monitoring: round trips, overview of 1,000", alone, None, TRIPS, round_trips, unit="trip")
    yield duel("monitoring: reading an envelope", "reading errors", 50, QUARTER, reading)
    for name, block, count, window in (
        ("round trip of 64", 64, 200, 1),
        ("one-sample messages", 1, 5000, 500),
    ):
        name = f"monitoring: --metrics, {name}"
        yield duel(name, "without", 0.9, count, metered, block, count, window, unit="push")
