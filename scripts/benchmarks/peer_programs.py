"""What runs in a process of its own beside ours: `python -m benchmarks.peer_programs NAME`.

None imports livetaps. Those that go on running print an endpoint when they are ready.
"""

import json
import sys
from typing import Any

import msgpack
import numpy as np
import zmq

from benchmarks.native import NativeFilter


def _bound(kind: int) -> zmq.Socket:
    socket = zmq.Context.instance().socket(kind)
    socket.bind("tcp://127.0.0.1:*")
    return socket


def _router() -> zmq.Socket:
    router = _bound(zmq.ROUTER)
    print(router.last_endpoint.decode(), flush=True)
    return router


def echo() -> None:
    router = _router()
    while True:
        router.send_multipart(router.recv_multipart())


def minimal() -> None:
    """The least that does the service's job: filters in C, no checks, and nothing saved."""
    router, publisher, streams = _router(), _bound(zmq.XPUB), {}
    unpack, pack, watched = msgpack.unpackb, msgpack.Packer().pack, False

    def manage(request: dict[str, Any]) -> dict[str, Any]:
        nonlocal watched
        if request["op"] == "open":
            settings = request["settings"]
            made, dtype = NativeFilter(request["program"], settings), np.dtype(settings["dtype"])
            like = (np.zeros(size, dtype) for size in request["sizes"])
            streams[request["stream"]] = made.for_blocks_like(settings["block"], *like), dtype
        elif request["op"] == "clear":
            streams.clear()
        while publisher.poll(0):
            watched = publisher.recv().startswith(b"\1")
        return {"ok": True, "publish": publisher.last_endpoint.decode(), "subscribed": watched}

    while True:
        sender, request = router.recv(), unpack(router.recv())
        if request["op"] == "push":
            process, dtype = streams[request["stream"]]
            y, e = process(np.frombuffer(request["x"], dtype), np.frombuffer(request["d"], dtype))
            reply = {"ok": True} if "results" in request else {"ok": True, "y": y.data, "e": e.data}
            if watched:
                publisher.send(f"errors/{request['stream']}/".encode(), zmq.SNDMORE)
                publisher.send(pack({"stream": request["stream"], "e": e.data}))
        else:
            reply = manage(request)
        router.send(sender, zmq.SNDMORE)
        router.send(pack(reply))


def listen(endpoint: str, topic: str, subscribers: str) -> None:
    poller = zmq.Poller()
    for _ in range(int(subscribers)):
        socket = zmq.Context.instance().socket(zmq.SUB)
        socket.subscribe(topic)
        socket.connect(endpoint)
        poller.register(socket, zmq.POLLIN)
    print(endpoint, flush=True)
    while True:
        for socket, _ in poller.poll():
            socket.recv_multipart()


def replayed(path: str, program: str, settings: dict[str, Any]) -> float:
    """What `livetaps replay` does at heart, to a .npy file whose columns are x and then d."""
    table, bank = np.load(path), settings["bank"] or 1
    x, d = np.split(table, [bank * settings["inputs"]], axis=1)
    x, d = (each.reshape(len(table), bank, -1) for each in (x, d if d.size else x))
    x, d = (np.ascontiguousarray(each if settings["across"] else each.swapaxes(0, 1)) for each in (x, d))
    e = NativeFilter(program, settings).process(len(table), x, d)[1]
    return np.vdot(e, e).real


def replay(path: str, program: str, settings: str) -> None:
    print(replayed(path, program, json.loads(settings)))


if __name__ == "__main__":
    {each.__name__: each for each in (echo, minimal, listen, replay)}[sys.argv[1]](*sys.argv[2:])
