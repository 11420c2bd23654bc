"""Reading recordings and writing results, on real files."""

import csv
import tracemalloc

import numpy as np
import polars as pl
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

from livetaps import Refused
from livetaps_client.recordings import Contents, Output, Signals, check_destination, open_recording
from livetaps_client.recordings.score import Score

NAN = np.nan


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def opened(*paths, hints=None, **columns):
    return Signals([open_recording(path, hints) for path in paths], **columns)


def samples(signals):
    return np.concatenate([np.hstack(block) for block in signals.blocks()])


def test_columns_are_found_by_name_number_range_or_list(saved):
    table = open_recording(saved("Left,b,B,a-b\n1,2,3,4\n"))
    found = [table.find(wanted) for wanted in ("LEFT", "B", "4", "2-4", "a-b", "left,3")]
    assert found == [[0], [2], [3], [1, 2, 3], [3], [0, 2]]
    for wanted in ("0", "5", "3-2", "right"):
        with pytest.raises(Refused, match="its columns are 1 'Left', 2 'b'"):
            table.find(wanted)
    with pytest.raises(Refused, match="1 or 2"):
        open_recording(saved("a,a\n1,2\n")).find("a")


@pytest.mark.parametrize(("x_length", "remedy"), [(150_000, "zeros"), (450_000, "not used")])
def test_two_files_give_the_length_of_d(tmp_path, x_length, remedy):
    random = np.random.default_rng(0)
    x, d = (random.integers(-32768, 32768, shape, np.int16) for shape in ((x_length, 3), (200_000, 1)))
    soundfile.write(tmp_path / "x.wav", x, 8000)
    soundfile.write(tmp_path / "d.wav", d, 8000)
    signals = opened(tmp_path / "x.wav", tmp_path / "d.wav")
    padded = np.vstack([x, np.zeros((200_000, 3))])[:200_000]
    assert_array_equal(samples(signals), np.hstack([padded, d]) / 32768)
    assert f"x has {x_length:,} samples and d has 200,000" in signals.notes[0]
    assert remedy in signals.notes[0]


def test_different_rates_are_refused(tmp_path):
    soundfile.write(tmp_path / "x.wav", np.zeros(9), 8000)
    soundfile.write(tmp_path / "d.wav", np.zeros(9), 16000)
    with pytest.raises(Refused, match=r"8000 .* 16000"):
        opened(tmp_path / "x.wav", tmp_path / "d.wav")


def test_a_file_that_is_not_audio_is_refused(saved):
    with pytest.raises(Refused, match="as audio"):
        open_recording(saved("a,b\n1,2\n", "table.wav"))


def written(path, y, e, names=("d",), rate=8000):
    with Output(path, Contents({"y": names, "e": names}, rate)) as output:
        for part in np.array_split(np.arange(len(e)), 3):
            output.results.append(y.reshape(len(y), -1)[part], e.reshape(len(e), -1)[part])
        return output.write()


@pytest.mark.parametrize(
    ("name", "load"), [("o.npz", np.load), ("o.csv", pl.read_csv), ("o.parquet", pl.read_parquet)]
)
def test_results_are_written_exactly(tmp_path, name, load):
    y, e = np.random.default_rng(0).standard_normal((2, 140_000))
    e[5] = NAN
    written(tmp_path / name, y, e)
    with (tmp_path / name).open("rb") as file:
        results = load(file)
        assert_array_equal(results["y"], y)
        assert_array_equal(results["e"], e)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_names_stay_text_in_a_table(tmp_path):
    written(tmp_path / "o.csv", np.zeros((3, 2)), np.ones((3, 2)), names=['=1+1,"a"', "\x1b[2J;=2"])
    header, row, *_ = csv.reader((tmp_path / "o.csv").read_text().splitlines())
    assert header == ['y_=1+1,"a"', "y_\\x1b[2J;=2", 'e_=1+1,"a"', "e_\\x1b[2J;=2"]
    assert row == ["0.0", "0.0", "1.0", "1.0"]


@pytest.mark.parametrize(("name", "gain", "said"), [("o.wav", 1, "unclipped"), ("o.flac", 1 / 4, "divided")])
def test_loud_audio_is_not_clipped(tmp_path, name, gain, said):
    e = np.array([0.5, -4, NAN, 2])
    notes = written(tmp_path / name, e, e)
    assert_allclose(soundfile.read(tmp_path / name)[0], np.nan_to_num(e) * gain, atol=1e-6)
    assert "1 missing" in notes[0]
    assert said in notes[1]


def test_an_unfinished_output_leaves_the_old_file_alone(saved, tmp_path):
    path = saved("old", "o.csv")
    with Output(path, Contents({"y": ["d"], "e": ["d"]}, None)) as output:
        output.results.append(np.ones((5, 1)), np.ones((5, 1)))
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_an_input_is_not_replaced_under_another_name(saved, tmp_path, link):
    table = saved("1,2\n")
    getattr(tmp_path / "other.csv", link)(table)
    with pytest.raises(Refused, match="would replace"):
        check_destination(tmp_path / "other.csv", [table])


def test_memory_does_not_grow_with_the_recording(tmp_path):
    soundfile.write(tmp_path / "long.wav", np.zeros((2_000_000, 2), np.int16), 8000)
    signals = opened(tmp_path / "long.wav")
    tracemalloc.start()
    with Output(tmp_path / "o.npz", Contents({"y": ["d"], "e": ["d"]}, None)) as output:
        for x, d in signals.blocks():
            output.results.append(x, d)
        output.write()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8e6  # one whole column takes 16 MB


def test_a_member_that_misses_a_sample_does_not_take_it_from_the_score_of_the_others():
    random = np.random.default_rng(0)
    d, e = random.standard_normal((2, 3000, 50)) + 1j * random.standard_normal((2, 3000, 50)) + 2
    missing = random.random(d.shape) < 0.2
    d[missing], e[missing] = np.inf, NAN
    score = Score(50)
    for part in np.array_split(np.arange(3000), 7):
        score.add(d[part], e[part])
    of_d, of_e = (np.nanvar(np.where(missing, NAN, each), 0) @ (~missing).sum(0) for each in (d, e))
    assert score.mse == pytest.approx(np.nanmean(abs(e) ** 2))
    assert score.reduction_db == pytest.approx(10 * np.log10(of_d / of_e))


def test_the_score_loses_nothing_to_an_offset_or_to_missing_samples():
    d, e = np.random.default_rng(0).standard_normal((2, 1000, 2)) * [[[1.0]], [[0.1]]]
    d += 1e9
    e[::7] = NAN
    score = Score(2)
    for part in np.array_split(np.arange(1000), 9):
        score.add(d[part], e[part])
    known = ~np.isnan(e[:, 0])
    assert score.mse == pytest.approx(np.mean(e[known] ** 2))
    assert score.reduction_db == pytest.approx(10 * np.log10(d[known].var(0).sum() / e[known].var(0).sum()))
