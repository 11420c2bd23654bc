import itertools
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import msgpack
import numpy as np
import pytest
import zmq
from numpy.testing import assert_allclose, assert_array_equal

from conftest import running
from livetaps import Diverged, Filter, Refused
from livetaps.errors import Conflict, Storage, UnknownStream
from livetaps_client import Client, Monitor, NoAnswer, pieces, writer
from waiting import eventually

SPECS = {
    "plain": {"algorithm": "nlms", "taps": 4},
    "columns": {"algorithm": "nlms", "taps": 3, "inputs": 2, "outputs": 3, "bias": True},
    "predict": {"algorithm": "nlms", "taps": 4, "predict": 1, "bias": True},
}


def signals(count, spec=SPECS["plain"], seed=0):
    rng = np.random.default_rng(seed)
    x, d = (rng.standard_normal((count, spec.get(key, 1))) for key in ("inputs", "outputs"))
    x, d = (values[:, 0] if values.shape[1] == 1 else values for values in (x, d))
    return None if "predict" in spec else x, d


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif ours is not None:
        assert (ours.shape, ours.dtype, ours.flags.writeable) == (
            theirs.shape,
            theirs.dtype,
            theirs.flags.writeable,
        )
        assert_allclose(ours, theirs, atol=1e-9)


@pytest.fixture
def room(client):
    return client.open("room", **SPECS["plain"])


@pytest.fixture
def nowhere(tmp_path_factory):
    return f"ipc://{tmp_path_factory.mktemp('s')}/s"


class Scripted:
    """A service that takes pushes, never syncs unless flushed, and fails when a test tells it to."""

    def __init__(self, endpoint):
        self.endpoint, self.spec = endpoint, Filter(**SPECS["plain"]).spec
        self.x, self.synced, self.requests, self.full, self.mute = {}, {}, [], False, False
        self.start()

    def start(self):
        self.stopping = False
        self.thread = threading.Thread(target=self.serve)
        self.thread.start()

    def stop(self):
        self.stopping = True
        self.thread.join()

    def cut_the_power(self):
        self.stop()
        self.x = {name: x[: self.synced.get(name, 0)] for name, x in self.x.items()}
        self.start()

    def serve(self):
        with zmq.Context() as context, context.socket(zmq.ROUTER) as socket:
            socket.linger = 0
            socket.bind(self.endpoint)
            while not self.stopping:
                if socket.poll(5):
                    sender, frame = socket.recv_multipart()
                    found = msgpack.unpackb(frame)
                    for request in found if isinstance(found, list) else [found]:
                        self.requests.append(request)
                        if not self.mute:
                            reply = {"ok": True, "id": request.get("id", 0)} | self.answer(request)
                            socket.send_multipart([sender, msgpack.packb(reply)])

    def answer(self, request):
        name = request.get("stream")
        x, reply = self.x.setdefault(name, []), {"spec": self.spec, "epoch": "e"}
        if request["op"] == "flush":
            self.synced[name] = len(x)
        elif request["op"] == "push":
            if request["at"] > len(x):
                return {"ok": False, "code": "gap", "error": "a gap", "count": len(x)}
            if self.full:
                return {"ok": False, "code": "storage", "error": "the disk is full"}
            x += np.frombuffer(request["x"]).tolist()[len(x) - request["at"] :]
            reply = {"y": request["x"], "e": request["x"]}
        return reply | {"count": len(x), "synced": self.synced.get(name, 0)}


@pytest.fixture
def scripted(nowhere):
    service = Scripted(nowhere)
    yield service
    service.stop()


@pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS)
def test_a_stream_has_filters_verbs_with_the_same_results(client, spec, tmp_path):
    ours, theirs = client.open("room", **spec), Filter(**spec)
    x, d = signals(70_000, spec)
    d[150] = np.nan

    def both(verb):
        assert_same(verb(ours), verb(theirs))

    for part in (slice(100), 100, slice(0), slice(101, 102), slice(102, 200, 2), slice(200, None)):
        both(lambda f, part=part: f.process(None if x is None else x[part], d[part]))
    both(lambda f: f.process(None if x is None else x[:5].tolist(), d[:5].astype(np.int16)))
    both(lambda f: f.forecast(3) if x is None else f.process(x[:9]))
    for change in (
        lambda f: f.set(mu=np.float32(0.25)),
        lambda f: f.set(frozen=True),
        lambda f: (
            f.set(weights=f.weights / 2, offset=f.offset, frozen=False) if f.offset is not None else None
        ),
        lambda f: f.set(mu={"schedule": "inverse", "start": 0.5, "end": 0.02, "scale": 10}),
        lambda f: f.reset(),
    ):
        both(change)
        both(lambda f: f.process(None if x is None else x[:50], d[:50]))
        both(lambda f: (f.weights, f.offset))
    assert (ours.count, ours.spec) == (theirs.count, theirs.spec)
    assert ours.stats == {key: pytest.approx(value) for key, value in theirs.stats.items()}

    ours.save(tmp_path / "room.taps")
    assert_same(Filter.load(tmp_path / "room.taps").weights, theirs.weights)
    ours = client.load("copy", tmp_path / "room.taps")
    both(lambda f: f.process(None if x is None else x[:50], d[:50]))


@pytest.mark.parametrize(
    "verb",
    [
        lambda f: f.process([1, 2], [1]),
        lambda f: f.process(np.ones((2, 2)), np.ones(2)),
        lambda f: f.process([1j], [1]),
        lambda f: f.process("text", 1),
        lambda f: f.process(),
        lambda f: f.set(mu=-1),
        lambda f: f.set(weights=np.ones(5)),
        lambda f: f.set(weights=np.ones((2, 2))),
        lambda f: f.set(weights=[np.nan] * 4),
        lambda f: f.forecast(),
    ],
)
def test_bad_arguments_are_refused_in_filters_words(room, verb):
    with pytest.raises(Refused) as theirs:
        verb(Filter(**SPECS["plain"]))
    with pytest.raises(Refused) as ours:
        verb(room)
    assert str(ours.value) == str(theirs.value)
    room.process(1.0, 1.0)
    assert room.count == 1


def test_other_mistakes_name_their_cause(client, room):
    for mistake, words in (
        (lambda: room.set(taps=3), "taps cannot be set.*mu, frozen"),
        (lambda: room.set(mu=object()), "type object"),
        (lambda: room.send([1, 2], [1]), "same number"),
        (lambda: client.open("a/b", "nlms", taps=1), "without /"),
        (lambda: client.open("room", "nlms", taps=5), "taps is 4, not 5"),
        (lambda: client.stream("hall"), "no stream 'hall'.*'room'"),
        (lambda: Client("localhost"), "not an endpoint"),
        (lambda: Client(7460), "not an endpoint"),
        (lambda: Client(client.endpoint, timeout=0), "timeout"),
        (lambda: Monitor(client.endpoint, kinds=["wieghts"]), "did you mean weights"),
        (lambda: Monitor(client.endpoint, streams=[]), "cannot be empty"),
    ):
        with pytest.raises(Refused, match=words):
            mistake()
    client.close()
    for verb in (room.flush, lambda: room.send(1.0, 1.0), lambda: room.process(1.0, 1.0), client.list):
        with pytest.raises(Refused, match="closed"):
            verb()


@pytest.mark.parametrize("quiet", [10, 40_000])
def test_a_stopped_filter_gives_the_results_up_to_there(client, quiet):
    spec = {"algorithm": "lms", "taps": 4, "mu": 0.05, "on_divergence": "stop"}
    x, d = signals(quiet + (2000 if quiet < 100 else 90_000))
    x[quiet:] *= 100
    stream, errors = client.open("room", **spec), []
    for f in (stream, Filter(**spec)):
        with pytest.raises(Diverged) as caught:
            f.process(x, d)
        errors.append(caught.value)
    assert errors[0].count == errors[1].count == stream.count
    assert_allclose(errors[0].e, errors[1].e, rtol=1e-6, atol=1e-9)
    stream.set(mu=1e-6)
    stream.process(x[:10], d[:10])
    assert stream.count == errors[0].count + 10


