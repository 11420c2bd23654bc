"""A plain client that knows only the front, while its shards come and go."""

import subprocess
import sys
from urllib.error import HTTPError
from urllib.request import urlopen

import msgpack
import numpy as np
import pytest
import zmq

import plain_client
import test_security
import test_webhook
from conftest import running
from livetaps import Filter, wire
from livetaps.receiver import read_receiver
from livetaps.sharding import feeding, front, hop
from livetaps.sharding.placement import Address
from plain_client import SPEC, D, X, samples
from sharded import name_on, sharded
from stored import files_of
from test_security import Locked
from waiting import eventually

wires, keys, inbox = plain_client.wires, test_security.keys, test_webhook.inbox
A, B = name_on(0), name_on(1)


@pytest.fixture
def server(tmp_path):
    with sharded(tmp_path / "state") as service:
        yield service


@pytest.fixture
def peer(wires):
    for name in (A, B):
        wires.peer.do("open", name, spec=SPEC)
    return wires.peer


def assert_learned(peer, name, count):
    """Exactly the first so many samples, each once."""
    eventually(lambda: peer.ask("get", name).get("count", 0) >= count)
    reply, twin = peer.do("get", name), Filter(**SPEC)
    twin.process(X[:count], D[:count])
    assert reply["count"] == count
    np.testing.assert_allclose(np.frombuffer(reply["weights"]), twin.weights, rtol=1e-12)


def test_it_needs_no_compiler():
    modules = "livetaps.sharding.front, livetaps.server.metrics, livetaps.server.exporter"
    subprocess.run(
        [sys.executable, "-c", f"import sys; sys.modules['numba'] = None; import {modules}"], check=True
    )


def test_info_list_and_clone_cover_all_shards(server, wires, peer):
    assert wires.info["shards"] == [server.shards[index].endpoint for index in (0, 1)]
    assert wires.info["limits"]["streams"] == 100_000
    assert (wires.info["feed"], wires.info.get("shard")) == (server.feed, None)
    peer.do("push", A, **samples(0, 50))
    copies = [name_on(1, "a"), name_on(0, "z")]
    for name in copies:
        assert peer.do("clone", A, to=name, at=20, id=[name])["id"] == [name]
        peer.do("push", name, at=20, **samples(20, 30))
        assert_learned(peer, name, 30)
    assert peer.ask("clone", A, to=B)["code"] == "conflict"
    assert peer.ask("clone", name_on(0, "none"), to=B)["code"] == "unknown_stream"
    listed = peer.do("list")
    assert [row["stream"] for row in listed["streams"]] == sorted([A, B, *copies])
    assert "away" not in listed


def test_the_fronts_own_replies_keep_their_place_in_a_stream(peer):
    for n in range(0, 60, 3):
        peer.send("push", A, id=n, **samples(n, n + 3))
        peer.send("clone", A, id=n + 1, to=B)
        peer.send("get", A, id=n + 2, nonsense=1)
    assert [peer.receive()["id"] for _ in range(60)] == list(range(60))


def test_also_is_answered_as_by_one_server(wires):
    joined, plain, absent = [A, B, name_on(1, "j"), name_on(0, "j")], name_on(1, "p"), name_on(1, "no")

    def story(wires):
        peer, feed = wires.peer, wires.feed()
        for name in joined:
            peer.do("open", name, spec=SPEC | {"rate": 1}, settings={"join": {"wait": 100.0}})
            peer.do("push", name, d=[1.0, 2.0, 3.0, 4.0], t=1e9)
        peer.do("open", plain, spec=SPEC)
        replies = [
            peer.ask("push", A, id=1, x=[1.0, 2.0], t=1e9, also=[*joined, plain, absent, B]),
            peer.ask("push", absent, x=[1.0, 2.0], t=1e9, also=[A]),
            peer.ask("push", A, x=[1.0], t=1e9, also=[str(n) for n in range(1025)]),
        ]
        feed.send("push", A, x=[3.0, 4.0], t=1e9 + 2, also=joined[1:])
        eventually(lambda: all(peer.do("get", name)["count"] == 4 for name in joined))
        for reply in replies:
            for each in (reply, *reply.get("also", {}).values()):
                each.pop("synced", None)
                each["error"] = each.get("error", "").partition(";")[0]  # a shard names no other streams
        return replies

    with running() as single, plain_client.wired(single.endpoint) as direct:
        assert story(wires) == story(direct)


