"""The spec: what passes, what is refused, and how."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from livetaps.errors import Refused, TooLarge
from livetaps.spec import ALGORITHMS, KEYS, resolve
from livetaps.spec.schedules import SCHEDULES
from twins.pipeline import twin_of

WORDS = [*ALGORITHMS, *KEYS, *SCHEDULES, "schedule", "start", "scale", "points", "tanh", "stop", "float64"]
words = st.sampled_from(WORDS) | st.text(max_size=5)
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | words | st.binary(max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words | st.integers(), inner, max_size=4),
    max_leaves=6,
)
small, step = st.integers(1, 9), st.floats(0, 2)
curves = st.fixed_dictionaries(
    {
        "schedule": st.sampled_from(["inverse", "exponential", "linear", "cosine"]),
        "start": step,
        "scale": small,
    }
)
VALUES = {"inputs": small, "outputs": small, "mu": step | curves, "leak": step, "delay": st.integers(-9, 9)}


def specs_of(algorithm):
    """With the keys that it needs, and some of those that it takes."""
    twin, taken = twin_of(algorithm), ALGORITHMS[algorithm].keys
    needs = {"taps": small} | {key: st.just(value) for key, value in getattr(twin, "NEEDS", {}).items()}
    dropped = {label for label, keys in getattr(twin, "OPTIONS", {}).items() if keys is None}
    optional = {key: VALUES[key] for key in VALUES if key in taken and key not in {*needs, *dropped}}
    return st.fixed_dictionaries({"algorithm": st.just(algorithm)} | needs, optional=optional)


specs = st.sampled_from(list(ALGORITHMS)).flatmap(specs_of)


@given(specs)
def test_a_resolved_spec_is_complete_plain_and_settled(spec):
    resolved = resolve(spec)
    assert list(resolved) == ["algorithm", *ALGORITHMS[spec["algorithm"]].keys]
    assert resolve(json.loads(json.dumps(resolved))) == resolved
    assert all(resolved[key] == value for key, value in spec.items() if not isinstance(value, dict))


@pytest.mark.slow
@settings(max_examples=300)
@given(specs, st.sampled_from(["algorithm", *KEYS]) | words, anything)
def test_any_value_is_resolved_or_refused_in_one_short_line(spec, key, value):
    try:
        resolved, message = resolve(spec | {key: value}), None
    except Refused as error:
        message = str(error)
    if message is None:
        assert resolve(json.loads(json.dumps(resolved, allow_nan=False))) == resolved
    else:
        assert message.isprintable()
        assert len(message) < 400


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"algorithm": None}, "needs an algorithm: one of lms, nlms"),
        ({"algorithm": "nlsm"}, "did you mean nlms"),
        ({"taps": None}, "needs taps"),
        ({"taps": 0}, "taps must be a whole number from 1 to"),
        ({"taps": 2.5}, "not 2.5"),
        ({"taps": True}, "not True"),
        ({"tap": 3}, "'tap'.*did you mean taps"),
        ({"eps": 1}, "lms does not take eps"),
        ({"mu": np.nan}, "mu must be a finite number"),
        ({"mu": 10**400}, "mu must be a finite number"),
        ({"mu": {"schedule": "slow"}}, "allowed: constant, inverse"),
        ({"mu": {"schedule": "linear", "start": 1}}, "needs scale"),
        ({"mu": {"schedule": "linear", "start": 1, "scale": 0}}, "above 0"),
        ({"mu": {"schedule": "piecewise", "points": [[1, 0.5]]}}, "starts at 0"),
        ({"bias": 1}, "true or false"),
        ({"on_divergence": "halt"}, "one of recover, stop, ignore"),
        ({"predict": 1, "delay": 1}, "delay must be 0"),
        ({"predict": 1, "inputs": 2, "outputs": 3}, "inputs must equal outputs"),
        ({"algorithm": "mlp", "bias": False}, "always learns a bias"),
        ({"algorithm": "mlp", "activation": ["tanh"] * 3}, "3 names for 1 hidden"),
    ],
)
def test_a_refusal_names_the_cause(keys, cause):
    with pytest.raises(Refused, match=cause):
        resolve({"algorithm": "lms", "taps": 4} | keys)


@pytest.mark.parametrize(
    "keys",
    [
        {"taps": 2**40},
        {"taps": 2**20, "inputs": 100},
        {"delay": 2**24, "inputs": 2},
        {"delay": 2**20, "bank": 17},
        {"taps": 2**10, "bank": 2**15},
        {"algorithm": "mlp", "hidden": [5000, 5000]},
    ],
)
def test_limits(keys):
    with pytest.raises(TooLarge):
        resolve({"algorithm": "lms", "taps": 4} | keys)


def test_numpy_values_become_plain():
    spec = resolve(
        {"algorithm": "mlp", "taps": np.int8(4), "mu": np.float32(0.5), "hidden": np.array([3, 2])}
    )
    assert json.loads(json.dumps(spec)) == spec


def test_the_reference_names_every_key_algorithm_and_schedule():
    page = "".join(file.read_text("utf-8") for file in (Path(__file__).parents[1] / "docs").glob("*.md"))
    assert [name for name in (*KEYS, *ALGORITHMS, *SCHEDULES) if f"`{name}`" not in page] == []
