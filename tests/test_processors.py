"""Every kernel stays within its arrays, and gives this processor's results when compiled for others.

The other tests show that this processor's results are right.
"""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from livetaps import Filter, kernels
from livetaps.kernels.simd import REGISTER_BYTES
from processors import carried_on, outcome, specs

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::livetaps.FilterWarning")]

TESTS = Path(__file__).parent
HASWELL = "+avx,+avx2,+bmi,+bmi2,+cmov,+cx16,+f16c,+fma,+lzcnt,+movbe,+popcnt,+sse4.2"
TARGETS = {
    "generic": {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
    "haswell": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": HASWELL},
    "native": {},
}
SPECS = specs()


@pytest.fixture(scope="module", params=TARGETS)
def target(request):
    if request.param == "haswell" and REGISTER_BYTES < 32:
        pytest.skip("this processor cannot run AVX2")
    if request.param == "native" and REGISTER_BYTES == 32:
        pytest.skip("this processor has haswell's registers")
    return request.param


def python(target, *words):
    environment = os.environ | TARGETS[target] | {"NUMBA_BOUNDSCHECK": "1"}
    done = subprocess.run([sys.executable, *words], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def report(target, tmp_path_factory):
    python(target, TESTS / "processors.py", path := tmp_path_factory.mktemp(target) / "report")
    return pickle.loads(path.read_bytes())


@pytest.mark.parametrize("algorithm", sorted({spec["algorithm"] for spec in SPECS.values()}))
def test_results_and_saved_filters_are_the_same(report, algorithm, subtests):
    for name, spec in SPECS.items():
        if spec["algorithm"] == algorithm:
            with subtests.test(name):
                assert_alike(spec, report["outcomes"][name])


def assert_alike(spec, theirs):
    assert not isinstance(theirs, IndexError), "a kernel went out of bounds"
    (first, _, then), (their_first, their_saved, their_then) = outcome(Filter(**spec)), theirs
    moved = carried_on(Filter.from_bytes(their_saved))
    tolerance = 1e-3 if spec["dtype"] == "float32" else 1e-7
    for found, expected in zip((*their_first, *their_then, *moved), (*first, *then, *then), strict=True):
        assert_allclose(found, expected, tolerance, tolerance)


def test_an_overrun_would_be_noticed(report):
    assert [type(each) for each in report["overruns"]] == [IndexError, IndexError]


def test_no_kernel_is_left_out(report):
    folder = Path(kernels.__file__).parent
    every = {
        ".".join([kernels.__name__, *path.relative_to(folder).with_suffix("").parts])
        for path in folder.rglob("[a-z]*.py")
    }
    assert every - report["sources"] == set()


def test_the_released_files_and_the_kernels_of_the_service(target):
    tests = [
        "test_stored_formats.py",
        "test_joining.py::test_reordering_within_the_wait_changes_nothing",
        "test_pictures.py::test_an_envelope_is_the_same_however_the_samples_were_cut",
    ]
    python(target, "-m", "pytest", "-m", "", "-p", "no:cacheprovider", *(TESTS / each for each in tests))
