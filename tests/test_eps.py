"""The default eps, which follows the signal."""

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose

from livetaps import Filter
from signals import OTHER_PLANT, PLANT, distance, in_pieces, noise, through

TAPS = pytest.mark.parametrize("taps", [4, 32])
SEEDS = range(5)


def passages(*pairs, seed=0):
    """White noise, from pairs of a length and a level."""
    levels = np.concatenate([np.full(length, level, float) for length, level in pairs])
    return levels * noise(len(levels), seed)


def heard(x, seed=0):
    return through(PLANT, x) + 0.01 * noise(len(x), seed + 100)


def eventful():
    x = passages((700, 1e-5), (300, 1), (3000, 1e-4), (2000, 1), (6000, 1e-3), (900, 30), (2000, 0), (900, 1))
    d = heard(x)
    d[6000:12000] = through(PLANT, x)[6000:12000]
    return x, d


@TAPS
@pytest.mark.parametrize(("x_scale", "d_scale"), [(1e6, 1), (1e-6, 1), (1, 1e6), (1, 1e-6), (1e-6, 1e6)])
def test_the_same_at_any_scale(taps, x_scale, d_scale):
    x, d = eventful()
    _, e = Filter("nlms", taps=taps).process(x, d)
    _, scaled = Filter("nlms", taps=taps).process(x * x_scale, d * d_scale)
    assert_allclose(scaled / d_scale, e, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("taps", [4, 32, 700])
@pytest.mark.parametrize("sizes", [(1,), (13,), (100, 1, 333)])
def test_the_same_however_it_is_cut(taps, sizes):
    x, d = eventful()
    expected = Filter("nlms", taps=taps).process(x, d)
    assert_allclose(in_pieces(Filter("nlms", taps=taps), x, d, sizes), expected, rtol=1e-9, atol=1e-9)


@TAPS
@pytest.mark.parametrize("level", [0, 1e-2, 1e-3, 1e-4, 1e-6])
@pytest.mark.parametrize(("opening", "loud"), [(0, 5000), (0, 400), (1030, 400), (1400, 400)])
def test_a_quiet_passage_does_not_throw_the_weights(taps, level, opening, loud):
    for seed in SEEDS:
        x = passages((opening, level), (loud, 1), (100_000, level), seed=seed)
        f = Filter("nlms", taps=taps)
        f.process(x, heard(x, seed))
        assert distance(f, PLANT) < 0.03


@TAPS
@pytest.mark.parametrize("at", [0, 15, 31, 63, 1023, 1500])
@pytest.mark.parametrize("size", [1e3, 1e6, 1e100])
def test_one_spike_does_not_freeze_it(taps, at, size):
    x = noise(at + 2000)
    d = np.append(through(PLANT, x)[: at + 1000], through(OTHER_PLANT, x)[at + 1000 :])
    x[at] = size
    f = Filter("nlms", taps=taps)
    f.process(x, d)
    assert distance(f, OTHER_PLANT) < 0.01


def test_a_burst_of_garbage_in_x_freezes_it_only_for_a_while():
    x = noise(8000)
    d = through(PLANT, x) + 0.01 * noise(8000, 1)
    x[3000:3200] *= 1e6
    f = Filter("nlms", taps=4)
    f.process(x, d)
    assert distance(f, PLANT) < 0.03


@pytest.mark.parametrize("taps", [4, 32, 256])
@pytest.mark.parametrize("level", [0, 1e-4, 1e-6, 1e-12])
@pytest.mark.parametrize("opening", [20, 700, 5000])
def test_weights_learned_before_x_was_loud_are_discarded(taps, level, opening):
    for seed in SEEDS:
        x = passages((opening, level), (3000, 1), seed=seed)
        d = heard(x, seed)
        _, e = Filter("nlms", taps=taps).process(x, d)
        assert e @ e < 0.3 * (d @ d)


def test_weights_that_the_user_set_are_not_discarded():
    f = Filter("nlms", taps=4, mu=1e-3)
    f.set(weights=100 * PLANT)
    f.process(noise(50), noise(50, 1))
    assert f.weights[0] > 90


@TAPS
@pytest.mark.parametrize("change", [3000, 10_000])
def test_it_follows_a_change_after_both_signals_drop_for_good(taps, change):
    x = passages((3000, 1), (change + 1000, 1e-3))
    d = np.append(through(PLANT, x)[:change], through(OTHER_PLANT, x)[change:])
    f = Filter("nlms", taps=taps)
    f.process(x, d + 1e-5 * noise(len(x), 1))
    assert distance(f, OTHER_PLANT) < 0.03


@TAPS
def test_noise_that_starts_late_in_a_quiet_passage_does_not_throw_the_weights(taps):
    x = passages((3000, 1), (20_000, 1e-4))
    f = Filter("nlms", taps=taps)
    f.process(x, np.append(through(PLANT, x)[:10_100], heard(x)[10_100:]))
    assert distance(f, PLANT) < 0.03


@pytest.mark.parametrize(
    ("name", "least_db"), [("drift", 15), ("long", 10), ("doubletalk", 0), ("noecho", -3)]
)
def test_recorded_echo(recordings, name, least_db):
    x, d = (soundfile.read(recordings / "echo" / f"{name}_{side}.wav")[0] for side in ("far", "mic"))
    x, d = x[: len(d)], d[: len(x)]
    _, e = Filter("nlms", taps=2048, mu=0.5).process(x, d)
    assert 10 * np.log10(d.var() / e.var()) > least_db
