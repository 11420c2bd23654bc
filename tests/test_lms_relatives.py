"""The relatives of LMS: each is right, does what it is for, and recovers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from livetaps import Filter, Refused
from livetaps.spec.families.lms import LOSSES
from signals import OTHER_PLANT, PLANT, distance, in_pieces, listening, noise, through
from twins import pipeline

slow = pytest.mark.slow
ROBUST = ("absolute", "huber", "logcosh", "correntropy")
SCALE_FREE = [
    *({"loss": loss} for loss in LOSSES[1:]),
    {"sign_data": True},
    {"sign_data": True, "loss": "absolute"},
    {"proportionate": 0.5},
    {"whiten": True},
    {"tune": "gradient"},
    {"batch": 4},
    {"algorithm": "apa"},
    {"algorithm": "apa", "loss": "huber"},
]
RELATIVES = [
    *SCALE_FREE,
    {"tune": "gngd", "eps": 1.0},
    {"whiten": True, "tune": "gradient", "loss": "logcosh"},
    {"proportionate": 0.9, "batch": 3, "loss": "huber", "threshold": 0.3},
    {"algorithm": "apa", "order": 1},
    {"algorithm": "apa", "order": 7},
    {"algorithm": "lms", "loss": "absolute", "mu": 0.002},
    {"algorithm": "lms", "loss": "absolute", "sign_data": True, "mu": 0.002},
    {"algorithm": "lms", "loss": "fourth", "mu": 0.001},
    {"algorithm": "lms", "sign_data": True},
    {"algorithm": "lms", "batch": 8, "mu": 0.05},
]
COMBINED = [
    {"proportionate": 0.5, "tune": "gradient"},
    {"sign_data": True, "tune": "gngd"},
    {"whiten": True, "batch": 6},
    {"sign_data": True, "batch": 40},
    {"algorithm": "apa", "order": 19},
]


def new(keys, **defaults):
    return Filter(**{"algorithm": "nlms", "taps": 4} | defaults | keys)


def decibels(values):
    return 10 * np.log10(np.mean(np.abs(values) ** 2))


def coloured(samples, seed=0):
    """Its power is 1, and its spectrum spans 32 dB."""
    return lfilter([np.sqrt(1 - 0.95**2)], [1, -0.95], noise(samples, seed))


def random_plant(taps, seed=5):
    return noise(taps, seed) / np.sqrt(taps)


def assert_equals_its_twin(keys, dtype="float64", **shape):
    f = new(keys, dtype=dtype, **{} if keys.get("algorithm") == "lms" else {"eps": 0.01}, **shape)
    spec, samples, wide = f.spec, 1300, np.result_type(dtype, np.float64)
    x = noise((samples, spec["inputs"])) + (
        1j * noise((samples, spec["inputs"]), 1) if wide.kind == "c" else 0
    )
    x = (x / np.sqrt(spec["taps"] / 4)).astype(dtype)
    d = (x[:, :1] * [1, -0.5][: spec["outputs"]] + 0.1 * noise((samples, spec["outputs"]), 2)).astype(dtype)
    x[200], d[[300, 700]] = np.nan, np.inf
    y, _, weights, _ = pipeline.run(spec, f.weights.astype(wide), x.astype(wide), d.astype(wide))
    tolerance = 1e-9 if wide == dtype else 5e-3
    assert_allclose(in_pieces(f, x.squeeze(), d.squeeze())[0], y.squeeze(), tolerance, tolerance)
    assert_allclose(f.weights.ravel(), weights, tolerance, tolerance)
    again = np.squeeze(x), np.squeeze(d)
    assert_array_equal(Filter.from_bytes(f.to_bytes()).process(*again), f.process(*again))


@pytest.mark.parametrize("keys", RELATIVES + COMBINED, ids=str)
@pytest.mark.slow
def test_equals_its_twin(keys):
    assert_equals_its_twin(keys, taps=2, inputs=2, outputs=2, bias=True, leak=0.01)


@slow
@pytest.mark.parametrize("taps", [13, 195, 1000])
@pytest.mark.parametrize("keys", RELATIVES, ids=str)
def test_equals_its_twin_in_the_kernels_for_more_taps(keys, taps):
    assert_equals_its_twin(keys, taps=taps, outputs=2, bias=True, leak=0.001)


@slow
@pytest.mark.parametrize("dtype", ["complex128", "float32", "complex64"])
@pytest.mark.parametrize("keys", RELATIVES + COMBINED, ids=str)
def test_equals_its_twin_in_other_types(keys, dtype):
    if dtype != "complex128" and ("tune" in keys or keys.get("loss") == "absolute"):
        keys = keys | {"mu": 0.001}  # rounding may flip a sign, which then shows at the size of the step
    assert_equals_its_twin(keys, dtype, taps=70, bias=True)


def test_a_batch_averages_gradients_taken_before_its_step():
    f = Filter("lms", taps=2, mu=0.1, batch=2)
    assert_allclose(f.process([1, 2, 3], [1, 4, 2])[1], [1, 4, 2 - 3 * 0.45 - 2 * 0.2])
    assert_allclose(f.weights, 0.1 * (1 * np.array([1, 0]) + 4 * np.array([2, 1])) / 2)


@pytest.mark.parametrize("keys", SCALE_FREE, ids=str)
@pytest.mark.parametrize(("x_scale", "d_scale"), [(2.0**-20, 2.0**20), (2.0**40, 2.0**-30)])
def test_defaults_work_at_any_scale(keys, x_scale, d_scale):
    x = noise(2000)
    d = through(PLANT, x) + 0.01 * noise(2000, 1)
    usual, scaled = new(keys), new(keys)
    assert_allclose(scaled.process(x_scale * x, d_scale * d)[1] / d_scale, usual.process(x, d)[1], atol=1e-9)
    assert distance(usual, PLANT) < 0.03


@pytest.mark.parametrize("keys", SCALE_FREE, ids=str)
def test_silence_and_an_exact_fit_do_not_stop_it_following_a_change(keys):
    x = noise(9000)
    x[:300] = x[3000:6000] = 0
    d = np.concatenate([through(PLANT, x)[:7000], through(OTHER_PLANT, x)[7000:]])
    whole, cut = new(keys), new(keys)
    # At an exact fit a sign chatters by a few millionths of d, and rounding decides which way.
    chatter = 2e-5 if keys.get("loss") == "absolute" else 1e-7
    assert_allclose(in_pieces(cut, x, d), whole.process(x, d), atol=chatter)
    assert distance(whole, OTHER_PLANT) < 1e-3


@pytest.mark.parametrize(
    "keys", [*({"loss": loss} for loss in ROBUST), {"algorithm": "apa", "loss": "huber"}], ids=str
)
def test_robust_losses_ignore_impulses(keys):
    x, hit = noise(8000), np.random.default_rng(3).random(8000) < 0.02
    clean = through(PLANT, x)
    d = clean + 0.01 * noise(8000, 1) + 10 * hit * noise(8000, 2)
    robust, plain = (new(k, mu=0.1).process(x, d)[0] - clean for k in (keys, keys | {"loss": "squared"}))
    assert decibels(robust[2000:]) < decibels(plain[2000:]) - 30


def test_the_fourth_power_beats_the_square_in_bounded_noise():
    x = noise(40_000)
    clean = through(PLANT, x)
    d = clean + 0.5 * np.random.default_rng(1).uniform(-1, 1, 40_000) * np.sqrt(3)
    # Near the solution e³ has a mean slope of 3σ² = 0.75, so these two converge equally fast.
    fourth = Filter("lms", taps=4, mu=0.004, loss="fourth").process(x, d)[0] - clean
    square = Filter("lms", taps=4, mu=0.003).process(x, d)[0] - clean
    assert decibels(fourth[5000:]) < decibels(square[5000:]) - 2.5


def test_proportionate_steps_find_a_sparse_path_sooner():
    plant, x = np.zeros(512), noise(1500)
    plant[200:208] = random_plant(8)
    d = through(plant, x) + 0.001 * noise(1500, 1)
    proportionate, plain = (new(keys, taps=512).process(x, d)[1] for keys in ({"proportionate": 0.5}, {}))
    assert decibels(proportionate[1000:]) < decibels(plain[1000:]) - 10


@pytest.mark.parametrize("keys", [{"whiten": True}, {"algorithm": "apa"}], ids=str)
def test_coloured_input_is_learned_sooner(keys):
    plant, x = random_plant(32), coloured(1000)
    ours, plain = new(keys, taps=32), new({}, taps=32)
    for f in (ours, plain):
        f.process(x, through(plant, x) + 0.001 * noise(1000, 1))
    assert decibels(ours.weights - plant) < decibels(plain.weights - plant) - 20


def test_a_tuned_step_settles_lower_than_gngd_and_still_follows_a_change():
    x, plants = noise(24_000), (random_plant(32), random_plant(32, 6))
    clean = np.concatenate([through(plants[0], x)[:12_000], through(plants[1], x)[12_000:]])
    d = clean + 0.01 * noise(24_000, 1)
    tuned, gngd, fixed = (
        new(keys, taps=32).process(x, d)[0] - clean
        for keys in ({"tune": "gradient"}, {"tune": "gngd", "eps": 1.0}, {})
    )
    for other in (gngd, fixed):
        assert decibels(tuned[6000:12_000]) < decibels(other[6000:12_000]) - 10
    assert decibels(tuned[13_000:13_200]) < -40  # which is the noise


def test_gngd_lowers_a_step_that_is_too_large():
    x = noise(4000)
    d = through(PLANT, x) + 0.1 * noise(4000, 1)
    gngd, fixed = (new(keys, mu=1.95, eps=0.1).process(x, d)[1] for keys in ({"tune": "gngd"}, {}))
    assert decibels(gngd[2000:]) < decibels(fixed[2000:]) - 3


@pytest.mark.parametrize("keys", RELATIVES, ids=str)
@pytest.mark.parametrize("where", [0, 1], ids=["x", "d"])
@pytest.mark.parametrize("spike", [1e6, 1e30, 1e130])
def test_it_recovers_from_a_spike(keys, where, spike):
    f, x = new(keys), noise(12_000)
    listening(f)
    signals = x, through(PLANT, x) + 0.01 * noise(12_000, 1)
    undisturbed = new(keys)
    undisturbed.process(*signals)
    signals[where][8000] = spike
    assert np.isfinite(f.process(*signals)[0]).all()
    assert distance(f, PLANT) < distance(undisturbed, PLANT) + 0.02 < 0.15


@pytest.mark.parametrize("keys", RELATIVES, ids=str)
@pytest.mark.parametrize("mu", [30, 1e6])
def test_it_recovers_from_too_large_a_step(keys, mu):
    f, x = new(keys | {"mu": mu}), noise(40_000)
    listening(f)
    y, e = f.process(x, through(PLANT, x) + 0.01 * noise(40_000, 1))
    assert np.isfinite(y).all()
    # A bounded update cannot blow up. Only the guard's limit of 60 dB holds its noise down.
    bounded = "threshold" in keys or (f.spec["threshold"] and f.spec.get("sign_data"))
    assert np.median(abs(e[-10_000:])) < (1000 if bounded else 0.3)


@pytest.mark.parametrize("keys", [{"whiten": True}, {"algorithm": "apa"}], ids=str)
def test_weights_that_are_set_are_the_response_and_stay(keys):
    f, x, plants = new(keys, taps=5, inputs=2, bias=True), noise((600, 2)), noise((2, 5), 1)
    f.process(x[:300], noise(300, 2))
    offset, d = f.offset, through(plants[0], x[:, 0]) + through(plants[1], x[:, 1]) + 3
    f.set(weights=plants)
    assert_allclose(f.weights, plants)
    assert f.offset == pytest.approx(offset)
    f.set(offset=3.0)
    assert_allclose(f.process(x[300:], d[300:])[1], 0, atol=1e-12)


@pytest.mark.parametrize("loud", [slice(1403, 2110), slice(1403, 1404)], ids=["passage", "click"])
def test_the_cosines_keep_their_digits_after_input_180_db_louder(loud):
    f, x, plant = new({"whiten": True}, taps=33), noise(4000), random_plant(33)
    x[loud] *= 1e9
    f.set(weights=plant, frozen=True)
    assert_allclose(f.process(x)[0][loud.stop + 33 :], through(plant, x)[loud.stop + 33 :], atol=1e-9)


@pytest.mark.parametrize("keys", [{"sign_data": True}, {"batch": 8}, {"algorithm": "apa"}], ids=str)
def test_sliding_powers_keep_their_digits_after_a_click_180_db_louder(keys):
    x = noise(400)
    d = through(PLANT, x) + 0.01 * noise(400, 1)
    x[100], d[100:150] = 1e9, np.nan
    whole, single = (new(keys, taps=33, eps=0.01, on_divergence="ignore") for _ in range(2))
    ys = [single.process(*sample)[0] for sample in zip(x, d, strict=True)]
    assert_allclose(whole.process(x, d)[0][150:], ys[150:], atol=1e-9)


@pytest.mark.parametrize("dtype", ["float64", pytest.param("float32", marks=slow)])
@pytest.mark.parametrize("x", [np.ones(5000), np.sin(0.3 * np.arange(5000))], ids=["constant", "tone"])
def test_apa_needs_no_eps_where_its_regressors_are_dependent(x, dtype):
    f = Filter("apa", taps=8, order=12, eps=0, dtype=dtype)
    assert abs(f.process(x, through(PLANT, x))[1][200:]).max() < 1e-4


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"loss": "l1"}, "one of squared, absolute"),
        ({"threshold": 1.0}, "threshold needs a loss"),
        ({"whiten": True, "proportionate": 0.5}, "proportionate and whiten each"),
        ({"whiten": True, "taps": 10_000}, "at most 8,192 taps"),
        ({"tune": "gngd", "batch": 2}, "batch must be 1"),
        ({"rho": 0.1}, "needs tune"),
        ({"algorithm": "lms", "whiten": True}, "lms does not take whiten"),
        ({"algorithm": "apa", "order": 64, "taps": 1 << 20}, "the limit is"),
    ],
    ids=str,
)
def test_refusals_name_the_cause(keys, words):
    with pytest.raises(Refused, match=words):
        new(keys)


@slow
def test_kernels_compiled_apart_for_different_records_do_not_mix():
    """Each comes from a child process of its own, and here both are loaded."""
    for keys in ({}, {"loss": "huber"}):
        assert_equals_its_twin(keys, taps=40)
