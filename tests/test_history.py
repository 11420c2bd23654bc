"""History, clones, export, repair and filled gaps, through the clients and the commands."""

import asyncio
import json
import signal
from dataclasses import astuple
from importlib import import_module

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

from conftest import running
from livetaps import Filter, Refused
from livetaps.errors import Conflict, Expired, Gap, Storage
from livetaps.server import operations
from livetaps_client import AsyncClient, AsyncMonitor, Client, Monitor, gaps
from livetaps_client.cli import main
from livetaps_client.recordings import Contents, Output, open_recording
from test_client import SPECS, signals
from waiting import eventually

PLAIN = SPECS["plain"]


@pytest.fixture(autouse=True)
def in_small_pieces(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(operations, "HISTORY_BYTES", 2000)
    monkeypatch.setattr(import_module("livetaps_client.cli.export"), "PIECE_VALUES", 700)
    monkeypatch.setattr(gaps, "LOOK_AGAIN", 0.05)
    handler = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture
def address(tmp_path_factory):
    return f"ipc://{tmp_path_factory.mktemp('s')}/s"


def run(words, to=None):
    return CliRunner().invoke(main, words.split() + ["--to", to] * bool(to), catch_exceptions=False)


def report(words, to=None):
    result = run(f"{words} --json", to)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS)
def test_history_is_what_went_in_and_came_out(client, spec):
    room, (x, d) = client.open("room", **spec), signals(1000, spec)
    assert room.history().e.shape == d[:0].shape
    d[40] = np.nan
    y, e = room.process(x, d)
    for start, stop in ((None, None), (7, 900), (999, 5000), (300, 300), (1000, None), (None, 0)):
        past = room.history(start, stop)
        assert (past.at, past.stop) == (start or 0, min(1000 if stop is None else stop, 1000))
        for ours, theirs in zip(astuple(past)[1:5], (x, d, y, e), strict=True):
            assert_array_equal(ours, theirs if theirs is None else theirs[start:stop], strict=True)
    for bad, words in (((-1,), "start must"), ((5, 4), "before start"), ((0, 1.5), "stop must")):
        with pytest.raises(Refused, match=words):
            room.history(*bad)
    with pytest.raises(Gap):
        room.history(1001)


def test_a_range_cannot_cross_a_change_of_shape(client, tmp_path):
    client.open("room", **PLAIN).process(*signals(700))
    room = client.open("room", replace=True, **SPECS["columns"])
    room.process(*signals(10, SPECS["columns"]))
    with pytest.raises(Refused, match=r"sample 700 .*outputs=1.*outputs=3"):
        room.history()
    assert (room.history(stop=700).e.shape, room.history(700).e.shape) == ((700,), (10, 3))
    assert "sample 700" in run("export room --out o.csv", client.endpoint).stderr
    assert not list(tmp_path.iterdir())


def test_a_clone_carries_on_from_the_past(client):
    room, (x, d) = client.open("room", **PLAIN), signals(1000)
    e = room.process(x, d)[1]
    twin = room.clone("twin", at=400)
    assert_allclose(twin.process(x[400:], d[400:])[1], e[400:], atol=1e-12)
    assert twin.get()["first"] == twin.history().at == 400
    with pytest.raises(Expired):
        twin.history(stop=100)
    with pytest.raises(Conflict):
        room.clone("twin")
    assert report("clone room other --at 5", client.endpoint) == {"stream": "other", "count": 5}
    assert "kept from  sample 5" in run("get other", client.endpoint).stdout

    async def awaited():
        async with AsyncClient(client.endpoint) as other:
            copy = await (await other.stream("room")).clone("copy", 990)
            await copy.process(x[990:], d[990:])
            return await copy.history(), await other.repair("copy")

    past, outcome = asyncio.run(awaited())
    assert_allclose(past.e, e[990:], atol=1e-12)
    assert outcome == {"repaired": False, "count": 1000}


@pytest.mark.parametrize("kind", ["csv", "npz", "parquet"])
@pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS)
def test_replaying_an_export_gives_the_same_errors(client, spec, kind, tmp_path):
    x, d = signals(1500, spec)
    first = d if x is None else x
    first[:1100].T[...] = np.arange(1100) / 1100  # it looks like a time column
    d[3], d[-2:], first[1200], first[1300] = np.nan, np.nan, np.nan, -np.inf
    y, e = client.open("room", **spec).process(x, d)
    assert report(f"export room --out o.{kind}", client.endpoint)["samples"] == 1500
    file = open_recording(tmp_path / f"o.{kind}")
    assert_array_equal(
        np.concatenate(list(file.blocks(range(len(file.names))))),
        np.column_stack([each for each in (x, d, y, e) if each is not None]),
    )
    flags = (
        f"--algorithm nlms --taps {spec['taps']}"
        + " --bias" * ("bias" in spec)
        + " --predict 1" * (x is None)
    )
    report(f"replay o.{kind} {flags} --out again.npz")
    with np.load("again.npz") as again:
        assert_allclose(again["e"], e, atol=1e-9)


def test_export_takes_a_range_and_names_mistakes(client):
    e = client.open("room", **PLAIN).process(*signals(1000))[1]
    assert report("export room --out o.csv --start 100 --stop 950", client.endpoint)["at"] == 100
    assert_array_equal(pl.read_csv("o.csv")["e"], e[100:950])
    for flags, words in {
        "--out o.wav": ".npz, .csv, .parquet",
        "--out o.csv --start 1000": "nothing to export",
        "--out o.csv --start -1": "--start must",
    }.items():
        assert words in run(f"export room {flags}", client.endpoint).stderr
    assert len(pl.read_csv("o.csv")) == 850


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_narrow_and_complex_values_are_written_exactly(tmp_path, dtype):
    e = np.float32([[0.1, 0.7], [1 / 3, 1e-9]]).view(dtype)
    for name in ("o.csv", "o.npz"):
        with Output(tmp_path / name, Contents({"e": "ab"[: e.shape[1]]}, None, dtype)) as output:
            output.results.append(e)
            output.write()
    assert_array_equal(pl.read_csv("o.csv").to_numpy(), e.view(np.float32).astype(float))
    with np.load("o.npz") as arrays:
        assert_array_equal(arrays["e"], e.squeeze(), strict=True)


