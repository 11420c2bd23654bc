"""The servers that the service is timed beside. `python peers.py NAME` prints its endpoint and serves."""

import sys

import msgpack
import numba
import numpy as np
import zmq


def echo(socket: zmq.Socket) -> None:
    while True:
        socket.send_multipart(socket.recv_multipart())


@numba.njit(fastmath=True)
def nlms(line, d, w, y, e):
    taps, power = w.size, 0.0
    for j in range(taps - 1):
        power += line[j] * line[j]
    for i in range(d.size):
        u = line[i : i + taps]
        power += u[-1] * u[-1]
        total = 0.0
        for j in range(taps):
            total += w[j] * u[j]
        y[i], e[i] = total, d[i] - total
        gain = 0.5 * e[i] / (1e-6 + power)
        for j in range(taps):
            w[j] += gain * u[j]
        power -= u[0] * u[0]


def minimal(socket: zmq.Socket, taps: str) -> None:
    """The least that does the job: one filter, no checks, and nothing saved."""
    w, history = np.zeros(int(taps)), np.zeros(int(taps) - 1)
    while True:
        peer, frame = socket.recv_multipart()
        request = msgpack.unpackb(frame)
        line, d = np.concatenate([history, np.frombuffer(request["x"])]), np.frombuffer(request["d"])
        y, e = np.empty(d.size), np.empty(d.size)
        nlms(line, d, w, y, e)
        history = line[d.size :]
        socket.send_multipart([peer, msgpack.packb({"ok": True, "y": y.tobytes(), "e": e.tobytes()})])


if __name__ == "__main__":
    router = zmq.Context().socket(zmq.ROUTER)
    router.bind("tcp://127.0.0.1:*")
    print(router.last_endpoint.decode(), flush=True)
    {"echo": echo, "minimal": minimal}[sys.argv[1]](router, *sys.argv[2:])