def test_requests_wait_for_a_shard_that_is_down_and_nobody_else_does(server, wires, peer):
    errors = wires.subscribe(f"errors/{B}/")
    server.take_down(1)
    eventually(lambda: peer.do("info")["shards"][1] is None)
    waiting = wires.connect(zmq.REQ)
    waiting.send("push", B, id="mine", **samples(0, 10))
    peer.do("push", A, **samples(0, 10))
    listed = peer.do("list")
    assert ([row["stream"] for row in listed["streams"]], listed["away"]) == ([A], [1])
    server.start(1)
    reply = waiting.receive()
    assert (reply["id"], reply["count"], errors.receive()["e"]) == ("mine", 10, reply["e"])


def test_the_wait_is_bounded_in_time_and_in_bytes(server, peer, monkeypatch):
    server.take_down(1)
    eventually(lambda: peer.do("info")["shards"][1] is None)
    with monkeypatch.context() as patch:
        patch.setattr(hop, "PATIENCE", 0.1)
        assert peer.ask("push", B, id=5, **samples(0, 10)).items() >= {"id": 5, "code": "unavailable"}.items()
    monkeypatch.setattr(hop, "MOST_OWED", 1000)
    for _ in range(2):
        peer.send("push", B, **samples(0, 100))
    peer.do("get", A)
    server.start(1)
    assert [peer.receive().get("code") for _ in range(2)] == [None, "unavailable"]
    assert_learned(peer, B, 100)


def test_only_harmless_requests_follow_a_lost_shard_and_its_answers_are_dropped(server, peer):
    other = name_on(1, "o")
    peer.do("open", other, spec=SPEC)
    server.freeze(1)
    peer.send("push", B, id=0, at=0, **samples(0, 10))
    peer.send("get", other, id=1)
    peer.send("push", other, id=2, **samples(0, 10))
    peer.do("get", A)
    server.start(1)
    replies = [peer.receive() for _ in range(3)]
    assert {reply["id"]: reply.get("code") for reply in replies} == {0: None, 1: None, 2: "interrupted"}
    assert [reply["id"] for reply in replies if reply["id"]] == [1, 2]
    server.thaw.set()
    assert_learned(peer, B, 10)
    assert peer.do("get", other)["count"] == 0


def test_a_silent_shard_is_called_away_and_its_requests_are_answered(server, wires, peer, monkeypatch):
    monkeypatch.setattr(hop, "AWAY", 0.3)
    monkeypatch.setattr(hop, "PATIENCE", 0.4)
    server.freeze(1)
    assert peer.ask("push", B, **samples(0, 10))["code"] == "interrupted"
    monkeypatch.undo()
    assert peer.do("list")["away"] == [1]
    assert wires.subscribe("overview/").until(lambda message: message["last"])[-1]["away"] == [1]
    server.thaw.set()
    assert_learned(peer, B, 10)


def test_nothing_is_sent_to_a_stranger_at_a_shards_address(server, peer, monkeypatch):
    monkeypatch.setattr(hop, "AWAY", 0.2)
    monkeypatch.setattr(hop, "PATIENCE", 0.2)
    with running() as stranger:
        server.front.place(1, Address(stranger.endpoint, stranger.publish, stranger.feed))
        eventually(lambda: peer.do("info")["shards"][1] == stranger.endpoint)
        assert peer.ask("open", B, spec=SPEC)["code"] == "unavailable"


