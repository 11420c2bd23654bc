"""Learns the gains of several sensors, one sample at a time, while a monitor reports each stream's result."""

import asyncio
import random

from livetaps_client import AsyncClient, AsyncMonitor

GAINS, SAMPLES = {"north": 0.5, "south": 2.0, "west": -1.0}, 1000


async def sense(client: AsyncClient, name: str) -> None:
    stream = await client.open(name, "nlms", taps=1)
    for _ in range(SAMPLES):
        x = random.gauss(0, 1)
        await stream.send(x, GAINS[name] * x)


async def report(monitor: AsyncMonitor) -> None:
    waiting = set(GAINS)
    async for message in monitor:
        if message.count >= SAMPLES and message.stream in waiting:
            print(f"{message.stream} has a gain of {message.weights[0]:.2f}")
            waiting.remove(message.stream)
            if not waiting:
                return


async def main() -> None:
    async with AsyncClient() as client, AsyncMonitor(streams=GAINS, kinds=["weights"]) as monitor:
        await asyncio.gather(report(monitor), *(sense(client, name) for name in GAINS))


asyncio.run(main())
