"""The `livetaps` command, as users run it."""

import os
import pty
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

from commands import report, run, saved_results
from livetaps import Filter
from livetaps.spec import KEYS
from livetaps_client import Client
from livetaps_client.cli import main
from livetaps_client.terminal.shell import command_line

COMMAND = [sys.executable, "-m", "livetaps_client"]
PLANT = [0.5, -0.3, 0.2]

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")


@pytest.fixture
def pair():
    """x and d, also saved as pair.csv."""
    x, noise = np.random.default_rng(0).standard_normal((2, 2000))
    d = np.convolve(x, PLANT)[: len(x)] + 0.01 * noise
    np.savetxt("pair.csv", np.column_stack([x, d]), delimiter=",", header="ref,mic", comments="")
    return x, d


def test_replay_gives_what_the_filter_gives(pair, route):
    mu = {"schedule": "inverse", "start": 0.5, "end": 0.02, "scale": 100}
    twin = Filter("nlms", taps=8, mu=mu, bias=True)
    y, e = twin.process(*pair)
    flags = "--algorithm nlms --taps 8 --bias --mu inverse:start=0.5,end=0.02,scale=100"
    got = report(f"replay pair.csv {flags} --out o.npz", *route)
    assert (got["samples"], got["skipped"], got["spec"]) == (2000, 0, twin.spec)
    assert got["mse"] == pytest.approx(np.mean(e**2))
    assert got["reduction_db"] == pytest.approx(10 * np.log10(pair[1].var() / e.var()))
    assert_allclose(got["weights"], twin.weights, atol=1e-9)
    assert_allclose(saved_results(), [y, e], atol=1e-9)


def test_the_summary_says_which_column_was_which(pair):
    summary = run("replay pair.csv --d REF").stdout
    assert re.search(r"^x +pair.csv, column mic\nd +pair.csv, column ref\nfilter +auto, taps 32", summary)


@pytest.mark.parametrize("delay", [5, 3000])
def test_a_negative_delay_is_realigned(pair, route, delay):
    x, d = pair
    twin = Filter("auto", taps=16, delay=-delay)
    _, late = twin.process(x, d)
    got = report(f"replay pair.csv --taps 16 --delay -{delay} --out o.npz", *route)
    y, e = saved_results()
    assert_allclose(y + e, d, atol=1e-9)
    assert_allclose(e[:-delay], late[delay:], atol=1e-9)
    assert_allclose(got["weights"], twin.weights, atol=1e-9)


def test_predicting_several_columns(pair, route):
    _, e = Filter("auto", taps=4, predict=2, outputs=2).process(d=np.column_stack(pair))
    report("replay pair.csv --predict 2 --taps 4 --d 1-2 --out o.csv", *route)
    table = np.genfromtxt("o.csv", delimiter=",", names=True)
    assert_allclose(np.column_stack([table["e_ref"], table["e_mic"]]), e, atol=1e-9)


def test_saving_and_loading_equals_never_stopping(pair, route):
    twin = Filter("auto", taps=8)
    twin.process(*pair)
    report("replay pair.csv --taps 8 --save f.taps", *route)
    assert_allclose(report("replay pair.csv --load f.taps --frozen")["weights"], twin.weights, atol=1e-9)
    report("replay pair.csv --load f.taps --save f.taps --out o.npz", *route, *["--replace"] * bool(route))
    assert_allclose(saved_results(), twin.process(*pair), atol=1e-9)
    assert "--taps cannot change" in run("replay pair.csv --load f.taps --taps 9").stderr


def test_what_has_no_value_is_null_in_json(tmp_path):
    (tmp_path / "gaps.csv").write_text("x,d\n1,\n2,-200\n3,\n")
    got = report("replay gaps.csv --missing -200")
    assert (got["samples"], got["skipped"], got["mse"], got["reduction_db"]) == (3, 3, None, None)


