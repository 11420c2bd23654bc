"""Spec files, in each place that takes one."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

import livetaps
from commands import report, run
from livetaps import Filter, Refused
from livetaps.config import read_config
from livetaps.spec import resolve
from livetaps.spec.files import write_spec

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")

KEYS = {
    "algorithm": "nlms",
    "taps": 4,
    "mu": {"schedule": "inverse", "start": 0.5, "end": 0.02, "scale": 100},
}


@pytest.fixture
def room():
    write_spec("room.toml", KEYS)
    return Path("room.toml")


@pytest.mark.parametrize(
    "keys",
    [
        KEYS,
        {"algorithm": "lms", "taps": 2, "mu": {"schedule": "piecewise", "points": [[0, 1e-30], [5, 0.1]]}},
        {"algorithm": "auto", "tones": [50], "rate": 1000},
        {"algorithm": "dd", "taps": 3, "dtype": "complex64", "constellation": [1, 1j, -1 - 1j]},
        {"algorithm": "mlp", "taps": 1, "classes": 2, "labels": ['a "b"\nmu = 1', "雨\\"]},
    ],
)
def test_a_whole_spec_comes_back_the_same(keys):
    write_spec("f.toml", resolve(keys))
    assert resolve(livetaps.read_spec("f.toml")) == resolve(keys)


def test_the_file_is_plain_keywords(room):
    with room.open("rb") as file:
        assert Filter(**tomllib.load(file)).spec == resolve(KEYS)


def test_a_file_saved_on_windows_reads_the_same(room):
    room.write_bytes(b"\xef\xbb\xbf" + room.read_bytes().replace(b"\n", b"\r\n"))
    assert resolve(livetaps.read_spec(room)) == resolve(KEYS)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "holds no keys"),
        (b"tapz = 3", "did you mean taps"),
        (b"taps = 0", "taps must be a whole number"),
        (b"mu = nan", "mu must be a finite number"),
        (b"mu = 0,5", "not valid TOML.*line 1"),
        (b'algorithm = "rsl"', "algorithm must be one of .*rls"),
        (b"[spec]\ntaps = 3", "out of the table 'spec'"),
        ("taps = 3".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_mistake_names_the_file_and_the_cause(content, cause):
    Path("bad.toml").write_bytes(content)
    with pytest.raises(Refused, match=f"^bad.toml: .*{cause}"):
        livetaps.read_spec("bad.toml")


def test_replay_takes_the_file_and_flags_override_it(room):
    np.savetxt("pair.csv", np.random.default_rng(0).normal(size=(50, 2)), delimiter=",")
    assert report("replay pair.csv --spec room.toml")["spec"] == resolve(KEYS)
    assert report("replay pair.csv --mu 0.25 --spec room.toml")["spec"] == resolve(KEYS | {"mu": 0.25})
    absent = run("replay pair.csv --spec hall.toml")
    assert (absent.exit_code, absent.stderr) == (1, "Error: hall.toml: No such file or directory\n")


def test_open_takes_the_file_and_keywords_override_it(room, client):
    assert client.open("a", spec=room).spec == resolve(KEYS)
    assert client.open("b", "lms", spec="room.toml", taps=3).spec == resolve(
        KEYS | {"algorithm": "lms", "taps": 3}
    )
    with pytest.raises(Refused, match="path of a spec file"):
        client.open("c", spec=3)


def test_a_config_finds_the_file_from_its_own_folder():
    Path("etc").mkdir()
    write_spec("etc/room.toml", KEYS)
    Path("etc/config.toml").write_text('[streams.a]\nspec = "room.toml"\ntaps = 9\nsettings.record = false')
    _, [opening] = read_config(Path("etc/config.toml"))
    assert (opening.spec, opening.settings) == (resolve(KEYS | {"taps": 9}), {"record": False})


def test_a_spec_file_given_as_the_config_is_told_apart(room):
    with pytest.raises(Refused, match=r'under \[streams.NAME\].*spec = "FILE"'):
        read_config(room)
