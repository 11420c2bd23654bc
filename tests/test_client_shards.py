"""Clients of a service with shards: they go straight to a stream's shard, and carry on when it is lost."""

import asyncio
import select
import shutil
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import numpy as np
import pytest
from numpy.testing import assert_allclose

from conftest import running
from livetaps import Filter, Refused, certificates, store
from livetaps.sharding import hop
from livetaps.sharding.placement import SLOTS, Address, slot_for
from livetaps_client import AsyncClient, Client, Monitor, NoAnswer, link, overview, routes, session
from sharded import name_on, sharded
from test_client import SPECS, signals
from waiting import eventually

SPEC = SPECS["plain"]
JOINED = SPEC | {"rate": 10.0, "settings": {"join": {"wait": 100.0}}}
ROOM, HALL = name_on(0), name_on(1)


def remember(service):
    state = service.options["state"]
    shutil.copytree(state, state.with_name("copy"))


def forget(service):
    """The shards come back elsewhere, without what they took since `remember`."""
    state = service.options["state"]
    for index in range(service.size):
        service.take_down(index)
    shutil.rmtree(state)
    state.with_name("copy").rename(state)
    for index in range(service.size):
        service.start(index)


class Cable:
    """A shard's connections pass through it. They can be made to stay up, but carry nothing one way."""

    def __init__(self, service, index):
        shard = service.shards[index]
        self.target = "127.0.0.1", int(shard.endpoint.rpartition(":")[2])
        self.listener, self.peers = socket.create_server(("127.0.0.1", 0)), {}
        self.requests_pass = self.replies_pass = self.plugged = True
        self.delay = 0.0
        self.thread = threading.Thread(target=self.carry)
        self.thread.start()
        self.endpoint = f"tcp://127.0.0.1:{self.listener.getsockname()[1]}"
        service.front.place(index, Address(self.endpoint, shard.publish, shard.feed))

    def carry(self):
        with ExitStack() as stack:
            stack.enter_context(self.listener)
            while self.plugged:
                for end in select.select([self.listener, *self.peers], [], [], 0.01)[0]:
                    with suppress(OSError):
                        if end is self.listener:
                            near = stack.enter_context(end.accept()[0])
                            far = stack.enter_context(socket.create_connection(self.target))
                            self.peers |= {near: (far, "requests_pass"), far: (near, "replies_pass")}
                            continue
                        other, gate = self.peers.pop(end)
                        if data := end.recv(1 << 16):
                            self.peers[end] = other, gate
                            time.sleep(self.delay)
                            if getattr(self, gate):
                                other.sendall(data)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.plugged = False
        self.thread.join()


class Blocked:
    """An `AsyncClient`, or one of its streams, with its loop in another thread."""

    def __init__(self, twin, loop):
        self.twin, self.loop = twin, loop

    def __getattr__(self, name):
        value = getattr(self.twin, name)
        if name.startswith("_"):
            return value
        return (lambda *a, **k: self.finish(value(*a, **k))) if callable(value) else self.finish(value)

    def finish(self, coroutine):
        result = asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()
        return Blocked(result, self.loop) if hasattr(result, "process") else result


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(routes, "PATIENCE", 0.5)
    monkeypatch.setattr(routes, "_LONGEST_PAUSE", 0.25)
    monkeypatch.setattr(session, "IDLE", 0.05)
    monkeypatch.setattr(store, "_GATHER", 60.0)  # or a push may be synced by its reply, and so not be kept


@pytest.fixture
def service(tmp_path):
    with sharded(tmp_path / "state") as service:
        yield service


@pytest.fixture(params=["blocking", "asyncio"])
def connect(request):
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    clients = []

    def connect(endpoint, timeout=60, **keys):
        blocking = request.param == "blocking"
        client = (Client if blocking else AsyncClient)(endpoint, timeout, **keys)
        clients.append(client if blocking else Blocked(client, loop))
        return clients[-1]

    yield connect
    try:
        for client in clients:
            client.close()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@pytest.fixture(params=["direct", "relayed"])