def test_a_paced_replay_gives_the_same_results(pair):
    paced = report("replay pair.csv --rate 1000 --speed 20")
    assert_allclose(paced["weights"], report("replay pair.csv")["weights"], atol=1e-9)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("replay absent.csv", "no such file"),
        ("replay pair.csv --mu 0.1", "--mu needs --algorithm"),
        ("replay pair.csv --algorithm nlsm", "did you mean nlms"),
        ("replay pair.csv --taps 0", "--taps must be a whole number from 1"),
        ("replay pair.csv --hidden 4", "auto does not take hidden"),
        ("replay pair.csv --inputs 2", "inputs is 2"),
        ("replay pair.csv --x \x1b[2J", "no column '\\x1b[2J'"),
        ("replay pair.csv --predict 1 --x 1", "no --x"),
        ("replay pair.csv --speed nan", "--speed must be a finite number above 0"),
        ("replay pair.csv --speed 1", "add --rate"),
        ("replay pair.csv --loop 0", "--loop takes a whole number from 1"),
        ("replay pair.csv --loop 2 --epochs 2", "cannot go with training"),
        ("replay pair.csv --delay soon", "--delay auto"),
        ("replay pair.csv --delay auto --predict 1 --d 1", "needs both"),
        ("replay pair.csv pair.csv --resample", "needs both rates"),
        ("replay pair.csv --again", "--stream or --to"),
        ("replay pair.csv --out - --json", "share standard output"),
        ("replay pair.csv --out o.wav", "give --rate"),
        ("replay pair.csv --out o.doc", ".npz, .csv, .parquet"),
        ("replay pair.csv --out ./pair.csv", "would replace"),
        ("replay pair.csv --save pair.csv", "would replace"),
        ("replay pair.csv --out absent/o.csv", "no folder"),
        ("replay pair.csv --load pair.csv", "pair.csv"),
        ("replay pair.csv --load absent.taps", "absent.taps"),
        ("replay pair.csv --tap 3", "--taps"),
        ("list --to nonsense", "nonsense"),
        ("set room", "nothing to set"),
    ],
)
def test_a_mistake_gets_one_plain_message_and_writes_nothing(pair, tmp_path, words, cause):
    result = run(words)
    assert (result.exit_code != 0, result.stdout, len(result.stderr.splitlines())) == (True, "", 1)
    assert cause in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["pair.csv"]


def test_a_stream_is_resumed_or_replaced(pair, endpoint):
    report("replay pair.csv --to", endpoint)
    assert "from sample 2,000" in run("replay pair.csv --again --to", endpoint).stderr
    assert "--replace" in run("replay pair.csv --taps 4 --to", endpoint).stderr
    assert len(report("replay pair.csv --taps 4 --replace --to", endpoint)["weights"]) == 4


def test_managing_streams(pair, endpoint, monkeypatch):
    monkeypatch.setenv("LIVETAPS_ENDPOINT", endpoint)
    name = "[red]部屋:smile:"
    weights = report("replay pair.csv --algorithm nlms --taps 3 --stream", name)["weights"]
    assert run("list").stdout.splitlines()[1].split()[:4] == [name, "nlms", "3", "2,000"]
    assert name in run("get --save f.taps", name).stdout
    assert_array_equal(Filter.load("f.taps").weights, weights)

    assert report("set --mu 0.25", name)["count"] == 2000
    assert report("get", name)["stats"]["mu"] == 0.25
    assert run("set --mu -1 --reset", name).exit_code == 1
    assert report("get", name)["weights"] == weights
    run("set --reset --frozen", name)
    state = report("get", name)
    assert (state["weights"], state["stats"]["frozen"]) == ([0, 0, 0], True)

    run("delete", name)
    assert report("list") == {"streams": []}
    assert run("get", name).exit_code == 1


def test_every_key_of_the_spec_is_a_flag():
    flags = set(re.findall(r"--[a-z-]+", run("replay --help").stdout))
    assert {"--" + key.replace("_", "-") for key in KEYS} <= flags


@pytest.mark.parametrize(
    ("words", "needed"),
    [
        ("--help", set()),
        ("list --to {}", {"numpy", "zmq"}),
        pytest.param("replay pair.csv", {"numpy", "polars", "numba"}, marks=pytest.mark.slow),
        pytest.param("replay pair.csv --to {}", {"numpy", "polars", "zmq"}, marks=pytest.mark.slow),
    ],
)
def test_a_command_loads_only_the_libraries_that_it_needs(pair, endpoint, words, needed):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *words.format(endpoint).split()]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    heavy = {"aiohttp", "matplotlib", "numba", "numpy", "polars", "rich", "soundfile", "zmq"}
    assert set(re.findall(r"\| +(\w+)", imports)) & heavy == needed


def test_help_and_misspelt_commands():
    assert "\n  mqtt " in run("bridge").stderr
    assert "replay" in run("repaly").stderr
    for name in main.commands:
        assert run(name, "--help").stdout.startswith(f"Usage: main {name} ")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("labels", ["Setosa", "TRUE"]),
        ("constellation", [[0.0, 1.0], 1.0, [-0.123456789, -1e-7]]),
        ("mu", {"schedule": "piecewise", "points": [[0, 0.123456789], [10, 0.1]], "warmup": 3}),
        ("mu", {"schedule": "cosine", "start": 1.0, "end": 0.0, "scale": 1e22, "repeat": True, "warmup": 0}),
    ],
)
def test_a_printed_flag_reads_back_as_its_value(key, value):
    *_, text = shlex.split(command_line("replay", [], {key: value}))
    assert KEYS[key].kind.check(key, KEYS[key].kind.parse(text)) == value


