"""`serve --metrics`: the page, the health check, and the example rules."""

import json
import re
import shutil
import subprocess
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from conftest import running
from disks import FaultyDisk, QuickDisk
from livetaps.errors import Refused
from livetaps.server import Server, metrics, question
from livetaps.server.figures import Figures
from livetaps.store import health
from livetaps_client import Client
from plain_client import SPEC, D, X, samples, wired
from waiting import eventually

DOCS = Path(__file__).parents[1] / "docs"
NAMES = ["<img src=x onerror=alert(1)>", 'a"} 1 # b\\n\\', "[bold]größe"]
needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="Prometheus is not installed")


def get(server, path, **headers):
    with closing(HTTPConnection("127.0.0.1", int(server.metrics.rpartition(":")[2]), timeout=60)) as http:
        http.request("GET", path, headers=headers)
        response = http.getresponse()
        return response.status, response.read().decode()


def values(families):
    """By the name without `livetaps_`, and the labels' values in the order of their names."""
    return {
        (s.name.removeprefix("livetaps_"), *(s.labels[name] for name in sorted(s.labels))): s.value
        for family in families
        for s in family.samples
    }


def scrape(server):
    status, text = get(server, "/metrics")
    assert status == 200
    return values(text_string_to_metric_families(text))


@contextmanager
def metered(**options):
    options = {"metrics": "127.0.0.1:0", "disk": QuickDisk()} | options
    with running(**options) as server, wired(server.endpoint) as wires:
        yield server, wires


@pytest.mark.parametrize("sync", ["grouped", "always"])
def test_the_page_counts_what_was_done(sync):
    with metered(sync=sync) as (server, wires):
        peer = wires.peer
        peer.do("open", spec=SPEC | {"mu": 0.25})
        for n in range(300):
            peer.send("push", **samples(n, n + 1))
        assert all(peer.receive()["ok"] for _ in range(300))
        peer.do("push", **samples(300, 100_000))
        peer.do("push", at=0, **samples(0, 1))  # a repeat, whose samples are not taken again
        peer.ask("push", at=200_000, **samples(0, 1))
        peer.ask("get", "nobody")
        wires.feed().send("push", "nobody", x=1.0, d=1.0)
        peer.do("flush")
        stats = peer.do("get")["stats"]
        eventually(lambda: scrape(server)["events_total", "refused"])
        page = scrape(server)
    assert page["samples_total",] == page["stream_samples_total", "room"] == 100_000
    assert [page["refusals_total", code] for code in ("gap", "unknown_stream", "storage")] == [1, 2, 0]
    assert page["request_duration_seconds_count", "push"] == 304
    assert page["request_duration_seconds_bucket", "30.0", "push"] == 304
    assert page["request_duration_seconds_sum", "push"] > 0
    assert (page["stream_mse", "room"], page["stream_step", "room"]) == (stats["mse"], 0.25)
    assert page["stream_state", stats["state"], "room"] == page["streams", stats["state"]] == 1
    assert (page["events_total", "opened"], page["journal_lag_samples",], page["healthy",]) == (1, 0, 1)


def test_names_stay_text():
    with metered() as (server, wires):
        for name in NAMES:
            wires.peer.do("open", name, spec=SPEC)
        assert {key[1] for key in scrape(server) if key[0] == "stream_samples_total"} == set(NAMES)


@pytest.mark.slow
def test_banks_complex_streams_and_those_with_no_step_have_their_error():
    specs = {
        "bank": SPEC | {"bank": 2},
        "complex": SPEC | {"dtype": "complex128"},
        "rls": {"algorithm": "rls", "taps": 4},
    }
    with metered() as (server, wires):
        for name, spec in specs.items():
            wires.peer.do("push", name, spec=spec, **samples(0, 200))
        page = scrape(server)
        for name in specs:
            assert page["stream_mse", name] == wires.peer.do("get", name)["stats"]["mse"]


