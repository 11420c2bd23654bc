import math

import numba
import numpy as np
import pytest

from livetaps import Filter
from livetaps.kernels.block import array_type
from livetaps.kernels.schedules import encode, fill_steps
from livetaps.spec.schedules import SCHEDULES, Step
from signals import OTHER_PLANT, PLANT, distance, in_pieces, noise, through

EXAMPLES = [
    "0.25",
    "constant:start=0.25,warmup=300",
    "plateau:start=0.25,warmup=2",
    "cosine:start=0.5,scale=300,warmup=20",
    "inverse:start=0.5,end=0.02,scale=100",
    "inverse:start=0.5,scale=7.5,power=0.6",
    "inverse:start=0.5,scale=1e-3,power=3",
    "exponential:start=0.5,end=0.02,scale=100",
    "exponential:start=0.5,scale=1e15",
    "linear:start=0.5,end=0.1,scale=333.3",
    "linear:start=0,end=0.5,scale=49",
    "cosine:start=0.5,end=0.02,scale=300",
    "cosine:start=0.5,scale=100.1,repeat=true",
    "cosine:start=0.1,end=0.5,scale=49,repeat=true",
    "piecewise:points=0:0.5/1:0/17:0.3/18:0.2/400:0.1/9007199254740000:0.7",
]


def resolved(text):
    return Step().check("mu", Step().parse(text))


def formula(mu, k):
    if not isinstance(mu, dict):
        return mu
    if mu["warmup"]:
        return formula(mu | {"warmup": 0}, k) * min((k + 1) / mu["warmup"], 1)
    if mu["schedule"] in ("constant", "plateau"):
        return mu["start"]
    if mu["schedule"] == "piecewise":
        return [step for since, step in mu["points"] if since <= k][-1]
    start, end, scale = mu["start"], mu["end"], mu["scale"]
    t = (k % scale if mu.get("repeat") else k) / scale
    return {
        "inverse": end + (start - end) / (1 + t) ** mu.get("power", 1),
        "exponential": end + (start - end) * math.exp(-t),
        "linear": start + (end - start) * min(t, 1),
        "cosine": end + (start - end) * (1 + math.cos(math.pi * min(t, 1))) / 2,
    }[mu["schedule"]]


@pytest.fixture(scope="module")
def steps():
    tables, whole = array_type(np.float64), numba.int64
    signatures = [(tables, whole, whole, array_type(dtype)) for dtype in (np.float64, np.float32)]
    fill = numba.njit(signatures, _nrt=False)(
        lambda table, k, batch, out: fill_steps(table, k, batch, 0, out)
    )

    def steps(text, size, k=0, batch=1, dtype=np.float64):
        fenced = np.full(size + 64, -1, dtype)
        fill(encode(resolved(text)), k, batch, fenced[32 : 32 + size])
        assert (np.delete(fenced, np.s_[32 : 32 + size]) == -1).all()
        return fenced[32 : 32 + size]

    return steps


def test_every_schedule_has_an_example():
    assert {text.partition(":")[0] for text in EXAMPLES} >= SCHEDULES.keys()