def opened(request, service, monkeypatch):
    """Opens a stream, whose shard can be reached or not."""
    with socket.socket() as nothing:
        nothing.bind(("127.0.0.1", 0))
        if request.param == "relayed":
            monkeypatch.setattr(routes, "reachable", lambda *_: f"tcp://127.0.0.1:{nothing.getsockname()[1]}")

        def opened(client, name, **spec):
            stream = client.open(name, **spec)
            return go_direct(client, stream) if request.param == "direct" else stream

        yield opened


def go_direct(client, stream):
    slot = slot_for(stream._writer.name)
    eventually(lambda: stream.get() and client._link.routes.by_slot[slot].direct)
    assert slot in client._session.direct
    return stream


def on_disk(service, name):
    with Client(service.endpoint, 60) as other:
        stream = other.stream(name)
        stream.flush()
        return stream.get()


def test_streams_go_straight_to_their_shards(service, connect):
    client, (x, d) = connect(service.endpoint), signals(40_000)
    streams = [go_direct(client, client.open(name, **SPEC)) for name in (ROOM, HALL)]
    copy = streams[0].clone(HALL + "-copy")
    assert [row["stream"] for row in client.list()] == sorted([ROOM, HALL, HALL + "-copy"])
    go_direct(client, copy)
    service.end(service.front)
    for stream in (*streams, copy):
        stream.send(x[:100], d[:100])
        assert_allclose(stream.process(x[100:], d[100:])[1], Filter(**SPEC).process(x, d)[1][100:], atol=1e-9)
    client.close()


def test_a_shard_on_all_addresses_is_reached_at_the_fronts_host():
    assert routes.reachable("tcp://0.0.0.0:9", "tcp://filters:7460") == "tcp://filters:9"
    assert routes.reachable("tcp://10.0.0.2:9", "tcp://filters:7460") == "tcp://10.0.0.2:9"


def test_a_shard_is_dialled_with_the_same_keys(tmp_path):
    (allow := tmp_path / "allow").mkdir()
    for name in ("service", "sensor"):
        certificates.create(tmp_path, name)
    shutil.copy(tmp_path / "sensor.key", allow)
    keys = {"secret_key": tmp_path / "sensor.key_secret", "server_key": tmp_path / "service.key"}
    with (
        sharded(tmp_path / "state", secret_key=tmp_path / "service.key_secret", allow=allow) as service,
        Client(service.endpoint, 60, **keys) as client,
    ):
        assert go_direct(client, client.open(ROOM, **SPEC)).process(1.0, 2.0) == (0, 2)


def test_a_stranger_at_a_shards_address_is_left_alone(service, tmp_path, monkeypatch):
    with sharded(tmp_path / "other") as other, Client(service.endpoint, 60) as client:
        monkeypatch.setattr(routes, "reachable", lambda *_: other.shards[0].endpoint)
        room = client.open(ROOM, **SPEC)
        for _ in range(100):
            room.process(1.0, 1.0)
        assert (room.count, client._session.direct) == (100, set())


@pytest.mark.parametrize(
    "verb",
    ["process", "set", "close"]
    + [pytest.param(verb, marks=pytest.mark.slow) for verb in ("send", "clone", "get", "list", "flush")],
)
def test_what_an_owner_answered_but_lost_reaches_its_successor(service, opened, verb):
    (x, d), twin = signals(300), Filter(**SPEC)
    twin.process(x[:200], d[:200])
    with Client(service.endpoint, 60) as client:
        room = opened(client, ROOM, **SPEC)
        room.process(x[:100], d[:100])
        room.flush()
        remember(service)
        room.process(x[100:200], d[100:200])
        forget(service)
        assert on_disk(service, ROOM)["count"] == 100
        if verb == "set":
            room.set(mu=0.1)
            twin.set(mu=0.1)
        elif verb == "clone":
            assert room.clone(HALL).count == 200
        elif verb == "get":
            assert room.count == 200
        elif verb == "list":
            assert client.list()[0]["count"] == 200
        elif verb == "flush":
            room.flush()
            assert on_disk(service, ROOM)["count"] == 200
        if verb != "close":
            e = twin.process(x[200:], d[200:])[1]
            if verb == "send":
                room.send(x[200:], d[200:])
            else:
                assert_allclose(room.process(x[200:], d[200:])[1], e, atol=1e-9)
    assert_allclose(on_disk(service, ROOM)["weights"], twin.weights, atol=1e-9)


