"""LMS and its relatives agree with other libraries."""

import numpy as np
import padasip.filters as padasip
import pytest
from numpy.testing import assert_allclose

from livetaps import Filter
from signals import noise, through

SAMPLES = 1500
TAPS = [4, pytest.param(40, marks=pytest.mark.slow), pytest.param(200, marks=pytest.mark.slow)]


def signals(taps, complex_=False):
    x = (noise(SAMPLES) + (1j * noise(SAMPLES, 3) if complex_ else 0)) / np.sqrt(taps)
    return x, through(noise(taps, 1) * (0.3 + 0.4j if complex_ else 0.5), x) + 0.05 * noise(SAMPLES, 2)


def assert_close(ours, theirs):
    assert_allclose(ours, theirs, rtol=0, atol=1e-9)


PADASIP = {  # its settings, and ours
    "LMS": ({"mu": 0.1}, {"algorithm": "lms"}),
    "NLMS": ({"mu": 0.5, "eps": 0.01}, {"algorithm": "nlms", "eps": 0.01}),
    "SSLMS": ({"mu": 0.005}, {"algorithm": "lms", "loss": "absolute", "sign_data": True}),
    "LMF": ({"mu": 0.05}, {"algorithm": "lms", "loss": "fourth"}),
    "NLMF": ({"mu": 0.05, "eps": 0.1}, {"algorithm": "nlms", "loss": "fourth", "threshold": 1, "eps": 0.1}),
    "GNGD": ({"mu": 1.0, "eps": 1.0, "ro": 0.1}, {"algorithm": "nlms", "tune": "gngd", "eps": 1.0}),
    # With its λ, mu is 2λμ and the threshold 1/√(2λ).
    "GMCC": (
        {"mu": 0.05, "lambd": 2},
        {"algorithm": "lms", "loss": "correntropy", "threshold": 0.5, "mu": 0.2},
    ),
    # Here mu is λμ and the threshold 1/λ.
    "Llncosh": (
        {"mu": 0.05, "lambd": 4},
        {"algorithm": "lms", "loss": "logcosh", "threshold": 0.25, "mu": 0.2},
    ),
    "AP": ({"mu": 0.3, "order": 5, "ifc": 0.001}, {"algorithm": "apa", "order": 5, "eps": 0.001}),
}


@pytest.mark.parametrize("taps", TAPS)
@pytest.mark.parametrize("name", PADASIP)
def test_equals_padasip(name, taps):
    (settings, keys), (x, d) = PADASIP[name], signals(taps)
    ours = Filter(**{"taps": taps, "mu": settings["mu"]} | keys)
    theirs = getattr(padasip, f"Filter{name}")(taps, w="zeros", **settings)
    regressors = np.lib.stride_tricks.sliding_window_view(np.pad(x, (taps - 1, 0)), taps)[:, ::-1]
    assert_close(ours.process(x, d), theirs.run(d, regressors)[:2])
    assert_close(ours.weights, theirs.w)


@pytest.mark.slow
@pytest.mark.parametrize("taps", [4, 70])
@pytest.mark.parametrize(
    ("name", "settings", "keys"),
    [
        ("LMS", {}, {"algorithm": "lms"}),
        ("NLMS", {"gamma": 0.01}, {"algorithm": "nlms", "eps": 0.01}),
        ("AffineProjection", {"gamma": 0.01, "L": 2}, {"algorithm": "apa", "eps": 0.01, "order": 3}),
    ],
)
def test_complex_rules_equal_pydaptivefiltering(name, settings, keys, taps):
    theirs = getattr(pytest.importorskip("pydaptivefiltering"), name)(taps - 1, 0.1, **settings)
    ours, (x, d) = Filter(taps=taps, mu=0.1, dtype="complex128", **keys), signals(taps, complex_=True)
    assert_close(ours.process(x, d)[1], theirs.optimize(x, d).errors)
    assert_close(ours.weights, theirs.w.conj())


@pytest.mark.slow
@pytest.mark.parametrize(("taps", "batch"), [(4, 10), (40, 40), (200, 7)])
@pytest.mark.parametrize("keys", [{"algorithm": "lms"}, {"algorithm": "nlms", "eps": 0}], ids=str)
def test_batches_equal_pyroomacoustics(keys, taps, batch):
    """Its gradients are summed, and ours are averaged."""
    theirs = pytest.importorskip("pyroomacoustics").adaptive.BlockLMS(taps, 0.2 / batch, batch, "eps" in keys)
    ours, (x, d) = Filter(taps=taps, mu=0.2, batch=batch, **keys), signals(taps)
    ours.process(x, d)
    for pair in zip(x, d, strict=True):
        theirs.update(*pair)
    assert_close(ours.weights, theirs.w)
