"""`Overview`, and `livetaps watch` of all the streams, against a real service."""

import json
import shlex
import subprocess
import sys

import numpy as np
import pytest
from rich.cells import cell_len

from commands import report, run
from conftest import running
from livetaps.errors import Refused
from livetaps_client import Client, overview
from livetaps_client.overview import Overview
from livetaps_client.terminal.board import Board
from livetaps_client.terminal.lines import Prose, Records
from livetaps_client.trouble import trouble, urgency
from signals import noise
from waiting import eventually

NAME = "[bold red]<img src=x> 'a\" \\"


def fed(client, name, **settings):
    stream, x = client.open(name, "nlms", taps=3, settings={"silence": 1000} | settings), noise(2000)
    stream.process(x, x + 0.01 * noise(2000, 1))
    return stream


def picture(followed, width=100, height=24):
    return "\n".join(line.plain for line in Board(followed).frame(width, height))


def test_a_stream_is_followed_into_trouble_and_to_its_end(client, endpoint):
    fed(client, "a")
    with Overview(endpoint) as followed:
        eventually(lambda: followed.connected)
        prose = Prose()
        assert next(prose.report(followed)).startswith("1 stream, none in trouble")
        assert followed.history("a")[-1] == (2000, pytest.approx(10 * np.log10(followed.row("a")["mse"])))

        fed(client, NAME + "z", silence=0.05)
        eventually(lambda: followed.rows()[0]["state"] == "silent")
        assert [row["trouble"] is None for row in followed.rows()] == [False, True]
        assert "silent" in [event["event"] for event in followed.events(NAME + "z")]
        assert f"{NAME}z  silent" in picture(followed)
        assert "check the program that feeds it" in picture(followed)
        assert list(prose.report(followed))[-1].startswith(f"{NAME}z is silent. No samples have come")

        client.delete(NAME + "z")
        eventually(lambda: followed.row(NAME + "z") is None)
        assert followed.history(NAME + "z") == []


def test_it_starts_before_the_service_and_outlives_it(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(overview, "LOST_SECONDS", 0.8)
    address, records = f"ipc://{tmp_path_factory.mktemp('s')}/s", Records("old")
    with Overview(address) as followed:
        assert "Connecting" in picture(followed)
        with running(address), Client(address) as client:
            fed(client, "old")
            eventually(lambda: followed.connected and followed.row("old"))
        eventually(lambda: not followed.connected)
        assert "The service is away; waiting for it. These are its last figures." in picture(followed)
        assert [(each["kind"], each["connected"]) for each in records.report(followed)] == [
            ("service", False)
        ]
        with running(address):
            eventually(lambda: followed.connected)
            assert "There are no streams yet" in picture(followed)
            assert [each["kind"] for each in records.report(followed)] == ["service", "absent"]


def test_a_bad_endpoint_is_refused_at_once():
    with pytest.raises(Refused, match="not an endpoint"):
        Overview("nonsense")


def row_of(name, **fields):
    row = {"stream": name, "state": "steady", "damaged": None, "count": 5, "mse": 0.1, "reduction_db": None}
    row |= {"frozen": False, "stopped": False, "speed": 48000.0} | fields
    return row | {"trouble": trouble(row)}


TROUBLED = [
    (row_of("f", state="damaged", damaged="a bad checksum"), "livetaps repair f"),
    (row_of("e", state="diverged", stopped=True), "livetaps set e --reset"),
    (row_of("d", state="silent", idle=300), "for 5 min"),
    (row_of("s", state="skipping"), "check the sensor"),
    (row_of("c", state="frozen", frozen=True, stalled=True), "livetaps set c --no-frozen"),
    (row_of("b", alerts=["mse"]), "mse (0.1)"),
    (row_of("a", state="changed"), "learning again"),
]


def test_each_trouble_has_its_advice_and_its_place():
    rows = [row_of("g", away=True), *(row for row, _ in TROUBLED), row_of("0", state="frozen", frozen=True)]
    assert [urgency(row) for row in rows] == list(range(len(rows)))
    assert rows[-1]["trouble"] is None
    for row, advice in TROUBLED:
        assert advice in row["trouble"]


def test_an_advised_command_quotes_the_name():
    advised = row_of(NAME, damaged="why")["trouble"].split("`")[1]
    assert shlex.split(advised) == ["livetaps", "repair", NAME]


class Still:
    """An overview at one moment."""

    endpoint, connected = "tcp://127.0.0.1:7460", True

    def __init__(self, rows):
        self.rows = lambda: rows
        self.history = lambda name: list(enumerate([0.0, -20.0, None, -40.0]))
        self.events = lambda: [{"stream": rows[0]["stream"], "event": "reset", "at": 1, "message": "\x1b[2J"}]


@pytest.mark.parametrize("width", [1, 20, 34, 44, 60, 80, 120, 250])
def test_a_thousand_streams_fit_any_terminal(width):
    rows = [row for row, _ in TROUBLED] + [row_of(f"{'部屋' * 30}{index}") for index in range(993)]
    for height in (1, 2, 3, 5, 9, 10, 24, 60):
        lines = Board(Still(rows)).frame(width, height)
        assert 0 < len(lines) <= height
        streams = [line.plain for line in lines if " steady" in line.plain and "1,000" not in line.plain]
        assert width < 34 or all(cell_len(line) <= width for line in streams)


def test_the_board_accounts_for_every_stream():
    rows = [row_of(f"\x1b]0;{index:03}", state="changed") for index in range(100)]
    shown = picture(Still(rows + [row_of(str(index)) for index in range(900)]))
    assert shown.startswith("1,000 streams, 100 in trouble   48.0M/s in all   900 steady, 100 changed")
    listed = shown.count("█▅ ▁")
    assert f"and {1000 - listed} more, {100 - listed} of them in trouble" in shown
    assert "\x1b" not in shown


def test_json_lines_are_strict_and_end_quietly_with_their_pipe(client, endpoint):
    command = [sys.executable, "-m", "livetaps_client", "watch", "--json", "--seconds=60", "--to", endpoint]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as watch:
        records = (json.loads(line, parse_constant=pytest.fail) for line in watch.stdout)
        assert next(records)["streams"] == 0
        client.open(NAME, "nlms", taps=3).process([1.0], [np.nan])
        assert next(each for each in records if each["kind"] == "event")["event"] == "opened"
        stats = next(each for each in records if each["kind"] == "stats" and each["count"])
        assert (stats["stream"], stats["skipped"], stats["mse"]) == (NAME, 1, None)
        watch.stdout.close()
        assert watch.stderr.read() == ""


def test_the_commands_show_states_and_take_settings(client, endpoint, monkeypatch):
    monkeypatch.setenv("LIVETAPS_ENDPOINT", endpoint)
    fed(client, "other")
    fed(client, "room")
    alerts = "mse:above=0.1,clear=0.05,reduction_db:below=10"
    assert f"alerts {alerts}, silence 0.01" in run(f"set room --silence 0.01 --alerts {alerts}").stdout
    assert report("get room")["settings"]["alerts"]["reduction_db"] == {"below": 10}
    eventually(lambda: " silent " in run("list").stdout)
    assert "state      silent - No samples" in run("get room").stdout
    assert "room is silent" in run("watch --seconds 0.01").stdout
    lines = run("watch room --json --seconds 0.01").stdout.splitlines()
    assert {(each["stream"], each["state"]) for each in map(json.loads, lines)} == {("room", "silent")}
    assert "alerts none" in run("set room --alerts none").stdout
    assert not report("get room")["settings"]["alerts"]
