"""`livetaps demo`: a real service, a simulated sensor and the monitor, in one process."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import click
import numpy as np

from livetaps_client import Client, Monitor
from livetaps_client.cli.options import positive_option
from livetaps_client.cli.reporting import filter_notes
from livetaps_client.recordings import Samples

STREAM = "demo"
TAPS = 32
MU = 0.1  # learns in about 1,500 samples, slowly enough to watch
SAMPLES = 8000
CHANGE = SAMPLES // 2
BLOCK = 40
NOISE = 0.01
NO_KEYS: dict[str, Any] = {"secret_key": "", "server_key": ""}  # the environment's are for another service


class Sensor:
    """White noise through a ringing plant, which is swapped for another half-way, measured with noise."""

    def __init__(self) -> None:
        lag = np.arange(TAPS)
        plants = np.exp(-lag / 7) * np.cos(0.6 * lag), -np.exp(-abs(lag - 14) / 5) * np.cos(0.9 * (lag - 14))
        self.before, self.after = (plant / np.linalg.norm(plant) for plant in plants)
        random = np.random.default_rng(0)
        self.x = random.standard_normal(SAMPLES)
        clean = np.convolve(self.x, self.before)[:CHANGE], np.convolve(self.x, self.after)[CHANGE:SAMPLES]
        self.d = np.concatenate(clean) + NOISE * random.standard_normal(SAMPLES)
        self.stopped = threading.Event()

    def feed(self, endpoint: str, seconds: float) -> Samples:
        """Send all the samples over that time, and return the errors."""
        e = np.full(SAMPLES, np.nan)
        with Client(endpoint, **NO_KEYS) as client:
            stream = client.stream(STREAM)
            start = time.monotonic()
            for at in range(0, SAMPLES, BLOCK):
                if self.stopped.wait(start + seconds * at / SAMPLES - time.monotonic()):
                    break
                block = slice(at, at + BLOCK)
                _, e[block] = stream.process(self.x[block], self.d[block])
        return e


@contextmanager
def _service() -> Iterator[str]:
    """On ports of its own and with its state in memory, so that it disturbs no other."""
    from livetaps.server import Server

    server = Server("tcp://127.0.0.1:*")
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(server.run)
        try:
            yield server.endpoint
        finally:
            server.stop()
            running.result()


@click.command()
@positive_option("seconds", "How long it runs; 12 by default.", default="12")
def demo(seconds: float) -> None:
    """See a filter learn a plant, and follow it when it changes.

    Runs a service, a simulated sensor and the monitor together, with nothing to set up.
    """
    from livetaps_client.terminal.view import StreamView
    from livetaps_client.terminal.watching import Watcher

    sensor = Sensor()
    view = StreamView(
        STREAM, "A filter is learning an unknown plant from its input and output. Ctrl-C stops."
    )
    with filter_notes(), _service() as endpoint, Client(endpoint, **NO_KEYS) as client:
        stream = client.open(STREAM, "nlms", taps=TAPS, mu=MU)
        with Monitor(endpoint, [STREAM], **NO_KEYS) as monitor, ThreadPoolExecutor(1) as thread:
            watcher = Watcher(view, client, monitor)
            feeding = thread.submit(sensor.feed, endpoint, seconds)
            try:
                watcher.show(feeding.done)
            finally:
                sensor.stopped.set()
        click.echo(_story(feeding.result(), stream.weights - sensor.after))


def _story(e: Samples, misalignment: Samples) -> str:
    levels = 10 * np.log10(np.mean(e.reshape(-1, BLOCK) ** 2, axis=1))
    before, after = np.split(levels, [CHANGE // BLOCK])
    settled = np.median(before[len(before) // 2 :])
    recovery = BLOCK * (1 + np.argmax(after < settled + 3))
    miss = np.abs(misalignment).max()
    return (
        f"The filter learned: its error fell from {before[0]:z.0f} dB to the noise, {settled:.0f} dB.\n"
        f"At sample {CHANGE:,} the plant changed, and the error jumped to {after.max():z.0f} dB.\n"
        f"It followed within {recovery:,} samples. Its taps are within {miss:.4f} of the new plant.\n"
        "Next, try a recording of your own: livetaps replay X.wav D.wav --out clean.wav"
    )
