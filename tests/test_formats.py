"""Binary recordings: written by other libraries or byte by byte, and read back exactly."""

import hashlib
import json
import sys
import tarfile
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import soundfile
import wfdb
from scipy.io import wavfile

from commands import report, saved_results
from livetaps.errors import Refused
from livetaps_client.recordings import Hints, Signals, edf, open_recording, recording

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")
same = np.testing.assert_array_equal

N = 600
DIGITAL = np.random.default_rng(0).integers(-2000, 2000, (N, 2))
PAIR = DIGITAL / 2048
X, D = PAIR.T
IQ = X + 1j * D


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(recording, "BLOCK_VALUES", 101)
    monkeypatch.setattr(recording, "LEAST_ROWS", 1)
    monkeypatch.setattr(edf, "_BLOCK_BYTES", 900)


def read(path, columns=None, **hints):
    file = open_recording(Path(path), Hints(**hints))
    chosen = file.find(columns) if columns else file.signals
    return file, np.concatenate(list(file.blocks(chosen)))


def refusal(path, columns=None, **hints):
    with pytest.raises(Refused) as caught:
        read(path, columns, **hints)
    return str(caught.value)


def cut(path, size):
    Path(path).write_bytes(Path(path).read_bytes()[:size])


def flip(path, at):
    data = bytearray(Path(path).read_bytes())
    data[at] ^= 1
    Path(path).write_bytes(data)


def save_hdf5_mat(path, contents):
    """As MATLAB lays out version 7.3."""

    def store(group, contents):
        for name, value in contents.items():
            if isinstance(value, dict):
                store(group.create_group(name), value)
            else:
                value = np.ascontiguousarray(np.atleast_2d(value).T)
                pairs = value.dtype.kind == "c"
                group[name] = value.view([("real", "f8"), ("imag", "f8")]) if pairs else value
            group[name].attrs["MATLAB_class"] = np.bytes_("struct" if isinstance(value, dict) else "double")

    with pytest.importorskip("h5py").File(path, "w", userblock_size=512) as file:
        store(file, contents)
    with Path(path).open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def save_sigmf(data, datatype, channels=1, captures=({"core:sample_start": 0},), **more):
    Path("r.sigmf-data").write_bytes(data)
    stated = {"datatype": datatype, "num_channels": channels, "sample_rate": 250, "version": "1.2.0"} | more
    meta = {"global": {f"core:{k}": v for k, v in stated.items()}, "captures": captures, "annotations": []}
    Path("r.sigmf-meta").write_text(json.dumps(meta))


def save_wfdb(name="r", fmt="16", digital=DIGITAL):
    scales = {"adc_gain": [2048, 2048], "baseline": [7, 7], "fmt": [fmt, fmt]}
    wfdb.wrsamp(name, 250, ["mV", "uV"], ["I", "V5"], d_signal=digital + 7, **scales)


def save_edf(path, signals=DIGITAL.T, rates=(100, 100)):
    scale = {"digital_min": -2048, "digital_max": 2048, "physical_min": -1, "physical_max": 1}
    pyedflib = pytest.importorskip("pyedflib")
    with pyedflib.EdfWriter(path, len(rates), {"edf": 1, "bdf": 3}[path[-3:]]) as writer:
        named = [{"label": f"EEG {n}", "dimension": "uV", "sample_frequency": r} for n, r in enumerate(rates)]
        writer.setSignalHeaders([each | scale | {"transducer": "", "prefilter": ""} for each in named])
        writer.writeSamples([np.ascontiguousarray(each, np.int32) for each in signals], digital=True)


