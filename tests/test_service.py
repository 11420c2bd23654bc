"""Requests and the feed, on real sockets."""

import math
import re
from itertools import pairwise
from unittest.mock import ANY

import msgpack
import numpy as np
import pytest
import zmq
from numpy.testing import assert_allclose, assert_array_equal

import plain_client
from livetaps import Filter, __version__, wire
from plain_client import SPEC, D, X, samples

wires, peer = plain_client.wires, plain_client.peer


def weights(reply):
    return np.frombuffer(reply["weights"], reply["dtype"]).reshape(reply["shape"])


def test_info(wires, server):
    info = wires.info
    assert (info["protocol"], info["version"]) == (1, __version__)
    assert (info["publish"], info["feed"]) == (server.publish, server.feed)
    assert info["limits"]["message_bytes"] == wire.MOST_MESSAGE


@pytest.mark.parametrize("kind", [zmq.REQ, zmq.DEALER])
def test_a_streams_life(wires, kind):
    peer, twin, name = wires.connect(kind), Filter(**SPEC), "зал 部屋 .."
    opened = peer.do("open", name, spec=SPEC)
    assert (opened["spec"], opened["count"]) == (twin.spec, 0)
    reply = peer.do("push", name, id={"any": [1, b"thing"]}, **samples(0, 100))
    assert (reply["id"], reply["at"], reply["count"]) == ({"any": [1, b"thing"]}, 0, 100)
    assert_allclose([np.frombuffer(reply[key]) for key in "ye"], twin.process(X[:100], D[:100]), atol=1e-9)
    assert peer.do("flush", name)["synced"] == 100
    state = peer.do("get", name)
    assert_allclose(weights(state), twin.weights)
    assert state["stats"] == {key: pytest.approx(value) for key, value in twin.stats.items()}
    assert [(s["stream"], s["count"]) for s in peer.do("list")["streams"]] == [(name, 100)]
    saved = peer.do("save", name)["saved"]
    assert peer.do("open", "copy", saved=saved)["count"] == 100
    assert peer.do("get", "copy")["weights"] == state["weights"]
    assert peer.do("delete", name) == {"ok": True}
    assert peer.ask("get", name)["code"] == "unknown_stream"


@pytest.mark.parametrize("dtype", [name for name in wire.SAMPLE_TYPES if "complex" not in name])
def test_bin_samples_of_any_type_are_taken_at_their_value(peer, dtype):
    x, d = np.array([[1, 100, 3], [127, 0, 5]], dtype)
    reply = peer.do("push", x=x.tobytes(), d=d.tobytes(), dtype=dtype)
    assert_allclose(np.frombuffer(reply["e"], reply["dtype"]), Filter(**SPEC).process(x, d)[1])


@pytest.mark.parametrize(
    ("keys", "x", "d"),
    [
        ({}, 1.5, 2.5),
        ({}, 1, 2**64 - 1),
        ({}, [1, 2.5], [3, math.nan]),
        ({}, [], []),
        ({}, [1.0], None),
        ({}, 1.0, None),
        ({"inputs": 2}, [1, 2], 3),
        ({"inputs": 2, "outputs": 3}, [[1, 2], [3, 4]], [[1, 2, 3], [4, 5, 6]]),
        ({"predict": 1}, None, [1, 2, 3]),
        ({"predict": 1}, None, 1.0),
    ],
)
def test_results_come_in_the_form_of_the_samples(wires, keys, x, d):
    given = {name: value for name, value in {"x": x, "d": d}.items() if value is not None}
    arrays = {name: np.array(value, float) for name, value in given.items()}
    wanted = Filter(**SPEC, **keys).process(**arrays)
    plain = wires.peer.do("push", "plain", spec=SPEC | keys, **given)
    packed = wires.peer.do("push", "bin", spec=SPEC | keys, **{k: v.tobytes() for k, v in arrays.items()})
    for name, results in zip("ye", wanted, strict=True):
        assert type(plain[name]) is (list if results.shape else float)
        assert_allclose(np.array(plain[name]), results, strict=True)
        assert_allclose(np.frombuffer(packed[name]), results.ravel())


