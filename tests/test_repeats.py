"""`at`, history and clone: a snapshot, then the journal up to sample n."""

import random

import msgpack
import numpy as np
import pytest
import zmq

from livetaps import Filter
from plain_client import SPEC, D, X, samples
from stored import as_if_killed, close, files_of, history, push, served, uninterrupted, weights

SET, REPLACED, END = 6000, 11_000, 16_000
WIDER = SPEC | {"taps": 6}


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    """Several chapters, with a set and a replace. Gives the folder, and the y and e that were answered."""
    folder = tmp_path_factory.mktemp("past")
    with served(folder / "stopped") as peer:
        peer.do("open", spec=SPEC, settings={"keep": "500KiB"})
        results = [push(peer, 0, SET, 700)]
        peer.do("set", at=SET, mu=0.1)
        results.append(push(peer, SET, REPLACED, 900))
        peer.do("open", spec=WIDER, replace=True)
        results.append(push(peer, REPLACED, END, 500))
        peer.do("flush")
        as_if_killed(folder / "stopped", folder / "killed")
    assert len(files_of(folder / "killed")) >= 4
    return folder, np.hstack(results)


@pytest.fixture
def peer(tmp_path):
    with served(tmp_path) as peer:
        yield peer


@pytest.fixture(params=["stopped", "killed"])
def restarted(request, past, tmp_path):
    with served(as_if_killed(past[0] / request.param, tmp_path / "state")) as peer:
        yield peer


def twin_at(at):
    twin = uninterrupted(min(at, SET))
    if at >= SET:
        twin.set(mu=0.1)
        twin.process(X[SET : min(at, REPLACED)], D[SET : min(at, REPLACED)])
    if at >= REPLACED:
        narrow, twin = twin, Filter(**WIDER)
        twin.take_over(narrow)
        twin.process(X[REPLACED:at], D[REPLACED:at])
    return twin


def test_a_repeat_gets_the_same_results_however_it_is_cut(past, restarted):
    chance, before = random.Random(0), restarted.do("get")
    ranges = [(0, END), (0, 1), (END - 1, END), (SET - 1, SET + 1), (REPLACED - 1, REPLACED + 1)]
    for start, stop in ranges + [sorted(chance.sample(range(END), 2)) for _ in range(20)]:
        np.testing.assert_array_equal(push(restarted, start, stop), past[1][:, start:stop])
    assert restarted.do("push", at=9, x=float(X[9]), d=float(D[9]))["y"] == past[1][0, 9]
    assert restarted.do("get") == before


def test_conflicts_and_gaps_hold_the_count_and_change_nothing(restarted):
    before, altered = restarted.do("get"), np.append(D[: END - 1], 1.0).tobytes()
    for code, op, fields in [
        ("conflict", "push", {"at": 5, **samples(6, 10)}),
        ("conflict", "push", {"at": 0, **samples(0, END), "d": altered}),
        ("conflict", "push", {"at": 0, "x": X[:5].tobytes()}),
        ("conflict", "push", {"at": END - 1, **samples(END - 1, END + 1)}),
        ("gap", "push", {"at": END + 1, **samples(0, 1)}),
        ("conflict", "set", {"at": SET, "mu": 0.2}),
        ("conflict", "set", {"at": SET + 1, "mu": 0.1}),
        ("gap", "set", {"at": END + 1, "mu": 0.1}),
        ("gap", "history", {"at": END + 1}),
        ("gap", "clone", {"at": END + 1, "to": "new"}),
    ]:
        reply = restarted.ask(op, **fields)
        assert (reply["code"], reply["count"]) == (code, END)
    assert restarted.do("set", at=SET, mu=0.1)["count"] == SET
    assert restarted.do("get") == before