RECORDS = np.rec.fromarrays([np.full(N, "ab"), X.astype(">f4"), D], names="label,µ,電")
SAVERS = {
    "rows.npy": lambda path: np.save(path, PAIR),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(PAIR, ">f4")),
    "wide.npy": lambda path: np.save(path, PAIR.T.copy()),
    "wide_fortran.npy": lambda path: np.save(path, PAIR.T),
    "timed.npy": lambda path: np.save(path, np.column_stack([np.arange(N) / 250, PAIR])),
    "extra_axis.npy": lambda path: np.save(path, PAIR[:, None, :]),
    "records.npy": lambda path: np.save(path, RECORDS),
    "nested.npy": lambda path: np.save(path, PAIR.view([("a", [("b", "f8", 2)])])),
    "d_first.npz": lambda path: np.savez(path, d=D, x=X, fs=250, taps=np.ones(8), title="text"),
    "packed.npz": lambda path: np.savez_compressed(path, both=PAIR.T.copy(), dt=0.004),
    "timed.npz": lambda path: np.savez(path, t=np.arange(N) / 250, u=X[None], y=D[:, None]),
    "v4.mat": lambda path: scipy.io.savemat(path, {"d": D, "x": X, "Fs": 250}, format="4"),
    "v7.mat": lambda path: scipy.io.savemat(path, {"data": PAIR.T, "fs": 250, "a": "b"}, do_compression=True),
    "struct.mat": lambda path: scipy.io.savemat(path, {"s": {"in": {"u": X}, "y": D, "rate": 250}}),
    "cell.mat": lambda path: scipy.io.savemat(path, {"c": np.array([X, D, None], object)[:2], "fs": 250}),
    "v73.mat": lambda path: save_hdf5_mat(path, {"s": {"data": PAIR, "fs": 250.0}}),
    "v73_wide.mat": lambda path: save_hdf5_mat(path, {"data": PAIR.T, "fs": 250.0}),
    "v73_vectors.mat": lambda path: save_hdf5_mat(path, {"x": X, "d": D[:, None], "fs": 250.0}),
    "r.sigmf-meta": lambda path: save_sigmf((DIGITAL * 16).astype(">i2").tobytes(), "ri16_be", 2),
    "r.sigmf-data": lambda path: save_sigmf((DIGITAL * 16 + 2**15).astype("<u2").tobytes(), "ru16_le", 2),
    "r.hea": lambda path: save_wfdb(fmt="212"),
    "r.dat": lambda path: save_wfdb(),
    **{
        f"R.{kind}": lambda path: soundfile.write(path, PAIR, 250)
        for kind in ("WAV", "flac", "au", "rf64", "nist")
    },
}


def save(name):
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of version 3 of NPY
        SAVERS[name](name)


@pytest.mark.parametrize("name", SAVERS)
def test_the_same_samples_come_from_every_format(name, small_blocks):
    save(name)
    file, samples = read(name)
    same(samples, PAIR)
    assert samples.dtype == float
    assert (file.rows, file.rate) == (N, None if name.endswith(".npy") and name != "timed.npy" else 250)
    assert len(file.notes) == (name in ("records.npy", "timed.npy"))
    assert {each.name for each in file.files} == {each.name for each in Path().iterdir()}


