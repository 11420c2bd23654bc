"""Short calls are checked by a kernel, which must take just what `Shapes` takes, and give the same."""

import sys
import threading
import tracemalloc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from livetaps import Filter, Refused
from signals import noise

pytestmark = pytest.mark.filterwarnings("ignore::livetaps.FilterWarning")

X = noise(600)
SPECS = {
    "plain": {},
    "columns": {"inputs": 3, "outputs": 2},
    "predict": {"predict": 1},
    "bank": {"bank": 2, "inputs": 3},
    "short reach": {"reach": 3},
    "classes": {"algorithm": "bayes", "taps": 1, "inputs": 3, "classes": 2},
}
SHAPES = [(), (1,), (2,), (3,), (0,), (4, 1), (4, 2), (4, 3), (2, 3), (1, 2), (4, 2, 3), (4, 3, 2), None]


def pair(**keys):
    """A filter, and its twin that must go the long way."""
    short, long = (Filter(**{"algorithm": "nlms", "taps": 2} | keys) for _ in range(2))
    long._lock.bar(True)
    return short, long


def outcome(f, x, d):
    try:
        return [(type(each), each.dtype, each.shape, each.tobytes()) for each in f.process(x, d)]
    except Refused as error:
        return str(error)


def values(shape, source=X):
    return None if shape is None else source[: int(np.prod(shape))].reshape(shape)


@pytest.mark.parametrize("keys", SPECS.values(), ids=SPECS)
def test_every_pair_of_shapes_has_the_same_outcome_either_way(keys):
    short, long = pair(**keys)
    for x in map(values, [*SHAPES, (4,)]):
        for source in (X, np.sign(X) / 2 + 0.5, np.where(X > 0, 1, np.nan)):
            for d in (values(shape, source) for shape in [*SHAPES, (4,)]):
                assert outcome(short, x, d) == outcome(long, x, d)
    assert short.count > 0
    assert short.to_bytes() == long.to_bytes()


def test_every_kind_of_value_has_the_same_outcome_either_way():
    numbers = [1.5, -2, True, 2**63, 10**30, 10**400, 1e300, np.nan, 1j, np.float32(0.1), np.int16(3), "1"]
    unaligned = np.frombuffer(b" " + X[:4].tobytes(), offset=1)
    hidden = np.ma.masked_array(X[:4], [0, 1, 0, 0])
    arrays = [X[:4], X[:8:2], X[3::-1], X[:4].astype(">f8"), X[:4].astype("f4"), unaligned, hidden]
    short, long = pair()
    for kinds in (numbers, arrays):
        for x in kinds:
            for d in kinds:
                assert outcome(short, x, d) == outcome(long, x, d)
    assert short.to_bytes() == long.to_bytes()


def test_usual_calls_do_not_go_the_long_way(monkeypatch):
    f, wide = pair()[0], pair(inputs=3)[0]
    f.process(1.0)  # from now on it has a backlog
    monkeypatch.delattr("livetaps.samples.Shapes.flatten")
    f.process(1.0, 2), f.process(X[:7], X[:7]), wide.process(X[:3], 1.0), wide.process(values((4, 3)), X[:4])
    f.process(1.0), f.process(X[:2], np.array([1, np.nan]))
    assert (f.count, wide.count) == (12, 5)


def test_nothing_leaks():
    f, x = Filter("nlms", taps=2), X[:512]
    f.set(alerts={"mse": {"above": 1e9}})  # so that there is news

    def calls():
        for _ in range(500):
            f.process(x, x), f.process(1.0, 1.0), f.process([1.0], [1.0])

    calls()
    held = [sys.getrefcount(each) for each in (x, x.dtype)]
    tracemalloc.start()
    calls()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 8000
    assert [sys.getrefcount(each) for each in (x, x.dtype)] == held


def test_a_short_call_waits_while_another_thread_has_the_filter():
    f, results = Filter("lms", taps=1), []
    thread = threading.Thread(target=lambda: results.extend(f.process(1.0, 5.0)))
    with f._lock:
        thread.start()
        thread.join(0.1)
        f.set(weights=[2.0])
    thread.join()
    assert_array_equal(results, [2, 3])


@pytest.mark.parametrize("shape", [(), (1,), (4,)])
@pytest.mark.parametrize("hold", [lambda result: result, memoryview, lambda result: (result,)])
def test_results_that_are_still_held_never_change(shape, hold):
    short, long = pair()
    inputs = [values(shape, X[start:])[()] for start in range(20)]
    held = [[hold(result) for result in short.process(x, x)] for x in inputs]
    for kept, x in zip(held, inputs, strict=True):
        assert [np.asarray(each).tobytes() for each in kept] == [
            each.tobytes() for each in long.process(x, x)
        ]


def spoil(result, how):
    if how == "frozen":
        result.flags.writeable = False
    elif how == "shrunk":
        result.resize(2, refcheck=False)
    else:
        result.__setstate__(
            np.zeros((2, 2) if how == "reshaped" else 4, "f8" if how == "reshaped" else "i1").__reduce__()[2]
        )


@pytest.mark.parametrize("how", ["frozen", "shrunk", "reshaped", "retyped"])
def test_what_was_done_to_a_result_that_was_let_go_is_not_seen_in_the_next(how):
    short, long = pair()
    for start in range(6):
        x = X[start : start + 4]
        for ours, theirs in zip(short.process(x, x), long.process(x, x), strict=True):
            assert_array_equal(ours, theirs, strict=True)
            assert ours.flags.writeable
            spoil(ours, how)


def test_a_weak_reference_never_shows_a_later_result():
    f = Filter("nlms", taps=2)
    watched = weakref.ref(f.process(X[:4], X[:4])[1])
    assert all(f.process(X[:4], X[:4])[1] is not watched() for _ in range(4))
