"""Nobody can make the service hold more than its budgets, or keep other streams waiting."""

import subprocess
import sys
import threading
import tracemalloc

import msgpack
import numpy as np
import pytest
import zmq

import plain_client
from livetaps import Filter, wire
from livetaps.server import loop, replies
from livetaps.server.stream import Stream
from plain_client import SPEC, D, X, samples
from waiting import eventually

wires, peer = plain_client.wires, plain_client.peer
MANY = wire.MOST_UNPACKED + 1


@pytest.fixture
def gate(monkeypatch, peer):
    """The stream `heavy` runs every push in a thread, and each lasts until the gate is opened."""
    peer.do("open", "heavy", spec=SPEC)
    gate, run = threading.Event(), Stream.run

    def slowly(stream):
        assert stream.name != "heavy" or gate.wait(60)
        return run(stream)

    monkeypatch.setattr(Stream, "run", slowly)
    yield gate
    gate.set()


def peak_while(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "spec",
    [
        SPEC | {"taps": 2**40},
        SPEC | {"taps": 2**20, "inputs": 2**16},
        SPEC | {"delay": 2**24, "inputs": 2**10},
        {"algorithm": "mlp", "taps": 4, "hidden": [2**16, 2**16]},
        {"algorithm": "mlp", "taps": 4, "hidden": [1] * 300},
    ],
)
def test_a_huge_spec_is_refused_before_anything_is_allocated(wires, spec):
    for op, more in (("open", {}), ("push", samples(0, 1))):
        reply, peak = peak_while(lambda op=op, more=more: wires.peer.ask(op, spec=spec, **more))
        assert reply["code"] == "too_large"
        assert peak < 1 << 20
    assert wires.peer.do("list")["streams"] == []


@pytest.mark.parametrize("key", ["x", "weights", "shape", "spec", "id", "to"])
def test_a_huge_list_is_refused_before_it_is_unpacked(key):
    frame = msgpack.packb({"op": "set", "stream": "room", key: [{}] * MANY})
    request, peak = peak_while(lambda: wire.read_request(frame, len(frame)))
    assert request.error.code == "too_large"
    assert peak < 1 << 20


def test_a_huge_message_is_refused_without_a_copy(peer):
    frame = msgpack.packb({"op": "push", "stream": "room", "id": 3, "x": bytes(wire.MOST_MESSAGE)})
    reply, peak = peak_while(lambda: peer.socket.send(frame) or peer.receive())
    assert (reply["code"], reply["id"]) == ("too_large", 3)
    assert peak < 1 << 20


def fill(sender, frame):
    """Send until the service has pushed back for a while. Gives the number sent."""
    sent = 0
    while sender.socket.poll(300, zmq.POLLOUT):
        sender.socket.send(frame)
        sent += 1
        assert sent * len(frame) < 64 << 20, "it was never slowed"
    return sent


@pytest.mark.parametrize("to", [None, "feed"])
def test_a_sender_that_outruns_its_stream_is_slowed_and_loses_nothing(wires, peer, gate, monkeypatch, to):
    monkeypatch.setattr(loop, "MOST_WAITING", 2 << 20)
    size = 70_000
    sender = wires.connect(zmq.PUSH if to else zmq.DEALER, to, sndhwm=1)
    frame = msgpack.packb({"op": "push", "stream": "heavy", "results": False} | samples(0, size))
    sent = fill(sender, frame)
    if to:
        assert peer.do("push", **samples(0, 5))["count"] == 5
    gate.set()
    if not to:
        assert [sender.receive()["at"] for _ in range(sent)] == list(range(0, sent * size, size))
    eventually(lambda: peer.do("get", "heavy")["count"] >= sent * size)
    state = peer.do("get", "heavy")
    twin = Filter(**SPEC)
    twin.process(np.tile(X[:size], sent), np.tile(D[:size], sent))
    np.testing.assert_allclose(np.frombuffer(state["weights"]), twin.weights, atol=1e-9)


def test_a_busy_stream_holds_up_only_its_own_requests(wires, peer, gate):
    busy = wires.connect()
    busy.send("push", "heavy", **samples(0, 100_000))
    busy.send("get", "heavy")
    busy.send("info")
    assert "protocol" in busy.receive()
    assert peer.do("push", **samples(0, 5))["count"] == 5
    assert [each["count"] for each in peer.do("list")["streams"]] == [0, 5]
    gate.set()
    assert [busy.receive()["count"] for _ in range(2)] == [100_000] * 2


def test_a_client_that_never_reads_is_held_to_a_budget_and_told(wires, peer, monkeypatch):
    monkeypatch.setattr(replies, "MOST_UNREAD", 1 << 20)
    deaf, count, size = wires.connect(rcvhwm=1, rcvbuf=4096), 1500, 2000
    for _ in range(count):
        deaf.send("push", **samples(0, size))
    eventually(lambda: peer.do("get")["count"] >= count * size)
    *kept, notice = deaf.until(lambda reply: not reply["ok"])
    assert [reply["at"] for reply in kept] == list(range(0, len(kept) * size, size))
    assert (notice["code"], notice["dropped"]) == ("too_large", count - len(kept))
    assert deaf.do("get")["count"] == count * size


CHURN = """
import gc
from livetaps.server import process
process.settle_in()
for _ in range(20):
    rows = [[n] for n in range(100_000)]
print(gc.get_stats()[2]["collections"])
"""


@pytest.mark.slow
def test_objects_that_come_and_go_do_not_keep_causing_full_collections():
    """Each would stop the loop for as long as it takes to walk all the streams."""
    ours, usual = (
        int(subprocess.check_output([sys.executable, "-c", script]))
        for script in (CHURN, CHURN.replace("process.settle_in()", ""))
    )
    assert ours <= usual // 2


LEAK = """
import gc, threading, weakref
from livetaps.server import process
process.settle_in()
class Knot:
    pass
knot = Knot()
knot.itself, freed = knot, threading.Event()
weakref.finalize(knot, freed.set)
gc.collect(1)
del knot
ballast = b"1" * (200 << 20)
freed.wait()
"""


@pytest.mark.slow
def test_old_garbage_is_collected_once_memory_has_grown_however_large_the_parent():
    _ballast = b"1" * (400 << 20)
    subprocess.run([sys.executable, "-c", LEAK], check=True, timeout=60)
