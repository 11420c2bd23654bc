"""What `replay` writes: times, text that stays text, and results as they come."""

import io
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

from commands import report, run, saved_results
from livetaps import Filter
from livetaps_client.recordings import Contents, Output, tables, writers
from signals import noise

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")

NLMS = "--algorithm nlms --taps 4"
FORMULAS = ["=1+1", "+A1", "-A1", "@SUM(A1)", "{=1}", " =1", "\t=1", "a;=1", "http://a.example"]
READERS = {
    "o.csv": pl.read_csv,
    "o.parquet": pl.read_parquet,
    "o.xlsx": lambda path: pl.read_excel(path, engine="openpyxl"),
    "o.npz": lambda path: pl.DataFrame(dict(np.load(path))),
}


@pytest.fixture
def timed():
    table = pl.DataFrame({"time": np.arange(500) / 8, "x": noise(500), "d": noise(500, 1)})
    table.write_csv("t.csv")
    return table


@pytest.mark.parametrize("out", READERS)
def test_the_time_column_is_kept(timed, out):
    report(f"replay t.csv {NLMS} --delay -3 --out {out}")
    results = READERS[out](out)
    assert sorted(results.columns) == ["e", "time", "y"]
    assert_array_equal(results["time"], timed["time"])
    assert_allclose(results["y"] + results["e"], timed["d"], atol=1e-12)


def test_audio_too_long_for_a_header_of_32_bits_is_never_cut_short(timed, monkeypatch):
    monkeypatch.setattr(writers, "_MOST_BYTES", 1000)
    report(f"replay t.csv {NLMS} --out o.wav")
    assert (soundfile.info("o.wav").format, soundfile.info("o.wav").frames) == ("RF64", 500)
    assert "AIFF holds at most 4 GiB" in run(f"replay t.csv {NLMS} --out o.aiff").stderr
    assert not Path("o.aiff").exists()


def test_standard_output_gets_the_same_csv_and_nothing_else(timed):
    report(f"replay t.csv {NLMS} --out o.csv")
    printed = run(f"replay t.csv {NLMS} --out -")
    assert (printed.stdout, "reduction" in printed.stderr) == (Path("o.csv").read_text(), True)


def written(path, times):
    with Output(Path(path), Contents({"y": ["d"], "e": ["d"]}, None)) as output:
        for part in times.iter_slices(4):
            output.append_times(part)
        output.append(*np.ones((2, len(times) - 1, 1)))
        return output.write()


def test_text_stays_text():
    times = pl.DataFrame({"=name": [*FORMULAS, "-1.5", "read ahead, and never played"]})
    written("o.csv", times)
    cells = pl.read_csv("o.csv", has_header=False, infer_schema=False)[:, 0].to_list()
    assert cells[:8] == ["'=name", "'=1+1", "'+A1", "'-A1", "'@SUM(A1)", "{=1}", "' =1", "' =1"]
    assert cells[8:] == ["a;=1", "http://a.example", "-1.5"]
    assert '"a;=1"' in Path("o.csv").read_text()
    written("o.xlsx", times)
    cells = openpyxl.load_workbook("o.xlsx").active["A"]
    assert [(cell.value, cell.data_type, cell.hyperlink) for cell in cells] == [
        (text, "s", None) for text in ("=name", *FORMULAS, "-1.5")
    ]
    written("o.npz", times)
    assert np.load("o.npz")["time"].tolist() == [*FORMULAS, "-1.5"]


def test_a_full_sheet_goes_on_in_the_next(monkeypatch):
    monkeypatch.setattr(tables, "_SHEET_ROWS", 4)
    assert "2 sheets" in written("o.xlsx", pl.DataFrame({"e": list("123456")}))[0]
    sheets = [[cell.value for cell in sheet["A"]] for sheet in openpyxl.load_workbook("o.xlsx")]
    assert sheets == [["e_", 1, 2, 3], ["e_", 4, 5]]


def started(words):
    command = [sys.executable, "-m", "livetaps_client", *words.split()]
    return subprocess.Popen(
        command, text=True, **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    )


def feed(replay, table, header):
    replay.stdin.write(table.write_csv(include_header=header))
    replay.stdin.flush()


@pytest.mark.slow
def test_lines_are_answered_as_they_come_and_ctrl_c_keeps_the_filter(timed):
    with started(f"replay - {NLMS} --out - --save f.taps") as replay:
        feed(replay, timed[:499], True)
        lines = [replay.stdout.readline() for _ in range(500)]
        feed(replay, timed[499:], False)
        lines.append(replay.stdout.readline())
        replay.send_signal(signal.SIGINT)
        assert replay.wait(30) == 130
    _, e = Filter("nlms", taps=4).process(timed["x"], timed["d"])
    assert_allclose(pl.read_csv(io.StringIO("".join(lines)))["e"], e, atol=1e-9)
    assert Filter.load("f.taps").count == 500


@pytest.mark.slow
@pytest.mark.parametrize("source", ["-", "t.csv --loop --speed 1000"])
def test_ctrl_c_keeps_the_results_of_a_source_with_no_end(timed, client, source):
    stream = client.open("s", "nlms", taps=4, rate=8)
    with started(f"replay {source} {NLMS} --rate 8 --out o.npz --stream s --to {client.endpoint}") as replay:
        feed(replay, timed, True)
        while stream.count < 500 and replay.poll() is None:
            pass
        replay.send_signal(signal.SIGINT)
        assert replay.wait(30) == 130
    assert_array_equal(saved_results()[1], stream.history().e)


@pytest.mark.slow
def test_a_bad_line_on_standard_input_keeps_the_results_before_it(timed):
    with started(f"replay - {NLMS} --out - --save f.taps") as replay:
        feed(replay, timed, True)
        for _ in range(501):
            replay.stdout.readline()
        assert "line 502" in replay.communicate("62.5,oops,1\n", timeout=30)[1]
    assert (replay.returncode, Filter.load("f.taps").count) == (1, 500)