def test_other_peoples_arrays_and_tables_are_read(tmp_path):
    x, d = signals(300, {"inputs": 2})
    wanted = Filter("nlms", taps=32, inputs=2)
    wanted.process(x, d)
    np.savez_compressed("a.npz", u=np.asfortranarray(x), v=d.astype(">f8"), short=d[:5], name="text")
    pl.DataFrame(
        {"time": np.arange(300) / 50, "u_1": x[:, 0], "u_2": x[:, 1], "v": d, "name": "text"}
    ).write_parquet("a[1].parquet")
    for name in ("a.npz", "a[1].parquet"):
        got = report(f"replay {name} --algorithm nlms --x u_1,u_2 --d v")
        assert_allclose(got["weights"], wanted.weights, atol=1e-12)
    assert got["spec"]["rate"] == 50
    for name in ("bad.npz", "bad.parquet"):
        (tmp_path / name).write_text("this is something else")
    for words, cause in {
        "a.npz --x short --d v": "differ in length",
        "a[1].parquet --x name --d v": "is not a number",
        "bad.npz": "cannot read bad.npz",
        "bad.parquet": "cannot read bad.parquet",
    }.items():
        assert cause in run(f"replay {words}").stderr


def test_set_takes_the_settings(client):
    room = client.open("room", **PLAIN)
    report("set room --keep 2MiB", client.endpoint)
    report("set room --no-record", client.endpoint)
    assert room.get()["settings"].items() >= {"record": False, "keep": 2 << 20}.items()


def test_a_damaged_stream_is_listed_and_repaired(tmp_path):
    with running(state=tmp_path / "state") as server, Client(server.endpoint) as client:
        client.open("room", **PLAIN).process(*signals(100))
        path = server.store.find("room").chapters
        client.open("hall", **PLAIN)
    data = bytearray(path[-1].path.read_bytes())
    data[-20] ^= 1
    path[-1].path.write_bytes(data)
    with running(state=tmp_path / "state") as server, Client(server.endpoint) as client:
        with pytest.raises(Storage, match="repair"):
            client.stream("room")
        assert [bool(row["damaged"]) for row in client.list()] == [False, True]
        assert "room  DAMAGED" in run("list", server.endpoint).stdout
        assert report("repair room", server.endpoint) == {"stream": "room", "repaired": True, "count": 100}
        assert "not damaged" in run("repair room", server.endpoint).stdout
        assert client.stream("room").count == 100


@pytest.fixture(params=["blocking", "asyncio"])
def filling(request):
    """Makes a monitor that fills gaps, and gives its `receive`."""
    with asyncio.Runner() as runner:
        finish, monitors = (runner.run if request.param == "asyncio" else lambda result: result), []

        def start(*arguments):
            kind = AsyncMonitor if request.param == "asyncio" else Monitor
            monitors.append(monitor := kind(*arguments, fill_gaps=True))
            finish(monitor.receive(0))
            return lambda timeout=20: finish(monitor.receive(timeout))

        yield start
        for monitor in monitors:
            finish(monitor.close())


@pytest.mark.parametrize("then", ["more samples", "silence"])
def test_a_monitor_fills_what_it_missed_across_a_restart(filling, address, tmp_path, then, monkeypatch):
    if then == "more samples":  # so that only the jump can show the gap
        monkeypatch.setattr(gaps, "LOOK_AGAIN", 1e6)
    (x, d), state = signals(2000), tmp_path / "state"
    with running(address, state=state), Client(address) as client:
        room = client.open("room", **PLAIN)
        room.process(x[:50], d[:50])
        receive = filling(address, "room", "errors")
        room.process(x[50:100], d[50:100])
        got = [receive()]
    with running(state=state) as elsewhere, Client(elsewhere.endpoint) as client:
        client.stream("room").process(x[100:1500], d[100:1500])
    with running(address, state=state), Client(address) as client:
        end = 1500 if then == "silence" else 2000
        if then == "more samples":  # ZeroMQ subscribes again only while the socket is being read
            eventually(lambda: receive(0) is None and client.info(subscribed="errors/room/")["subscribed"])
            client.stream("room").process(x[1500:], d[1500:])
        while got[-1].at + len(got[-1].e) < end:
            got.append(receive())
        assert receive(0.15) is None
    assert [message.at for message in got[1:]] == [message.at + len(message.e) for message in got[:-1]]
    e = Filter(**PLAIN).process(x, d)[1]
    assert_allclose(np.concatenate([message.e for message in got]), e[50:end], atol=1e-9)


def test_a_monitor_says_what_is_no_longer_kept(filling, address, tmp_path, caplog):
    with running(address):
        receive = filling(address, "twin", ["errors", "events"])
    with running(state=tmp_path / "state") as elsewhere, Client(elsewhere.endpoint) as client:
        room = client.open("room", **PLAIN)
        room.process(*signals(300))
        e = room.clone("twin").process(*signals(20))[1]
    with running(address, state=tmp_path / "state"):
        lost, kept = receive(), receive()
    assert (lost.event, lost.at, lost.samples, kept.at) == ("expired", 0, 300, 300)
    assert_allclose(kept.e, e, atol=1e-12)
    assert "from sample 0 to 300" in caplog.text
