"""What a program sees when a real `livetaps serve` is killed and started again: only a pause."""

import asyncio
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count

import numpy as np
import pytest
from numpy.testing import assert_allclose

from livetaps import Filter
from livetaps_client import AsyncClient, Client
from test_client import SPECS, signals
from waiting import eventually

SPEC = SPECS["plain"] | {"mu": {"schedule": "inverse", "start": 0.5, "end": 0.02, "scale": 1000}}


class Served:
    def __init__(self, folder):
        self.endpoint, self.state = f"ipc://{folder}/s", folder / "state"
        self.start()

    def start(self):
        flags = ["--bind", self.endpoint, "--state", self.state]
        self.process = subprocess.Popen([sys.executable, "-m", "livetaps_client", "serve", *flags])

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def served(tmp_path_factory):
    service = Served(tmp_path_factory.mktemp("s"))
    yield service
    service.kill()


def calls(round):
    """As (verb, arguments) for a stream, with `process` standing in for `send` on its twin."""
    x, d = signals(40_000, seed=round)
    yield "process", {"x": x[:10], "d": d[:10]}
    yield "send", {"x": x[10:9000], "d": d[10:9000]}
    yield "send", {"x": x[9000], "d": d[9000]}
    yield "process", {"x": x[9001:], "d": d[9001:]}
    yield "set", {"mu": SPEC["mu"] | {"start": 1 / (2 + round % 5)}}


@pytest.mark.slow
def test_a_kill_in_the_middle_of_calls_is_only_a_pause(served):
    rounds, ending = {"blocking": 0, "asyncio": 0}, []

    def program(name, client, finish):
        try:
            room, twin = finish(client.open(name, **SPEC)), Filter(**SPEC)
            for rounds[name] in count(1):
                for verb, arguments in calls(rounds[name]):
                    got = finish(getattr(room, verb)(**arguments))
                    wanted = getattr(twin, verb.replace("send", "process"))(**arguments)
                    if verb == "process":
                        assert_allclose(got, wanted, atol=1e-9)
                if ending:
                    break
            assert finish(room.count) == twin.count
            assert_allclose(finish(room.weights), twin.weights, atol=1e-9)
        finally:
            rounds[name] = np.inf
            finish(client.close())

    def awaiting():
        with asyncio.Runner() as runner:
            program("asyncio", AsyncClient(served.endpoint, 120), runner.run)

    with Client(served.endpoint, 120) as client:
        client.open("warm", **SPEC)
    with ThreadPoolExecutor(2) as threads:
        blocking = partial(program, "blocking", Client(served.endpoint, 120), lambda result: result)
        programs = [threads.submit(blocking), threads.submit(awaiting)]
        try:
            for _ in range(2):
                goal = {name: done + 3 for name, done in rounds.items()}
                eventually(lambda goal=goal: all(rounds[name] >= goal[name] for name in goal), 120)
                served.kill()
                served.start()
        finally:
            ending.append(True)
        for each in programs:
            each.result()


def test_pushes_that_a_power_cut_lost_are_sent_again(served):
    (x, d), twin, copy = signals(3000), Filter(**SPEC), served.state.with_name("copy")
    e = twin.process(x, d)[1]
    with Client(served.endpoint, 120) as client, asyncio.Runner() as runner:
        awaited = AsyncClient(served.endpoint, 120)
        room, hall = client.open("room", **SPEC), runner.run(awaited.open("hall", **SPEC))
        room.process(x[:1000], d[:1000])
        runner.run(hall.process(x[:1000], d[:1000]))
        room.flush()
        runner.run(hall.flush())
        shutil.copytree(served.state, copy)
        # One push each: the reply to a second could report the first as synced, which the copy would belie.
        room.process(x[1000:2000], d[1000:2000])
        runner.run(hall.process(x[1000:2000], d[1000:2000]))
        served.kill()
        shutil.rmtree(served.state)
        copy.rename(served.state)
        served.start()
        with Client(served.endpoint, 120) as other:
            assert [row["count"] for row in other.list()] == [1000, 1000]
        assert_allclose(room.process(x[2000:], d[2000:])[1], e[2000:], atol=1e-9)
        assert_allclose(runner.run(hall.process(x[2000:], d[2000:]))[1], e[2000:], atol=1e-9)
        runner.run(awaited.close())