def test_sends_and_processes_mix_in_order_and_arrays_may_be_reused(room):
    (x, d), twin, at = signals(120_000), Filter(**SPECS["plain"]), 0
    for size, how in zip(
        [1, 1, 7, 1, 40_000, 3, 1, 9, 1, 20_000, 1, 5],
        itertools.cycle(["send", "send", "alone", "send", "process"]),
    ):
        pair = [x[at], d[at]] if size == 1 else [x[at : at + size].copy(), d[at : at + size].copy()]
        pair, at = pair[:1] if how == "alone" else pair, at + size
        wanted = twin.process(*pair)
        if how == "process":
            assert_same(room.process(*pair), wanted)
        else:
            room.send(*pair)
        for array in pair if size > 1 else ():
            array[:] = 1e9
    room.flush()
    state = room.get()
    assert state["count"] == state["synced"] == at
    assert_same(state["weights"], twin.weights)


def test_small_sends_are_batched(scripted):
    with Client(scripted.endpoint) as client:
        room = client.open("room", **SPECS["plain"])
        for value in range(20_000):
            room.send(float(value), 0.0)
    pushes = [request for request in scripted.requests if request["op"] == "push"]
    assert scripted.x["room"] == list(range(20_000))
    assert len(pushes) < 1000
    assert not any(push["results"] for push in pushes)


def test_a_send_is_delivered_without_a_further_call(room, endpoint):
    with Client(endpoint) as other:
        for count, sample in enumerate([1.0, [1.0], 1.0], 1):
            room.send(sample, sample)
            eventually(lambda count=count: other.stream("room").count == count)


@pytest.mark.parametrize("ending", ["pass", "raise KeyboardInterrupt"])
def test_a_program_that_just_ends_delivers_what_it_sent(room, endpoint, ending):
    program = f"""
import sys, livetaps_client
room = livetaps_client.Client().stream("room")
for _ in range(10_001): room.send(1.0, 2.0)
print("numba" in sys.modules)
{ending}"""
    environment = os.environ | {"LIVETAPS_ENDPOINT": endpoint}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, timeout=60)
    assert (room.count, done.stdout) == (10_001, b"False\n")


@pytest.mark.parametrize("verb", ["flush", "close", "send"])
def test_a_refused_send_is_raised_by_a_later_verb(client, room, endpoint, verb):
    with Client(endpoint) as other:
        other.delete("room")
    room.send(1.0, 1.0)
    later = {
        "flush": room.flush,
        "close": client.close,
        "send": lambda: eventually(lambda: room.send(1.0, 1.0)),
    }
    with pytest.raises(UnknownStream, match="room"):
        later[verb]()


def test_sends_that_a_full_disk_turned_away_go_again(scripted):
    with Client(scripted.endpoint) as client:
        room = client.open("room", **SPECS["plain"])
        scripted.full, taken = True, 0
        for start in range(0, 50_000, 5000):
            try:
                room.send(np.arange(start, start + 5000.0), np.zeros(5000))
                taken += 5000
            except Refused:
                break
        with pytest.raises(Refused, match="disk is full"):
            room.flush()
        scripted.full = False
        room.send(float(taken), 0.0)
    assert scripted.x["room"] == list(range(taken + 1))


def test_what_a_power_cut_lost_is_sent_again(scripted):
    with Client(scripted.endpoint) as client:
        room, x = client.open("room", **SPECS["plain"]), np.arange(60_000.0)
        room.process(x[:10], x[:10])
        room.flush()
        room.process(x[10:20], x[10:20])
        room.send(x[20:30], x[20:30])
        scripted.cut_the_power()
        assert_array_equal(room.process(x[30:50_000], x[30:50_000])[0], x[30:50_000])
        scripted.cut_the_power()
        room.process(x[50_000:], x[50_000:])
        scripted.cut_the_power()
        room.flush()
    assert scripted.x["room"] == x.tolist()