def test_the_command_that_inspect_advises_keeps_the_flags(pair):
    advised = report("inspect pair.csv --skip-empty --month-first")["replay"]
    assert advised == "livetaps replay pair.csv --skip-empty --month-first"


def started(words, *more, **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.Popen([*COMMAND, *words.split(), *map(str, more)], text=True, **streams)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_replay_leaves_nothing_behind(pair, endpoint, tmp_path, number):
    report("replay pair.csv --rate 100 --to", endpoint)
    with started("replay pair.csv --rate 100 --again --speed 1 --out o.wav --to", endpoint) as replay:
        assert "carries on" in replay.stderr.readline()
        replay.send_signal(number)
        assert (replay.communicate(timeout=30), replay.returncode) == (("", ""), 128 + number)
    assert [path.name for path in tmp_path.iterdir()] == ["pair.csv"]


def test_watch_waits_for_its_stream_and_ends_quietly_with_its_pipe(pair, endpoint):
    with started("watch room --seconds 60 --to", endpoint) as watch, Client(endpoint) as client:
        assert "no such stream yet" in watch.stdout.readline()
        room = client.open("room", "nlms", taps=3)
        room.process(*pair)
        assert any(line.startswith("room: 2,000 samples") for line in watch.stdout)
        watch.stdout.close()
        room.process(*pair)
        assert watch.stderr.read() == ""


def test_the_demo_is_seen_to_follow_the_change(endpoint, monkeypatch):
    monkeypatch.setenv("LIVETAPS_ENDPOINT", endpoint)
    story = run("demo --seconds 0.5").stdout
    assert 500 < int(re.search(r"followed within ([\d,]+)", story)[1].replace(",", "")) < 2500
    assert float(re.search(r"taps are within ([\d.]+)", story)[1]) < 0.005
    assert "demo: 8,000 samples" in story
    assert report("list") == {"streams": []}


def screen_until(terminal, pattern):
    """What a program has drawn once it matches, or by the time that it ends."""
    drawn = b""
    with suppress(OSError):  # how Linux ends a terminal's output
        while not re.search(pattern, drawn, re.DOTALL) and (more := terminal.read(1 << 16)):
            drawn += more
    return drawn.decode(errors="replace")


def test_real_echo_is_cancelled_through_a_service_while_watch_draws_it(recordings, endpoint, monkeypatch):
    for name, value in {"TERM": "xterm", "COLUMNS": "100", "LINES": "30", "PYTHONUTF8": "1"}.items():
        monkeypatch.setenv(name, value)
    far, mic = recordings / "echo/drift_far.wav", recordings / "echo/drift_mic.wav"
    ours, theirs = pty.openpty()
    with (
        os.fdopen(ours, "rb", 0) as terminal,
        started("watch room --seconds 60 --to", endpoint, stdout=theirs) as watch,
    ):
        os.close(theirs)
        screen_until(terminal, b"no such stream yet")
        flags = "--algorithm nlms --taps 2048 --mu 0.5 --stream room --out clean.wav"
        got = report(f"replay {flags} --to", endpoint, far, mic)
        screen = screen_until(terminal, rb"sample +174,080.*delay in samples +2,047")
        watch.send_signal(signal.SIGINT)
        screen_until(terminal, b"(?!)")
        assert (watch.stderr.read(), watch.wait()) == ("", 0)
    assert re.search(r"Learning curve.*dB.*[⠁-⣿].*174,080.*Taps.*[⠁-⣿]", screen, re.DOTALL)
    (d, _), (clean, rate) = soundfile.read(mic), soundfile.read("clean.wav")
    assert (len(clean), rate) == (len(d), 16000)
    assert 10 * np.log10(d.var() / clean.var()) == pytest.approx(got["reduction_db"], abs=0.01)
    assert got["reduction_db"] >= 15


@pytest.mark.parametrize("scales", [(1e6, 1), (1e-6, 1), (1, 1e6), (1, 1e-6)])
def test_real_echo_is_cancelled_at_any_scale(recordings, endpoint, scales):
    for name, scale in zip(("far", "mic"), scales, strict=True):
        samples, rate = soundfile.read(recordings / f"echo/drift_{name}.wav")
        soundfile.write(f"{name}.wav", samples * scale, rate, "DOUBLE")
    report("replay far.wav mic.wav --algorithm nlms --taps 2048 --mu 0.5 --out clean.wav --to", endpoint)
    assert 10 * np.log10(soundfile.read("mic.wav")[0].var() / soundfile.read("clean.wav")[0].var()) >= 15
