"""Filtered-x, in simulation and in a real loop, and the equalisers."""

import adafilt
import numpy as np
import pytest
from numpy.testing import assert_allclose

from livetaps import Filter, Refused
from livetaps.spec import KEYS, resolve
from livetaps.spec.families.equalisers import points_of
from signals import in_pieces, listening, noise, through

SECONDARY = np.array([0, 0, 0, 0, 0.8, 0.4, -0.2, 0.1])
PRIMARY = np.convolve(SECONDARY, [0, 0, 1, -0.5, 0.3])
CHANNEL = np.exp(0.6j) * np.array([0.15 - 0.1j, 1, 0.3 + 0.25j, -0.15j])
HARSH = np.exp(0.6j) * np.array([0.25 - 0.1j, 1, 0.4 + 0.3j, -0.2j])  # it closes even QPSK's eye


@pytest.mark.parametrize("normalize", [True, False])
def test_filtered_x_equals_adafilt(normalize):
    x, model = noise(1500), SECONDARY + 0.05 * noise(8, 2)
    d = through(PRIMARY, x) + 0.01 * noise(1500, 1)
    theirs = adafilt.LMSFilter(12, 0.01, leakage=0.999, normalized=normalize, epsilon_power=1e-3)
    _, heard, e, _ = theirs(x, d, SECONDARY, model)
    keys = {"mu": 0.01, "leak": 0.1, "normalize": normalize, "eps": 1e-3 if normalize else None}
    f = Filter("fxlms", taps=12, secondary=model, true_secondary=SECONDARY, **keys)
    assert_allclose(in_pieces(f, x, d), [heard, e], atol=1e-9)
    assert_allclose(f.weights, theirs.w, atol=1e-9)


@pytest.mark.parametrize("x", [noise(20_000), np.sin(0.2 * np.arange(20_000))], ids=["noise", "tone"])
@pytest.mark.parametrize(("loudness", "gain", "late"), [(1, 1, 0), (1e-6, 1e4, 0), (1e6, 1e-4, 60)])
def test_the_defaults_cancel_at_any_scale_and_delay(x, loudness, gain, late):
    d = through(np.pad(PRIMARY, (late, 0)), x)
    f = Filter("fxlms", taps=16, secondary=gain * np.pad(SECONDARY, (late, 0)))
    _, e = f.process(loudness * x, d)
    assert e[-2000:].var() < 2e-3 * d.var()


def in_a_room(f, x, d, block):
    """What the microphone hears. A block is captured whole before its y can be played."""
    played, heard, errors = np.zeros(len(x)), np.zeros(len(x)), np.zeros(len(x))
    for start in range(0, len(x), block):
        now = slice(start, start + block)
        heard[now] = d[now] + through(SECONDARY, played)[now]
        played[now], errors[now] = f.process(x[now], heard[now])
    assert_allclose(errors, heard, atol=1e-9)
    return heard


@pytest.mark.parametrize("block", [1, 4])
def test_a_real_loop_hears_what_the_simulation_does(block):
    x, keys = noise(2000), {"taps": 8, "secondary": SECONDARY}
    d = through(PRIMARY, x)
    d[[100, 700]] = np.nan
    real, simulated = Filter("fxlms", residual=True, **keys), Filter("fxlms", **keys)
    heard = in_a_room(real, x, d, block)
    assert_allclose(heard, simulated.process(x, d)[1], atol=1e-9)
    assert_allclose(real.weights, simulated.weights, atol=1e-9)
    assert heard[-200:].var() < 1e-4


def test_a_residual_is_still_itself_after_the_guard_has_run_samples_again():
    x, d = noise(3000), noise(3000, 1)
    keys = {"taps": 8, "secondary": [0.5], "residual": True, "normalize": False, "mu": 1e-3}
    whole, single = Filter("fxlms", **keys), Filter("fxlms", **keys)
    events = [listening(f) for f in (whole, single)]
    x[1000] = d[1000] = 1e130
    y, e = whole.process(x, d)
    assert events[0]
    assert_allclose(e[1020:], d[1020:], atol=1e-9)
    assert_allclose(y[1020:], in_pieces(single, x, d, [1])[0][1020:], atol=1e-9)


def test_a_path_of_the_wrong_sign_is_caught_by_the_guard():
    f, x = Filter("fxlms", taps=8, secondary=-SECONDARY, true_secondary=SECONDARY), noise(5000)
    events = listening(f)
    assert np.isfinite(f.process(x, through(PRIMARY, x))).all()
    assert events[0][0] == "diverged"


def link(f, symbols, channel=CHANNEL):
    """The symbols, and what arrives with noise 40 dB down."""
    spacing, points = f.spec["oversampling"], points_of(f.spec)
    sent = np.random.default_rng(3).choice(points, symbols)
    x = through(channel, np.kron(sent, np.eye(spacing)[0]))
    hiss = noise(len(x)) + 1j * noise(len(x), 1) if np.iscomplexobj(x) else noise(len(x))
    return sent, x + 0.01 * x.std() * hiss / hiss.std()


