"""What `replay` makes of its inputs: complex pairs, rates, delays, loops, pace, and files with no d."""

import tracemalloc

import numpy as np
import polars as pl
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

from commands import report, run, saved_results
from livetaps import Filter
from livetaps_client.recordings import pacing
from livetaps_client.recordings.resampling import resampled
from signals import noise, through

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")

NLMS = "--algorithm nlms --taps 8"
LMS = "--algorithm lms --taps 2"


def table(path, **columns):
    pl.DataFrame(columns).write_csv(path)


@pytest.fixture
def radio():
    x = noise(600) + 1j * noise(600, 1)
    return x, through([1, 0.5j], x)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("i", "q"), [("I", "Q"), ("i", "Q"), ("rx_I", "RX_q"), ("I (V)", "Q (V)"), ("I1", "Q1")]
)
def test_i_and_q_are_one_signal_in_either_order(radio, i, q):
    x, d = radio
    table("x.csv", **{i: x.real, q: x.imag})
    table("d.csv", **{q: d.imag, i: d.real})
    report(f"replay x.csv d.csv {LMS} --out o.npz")
    assert_allclose(saved_results(), Filter("lms", taps=2, dtype="complex128").process(x, d), atol=1e-9)


@pytest.mark.slow
def test_pairs_go_by_their_stem_and_mix_with_real_columns(radio):
    x, d = radio
    table("t.csv", out_I=d.real, level=x.real, out_Q=d.imag)
    report(f"replay t.csv --d OUT {LMS} --out o.npz")
    assert_allclose(saved_results(), Filter("lms", taps=2, dtype="complex128").process(x.real, d), atol=1e-9)


def test_i_and_q_can_be_taken_apart(radio):
    table("t.csv", I=radio[0].real, Q=radio[0].imag)
    assert "1 complex signal" in run("replay t.csv").stderr
    assert report(f"replay t.csv --x i --d q {NLMS}")["spec"]["dtype"] == "float64"
    assert report(f"replay t.csv t.csv --dtype float64 {NLMS}")["spec"]["inputs"] == 2
    assert report("replay t.csv t.csv --algorithm mlp --taps 1")["spec"]["outputs"] == 2