def test_pipelined_requests_are_answered_in_order_within_a_stream(wires):
    peer, twin, wanted = wires.peer, Filter("nlms", taps=512), []
    peer.send("open", spec=twin.spec, id=0)
    cuts = [*range(300), 40_000, 40_001, 40_100, 100_000]
    for start, stop in pairwise(cuts):
        peer.send("push", id=len(wanted) + 1, **samples(start, stop))
        wanted.append(twin.process(X[start:stop], D[start:stop])[1])
        if start in (100, 299):
            peer.send("set", id=len(wanted) + 1, mu=start / 1000)
            peer.send("push", id=len(wanted) + 2, x="text")
            twin.set(mu=start / 1000)
            wanted += [[], []]
    replies = [peer.receive() for _ in range(len(wanted) + 1)]
    assert [reply["id"] for reply in replies] == list(range(len(replies)))
    assert_allclose(
        np.frombuffer(b"".join(r.get("e", b"") for r in replies)), np.concatenate(wanted), atol=1e-9
    )


def test_results_can_be_left_out(peer):
    assert peer.do("push", results=False, **samples(0, 5)).keys() == {"ok", "at", "count", "synced"}


def test_at(peer):
    first = peer.do("push", at=0, **samples(0, 10))
    for at, start, stop, code in ((11, 11, 12, "gap"), (5, 5, 15, "conflict"), (0, 20, 25, "conflict")):
        reply = peer.ask("push", at=at, **samples(start, stop))
        assert (reply["code"], reply["count"]) == (code, 10)
    assert peer.do("push", at=2, **samples(2, 7))["e"] == first["e"][16:56]
    assert peer.do("push", at=10, **samples(10, 11))["count"] == 11


def test_opening_again_resumes_and_never_undoes_a_set(peer):
    epoch = peer.do("get")["epoch"]
    peer.do("push", **samples(0, 10))
    assert peer.do("set", mu=0.1, at=10)["count"] == 10
    again = peer.do("open", spec=SPEC | {"mu": 0.5}, settings={"record": False})
    assert (again["count"], again["epoch"], again["spec"]["mu"]) == (10, epoch, 0.1)
    assert peer.do("push", spec=SPEC, **samples(10, 11))["count"] == 11
    assert peer.do("get")["settings"]["record"] is False


def test_replace_keeps_the_count_and_the_weights(peer):
    peer.do("push", **samples(0, 10))
    before = peer.do("get")
    after = peer.do("open", spec={"algorithm": "lms", "taps": 6}, replace=True)
    assert (after["count"], after["epoch"], after["spec"]["algorithm"]) == (10, before["epoch"], "lms")
    assert_array_equal(weights(peer.do("get")), [*weights(before), 0, 0])
    assert peer.ask("open", spec=SPEC)["code"] == "conflict"


def test_a_name_that_is_created_again_has_a_new_epoch(peer):
    old = peer.do("get")["epoch"]
    peer.do("delete", epoch=old)
    assert peer.do("open", spec=SPEC)["epoch"] != old
    for op, fields in {"push": samples(0, 1), "get": {}, "set": {"mu": 1}, "delete": {}}.items():
        assert peer.ask(op, epoch=old, **fields)["code"] == "conflict"


def test_set_and_reset(peer):
    peer.do("set", weights=[1, 2, 3, 4], frozen=True)
    assert peer.do("push", x=[1, 0, 0, 0], d=[0, 0, 0, 0])["y"] == [1, 2, 3, 4]
    peer.do("set", weights=np.ones(4).tobytes())
    assert_array_equal(weights(peer.do("get")), np.ones(4))
    assert peer.do("set", reset=True)["count"] == 4
    assert_array_equal(weights(peer.do("get")), np.zeros(4))


def test_forecast(wires):
    twin = Filter(**SPEC, predict=1)
    twin.process(d=D[:100])
    wires.peer.do("push", spec=twin.spec, d=D[:100].tobytes())
    reply = wires.peer.do("forecast", steps=5)
    assert (reply["count"], reply["shape"]) == (100, [5])
    assert_allclose(np.frombuffer(reply["y"]), twin.forecast(5))


def test_a_stream_that_stops_tells_how_far_it_got(wires):
    spec = {"algorithm": "lms", "taps": 4, "mu": 5, "on_divergence": "stop"}
    reply = wires.peer.ask("push", spec=spec, **samples(0, 5000))
    assert reply["code"] == "diverged"
    assert 0 < reply["count"] == len(reply["e"]) // 8 == wires.peer.do("get")["count"] < 5000
    assert wires.peer.ask("push", **samples(0, 1))["code"] == "diverged"