@pytest.mark.parametrize("opened", ["relayed"], indirect=True)
@pytest.mark.parametrize("verb", ["set", "process", "get"])
def test_so_it_does_before_the_client_has_heard_of_the_shards(service, opened, verb, monkeypatch):
    monkeypatch.setattr(routes.Routes, "learn", lambda *_: None)
    test_what_an_owner_answered_but_lost_reaches_its_successor(service, opened, verb)


@pytest.mark.parametrize(
    ("opened", "told"), [("direct", True), ("relayed", True), ("relayed", False)], indirect=["opened"]
)
def test_a_lost_send_goes_again_without_a_further_call(service, opened, told, connect, monkeypatch):
    monkeypatch.setattr(session, "IDLE", 1e9)
    with monkeypatch.context() as patch:
        if not told:  # the news of the shards is always still due
            patch.setattr(routes.Routes, "learn", lambda _, front, info: front.ping())
        client = connect(service.endpoint)
        room = opened(client, ROOM, **SPEC)
        remember(service)
        room.send(*signals(100))
        eventually(lambda: client._session.keepers)
        forget(service)
    monkeypatch.setattr(session, "IDLE", 0.05)
    eventually(lambda: not client._session.keepers)
    assert on_disk(service, ROOM)["count"] == 100
    client.close()


def test_offers_reach_every_successor(service, opened):
    (x, d), t = signals(40), 1e9 + np.arange(40) / 10
    with Client(service.endpoint, 60) as client:
        room, hall = (opened(client, name, **JOINED) for name in (ROOM, HALL))
        relayed = not client._session.direct
        if not relayed:
            remember(service)
        assert len(room.offer(t, x=x, also=HALL).e) == 0
        if relayed:  # it is on disk already
            remember(service)
        forget(service)
        for stream in (room, hall):
            stream.offer(t, d=d)
            stream.flush(drain=True)
            assert_allclose(stream.history().e, Filter(**SPEC).process(x, d)[1], atol=1e-6)
        plain = client.open("plain", **SPEC)
        with pytest.raises(Refused, match=r"plain: .*join"):
            room.offer(t + 4, x=x, also="plain")
        assert plain.count == 0


@pytest.mark.parametrize("paused", [True, False])
def test_a_running_owner_is_left_for_its_successor(service, connect, paused):
    (x, d), client = signals(60_000), connect(service.endpoint)
    e = Filter(**SPEC).process(x, d)[1]
    with Cable(service, 0) as cable, ThreadPoolExecutor(1) as thread:
        room = go_direct(client, client.open(ROOM, **SPEC))
        room.process(x[:100], d[:100])
        cable.requests_pass = cable.replies_pass = not paused
        room.send(x[100:200], d[100:200])
        rest = thread.submit(room.process, x[200:], d[200:])
        service.start(0)
        assert_allclose(rest.result()[1], e[200:], atol=1e-9)
        room.flush()
    assert go_direct(client, room).count == 60_000
    client.close()


def test_a_set_whose_reply_was_lost_is_made_once(service, monkeypatch):
    (x, d), twin = signals(100), Filter(**SPEC)
    with Cable(service, 0) as cable, Client(service.endpoint, 60) as client, ThreadPoolExecutor(1) as thread:
        room, submit = go_direct(client, client.open(ROOM, **SPEC)), client._session.submit

        def deafened(request):
            cable.replies_pass &= request["op"] != "set"
            return submit(request)

        monkeypatch.setattr(routes, "PATIENCE", 30)
        monkeypatch.setattr(client._session, "submit", deafened)
        with Client(service.shards[0].endpoint, 60) as other:
            feeder = other.stream(ROOM)
            feeder.process(x, d)
            resetting = thread.submit(room.reset)
            eventually(lambda: not feeder.weights.any())
            feeder.process(x, d)
            feeder.flush()
        service.start(0)
        monkeypatch.setattr(routes, "PATIENCE", 0.5)
        resetting.result()
        twin.process(x, d)
        assert_allclose(room.weights, twin.weights, atol=1e-9)


