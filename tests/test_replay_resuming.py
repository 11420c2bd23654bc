"""A replay through a service, interrupted and run again."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from commands import report, run, saved_results
from conftest import running
from livetaps import Filter
from livetaps_client import Client
from livetaps_client.client import Stream
from signals import noise, through
from waiting import eventually

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")

REPLAY = "replay pair.csv --algorithm nlms --taps 4 --rate 1000 --out o.npz"
SPEC = {"algorithm": "nlms", "taps": 4, "rate": 1000}


@pytest.fixture
def pair():
    x = noise(3000)
    d = through([0.5, -0.3], x) + 0.1 * noise(3000, 1)
    d[[5, 2500]] = np.nan
    pl.DataFrame({"x": x, "d": d}).write_csv("pair.csv")
    return x, d


@pytest.fixture
def interrupt(monkeypatch):
    """Runs a command that gets Ctrl-C when the service has taken half of a block."""

    def half(stream, x, d):
        whole(stream, x[: len(x) // 2], d[: len(d) // 2])
        raise KeyboardInterrupt

    def interrupted(words, *more):
        with monkeypatch.context() as patch:
            patch.setattr(Stream, "process", half)
            assert run(words, *more).exit_code == 130

    whole = Stream.process
    return interrupted


@pytest.mark.parametrize(
    "flags", ["", "--delay -7", "--loop 2", pytest.param("--dtype float32", marks=pytest.mark.slow)]
)
def test_it_ends_as_if_never_interrupted(pair, client, interrupt, flags):
    wanted, results = report(f"{REPLAY} {flags}"), saved_results()
    for _ in range(2):
        interrupt(f"{REPLAY} {flags} --to", client.endpoint)
    got = report(f"{REPLAY} {flags} --to", client.endpoint)
    assert (got["resumed"], client.stream("pair").count) == (2250, wanted["samples"])
    for key in ("samples", "skipped", "mse", "reduction_db", "weights"):
        assert_allclose(got[key], wanted[key], rtol=1e-4)
    assert_allclose(saved_results(), results, atol=1e-5)


def test_samples_from_before_the_replay_are_not_taken_for_its_own(pair, client, interrupt):
    twin, stream = Filter(**SPEC), client.open("pair", **SPEC)
    for each in (twin, stream):
        each.process(noise(700, 2), noise(700, 3))
    interrupt(f"{REPLAY} --to", client.endpoint)
    assert report(f"{REPLAY} --to", client.endpoint)["resumed"] == 1500
    assert_allclose(saved_results(), twin.process(*pair), atol=1e-9)
    assert stream.count == 3700


def test_a_loaded_filter_is_neither_loaded_nor_set_twice(pair, endpoint, interrupt):
    Filter(**SPEC).save("f.taps")
    words = "replay pair.csv --load f.taps --mu inverse:start=0.5,end=0.02,scale=100"
    interrupt(f"{words} --replace --to", endpoint)
    assert_allclose(
        report(f"{words} --replace --to", endpoint)["weights"], report(words)["weights"], atol=1e-9
    )


@pytest.mark.parametrize("meddling", ["the stream", "the file"])
def test_other_samples_stop_it_from_resuming(pair, client, interrupt, meddling):
    interrupt(f"{REPLAY} --to", client.endpoint)
    stream = client.stream("pair")
    if meddling == "the stream":
        stream.process([1.0], [2.0])
    else:
        pl.read_csv("pair.csv").reverse().write_csv("pair.csv")
    count = stream.count
    assert "cannot resume" in run(f"{REPLAY} --to", client.endpoint).stderr
    assert stream.count == count
    report(f"{REPLAY} --again --to", client.endpoint)
    assert stream.count == count + 3000


def test_a_finished_replay_is_reported_and_not_sent_twice(pair, client):
    report(f"{REPLAY} --to", client.endpoint)
    results = saved_results()
    Path("o.npz").unlink()
    assert "nothing was sent" in run(f"{REPLAY} --to", client.endpoint).stderr
    assert_array_equal(saved_results(), results)
    assert client.stream("pair").count == 3000
    assert report(f"{REPLAY} --frozen --to", client.endpoint)["resumed"] == 0
    assert client.stream("pair").count == 6000


def test_only_bookmarks_that_are_long_unused_are_removed(pair, client, interrupt, tmp_path, monkeypatch):
    def age(paths, days):
        for path in paths:
            os.utime(path, (time.time() - days * 86400,) * 2)

    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    folder = tmp_path / "data" / "livetaps-replays"
    report(f"{REPLAY} --stream old --to", client.endpoint)
    stale = set(folder.glob("*/*"))
    interrupt(f"{REPLAY} --to", client.endpoint)
    recent = set(folder.glob("*/*")) - stale
    age(stale, 91)
    age(recent, 89)
    report(f"{REPLAY} --stream new --to", client.endpoint)
    assert [path.parent.exists() for path in stale] == [False]
    assert [path.exists() for path in recent] == [True]


def test_a_second_sending_resumes_too(pair, client, interrupt):
    report(f"{REPLAY} --to", client.endpoint)
    interrupt(f"{REPLAY} --again --to", client.endpoint)
    assert report(f"{REPLAY} --again --to", client.endpoint)["resumed"] == 1500
    assert client.stream("pair").count == 6000


def test_a_start_that_came_from_elsewhere_is_known_by_its_samples(pair, client):
    client.open("pair", **SPEC).process(pair[0][:1234], pair[1][:1234])
    assert report(f"{REPLAY} --to", client.endpoint)["resumed"] == 1234
    assert_allclose(saved_results(), Filter(**SPEC).process(*pair), atol=1e-9)


def test_it_resumes_after_a_restart_where_no_history_is_kept(pair, tmp_path, interrupt):
    with running(state=tmp_path / "state") as server, Client(server.endpoint) as client:
        client.open("pair", **SPEC, settings={"record": False})
        interrupt(f"{REPLAY} --to", server.endpoint)
    with running(state=tmp_path / "state") as server:
        result = run(f"{REPLAY} --to", server.endpoint)
    assert "no longer keeps 1,500" in result.stderr
    y, _ = Filter(**SPEC).process(*pair)
    assert_allclose(saved_results()[0], np.where(np.arange(3000) < 1500, np.nan, y), atol=1e-9)


def started(words, *more):
    command = [sys.executable, "-m", "livetaps_client", *words.split(), *map(str, more)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def await_samples(endpoint, count):
    with Client(endpoint, timeout=120) as client:
        eventually(
            lambda: any(row["stream"] == "pair" and row["count"] >= count for row in client.list()), 120
        )


@pytest.mark.slow
def test_it_resumes_after_it_and_the_service_are_killed(pair, tmp_path):
    endpoint = f"ipc://{tmp_path}/s"
    serve = f"serve --bind {endpoint} --publish {endpoint}p --feed {endpoint}f --state state"
    with started(serve) as service:
        try:
            with Client(endpoint, timeout=120) as client:
                client.info()
            with started(f"{REPLAY} --speed 0.2 --to", endpoint) as replay:
                await_samples(endpoint, 100)
                replay.kill()
        finally:
            service.kill()
    assert (replay.returncode, Path("o.npz").exists()) == (-signal.SIGKILL, False)
    with running(state=tmp_path / "state") as server:
        assert 0 < report(f"{REPLAY} --to", server.endpoint)["resumed"] < 3000
        assert report("get pair --to", server.endpoint)["count"] == 3000
    assert_allclose(saved_results(), Filter(**SPEC).process(*pair), atol=1e-9)