@pytest.mark.parametrize("text", EXAMPLES)
@pytest.mark.parametrize("batch", [1, 3, 200])
def test_steps_follow_the_formula(steps, text, batch):
    mu = resolved(text)
    for k, size in [(0, 1100), (0, 0), (5, 1), (16, 7), (199, 2), (10**9 + 1, 33), (2**53 - 1000, 999)]:
        expected = [formula(mu, (k + i) // batch) for i in range(size)]
        np.testing.assert_allclose(steps(text, size, k, batch), expected, rtol=1e-13, atol=2e-16)
        np.testing.assert_allclose(steps(text, size, k, batch, np.float32), expected, rtol=1e-7, atol=2e-16)


@pytest.mark.parametrize("schedule", ["linear", "cosine"])
@pytest.mark.parametrize("scale", [1, 3, 49, 103, 77.7])
def test_a_step_of_zero_is_exactly_zero(steps, schedule, scale):
    """Zero means that nothing is learned, which a tiny step does not."""
    falling, end = steps(f"{schedule}:start=0.3,scale={scale}", 200), math.ceil(scale)
    assert (falling[:end] > 0).all()
    assert (falling[end:] == 0).all()
    assert steps(f"{schedule}:start=0,end=0.3,scale={scale}", 1)[0] == 0


@pytest.mark.parametrize("scale", [5e-324, 1e-9, 1e308])
@pytest.mark.parametrize(
    "curve", ["inverse:", "inverse:power=1e300,", "exponential:", "linear:", "cosine:", "cosine:repeat=true,"]
)
def test_extreme_settings_stay_between_start_and_end(steps, curve, scale):
    for k in (0, 2**53 - 20):
        values = steps(f"{curve}start=0.5,scale={scale}", 20, k)
        assert ((values >= 0) & (values <= 0.5)).all()


def test_the_worked_example():
    f = Filter("lms", taps=1, mu={"schedule": "inverse", "start": 0.5, "scale": 1})
    for expected in (0.5, 0.625, 0.6875):
        f.process(1.0, 1.0)
        f = Filter.from_bytes(f.to_bytes())
        assert f.weights == pytest.approx([expected], abs=1e-15)


PLATEAU = {"schedule": "plateau", "start": 0.5, "end": 0.001, "scale": 256}


def changing_plant(samples=20_000):
    x = noise(2 * samples)
    d = np.append(through(PLANT, x)[:samples], through(OTHER_PLANT, x)[samples:])
    return x, d + 0.1 * noise(2 * samples, 1)


def test_a_plateau_lowers_the_step_and_a_jump_restores_it():
    (x, d), f = changing_plant(), Filter("nlms", taps=4, mu=PLATEAU)
    f.process(x[:20_000], d[:20_000])
    assert f.stats["mu"] == pytest.approx(0.001, rel=0.01)
    assert distance(f, PLANT) < 0.01
    f.process(x[20_000:20_256], d[20_000:20_256])
    assert f.stats["mu"] == 0.5
    f.process(x[20_256:], d[20_256:])
    assert distance(f, OTHER_PLANT) < 0.01
    f.set(mu=PLATEAU)
    assert f.stats["mu"] == 0.5


def test_the_step_stays_while_the_error_falls():
    x, f = noise(3000), Filter("lms", taps=4, mu=PLATEAU | {"start": 0.002})
    f.process(x, through(PLANT, x))
    assert f.stats["mu"] == 0.002


def test_noise_alone_is_no_jump():
    f, steps = Filter("nlms", taps=4, mu=PLATEAU | {"scale": 1}), []
    for seed in range(200):
        f.process(noise(5000, seed), noise(5000, seed + 1000))
        steps.append(f.stats["mu"])
    assert max(steps) < 0.00101


@pytest.mark.parametrize("keys", [{}, {"batch": 5}, pytest.param({"bank": 16}, marks=pytest.mark.slow)])
def test_plateaus_are_the_same_however_the_samples_are_cut_or_saved(keys):
    x, d = changing_plant(3000)
    d[::7] = np.nan
    whole, cut = (
        Filter("nlms", taps=4, mu=PLATEAU, **keys | {"bank": None}),
        Filter("nlms", taps=4, mu=PLATEAU, **keys),
    )
    expected = whole.process(x, d)[0]
    if "bank" in keys:
        x, d, expected = (np.tile(signal[:, None], 16) for signal in (x, d, expected))
    first = in_pieces(cut, x[:2500], d[:2500])[0]
    rest = in_pieces(Filter.from_bytes(cut.to_bytes()), x[2500:], d[2500:])[0]
    np.testing.assert_allclose(np.concatenate([first, rest]), expected, atol=1e-9)
