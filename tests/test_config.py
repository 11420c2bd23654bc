"""The TOML file, the log, and how `serve` stops."""

import json
import logging
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import zmq

from conftest import running
from livetaps import Filter
from livetaps.config import OPTIONS, read_config, resolve_options
from livetaps.errors import Refused
from livetaps_client import Client
from livetaps_client.cli import logs
from plain_client import SPEC, D, X, samples, wired
from waiting import eventually

MANUAL = (Path(__file__).parents[1] / "docs" / "running.md").read_text()
ROOM = '[streams.room]\nalgorithm = "nlms"\ntaps = {taps}\nmu = {mu}\n'


@pytest.fixture
def config(tmp_path):
    def written(text):
        (path := tmp_path / "livetaps.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return written


@contextmanager
def serving(*flags):
    command = [sys.executable, "-m", "livetaps_client", "serve", "--bind", "tcp://127.0.0.1:*", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            found = next(filter(None, (re.search(r"Serving on (\S+)", line) for line in process.stderr)))
            with wired(found[1]) as wires:
                yield process, wires
        finally:
            process.kill()


def test_the_manual_lists_every_option_and_its_example_reads(config):
    assert [name for name in OPTIONS if f"| `{name}` |" not in MANUAL] == []
    options, streams = read_config(path := config(re.search(r"```toml\n(.*?)```", MANUAL, re.DOTALL)[1]))
    assert options["allow"] == path.parent / "keys" / "write"
    assert [(each.stream, each.spec["taps"]) for each in streams] == [("room", 2048), ("pump 2", 8)]


def test_a_file_saved_on_windows_reads_the_same(config):
    text = 'keep = "2GB"\n' + ROOM.format(taps=4, mu=0.5)
    assert read_config(config("\ufeff" + text.replace("\n", "\r\n"))) == read_config(config(text))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("secret-key = 'a'", "did you mean secret_key"),
        ("insecure = 'no'", "insecure must be true or false"),
        ("bind = 7460", "bind must be an endpoint"),
        ("state = '~nobody-at-all/x'", "no such user"),
        ("keep = ", "line 1|end of document"),
        ("[[streams]]\ntaps = 4", r"\[streams.NAME\]"),
        ("[streams]\nroom = 4", "'room': it must be a table"),
        ('[streams."a/b"]\nalgorithm = "lms"\ntaps = 4', "without /"),
        (ROOM.format(taps=0, mu=1), "'room': taps must be"),
        (ROOM.format(taps=4, mu=1) + "settings.recrod = true", "did you mean record"),
        (ROOM.format(taps=4, mu=1) + "record = false", r"settings\.record"),
        (ROOM.format(taps=4, mu=1) + "sync = 'always'", "above the first"),
        ("metrics = 'http://127.0.0.1:9460'", "metrics must be HOST:PORT"),
        ("metrics = '127.0.0.1:70000'", "metrics must be HOST:PORT"),
        ("[[webhook]]\nurl = 'http://127.0.0.1/'", r"one table, \[webhook\]"),
        ("[webhook]\nulr = 'http://127.0.0.1/'", "did you mean url"),
        ("[webhook]\nurl = 'http://127.0.0.1/'\nevents = ['chagned']", "must be one of .*changed"),
        ("[webhook]\nurl = 'http://127.0.0.1/'\nevents = []", "events is empty"),
        (ROOM.format(taps=4, mu=1) + "webhook = 'http://127.0.0.1/'", "above the first"),
        ("keep = 1".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_mistake_is_named(config, text, cause):
    with pytest.raises(Refused, match=rf"livetaps.toml: .*({cause})"):
        read_config(config(text))


@pytest.mark.parametrize(
    "keys",
    [
        "url = 'file:///SECRET'",
        "url = 'SECRET'",
        "url = 'http://127.0.0.1:SECRET/'",
        "url = 'http://127.0.0.1/SECRET word'",
        "url = 'http://SECRET..invalid/'",
        "url = 'http://127.0.0.1/'\nheaders = 'Key: SECRET'",
        "url = 'http://127.0.0.1/'\nheaders = { 'Key: SECRET' = '' }",
        "url = 'http://127.0.0.1/'\nheaders.Key = \"SECRET\\nOther: 1\"",
    ],
)
def test_a_mistake_in_the_webhook_is_named_without_its_secrets(config, keys):
    with pytest.raises(Refused, match=r"webhook\.(url|headers)") as refusal:
        read_config(config(f"[webhook]\n{keys}"))
    assert "SECRET" not in str(refusal.value)


def test_only_the_file_sets_the_webhook(config):
    assert read_config(config("webhook = 'http://127.0.0.1:8/a'"))[0]["webhook"].port == 8
    with pytest.raises(Refused, match="unknown key"):
        resolve_options({"webhook": "http://127.0.0.1:8/a"})


@pytest.mark.parametrize("address", [9460, "9460", ":9460", "localhost:9460"])
def test_metrics_with_no_host_are_on_loopback(address):
    assert resolve_options({"metrics": address})["metrics"] == "127.0.0.1:9460"


def test_an_edit_replaces_and_no_edit_undoes_nothing(config, tmp_path):
    @contextmanager
    def started(**keys):
        streams = read_config(config(ROOM.format(**keys)))[1]
        with running(state=tmp_path / "state", streams=streams) as server, wired(server.endpoint) as wires:
            yield wires.peer

    with started(taps=4, mu=0.5) as peer:
        peer.do("push", **samples(0, 50))
        peer.do("set", mu=0.1)
        before = peer.do("get")
    with started(taps=4, mu=0.5) as peer:
        assert all(peer.do("get")[key] == before[key] for key in ("spec", "weights", "epoch"))
    with started(taps=4, mu=0.1) as peer:  # edited to what it had been set to
        peer.do("set", mu=0.3)
    with started(taps=4, mu=0.1) as peer:
        assert peer.do("get")["spec"]["mu"] == 0.3
    with started(taps=6, mu=0.1) as peer:
        after = peer.do("get")
        assert (after["count"], after["spec"]["mu"], after["epoch"]) == (50, 0.1, before["epoch"])
        assert after["weights"] == before["weights"] + bytes(16)


def test_sigterm_serves_what_the_feed_has_received(config, tmp_path):
    count = 20_000  # far more than ZeroMQ reads ahead, so most are still in the kernel's buffers
    with serving("--config", config('state = "state"\n' + ROOM.format(taps=4, mu=0.5))) as (process, wires):
        feed = wires.connect(zmq.PUSH, "feed", sndhwm=0, linger=-1)
        for n in range(count):
            feed.send("push", x=X[n], d=D[n])
        while not wires.peer.do("get")["count"]:
            pass
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
    twin = Filter(**SPEC)
    twin.process(X[:count], D[:count])
    with running(state=tmp_path / "state") as server, Client(server.endpoint) as client:
        room = client.open("room", **SPEC)
        assert room.count == count
        np.testing.assert_allclose(room.weights, twin.weights, atol=1e-9)


@pytest.mark.slow
def test_serve_takes_the_metrics_flag_and_the_webhook_and_logs_no_secret(config):
    with socket.create_server(("127.0.0.1", 0)) as receiver:
        receiver.settimeout(60)
        url = f"http://127.0.0.1:{receiver.getsockname()[1]}/SECRET"
        path = config(f"state = 'state'\n[webhook]\nurl = '{url}'\nevents = ['opened']")
        with serving("--config", path, "--metrics", "127.0.0.1:0") as (process, wires):
            wires.peer.do("open", spec=SPEC)
            with receiver.accept()[0] as post:  # which is never answered
                assert post.recv(12) == b"POST /SECRET"
                process.terminate()
                assert process.wait(60) == 0
            log = process.stderr.read()
    assert "The metrics are at http://127.0.0.1:" in log
    assert "SECRET" not in log


@pytest.mark.slow
@pytest.mark.parametrize("form", ["plain", "json"])
def test_users_can_neither_forge_the_log_nor_flood_it(config, tmp_path, form):
    path = config('log = "json"\nbind = "a flag wins"')
    with serving("--config", path, "--state", tmp_path / "state", "--log", form) as (process, wires):
        feed = wires.feed()
        for n in range(1000):
            feed.send("push", **{f"\nforged {n}\x1b[2J\u2028": 1})
        feed.send("push", spec=SPEC, x=1.0, d=1.0)
        eventually(lambda: wires.peer.ask("get")["ok"])
        process.terminate()
        lines = process.stderr.read().splitlines()
    assert sum("forged" in line for line in lines) == logs.BURST
    assert all(line.isprintable() for line in lines)
    if form == "json":
        assert json.loads(lines[-1])["message"] == "Stopped."
        assert {json.loads(line)["level"] for line in lines} == {"info", "warning"}
    else:
        assert all(re.match(r"\d{4}-\S+ (INFO|WARNING) ", line) for line in lines)


def test_a_traceback_cannot_forge_a_line():
    error = ValueError("\n2030-01-01 INFO forged\r\x1b[2J")
    record = logging.makeLogRecord({"msg": "a\nb", "exc_info": (ValueError, error, None)})
    first, *rest = logs.Plain().format(record).splitlines()
    assert first.endswith(r"a\nb")
    assert [line.startswith("    ") and line.isprintable() for line in rest] == [True, True]


def test_lines_left_out_are_counted():
    rationed = logs.Rationed()
    times = [0] * (logs.BURST + 7) + [logs.PERIOD]
    records = [logging.makeLogRecord({"msg": "full", "created": time}) for time in times]
    passed = [record.getMessage() for record in records if rationed.filter(record)]
    assert len(passed) == logs.BURST + 1
    assert "7 earlier lines" in passed[-1]
