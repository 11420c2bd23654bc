"""Complex pairs into `livetaps bridge gnuradio` and errors out, beside the same through the client alone."""

import struct
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import count
from random import Random

import numpy as np
import zmq

from benchmarks import Row, Run, duel
from benchmarks.service import service_process, signals
from livetaps_client import Client

SAMPLES = 1 << 18


def runs(stack: ExitStack, items: int) -> tuple[Run, Run]:
    endpoint = service_process(stack)[1]
    sink, source = (stack.enter_context(zmq.Context.instance().socket(k)) for k in (zmq.PUSH, zmq.PULL))
    sink.sndhwm = 0
    sink.bind("tcp://127.0.0.1:*")
    words = (
        f"bridge gnuradio --to {endpoint} --from {sink.last_endpoint.decode()} --out tcp://127.0.0.1:* "
        "--socket push --type complex --tags --algorithm nlms --taps 32 --dtype complex64"
    )
    command = [sys.executable, "-m", "livetaps_client", *words.split()]
    bridge = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    stack.enter_context(bridge)
    stack.callback(bridge.terminate)
    source.connect(next(line for line in bridge.stdout if "Source at" in line).split(" at ")[1].split()[0])
    pairs = signals(2 * SAMPLES).astype(np.float32).view(np.complex64)
    messages = [part.tobytes() for part in np.split(pairs.T, SAMPLES // items)]
    indices = count(0, items)

    def ours() -> None:
        for message in messages:
            sink.send(struct.pack("<HBQQ", 0x5FF0, 1, next(indices), 0) + message)
        for _ in messages:
            source.recv()

    alone = stack.enter_context(Client(endpoint)).open("alone", "nlms", taps=32, dtype="complex64")
    return ours, partial(alone.process, *pairs)


def rows(_: Random) -> Iterator[Row]:
    for items in (2048, 256):
        name = f"command: bridge gnuradio, messages of {items}"
        yield duel(name, "Stream.process alone", None, SAMPLES, runs, items)
