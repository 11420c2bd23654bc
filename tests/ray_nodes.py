"""A real Ray cluster of a head and two nodes, and ways for a node to fail under load."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from ray.cluster_utils import Cluster

from livetaps import Filter
from livetaps_client import Client
from waiting import eventually

FRONT = "tcp://127.0.0.1:5600"
HEALTH_CHECKS = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_timeout_ms": 1000,
    "health_check_failure_threshold": 3,
    "kill_worker_timeout_milliseconds": 500,
}
SPEC = {"algorithm": "nlms", "taps": 16}
STREAMS, WRITERS, BLOCK = 100, 4, 64


class Nodes:
    """The head has no CPUs, so it holds the front and no shard."""

    def __init__(self, settings=HEALTH_CHECKS):
        if "LIVETAPS_ISOLATED" not in os.environ:
            sys.exit("Run this under scripts/isolated: Ray would contact addresses outside the machine.")
        os.environ.update({f"RAY_{name}": str(value) for name, value in settings.items()})
        head = {"num_cpus": 0, "include_dashboard": False}
        self.cluster = Cluster(initialize_head=True, head_node_args=head)
        self.replenish()

    def replenish(self):
        while len(self.cluster.worker_nodes) < 2:
            self.cluster.add_node(num_cpus=1)

    def run(self, *words, **popen):
        command = [sys.executable, "-m", "livetaps_client", *map(str, words), "--ray", self.cluster.address]
        return subprocess.run(command, capture_output=True, text=True, check=False, **popen)

    def report(self, *words):
        done = self.run(*words, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    @contextmanager
    def service(self, state, *flags):
        yield self.report("cluster", "up", "--bind", FRONT, "--state", state, *flags)
        assert self.report("cluster", "down") == {"stopped": True}

    def logs(self, pattern):
        paths = Path(self.cluster.head_node.get_logs_dir_path()).rglob(pattern)
        return "".join(path.read_text(errors="replace") for path in paths if path.is_file())

    def node_of(self, shard):
        return next(node for node in self.cluster.worker_nodes if node.node_id == shard["node"])

    @contextmanager
    def killed(self, shard):
        """As by a power cut: nothing on the node has the time to say goodbye."""
        node = self.node_of(shard)
        processes = _processes_of(node)
        _send(signal.SIGSTOP, processes)
        _send(signal.SIGKILL, processes)
        yield
        self.cluster.remove_node(node, allow_graceful=False)

    @contextmanager
    def paused(self, shard):
        """The whole node stands still. The shard wakes first, so that its node is not there to end it."""
        node = self.node_of(shard)
        processes = _processes_of(node)
        _send(signal.SIGSTOP, processes)
        yield
        os.kill(shard["pid"], signal.SIGCONT)
        eventually(lambda: not is_running(shard["pid"]))
        _send(signal.SIGKILL, processes)
        self.cluster.remove_node(node, allow_graceful=False)

    @contextmanager
    def hung(self, shard):
        """Only the shard's process stands still."""
        os.kill(shard["pid"], signal.SIGSTOP)
        yield
        _send(signal.SIGCONT, [shard["pid"]])
        eventually(lambda: not is_running(shard["pid"]))


def _processes_of(node):
    def family(pid):
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        children = [int(child) for each in lists for child in each.read_text().split()]
        return [pid, *(member for child in children for member in family(child))]

    return family(node.all_processes["raylet"][0].process.pid)


def _send(number, processes):
    for pid in processes:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


class Load:
    """Clients that push to every stream in turn for as long as the block lasts, and keep all results."""

    def __init__(self):
        self.blocks = {f"stream-{number}": [] for number in range(STREAMS)}
        self.longest_wait = 0.0
        self._ending, self._pool = threading.Event(), ThreadPoolExecutor(WRITERS)

    def __enter__(self):
        self._writers = [self._pool.submit(self._write, number) for number in range(WRITERS)]
        self.go_on()
        self.longest_wait = 0.0
        return self

    def __exit__(self, *exception):
        self._ending.set()
        for writer in self._writers:
            writer.result()

    def go_on(self, rounds=5):
        """Returns once every stream has taken so many more blocks."""
        goal = max(map(len, self.blocks.values())) + rounds
        eventually(
            lambda: min(map(len, self.blocks.values())) >= goal or any(w.done() for w in self._writers)
        )

    def check(self):
        """Every result, and all that the service has kept, is that of a filter that was never disturbed."""
        with Client(FRONT, timeout=60) as client:
            assert {row["stream"] for row in client.list()} >= self.blocks.keys()
            for name, blocks in self.blocks.items():
                twin, stream = Filter(**SPEC), client.stream(name)
                expected = np.hstack([twin.process(x, d) for x, d, *_ in blocks])
                np.testing.assert_array_equal(np.hstack(blocks)[2:], expected, name)
                np.testing.assert_array_equal(stream.weights, twin.weights, name)
                np.testing.assert_array_equal(stream.history().e, expected[1], name)

    def _write(self, number):
        chance = np.random.default_rng(number)
        with Client(FRONT, timeout=60) as client:
            streams = {name: client.open(name, **SPEC) for name in list(self.blocks)[number::WRITERS]}
            while not self._ending.is_set():
                for name, stream in streams.items():
                    x, noise = chance.normal(size=(2, BLOCK))
                    d, start = 0.5 * x + 0.1 * noise, time.monotonic()
                    self.blocks[name].append(np.array([x, d, *stream.process(x, d)]))
                    self.longest_wait = max(self.longest_wait, time.monotonic() - start)


def fail_over(failure, shard):
    """The load, which has been checked. `failure` lasts until a successor serves the shard's streams."""
    with Load() as load:
        with failure(shard):
            load.go_on()
        load.go_on()
    load.check()
    return load
