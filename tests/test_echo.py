"""`echo` on made-up calls, and on recordings beside speexdsp."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.interpolate import CubicSpline
from scipy.io import loadmat
from scipy.signal import fftconvolve, lfilter, resample_poly

from livetaps import Filter
from signals import noise

RATE, TAPS = 16_000, 2048


def talker(seconds, seed, rate=RATE):
    """Syllables, each a buzz and a hiss through two resonances, with pauses between some."""
    random, syllables, size = np.random.default_rng(seed), [], rate // 5
    for _ in range(5 * seconds):
        cycles = np.cumsum(np.linspace(*random.uniform(100, 220, 2), size)) / rate
        sound = np.diff(np.floor(cycles), prepend=0) + 0.03 * random.standard_normal(size)
        for hertz in (random.uniform(300, 900), random.uniform(1000, 3000)):
            pole = np.exp(2 * np.pi * (1j * hertz - 150) / rate)
            sound = lfilter([1, -0.9], np.poly([pole, pole.conjugate()]).real, sound)
        syllables.append(sound / sound.std() * np.hanning(size) * random.choice([0.001, 0.5, 1, 1]))
    return np.concatenate(syllables)


def echo_of(x, seed=0, rate=RATE):
    """Through a room whose direct sound is 20 ms late."""
    tail = 0.3 * noise(rate // 10, seed) * np.exp(-60 * np.arange(rate // 10) / rate) * np.sqrt(RATE / rate)
    return fftconvolve(x, np.concatenate([np.zeros(rate // 50), [1], tail]))[: len(x)]


def cancelled(x, d, taps=TAPS, rate=RATE, **keys):
    return Filter("echo", taps=taps, rate=rate, **keys).process(x, d)[1]


def removed_db(echo, left, start=0.5):
    """From that share of the way in."""
    start = int(start * len(echo))
    return 10 * np.log10(np.sum(abs(echo[start:]) ** 2) / np.sum(abs(left[start:]) ** 2))


def with_hiss(d):
    return d + 0.01 * d.std() * noise(len(d), 9)


def in_second_half(near, echo):
    """At the echo's power."""
    half = len(echo) // 2
    near = np.resize(near, len(echo) - half)
    return np.append(np.zeros(half), near * echo[half:].std() / near.std())


