"""`livetaps analyze`: its figures, its findings, and whether the command that it prints helps."""

import shlex
import subprocess
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from scipy.signal import lfilter

from commands import report, run
from signals import PLANT, noise, through

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")

N = 6000
X, HISS = noise(N), 0.05 * noise(N, seed=1)
D = through(PLANT, X) + HISS
COLOURED = lfilter([1], [1, -0.97], X)
SHARPENED = through([1, -1, 0.3, -0.3], COLOURED) + HISS
LMS = "--algorithm lms --mu 0.01"


def recording(x, d, name="r.npz"):
    np.savez(name, x=x, d=d)
    return name


def kinds(result):
    return [finding["kind"] for finding in result["findings"]]


def followed(result):
    for command in result["commands"]:
        last = report("", *shlex.split(command)[1:])
    return last


def test_the_json_holds_the_least_squares_figures():
    result = report("analyze --taps 6", recording(X, D))
    rows = np.lib.stride_tricks.sliding_window_view(X, 6)[:, ::-1]
    weights, residual, *_ = np.linalg.lstsq(rows, D[5:])
    eigenvalues = np.linalg.eigvalsh(rows.T @ rows / len(rows))
    assert result["wiener"] == pytest.approx(weights)
    assert result["min_mse"] == pytest.approx(residual[0] / len(rows))
    assert result["eigenvalues"] == pytest.approx(eigenvalues)
    assert result["mu_max"] == pytest.approx(2 / eigenvalues[-1])
    assert 0 < result["mu_suggested"] <= 1 / (rows**2).sum(axis=1).max()
    assert result["delay"] == 0


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_a_clean_case_has_no_false_findings(seed, scale):
    x = noise(1000, seed)
    d = through(PLANT, x) + 0.1 * noise(1000, seed + 10)
    assert kinds(report("analyze --taps 5", recording(scale * x, d))) == ["fine"]


CASES = {
    "late": (X, np.roll(D, 60), "--taps 6", ["delay"], 15),
    "early": (X, np.roll(D, -40), "--taps 6", ["delay"], 15),
    "held too long": (X, D, "--taps 6 --delay 500", ["delay"], 15),
    "long": (X, through(0.9 ** np.arange(40), X) + HISS, "--taps 4", ["few_taps"], 10),
    "short": (X, D, "--taps 150", ["many_taps"], 3),
    "offset": (X, D + 50, f"--taps 4 {LMS}", ["offset"], 3),
    "small offset": (X, D + 0.4, "--taps 4 --algorithm lms --mu 0.024", ["offset"], 3),
    "coloured": (COLOURED, SHARPENED, "--taps 4 --algorithm lms --mu 0.001", ["spread"], 5),
    "loud": (30 * X, D, f"--taps 4 {LMS}", ["large_step"], 15),
    "quiet": (X / 100, D, f"--taps 4 {LMS}", ["small_step"], 15),
}


@pytest.mark.parametrize(("x", "d", "flags", "found", "gain"), CASES.values(), ids=CASES)
def test_the_advice_helps(x, d, flags, found, gain):
    result = report(f"analyze {flags}", recording(x, d))
    assert kinds(result) == found
    before = report(f"replay r.npz {flags}")
    assert 10 * np.log10(before["mse"] / followed(result)["mse"]) > gain


@pytest.mark.parametrize("d", [HISS, np.zeros(N), np.full(N, 0.3), lfilter([1], [1, -0.9], HISS)])
def test_nothing_to_cancel(d):
    assert kinds(report("analyze", recording(COLOURED, d))) == ["nothing"]


def test_a_singular_r_and_few_samples_are_told():
    assert kinds(report("analyze --taps 4 --x 1-2", recording(np.c_[X, X], D))) == ["singular"]
    assert "few_samples" in kinds(report("analyze", recording(X[:100], D[:100])))


