"""Tables as people save them: the same samples, or a message that names the cause."""

import io
import re
import subprocess
import sys
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from livetaps import Refused
from livetaps_client.recordings import Hints, delimited, open_recording
from livetaps_client.recordings.pieces import whole_rows

NAN = np.nan
TABLE = [[1.5, -2], [0.25, 4], [3000, 1e-3]]
BODY = "1.5,-2\n0.25,4\n3000,1e-3\n"


@pytest.fixture
def table(tmp_path):
    def save_and_open(content, **hints):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return open_recording(path, Hints(**hints))

    return save_and_open


def samples(file, *columns):
    chosen = [column for wanted in columns for column in file.find(wanted)] or file.signals
    return np.concatenate(list(file.blocks(chosen)))


NAMED = [
    "a,b\n" + BODY,
    "\ufeffa,b\r\n" + BODY.replace("\n", "\r\n"),
    "a,b\r" + BODY.replace("\n", "\r"),
    "a,b\r\r\n" + BODY.replace("\n", "\r\r\n"),
    '"A","B",\n"1.5","-2",\n0.25,4,\n"3,000",1e-3,',
    "\n,\na,b\n\n1.5,-2\n\n0.25,4\n  \n3000,1e-3\n,\n\n",
    "a , b\n 1.5 , -2\n+.25, 4.\n3D3,1E-03 \n",
    "a;b\n1,5;-2\n0,25;4\n3.000;1e-3\n",
    "a;b;;\n1.5;-2;;\n0.25;4;;\n3'000;1e-3;;\n;;;\n",
    "a\tb\n1,5\t\u22122\n0,25\t4\n3\u00a0000\t0,001\n",
    "a|b\n" + BODY.replace(",", "|"),
    "a b\n" + BODY.replace(",", " "),
    "     a      b\n   1,5     -2\n  0,25 \t    4 \n  3000  0,001\n",
    'a,b\n"1,5",-2\n"0,25",4\n3000,"0,001"\n',
    "Run 7; bench 2\nRate,1000\nOperator,Kim\n\na,b\n" + BODY,
    "Run 7,\nGain,2\n,\na,b\nV,mA\n" + BODY,
    "a,b\n-,-\n" + BODY,
    "time,a,b\ninf,1.5,-2\n1,0.25,4\n2,3000,1e-3\n",
    "sep=;\na;b\n[kg];[furlong]\n" + BODY.replace(",", ";"),
    '# a 5" pipe\n# a,b\n1.5,-2\n# paused, 3 s\n0.25,4\n3000,1e-3\n# end\n',
    "# a b\n" + BODY.replace(",", " "),
    "a,b\n" + BODY + "\nEnd of data\nRows,3\n",
    "a,b\n" + BODY + "7",
    "time,a,b\n0,1.5,-2\n,,\n1,0.25,4\n2,3000,1e-3\nTotal,3001.75,2.001\n",
    ",a,b\n0,1.5,-2\n1,0.25,4\n2,3000,1e-3\n",
    "Datum;Zeit;a;b\n01.02.2024;10:00;1,5;-2\n01.02.2024;10:01;0,25;4\n01.02.2024;10:02;3.000;0,001\n",
    'a,b,remark\n1.5,-2,"so,\n""so"""\n0.25,4\n3000,1e-3,a 5" pipe\n',
]
UNNAMED = [
    BODY,
    "\ufeff" + BODY.strip(),
    "1,5;-2\n0,25;4\n3000;1e-3\n",
    "Run 7\n" + BODY,
    "# taps=3 offset=0.1/0.2\n" + BODY,
    "2024-01-01,1.5,-2\n2024-01-02,0.25,4\n2024-01-03,3000,1e-3\n",
    '"a; V","b,\nV"\n' + BODY,
    "T,b\n" + BODY,
    "Ch A   Ch B\n" + BODY.replace(",", "  "),
    "A run on the bench\n" + BODY.replace(",", " "),
]


