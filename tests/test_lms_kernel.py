"""The LMS kernels, called directly, against the textbook loop."""

import os
import subprocess
import sys
from itertools import cycle

import numpy as np
import pytest

from livetaps.kernels.block import SLACK, Block, adapt_types, aligned_zeros
from livetaps.kernels.jit import compiled
from livetaps.rules import rule_for

PLAIN = {"algorithm": "nlms", "inputs": 1, "outputs": 1, "bias": False, "leak": 0.0, "dtype": "float64"}
CUTS = (1, 7, 11, 12, 16, 17, 64, 160, 129, 300, 700)


def textbook(spec, x, d, mu, eps):
    """y, and for each output its weights (input by input, newest tap first) and then any offset."""
    x, d = (array.astype(np.promote_types(array.dtype, float)) for array in (x, d))
    history, y = np.zeros((spec["inputs"], spec["taps"]), x.dtype), np.empty_like(d)
    w = np.zeros((spec["outputs"], history.size + spec["bias"]), x.dtype)
    for n, step in enumerate(mu.tolist()):
        history = np.column_stack([x[n], history[:, :-1]])
        u = np.append(history, [1] * spec["bias"])
        y[n] = w @ u
        if power := eps + np.vdot(u, u).real if spec["algorithm"] == "nlms" else 1:
            w = (1 - step * spec["leak"]) * w + np.outer(step / power * (d[n] - y[n]), u.conj())
    return y, w


def adapted(spec, x, d, mu, eps, cuts=(), start=0.0, slack=None):
    """The same from the kernel. Its scratch is NaN, and the line's slack is huge unless it is given."""
    rule = rule_for(spec)
    adapt = compiled(rule.adapt, *adapt_types(rule.setup.dtype, rule.dtype)).call
    learned, work = aligned_zeros(rule.size, rule.dtype), aligned_zeros(rule.work, rule.dtype)
    parts = rule.parts(learned)
    parts["weights"][0][:] = start
    history = np.concatenate([np.zeros((rule.taps - 1, rule.inputs), x.dtype), x])
    y, at, lengths = np.full_like(d, np.nan), 0, cycle([*cuts, rule.period])
    slack = np.finfo(rule.dtype).max ** 0.45 if slack is None else slack
    while at < len(d):
        span = slice(at, at + min(next(lengths), rule.period))
        line = np.pad(history[at : span.stop + rule.taps - 1].ravel(), SLACK, constant_values=slack)
        work[:] = np.nan
        shape = (SLACK, rule.inputs, rule.width, rule.outputs)
        samples = (mu[span], d[span].ravel(), y[span].ravel(), np.ones(len(mu[span]), bool), at)
        adapt(rule.setup, learned, work, Block(line, *shape, eps, *samples))
        at = span.stop
    return y, np.hstack([part.reshape(rule.outputs, -1) for (part,) in parts.values()])


def signals(spec, samples):
    """Noise for x and d, and varying steps with zeros among them."""
    random, dtype = np.random.default_rng(spec["taps"]), np.dtype(spec["dtype"])

    def noise(columns):
        real, imaginary = random.standard_normal((2, samples, columns))
        return (real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)

    mu = random.uniform(0.1, 1, samples) * (random.random(samples) > 0.05)
    mu[200:240] = 0
    if spec["algorithm"] == "lms":
        mu /= 4 * (spec["taps"] * spec["inputs"] + 2)
    return noise(spec["inputs"]), noise(spec["outputs"]), mu.astype(np.finfo(dtype).dtype)


def assert_agrees(spec, x, d, mu, eps, tolerance=1e-9):
    expected = textbook(spec, x, d, mu, eps)
    for cuts in ((), CUTS):
        for ours, theirs in zip(adapted(spec, x, d, mu, eps, cuts), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max())


SHAPES = [
    *({"taps": taps} for taps in (1, 3, 8, 10, 16, 17, 33, 100, 159, 200, 600, 1000, 2048)),
    {"taps": 1, "inputs": 37, "outputs": 2, "bias": True, "leak": 0.01},
    {"taps": 3, "inputs": 2, "outputs": 3, "bias": True, "leak": 0.01},
    {"taps": 5, "inputs": 7, "leak": 1.5},
    {"taps": 50, "outputs": 3},
    {"taps": 27, "outputs": 3, "bias": True, "leak": 0.01},
    {"taps": 40, "inputs": 3, "outputs": 2, "bias": True, "leak": 0.01},
    {"taps": 700, "inputs": 2, "outputs": 3, "bias": True, "leak": 0.001},
    {"taps": 20, "algorithm": "lms", "bias": True, "leak": 0.5},
    {"taps": 900, "algorithm": "lms"},
    # With the greater leak, the share that is kept passes through zero.
    *({"taps": taps, "leak": leak} for taps in (32, 120) for leak in (0.3, 1.5)),
]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_matches_the_textbook_however_it_is_cut(shape):
    spec = PLAIN | shape
    assert_agrees(spec, *signals(spec, 2600), 1e-3)