@pytest.mark.parametrize("verb", ["process", "send"])
def test_what_a_power_cut_lost_goes_again_once_there_is_room(scripted, verb):
    with Client(scripted.endpoint) as client:
        room, x = client.open("room", **SPECS["plain"]), np.arange(50.0)
        for at in (0, 10, 20):
            room.process(x[at : at + 10], x[at : at + 10])
        scripted.full = True
        scripted.cut_the_power()
        with pytest.raises(Storage, match="disk is full"):  # noqa: PT012
            getattr(room, verb)(x[30:40], x[30:40])
            room.flush()
        with pytest.raises(Storage, match="disk is full"):
            room.flush()
        scripted.full, rest = False, x[30 if verb == "process" else 40 :]
        assert_array_equal(room.process(rest, rest)[0], rest)
    assert scripted.x["room"] == x.tolist()


def test_a_client_flushes_all_its_streams_at_once(scripted):
    with Client(scripted.endpoint) as client:
        room, hall = (client.open(name, **SPECS["plain"]) for name in ("room", "hall"))
        room.process([1.0, 2.0], [1.0, 2.0])
        hall.send(1.0, 1.0)
        client.flush()
        assert scripted.synced == {"room": 2, "hall": 1}
        scripted.full = True
        hall.send(1.0, 1.0)
        with pytest.raises(Storage):
            client.flush()
        scripted.full = False


def test_a_set_by_the_streams_feeder_is_one_request(scripted):
    with Client(scripted.endpoint) as client:
        room = client.open("room", **SPECS["plain"])
        room.send(1.0, 1.0)
        room.set(mu=0.1)
    assert [each["op"] for each in scripted.requests if each["op"] != "info"] == ["open", "push", "set"]


def test_what_is_kept_has_a_limit_across_streams(scripted, monkeypatch):
    monkeypatch.setattr(writer, "MOST_KEPT", 100_000)
    with Client(scripted.endpoint) as client:
        for name in range(50):
            client.open(str(name), **SPECS["plain"]).process(*signals(1000))
            unsynced = sum(len(x) - scripted.synced.get(name, 0) for name, x in scripted.x.items())
            assert 16 * unsynced <= 100_000 + 16_000


def test_a_sender_that_outruns_the_service_is_held_back(scripted):
    client = Client(scripted.endpoint, timeout=0.2)
    room, block = client.open("room", **SPECS["plain"]), np.zeros(20_000_000)
    scripted.mute = True
    tracemalloc.start()
    try:
        for sends in (lambda: room.send(block, block), lambda: [room.send(x, x) for x in block]):
            with pytest.raises(NoAnswer):
                sends()
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()
        with pytest.raises(NoAnswer):
            client.close()


def test_threads_share_a_client(client):
    shared = client.open("shared", **SPECS["plain"])

    def work(seed):
        stream, (x, d) = client.open(f"t{seed}", **SPECS["plain"]), signals(2000, seed=seed)
        e = [stream.process(x[at : at + 50], d[at : at + 50])[1] for at in range(0, 2000, 50)]
        assert_allclose(np.concatenate(e), Filter(**SPECS["plain"]).process(x, d)[1], atol=1e-9)
        for value in np.tile(x, 5):
            shared.send(value, 2 * value)
        shared.process(x, 2 * x)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
    assert shared.count == 4 * 12_000
    assert_allclose(shared.weights, [2, 0, 0, 0], atol=1e-9)


@pytest.mark.slow
def test_thousands_of_streams_share_a_client(client):
    streams = [client.open(f"s{n}", **SPECS["plain"]) for n in range(2000)]
    for _ in range(3):
        for stream in streams:
            stream.send(1.0, 1.0)
    assert [summary["count"] for summary in client.list()] == [3] * 2000


