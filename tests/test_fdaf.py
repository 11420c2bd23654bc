"""`fdaf`, and the partitions that it shares with `echo`."""

import numpy as np
import pytest
from adafilt import FastBlockLMSFilter
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import fftconvolve, lfilter

from livetaps import Filter, Refused
from signals import in_pieces, listening, noise, through


def room(taps, seed=5):
    return noise(taps, seed) * np.exp(-4 * np.arange(taps) / taps) / np.sqrt(taps / 8)


def misalignment_db(w, plant):
    return 20 * np.log10(np.linalg.norm(w - plant) / np.linalg.norm(plant))


@pytest.mark.slow
@pytest.mark.parametrize(("taps", "batch"), [(64, 64), (100, 16), (37, 5), (5, 40), (9, 1)])
def test_unnormalised_it_is_block_lms(taps, batch):
    x = noise(2000)
    d = through(room(taps), x) + 0.1 * noise(2000, 1)
    ours, block = (
        Filter(name, taps=taps, batch=batch, mu=0.05, **keys)
        for name, keys in (("fdaf", {"normalize": False}), ("lms", {}))
    )
    assert_allclose(in_pieces(ours, x, d), block.process(x, d), atol=1e-9)
    assert_allclose(ours.weights, block.weights, atol=1e-9)


@pytest.mark.slow
def test_unnormalised_it_is_adafilts():
    x = noise(64 * 30)
    d = through(room(64), x) + 0.1 * noise(len(x), 1)
    theirs, errors = FastBlockLMSFilter(64, 64, stepsize=0.2 / 64, normalized=False), []
    for xs, ds in zip(x.reshape(-1, 64), d.reshape(-1, 64), strict=True):
        errors.append(ds - theirs.filt(xs))
        theirs.adapt(xs, errors[-1])
    ours = Filter("fdaf", taps=64, batch=64, mu=0.2, normalize=False)
    assert_allclose(ours.process(x, d)[1], np.ravel(errors), atol=1e-9)
    assert_allclose(ours.weights, theirs.w, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(("x_scale", "d_scale"), [(1, 1), (1e-6, 1e6), (1e6, 1e-6)])
def test_it_learns_from_coloured_input_at_any_scale(x_scale, d_scale):
    x, plant = lfilter([1], [1, -0.9], noise(40_000)), room(1000)
    f = Filter("fdaf", taps=1000)
    f.process(x_scale * x, d_scale * through(plant, x))
    assert misalignment_db(f.weights * x_scale / d_scale, plant) < -25


@pytest.mark.slow
@pytest.mark.parametrize("taps", [8, 256, 3000])
@pytest.mark.parametrize("algorithm", ["fdaf", "echo"])
def test_a_tone_and_a_quiet_passage_do_not_throw_it(algorithm, taps):
    plant, n = room(taps), np.arange(60_000)
    x = np.concatenate([np.sin(0.3 * n), noise(60_000), 1e-5 * noise(60_000, 1), noise(4000, 2)])
    d = fftconvolve(x, plant)[: len(x)] + 0.01 * noise(len(x), 3)
    f = Filter(algorithm, taps=taps)
    events = listening(f)
    _, e = f.process(x, d)
    assert e[50_000:60_000].std() < 0.02
    assert e[-4000:].std() < 0.1
    assert not events


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["fdaf", "echo"])
def test_weights_are_the_response_that_a_frozen_filter_has(algorithm):
    x, f = noise(9000), Filter(algorithm, taps=700)
    d = through(room(700), x) + noise(9000, 1)
    f.process(x[:5003], d[:5003])
    learned = f.weights
    f.set(frozen=True)
    assert_allclose(f.process(x[5003:7001], d[5003:7001])[0], through(learned, x)[5003:7001], atol=1e-9)
    assert_allclose(f.weights, learned, atol=1e-12)
    f.set(weights=room(700, 6))
    assert_array_equal(f.weights, room(700, 6))
    assert_allclose(f.process(x[7001:], d[7001:])[0], through(room(700, 6), x)[7001:], atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["fdaf", "echo"])
def test_it_learns_when_the_last_sample_of_every_frame_is_missing(algorithm):
    x, plant, f = noise(30_000), room(200), Filter(algorithm, taps=200)
    d = through(plant, x)
    d[3::4] = np.nan
    f.process(x, d)
    assert misalignment_db(f.weights, plant) < -30


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["fdaf", "echo"])
def test_it_comes_through_a_spike(algorithm):
    x, plant, f = noise(60_000), room(200), Filter(algorithm, taps=200)
    d = through(plant, x)
    x[5000] = d[10_000] = 1e12
    listening(f)
    assert np.isfinite(f.process(x, d)[0]).all()
    assert misalignment_db(f.weights, plant) < -30


@pytest.mark.slow
@pytest.mark.parametrize("batch", [100, 128, 256])
def test_long_runs_give_what_single_samples_do_right_up_to_a_spike(batch):
    x, d = (noise(1400, seed).reshape(-1, 2) for seed in (0, 1))
    x[-1] = 1e12
    whole, single = (Filter("fdaf", taps=300, batch=batch, inputs=2, outputs=2) for _ in range(2))
    y = np.vstack([whole.process(x[part], d[part])[0] for part in (slice(90), slice(90, None))])
    assert_allclose(y[:-1], [single.process(*pair)[0] for pair in zip(x, d, strict=True)][:-1], atol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("complex128", 1e-13)])
@pytest.mark.parametrize("batch", 1 << np.arange(5, 15))
def test_transforms_of_every_size_convolve(batch, dtype, tolerance):
    values = np.random.default_rng(0).standard_normal((2, 2, 3 * batch))
    x, w = (values[0] + 1j * values[1] if dtype == "complex128" else values[0]).astype(dtype)
    w = w[: 2 * batch + 3] / (2 * batch) ** 0.5
    f = Filter("fdaf", taps=len(w), batch=int(batch), dtype=dtype)
    f.set(weights=w)
    expected = fftconvolve(x.astype(complex), w.astype(complex))[: len(x)]
    assert_allclose(f.process(x)[0], expected, rtol=0, atol=tolerance)


@pytest.mark.slow
def test_a_step_that_is_too_large_is_reined_in():
    x, plant, f = noise(40_000), room(200), Filter("fdaf", taps=200, mu=8)
    events = listening(f)
    _, e = f.process(x, through(plant, x))
    assert events[0][0] == "diverged"
    assert e[-2000:].std() < 0.01


@pytest.mark.slow
def test_a_million_taps():
    taps, f = 1 << 20, Filter("fdaf", taps=1 << 20, dtype="float32")
    x = noise(taps + 20_000).astype(np.float32)
    d = np.roll(x, taps - 1) * (np.arange(len(x)) >= taps - 1)
    f.process(x, d)
    assert f.weights.argmax() == taps - 1
    expected = fftconvolve(np.append(x, 1), f.weights.astype(float))[len(x)]
    assert f.process(1.0, 0.0)[0] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"taps": 64, "batch": 20_000}, "batch from 1 to 16,384"),
        ({"taps": 1 << 20, "batch": 1, "inputs": 2}, "spectra"),
    ],
)
def test_sizes_that_would_not_work_are_refused(keys, cause):
    with pytest.raises(Refused, match=cause):
        Filter("fdaf", **keys)