def test_matches_the_textbook_with_the_deepest_split():
    spec = PLAIN | {"taps": 8200}
    assert_agrees(spec, *signals(spec, 4500), 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float32", 1e-4), ("complex64", 1e-4), ("complex128", 1e-9)]
)
def test_other_types_match_the_textbook(shape, dtype, tolerance):
    spec = PLAIN | shape | {"dtype": dtype}
    assert_agrees(spec, *signals(spec, 2600), 1e-3, tolerance)


@pytest.mark.parametrize(
    "taps", [13, 200, *(pytest.param(n, marks=pytest.mark.slow) for n in (8, 32, 100, 1000))]
)
@pytest.mark.parametrize("eps", [0.0, 1e-12, 1e10])
@pytest.mark.parametrize("loud", [slice(1403, 2110), slice(1403, 1404)], ids=["passage", "click"])
def test_quiet_passages_keep_their_digits_beside_one_180_db_louder(taps, eps, loud):
    spec = PLAIN | {"taps": taps}
    x, d, mu = signals(spec, 4000)
    x[loud] *= 1e9
    d[loud] *= 1e9
    y, expected = adapted(spec, x, d, mu, eps)[0], textbook(spec, x, d, mu, eps)[0]
    for quiet in (slice(loud.start), slice(loud.stop + taps, None)):
        np.testing.assert_allclose(y[quiet], expected[quiet], rtol=0, atol=1e-9 * expected[quiet].std())


@pytest.mark.parametrize("taps", [3, 32, 600])
def test_silence_without_eps_neither_learns_nor_leaks(taps):
    spec = PLAIN | {"taps": taps, "leak": 0.001}
    x, d, mu = signals(spec, 3000)
    x[:100] = x[900:2500] = 0
    assert_agrees(spec, x, d, mu, 0.0)


@pytest.mark.parametrize("level", [1e-320, 1e-160, 1e-154, 1e-146, 1e139])
@pytest.mark.parametrize("taps", [3, 32, 600])
def test_extreme_levels_stay_finite(taps, level):
    spec = PLAIN | {"taps": taps}
    x, d, mu = signals(spec, 1200)
    assert all(np.isfinite(result).all() for result in adapted(spec, x * level, d, mu, 0.0))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_zero_steps_change_nothing(shape):
    spec = PLAIN | shape
    x, d, mu = signals(spec, 1200)
    _, w = adapted(spec, x, d, 0 * mu, 1e-3, CUTS, start=1e-300)
    assert (w[:, : spec["taps"] * spec["inputs"]] == 1e-300).all()


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_the_slack_does_not_sway_a_single_bit(shape):
    spec = PLAIN | shape
    x, d, mu = signals(spec, 1200)
    np.testing.assert_equal(*(adapted(spec, x, d, mu, 1e-3, CUTS, slack=slack) for slack in (0.0, 0.7)))


@pytest.mark.parametrize("cuts", [(), (1,) * 3000])
@pytest.mark.parametrize(
    "shape", [{"taps": 3}, {"taps": 32}, {"taps": 120}, {"taps": 1, "inputs": 40}], ids=str
)
def test_leaky_weights_reach_zero(shape, cuts):
    spec = PLAIN | shape | {"algorithm": "lms", "leak": 0.6}
    x, d, mu = signals(spec, 3000)
    _, w = adapted(spec, 0 * x, d, np.full_like(mu, 0.5), 0.0, cuts, start=1.0)
    assert not w.any()


def pass_again(environment, preamble=""):
    """Run this file's quick tests in a process that compiles them differently."""
    program = (
        f"{preamble}\nimport sys, pytest; sys.exit(pytest.main(['-qx', '-pno:cacheprovider', sys.argv[1]]))"
    )
    command = [sys.executable, "-c", program, __file__]
    result = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("register_bytes", [16, 32, 64])
def test_every_register_size_is_right_and_within_bounds(register_bytes, tmp_path):
    preamble = f"from livetaps.kernels import simd; simd.REGISTER_BYTES = {register_bytes}"
    pass_again({"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}, preamble)


@pytest.mark.slow
def test_a_generic_processor_is_right(tmp_path):
    pass_again({"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)})
