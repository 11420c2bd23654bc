"""`livetaps serve`, as a process."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from conftest import running
from livetaps_client import Client, Monitor


@pytest.fixture
def serve(tmp_path):
    @contextmanager
    def started(*flags):
        command = [sys.executable, "-m", "livetaps_client", "serve", *flags]
        environment = os.environ | {"XDG_DATA_HOME": str(tmp_path)}
        with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
            try:
                yield process
            finally:
                process.kill()

    return started


def address(process):
    return next(found[1] for line in process.stderr if (found := re.search(r"Serving on (\S+)", line)))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_it_cleanly(serve, number):
    with serve("--bind", "tcp://127.0.0.1:*") as process:
        endpoint = address(process)
        with Client(endpoint) as client, Monitor(endpoint):
            assert client.open("room", "nlms", taps=2).process(1.0, 2.0) == (0, 2)
            process.send_signal(number)
            assert process.wait(30) == 0
        said = process.stderr.read()
    assert "Stopped" in said
    assert "Traceback" not in said


def refusal(process):
    said = process.communicate(timeout=60)[1]
    assert process.returncode == 1
    assert "Traceback" not in said
    return said


def test_a_port_that_is_taken_is_named(serve, endpoint, client):
    with serve("--bind", endpoint) as process:
        assert endpoint in refusal(process)
    assert client.list() == []


def test_a_bad_endpoint_is_named(serve):
    with serve("--bind", "nonsense") as process:
        assert re.search("nonsense.*tcp://", refusal(process))


def test_binding_never_deletes_a_file(serve, tmp_path_factory):
    notes = tmp_path_factory.mktemp("s") / "notes"
    notes.write_text("mine")
    with serve("--bind", f"ipc://{notes}") as process:
        assert "Serving" not in process.stderr.readline()
    assert notes.read_text() == "mine"


def test_binding_never_steals_a_live_services_path(serve, tmp_path_factory):
    endpoint = f"ipc://{tmp_path_factory.mktemp('s')}/s"
    with running(endpoint), serve("--bind", endpoint) as process:
        assert "Serving" not in process.stderr.readline()
        assert process.wait(30) == 1
