"""`auto` learns the true relation with no tuning, follows a change, and leaves the wanted signal alone."""

import numpy as np
import padasip
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

from livetaps import Filter
from signals import OTHER_PLANT, PLANT, distance, listening, noise, through
from twins import pipeline

slow = pytest.mark.slow
COLOURED = 0.9 ** np.arange(80)


def decibels(values):
    return 10 * np.log10(np.mean(np.abs(values) ** 2))


def regressors(x, taps):
    x = x.reshape(len(x), -1)
    padded = np.vstack([np.zeros((taps - 1, x.shape[1])), x])
    return np.lib.stride_tricks.sliding_window_view(padded, taps, 0).reshape(len(x), -1)


def recorded(folder, name):
    """x, d and the taps."""
    if name == "dryer":
        return *np.loadtxt(folder / "plants/IB01AD.dat", skiprows=2).reshape(2, -1), 32
    if name == "exchanger":
        return *np.loadtxt(folder / "plants/exchanger.csv", delimiter=",", skiprows=1).T[1:], 32
    if name == "silverbox":
        table = np.loadtxt(folder / "plants/SNLS80mV.csv", delimiter=",", skiprows=1, usecols=(0, 1))
        return *table[45_000:65_000].T, 128
    if name == "foetal":
        table = np.loadtxt(folder / "ecg/FOETAL_ECG.dat")
        return table[:, 6:], table[:, 1], 8
    d = np.loadtxt(folder / "tables/monthly-sunspots.csv", delimiter=",", skiprows=1, usecols=1)
    return np.append(0, d[:-1]), d, 24


def frozen_error(x, d, taps):
    f, half = Filter("auto", taps=taps, inputs=x[0].size), len(d) // 2
    f.process(x[:half], d[:half])
    f.set(frozen=True)
    return f.process(x[half:], d[half:])[1]


@pytest.mark.parametrize(
    "name", ["dryer", "exchanger", "foetal", "sunspots", pytest.param("silverbox", marks=slow)]
)
def test_as_good_as_the_best_of_padasip_at_any_scale(recordings, name):
    x, d, taps = recorded(recordings, name)
    u, half = np.column_stack([regressors(x, taps), np.ones(len(d))]), len(d) // 2
    peers = [padasip.filters.FilterNLMS(u.shape[1], mu=mu, w="zeros") for mu in (0.01, 0.1, 0.5, 1)]
    peers += [padasip.filters.FilterRLS(u.shape[1], mu=forget, w="zeros") for forget in (0.99, 0.999, 1)]
    with np.errstate(all="ignore"):
        for peer in peers:
            peer.run(d[:half], u[:half])
        best = np.nanmin([decibels(d[half:] - u[half:] @ peer.w) for peer in peers])
    e = frozen_error(x, d, taps)
    assert decibels(e) < best + 1
    for scale in (1e-6, 1e6):
        assert decibels(frozen_error(scale * x, scale * d, taps) / scale) == pytest.approx(
            decibels(e), abs=0.01
        )


@pytest.mark.parametrize("dtype", ["float64", pytest.param("float32", marks=slow)])
def test_offsets_cost_nothing_from_the_first_sample(dtype):
    f, x = Filter("auto", taps=4, dtype=dtype), noise(2000)
    e = f.process(x + 300, through(PLANT, x) - 1000 + 0.01 * noise(2000, 1))[1]
    assert decibels(e) < -15
    assert decibels(e[1000:]) < -39.5
    assert distance(f, PLANT) < 0.002


def changing(taps, colour, seed, steady=150):
    x, at = through(colour, noise((steady + 50) * taps, seed)), steady * taps + seed
    before, after = (through(noise(taps, 10 * seed + k), x) for k in (1, 2))
    clean = np.append(before[:at] / before.std(), after[at:] / after.std())
    return x, clean, clean + 0.01 * noise(len(x), 99), at


@pytest.mark.parametrize("taps", [4, 8, 32, 100])
@pytest.mark.parametrize("colour", [[1], COLOURED], ids=["white", "coloured"])
@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("steady", [150, 1500], ids=["early", "once spans are long"])
def test_it_follows_an_abrupt_change_in_20_samples_a_tap(taps, colour, seed, steady):
    x, clean, d, at = changing(taps, colour, seed, steady)
    y = Filter("auto", taps=taps).process(x, d)[0]
    assert decibels((y - clean)[at + 20 * taps :][: 5 * taps]) < -40  # so e is within 3 dB of the noise


@pytest.mark.parametrize(("taps", "steady"), [(8, 150), (3, 1500), (17, 300)])
def test_it_equals_its_twin_through_a_change(taps, steady):
    f, (x, _, d, _) = Filter("auto", taps=taps), changing(taps, COLOURED, 1, steady)
    y, *_ = pipeline.run(f.spec, f.weights, x, d)
    assert_allclose(f.process(x, d)[0], y.ravel(), atol=1e-9)