def test_a_damaged_stream_is_shown(tmp_path):
    with metered(state=tmp_path) as (_, wires):
        wires.peer.do("push", spec=SPEC, **samples(0, 200))
    last = max(tmp_path.glob("slots/*/*.journal"))
    last.write_bytes(last.read_bytes()[:-20] + b"twenty bytes of rot!")
    with metered(state=tmp_path) as (server, wires):
        assert wires.peer.ask("get")["code"] == "storage"
        page = scrape(server)
    assert page["stream_state", "damaged", "room"] == page["streams", "damaged"] == 1


def test_the_cap_keeps_the_streams_in_trouble():
    with metered(metrics_streams=3) as (server, wires), Client(server.endpoint) as client:
        for n in range(70):
            wires.peer.do("open", f"a{n:02}", spec=SPEC)
        wires.peer.do("open", "y", spec={"algorithm": "lms", "taps": 4, "mu": 50, "on_divergence": "stop"})
        assert wires.peer.ask("push", "y", **samples(0, 2000))["code"] == "diverged"
        client.open("z", **SPEC, settings={"silence": 0.1}).process(X[:10], D[:10])
        eventually(lambda: scrape(server)["streams", "silent"])
        page = scrape(server)
    assert {key[-1] for key in page if key[0].startswith("stream_")} == {"y", "z", "a00"}
    assert (page["streams_unlabelled",], page["streams", "diverged"]) == (69, 1)


def test_snapshots_are_plain_data_and_several_make_one_page(monkeypatch):
    snapshots, snapshot = [], Figures.snapshot

    async def kept(self):
        snapshots.append(json.loads(json.dumps(await snapshot(self))))
        return snapshots[-1]

    monkeypatch.setattr(Figures, "snapshot", kept)
    for count, names in ((10, "ad"), (20, "bc")):
        with metered() as (server, wires):
            for name in names:
                wires.peer.do("push", name, spec=SPEC, **samples(0, count))
            scrape(server)
    page = values(metrics.page(snapshots, 3))
    assert (page["samples_total", "0"], page["samples_total", "1"], page["streams_unlabelled",]) == (
        20,
        40,
        1,
    )
    assert [page.get(("stream_samples_total", name)) for name in "abcd"] == [10, 20, 20, None]


def test_scrapes_beside_streams_that_come_and_go():
    with metered() as (server, wires):
        for n in range(100):
            wires.peer.do("open", f"s{n}", spec=SPEC)
        for n in range(100):
            wires.peer.send("delete", f"s{n}")
            wires.peer.send("push", f"t{n}", spec=SPEC, **samples(0, 10))
        eventually(lambda: scrape(server)["samples_total",] == 1000)


def test_health_fails_while_the_loop_is_stuck(monkeypatch):
    with metered() as (server, _):
        assert get(server, "/health") == (200, "ok\n")
        with monkeypatch.context() as patch:
            patch.setattr(question, "PATIENCE", 0.05)
            server._tasks.call_soon((released := threading.Event()).wait)
            answers = [get(server, "/health"), get(server, "/metrics")]
            released.set()
        assert answers == [(503, "the service's loop is not answering\n")] * 2
        assert get(server, "/health")[0] == 200


@pytest.mark.parametrize(("fault", "cause"), [({"room": 0}, "No space"), ({"broken": True}, "Input/output")])
def test_health_fails_with_the_disk_and_recovers_with_no_traffic(monkeypatch, fault, cause):
    with metered(disk=(disk := FaultyDisk())) as (server, _):
        vars(disk).update(fault)
        status, text = get(server, "/health")
        assert (status, cause in text, scrape(server)["healthy",]) == (503, True, 0)
        vars(disk).clear()
        monkeypatch.setattr(health, "MEMORY", 0)
        assert get(server, "/health")[0] == 200


