"""Starts servers, each in a process of its own on loopback TCP, and talks to them with plain sockets."""

import atexit
import functools
import os
import re
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import msgpack
import numpy as np
import zmq

from livetaps_client import Client

SCRIPTS = Path(__file__).parents[1]
PEER_PROGRAMS = ("-m", "benchmarks.peer_programs")
PATIENCE = 120  # seconds for a reply, which may wait for the compiler

Server = tuple[subprocess.Popen, str]  # and its endpoint


def started(stack: ExitStack, *arguments: object) -> Server:
    """Python with these arguments, once it has printed an endpoint."""
    command = [sys.executable, *map(str, arguments)]
    child = subprocess.Popen(
        command, cwd=SCRIPTS, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    stack.enter_context(child)
    stack.callback(child.terminate)
    printed = ""
    for line in child.stdout:
        if found := re.search(r"tcp://[\d.]+:\d+", line):
            return child, found[0]
        printed += line
    raise RuntimeError(f"{' '.join(command)} did not start:\n{printed}")


def service_process(stack: ExitStack, *flags: str) -> Server:
    state = stack.enter_context(TemporaryDirectory())
    serve = ("-m", "livetaps_client", "serve", "--bind", "tcp://127.0.0.1:*")
    return started(stack, *serve, "--state", state, *flags)


@functools.cache
def shared(name: str) -> Server:
    """The service or a peer, kept for later rows, since starting takes longer than most of them."""
    atexit.register((stack := ExitStack()).close)
    return service_process(stack) if name == "livetaps" else started(stack, *PEER_PROGRAMS, name)


def dealer(stack: ExitStack, endpoint: str, kind: int = zmq.DEALER) -> zmq.Socket:
    socket = stack.enter_context(zmq.Context.instance().socket(kind))
    socket.linger, socket.rcvtimeo = 0, 1000 * PATIENCE
    socket.connect(endpoint)
    return socket


def peer(stack: ExitStack, name: str) -> zmq.Socket:
    return dealer(stack, started(stack, *PEER_PROGRAMS, name)[1])


def opened(stack: ExitStack, *flags: str) -> str:
    """The endpoint of a new service that has the stream which `push` names."""
    with Client(service_process(stack, *flags)[1], timeout=PATIENCE) as client:
        client.open("bench", "nlms", taps=32)
        return client.endpoint


def pin_to_one_core(stack: ExitStack, *pids: int) -> None:
    """Every thread, and so every later child. Otherwise a round trip mostly times the waking of cores."""
    cores = os.sched_getaffinity(0)

    def pin(to: set[int]) -> None:
        for pid in pids:
            for thread in Path(f"/proc/{pid}/task").iterdir():
                with suppress(ProcessLookupError):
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
