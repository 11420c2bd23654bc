"""The programs in clients/examples, built as their headers say and run against a service."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import msgpack
import pytest
import zmq

from programs import needs

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[1] / "clients" / "examples"


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def printed_by(name, endpoint):
    done = run(sys.executable, EXAMPLES / name, env=os.environ | {"LIVETAPS_ENDPOINT": endpoint})
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_cancel_hum(endpoint):
    said = printed_by("cancel_hum.py", endpoint)
    assert int(re.fullmatch(r"The hum is down by (\d+) dB\.\n", said)[1]) > 40


def test_many_sensors(endpoint):
    gains = re.findall(r"(\w+) has a gain of (\S+)", printed_by("many_sensors.py", endpoint))
    assert dict(gains) == {"north": "0.50", "south": "2.00", "west": "-1.00"}


def build_c(folder):
    headers = "#include <msgpack.h>\n#include <zmq.h>\n"
    needs(shutil.which("cc") and not run("cc", "-E", "-", input=headers).returncode, "cc, libzmq and msgpack")
    strict = "-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror"
    built = run("cc", *strict, "identify.c", "-o", "identify", "-lzmq", "-lmsgpackc", cwd=folder)
    assert built.returncode == 0, built.stderr
    return [folder / "identify"]


def build_javascript(folder):
    needs(shutil.which("npm"), "node and npm")
    built = run("npm", "install", "--no-audit", "--no-fund", cwd=folder)
    assert built.returncode == 0, built.stderr
    return ["node", folder / "identify.js"]


LANGUAGES = {"c": ("example-c", build_c), "javascript": ("example-js", build_javascript)}


@pytest.fixture(scope="module", params=LANGUAGES)
def example(request, tmp_path_factory):
    """Its stream, its command, and the command of a copy that waits only a moment for each reply."""
    stream, build = LANGUAGES[request.param]
    folder = shutil.copytree(EXAMPLES / request.param, tmp_path_factory.mktemp("example") / "patient")
    command = build(folder)
    hasty = shutil.copytree(folder, folder.with_name("hasty"), symlinks=True)
    for source in hasty.glob("identify.*"):
        source.write_text(re.sub(r"TIMEOUT_MS = \w+", "TIMEOUT_MS = 200", source.read_text()))
    return stream, command, build(hasty)


def test_it_learns_the_plant_and_carries_on_when_run_again(example, client, endpoint):
    stream, command, _ = example
    client.open("compiled", "nlms", taps=2)
    for count in (1000, 2000):
        done = run(*command, endpoint)
        assert done.returncode == 0, done.stderr
        weights, error = done.stdout.split(", last error ")
        assert weights == "weights 3.000 -1.000"
        assert abs(float(error)) < 1e-6
        assert client.stream(stream).count == count


def test_it_reports_a_refusal(example, client, endpoint):
    stream, command, _ = example
    client.open(stream, "nlms", taps=3)
    done = run(*command, endpoint)
    assert done.returncode == 1
    assert "exists with another spec" in done.stderr


def test_it_asks_a_silent_service_again_and_then_gives_up(example):
    with zmq.Context() as context, context.socket(zmq.ROUTER) as silent:
        silent.bind("tcp://127.0.0.1:*")
        done = run(*example[2], silent.last_endpoint.decode())
        asked = []
        while silent.poll(200):
            asked.append(silent.recv_multipart())
    assert done.returncode == 1
    assert "no answer" in done.stderr
    assert {msgpack.unpackb(frames[-1])["op"] for frames in asked} == {"open"}
    assert len({frames[0] for frames in asked}) == len(asked) > 1
