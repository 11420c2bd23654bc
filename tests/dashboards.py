"""A dashboard in a thread, for tests."""

import asyncio
import threading
from concurrent.futures import Future
from contextlib import contextmanager

import numpy as np

from livetaps_client.address import Service
from livetaps_client.dashboard import serving

TOKEN = "correct-horse-battery-staple"
AWKWARD = ["<img src=x onerror=alert(1)>", "..", "a\"b'c #1 %41 \\ &x=y+", "[red]  ü日本"]
PLANT = [0.5, -0.3, 0.1, 0.0]


@contextmanager
def dashboard(endpoint, port=0, secret_key=None, server_key=None, **options):
    """Gives its address."""
    started = Future()

    async def serve():
        async with serving(
            Service(endpoint, secret_key, server_key), "127.0.0.1", port, **options
        ) as address:
            stop = asyncio.Event()
            started.set_result((address, asyncio.get_running_loop(), stop))
            await stop.wait()

    thread = threading.Thread(target=asyncio.run, args=[serve()])
    thread.start()
    address, loop, stop = started.result(30)
    try:
        yield address
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()


def feed(stream, samples=2000, seed=0):
    x, noise = np.random.default_rng(seed).standard_normal((2, samples))
    stream.process(x, np.convolve(x, PLANT)[:samples] + 0.01 * noise)
