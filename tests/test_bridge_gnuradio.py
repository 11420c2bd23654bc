import json
import signal
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
import zmq
from hypothesis import given
from hypothesis import strategies as st

from bridging import PATIENCE, Bridged, free_port, tidy_stack
from commands import run
from conftest import running
from livetaps import Filter
from livetaps.errors import Refused
from livetaps_client import Client
from livetaps_client.bridges.gnuradio_frames import Format, Frame, Numbering

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")
NLMS = "--algorithm nlms --taps 4 --mu 0.5"
TAG = bytes(8) + b"\x02\x00\x03key" + b"\x04" + struct.pack(">d", 1.5) + b"\x01"


def pairs(count, dtype=np.float32):
    x = np.random.default_rng(0).standard_normal((count, 2)) @ [1, 1j]
    x = (x if dtype == np.complex64 else x.real).astype(dtype)
    return np.stack([x, np.convolve(x, [0.5, -0.3, 0.1])[:count]], 1).astype(dtype)


def expected(items):
    dtype = "complex128" if items.dtype.kind == "c" else "float64"
    return Filter("nlms", taps=4, mu=0.5, dtype=dtype).process(*items.T)


def header(index, tags=0):
    return struct.pack("<HBQQ", 0x5FF0, 1, index, tags)


@pytest.fixture
def stack():
    with tidy_stack() as stack:
        yield stack


def block(stack, kind, connect=None):
    """Stands for one of GNU Radio's."""
    socket = stack.enter_context(zmq.Context.instance().socket(kind))
    socket.linger, socket.rcvtimeo = 0, PATIENCE * 1000
    socket.connect(connect) if connect else socket.bind("tcp://127.0.0.1:*")
    return socket


def bridged(stack, endpoint, source, flags):
    words = f"gnuradio --to {endpoint} --from {source} --out tcp://127.0.0.1:* {NLMS} {flags}"
    bridge = stack.enter_context(Bridged(words))
    return bridge, bridge.says(r"Source at (\S+)")


def test_gaps_tags_and_a_restart(stack, endpoint, client):
    sink, items = block(stack, zmq.PUSH), pairs(400)
    bridge, out = bridged(stack, endpoint, sink.last_endpoint.decode(), "--socket push --type float --tags")
    source = block(stack, zmq.PULL, out)
    sink.send(header(1000, 1) + TAG + items[:100].tobytes())
    sink.send(header(1100) + items[100:200].tobytes())
    sink.send(header(1250) + items[250:300].tobytes())
    sink.send(header(0) + items[300:350].tobytes())
    sink.send(header(2**60) + items[350:].tobytes())

    errors = b""
    for start in (header(1000, 1) + TAG, *map(header, (1100, 1200, 1250, 0, 2**60))):
        message = source.recv()
        assert message.startswith(start)
        errors += message.removeprefix(start)
    items[200:250] = np.nan
    assert np.frombuffer(errors, np.float32) == pytest.approx(np.nan_to_num(expected(items)[1]), abs=1e-6)
    assert bridge.end(signal.SIGTERM) == 0
    bridge.says("gap: 50 items were dropped before item 1,250")
    bridge.says("too many to fill in")
    bridge.says("400 samples, 50 of them missing in 2 gap.*2 runs")
    assert client.stream("gnuradio").count == 400


@pytest.mark.slow
def test_keys_and_a_service_that_restarts(stack, tmp_path):
    sink, items = block(stack, zmq.XPUB), pairs(200, np.complex64)
    with running(state=tmp_path / "state") as server:
        flags = "--type complex --key iq --out-key ye --send y,e"
        bridge, out = bridged(stack, server.endpoint, sink.last_endpoint.decode(), flags)
        source = block(stack, zmq.SUB, out)
        source.subscribe(b"ye")
        sink.recv()
        sink.send_multipart([b"iq2", b"other"])
        sink.send_multipart([b"iq", items[:100].tobytes()])
        first = source.recv_multipart()[1]
    sink.send_multipart([b"iq", items[100:].tobytes()])
    bridge.says("waiting for the service")
    with running(server.endpoint, state=tmp_path / "state"), Client(server.endpoint) as client:
        results = np.frombuffer(first + source.recv_multipart()[1], np.complex64).reshape(-1, 2)
        assert pytest.approx(np.array(expected(items)), abs=1e-6) == results.T
        assert client.stream("gnuradio").count == 200
        assert bridge.end() == 0
    bridge.says("ignoring a message with the key 'iq2'")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "columns", "keys"),
    [
        ("--vlen 3", 3, {"inputs": 2}),
        ("--predict 1", 1, {"predict": 1}),
        ("--no-d", 1, {"inputs": 1}),
    ],
)
def test_items_of_other_lengths(stack, endpoint, client, flags, columns, keys):
    sink, items = block(stack, zmq.PUSH), pairs(60).reshape(-1, columns)
    _, out = bridged(stack, endpoint, sink.last_endpoint.decode(), f"--socket push --type float {flags}")
    sink.send(items.tobytes())
    assert len(block(stack, zmq.PULL, out).recv()) == 4 * len(items)
    history = client.stream("gnuradio").history()
    assert keys.items() <= history.spec.items()
    taken = np.column_stack([each for each in (history.x, history.d) if each is not None])
    assert np.array_equal(taken[:, :columns], items)


