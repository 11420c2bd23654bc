"""Classifiers, whose y is wider than d, and `pca`, which has no d, through the service."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from livetaps import Filter, Refused
from livetaps_client import Monitor
from signals import noise

X = noise(1200).reshape(400, 3)
CLASSES = X.argmax(1).astype(float)
BAYES = {"algorithm": "bayes", "inputs": 3, "classes": 3}


@pytest.mark.parametrize(
    ("keys", "d"), [(BAYES, CLASSES), ({"algorithm": "pca", "inputs": 3, "components": 2}, None)]
)
def test_a_stream_is_as_a_filter_and_keeps_its_history(client, endpoint, keys, d):
    y, e = Filter(**keys).process(X, d)
    stream = client.open("s", **keys)
    with Monitor(endpoint, kinds=["errors"]) as monitor:
        assert_allclose(stream.process(X, d), [y, e], atol=1e-12)
        assert_allclose(monitor.receive(5).e, e, atol=1e-12)
    past = stream.history()
    assert_allclose([past.x, past.y, past.e], [X, y, e], atol=1e-12)
    np.testing.assert_equal(past.d, d)
    assert stream.process(X[0], None if d is None else 1.0)[0].shape == (3,)


def test_accuracy_is_of_the_answers_before_each_update(client):
    stream = client.open("s", **BAYES)
    assert stream.stats["accuracy"] is None
    y, _ = stream.process(X, CLASSES)
    assert stream.stats["accuracy"] == np.mean((y.argmax(1) == CLASSES)[128:])


@pytest.mark.parametrize("stray", [3, -1, 0.5])
def test_a_number_that_is_no_class_is_refused(client, stray):
    for target in (Filter(**BAYES), client.open("s", **BAYES)):
        for x, d in ((X[0], stray), (X[:3], [0, np.nan, stray])):
            with pytest.raises(Refused, match=f"from 0 to 2 .* not {stray}"):
                target.process(x, d)
        assert target.count == 0