@pytest.mark.parametrize(("rate", "new_rate"), [(44100, 16000), (8000, 48000), (1, 300), (1000.5, 1000)])
def test_resampling_keeps_each_instant_and_an_offset(rate, new_rate):
    def wave(count, rate_there):
        return 100 + np.exp(2j * np.pi * min(rate, new_rate) / 50 * np.arange(count)[:, None] / rate_there)

    count = round(1000 * max(rate / new_rate, 1))
    new = np.concatenate(list(resampled(np.array_split(wave(count, rate), 7), rate, new_rate)))
    assert len(new) == round(count * new_rate / rate)
    errors = abs(new - wave(len(new), new_rate))
    assert errors[len(new) // 4 : -len(new) // 4].max() < 1e-5
    assert errors.max() < 0.2


def test_a_missing_sample_keeps_its_place_when_resampled():
    old = np.ones((5000, 2))
    old[[0, 3000], 0] = np.nan
    new = np.concatenate(list(resampled(np.array_split(old, 5), 1, 3)))
    assert_array_equal(np.flatnonzero(np.isnan(new[:, 0])), [0, 1, 8999, 9000, 9001])
    assert_allclose(new[~np.isnan(new)], 1)


def test_files_of_different_rates_line_up():
    frequencies, phases = np.random.default_rng(0).random((2, 200, 1))
    for name, rate, late in (("x.wav", 44100, 0), ("d.wav", 8000, 3)):
        times = (np.arange(rate // 2) - late) / rate
        soundfile.write(
            name, np.sin(2 * np.pi * (3500 * frequencies * times + phases)).mean(0), rate, "FLOAT"
        )
    assert all(word in run("replay x.wav d.wav").stderr for word in ("44100", "8000", "--resample"))
    got = report(f"replay x.wav d.wav --resample {NLMS}")
    assert (got["samples"], got["spec"]["rate"]) == (4000, 8000)
    assert_allclose(got["weights"], np.arange(8) == 3, atol=0.05)


@pytest.mark.parametrize(("lag", "delay"), [(700, 698), (1, 0), (-300, -302)])
def test_the_delay_is_found_with_taps_to_spare(lag, delay):
    x = noise(6000)
    table("t.csv", x=x, d=np.roll(x, lag) + 0.3 * np.roll(x, lag - 1))
    got = report(f"replay t.csv --delay auto {NLMS}")
    assert (got["spec"]["delay"], np.argmax(got["weights"])) == (delay, lag - delay)
    assert np.argmax(report("analyze t.csv --delay auto --taps 8")["wiener"]) == lag - delay


def test_tune_finds_the_delay_too():
    table("t.csv", x=noise(2000), d=np.roll(noise(2000), 200))
    assert report(f"tune t.csv --delay auto {NLMS} --trials 1 --workers 1")["spec"]["delay"] == 198


def test_no_delay_is_made_up():
    table("t.csv", x=noise(2000), d=noise(2000, 1))
    assert "no lag" in run(f"replay t.csv --delay auto {NLMS}").stderr


def test_a_loop_is_the_recording_over_again(route):
    x, d = noise(300), noise(300, 1)
    table("t.csv", x=x, d=d)
    assert report(f"replay t.csv {NLMS} --loop 3 --out o.npz", *route)["samples"] == 900
    assert_allclose(saved_results(), Filter("nlms", taps=8).process(np.tile(x, 3), np.tile(d, 3)), atol=1e-9)


def test_the_pace_does_not_drift_however_late_each_block_is(monkeypatch):
    class Oversleeping:
        now = 50.0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds + 0.003

    monkeypatch.setattr(pacing, "time", clock := Oversleeping())
    count, blocks = -5000, iter([(np.zeros((7777, 1)),) * 2] * 20)
    for _, d in pacing.paced(blocks, 1234.5, pacing.Ending(), played=5000):
        count += len(d)
        assert -1e-9 <= clock.now - 50 - max(count - 1, 0) / 1234.5 < 0.0031
    assert count == 20 * 7777 - 5000


def test_a_saved_filter_is_applied_to_a_file_with_no_d(route):
    saved, x = Filter("nlms", taps=3), noise(500) / 10
    saved.set(weights=[0.5, -0.3, 0.2])
    saved.save("f.taps")
    soundfile.write("x.wav", x, 8000, "DOUBLE")
    got = report("replay x.wav --load f.taps --out y.wav", *route)
    assert (got["samples"], got["mse"], got["weights"]) == (500, None, [0.5, -0.3, 0.2])
    assert_allclose(soundfile.read("y.wav")[0], through([0.5, -0.3, 0.2], x), atol=1e-7)
    table("t.csv", x=x, other=noise(500, 1))
    report("replay t.csv --load f.taps --x x --no-d --out o.npz")
    assert_allclose(saved_results()[0], through([0.5, -0.3, 0.2], x), atol=1e-12)


@pytest.mark.slow
def test_weights_are_applied_and_drawn_with_no_d():
    np.save("w.npy", [0.5, -0.3, 0.2])
    table("t.csv", x=noise(500))
    report("replay t.csv --algorithm nlms --weights w.npy --out o.npz --plot p.png")
    assert_allclose(saved_results()[0], through([0.5, -0.3, 0.2], noise(500)), atol=1e-12)


def test_a_saved_classifier_labels_new_rows():
    a, b = noise(400), noise(400, 1)
    table("known.csv", a=a, b=b, kind=np.where(a > 0, "=up", "down"))
    report("replay known.csv --algorithm bayes --save f.taps")
    table("new.csv", a=[2.0, -2.0], b=[0.1, 0.3])
    report("replay new.csv --load f.taps --out o.csv")
    assert pl.read_csv("o.csv")["class"].to_list() == ["'=up", "down"]


def test_memory_is_flat():
    def peak(samples):
        soundfile.write("long.wav", np.ones((samples, 2), np.int16), 8000)
        tracemalloc.start()
        report(f"replay long.wav {NLMS} --out o.wav")
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(10)
    assert peak(3_000_000) < peak(500_000) + 6e6  # one whole column would add 20 MB