@pytest.mark.parametrize("text", NAMED + UNNAMED)
def test_a_table_reads_the_same_however_it_was_saved(table, text):
    assert_array_equal(samples(table(text)), TABLE)
    if text in NAMED:
        assert_array_equal(samples(table(text), "a", "b"), TABLE)


@pytest.mark.parametrize(
    ("content", "cause", "hints", "expected"),
    [
        (
            "a,b\n1,2\n\n3,oops\n",
            "line 4, column 2 ('b'): 'oops' is not",
            {"missing": ("oops",)},
            [1, 2, 3, NAN],
        ),
        ("a,b\noops,2\n3,4\n", "line 2, column 1", {"missing": ("oops",)}, [NAN, 2, 3, 4]),
        ("a,b\nNA,NA\n3,4\n", "line 2, column 1", {"missing": ("NA",)}, [NAN, NAN, 3, 4]),
        ("v\nn/a\n3\n", "line 2, column 1", {"missing": ("n/a",)}, [NAN, 3]),
        ("a,b\n1,2\n#N/A,4\n", "line 3, column 1", {"missing": ("#N/A",)}, [1, 2, NAN, 4]),
        ("a,2\n3,4\n5,3\n", "--header", {"header": True}, [3, 4, 5, 3]),
        ("Rate,2\n3,4\n5,3\n", "--skip 1", {"skip": 1}, [3, 4, 5, 3]),
        ("a\tb\n1,234\t5\n", "--decimal", {"decimal": ","}, [1.234, 5]),
        ("a\tb\n1,234\t5\n", "--decimal", {"decimal": "."}, [1234, 5]),
        ("a;b\n1.234;5\n", "--decimal", {"decimal": ","}, [1234, 5]),
        ("a,b\n1,2\n".encode("utf-16"), "--encoding", {"encoding": "utf-16"}, [1, 2]),
        ("°C,b\n1,2\n".encode("cp1252"), "--encoding", {"encoding": "cp1252"}, [1, 2]),
        ("a~b\n1~2\n", "--separator", {"separator": "~"}, [1, 2]),
    ],
)
def test_a_refusal_names_the_flag_that_settles_it(table, content, cause, hints, expected):
    with pytest.raises(Refused, match=re.escape(cause)):
        samples(table(content))
    assert_array_equal(samples(table(content, **hints)).ravel(), expected)


@pytest.mark.parametrize(
    ("content", "flag", "first", "hints", "second"),
    [
        ("21,5\n20,7\n", "--decimal ,", [21, 5, 20, 7], {"decimal": ","}, [21.5, 20.7]),
        ("v\n21,5\n20,7\n", "--separator ,", [21.5, 20.7], {"separator": ","}, [21, 5, 20, 7]),
        ("0,1\n0.5,2\n", "--header", [0, 1, 0.5, 2], {"header": True}, [0.5, 2]),
        ("v\n1\n\n2\n\n\n", "--skip-empty", [1, NAN, 2], {"keep_empty": False}, [1, 2]),
        ("a,b\n1,2\n,\n3,4\n", "--skip-empty", [1, 2, NAN, NAN, 3, 4], {"keep_empty": False}, [1, 2, 3, 4]),
    ],
)
def test_a_note_names_the_flag_for_the_other_reading(table, content, flag, first, hints, second):
    file = table(content)
    assert_array_equal(samples(file).ravel(), first)
    assert flag in " ".join(file.notes)
    assert_array_equal(samples(table(content, **hints)).ravel(), second)


