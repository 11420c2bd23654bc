"""Shards, and `livetaps serve --workers` as real processes."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager
from itertools import count, islice
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
import zmq
from prometheus_client.parser import text_string_to_metric_families
from zmq.utils.monitor import recv_monitor_message

from conftest import running
from livetaps import Filter, certificates, wire
from livetaps.errors import Forbidden
from livetaps.server import share
from livetaps.sharding.placement import SLOTS, Address, shard_of, slots_of
from livetaps.sharding.shard import Shard
from livetaps.sharding.workers import beside
from livetaps.store import folder
from livetaps.store.disk import Disk
from livetaps_client import Client, Monitor
from livetaps_client.overview import Overview
from plain_client import SPEC, D, Peer, X, samples, wired
from waiting import eventually

ANYWHERE = Address(*["tcp://127.0.0.1:*"] * 3)
NAMES = [f"s{n}" for n in range(12)]
HANDSHAKES = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_DISCONNECTED
slow = pytest.mark.slow


def names_on(shard, shards=2, how_many=1):
    return list(islice((f"s{n}" for n in count() if shard_of(f"s{n}", shards) == shard), how_many))


(EVEN, EVEN_TOO), (ODD,) = names_on(0, how_many=2), names_on(1)


def same(ours, theirs):
    """To rounding, which depends on where the pushes were cut."""
    return ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=0, atol=1e-12)


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Served:
    """A `livetaps serve`, and the messages of its log."""

    def __init__(self, process):
        self.process, self.lines = process, []
        self.reader = threading.Thread(target=lambda: [self.lines.append(line) for line in process.stderr])
        self.reader.start()

    def said(self, pattern):
        messages = (json.loads(line)["message"] for line in list(self.lines))
        return [found[1] for message in messages if (found := re.search(pattern, message))]

    def pids(self, number=r"\d+"):
        return [int(pid) for pid in self.said(rf"Worker {number} is process (\d+)")]

    @property
    def endpoint(self):
        return eventually(lambda: self.said(r"Serving on (\S+)"))[0]

    def ended(self):
        status = self.process.wait(60)
        self.reader.join()
        return status

    def stop(self):
        self.process.terminate()
        assert self.ended() == 0


@pytest.fixture
def serve(tmp_path):
    @contextmanager
    def started(*flags, bind=ANYWHERE.requests):
        command = [sys.executable, "-m", "livetaps_client", "serve", "--log", "json", "--bind", bind]
        command += map(str, ["--state", tmp_path / "state", *flags])
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as process:
            served = Served(process)
            try:
                yield served
            finally:
                process.kill()
                served.ended()
                print(*served.lines, sep="")  # pytest shows it on a failure

    return started


@pytest.fixture
def shards(tmp_path):
    """Starts one of two shards in this process, and gives it with a peer of its own."""
    with ExitStack() as stack:
        stack.callback(os.close, folder.claim(tmp_path, Disk()))

        def start(index, streams=(), **options):
            shard = Shard(index, 2, ANYWHERE, {"state": tmp_path} | options, streams)
            stack.callback(shard.stop)
            wires = stack.enter_context(wired(shard.address.requests))
            stack.callback(wires.peer.socket.close)
            return shard, wires.peer

        yield start


@pytest.mark.parametrize("shards", [1, 2, 3, 7, SLOTS])
def test_every_slot_has_one_owner(shards):
    assert sorted(slot for index in range(shards) for slot in slots_of(index, shards)) == [*range(SLOTS)]


def test_a_shard_refuses_what_is_not_its_own_and_changes_nothing(shards):
    _, peer = shards(0)
    peer.do("open", EVEN, spec=SPEC | {"rate": 10}, settings={"join": {"wait": 1.0}})
    refused = [
        peer.ask("open", ODD, spec=SPEC),
        peer.ask("push", ODD, spec=SPEC, **samples(0, 4)),
        peer.ask("delete", ODD),
        peer.ask("clone", EVEN, to=ODD),
        peer.ask("push", EVEN, t=1.7e9, also=[ODD], **samples(0, 4)),
    ]
    assert [reply["code"] for reply in refused] == ["moved"] * 5
    assert peer.do("flush", EVEN, drain=True)["count"] == 0
    assert [row["stream"] for row in peer.do("list")["streams"]] == [EVEN]


def test_shards_share_out_the_limits_and_the_configured_streams(shards):
    streams = [wire.Open(stream=name, spec=SPEC, replace=True) for name in (EVEN, ODD)]
    for index, name in enumerate((EVEN, ODD)):
        shard, peer = shards(index, streams, keep=1 << 20)
        peer.do("get", name)
        info = peer.do("info")
        assert [row["stream"] for row in peer.do("list")["streams"]] == [name]
        assert (info["shard"], shard.server.store.keep) == ([index, 2], 1 << 19)
        assert info["limits"]["streams"] == share.MOST_STREAMS // 2
        assert info["limits"]["memory_bytes"] == share.MOST_MEMORY // 2


def test_a_clone_from_shard_to_shard_equals_one_within_a_shard(shards):
    (_, even), (_, odd) = shards(0), shards(1)
    even.do("open", EVEN, spec=SPEC | {"rate": 10}, settings={"silence": 9})
    even.do("push", EVEN, t=1.7e9, **samples(0, 100))
    even.do("clone", EVEN, to=EVEN_TOO, at=60)
    past = even.do("extract", EVEN, at=60)["past"]
    assert odd.do("implant", ODD, past=past) == odd.do("implant", ODD, past=past)
    assert odd.do("push", ODD, **samples(60, 90))["e"] == even.do("push", EVEN_TOO, **samples(60, 90))["e"]
    near, far = even.do("get", EVEN_TOO), odd.do("get", ODD)
    assert [key for key in near if near[key] != far[key] and key != "synced"] == ["epoch"]
    assert odd.ask("implant", ODD, past=even.do("extract", EVEN)["past"])["code"] == "conflict"
    assert odd.ask("implant", ODD, past=past[:-3])["code"] == "bad_request"


def test_a_shards_pulse_stops_with_its_loop(shards):
    (shard, _), thaw = shards(0), threading.Event()
    shard.server.call_soon(lambda: thaw.wait(30))
    turn = shard.next_turn()
    assert not wait([turn], 0.1).done
    thaw.set()
    assert wait([turn], 30).done


def test_a_shard_that_is_taken_over_stops_and_leaves_its_streams(shards):
    old, peer = shards(0)
    peer.do("push", EVEN, spec=SPEC, **samples(0, 50))
    peer.do("flush", EVEN)
    _, successor = shards(0)
    assert old.wait(30)
    assert old.fenced
    assert successor.do("get", EVEN)["count"] == 50


@pytest.mark.parametrize(
    ("front", "worker"),
    [
        (["tcp://127.0.0.1:7"] * 3, ["tcp://127.0.0.1:*"] * 3),
        (["tcp://[::1]:7"] * 3, ["tcp://[::1]:*"] * 3),
        (["tcp://0.0.0.0:7"] * 3, ["tcp://0.0.0.0:*", "tcp://127.0.0.1:*", "tcp://127.0.0.1:*"]),
        (["ipc:///a", "ipc:///b", "ipc://@c"], ["ipc:///a.1", "ipc:///b.1", "ipc://@c.1"]),
    ],
)
def test_a_worker_listens_no_more_widely_than_the_front(front, worker):
    assert beside(Address(*front), 1) == tuple(worker)


@slow
def test_a_worker_killed_under_load_changes_no_result(serve, tmp_path):
    block, blocks = 100, 120
    with serve("--workers", 2) as served, Client(served.endpoint, timeout=60) as client:
        streams = [client.open(name, "nlms", taps=4) for name in NAMES]
        errors, folders = {name: [] for name in NAMES}, set((tmp_path / "state" / "slots").iterdir())
        for n in range(blocks):
            if n in (30, 70):  # while pushes are on their way
                victim = served.pids(n // 70)[-1]
                threading.Timer(0.002, os.kill, (victim, signal.SIGKILL)).start()
            part = slice(n * block, (n + 1) * block)
            for shift, (name, stream) in enumerate(zip(NAMES, streams, strict=True)):
                if shift % 2:
                    stream.send(X[shift:][part], D[part])
                else:
                    errors[name].append(stream.process(X[shift:][part], D[part])[1])
        for shift, (name, stream) in enumerate(zip(NAMES, streams, strict=True)):
            stream.flush()
            twin = Filter(**SPEC)
            e = twin.process(X[shift:][: block * blocks], D[: block * blocks])[1]
            assert same(stream.history().e, e)
            assert same(stream.weights, twin.weights)
            assert shift % 2 or same(np.concatenate(errors[name]), e)
        assert served.said(r"Worker (\d) is down: it got signal 9") == ["0", "1"]
        assert len(served.pids()) == 4
        assert set((tmp_path / "state" / "slots").iterdir()) == folders  # nothing was copied


@slow
def test_a_worker_that_hangs_is_started_again(serve):
    with serve("--workers", 2) as served, Client(served.endpoint, timeout=60) as client:
        stream = client.open(ODD, "nlms", taps=4)
        stream.process(X[:50], D[:50])
        os.kill(hung := served.pids(1)[0], signal.SIGSTOP)
        assert same(stream.process(X[50:99], D[50:99])[1], Filter(**SPEC).process(X[:99], D[:99])[1][50:])
        assert not alive(hung)
        assert served.said(r"Worker (\d) is down: it hung") == ["1"]


@slow
def test_every_stream_is_kept_as_the_number_of_workers_changes(serve, tmp_path):
    def carry_on(endpoint, part):
        with Client(endpoint, timeout=60) as client:
            assert [row["count"] for row in client.list()] == [100 * part] * len(NAMES) * (part > 0)
            for name in NAMES:
                stream = client.open(name, "nlms", taps=4)
                stream.process(X[100 * part :][:100], D[100 * part :][:100])
                assert same(stream.history().e, e[: 100 * part + 100])

    e = Filter(**SPEC).process(X[:400], D[:400])[1]
    with running(state=tmp_path / "state") as single:
        carry_on(single.endpoint, 0)
    for part, workers in ((1, 2), (2, 3)):
        with serve("--workers", workers) as served:
            carry_on(served.endpoint, part)
            assert served.said(r"Streams there: (\d+)") == [str(len(NAMES))]
            served.stop()
    with running(state=tmp_path / "state") as single:
        carry_on(single.endpoint, 3)


@slow
def test_list_the_overview_the_metrics_and_one_subscription_cover_all_shards(serve, tmp_path):
    config = tmp_path / "livetaps.toml"
    tables = "".join(f'[streams.{name}]\nalgorithm = "nlms"\ntaps = 4\n' for name in NAMES)
    config.write_text(f'workers = 2\nmetrics = "127.0.0.1:0"\n{tables}')
    with (
        serve("--config", config) as served,
        Client(served.endpoint, timeout=60) as client,
        Monitor(served.endpoint, kinds="errors") as monitor,
        Overview(served.endpoint) as overview,
    ):
        for name in NAMES:
            client.stream(name).process(X[:10], D[:10])
        assert {monitor.receive(30).stream for _ in NAMES} == set(NAMES)
        assert [row["stream"] for row in client.list()] == sorted(NAMES)
        eventually(
            lambda: {row["stream"]: row["count"] for row in overview.rows()} == dict.fromkeys(NAMES, 10)
        )
        with build_opener(ProxyHandler({})).open(served.said(r"(http\S+/metrics)")[0]) as page:
            families = {
                each.name: each.samples for each in text_string_to_metric_families(page.read().decode())
            }
        assert {sample.labels["stream"] for sample in families["livetaps_stream_samples"]} == set(NAMES)
        assert {sample.labels["shard"]: sample.value for sample in families["livetaps_samples"]} == {
            str(shard): 10 * sum(shard_of(name, 2) == shard for name in NAMES) for shard in range(2)
        }
        assert client.info()["limits"]["streams"] == share.MOST_STREAMS
        client.delete(ODD)
        assert same(client.stream(EVEN).clone(ODD).weights, client.stream(EVEN).weights)


@slow
def test_keys_apply_on_every_hop(serve, tmp_path):
    for name in ("service", "writer", "reader", "stranger"):
        certificates.create(tmp_path, name)
    for name in ("writer", "reader"):
        (tmp_path / name).mkdir()
        shutil.copy(tmp_path / f"{name}.key", tmp_path / name)

    def keys(name):
        return {"secret_key": tmp_path / f"{name}.key_secret", "server_key": tmp_path / "service.key"}

    def dial(endpoint, name):
        socket = stack.enter_context(context.socket(zmq.DEALER))
        socket.linger, socket.rcvtimeo = 0, 30_000
        if name:
            socket.curve_publickey, socket.curve_secretkey = certificates.read_pair(keys(name)["secret_key"])
            socket.curve_serverkey = certificates.read_public(tmp_path / "service.key")
        handshakes = stack.enter_context(socket.get_monitor_socket(HANDSHAKES))
        handshakes.rcvtimeo = 30_000
        socket.connect(endpoint)
        admitted = recv_monitor_message(handshakes)["event"] == zmq.EVENT_HANDSHAKE_SUCCEEDED
        socket.disable_monitor()
        return Peer(socket) if admitted else None

    flags = ["--secret-key", tmp_path / "service.key_secret"]
    flags += ["--allow", tmp_path / "writer", "--allow-read", tmp_path / "reader"]
    with serve("--workers", 2, *flags) as served, zmq.Context() as context, ExitStack() as stack:
        with Client(served.endpoint, timeout=60, **keys("writer")) as client:
            for name in (EVEN, ODD):
                client.open(name, "nlms", taps=4).process(1.0, 2.0)
            even, odd = client.info()["shards"]
        with Client(served.endpoint, **keys("reader")) as client, pytest.raises(Forbidden):
            client.stream(ODD).process(1.0, 2.0)
        writers = []
        for endpoint, name in ((served.endpoint, ODD), (even, EVEN), (odd, ODD)):
            assert dial(endpoint, None) is dial(endpoint, "stranger") is None
            reader, writer = dial(endpoint, "reader"), dial(endpoint, "writer")
            assert reader.do("get", name)["count"] == 1
            assert reader.ask("delete", name)["code"] == "forbidden"
            writer.do("flush", name)
            writers.append(writer)
        (tmp_path / "writer" / "writer.key").unlink()
        eventually(lambda: all(writer.ask("info").get("code") == "forbidden" for writer in writers))


@slow
def test_ctrl_c_delivers_the_feed_and_ends_every_worker(serve, tmp_path):
    with serve("--workers", 2) as served, wired(served.endpoint) as wires:
        for name in (EVEN, ODD):
            wires.peer.do("open", name, spec=SPEC)
        feed = wires.feed()
        for n in range(4000):
            feed.send("push", (EVEN, ODD)[n % 2], **samples(n, n + 1))
        eventually(lambda: wires.peer.do("get", EVEN)["count"])
        os.killpg(served.process.pid, signal.SIGINT)
        assert served.ended() == 0
        assert not any(map(alive, served.pids()))
        assert {json.loads(line)["level"] for line in served.lines} == {"info"}
    with running(state=tmp_path / "state") as single, Client(single.endpoint) as client:
        assert [row["count"] for row in client.list()] == [2000, 2000]


@slow
def test_restarts_back_off_and_no_worker_outlives_a_killed_parent(serve, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "s"
    with serve("--workers", 2, bind=f"ipc://{path}") as served, wired(served.endpoint) as wires:
        assert wires.info["shards"] == [f"ipc://{path}.0", f"ipc://{path}.1"]
        wires.peer.do("open", ODD, spec=SPEC)
        in_the_way = Path(f"{path}.1")
        in_the_way.unlink()
        in_the_way.write_text("mine")
        os.kill(served.pids(1)[0], signal.SIGTERM)
        eventually(lambda: served.said("Worker 1 is down: .*(a file is there)"))
        in_the_way.unlink()
        assert served.said(r"again in (\S+) s")[:2] == ["0.1", "0.2"]
        wires.peer.do("get", ODD)
        served.process.kill()
        eventually(lambda: not any(map(alive, served.pids())))


@slow
def test_a_worker_that_cannot_start_is_named_and_the_rest_end(serve, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "s"
    Path(f"{path}.1").write_text("mine")
    with serve("--workers", 2, bind=f"ipc://{path}") as served:
        assert served.ended() == 1
        assert (
            served.lines.pop()
            == f"Error: worker 1 cannot start: cannot listen on {path}.1: a file is there\n"
        )
        assert not any(map(alive, served.pids()))
