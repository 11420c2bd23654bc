"""Every algorithm in every dtype that it takes. Each compiles anew, so most of this is slow."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from livetaps import Filter, Refused
from livetaps.spec import ALGORITHMS, resolve
from signals import as_taken, in_pieces, listening, noise, through
from twins import pipeline

DTYPES = ["float32", "complex128", "complex64"]


def keys_for(algorithm, dtype):
    keys = {"algorithm": algorithm, "taps": 4, "dtype": dtype} | getattr(
        pipeline.twin_of(algorithm), "NEEDS", {}
    )
    return keys | ({"eps": 0.01} if "eps" in ALGORITHMS[algorithm].keys else {})


def takes(algorithm, dtype):
    try:
        return bool(resolve(keys_for(algorithm, dtype)))
    except Refused:
        return False


def signals(dtype, samples=1300):
    complex_ = dtype.startswith("complex")
    x = noise(samples) + 1j * noise(samples, 1) if complex_ else noise(samples)
    d = through([1, 0.5j if complex_ else 0.5], x) + 0.01 * noise(samples, 2)
    return x.astype(dtype), d.astype(dtype)


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "dtype"), [(a, t) for a in ALGORITHMS for t in DTYPES if takes(a, t)])
def test_equals_its_twin_and_carries_on_when_loaded(algorithm, dtype):
    f, (x, d) = Filter(**keys_for(algorithm, dtype)), signals(dtype)
    x[200:202], d[300] = np.nan, np.inf
    wide = np.result_type(dtype, np.float64)
    y, e, weights, _ = pipeline.run(
        f.spec, f.weights.astype(wide), x.astype(wide), as_taken(f.spec, d.astype(wide))
    )
    d = as_taken(f.spec, d)
    results = in_pieces(f, x, d)
    tolerance = 1e-9 if wide == dtype else 2e-3
    assert {array.dtype.name for array in (*results, f.weights)} == {dtype}
    assert_allclose(results, np.squeeze([y, e]), tolerance, tolerance)
    assert_allclose(f.weights.ravel(), weights, tolerance, tolerance)
    assert_array_equal(Filter.from_bytes(f.to_bytes()).process(x, d), f.process(x, d))


@pytest.mark.slow
def test_complex_lms_converges_to_the_impulse_response():
    f = Filter("lms", taps=2, mu=0.02, dtype="complex128")
    f.process(*signals("complex128"))
    assert_allclose(f.weights, [1, 0.5j], atol=0.01)
    assert f.stats["reduction_db"] > 35


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("spike", [1e6, 1e14, 1e30])
def test_the_guard_holds(dtype, spike):
    f, (x, d) = Filter("lms", taps=4, mu=1.0, dtype=dtype), signals(dtype, 6000)
    events = listening(f)
    x[1000] = d[2000] = spike
    assert np.isfinite(f.process(x, d)[0]).all()
    assert events
    assert_allclose(f.weights, [1, 0.5j if "complex" in dtype else 0.5, 0, 0], atol=0.05)
