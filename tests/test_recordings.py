"""Reading recordings and writing results, on real files."""

import csv
import re
import tracemalloc

import numpy as np
import polars as pl
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

from livetaps import Refused
from livetaps_client.recordings import Contents, Hints, Output, Signals, check_destination, open_recording
from livetaps_client.recordings.score import Score

NAN = np.nan
TABLE = [[1.5, -2], [0.25, 4], [3, 1e-3]]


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


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1.5,-2\n0.25,4\n3,1e-3\n",
        "1.5,-2\n0.25,4\n3,1e-3",
        "\ufeff1.5,-2\n0.25,4\n3,1e-3\n",
        "\ufeffa,b\r\n1.5,-2\r\n0.25,4\r\n3,1e-3\r\n",
        "a,b\r1.5,-2\r0.25,4\r3,1e-3\r",
        '"a; V","b,\nV",\n"1.5","-2",\n0.25,4,\n3,1e-3,\n',
        "\n,\na,b\n\n1.5,-2\n\n0.25,4\n3,1e-3\n,\n\n",
        "a , b\n 1.5 , -2\n+.25, 4.\n3,1E-03 \n",
        "time,a,b\n0,1.5,-2\n1,0.25,4\n2,3,1e-3\n",
        ",a,b\n0,1.5,-2\n1,0.25,4\n2,3,1e-3\n",
        "2024-01-01,1.5,-2\n2024-01-02,0.25,4\n2024-01-03,3,1e-3\n",
        'a,b,remark\n1.5,-2,"so, so"\n0.25,4,\n3,1e-3,fine\n',
        "T,b\n1.5,-2\n0.25,4\n3,1e-3\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(saved, text):
    assert_array_equal(samples(opened(saved(text))), TABLE)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b\n1,2\n\n3,oops\n", "line 4, column 2 ('b'): 'oops' is not a number"),
        ("a,b\nV,V\n1,2\n", "units row"),
        ("Run 7\na,b\n1,2\n", "title"),
        ("a,b\n1,2\n1,5,2,5\n", "line 3: 4 cells"),
        ('a,b\n1,2\n"1,5",2\n', "decimals with a point"),
        ('a,b\n1,2\n3,"4\n5,6\n', "line 3: a quotation mark"),
        ("1,5;2,5\n3,5;4,5\n", "semicolons"),
        ("a\tb\n1\t2\n", "tabs"),
        ("1.5  2\n3  4\n", "spaces"),
        ("oops,2\n3,4\n", "--no-header"),
        ("a,b\n1,2\n".encode("utf-16"), "UTF-8"),
        ("°C,b\n1,2\n".encode("cp1252"), "UTF-8"),
        ("day,a,b\nMon,1,2\nTue,3,4\nTotal,4,6\n", "line 4: this is a total"),
        ("", "no samples"),
        ("a,b\n", "no samples"),
        ("a,b,c\n1,2,3\n", "3 signal columns"),
        ("time,a\n0,5\n1,3\n", "--predict"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(saved, content, cause):
    with pytest.raises(Refused, match=re.escape(cause)):
        samples(opened(saved(content)))


def test_missing_samples_keep_their_place(saved):
    path = saved("a,b\n1,\n,\nNA,2\n-200.0,nan\n3,4\n")
    read = samples(opened(path, hints=Hints(missing=("NA", "-200"))))
    assert_array_equal(read, [[1, NAN], [NAN, NAN], [NAN, 2], [NAN, NAN], [3, 4]])


def test_a_blank_line_in_a_single_column_is_a_missing_sample(saved):
    assert_array_equal(samples(opened(saved("v\n1\n\n2\n\n\n"), has_x=False)).ravel(), [1, NAN, 2])


def test_the_user_settles_an_unclear_header(saved):
    path = saved("0,1\n0.5,2\n")
    assert "--header" in opened(path).notes[0]
    assert_array_equal(samples(opened(path, hints=Hints(header=True))), [[0.5, 2]])


@pytest.mark.parametrize(("header", "rate"), [("Time (s),a,b\n", 250), ("t_ms,a,b\n", 250_000), ("", None)])
def test_a_time_column_is_no_signal_and_its_unit_gives_the_rate(saved, header, rate):
    signals = opened(saved(header + "".join(f"{n * 0.004:.3f},{n % 3},{n % 5}\n" for n in range(50))))
    assert (signals.x_columns, signals.d_columns, signals.rate) == ([1], [2], rate)


def test_columns_are_found_by_name_number_range_or_list(saved):
    table = open_recording(saved("Left,b,B,a-b\n1,2,3,4\n"))
    found = [table.find(wanted) for wanted in ("LEFT", "B", "4", "2-4", "a-b", "left,3")]
    assert found == [[0], [2], [3], [1, 2, 3], [3], [0, 2]]
    for wanted in ("0", "5", "3-2", "right"):
        with pytest.raises(Refused, match="its columns are 1 'Left', 2 'b'"):
            table.find(wanted)
    with pytest.raises(Refused, match="1 or 2"):
        open_recording(saved("a,a\n1,2\n")).find("a")


def test_a_long_table_is_read_in_blocks_and_its_lines_are_counted(saved):
    rows = "0.123456789012345,1\n" * 100_000 + ",\n" * 100_000 + "2,3\n"
    blocks = [np.hstack(block) for block in opened(saved(rows)).blocks()]
    read = np.concatenate(blocks)
    assert len(blocks) > 1
    assert_array_equal(np.flatnonzero(np.isnan(read[:, 0])), np.arange(100_000, 200_000))
    assert_array_equal(read[-1], [2, 3])
    with pytest.raises(Refused, match="line 200002, column 1"):
        samples(opened(saved(rows + "x,1\n")))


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
