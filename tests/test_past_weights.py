"""A stream's past weights are those that it had."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from conftest import running
from livetaps import Refused
from livetaps.server import moments, operations
from livetaps_client import Client
from waiting import eventually

X, D = np.random.default_rng(0).standard_normal((2, 300_000))


@pytest.fixture(scope="module")
def client():
    with running() as server, Client(server.endpoint) as client:
        yield client


def assert_as_cloned(client, stream, past):
    for count, weights in past.items():
        assert_allclose(weights, stream.clone("clone", at=count).weights, rtol=0, atol=1e-12)
        client.delete("clone")


@pytest.mark.parametrize("keys", [{}, {"predict": 1}, {"bank": 2}])
def test_they_are_found_within_pushes_and_across_changes(client, keys):
    stream = client.open(str(keys), "nlms", taps=4, **keys)
    assert stream.past_weights() == {}
    x, d = (each[:400].reshape(-1, 2) if "bank" in keys else each[:200] for each in (X, D))
    for part, then in ((slice(70), stream.reset), (slice(70, 100), lambda: stream.set(mu=0.01))):
        stream.process(None if "predict" in keys else x[part], d[part])
        then()
    stream.process(None if "predict" in keys else x[100:], d[100:])
    past = stream.past_weights(moments=8)
    assert list(past) == list(range(0, 200, 25))
    assert_as_cloned(client, stream, past)
    assert list(stream.past_weights(197)) == [197, 198, 199]


def test_they_span_chapters_and_pushes_without_d_but_not_another_filter(client, monkeypatch):
    monkeypatch.setattr(moments, "_SECONDS", 60)
    client.open("long", "nlms", taps=3).process(X[:100], D[:100])
    stream = client.open("long", "nlms", taps=4, replace=True)
    for start in range(0, 200_000, 50_000):
        stream.process(X[start:][:50_000], D[start:][:50_000])
    stream.process(X[:99_900])
    past = stream.past_weights(moments=6)
    assert list(past) == list(range(50_000, 300_000, 50_000))
    assert_as_cloned(client, stream, past)


def test_the_reply_is_bounded(client, monkeypatch):
    stream = client.open("bounded", "nlms", taps=4)
    stream.process(X[:90], D[:90])
    with pytest.raises(Refused, match="moments"):
        stream.past_weights(moments=0)
    for most_bytes, counts in ((100, [0, 30, 60]), (31, [])):
        monkeypatch.setattr(operations, "HISTORY_BYTES", most_bytes)
        assert list(stream.past_weights()) == counts


def test_those_no_longer_kept_are_left_out(client, monkeypatch):
    monkeypatch.setattr(moments, "_SECONDS", 60)
    stream = client.open("brief", "nlms", taps=4, settings={"record": False})
    for _ in range(4):
        stream.process(X, D)
        stream.flush()
    first = eventually(lambda: stream.get()["first"])
    counts = list(stream.past_weights(0, moments=12))
    assert (counts[0] >= first, counts[-1]) == (True, 1_100_000)