def nested(depth):
    return b"\x83\xa2op\xa4push\xa6stream\xa4room\xa1x" + b"\x91" * depth + b"\x01"


BAD = [
    (b"", "one MessagePack map"),
    (b"\xc1", "one MessagePack map"),
    (b'{"op": "info"}', "one MessagePack map"),
    (msgpack.packb({"op": "info"}) * 2, "one MessagePack map"),
    (msgpack.packb({1: 2}), "text keys"),
    (msgpack.packb({}), "needs an op: one of info, list, open"),
    (b"\x82\xa2op\xa3get\xa6stream\xa2\xff\xfe", "utf-8|UTF-8"),
    (nested(50), "evenly nested"),
    (nested(100_000), "one MessagePack map"),
    ({"op": "psuh"}, "did you mean push.*info, list"),
    ({"op": 7}, "unknown op.*info, list"),
    ({"op": "get", "stream": None}, "stream.*str"),
    ({"op": "get", "stream": "hall"}, "no stream 'hall'; there are 'room'"),
    *(({"op": "open", "stream": name, "spec": SPEC}, "1 to 128") for name in ("", "a/b", "a\n", "a" * 129)),
    ({"op": "open", "stream": "new"}, "needs a spec"),
    ({"op": "open", "stream": "new", "saved": b"junk"}, "saved filter"),
    ({"op": "open", "stream": "new", "spec": {"algorithm": "xyz"}}, "lms, nlms"),
    ({"op": "open", "stream": "new", "spec": SPEC | {"tapz": 1}}, "tapz"),
    ({"op": "open", "stream": "new", "spec": SPEC | {"hidden": [1]}}, "hidden"),
    ({"op": "open", "stream": "new", "spec": SPEC | {"taps": 2**64 - 1}}, "taps.*1,048,576"),
    ({"op": "open", "stream": "new", "spec": SPEC, "settings": {"x": 1}}, "record"),
    ({"op": "open", "spec": SPEC | {"taps": 5}, "settings": {"record": False}}, "taps is 4, not 5"),
    ({"op": "open", "spec": SPEC | {"mu": -1}, "replace": True}, "mu"),
    ({"op": "push", "stream": "new", "spec": SPEC, "x": [1, 2], "d": [1]}, "x has 2 and d has 1"),
    ({"op": "push", "stream": "new", "spec": SPEC, "x": 1, "at": 5}, "count is 0"),
    ({"op": "push", "spec": SPEC | {"taps": 5}, "x": 1}, "taps is 4, not 5"),
    ({"op": "push", "d": 1}, "x is missing"),
    ({"op": "push", "x": 1, "y": 1}, "'y'.*allowed: .*x, d"),
    ({"op": "push", "x": "1"}, "x.*bin"),
    ({"op": "push", "x": [1, "2"]}, "x must be bin, a number"),
    ({"op": "push", "x": [1, None]}, "NaN for a missing one"),
    ({"op": "push", "x": [[1], [2, 3]]}, "differ in length"),
    ({"op": "push", "x": [[1, 2]]}, r"shape \(1, 2\).*inputs=1"),
    ({"op": "push", "x": bytes(9), "d": bytes(9)}, "9 bytes.*8 bytes"),
    ({"op": "push", "x": bytes(8), "d": b""}, "x has 1 and d has 0"),
    ({"op": "push", "x": bytes(8), "dtype": "object"}, "allowed: float16"),
    ({"op": "push", "x": bytes(16), "dtype": "complex128"}, "complex"),
    ({"op": "push", "x": 1, "at": -1}, "at.*>= 0"),
    ({"op": "push", "x": 1, "at": 2**64 - 1}, "at.*<="),
    ({"op": "push", "x": 1, "id": "i" * 2000}, "limit is 1,024"),
    *(({"op": "set", "mu": mu, "reset": True}, "mu") for mu in (-1, math.nan, math.inf, "x", {}, True)),
    ({"op": "set", "mu": 0.1, "weights": [1, 2]}, r"shape \(2,\).*\(4,\)"),
    ({"op": "set", "weights": [math.nan] * 4}, "finite"),
    ({"op": "set", "weights": bytes(7)}, "7 bytes"),
    ({"op": "set", "weights": bytes(32), "shape": [5]}, "shape"),
    ({"op": "set", "weights": b"", "shape": [0, 2**62, 2**62]}, "shape"),
    ({"op": "set", "offset": 1}, "what can: mu, frozen, weights"),
    ({"op": "set", "frozen": 1}, "frozen.*bool"),
    ({"op": "set", "mu": 0.1, "at": 99}, "count is 10"),
    ({"op": "set", "mu": 0.1, "settings": {"record": "no"}}, "record"),
    ({"op": "forecast"}, "predict"),
]


