"""What test_cluster.py has happen on one Ray cluster. It names a scenario on each line of standard input."""

import json
import os
import signal
import sys
import traceback
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

from commands import report
from livetaps import Filter, certificates
from livetaps.errors import Refused
from livetaps_client import Client
from ray_nodes import FRONT, SPEC, Nodes, fail_over, is_running
from waiting import eventually


def refusal(nodes, *words, **popen):
    done = nodes.run(*words, **popen)
    assert done.returncode == 1, done.stderr
    assert "Traceback" not in done.stderr
    return done.stderr


def tune_finds_what_it_does_on_one_machine(nodes):
    x, noise = np.random.default_rng(1).normal(size=(2, 20_000))
    np.savetxt("pair.csv", np.column_stack([x, np.roll(x, 2) + 0.1 * noise]), delimiter=",")
    words = "tune pair.csv --algorithm nlms --trials 20"
    here, there = report(words), nodes.report(*words.split())
    assert there["trials"] == 20
    assert there | {"seconds": 0} == here | {"seconds": 0}


def a_folder_that_is_not_shared_is_refused(nodes):
    # This path leads to another folder in each process that has another working folder.
    assert "mounted on all nodes" in refusal(nodes, "cluster", "up", "--state", "/proc/self/cwd/apart")
    assert "is not up" in refusal(nodes, "cluster", "status")


def keys_config_and_a_restart_of_the_front(nodes):
    public, secret = certificates.create(Path("keys"), "service")
    user, stranger = (certificates.create(Path(name), name)[1] for name in ("users", "strangers"))
    Path("service.toml").write_text(
        'secret_key = "keys/service.key_secret"\nallow = "users"\nworkers = 3\nlog = "json"\n'
        'webhook = "http://127.0.0.1:9/hush-hush"\n[streams.hum]\nalgorithm = "nlms"\ntaps = 16\n'
    )
    x = np.random.default_rng(0).normal(size=200)
    with nodes.service("state", "--config", "service.toml") as status:
        assert len(status["shards"]) == 3
        assert "already up" in refusal(nodes, "cluster", "up", "--state", "other")
        for endpoint in (FRONT, status["shards"][0]["endpoint"]):
            outsider = Client(endpoint, connect_timeout=1, secret_key=stranger, server_key=public)
            with pytest.raises((Refused, OSError)), outsider:
                outsider.info()
        with Client(FRONT, timeout=60, secret_key=user, server_key=public) as client:
            stream = client.stream("hum")
            stream.process(x[:100], x[:100])
            os.kill(status["pid"], signal.SIGKILL)
            eventually(lambda: not is_running(status["pid"]))
            eventually(lambda: all(client.info()["shards"]))
            stream.process(x[100:], x[100:])
            twin = Filter(**SPEC)
            for half in np.split(x, 2):
                twin.process(half, half)
            np.testing.assert_array_equal(stream.weights, twin.weights)
        after = nodes.report("cluster", "status")
        assert after["pid"] != status["pid"]
        assert (after["endpoint"], after["shards"]) == (FRONT, status["shards"])
    eventually(lambda: not any(is_running(part["pid"]) for part in (after, *after["shards"])))
    again = nodes.run("cluster", "down")
    assert (again.returncode, again.stdout) == (0, "The service was not up on this Ray cluster.\n")

    logs = nodes.logs("*")
    assert '"message": "Shard 2 is at tcp://' in logs
    assert "hush-hush" not in logs
    assert certificates.read_pair(secret)[1].decode() not in logs


def survives(nodes, failure):
    nodes.replenish()
    with nodes.service("state") as status:
        first, second = status["shards"]
        assert first["node"] != second["node"]
        fail_over(failure, first)
        moved, untouched = nodes.report("cluster", "status")["shards"]
        assert (moved["node"], moved["restarts"]) == (second["node"], 1)
        assert untouched == second


def a_killed_node_changes_no_result(nodes):
    survives(nodes, nodes.killed)


def an_owner_that_wakes_after_its_successor_changes_no_result(nodes):
    survives(nodes, nodes.paused)


def main():
    """Answers each name with a line of JSON: null, or the traceback."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    nodes = Nodes()
    for name in sys.stdin:
        with TemporaryDirectory() as folder, chdir(folder):
            failure = None
            try:
                globals()[name.strip()](nodes)
            except BaseException:
                failure = traceback.format_exc() + nodes.logs("worker-*.err")
                nodes.run("cluster", "down")
        print(json.dumps(failure), file=answers, flush=True)


if __name__ == "__main__":
    main()