def test_history_is_what_was_sent_and_answered(past, restarted):
    whole = np.vstack([X[:END], D[:END], past[1]])
    for start, stop in [(0, END), (REPLACED - 3, REPLACED + 3), (701, 702), (100, 5000)]:
        np.testing.assert_array_equal(history(restarted, start, stop), whole[:, start:stop])
    assert [restarted.do("history", at=at)["spec"]["taps"] for at in (0, REPLACED)] == [4, 6]
    assert restarted.do("history", at=END)["samples"] == 0


def test_a_clone_is_the_stream_as_it_was(restarted):
    for at in (0, 1, 700, 4321, SET - 1, SET, REPLACED - 1, REPLACED, END - 1, END):
        name, twin = f"at {at}", twin_at(at)
        assert restarted.do("clone", to=name, at=at)["count"] == at
        close(push(restarted, at, at + 50, stream=name), twin.process(X[at : at + 50], D[at : at + 50]))
        assert restarted.do("clone", to=name, at=at)["count"] == at + 50  # a repeat
    assert restarted.ask("clone", to="at 0", at=1)["code"] == "conflict"
    assert restarted.ask("clone", to="room")["code"] == "conflict"
    close(weights(restarted), twin_at(END).weights)


def test_clones_wait_their_turn_but_never_for_each_other(peer):
    for name in ("room", "hall"):
        peer.do("open", name, spec=SPEC)
    for source, to in [("room", "hall"), ("hall", "room")]:
        peer.send("clone", source, to=to)
    assert [peer.receive()["code"] for _ in range(2)] == ["conflict"] * 2
    peer.send("delete", "hall")
    peer.send("clone", to="hall")
    assert [peer.receive()["ok"] for _ in range(2)] == [True] * 2


@pytest.mark.parametrize(
    ("spec", "fields"),
    [
        (SPEC, {"x": [1.0, np.nan, 3.0], "d": [1.0, 2.0, np.inf]}),
        (SPEC, {"x": [1.0, 2.0, 3.0]}),
        (SPEC, {"x": b"\1\2\3", "d": b"\4\5\6", "dtype": "int8"}),
        (SPEC | {"predict": 1}, {"d": [1.0, 2.0, 3.0]}),
        (SPEC | {"inputs": 3, "outputs": 2}, {"x": [[1, 2, 3], [4, 5, 6]], "d": [[1, 2], [3, 4]]}),
    ],
)
def test_any_form_of_push_can_be_repeated(peer, spec, fields):
    first, again = (peer.do("push", at=0, spec=spec, **fields) for _ in range(2))
    np.testing.assert_equal(again | {"synced": 0}, first | {"synced": 0})


def test_the_past_of_a_stream_that_stopped_and_went_on(tmp_path):
    with served(tmp_path / "live") as peer:
        peer.do("open", spec={"algorithm": "lms", "taps": 4, "mu": 2.0, "on_divergence": "stop"})
        stopped = peer.ask("push", **samples(0, 3000))["count"]
        assert stopped < 2000
        peer.do("set", mu=0.01)
        results = push(peer, stopped, stopped + 100)
        midway = weights(peer)
        push(peer, stopped + 100, stopped + 200)
        assert peer.do("flush")["synced"] == stopped + 200
        as_if_killed(tmp_path / "live", tmp_path / "killed")
    with served(tmp_path / "killed") as peer:
        close(push(peer, stopped, stopped + 100), results)
        peer.do("clone", to="midway", at=stopped + 100)
        close(weights(peer, "midway"), midway)


def test_repeating_the_push_that_stopped_a_stream_is_refused_as_it_was(server):
    x = np.random.default_rng(0).standard_normal(500).tobytes()
    spec = {"algorithm": "lms", "taps": 4, "mu": 1.0, "on_divergence": "stop"}
    push = msgpack.packb({"op": "push", "stream": "s", "spec": spec, "at": 0, "x": x, "d": x})
    with zmq.Context() as context, context.socket(zmq.REQ) as socket:
        socket.connect(server.endpoint)
        first, again = (socket.send(push) or msgpack.unpackb(socket.recv()) for _ in range(2))
    assert first["code"] == "diverged"
    assert again | {"error": ""} == first | {"error": ""}
