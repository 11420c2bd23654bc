"""Through the service, on loopback TCP, with each server in a process of its own."""

import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import msgpack
import numpy as np
import zmq

from benchmarks import Row, Run
from livetaps_client import Client

TRIPS, BLOCKS, MESSAGES, SENDS = 200, 64, 5000, 20_000


def started(stack: ExitStack, *arguments: object) -> tuple[subprocess.Popen, str]:
    command = [sys.executable, *map(str, arguments)]
    child = stack.enter_context(
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    )
    stack.callback(child.terminate)
    return child, next(found[0] for line in child.stdout if (found := re.search(r"tcp://[\d.]+:\d+", line)))


def service_process(stack: ExitStack, *flags: str) -> tuple[subprocess.Popen, str]:
    state = stack.enter_context(TemporaryDirectory())
    serve = ("-m", "livetaps_client", "serve", "--bind", "tcp://127.0.0.1:*")
    return started(stack, *serve, "--state", state, *flags)


def dealer(stack: ExitStack, endpoint: str) -> zmq.Socket:
    socket = stack.enter_context(zmq.Context.instance().socket(zmq.DEALER))
    socket.connect(endpoint)
    return socket


def peer(stack: ExitStack, *arguments: object) -> zmq.Socket:
    return dealer(stack, started(stack, Path(__file__).with_name("peers.py"), *arguments)[1])


def pin_to_one_core(stack: ExitStack) -> None:
    """Every thread, and so every child. Otherwise a round trip mostly times the waking of cores."""
    cores = os.sched_getaffinity(0)

    def pin(to: set[int]) -> None:
        for thread in Path("/proc/self/task").iterdir():
            os.sched_setaffinity(int(thread.name), to)

    pin({max(cores)})
    stack.callback(pin, cores)


def exchange(socket: zmq.Socket, frame: bytes, count: int, window: int) -> None:
    for sent in range(count + window - 1):
        if sent < count:
            socket.send(frame)
        if sent >= window - 1:
            socket.recv()


def signals(count: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((2, count))


def push(count: int, stream: str = "bench") -> bytes:
    x, d = signals(count)
    return msgpack.packb({"op": "push", "stream": stream, "x": x.tobytes(), "d": d.tobytes()})


def opened(stack: ExitStack, taps: int, *flags: str):
    client = stack.enter_context(Client(service_process(stack, *flags)[1]))
    return client.endpoint, client.open("bench", "nlms", taps=taps, mu=0.5)


def plain_client(stack: ExitStack, taps: int, block: int, count: int, window: int) -> Run:
    return partial(exchange, dealer(stack, opened(stack, taps)[0]), push(block), count, window)


def round_trip(stack: ExitStack, plain: bool) -> tuple[Run, Run]:
    pin_to_one_core(stack)
    theirs = partial(exchange, peer(stack, "echo"), push(64), TRIPS, 1)
    if plain:
        return plain_client(stack, 32, 64, TRIPS, 1), theirs
    stream, (x, d) = opened(stack, 32)[1], signals(64)

    def ours() -> None:
        for _ in range(TRIPS):
            stream.process(x, d)

    return ours, theirs


def blocks(stack: ExitStack, taps: int, plain: bool) -> tuple[Run, Run]:
    theirs = partial(exchange, peer(stack, "minimal", taps), push(4096), BLOCKS, 16)
    if plain:
        return plain_client(stack, taps, 4096, BLOCKS, 16), theirs
    return partial(opened(stack, taps)[1].process, *signals(4096 * BLOCKS)), theirs


def messages(stack: ExitStack) -> tuple[Run, Run]:
    return plain_client(stack, 32, 1, MESSAGES, 500), partial(
        exchange, peer(stack, "echo"), push(1), MESSAGES, 500
    )


def sends(stack: ExitStack) -> tuple[Run, Run]:
    stream, (x, d) = opened(stack, 32)[1], signals(SENDS)

    def ours() -> None:
        for x_now, d_now in zip(x, d, strict=True):
            stream.send(x_now, d_now)
        stream.flush()

    return ours, partial(exchange, peer(stack, "minimal", 32), push(1), SENDS, 500)


def metered(stack: ExitStack, block: int, count: int, window: int) -> tuple[Run, ...]:
    pin_to_one_core(stack)
    endpoints = (opened(stack, 32, *flags)[0] for flags in (("--metrics", "127.0.0.1:0"), ()))
    return tuple(partial(exchange, dealer(stack, each), push(block), count, window) for each in endpoints)


def stacked(make: Callable[..., tuple[Run, Run]], *arguments: object):
    @contextmanager
    def runs() -> Iterator[tuple[Run, Run]]:
        with ExitStack() as stack:
            yield make(stack, *arguments)

    return runs


def rows() -> Iterator[Row]:
    for plain, client in ((True, "plain client"), (False, "Client")):
        yield Row(
            f"service, round trip of 64, {client}", "echo", 1 / 1.5, TRIPS, stacked(round_trip, plain), "trip"
        )
        for taps, goal in ((32, 1), (512, 1.75)):
            name = f"service, blocks of 4,096, {taps} taps, {client}"
            yield Row(name, "minimal loop", goal, 4096 * BLOCKS, stacked(blocks, taps, plain))
    yield Row("service, one-sample messages, plain client", "echo", 0.5, MESSAGES, stacked(messages))
    for name, *shape in (("round trip of 64", 64, TRIPS, 1), ("one-sample messages", 1, MESSAGES, 500)):
        yield Row(
            f"service with --metrics, {name}", "without", 0.9, shape[1], stacked(metered, *shape), "push"
        )
    yield Row("service, one sample a send, Client", "minimal loop", 5, SENDS, stacked(sends))