@pytest.mark.parametrize("verb", ["process", "send"])
@pytest.mark.parametrize("count", [5, pieces.PUSH_BYTES // 8])
def test_a_second_writer_is_told_and_changes_nothing(room, endpoint, verb, count):
    with Client(endpoint) as other:
        second = other.stream("room")
        room.process(*signals(count))
        weights = room.weights
        with pytest.raises(Conflict) as caught:  # noqa: PT012
            getattr(second, verb)(*signals(3 * count, seed=1))
            second.flush()
        assert caught.value.count == room.count == count
        assert_array_equal(room.weights, weights)
        second.process(1.0, 1.0)
        assert room.count == count + 1


def test_a_stream_that_was_created_anew_must_be_opened_again(client, room, endpoint):
    with Client(endpoint) as other:
        other.delete("room")
        other.open("room", **SPECS["plain"])
    with pytest.raises(Conflict, match="open it again"):
        room.process(1.0, 1.0)
    assert client.stream("room").process([1.0], [1.0])[1] == [1.0]


def test_handles_follow_a_replaced_filter(client, room):
    room.process(*signals(10))
    client.open("room", replace=True, **SPECS["columns"])
    assert room.process(*signals(10, SPECS["columns"]))[0].shape == (10, 3)
    assert room.count == 20


def test_a_timeout_names_the_endpoint_and_the_request_is_not_run_later(nowhere):
    with Client(nowhere, timeout=0.1) as client:
        with pytest.raises(NoAnswer, match=nowhere):
            client.open("late", **SPECS["plain"])
        with pytest.raises(TimeoutError, match=nowhere):
            Monitor(nowhere, timeout=0.1)
        service = Scripted(nowhere)
        try:
            eventually(lambda: _answers(client))
        finally:
            service.stop()
    assert {request["op"] for request in service.requests} == {"info"}


def _answers(client):
    try:
        return client.info()
    except NoAnswer:
        return False


def test_closing_after_a_timeout_does_not_wait_it_out_again(scripted):
    client = Client(scripted.endpoint, timeout=1.2)
    room = client.open("room", **SPECS["plain"])
    scripted.mute = True
    room.send(1.0, 1.0)
    with pytest.raises(NoAnswer):
        room.flush()
    scripted.requests.clear()
    with pytest.raises(NoAnswer):
        client.close()
    # A client pings four times in a timeout, and the last try is over before the first.
    assert sum(request["op"] == "info" for request in scripted.requests) <= 1


def test_a_client_may_be_made_before_its_server(nowhere):
    with Client(nowhere) as client, ThreadPoolExecutor(1) as thread:
        streams = thread.submit(client.list)
        time.sleep(0.1)
        with running(nowhere):
            assert streams.result() == []


@pytest.mark.parametrize("count", [10, 100_000])
def test_after_ctrl_c_the_same_call_can_be_made_again(scripted, count):
    with Client(scripted.endpoint) as client, ThreadPoolExecutor(1) as thread:
        room, x = client.open("room", **SPECS["plain"]), np.arange(float(count))
        scripted.mute = True

        def interrupt():
            eventually(lambda: scripted.requests[-1]["op"] == "push")
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

        thread.submit(interrupt)
        with pytest.raises(KeyboardInterrupt):
            room.process(x, x)
        scripted.cut_the_power()
        scripted.mute = False
        assert_array_equal(room.process(x, x)[0], x)
    assert scripted.x["room"] == x.tolist()


def test_a_monitor_gives_arrays_and_ends_when_closed(client, endpoint):
    spec = SPECS["columns"]
    with Monitor(endpoint, streams="room", kinds=["weights", "errors"]) as monitor:
        assert monitor.receive(0) is None
        client.open("room2", **spec).process(*signals(3, spec))
        room = client.open("room", **spec)
        e = room.process(*signals(10, spec))[1]
        seen = {}
        while "errors" not in seen or "weights" not in seen or seen["weights"].count < 10:
            message = next(monitor)
            assert message.stream == "room"
            seen[message.kind] = message
    assert_same(seen["errors"].e, e)
    assert_same((seen["weights"].weights, seen["weights"].offset), (room.weights, room.offset))
    with pytest.raises(AttributeError, match="it has stream, at, e"):
        _ = seen["errors"].weights
    assert list(monitor) == []
    assert monitor.receive(0) is None


def test_a_monitor_carries_on_through_a_restart(nowhere):
    with running(nowhere):
        monitor = Monitor(nowhere, kinds="stats")
    with monitor, running(nowhere), Client(nowhere) as client:
        client.open("room", **SPECS["plain"])
        assert monitor.receive(20).stream == "room"