@pytest.mark.parametrize("text", ["1,05\n2,5\n3,25\n", "1,5\n2\n3,25\n", '"1,5"\n"2,5"\n', "v\n-0,5\n2,5\n"])
def test_one_column_with_decimal_commas(table, text):
    numbers = [float(line.strip('"').replace(",", ".")) for line in text.split() if line != "v"]
    assert_array_equal(samples(table(text)).ravel(), numbers)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b\n1,2\n3,4\n1,5,2,5\n5,6\n", "line 4: 4 cells"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "line 1: 2 names"),
        ("a b c\n1 2 3\n4 6\n7 8 9\n", "line 3: 2 cells"),
        ('a,b\n1,2\n3,"4\n5,6\n', "line 3: a quotation mark"),
        ("a;b\n1,5;2,5\n1.5;2\n", "line 3, column 1"),
        ("a,b\n1,2\nrestarted\n3,4\n", "line 3, column 1"),
        ("a,b\n1,2\na,b\n3,4\n", "line 3, column 1"),
        ("day,a,b\nMon,1,2\nTue,3,4\nTotal,4,6\n", "line 4: this is a total"),
        ("", "no samples"),
        ("a,b\n", "no samples"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_place(table, content, cause):
    with pytest.raises(Refused, match=re.escape(cause)):
        samples(table(content))


def test_missing_samples_keep_their_place(table):
    file = table("a;b\n1;\n;\nNA;2\n-200,0;nan\n3\n4;5\n", missing=("NA", "-200"))
    assert_array_equal(samples(file), [[1, NAN], [NAN, NAN], [NAN, 2], [NAN, NAN], [3, NAN], [4, 5]])
    assert "too few cells" in " ".join(file.notes)


def stamps(form, seconds):
    return [(datetime(2024, 3, 12, 23) + timedelta(seconds=seconds * n)).strftime(form) for n in range(200)]


@pytest.mark.parametrize(
    ("header", "times", "rate"),
    [
        ("time,a,b\n", [f"{n / 44100:.6f}" for n in range(200)], 44100),
        ("Time (ms),a,b\n", [4 * n for n in range(200)], 250),
        ("TimeMs,a,b\n", [4 * n for n in range(200)], 250),
        ("t,a,b\nus,V,V\n", [4 * n for n in range(200)], 250_000),
        ("timestamp,a,b\n", [1_700_000_000_000 + 20 * n for n in range(200)], 50),
        ("", [f"{n * 0.004:.3f}" for n in range(200)], 250),
        ("index,a,b\n", range(200), None),
        ("when,a,b\n", stamps("%Y-%m-%dT%H:%M:%S.%f+01:00", 0.01), 100),
        ("when,a,b\n", stamps("%H:%M:%S", 60), 1 / 60),
        ("when,a,b\n", stamps("%m/%d/%y %I:%M %p", 1800), 1 / 1800),
        ("when,a,b\n", stamps("%d %b %Y", 86400), 1 / 86400),
        ("Date,Time,a,b\n", stamps("%d/%m/%Y,%H.%M.%S", 3600), 1 / 3600),
        ("Date,Time,a,b\n", stamps("%y/%m/%d,%H:%M", 3600), 1 / 3600),
        ("month,a,b\n", [f"{2000 + n // 12}-{n % 12 + 1:02}" for n in range(200)], None),
    ],
)
def test_a_time_column_is_no_signal_and_sets_the_rate(table, header, times, rate):
    file = table(header + "".join(f"{time},{n % 3},{n % 5}\n" for n, time in enumerate(times)))
    kept = []
    file.on_times = kept.append
    assert_array_equal(samples(file), np.arange(200)[:, None] % [3, 5])
    assert file.rate == (rate and pytest.approx(rate, rel=1e-9))
    assert [",".join(row) for row in pl.concat(kept).rows()] == list(map(str, times))
    assert header == "" or not file.notes


def test_times_that_set_no_sure_rate_get_a_note(table):
    assert "uneven" in table("time,v\n0,1\n1,1\n5,1\n6,1\n").notes[0]
    serials = ",v\n45365.25,1\n45365.5,3\n45365.75,2\n"
    assert '"time (days)"' in table("time" + serials).notes[0]
    assert table("time (days)" + serials).rate == pytest.approx(4 / 86400)
    dates = "date,v\n01/01/2024,1\n02/01/2024,3\n03/01/2024,2\n"
    assert "--day-first" in table(dates).notes[0]
    assert table(dates, day_first=True).rate == pytest.approx(1 / 86400)
    file = table("time,v\n" + "".join(f"{n + (n > 2500)},1\n" for n in range(3000)))
    samples(file)
    assert "have left their rate" in file.notes[0]


@pytest.mark.parametrize("separator", [";", "\t", "  "])
def test_a_long_table_is_read_in_pieces_and_its_lines_are_counted(table, monkeypatch, separator):
    monkeypatch.setattr(delimited, "PIECE_BYTES", 70_001)
    values = np.random.default_rng(0).integers(-4000, 4000, (20_000, 2)) / 8
    values[:3000] = values[:3000].round()  # so that the decimal mark shows late
    lines = [f"{x:.8g}{separator}{d:.8g}\r\n".replace(".", ",") for x, d in values]
    lines[9000] += "\r\n# a remark\r\n"
    blocks = list(table("".join(lines)).blocks([0, 1]))
    assert len(blocks) > 2
    assert_array_equal(np.concatenate(blocks), values)
    with pytest.raises(Refused, match="line 20003, column 2"):
        samples(table("".join(lines) + f"1{separator}1.5\r\n"))


@pytest.mark.slow
def test_tables_may_be_wider_than_polars_and_csv_take_by_default(table, tmp_path):
    values = np.random.default_rng(0).integers(-999, 999, (3, 1100)) / 8
    lines = ["\t".join(f"{value:<120}" for value in row) for row in values]
    assert_array_equal(samples(table("\n".join(lines) + "\n")), values)
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
        sheet = book.add_worksheet()
        for n, row in enumerate(values):
            sheet.write_row(n, 0, row)
    assert_array_equal(samples(open_recording(path)), values)


def test_a_workbook_is_laid_out_as_text_is(tmp_path):
    values = np.random.default_rng(0).standard_normal((20, 2)).round(14) * [1, 2**-40]
    values = np.array([[float(f"{value:.15g}") for value in row] for row in values])
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx", {"default_date_format": "hh:mm:ss"}) as book:
        book.add_worksheet("Notes").write_row(0, 0, ["Gain", 2])
        rows = [["Run 7"], [], ["Time", "a", "b"], [None, "V", "V"]]
        rows += [[datetime(2024, 1, 1, 0, 0, 2 * n), *row] for n, row in enumerate(values)]
        sheet = book.add_worksheet("Data")
        for n, row in enumerate([*rows, [], ["Total", 1, 2]]):
            sheet.write_row(n, 0, row)
    file = open_recording(path)
    assert_array_equal(samples(file), values)
    assert (file.names, file.units, file.rate) == (["Time", "a", "b"], ["", "V", "V"], 0.5)
    assert "--sheet" in file.notes[0]
    assert not open_recording(path, Hints(sheet="data")).notes
    with pytest.raises(Refused, match="its sheets are 'Notes', 'Data'"):
        open_recording(path, Hints(sheet="3"))


@pytest.mark.parametrize("error", ["#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"])
@pytest.mark.parametrize("top", [0, 2])
def test_a_workbooks_error_cell_is_reported_unless_it_is_named_as_missing(tmp_path, error, top):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
        sheet = book.add_worksheet()
        for n, row in enumerate([["a", "b"], [1, 2], [3], [5], [4, 6]], top):
            sheet.write_row(n, 0, row)
        sheet.write_formula(top + 3, 1, "=1/0", None, error)
    with pytest.raises(Refused, match=f"row {top + 4}, column 2") as refusal:
        samples(open_recording(path))
    assert error in str(refusal.value)
    file = open_recording(path, Hints(missing=(error,)))
    assert_array_equal(samples(file), [[1, 2], [3, NAN], [5, NAN], [4, 6]])


def test_errors_are_neither_a_title_nor_labels(tmp_path):
    (path := tmp_path / "table.csv").write_text("#N/A,#N/A\n1,2\n3,1\n")
    with pytest.raises(Refused, match="line 1, column 1"):
        samples(open_recording(path))
    path.write_text("NA,NA\n1,2\n3,1\n")
    assert_array_equal(samples(open_recording(path, Hints(missing=("NA",)))), [[NAN, NAN], [1, 2], [3, 1]])
    path.write_text("a,b\n1,#REF!\n3,#REF!\n")
    with pytest.raises(Refused, match="line 2, column 2"):
        samples(open_recording(path))


@pytest.mark.parametrize("start", [datetime(2024, 1, 1), timedelta(0)])
def test_parquet_keeps_its_nulls_and_its_times(tmp_path, start):
    times = [start + timedelta(milliseconds=10 * n) for n in range(3)]
    columns = {"time": times, "a": [1, None, 3], "b": ["0,5", "", "2"], "tags": [[1], [], None]}
    pl.DataFrame(columns).write_parquet(tmp_path / "table.parquet")
    file = open_recording(tmp_path / "table.parquet")
    assert_array_equal(samples(file), [[1, 0.5], [NAN, NAN], [3, 2]])
    assert (file.rate, file.rows, file.time_columns) == (100, 3, [0])


ECHO = """
from pathlib import Path
from livetaps_client.recordings import open_recording
open_recording(Path("-"))
file = open_recording(Path("-"))
for block in file.blocks(file.signals):
    print(*block.ravel(), flush=True)
"""


@given(st.text("\r\n1é", min_size=8), st.integers(1, 9), st.sampled_from(["utf-8-sig", "utf-16"]))
def test_line_ends_are_taken_as_python_takes_them_wherever_the_bytes_are_cut(text, size, encoding):
    data = text.encode(encoding)
    pieces = whole_rows("t.csv", (data[at : at + size] for at in range(0, len(data), size)), encoding)
    assert b"".join(pieces).decode() == io.TextIOWrapper(io.BytesIO(data), encoding).read()


def test_standard_input_is_answered_line_by_line():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", ECHO], **pipes) as child:
        for sent, answer in [
            ("Rate;100\na;b\n1;2\n3", "1.0 2.0"),
            (",5;4\r\n", "3.5 4.0"),
            ("5;\n", "5.0 nan"),
        ]:
            child.stdin.write(sent)
            child.stdin.flush()
            assert child.stdout.readline().strip() == answer
    assert child.returncode == 0


@pytest.mark.parametrize(
    ("name", "columns", "count", "rate", "first"),
    [
        ("loggers/AirQualityUCI.csv", ["PT08.S1(CO)", "CO(GT)"], 9357, 1 / 3600, [1360, 2.6]),
        ("loggers/rigol_NewFile1.csv", [], 1200, 50_000, [-1.96, -3.68]),
        ("loggers/hobo_readout.csv", ["3", "4"], 2640, None, [11.589, 2.557]),
        ("plants/exchanger.csv", [], 4000, None, [0.3, 98.6281]),
        ("plants/SNLS80mV.csv", [], 131_072, None, [0.0057756, 0.0093978]),
        ("tables/monthly-sunspots.csv", [], 2820, None, [58]),
        ("tables/sonar.csv", ["1"], 208, None, [0.02]),
        ("radio/test_input.csv", [], 7680, None, [0.020894198, -0.068800244]),
        ("ecg/FOETAL_ECG.dat", ["7", "2"], 2500, 250, [0.2229, 0.1446]),
        ("ecg/ecg50hz.dat", [], 10_001, None, [2072]),
    ],
)
def test_real_exports(recordings, name, columns, count, rate, first):
    file = open_recording(recordings / name)
    read = samples(file, *columns)
    assert (len(read), list(read[0]), file.rate) == (count, first, rate and pytest.approx(rate))
