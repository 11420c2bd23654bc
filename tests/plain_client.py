"""A client of the wire that shares no code with livetaps, as one in another language would be."""

from contextlib import contextmanager

import msgpack
import numpy as np
import pytest
import zmq

from waiting import eventually

SPEC = {"algorithm": "nlms", "taps": 4}
X, D = np.random.default_rng(0).standard_normal((2, 100_000))


def samples(start, stop):
    return {"x": X[start:stop].tobytes(), "d": D[start:stop].tobytes()}


class Peer:
    def __init__(self, socket):
        self.socket = socket

    def send(self, op, stream="room", **fields):
        named = {} if op in ("info", "list") else {"stream": stream}
        self.socket.send(msgpack.packb({"op": op} | named | fields))

    def receive(self):
        return msgpack.unpackb(self.socket.recv_multipart()[-1])

    def receive_bundled(self, count):
        """So many replies, however they are grouped."""
        found = []
        while len(found) < count:
            found += frame if isinstance(frame := self.receive(), list) else [frame]
        assert len(found) == count
        return found

    def ask(self, op, stream="room", **fields):
        self.send(op, stream, **fields)
        return self.receive()

    def do(self, op, stream="room", **fields):
        reply = self.ask(op, stream, **fields)
        assert reply["ok"], reply
        return reply

    def until(self, wanted):
        """The messages up to the first that is wanted."""
        messages = [self.receive()]
        while not wanted(messages[-1]):
            messages.append(self.receive())
        return messages


class Wires:
    """Makes sockets to one service."""

    def __init__(self, context, endpoint):
        self.context, self.endpoint, self.sockets = context, endpoint, []
        self.peer = self.connect()
        self.info = self.peer.do("info")

    def connect(self, kind=zmq.DEALER, to=None, **options):
        self.sockets.append(socket := self.context.socket(kind))
        for name, value in {"linger": 0, "rcvtimeo": 60_000, **options}.items():
            setattr(socket, name, value)
        socket.connect(self.info[to] if to else self.endpoint)
        return Peer(socket)

    def feed(self):
        return self.connect(zmq.PUSH, "feed")

    def subscribe(self, topic, **options):
        subscriber = self.connect(zmq.SUB, "publish", **options)
        subscriber.socket.subscribe(topic)
        subscriber.socket.subscribe(mark := f"~{len(self.sockets)}")
        self.wait_for(mark, True)
        return subscriber

    def wait_for(self, topic, subscribed):
        eventually(lambda: self.peer.do("info", subscribed=topic)["subscribed"] == subscribed)


@contextmanager
def wired(endpoint):
    context = zmq.Context()
    try:
        yield Wires(context, endpoint)
    finally:
        context.destroy(linger=0)


@pytest.fixture
def wires(endpoint):
    with wired(endpoint) as wires:
        yield wires


@pytest.fixture
def peer(wires):
    """With the stream `room` open."""
    wires.peer.do("open", spec=SPEC)
    return wires.peer
