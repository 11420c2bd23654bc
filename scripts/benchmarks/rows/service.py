"""The matrix through the service, from `Client` and from a plain pyzmq client.

The peer is a minimal server that runs the same job in C, fed by that plain client.
"""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, product
from random import Random
from typing import Any

import msgpack
import numpy as np
import zmq

from benchmarks import Lineup, Row, Run, Timed, afterwards, duel, matrix, service
from benchmarks.jobs import LONG, Block, Job, job
from benchmarks.peers import Program, peers_for, programs_for, settings_of, whole_blocks
from benchmarks.scaling import scaling_row
from benchmarks.service import dealer, exchange, pin_to_one_core, push, shared
from livetaps_client import Client

_numbers = count()


@dataclass(frozen=True)
class Traffic:
    job: Job
    pipelined: bool = False  # else each block waits for its results, and all run on one core
    subscribers: int = 0  # to every error

    @property
    def name(self) -> str:
        watched = f", {self.subscribers} subscribed" * bool(self.subscribers)
        return self.job.name + ", pipelined" * self.pipelined + watched

    @property
    def window(self) -> int:
        """The pushes that may be unanswered."""
        return min(max(2**16 // self.job.block, 4), 500) if self.pipelined else 1


def ask(socket: zmq.Socket, requests: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Gives the last reply."""
    for start in range(0, len(requests), 200):
        for request in (some := requests[start : start + 200]):
            socket.send(msgpack.packb(request))
        for _ in some:
            if not (reply := msgpack.unpackb(socket.recv()))["ok"]:
                raise RuntimeError(reply["error"])
    return reply


def new_names(job: Job) -> list[str]:
    return [f"s{next(_numbers)}" for _ in range(job.streams)]


def subscribe(stack: ExitStack, socket: zmq.Socket, stream: str, subscribers: int) -> None:
    topic, publish = f"errors/{stream}/", ask(socket, [{"op": "info"}])["publish"]
    service.started(stack, *service.PEER_PROGRAMS, "listen", publish, topic, subscribers)
    while not ask(socket, [{"op": "info", "subscribed": topic}])["subscribed"]:
        time.sleep(0.01)


def plain_client(
    socket: zmq.Socket, traffic: Traffic, names: list[str], blocks: list[Block], **fields: Any
) -> Timed:
    pack, dtype = msgpack.Packer().pack, np.dtype(traffic.job.spec["dtype"])
    pushes = [(name, np.asarray(x), d if d is None else np.asarray(d)) for x, d in blocks for name in names]
    window = min(traffic.window, len(pushes))

    def receive() -> object:
        reply = msgpack.unpackb(socket.recv())
        if not reply["ok"]:
            raise RuntimeError(reply["error"])
        return "y" in reply and (np.frombuffer(reply["y"], dtype), np.frombuffer(reply["e"], dtype))

    def run() -> None:
        for sent, (name, x, d) in enumerate(pushes, 1):
            request = {"op": "push", "stream": name, "x": x.tobytes(), **fields}
            if d is not None:
                request["d"] = d.tobytes()
            socket.send(pack(request))
            if sent >= window:
                receive()
        for _ in range(window - 1):
            receive()

    return Timed(run, traffic.job.units)


def streams_for(traffic: Traffic, stack: ExitStack) -> tuple[str, list[str]]:
    """The service's endpoint, and the names of new streams there. Several get a service of their own."""
    job, names = traffic.job, new_names(traffic.job)
    server, endpoint = service.service_process(stack) if job.streams > 1 else shared("livetaps")
    socket = dealer(stack, endpoint)
    opens = [{"op": "open", "stream": name, "spec": job.given} for name in names]
    ask(socket, opens[:1])  # which compiles
    ask(socket, opens)
    if job.streams > 1:
        stack.callback(server.wait)
        stack.callback(server.kill)  # before it saves them all
    else:
        afterwards(stack, ask, socket, [{"op": "delete", "stream": name} for name in names])
    if traffic.subscribers:
        subscribe(stack, socket, names[0], traffic.subscribers)
    if not traffic.pipelined:
        pin_to_one_core(stack, os.getpid(), server.pid, shared("minimal")[0].pid)
    return endpoint, names


def through_plain_client(traffic: Traffic, stack: ExitStack) -> Timed:
    endpoint, names = streams_for(traffic, stack)
    return plain_client(dealer(stack, endpoint), traffic, names, traffic.job.blocks())


def through_client(traffic: Traffic, stack: ExitStack) -> Timed:
    endpoint, names = streams_for(traffic, stack)
    client = stack.enter_context(Client(endpoint, timeout=service.PATIENCE))
    streams = list(map(client.stream, names))
    if not traffic.pipelined:
        return traffic.job.feeding([stream.process for stream in streams])
    send, units = traffic.job.feeding([stream.send for stream in streams])

    def run() -> None:
        send()
        if len(streams) == 1:
            streams[0].flush()
        else:  # as the peer's client does, which waits for its replies
            client.flush(disk=False)

    return Timed(run, units)


def through_minimal_server(traffic: Traffic, stack: ExitStack, program: Program, **fields: Any) -> Timed:
    job, socket, names = traffic.job, dealer(stack, shared("minimal")[1]), new_names(traffic.job)
    blocks, settings = whole_blocks(job, not program.across), settings_of(job) | {"across": program.across}
    sizes = [int(np.size(signal)) for signal in blocks[0]]
    request = {"op": "open", "program": program.source, "settings": settings, "sizes": sizes}
    ask(socket, [request | {"stream": name} for name in names])
    afterwards(stack, ask, socket, [{"op": "clear"}])
    if traffic.subscribers:
        subscribe(stack, socket, names[0], traffic.subscribers)
    return plain_client(socket, traffic, names, blocks, **fields)


Through = Callable[[Traffic, ExitStack], Timed]
CLIENTS: dict[str, Through] = {"Client": through_client, "plain client": through_plain_client}


def beside_minimal_server(through: Through, traffic: Traffic, stack: ExitStack) -> Lineup:
    job = traffic.job
    fields = {"results": False} if through is through_client and traffic.pipelined else {}  # as `send` asks
    peers = {
        f"server with {name}": through_minimal_server(traffic, stack, program, **fields)
        if program.installed
        else None
        for name, program in programs_for(job)
    }
    plain = replace(traffic, job=job.without_options(), subscribers=0)
    return Lineup(
        through(traffic, stack),
        peers or peers_for(job, stack),
        through(plain, stack) if plain != traffic else None,
    )


def beside_echo(stack: ExitStack, client: str, block: int, pushes: int, window: int) -> tuple[Run, Run]:
    """The plain client's message is ready made, as the echo's is."""
    traffic = Traffic(replace(job("nlms", 32, block=block), calls=pushes), pipelined=window > 1)
    server, endpoint = shared("echo")
    if window == 1:
        pin_to_one_core(stack, server.pid)
    theirs = partial(exchange, dealer(stack, endpoint), push(block), pushes, window)
    if client == "Client":
        return through_client(traffic, stack).run, theirs
    endpoint, (name,) = streams_for(traffic, stack)
    return partial(exchange, dealer(stack, endpoint), push(block, name), pushes, window), theirs


def pipelined(job: Job, subscribers: int = 0) -> Traffic:
    calls = max(4000, 2 * job.streams) if job.block < 1000 else 256
    return Traffic(replace(job, calls=calls, work=4 * job.work), True, subscribers)


def traffics() -> Iterator[Traffic]:
    yield from map(Traffic, matrix.across_the_axes())
    for taps, block in product((32, 512), matrix.SHORT_BLOCKS):
        yield Traffic(job("nlms", taps, block=block))
    yield from (pipelined(job("nlms", 32, block=block)) for block in (*matrix.SHORT_BLOCKS, 4096, LONG))
    yield from (pipelined(job("nlms", 512, block=block)) for block in (160, 4096))
    yield pipelined(job("nlms", 32, numbers=True))
    yield pipelined(job("nlms", 8, bank=1000, block=1))
    yield pipelined(job("nlms", 128, block=160, missing=0.3))
    for streams, block in ((10, 160), (1000, 1), (1000, 160), (10_000, 7)):
        yield pipelined(job("nlms", 32, streams=streams, block=block))
    for subscribers, block in ((1, 160), (1, 4096), (10, 160)):
        yield pipelined(job("nlms", 32, block=block), subscribers)


SCALINGS: dict[str, Callable[[int], Job]] = {
    "samples": matrix.SCALINGS["nlms, samples"],
    # With as many calls for each stream, since those that arrive together are run as one.
    "streams from 100": lambda factor: replace(
        job("nlms", 32, streams=100 * factor, block=7), calls=100 * factor
    ),
}


def rows(random: Random) -> Iterator[Row]:
    for client, through in CLIENTS.items():
        named = {each.name: each for each in traffics()}
        for each in matrix.drawn(random, 6):
            traffic = pipelined(each) if each.block and random.random() < 0.5 else Traffic(each)
            named[f"drawn, {traffic.name}"] = traffic
        for name, traffic in named.items():
            yield Row(f"{client}: {name}", partial(beside_minimal_server, through, traffic))
        for name, sized in SCALINGS.items():
            yield scaling_row(
                f"{client}: scaling, {name}",
                lambda job, stack, through=through: through(Traffic(job, pipelined=True), stack),
                sized,
            )
        name = f"{client}: round trip of 64, beside an echo"
        yield duel(name, "echo", 1 / 1.5, 200, beside_echo, client, 64, 200, 1, unit="trip")
    name = "plain client: one-sample messages, beside an echo"
    yield duel(name, "echo", 0.5, 5000, beside_echo, "plain client", 1, 5000, 500)