@pytest.mark.parametrize("outputs", [1, 2])
def test_long_spans_end_at_the_same_samples_however_it_is_cut_or_saved(outputs):
    x = noise(20_000)
    bursts = np.where(np.arange(len(x)) % 3001 > 2950, 0.1, 0.01)[:, None]
    d = (through(PLANT, x)[:, None] + bursts * noise((len(x), outputs), 1)).squeeze()
    whole, cut = (Filter("auto", taps=4, outputs=outputs) for _ in range(2))
    pieces = []
    for start in range(0, len(x), 37):
        cut = Filter.from_bytes(cut.to_bytes())
        pieces.append(cut.process(x[start : start + 37], d[start : start + 37])[0])
    assert_array_equal(np.concatenate(pieces), whole.process(x, d)[0])


def test_it_follows_a_step_in_the_offset():
    x = noise(6000)
    d = through(PLANT, x) + 0.01 * noise(6000, 1) + (np.arange(6000) > 5000)
    assert decibels(Filter("auto", taps=16).process(x, d)[1][5320:]) < -38


def test_it_follows_a_slow_drift():
    x = noise(30_000)
    clean = (regressors(x, 16) * (0.25 + np.cumsum(1e-4 * noise((len(x), 16), 1), 0))).sum(1)
    d = clean + 0.01 * noise(len(x), 2)
    ours, best = (
        Filter(taps=16, **keys) for keys in ({"algorithm": "auto"}, {"algorithm": "kalman", "drift": 1e-4})
    )
    assert decibels(ours.process(x, d)[1][5000:]) < decibels(best.process(x, d)[1][5000:]) + 1.5


def wanted(folder, name):
    if name == "speech":
        return soundfile.read(folder / "echo/noecho_mic.wav")[0]
    packed = np.fromfile(folder / "ecg/100.dat", np.uint8, 3 * 60_000).reshape(-1, 3).astype(int)
    ecg = packed[:, 0] + 256 * (packed[:, 1] & 15) - 1024.0
    return ecg if name == "raw ecg" else ecg - np.convolve(ecg, np.ones(361) / 361, "same")


@pytest.mark.parametrize("name", ["speech", "ecg", "raw ecg"])
@pytest.mark.parametrize("kind", ["white", "coloured", "speech"])
def test_it_does_not_eat_the_wanted_signal(recordings, name, kind):
    s = wanted(recordings, name)
    x = through(COLOURED if kind == "coloured" else [1], noise(len(s)))
    if kind == "speech":
        x = soundfile.read(recordings / "echo/long_far.wav", len(s), 32_000)[0]
    interference = through(noise(32, 1) * COLOURED[:32], x)
    interference *= 10 ** ((decibels(s) - decibels(interference)) / 20)
    e = Filter("auto", taps=32, bias=name != "raw ecg").process(x, s + interference)[1]
    assert decibels((e - s)[len(s) // 2 :]) < decibels(s) - 25
    assert decibels(e - s) < decibels(s) - 20


@pytest.mark.parametrize(
    ("dtype", "spike"), [("float64", 1e3), ("float64", 1e100), pytest.param("float32", 1e14, marks=slow)]
)
@pytest.mark.parametrize("column", [0, 1])
def test_a_spike_does_not_poison_it(dtype, spike, column):
    x = noise(6000)
    for at in range(3000, 3016):  # so at every place in a span
        f, pair = (
            Filter("auto", taps=16, dtype=dtype),
            np.array([x, through(PLANT, x) + 0.01 * noise(6000, 1)]),
        )
        listening(f)
        pair[column, at] = spike
        assert decibels(f.process(*pair)[1][at + 20 :]) < -39


@pytest.mark.parametrize("dtype", ["float64", pytest.param("float32", marks=slow)])
@pytest.mark.parametrize("dull", [np.zeros, np.ones, lambda n: np.sin(0.3 * np.arange(n))])
@pytest.mark.parametrize("deviation", [0, 0.01])
def test_it_learns_after_an_input_that_teaches_little(dtype, dull, deviation):
    f, x = Filter("auto", taps=16, dtype=dtype), np.append(dull(100_000), noise(2000))
    events = listening(f)
    e = f.process(x, through(PLANT, x) + deviation * noise(len(x), 1))[1]
    assert max(decibels(e[1000:100_000] + 1e-9), decibels(e[-1500:])) < -39
    assert distance(f, PLANT) < 0.005
    assert not events


def test_given_weights_are_kept_if_right_and_replaced_if_wrong():
    x = noise(600)
    d = through(PLANT, x) + 0.01 * noise(600, 1)
    for given, start in ((PLANT, 0), (OTHER_PLANT, 80)):
        f = Filter("auto", taps=4)
        f.set(weights=given)
        assert_array_equal(f.weights, given)
        assert decibels(f.process(x, d)[1][start:]) < -39


@slow
@pytest.mark.parametrize(("name", "taps"), [("drift", 2048), ("long", 4096)])
def test_a_long_filter_cancels_echo_as_well_as_echo_does(recordings, name, taps):
    x, d = (soundfile.read(recordings / f"echo/{name}_{end}.wav")[0] for end in ("far", "mic"))
    ours, echo = (Filter(name, taps=taps).process(x, d[: len(x)])[1] for name in ("auto", "echo"))
    assert decibels(ours) < min(decibels(echo) + 1, decibels(d) - 6)


@slow
def test_it_takes_the_most_taps():
    x = noise(1000)
    assert np.isfinite(Filter("auto", taps=1 << 20).process(x, x)).all()