@pytest.mark.parametrize("numbered", [False, True])
def test_the_feed_is_taken_exactly_once_across_a_takeover(server, wires, peer, monkeypatch, numbered):
    monkeypatch.setattr(feeding, "_ROUND", 1e9)
    feed = wires.feed()

    def send(start, stop):
        for at in range(start, stop, 5):
            for name in (A, B):
                feed.send("push", name, **samples(at, at + 5), **({"at": at} if numbered else {}))

    send(0, 50)
    assert_learned(peer, B, 50)  # taken, which the front has not been told
    server.freeze(1)
    send(50, 100)  # sent to a shard that will never take them
    assert_learned(peer, A, 100)
    server.front.place(1, None)
    send(100, 150)  # held
    assert_learned(peer, A, 150)
    server.start(1)
    assert_learned(peer, B, 150)


@pytest.mark.parametrize("wild", [5e9, 1.8e12, np.nan])
def test_a_refused_time_on_the_feed_doubles_nothing_across_a_takeover(server, wires, peer, monkeypatch, wild):
    monkeypatch.setattr(feeding, "_ROUND", 1e9)
    feed = wires.feed()

    def send(start, stop):
        for n in range(start, stop):
            if n % 4 == 3:
                feed.send("push", B, x=9.0, d=9.0, t=wild)
            feed.send("push", B, **samples(n, n + 1), t=1.8e9 + n)

    send(0, 10)
    assert_learned(peer, B, 10)
    server.freeze(1)
    send(10, 20)
    server.start(1)
    assert_learned(peer, B, 20)


@pytest.mark.parametrize("upset", ["a refusal", "another writer"])
def test_the_front_need_not_guess_what_a_lost_shard_took(server, wires, peer, monkeypatch, upset):
    monkeypatch.setattr(feeding, "_ROUND", 1e9)
    feed = wires.feed()
    for n in range(3):
        feed.send("push", B, **samples(n, n + 1), t=1.8e9 + n)
    assert_learned(peer, B, 3)
    if upset == "a refusal":
        feed.send("push", B, x=[9.0] * 4, d=[9.0] * 4, t=[5e9] * 4)
        feed.send("push", B, **samples(3, 6))
    else:
        peer.do("push", B, **samples(3, 6))
    for n in range(6, 10):
        feed.send("push", B, **samples(n, n + 1))
    assert_learned(peer, B, 10)
    server.freeze(1)
    for n in range(10, 20):
        feed.send("push", B, **samples(n, n + 1))
    feed.send("push", A, **samples(0, 1))
    assert_learned(peer, A, 1)
    server.start(1)
    assert_learned(peer, B, 20)


def test_a_connection_that_ends_just_before_a_send_is_only_a_loss(server, peer, tmp_path_factory):
    """ZeroMQ then refuses the send, and the front may not have read its monitor yet."""
    asked, to_shard = [], server.front._hops[1]
    server.start(1, f"ipc://{tmp_path_factory.mktemp('s')}/s")
    eventually(lambda: peer.do("info")["shards"][1].startswith("ipc"))
    peer.do("get", B)

    def lose_it_unnoticed():
        server.end(server.shards[1])
        eventually(lambda: not to_shard._socket.poll(0, zmq.POLLOUT))
        asked.append(to_shard.ask(wire.Get(stream=B)))

    server.front._tasks.call_soon(lose_it_unnoticed)
    eventually(lambda: asked, 10)
    server.start(1)
    assert wire.decode(asked[0].result(30))["count"] == 0


def test_a_full_front_slows_the_feed_and_loses_nothing(server, wires, peer, monkeypatch):
    monkeypatch.setattr(front, "MOST_KEPT", 1 << 20)
    monkeypatch.setattr(feeding, "MOST_KEPT", 1 << 20)
    server.take_down(1)
    feed, sent = wires.connect(zmq.PUSH, "feed", sndhwm=4, sndtimeo=300), 0
    with pytest.raises(zmq.Again):  # noqa: PT012
        for sent in range(400):  # noqa: B007
            feed.send("push", B, **samples(0, 10_000))
    server.start(1)
    eventually(lambda: peer.do("get", B)["count"] == sent * 10_000)