def test_a_handshake_on_a_slow_line_is_given_time(service, monkeypatch):
    monkeypatch.setattr(link, "_MOST_PATIENCE", 0.02)
    with Cable(service, 0) as cable, Client(cable.endpoint, 5) as client:
        cable.delay = 0.03
        client._link.dial()
        assert client.list() == []


def test_a_shard_that_was_silent_from_the_start_times_out(service, monkeypatch):
    monkeypatch.setattr(hop, "AWAY", 0.1)
    service.freeze(0)
    with Client(service.endpoint, 2.5) as client, pytest.raises(NoAnswer, match="a shard is down"):
        client.open(ROOM, **SPEC)


@pytest.mark.slow
def test_the_service_comes_back_in_other_forms(tmp_path_factory, connect):
    root, (x, d) = tmp_path_factory.mktemp("s"), signals(400)
    state, bind = root / "state", f"ipc://{root}/s"
    client, e = connect(bind), Filter(**SPEC).process(x, d)[1]
    streams = []
    for at, shards in zip(range(0, 400, 100), (2, 3, 0, 2), strict=True):
        with sharded(state, shards, bind) if shards else running(bind, state=state):
            streams = streams or [client.open(name, **SPEC) for name in (ROOM, HALL)]
            for stream in streams:
                part = slice(at, at + 100)
                assert_allclose(stream.process(x[part], d[part])[1], e[part], atol=1e-9)
                if shards:
                    go_direct(client, stream)
            assert len(client._session.shards) == shards
            if at == 300:
                client.close()


@pytest.mark.slow
def test_a_shard_that_stays_down_times_out(service, connect):
    with Client(service.endpoint, 60) as patient:
        for name in (ROOM, HALL):
            patient.open(name, **SPEC)
    client = connect(service.endpoint)
    room, hall = (go_direct(client, client.stream(name)) for name in (ROOM, HALL))
    service.take_down(0)
    client._link.set_timeout(0.4)
    with pytest.raises(NoAnswer, match="a shard is down"):
        room.process(1.0, 1.0)
    client._link.set_timeout(60)
    hall.process(1.0, 1.0)
    service.start(0)
    room.process(1.0, 1.0)
    assert room.count == hall.count == 1
    client.close()


@pytest.mark.slow
def test_tasks_on_other_shards_outlast_that_timeout(service):
    async def main():
        async with AsyncClient(service.endpoint, 60) as client:
            room, hall = [await client.open(name, **SPEC) for name in (ROOM, HALL)]
            while len(client._session.direct) < SLOTS:
                await asyncio.gather(room.count, hall.count)
            service.take_down(0)
            client._link.set_timeout(1.0)
            waiting = asyncio.create_task(room.count)
            while not waiting.done():
                await hall.process(1.0, 1.0)
            client._link.set_timeout(60)
            with pytest.raises(NoAnswer, match="a shard is down"):
                await waiting

    asyncio.run(main())


@pytest.mark.slow
def test_monitors_cover_all_shards_and_one_that_is_down(service, monkeypatch, caplog):
    monkeypatch.setattr(overview, "ABSENT_SECONDS", 0.1)
    (x, d), seen = signals(200), {ROOM: [], HALL: []}
    with (
        Client(service.endpoint, 60) as client,
        Monitor(service.endpoint, kinds=["errors"], fill_gaps=True) as monitor,
        overview.Overview(service.endpoint) as board,
    ):
        streams = [client.open(name, **SPEC) for name in seen]
        for stream in streams:
            stream.process(x[:100], d[:100])
        eventually(lambda: board.connected and len(board.rows()) == 2)
        service.take_down(0)
        eventually(lambda: "shard is down" in (board.row(ROOM)["trouble"] or ""))
        assert [row["stream"] for row in client.list()] == [HALL]
        assert "shards that are down: 0" in caplog.text
        service.start(0)
        for stream in streams:
            stream.process(x[100:], d[100:])
        while any(len(e) < 200 for e in seen.values()):
            message = monitor.receive(20)
            seen[message.stream] += message.e.tolist()
        eventually(lambda: "away" not in board.row(ROOM))
    for e in seen.values():
        assert_allclose(e, Filter(**SPEC).process(x, d)[1], atol=1e-9)
