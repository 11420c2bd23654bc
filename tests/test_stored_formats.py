"""Each release's saved filters and state folder open whole, and carry on as they did then."""

import json
import shutil
from pathlib import Path

import pytest

from freezing import carry_on_filter, carry_on_service, with_service
from livetaps import Filter, saved

RELEASED = Path(__file__).parent / "released"
QUICK = ("lms", "nlms", "nlms-bank", "nlms-predict")  # the others need kernels of their own


def recorded(release, name):
    return json.loads((release / "results.json").read_text("utf-8"))[name]


def flattened(value, path=""):
    if isinstance(value, dict | list | tuple) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from flattened(item, f"{path}/{key}")
    else:
        yield path, value


def assert_holds(found, expected, tolerance):
    """A later release may have more keys."""
    found = dict(flattened(found))
    for path, value in flattened(expected):
        alike = pytest.approx(value, tolerance, tolerance, nan_ok=True) if type(value) is float else value
        assert found[path] == alike, path


@pytest.fixture(
    params=[
        pytest.param(path, marks=() if path.stem in QUICK else pytest.mark.slow)
        for path in sorted(RELEASED.glob("*/filters/*.taps"))
    ],
    ids=lambda path: f"{path.parents[1].name}, {path.stem}",
)
def file(request):
    return request.param


def test_a_saved_filter_carries_on(file):
    f = Filter.load(file)
    tolerance = 1e-4 if f.spec["dtype"] == "float32" else 1e-7  # processors add in different orders
    assert_holds(carry_on_filter(f), recorded(file.parents[1], file.name), tolerance)


def test_no_part_of_a_saved_filter_is_dropped(file):
    assert_holds(saved.unpack(Filter.load(file).to_bytes()), saved.unpack(file.read_bytes()), 0)


@pytest.mark.parametrize("release", sorted(RELEASED.glob("*")), ids=lambda path: path.name)
def test_a_state_folder_carries_on(release, tmp_path):
    shutil.unpack_archive(release / "state.zip", state := tmp_path / "state")
    assert_holds(with_service(carry_on_service, state=state), recorded(release, "state"), 1e-7)
    assert not (state / "damaged").exists()