@pytest.mark.parametrize("name", [name for name in SAVERS if name != "R.nist"])  # whose length goes unchecked
def test_a_truncated_file_is_named_as_such(name):
    save(name)
    largest = max(Path().iterdir(), key=lambda path: path.stat().st_size)
    cut(largest, largest.stat().st_size * 3 // 4 | 1)
    try:
        said = " ".join(read(name)[0].notes)
    except Refused as error:
        said = str(error)
    assert "truncated" in said


@pytest.mark.parametrize("kind", ["npy", "npz", "mat", "hea", "edf", "bdf", "sigmf", "wav", "sigmf.gz"])
def test_another_format_under_its_extension_is_refused(kind):
    Path(f"r.{kind}").write_bytes(np.random.default_rng(1).bytes(3000))
    assert f"r.{kind}" in refusal(f"r.{kind}")


@pytest.mark.parametrize("name", ["r.mp3", "r.ogg"])
def test_lossy_audio_has_no_seams_between_blocks(name):
    soundfile.write(name, np.sin(np.arange(140_000) / 20) / 2, 8000)
    np.testing.assert_allclose(read(name)[1][:, 0], soundfile.read(name)[0], atol=1e-6)


def test_damage_that_a_checksum_shows_is_named():
    np.savez("r.npz", x=np.tile(X, 9))
    flip("r.npz", 30000)
    assert "damaged" in refusal("r.npz")
    save_sigmf(X.tobytes(), "rf64_le", sha512=hashlib.sha512(X.tobytes()).hexdigest())
    same(read("r.sigmf-meta")[1][:, 0], X)
    flip("r.sigmf-data", 100)
    assert "damaged" in refusal("r.sigmf-meta")
    save_wfdb()
    flip("r.dat", 100)
    assert read("r.hea")[0].notes == ["r.hea may be damaged: 'I' does not match its checksum"]


@pytest.mark.parametrize("name", ["r.npy", "r.npz", "r.mat", "v73.mat", "r.sigmf-meta"])
def test_a_complex_array_is_one_column(name, small_blocks):
    values = IQ / 3  # which float32 cannot hold
    np.save("r.npy", values.astype(">c16"))
    np.savez("r.npz", z=values)
    scipy.io.savemat("r.mat", {"z": values})
    save_hdf5_mat("v73.mat", {"z": values})
    save_sigmf(values.tobytes(), "cf64_le")
    file, samples = read(name)
    same(samples, values[:, None])
    assert file.complex_columns == [0]


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_pickles_are_never_loaded():
    np.save("r.npy", np.array([Trap()]))
    np.savez("r.npz", trap=np.array([Trap()]), x=X)
    assert "pickled" in refusal("r.npy")
    file, samples = read("r.npz")
    same(samples[:, 0], X)
    assert "pickled" in file.notes[0]
    assert not Path("unpickled").exists()


def test_variables_are_found_by_name_and_keep_their_own_rates():
    scipy.io.savemat("r.mat", {"a": {"leads": PAIR, "fs": 250}, "b": {"slow": X[::2], "fs": 125}})
    same(read("r.mat", "LEADS")[1], PAIR)
    same(read("r.mat", "a.leads_2")[1][:, 0], D)
    assert read("r.mat", "slow")[0].rate == 125
    assert "250 and 125 samples a second" in refusal("r.mat", "leads,slow")


def test_a_nearly_square_matrix_says_how_it_was_read():
    np.save("r.npy", matrix := X.reshape(20, 30))
    file, samples = read("r.npy")
    same(samples, matrix.T)
    assert "--channels-in columns" in file.notes[0]
    same(read("r.npy", channels_in="columns")[1], matrix)
    np.savez("r.npz", features=matrix, label=X[:20])
    same(read("r.npz", "features")[1], matrix)


@pytest.mark.parametrize("name", ["r.npy", "r.mat", "r.csv"])
@pytest.mark.parametrize(("step", "rate"), [(0.004, 250), (1, None)])
@pytest.mark.parametrize("x", [X, np.arange(N) / 8], ids=["noise", "ramp"])
def test_a_matrix_leads_with_its_time_as_text_does(name, step, rate, x):
    table = np.column_stack([np.arange(N) * step, x, D])
    np.save("r.npy", table)
    scipy.io.savemat("r.mat", {"data": table.T})
    np.savetxt("r.csv", table, delimiter=",")
    file, samples = read(name)
    same(samples, table[:, 1:])
    assert file.rate == rate
    assert any("time in seconds" in note for note in file.notes) == bool(rate)


@pytest.mark.parametrize("signal", [X, X + 1j * D], ids=["real", "complex"])
def test_a_matrix_given_by_name_leaves_its_time_out(signal):
    times = np.arange(N) / 250
    scipy.io.savemat("r.mat", {"u": np.column_stack([times, signal])})
    file, samples = read("r.mat", "u")
    same(samples[:, 0], signal)
    assert (samples.shape, file.rate) == ((N, 1), 250)
    assert "'u_1'" in file.notes[-1]
    same(read("r.mat", "u_1")[1][:, 0], times)


def test_a_stated_rate_outranks_a_leading_time():
    np.savez("r.npz", data=np.column_stack([np.arange(N) / 8, PAIR]), fs=8000)
    file, _ = read("r.npz")
    assert (file.rate, file.notes) == (8000, [])


def test_a_time_vector_reaches_the_output():
    save("timed.npz")
    report("replay timed.npz --algorithm nlms --out o.csv")
    same(np.genfromtxt("o.csv", delimiter=",", names=True)["t"], np.arange(N) / 250)


def test_a_missing_value_is_matched_as_it_was_stored():
    np.save("r.npy", np.float32([1, -999.9, 2]))
    same(read("r.npy", missing=("-999.9",))[1][:, 0], [1, np.nan, 2])


@pytest.mark.parametrize(
    ("stated", "stored", "channels", "expected"),
    [
        ("int16", "<i2", 2, DIGITAL),
        ("float32_be", ">f4", 1, DIGITAL.reshape(-1, 1)),
        ("complex64", "<f4", 1, IQ[:, None] * 2048),
        ("ci16_le", "<i2", 2, IQ.reshape(-1, 2) * 2048),
    ],
)
def test_raw_samples(stated, stored, channels, expected, small_blocks):
    DIGITAL.astype(stored).tofile("r.dat")
    same(read("r.dat", raw=stated, channels=channels)[1], expected)
    assert "--raw int16" in refusal("r.dat")
    assert "allowed: int8" in refusal("r.dat", raw="int13")
    assert "--raw" in refusal("r.dat", channels=2)


@pytest.mark.parametrize(("name", "mode"), [("a.sigmf", "w"), ("a.sigmf.gz", "w:gz")])
def test_sigmf_archives(name, mode, small_blocks):
    save("r.sigmf-meta")
    with tarfile.open(name, mode) as archive:
        for part in ("r.sigmf-meta", "r.sigmf-data"):
            archive.add(part, f"r/{part}")
    same(read(name)[1], PAIR)


def test_sigmf_headers_between_captures_are_not_samples():
    captures = [{"core:sample_start": start, "core:header_bytes": 8} for start in (0, 100)]
    data = b"header 1" + X[:100].tobytes() + b"header 2" + X[100:].tobytes() + b"trailer!"
    save_sigmf(data, "rf64_le", captures=captures, trailing_bytes=8, dataset="r.bin")
    Path("r.sigmf-data").rename("r.bin")
    same(read("r.sigmf-meta")[1][:, 0], X)


@pytest.mark.parametrize(
    ("given", "lost"),
    [("r.sigmf-meta", "r.sigmf-data"), ("r.sigmf-data", "r.sigmf-meta"), ("r.hea", "r.dat")],
)
def test_a_missing_companion_is_named(given, lost):
    save(given)
    Path(lost).unlink()
    assert lost in refusal(given)


@pytest.mark.parametrize("name", ["r.dat", "r.log", "r"])
def test_text_under_any_other_extension_is_text(name):
    np.savetxt(name, PAIR, delimiter=",")
    Path("r.hea").write_text("r 1 250\nother.dat 16\n")
    same(read(name)[1], PAIR)


def test_wfdb_with_rates_gaps_and_differences(small_blocks):
    frames = np.column_stack([DIGITAL[:, 0].reshape(-1, 2), DIGITAL[::2, 1]])
    frames[5, 2] = -32768
    frames.astype("<i2").tofile("a.dat")
    np.diff(DIGITAL[::2, 0] // 40, prepend=0).astype("i1").tofile("b.xyz")
    lines = ["r 3 100", "a.dat 16x2 2/mV", "a.dat 16 1/V", "b.xyz 8 1 8 0 0"]  # with no length
    Path("r.hea").write_text("\n".join(lines))
    file, fast = read("a.dat", "1")
    same(fast[:, 0], DIGITAL[:, 0] / 2)
    assert (file.rate, file.units[:2]) == (200, ["mV", "V"])
    slow = read("b.xyz", "2-3")[1]
    same(slow[:, 0], np.where(np.arange(N // 2) == 5, np.nan, DIGITAL[::2, 1]))
    same(slow[:, 1], DIGITAL[::2, 0] // 40)


def test_wfdb_segments_are_joined(small_blocks):
    save_wfdb("a", digital=DIGITAL[:200])
    save_wfdb("b", digital=DIGITAL[200:])
    Path("layout.hea").write_text("layout 2 250 0\n~ 0 2048/mV 16 0 0 0 0 I\n~ 0 2048/uV 16 0 0 0 0 V5\n")
    Path("fixed.hea").write_text("fixed/2 2 250 600\na 200\nb 400\n")
    Path("gappy.hea").write_text("gappy/4 2 250 1100\nlayout 0\na 200\n~ 500\nb 400\n")
    file, samples = read("fixed.hea", "V5,I")
    same(samples, PAIR[:, ::-1])
    assert {each.name for each in file.files} == {"fixed.hea", "a.hea", "a.dat", "b.hea", "b.dat"}
    same(read("gappy.hea")[1], np.vstack([PAIR[:200], np.full((500, 2), np.nan), PAIR[200:]]))


@pytest.mark.parametrize("name", ["r.edf", "r.bdf"])
def test_edf_signals_of_differing_rates(name, small_blocks):
    save_edf(name, [*DIGITAL.T, DIGITAL[::2, 0]], (100, 100, 50))
    file, samples = read(name, "1-2")
    same(samples, PAIR)
    assert (file.names, file.units, file.rate) == (["EEG 0", "EEG 1", "EEG 2"], ["uV"] * 3, 100)
    assert Signals([open_recording(Path(name))], d=["eeg 2"], has_x=False).rate == 50
    same(read(name, "3")[1][:, 0], X[::2])
    assert "100 and 50 samples a second" in refusal(name)
    cut(name, -10)
    assert "truncated" in refusal(name)


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [("r.hea", "wfdb", "wfdb"), ("v73.mat", "h5py", "matlab"), ("r.sigmf-meta", "sigmf.sigmffile", "sigmf")],
)
def test_a_missing_extra_is_named(name, module, extra, monkeypatch):
    save(name)
    monkeypatch.setitem(sys.modules, module, None)
    assert f"[{extra}]" in refusal(name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["r.npy", "r.npz", "r.mat", "r.sigmf-meta", "r.hea", "r.bdf", "r.wav"])
def test_memory_does_not_grow_with_the_recording(name):
    def peak(rows):
        long = np.zeros((2, rows))
        {
            "r.npy": lambda: np.save(name, long),
            "r.npz": lambda: np.savez_compressed(name, long),
            "r.mat": lambda: save_hdf5_mat(name, {"a": long}),
            "r.sigmf-meta": lambda: save_sigmf(long.tobytes(), "rf64_le", 2),
            "r.hea": lambda: save_wfdb(digital=long.T.astype(int)),
            "r.bdf": lambda: save_edf(name, long, (1000, 1000)),
            "r.wav": lambda: soundfile.write(name, long.T, 8000),
        }[name]()
        tracemalloc.start()
        try:
            assert sum(map(len, open_recording(Path(name)).blocks([0, 1]))) == rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(800_000) + 2e6 > peak(2_000_000)


def independently(path):
    """Without the library that livetaps uses for that format."""
    if path.suffix == ".wav":
        if "ulaw" in path.name:
            data = path.read_bytes()
            code = ~np.frombuffer(data, "u1", 9, data.index(b"data") + 8).astype(int) & 255
            return np.where(code & 128, -1, 1) * ((((code & 15) * 8 + 132) << (code >> 4 & 7)) - 132) / 2**15
        with warnings.catch_warnings(action="ignore"):
            values = wavfile.read(path)[1]
        half = 1 if values.dtype.kind == "f" else 2.0 ** (8 * values.itemsize - 1)
        return values / half - (values.dtype.kind == "u")
    if path.suffix == ".mat":
        return scipy.io.loadmat(path)["path"].ravel()  # the only reader of version 5 at hand
    if path.stem == "sigmf_logo":
        return np.fromfile(path.with_suffix(".sigmf-data"), "<i2").reshape(-1, 2) / 2**15
    if path.stem == "test01_00s":
        return np.fromfile(path.with_suffix(".dat"), "<i2").reshape(-1, 4) / 100
    a, b, c = np.fromfile(path.with_suffix(".dat"), "u1").reshape(-1, 3).T.astype(int)  # format 212
    twelve_bits = np.column_stack([a | (b & 15) << 8, c | (b >> 4) << 8])
    return ((twelve_bits ^ 2048) - 2048 - 1024) / 200


@pytest.mark.slow
@pytest.mark.parametrize(
    "pattern", ["wav-formats/*", "echo/*", "paths/*", "ecg/100.*", "ecg/test01_00s.*", "radio/sigmf_logo.*"]
)
def test_public_recordings_replay_with_their_values(pattern, recordings):
    paths = sorted(recordings.glob(pattern))
    assert paths
    for path in paths:
        expected = independently(path)
        expected = expected.reshape(len(expected), -1)
        same(read(path)[1], expected, path.name)
        flags = f"--d {expected.shape[1]} --predict 1 --algorithm nlms --taps 2 --out o.npz"
        assert report(f"replay {flags}", path)["samples"] == len(expected)
        np.testing.assert_allclose(sum(saved_results()), expected[:, -1], atol=1e-9)
