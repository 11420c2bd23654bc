"""The documents' programs and the examples run as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

from livetaps import Refused, wire

ROOT = Path(__file__).parents[1]


def programs(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def output(program, endpoint):
    done = subprocess.run(
        [sys.executable, "-c", program.replace(wire.DEFAULT_ENDPOINT, endpoint)],
        env=os.environ | {"LIVETAPS_ENDPOINT": endpoint},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def test_the_pages_client_needs_only_pyzmq_and_msgpack(endpoint):
    program = programs("docs/protocol.md")[0]
    barred = "import sys; sys.modules.update(livetaps=None, livetaps_client=None, numpy=None)\n"
    assert output(barred + program, endpoint) == program.rpartition("# ")[2].strip() == "3.000 -1.000"


def test_the_page_names_every_op_key_code_and_limit(client):
    named = set(re.findall(r"`(\w+)`", (ROOT / "docs/protocol.md").read_text()))
    keys = {key for kind in wire.OPS.values() for key in kind.__struct_fields__}
    codes = {
        kind.code for kind in (Refused, *Refused.__subclasses__()) if kind.__module__ == Refused.__module__
    }
    assert {
        *wire.OPS,
        *wire.KINDS,
        *wire.NAMED_KINDS,
        *keys,
        *codes,
        *client.info()["limits"],
    } - named == set()


def test_the_readmes_example(endpoint):
    program = programs("README.md")[0]
    assert output(program, endpoint) == program.rpartition("# ")[2].strip()


def test_the_client_pages_examples(endpoint):
    first, history, _, with_asyncio = programs("docs/client.md")
    assert output(first, endpoint).startswith("10001 [")
    opening = "from livetaps_client import Client; client = Client(); room = client.stream('room')\n"
    assert output(f"{opening}{history}print(len(e), other.count)", endpoint) == "4000 5000"
    assert output(with_asyncio, endpoint).startswith("[")


def test_cancel_hum(endpoint):
    said = output((ROOT / "clients/examples/cancel_hum.py").read_text(), endpoint)
    assert int(re.fullmatch(r"The hum is down by (\d+) dB\.", said)[1]) > 40


def test_many_sensors(endpoint):
    said = output((ROOT / "clients/examples/many_sensors.py").read_text(), endpoint)
    assert dict(re.findall(r"(\w+) has a gain of (\S+)", said)) == {
        "north": "0.50",
        "south": "2.00",
        "west": "-1.00",
    }