def test_health_fails_on_a_disk_with_room_for_a_probe_but_not_for_a_push():
    with metered(disk=(disk := FaultyDisk())) as (server, wires):
        wires.peer.do("open", spec=SPEC)
        disk.room = 1000
        assert wires.peer.ask("push", **samples(0, 1000))["code"] == "storage"
        disk.room = None
        assert get(server, "/health")[0] == 503


def test_a_disk_that_hangs_shows_as_lag(monkeypatch):
    monkeypatch.setattr(health, "PATIENCE", 0.05)
    with metered(disk=(disk := QuickDisk())) as (server, wires):
        wires.peer.do("open", spec=SPEC)
        released = threading.Event()
        disk.sync = lambda _: released.wait()
        try:
            wires.peer.do("push", **samples(0, 70))
            page, (status, text) = scrape(server), get(server, "/health")
        finally:
            released.set()
        assert (status, "has not answered" in text) == (503, True)
        assert page["journal_lag_samples",] == page["stream_journal_lag_samples", "room"] == 70
        assert page["journal_lag_seconds",] >= 0.05
        eventually(lambda: scrape(server)["journal_lag_seconds",] == 0)


@pytest.mark.parametrize("address", ["0.0.0.0:0", "*:0", "[::]:0"])
def test_other_machines_get_no_metrics_unasked(address):
    with pytest.raises(Refused, match=r"--metrics-token.*--insecure"):
        Server("tcp://127.0.0.1:*", metrics=address)


def test_a_token_guards_the_names_but_not_the_health_check(tmp_path):
    (path := tmp_path / "token").write_text("short\n")
    with pytest.raises(Refused, match="16 to 1,024"):
        Server("tcp://127.0.0.1:*", metrics=":0", metrics_token=path)
    path.write_text((token := "0123456789abcdef") + "\n")
    with metered(metrics_token=path) as (server, _):
        given = ["", "Bearer wrong", "Bearer é", f"Bearer {token}"]
        assert [get(server, "/metrics", Authorization=each)[0] for each in given] == [401, 401, 401, 200]
        assert get(server, "/health")[0] == 200


def test_a_web_page_cannot_read_them_under_its_own_name():
    with metered() as (server, _):
        hosts = ["site.invalid:9460", "localhost:9460", "[::1]:9460"]
        assert [get(server, "/metrics", Host=host)[0] for host in hosts] == [403, 200, 200]


def test_the_port_is_held_while_serving_and_free_afterwards():
    with metered() as (server, _):
        address = server.metrics.removeprefix("http://")
        scrape(server)
        with pytest.raises(Refused, match="cannot serve the metrics"):
            Server("tcp://127.0.0.1:*", metrics=address)
    with metered(metrics=address) as (server, _):
        assert get(server, "/nothing")[0] == 404


def test_the_manual_has_every_metric_and_the_rules_use_no_others():
    served = {family.name for family in metrics.page([], 0, {})}

    def named_in(name):
        found = re.findall(r"livetaps_[a-z_]+", (DOCS / name).read_text())
        return {re.sub(r"_(total|bucket)$", "", each) for each in found}

    assert named_in("metrics.md") == served
    assert named_in("alerts.yml") <= served


@pytest.mark.slow
@needs_promtool
def test_promtool_accepts_the_page():
    with metered() as (server, wires):
        for name in NAMES:
            wires.peer.do("push", name, spec=SPEC, **samples(0, 100))
        text = get(server, "/metrics")[1]
    subprocess.run(["promtool", "check", "metrics"], input=text.encode(), check=True)


@pytest.mark.slow
@needs_promtool
def test_promtool_accepts_the_rules_and_each_fires():
    cases = Path(__file__).with_name("alert_cases.yml")
    subprocess.run(["promtool", "check", "rules", DOCS / "alerts.yml"], check=True)
    subprocess.run(["promtool", "test", "rules", cases], check=True)
    rules = re.findall(r"alert: (\w+)", (DOCS / "alerts.yml").read_text())
    assert [rule for rule in rules if rule not in cases.read_text()] == []
