"""`analyze` on real recordings."""

import csv

import numpy as np
import pytest

from livetaps import Filter, analyze
from livetaps_client.recordings import Signals, open_recording
from test_analysis import assert_least_squares


def columns(files, x=(), d=(), **options):
    def read(folder):
        signals = Signals([open_recording(folder / file) for file in files], x, d, **options)
        x_all, d_all = (np.concatenate(blocks).squeeze() for blocks in zip(*signals.blocks(), strict=True))
        return x_all if x_all.size else None, d_all

    return read


def foetus(folder):
    table = np.loadtxt(folder / "ecg/FOETAL_ECG.dat")
    return table[:, 6:9], table[:, 1]


def dryer(folder):
    return np.array((folder / "plants/IB01AD.dat").read_text().split("\n", 2)[2].split(), float).reshape(
        2, -1
    )


def arrhythmia(folder):
    """Two leads of 12 bits in each three bytes."""
    low, high, other = np.fromfile(folder / "ecg/100.dat", np.uint8).reshape(-1, 3).T.astype(float)
    return low + 256 * (high % 16), other + 256 * (high // 16)


def table(file, titles, wanted, delimiter=","):
    def read(folder):
        lines = (folder / file).read_text("latin-1").splitlines()[titles:]
        cells = [
            [row[column].replace(",", ".") or "nan" for column in wanted]
            for row in csv.reader(lines, delimiter=delimiter)
        ]
        values = np.array(cells, float).T
        return np.where(values == -200, np.nan, values)

    return read


def raw(file, channels):
    return lambda folder: np.fromfile(folder / file, "<i2").reshape(-1, channels).T[:2].astype(float)


CASES = {
    **{
        name: (columns([f"echo/{name}_far.wav", f"echo/{name}_mic.wav"]), {"taps": 1024})
        for name in ("drift", "noecho", "doubletalk", "long")
    },
    **{
        name: (
            columns([f"radio/{name}_input.csv", f"radio/{name}_output.csv"], is_complex=True),
            {"taps": 16},
        )
        for name in ("train", "test")
    },
    "logo": (raw("radio/sigmf_logo.sigmf-data", 2), {"taps": 32}),
    "foetus": (foetus, {"taps": 8}),
    "hum": (columns(["ecg/ecg50hz.dat"], d=["1"], has_x=False), {"tones": [50], "rate": 1000}),
    "arrhythmia": (arrhythmia, {"taps": 32}),
    "leads": (raw("ecg/test01_00s.dat", 4), {"taps": 32}),
    "dryer": (dryer, {"taps": 32}),
    "exchanger": (columns(["plants/exchanger.csv"], ["q"], ["th"]), {"taps": 32}),
    "raw exchanger": (columns(["plants/exchanger.csv"], ["q"], ["th"]), {"taps": 4, "bias": True}),
    "silverbox": (columns(["plants/SNLS80mV.csv"], ["V1"], ["V2"]), {"taps": 128}),
    "sunspots": (
        columns(["tables/monthly-sunspots.csv"], d=["Sunspots"], has_x=False),
        {"taps": 24, "predict": 1},
    ),
    "air": (table("loggers/AirQualityUCI.csv", 1, (3, 2), ";"), {"taps": 32}),
    "scope": (table("loggers/rigol_NewFile1.csv", 2, (0, 1)), {"taps": 32}),
    "logger": (table("loggers/hobo_readout.csv", 2, (2, 3)), {"taps": 32}),
}
SLOW = ("long", "arrhythmia", "noecho", "doubletalk", "logo", "silverbox", "train", "test")
NAMES = [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in CASES]


@pytest.mark.parametrize("bias", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["exchanger", "dryer", "test", "foetus", "sunspots", "air", "scope"])
def test_wiener_equals_least_squares(recordings, name, bias):
    read, spec = CASES[name]
    assert_least_squares(*read(recordings), **spec, bias=bias)


@pytest.mark.filterwarnings("ignore:most recent samples were skipped")
@pytest.mark.parametrize("name", NAMES)
def test_the_suggested_step_is_neither_timid_nor_harmful(recordings, name):
    read, spec = CASES[name]
    x, d = read(recordings)
    if name == "exchanger":  # with 32 taps, learning its offset from zero costs over 3 dB at any step
        x, d = x - x.mean(), d - d.mean()
    found = analyze(x, d, **spec)
    assert 0.1 <= found.mu_suggested * found.max_power <= 1
    _, e = Filter(**found.spec | {"mu": found.mu_suggested, "on_divergence": "ignore"}).process(x, d)
    measured = ~np.isnan(e)
    assert measured.sum() >= found.samples
    assert 10 * np.log10(d[measured].var() / e[measured].var()) > -3


def test_the_delay_of_a_real_echo_and_of_none(recordings):
    far, mic = CASES["drift"][0](recordings)
    assert 550 <= analyze(far, mic, taps=32).delay <= 575
    assert -575 <= analyze(mic, far, taps=32).delay <= -550
    assert not analyze(*CASES["noecho"][0](recordings), taps=32).delay_is_clear
