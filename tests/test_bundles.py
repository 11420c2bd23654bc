"""Many requests in one frame, to a single server and through a front."""

import msgpack
import numpy as np
import pytest
from numpy.testing import assert_allclose

import plain_client
from conftest import running
from livetaps import Filter, Refused, wire
from livetaps.server import replies
from livetaps_client import connection
from plain_client import SPEC, D, X, samples
from sharded import sharded
from waiting import eventually

wires, peer = plain_client.wires, plain_client.peer


@pytest.fixture(params=["single", pytest.param("front", marks=pytest.mark.slow)])
def server(request, tmp_path):
    with running() if request.param == "single" else sharded(tmp_path / "state") as service:
        yield service


def push(stream, start, stop, **fields):
    return {"op": "push", "stream": stream} | samples(start, stop) | fields


def send(peer, requests):
    peer.socket.send(msgpack.packb(requests))


def test_many_streams_that_are_ahead_each_get_their_results_in_order(wires):
    names, ticks, peer = [f"s{n}" for n in range(100)], 60, wires.peer
    send(peer, [{"op": "open", "stream": name, "spec": SPEC} for name in names])
    assert all(reply["ok"] for reply in peer.receive_bundled(len(names)))
    for tick in range(ticks):
        send(peer, [push(name, n + tick, n + tick + 1, id=n) for n, name in enumerate(names)])
    found = peer.receive_bundled(ticks * len(names))
    for n in range(len(names)):
        own = [reply for reply in found if reply["id"] == n]
        assert [reply["at"] for reply in own] == list(range(ticks))
        expected = Filter(**SPEC).process(X[n : n + ticks], D[n : n + ticks])[1]
        assert_allclose(np.frombuffer(b"".join(reply["e"] for reply in own)), expected, atol=1e-12)


def test_replies_keep_their_order_among_large_ones_refusals_and_lone_requests(peer):
    requests = [push("room", 0, 5), push("room", 5, 5000), push("room", 0, 1, colour=1)]
    requests += [{"op": "get", "stream": "room"}, push("room", 5000, 5001)]
    send(peer, [request | {"id": n} for n, request in enumerate(requests, 1)])
    peer.send("push", id=6, **samples(5001, 5002))
    found = peer.receive_bundled(5)
    assert [reply["id"] for reply in found] == [1, 2, 3, 4, 5]
    assert [reply.get("count") for reply in found] == [5, 5000, None, 5000, 5001]
    assert "colour" in found[2]["error"]
    assert peer.receive()["count"] == 5002  # and not in a list


@pytest.mark.parametrize(
    "requests",
    [
        [],
        [push("room", 0, 1), 7],
        [[push("room", 0, 1)]],
        [push("room", 0, 1)] * (wire.MOST_BUNDLED + 1),
        [push("room", 0, 100_000)] * 3,
    ],
    ids=["empty", "no map", "nested", "too many", "too large"],
)
def test_a_list_that_is_no_bundle_gets_one_refusal(peer, requests):
    send(peer, requests)
    assert "a bundle is a list of 1 to 1,024" in peer.receive()["error"]
    assert peer.do("get")["count"] == 0


def test_the_feed_takes_bundles_and_refuses_only_what_is_wrong(wires, peer):
    events = wires.subscribe("events/room/")
    send(wires.feed(), [push("room", 0, 3), {"op": "delete", "stream": "room"}, push("room", 3, 10)])
    assert "only push and learn" in events.until(lambda event: event["event"] == "refused")[-1]["message"]
    eventually(lambda: peer.do("get")["count"] == 10)
    assert np.frombuffer(peer.do("history")["x"]).tolist() == X[:10].tolist()


def test_dropped_replies_are_counted_one_by_one(wires, peer, monkeypatch):
    monkeypatch.setattr(replies, "MOST_UNREAD", 1 << 20)
    deaf, bundles, each, size = wires.connect(rcvhwm=1, rcvbuf=4096), 500, 4, 1000
    for _ in range(bundles):
        send(deaf, [push("room", 0, size)] * each)
        peer.do("get")
    eventually(lambda: peer.do("get")["count"] == bundles * each * size)
    *kept, notice = deaf.until(lambda frame: "dropped" in frame)
    assert notice["dropped"] == bundles * each - sum(len(f) if isinstance(f, list) else 1 for f in kept)


def test_a_client_bundles_its_sends_to_many_streams(client, monkeypatch):
    streams, frames = [client.open(f"s{n}", **SPEC) for n in range(40)], []
    client.delete("s7")
    real = connection.send
    monkeypatch.setattr(connection, "send", lambda *given: (frames.append(given[1]), real(*given)))
    with client._lock:
        for n, stream in enumerate(streams):
            stream.send(X[n : n + 9], D[n : n + 9])
        client.flush(disk=False)
        assert sum(b"push" in frame for frame in frames) <= 2  # one for each shard
    with pytest.raises(Refused, match="no stream"):
        streams.pop(7).flush()
    for stream in streams:
        n, twin = int(stream.name[1:]), Filter(**SPEC)
        twin.process(X[n : n + 9], D[n : n + 9])
        assert_allclose(stream.weights, twin.weights, atol=1e-12)