def mistakes(f, y, sent, turns=None):
    """In the last 1,000 symbols, at the best delay, and at the best phase or the best of the given ones."""
    y, points, counts = y[-1000:], points_of(f.spec), []
    for late in range(30):
        truth = sent[: len(sent) - late][-1000:]
        for turn in turns or [np.exp(1j * np.angle(np.vdot(y, truth)))]:
            counts.append(np.sum(points[abs(np.subtract.outer(turn * y, points)).argmin(1)] != truth))
    return min(counts)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
@pytest.mark.parametrize("oversampling", [1, 2])
@pytest.mark.parametrize(("constellation", "channel"), [("qpsk", HARSH), ("16qam", CHANNEL)])
@pytest.mark.parametrize("algorithm", ["cma", "mma"])
@pytest.mark.slow
def test_blind_equalisers_open_the_eye(algorithm, constellation, channel, oversampling, scale):
    keys = {"constellation": constellation, "oversampling": oversampling, "dtype": "complex128"}
    f = Filter(algorithm, taps=15 * oversampling, **keys)
    sent, x = link(
        f, 30_000, np.convolve(np.kron(channel, np.eye(oversampling)[0]), np.hanning(2 * oversampling + 1))
    )
    y, _ = f.process(scale * x)
    assert mistakes(f, x[::oversampling] / x.std(), sent) > 0
    assert mistakes(f, y[::oversampling], sent, [1, 1j, -1, -1j] if algorithm == "mma" else None) == 0


@pytest.mark.slow
@pytest.mark.parametrize("constellation", ["qpsk", "16qam", [1, 3j, -2, [1, -2]]])
def test_decisions_follow_a_turning_channel_after_a_preamble(constellation):
    f = Filter("dd", taps=15, delay=-7, constellation=constellation, dtype="complex128")
    sent, x = link(f, 10_000)
    known = np.where(np.arange(10_000) < 1500, sent, np.nan)
    y, e = f.process(x * np.exp(5e-5j * np.arange(10_000)), known)
    assert mistakes(f, y, sent, [1]) == 0
    assert np.isfinite(e).all()
    assert f.stats["skipped"] == 0


@pytest.mark.parametrize(
    ("constellation", "dtype"),
    [
        *(
            (each, "float64")
            for each in ("bpsk", "8pam", [-2, 0, 2], [3, 1, -1, -3], [-3, -1, 1, 4], [1, 2], [5])
        ),
        *(
            pytest.param(each, "complex128", marks=pytest.mark.slow)
            for each in ("4pam", "8psk", "64qam", [-1j, 1j], [-1 - 2j, -1 + 2j, 1 - 2j, 1 + 2j])
        ),
    ],
    ids=str,
)
def test_a_decision_is_the_nearest_symbol_on_a_lattice_or_off_it(constellation, dtype):
    f = Filter("dd", taps=1, constellation=constellation, dtype=dtype)
    f.set(weights=[1.0], frozen=True)
    x, points = 2 * noise(500) + (2j * noise(500, 1) if dtype == "complex128" else 0), points_of(f.spec)
    y, e = f.process(x)
    assert_allclose(y + e, points[abs(np.subtract.outer(x, points)).argmin(1)], atol=1e-12)


@pytest.mark.parametrize(("algorithm", "constellation"), [("cma", "bpsk"), ("mma", "4pam"), ("dd", "bpsk")])
def test_real_symbols_after_a_silence(algorithm, constellation):
    f = Filter(algorithm, taps=15, constellation=constellation)
    sent, x = link(f, 30_000, [0.15, 1, 0.35, -0.15])
    y, _ = f.process(np.append(1e-4 * noise(3000), x))
    assert mistakes(f, y, sent, [1, -1]) == 0


def test_lists_are_read_from_the_command_line():
    kind = KEYS["constellation"].kind
    assert kind.check("it", kind.parse("1, -0.5+2j")) == [1, [-0.5, 2]]
    assert kind.check("it", kind.parse("16qam")) == "16qam"


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({}, "fxlms needs secondary"),
        ({"secondary": [0, 0]}, "not all zero"),
        ({"secondary": [1, np.nan]}, "each of secondary must be a finite number"),
        ({"secondary": [1j]}, "dtype must be complex128"),
        ({"secondary": [1], "outputs": 2}, "outputs must be 1"),
        ({"secondary": [1], "residual": True, "true_secondary": [1]}, "the loop is real"),
        ({"secondary": [1], "normalize": False, "eps": 1}, "eps is for a normalised step"),
        ({"algorithm": "cma", "constellation": "qpsk"}, "dtype must be complex128"),
        ({"algorithm": "dd", "constellation": "17qam"}, "one of bpsk"),
        ({"algorithm": "dd", "predict": 1}, "leave predict out"),
    ],
)
def test_a_refusal_names_the_cause(keys, cause):
    with pytest.raises(Refused, match=cause):
        resolve({"algorithm": "fxlms", "taps": 4} | keys)