@pytest.mark.parametrize(("request_", "words"), BAD, ids=[words for _, words in BAD])
def test_bad_input_is_explained_and_changes_nothing(peer, request_, words):
    peer.do("push", **samples(0, 10))
    peer.do("flush")
    before = peer.do("get"), peer.do("list")
    if isinstance(request_, dict):
        request_ = msgpack.packb({"stream": "room"} | request_)
    peer.socket.send(request_)
    reply = peer.receive()
    assert not reply["ok"]
    assert reply["code"] != "internal"
    assert re.search(words, reply["error"]), reply["error"]
    for row in before[1]["streams"]:
        row |= {"speed": ANY, "idle": ANY}
    assert (peer.do("get"), peer.do("list")) == before


def test_extra_frames_get_one_refusal(peer):
    peer.socket.send_multipart([msgpack.packb({"op": "delete", "stream": "room"})] * 50)
    assert "one frame" in peer.receive()["error"]
    assert peer.do("get")["count"] == 0


@pytest.mark.parametrize("x", [lambda: bytes(wire.MOST_MESSAGE), lambda: [{}] * (wire.MOST_UNPACKED + 1)])
def test_an_oversized_message_gets_a_reply(peer, x):
    reply = peer.ask("push", x=x(), id=7)
    assert (reply["code"], reply["id"]) == ("too_large", 7)
    assert peer.do("get")["count"] == 0


def test_a_client_that_reads_late_loses_no_reply_and_holds_up_nobody(wires, peer):
    late = wires.connect(rcvhwm=1, rcvbuf=4096, sndhwm=0)
    for n in range(5000):
        late.send("push", id=n, **samples(0, 100))
    while peer.do("get")["count"] < 500_000:
        pass
    assert [late.receive()["id"] for _ in range(5000)] == list(range(5000))


def test_a_client_that_leaves_before_its_replies_harms_nobody(wires, peer):
    gone = wires.connect(linger=10_000)
    for _ in range(100):
        gone.send("push", **samples(0, 1000))
    while not peer.do("get")["count"]:
        pass
    gone.socket.close()
    assert peer.do("push", "hall", spec=SPEC, x=1, d=2)["e"] == 2


def test_the_feed_opens_a_stream_and_takes_a_gap_as_missing_samples(wires):
    feed, events, errors = wires.feed(), wires.subscribe("events/room/"), wires.subscribe("errors/room/")
    for start, stop in ((0, 10), (15, 50)):
        feed.send("push", spec=SPEC, at=start, **samples(start, stop))
    assert events.until(lambda message: message["event"] == "gap")[-1]["at"] == 10
    x, d = X[:50].copy(), D[:50].copy()
    x[10:15] = d[10:15] = np.nan
    seen = errors.until(lambda message: message["at"] + message["shape"][0] == 50)
    assert_allclose(np.frombuffer(b"".join(m["e"] for m in seen)), Filter(**SPEC).process(x, d)[1], atol=1e-9)


@pytest.mark.parametrize(
    ("message", "stream", "words"),
    [
        ({"op": "delete", "stream": "room"}, "room", "only push"),
        ({"op": "push", "stream": "room", "x": [1, 2], "d": [1]}, "room", "same number"),
        ({"op": "push", "stream": "room", "x": 1, "at": 2**40}, "room", "limit for a gap"),
        ({"op": "push", "stream": "room", "x": "text", "at": 5}, "room", "x"),
        ({"op": "push", "stream": "hall", "x": 1}, "hall", "no stream"),
        ({"op": "push", "stream": "a/b", "x": 1}, "", "without /"),
        ("text", "", "MessagePack map"),
    ],
)
def test_the_feeds_refusals_are_events(wires, peer, message, stream, words):
    events = wires.subscribe(f"events/{stream}/")
    wires.feed().socket.send(msgpack.packb(message))
    event = events.receive()
    assert (event["event"], event["stream"]) == ("refused", stream)
    assert words in event["message"]
    assert peer.do("get")["count"] == 0
