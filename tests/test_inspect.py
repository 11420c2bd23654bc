import shlex
from pathlib import Path

import numpy as np
import pytest

from commands import report, run

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")

NOISE = np.random.default_rng(0).standard_normal((3, 200))


def test_it_counts_and_ranges_each_signal():
    Path("r.csv").write_text("time,x,d,state\n0,1,-200,on\n0.5,,4,on\n1,-3,6,off\n1.5,2,-200,on\n")
    found = report("inspect r.csv --missing -200")
    assert (found["rate"], found["samples"], found["seconds"]) == (2, 4, 2)
    assert [[c[key] for key in ("name", "role", "missing", "min", "max")] for c in found["columns"]] == [
        ["time", "time", None, None, None],
        ["x", "signal", 1, -3, 2],
        ["d", "signal", 2, 4, 6],
        ["state", "text", None, None, None],
    ]
    assert found["replay"] == "livetaps replay r.csv --missing -200"
    lines = [line.split() for line in run("inspect r.csv --missing -200").stdout.splitlines()]
    assert ["length", "4", "samples,", "2", "s"] in lines
    assert ["3", "d", "signal", "2", "4", "6"] in lines


def test_a_late_word_in_one_column_does_not_hide_the_others():
    Path("r.csv").write_text("event,a,b\n" + ",1,5\n,3,2\n" * 1500 + "Stopped,2,9\n")
    found = report("inspect r.csv")
    assert [(c["role"], c["max"]) for c in found["columns"]] == [
        ("mixed", None),
        ("signal", 3),
        ("signal", 9),
    ]
    assert "line 3002" in found["notes"][0]
    assert found["replay"] == "livetaps replay r.csv --x a --d b"


def test_columns_have_lengths_of_their_own():
    np.savez("r.npz", z=np.array([3 + 4j, 1j, np.inf] * 4), h=np.arange(3), fs=10)
    z, h = report("inspect r.npz")["columns"]
    assert [z[key] for key in ("complex", "samples", "missing", "min", "max")] == [True, 12, 4, 1, 5]
    assert [h[key] for key in ("role", "samples", "max")] == ["other", 3, 2]


@pytest.mark.parametrize(
    ("arrays", "flags"),
    [
        ({"a": NOISE[0]}, "--d a --predict 1"),
        ({"a": NOISE[0], "b": NOISE[1]}, ""),
        ({"empty": NOISE[0] * np.nan, "$(a b)": NOISE[1], "1-2": NOISE[2]}, "--x '$(a b)' --d 1-2"),
        ({"odd": NOISE[0, :150], "m": NOISE}, "--x m_1 --d m_2"),
    ],
)
def test_the_suggested_command_runs(arrays, flags):
    np.savez("my r.npz", **arrays)
    command = report("inspect", "my r.npz")["replay"]
    assert command == f"livetaps replay 'my r.npz' {flags}".strip()
    assert report("replay --algorithm nlms", *shlex.split(command)[2:])["samples"] == 200


def test_two_files_and_their_flags():
    NOISE[0].tofile("x.bin")
    NOISE[1, :50].tofile("d.bin")
    found = report("inspect x.bin d.bin --raw float64")
    assert (found["samples"], found["d_file"]["samples"]) == (200, 50)
    assert found["replay"] == "livetaps replay x.bin d.bin --raw float64"


def test_names_cannot_drive_the_terminal():
    np.savez("r.npz", **{"\x1b[2J": NOISE[0]})
    result = run("inspect r.npz")
    assert "1 \\x1b[2J" in result.stdout
    assert "\x1b" not in result.output