@pytest.mark.parametrize("rate", [8000, 16_000, 48_000])
def test_it_needs_only_taps_and_rate(rate):
    x = talker(10, 1, rate)
    d = with_hiss(echo_of(x, rate=rate))
    assert removed_db(d, cancelled(x, d, rate // 8, rate)) > 25


@pytest.mark.parametrize("dtype", ["float64", pytest.param("float32", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("x_scale", "d_scale"), [(1e-6, 1e-6), (3e4, 3e4), (1e-6, 1e6), (1e6, 1e-6)])
def test_the_same_at_any_scale(dtype, x_scale, d_scale):
    x = talker(6, 1)
    d = with_hiss(echo_of(x))
    scaled = cancelled(x_scale * x, d_scale * d, dtype=dtype) / d_scale
    assert removed_db(d, scaled) == pytest.approx(removed_db(d, cancelled(x, d)), abs=0.1)


@pytest.mark.parametrize("faint", [0, 1e-5])
def test_a_silent_start_with_a_near_talker_does_no_harm(faint):
    x = np.append(faint * noise(4 * RATE), talker(8, 1))
    near, echo = np.append(talker(4, 2), np.zeros(8 * RATE)), with_hiss(echo_of(x))
    left = cancelled(x, echo + near) - near
    assert np.abs(left).max() < 1.5 * np.abs(echo).max()
    assert removed_db(echo, left, 0.75) > 25


def test_it_holds_through_double_talk():
    x = talker(12, 1)
    echo = with_hiss(echo_of(x))
    near = in_second_half(talker(6, 2), echo)
    assert removed_db(echo, cancelled(x, echo + near) - near) > 28


@pytest.mark.parametrize(("gain_before", "seconds"), [(0, 2), (1, 2), (10, 4), (0.1, 2)])
def test_it_recovers_from_an_abrupt_change(gain_before, seconds):
    """An echo that is suddenly far louder looks most like a talker. A far fainter one is nearer the hiss."""
    x = talker(10 + seconds, 1)
    d = with_hiss(np.where(np.arange(len(x)) < 8 * RATE, gain_before * echo_of(x), echo_of(x, 1)))
    assert removed_db(d[-2 * RATE :], cancelled(x, d)[-2 * RATE :], 0) > 18


def test_it_finds_an_echo_that_jumps_to_a_later_partition():
    x = talker(12, 1)
    d = with_hiss(np.where(np.arange(len(x)) < 8 * RATE, echo_of(x), np.roll(echo_of(x), 900)))
    assert removed_db(d[-2 * RATE :], cancelled(x, d, 4096)[-2 * RATE :], 0) > 18


def test_it_follows_a_moving_path():
    x = talker(16, 1)
    angle = np.linspace(0, np.pi / 2, len(x))
    d = with_hiss(np.cos(angle) * echo_of(x) + np.sin(angle) * echo_of(x, 1))
    assert removed_db(d, cancelled(x, d)) > 13


@pytest.mark.parametrize("ppm", [-150, 40])
def test_it_follows_drifting_clocks(ppm):
    x = talker(16, 1)
    fine = resample_poly(echo_of(x), 4, 1)
    d = with_hiss(CubicSpline(np.arange(len(fine)) / 4, fine)(np.arange(len(x) - 100) * (1 + ppm * 1e-6)))
    assert removed_db(d, cancelled(x[: len(d)], d)) > 20


@pytest.mark.parametrize("far", [1e-4, 1])
def test_with_no_echo_the_talker_is_unharmed(far):
    near = talker(10, 2)
    e = cancelled(far * talker(10, 1), near)
    assert abs(removed_db(near, e, 0)) < 0.1
    assert removed_db(near, e - near, 0) > 20


def test_two_loudspeakers_two_microphones_and_an_offset():
    x = np.column_stack([talker(12, 1), talker(12, 2)])
    d = np.column_stack([echo_of(x[:, 0], seed) + echo_of(x[:, 1], seed + 1) for seed in (0, 2)])
    assert removed_db(d, cancelled(x, np.add(d, [5, -3]), inputs=2, outputs=2, bias=True), 0.75) > 20


def test_a_telephone_line(recordings):
    (path,) = (v.ravel() for name, v in loadmat(recordings / "paths/path.mat").items() if name[0] != "_")
    x = talker(6, 1, 8000)
    d = with_hiss(lfilter(path, 1, x))
    assert removed_db(d, cancelled(x, d, 128, 8000)) > 30


def call(recordings, name):
    far, mic = (soundfile.read(recordings / f"echo/{name}_{side}.wav")[0] for side in ("far", "mic"))
    size = min(len(far), len(mic)) // 256 * 256
    return far[:size], mic[:size]


def test_the_recording_with_no_echo_comes_through(recordings):
    far, mic = call(recordings, "noecho")
    assert abs(removed_db(mic, cancelled(far, mic, 4096), 0)) < 0.1


def test_the_first_word_is_cancelled(recordings):
    """The weights fit a vowel long before they are trusted."""
    far, mic = (signal[: 3 * RATE // 2] for signal in call(recordings, "drift"))
    assert removed_db(mic, cancelled(far, mic, 4096), 0) > 3


@pytest.fixture
def speex(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "scripts")
    module = import_module("benchmarks.speex")
    if not module.LIBRARY:
        pytest.skip("speexdsp is not installed")
    return module


def left_by(speex, far, mic, frame):
    pair = (np.round(16384 * signal).astype(np.int16) for signal in (far, mic))
    return speex.cancel(*pair, 4096, RATE, frame) / 16384


@pytest.mark.slow
@pytest.mark.parametrize("double_talk", [False, True])
def test_it_removes_more_than_speexdsp(recordings, speex, double_talk):
    """speexdsp also filters the microphone, so the talker is taken as it comes out with no echo."""
    margins = []
    for name in ("drift", "long"):
        far, mic = call(recordings, name)
        near = double_talk * in_second_half(call(recordings, "noecho")[1], mic)
        theirs = (left_by(speex, far, mic + near, n) - left_by(speex, 0 * far, near, n) for n in speex.FRAMES)
        ours = cancelled(far, mic + near, 4096, dtype="float32") - near
        margins.append(removed_db(mic, ours) - max(removed_db(mic, left) for left in theirs))
    assert min(margins) > 0
    assert np.mean(margins) > 6