def test_a_stopping_front_hands_over_the_feed_first(server, wires, peer):
    feed = wires.feed()
    feed.send("push", B, **samples(0, 1))
    assert_learned(peer, B, 1)
    for at in range(1, 500):
        feed.send("push", B, **samples(at, at + 1))
    server.end(server.front)
    with plain_client.wired(server.shards[1].endpoint) as direct:
        assert direct.peer.do("get", B)["synced"] == 500


def test_one_subscription_sees_all_and_each_newcomer_is_greeted(server, wires, peer):
    subscribers = []
    for _ in range(2):
        subscribers.append(subscriber := wires.subscribe("weights/"))
        assert {subscriber.receive()["stream"] for _ in range(2)} == {A, B}
    for subscriber in subscribers:
        subscriber.socket.close()
    with plain_client.wired(server.shards[1].endpoint) as direct:
        direct.wait_for("weights/", False)
    first_pass = wires.subscribe("overview/").until(lambda message: message["last"])
    assert {row["stream"] for message in first_pass for row in message["streams"]} == {A, B}
    assert (first_pass[-1]["total"], first_pass[-1]["damaged"]) == (2, {})


def test_the_metrics_health_and_webhook_cover_all_shards(tmp_path, inbox):
    webhook = read_receiver({"url": inbox.url, "events": ["opened"]})
    with (
        sharded(tmp_path / "state", webhook=webhook, metrics="127.0.0.1:0") as service,
        plain_client.wired(service.endpoint) as wires,
    ):
        for name, count in {A: 10, B: 20}.items():
            wires.peer.do("push", name, spec=SPEC, **samples(0, count))
        assert {event["stream"] for event in inbox.events(2)} == {A, B}
        wires.peer.ask("nonsense")

        def read(path):
            with urlopen(service.front.metrics + path) as response:
                return response.read().decode()

        counted = {'livetaps_samples_total{shard="0"} 10.0', 'livetaps_samples_total{shard="1"} 20.0'}
        refused = 'livetaps_refusals_total{code="bad_request",shard="0"} 1.0'
        assert {*counted, refused} <= set(read("/metrics").splitlines())
        assert read("/health") == "ok\n"
        service.take_down(1)
        assert {*counted, 'livetaps_healthy{shard="1"} 0.0'} <= set(read("/metrics").splitlines())
        with pytest.raises(HTTPError) as failure:
            read("/health")
        with failure.value as response:
            assert response.read() == b"shard 1: it is not answering\n"


def test_the_webhook_hears_of_damage_that_a_shard_found_before_the_front_knew_it(tmp_path, inbox):
    state = tmp_path / "state"
    with (
        sharded(state, webhook=read_receiver(inbox.url)) as service,
        plain_client.wired(service.endpoint) as wires,
    ):
        wires.peer.do("push", B, spec=SPEC, **samples(0, 1000))
        service.take_down(1)
        for path in files_of(state, B):
            data = bytearray(path.read_bytes())
            data[len(data) // 3] ^= 1
            path.write_bytes(data)
        with running(shard=(1, 2), state=state) as shard, plain_client.wired(shard.endpoint) as direct:
            assert direct.peer.ask("get", B)["code"] == "storage"
            service.front.place(1, Address(shard.endpoint, shard.publish, shard.feed))
            assert [(event["stream"], event["event"]) for event in inbox.events(1)] == [(B, "damaged")]


def test_keys_apply_at_the_front_and_at_the_shards(keys):
    folders = {role: keys / role for role in ("allow", "allow_read")}
    with sharded(keys / "state", secret_key=keys / "service.key_secret", **folders) as service:
        context = zmq.Context()
        locked = Locked(service, context, keys)
        try:
            test_security.test_each_socket_admits_only_the_right_keys(locked)
            test_security.test_a_read_only_key_reads_and_changes_nothing(locked)
            viewer = locked.connect("viewer")
            viewer.socket.send_multipart([b"\xc1feed", msgpack.packb({"op": "push", "stream": "room"})])
            assert viewer.receive()["code"] == "bad_request"
            locked.server = service.shards[0]
            assert not locked.connect("stranger").admitted
        finally:
            context.destroy(linger=0)
