import time
from itertools import pairwise

import numpy as np
import pytest
import zmq

import plain_client
from livetaps import wire
from plain_client import SPEC, samples

wires, peer = plain_client.wires, plain_client.peer


def test_a_subscriber_that_keeps_up_gets_every_error_of_the_replies(wires, peer):
    subscriber = wires.subscribe("errors/room/")
    cuts = [*range(200), 300, 50_000, 100_000]
    for start, stop in pairwise(cuts):
        peer.send("push", **samples(start, stop))
    replied = b"".join(peer.receive()["e"] for _ in cuts[1:])
    published = b""
    while len(published) < len(replied):
        message = subscriber.receive()
        assert (message["at"], message["dtype"]) == (len(published) // 8, "float64")
        assert 8 * message["shape"][0] == len(message["e"]) <= 1 << 16
        published += message["e"]
    assert published == replied


def test_topics_keep_similar_names_apart(wires):
    subscriber = wires.subscribe("errors/room/")
    for name in ("room2", "roo", "room"):
        wires.peer.do("push", name, spec=SPEC | {"outputs": 2}, x=[1], d=[[1, 2]], results=False)
    topic, payload = subscriber.socket.recv_multipart()
    assert (topic, wire.decode(payload)["shape"]) == (b"errors/room/", [1, 2])


@pytest.mark.parametrize("topic", ["weights/room/", "weights/", "stats/room/", "stats/r", ""])
def test_each_new_subscriber_is_greeted_with_the_present_state(wires, peer, topic):
    peer.do("push", **samples(0, 10))
    state = peer.do("get")
    for _ in range(2):
        message = wires.subscribe(topic).receive()
        assert (message["stream"], message["count"]) == ("room", 10)
        if "weights" in message:
            assert message["weights"] == state["weights"]
        else:
            assert message.items() >= state["stats"].items()


@pytest.mark.parametrize("kind", ["weights", "stats"])
def test_state_comes_at_most_twenty_times_a_second_and_after_the_last_push(wires, peer, kind):
    began = time.monotonic()
    subscriber = wires.subscribe(f"{kind}/room/")
    for start in range(1500):
        peer.do("push", **samples(start, start + 1))
    messages = subscriber.until(lambda message: message["count"] == 1500)
    assert len(messages) <= 20 * (time.monotonic() - began) + 1
    assert not subscriber.socket.poll(120)


def test_a_set_is_published(wires, peer):
    subscriber = wires.subscribe("weights/room/")
    assert subscriber.receive()["weights"] == bytes(32)
    peer.do("set", weights=[1, 2, 3, 4])
    assert subscriber.receive()["weights"] == np.arange(1.0, 5).tobytes()


def test_events(wires):
    subscriber, peer = wires.subscribe("events/"), wires.peer
    peer.do("push", spec={"algorithm": "lms", "taps": 4, "mu": 5}, **samples(0, 1000))
    peer.do("set", reset=True)
    peer.do("delete")
    events = subscriber.until(lambda message: message["event"] == "deleted")
    assert list(dict.fromkeys(event["event"] for event in events)) == [
        "opened",
        "diverged",
        "reset",
        "deleted",
    ]
    assert events[0]["at"] == 0 < events[1]["at"] < events[-1]["at"] == 1000
    assert all(event["message"] for event in events)


def test_a_stream_may_be_deleted_while_its_state_is_owed(wires):
    subscriber, peer = wires.subscribe("weights/"), wires.peer
    for _ in range(3):
        peer.do("push", spec=SPEC, **samples(0, 5))
        peer.do("delete")
    peer.do("push", spec=SPEC, **samples(0, 7))
    assert subscriber.until(lambda message: message["count"] == 7)[-1]["stream"] == "room"


def test_nothing_is_encoded_that_nobody_wants(wires, peer, monkeypatch):
    encoded, encode = [], wire.encode
    monkeypatch.setattr(wire, "encode", lambda fields: encoded.append(fields) or encode(fields))

    def published():
        encoded.clear()
        peer.do("push", **samples(0, 10))
        peer.do("set", reset=True)
        time.sleep(0.12)
        return [fields for fields in encoded if "stream" in fields]

    wires.subscribe("errors/hall/")
    wires.subscribe("weights/hall/")
    assert published() == []
    subscriber = wires.subscribe("errors/room/")
    assert ["e" in fields for fields in published()] == [True]
    subscriber.socket.close()
    wires.wait_for("errors/room/", False)
    assert published() == []


def test_a_stalled_subscriber_holds_up_nobody_and_sees_what_it_missed(wires, peer):
    stalled = wires.subscribe("errors/room/", rcvhwm=1, rcvbuf=4096)
    for _ in range(3000):
        peer.do("push", results=False, **samples(0, 500))
    messages = []
    while len(messages) < 2 or messages[-1]["at"] == messages[-2]["at"] + messages[-2]["shape"][0]:
        if not stalled.socket.poll(100):
            peer.do("push", x=1, d=1)
        messages.append(stalled.receive())
        assert len(messages) < 3000
    assert messages[-1]["at"] > messages[-2]["at"]


def test_stray_frames_on_the_publishing_socket_do_no_harm(wires, peer):
    stray = wires.connect(zmq.XSUB, "publish")
    for frame in (b"", b"\x02junk", b"\x00never", b"\x01weights/\xff/", b"\x01\xff", b"\x01~end"):
        stray.socket.send(frame)
    wires.wait_for("~end", True)
    assert wires.subscribe("stats/").receive()["stream"] == "room"