def test_complex_signals_with_several_inputs_and_outputs():
    x = np.c_[X + 1j * noise(N, 2), noise(N, 3) + 1j * noise(N, 4)]
    d = np.roll(x @ [[1j, 0.5], [2, -1]], 50, axis=0) + HISS[:, None]
    np.savez("r.npz", x=x, d=d)
    result = report("analyze r.npz --taps 1 --x 1-2 --d 3-4")
    assert (np.shape(result["wiener"]), result["delay"], kinds(result)) == ((2, 2, 1, 2), 50, ["delay"])
    assert "--taps 1 --delay 50" in result["command"]


@pytest.mark.parametrize("name", ["-a b's $(touch oops).csv", "\x1b[2Jé\n.csv"])
def test_a_shell_reads_the_command_back_with_every_flag(name):
    np.savetxt(name, np.c_[D, HISS, X], delimiter=",", header="it's; D,other,-in `x`", comments="")
    flags = ["--x", "-in `x`", "--d", "it's; D", "--missing", "-200", "--missing", "n/a", "--header"]
    flags += ["--algorithm", "auto", "--taps", "4", "--rate", "1000.0000125"]
    printed = run("analyze", f"./{name}", *flags).stdout
    assert printed.replace("\n", "").isprintable()
    script = 'livetaps() { printf "%s\\0" "$@"; }; ' + printed.splitlines()[-1]
    verb, path, *rest = subprocess.check_output(["bash", "-c", script], text=True).split("\0")[:-1]
    assert (verb, Path(path), rest) == ("replay", Path(name), flags)
    assert not path.startswith("-")


def test_a_stream_is_analysed_with_its_own_spec(client, endpoint):
    d = np.roll(D, 100)
    client.open("-my room", "nlms", taps=6, mu=0.25).process(X, d)
    Path("_my_room.npz").write_text("the user's own")
    result = report("analyze --start 500 --to", endpoint, "--stream", "-my room")
    assert result["wiener"] == report("analyze --taps 6", recording(X[500:], d[500:]))["wiener"]
    assert kinds(result) == ["delay"]
    assert run("", *shlex.split(result["commands"][0])[1:]).exit_code == 0
    replayed = report("", *shlex.split(result["command"])[1:])
    assert (replayed["spec"]["mu"], replayed["samples"]) == (0.25, N - 500)
    assert replayed["reduction_db"] > 10
    assert Path("_my_room.npz").read_text() == "the user's own"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "either a FILE"),
        ("r.npz --stream a", "either a FILE"),
        ("r.npz --start 3", "--start is for a stream"),
        ("r.npz --bank 2", "leave --bank out"),
        ("r.npz --report r.npz", "must end in .html"),
        ("r.npz --report no/r.html", "no folder"),
        ("r.npz --taps 200", "too few samples"),
        ("r.npz --algorithm lsm", "lms"),
    ],
)
def test_mistakes_get_one_plain_message(words, cause):
    recording(X[:100], D[:100])
    result = run(f"analyze {words}")
    assert (result.exit_code, result.stdout) == (1, "")
    assert cause in result.stderr


@pytest.mark.slow
def test_memory_does_not_grow_with_the_recording():
    peaks = []
    for samples in (1000, 1_200_000, 2_000_000):  # the first pays for imports; the others fill every block
        x = noise(samples)
        recording(x, through(PLANT, x))
        tracemalloc.start()
        report("analyze r.npz --taps 4")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 4e6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "gain"),
    [
        ("echo/drift_far.wav echo/drift_mic.wav", 6),
        ("echo/doubletalk_far.wav echo/doubletalk_mic.wav", 3),
        ("echo/noecho_far.wav echo/noecho_mic.wav", -0.01),
        ("plants/exchanger.csv --x q --d th", 0.3),
        ("plants/SNLS80mV.csv --x V1 --d V2", 5),
    ],
)
def test_the_advice_helps_on_real_recordings(recordings, monkeypatch, words, gain):
    monkeypatch.chdir(recordings)
    advised = followed(report(f"analyze {words}"))
    assert advised["reduction_db"] > report(f"replay {words}")["reduction_db"] + gain