@pytest.mark.parametrize(
    ("format", "message", "advice"),
    [
        (Format("float", 2, False), header(0) + bytes(5), "add --tags"),
        (Format("float", 2, True), pairs(10).tobytes(), "leave --tags out"),
        (Format("complex", 2, False), pairs(3).tobytes(), "24 bytes of items.*has 16"),
        (Format("float", 2, True), header(0, 2) + TAG, "tags are not in GNU Radio's format"),
    ],
)
def test_a_wrong_setting_is_named(format, message, advice):
    with pytest.raises(Refused, match=advice):
        format.decode(message)


@pytest.mark.parametrize("true_bytes", [4, 16])
def test_the_indices_show_a_wrong_size_of_item(true_bytes):
    numbering = Numbering(Format("float", 2, True))
    with pytest.raises(Refused, match=f"items of {true_bytes} bytes"):
        [numbering.jump(Frame(pairs(10), n * 80 // true_bytes)) for n in range(10)]


@given(st.integers(0, 3), st.binary(max_size=60))
def test_any_bytes_are_refused_or_come_back_unchanged(tags, body):
    try:
        frame = Format("float", 1, True).decode(header(5, tags) + body)
    except Refused:
        return
    assert frame.encode() == header(5, tags) + body


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("--vlen 1", "--vlen must be 2"),
        ("--vlen 2 --inputs 3", "--vlen must be 4"),
        ("--dtype complex64", "does not suit --type float"),
        ("--socket push --key a", "only PUB and SUB"),
        ("--send y", "give --out too"),
        ("--mu 0.1", "--mu needs --algorithm"),
        ("--delay auto", "needs a recording"),
        ("--out nowhere", "cannot listen on"),
        ("--from nowhere", "is not an endpoint"),
        (NLMS, "for a PUSH Sink, give --socket push"),
    ],
)
def test_mistakes_get_one_message(stack, endpoint, flags, advice):
    sink = block(stack, zmq.PUSH)
    words = f"gnuradio --to {endpoint} --from {sink.last_endpoint.decode()} --type float {flags}"
    result = run(f"bridge {words}")
    assert result.exit_code == 1
    assert advice in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["pub", "push"])
def test_a_real_flowgraph_gets_its_errors_and_tags_back(stack, endpoint, client, tmp_path, kind):
    python = "/usr/bin/python3"
    if subprocess.run([python, "-c", "import gnuradio.zeromq"], capture_output=True).returncode:
        pytest.skip("GNU Radio is not installed")
    items, address = pairs(20_000, np.complex64), f"tcp://127.0.0.1:{free_port()}"
    np.save("pairs.npy", items.T)
    keys = "--key pairs --out-key errors" if kind == "pub" else ""
    bridge, out = bridged(stack, endpoint, address, f"--socket {kind} --type complex --tags {keys}")
    command = [python, Path(__file__).with_name("flowgraph.py"), tmp_path, kind, address, out]
    for runs, errors in enumerate(np.split(expected(np.tile(items, (2, 1)))[1], 2), 1):
        graph = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE))
        stack.callback(graph.kill)
        bridge.says("connected to the flowgraph", runs)
        graph.communicate(b"\n", PATIENCE)
        assert graph.returncode == 0
        assert np.load("errors.npy") == pytest.approx(errors, abs=1e-6)
        sent, received = json.loads(Path("tags.json").read_text())
        assert received == sent
    assert client.stream("gnuradio").weights == pytest.approx([0.5, -0.3, 0.1, 0], abs=1e-4)
    assert bridge.end() == 0
    bridge.says("40,000 samples, over 2 runs")
