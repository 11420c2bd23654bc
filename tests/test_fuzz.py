"""Mutated requests leave the service up, never make it fail, and leave another stream exact."""

import logging
import math
import random
from collections import Counter

import msgpack
import numpy as np
import pytest

import plain_client
from livetaps import Filter, wire
from plain_client import SPEC, D, X, samples

wires = plain_client.wires

BATCH = 50
SCHEDULE = {"schedule": "inverse", "start": 0.5, "end": 0.02, "scale": 100}
SPECS = [
    SPEC,
    {"algorithm": "lms", "taps": 4, "mu": SCHEDULE, "bias": True, "leak": 0.1, "on_divergence": "stop"},
    {"algorithm": "nlms", "taps": 2, "inputs": 2, "outputs": 2, "delay": -1, "eps": 0.1, "rate": 8},
    {"algorithm": "nlms", "taps": 4, "predict": 1},
    {"algorithm": "mlp", "taps": 4, "hidden": [3], "activation": ["relu"], "batch": 2, "seed": 1},
]
NAMES = ["a", "b", "c", "ü"]
# Sizes are small or past the limits, since one just within them is honest work that takes long.
ODD = [
    *(None, True, False, 0, 1, -1, 2, 3, 17, 2**31, 2**62, 2**63, 2**64 - 1, -(2**63)),
    *(0.5, -0.0, 1e308, 5e-324, math.nan, math.inf, -math.inf),
    *("", "a", "/", "../a", "\0", "x\ny", "é" * 200, "int16", "complex64", "float16", "ignore", "1GB"),
    *(b"", b"\xff", bytes(8), b"\xff" * 32, msgpack.ExtType(5, b"x"), msgpack.Timestamp(1)),
    *([], [[]], [[], [1]], [1, "a"], [None], [[1, 2], [3, 4]], [2**64 - 1, -1], [0, 2**62], [{}], [True]),
    *({}, {"": {}}, {1: 2}, SCHEDULE, {"schedule": []}, {"record": False}, {"keep": 0}, *SPECS, *wire.OPS),
]
KEYS = sorted({key for kind in wire.OPS.values() for key in kind.__struct_fields__}.union(*SPECS, SCHEDULE))


def sound_request(rng, saved):
    at, spec = rng.choice([0, 4, 8, 40]), rng.choice(SPECS)
    pushes = [
        samples(0, 4),
        samples(4, 8) | {"at": at, "writer": 1, "follows": True},
        samples(0, 4) | {"spec": spec, "dtype": "int16", "results": False},
        {"x": 1.0, "d": 2.0},
        {"d": [1, 2, 3]},
        {"x": [[1, 2], [3, 4]], "d": [[1, 2], [3, 4]]},
    ]
    op, fields = rng.choice(
        [
            *(("push", push) for push in pushes),
            ("open", {"spec": spec, "replace": True, "settings": {"record": True, "keep": "1MB"}}),
            ("open", {"saved": saved, "replace": True}),
            ("set", {"mu": SCHEDULE, "frozen": False, "at": at}),
            ("set", {"weights": X[:4].tobytes(), "shape": [4], "reset": True}),
            ("set", {"weights": [1, 2, 3, 4], "offset": 1.0}),
            ("forecast", {"steps": 3}),
            ("history", {"at": at, "samples": 4}),
            ("clone", {"to": rng.choice(NAMES), "at": at}),
            ("info", {"subscribed": "errors/"}),
            *((op, {}) for op in ("get", "flush", "save", "list", "repair", "delete")),
        ]
    )
    return {"op": op, "id": 1} | ({} if op in ("info", "list") else {"stream": rng.choice(NAMES)}) | fields


def mutated_value(rng, value):
    if isinstance(value, dict) and value and rng.random() < 0.95:
        key = rng.choice(list(value) if rng.random() < 0.8 else KEYS)
        rest = {other: each for other, each in value.items() if other != key}
        return rest if rng.random() < 0.25 else rest | {key: mutated_value(rng, value.get(key))}
    if isinstance(value, list) and value and rng.random() < 0.6:
        place = rng.randrange(len(value))
        return [*value[:place], mutated_value(rng, value[place]), *value[place + 1 :]]
    if isinstance(value, bytes) and value and rng.random() < 0.6:
        return mutated_bytes(rng, value)
    return rng.choice(ODD)


def mutated_bytes(rng, data):
    place = rng.randrange(len(data))
    head, byte, tail = data[:place], data[place], data[place + 1 :]
    flipped = bytes([byte ^ 1 << rng.randrange(8)])
    return head + rng.choice([b"", tail, flipped + tail, rng.randbytes(2) + tail, b"\x91" * 3000 + tail])


def mutated_frames(rng, saved):
    request, way = sound_request(rng, saved), rng.random()
    if way < 0.02:
        return [msgpack.packb(request), *[rng.randbytes(2)] * rng.randint(1, 3)]
    if way < 0.025:
        spec = rng.choice(SPECS) | {rng.choice(["taps", "inputs", "bank", "delay"]): 1 << rng.randint(25, 63)}
        return [msgpack.packb({"op": "open", "stream": rng.choice(NAMES), "spec": spec})]
    if way < 0.05:
        return [wire.bundle([mutated_frames(rng, saved)[0] for _ in range(3)])]
    if way < 0.3:
        return [mutated_bytes(rng, msgpack.packb(request))]
    for _ in range(rng.choice([1, 1, 1, 2])):
        request = mutated_value(rng, request)
    return [msgpack.packb(request)]


@pytest.mark.parametrize("count", [3000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_mutated_requests_harm_nobody(wires, caplog, count):
    rng, codes = random.Random(count), Counter()
    bystander, fuzzer, feed, twin = wires.peer, wires.connect(), wires.feed(), Filter(**SPEC)
    saved = twin.to_bytes()
    wires.subscribe("")
    bystander.do("open", "bystander", spec=SPEC)

    for batch in range(count // BATCH):
        if batch % 20 == 0:  # so that names made by mutation do not pile up
            for name in {each["stream"] for each in fuzzer.do("list")["streams"]} - {"bystander"}:
                fuzzer.ask("delete", name)
        fuzzer.ask("open", rng.choice(NAMES), spec=rng.choice(SPECS), replace=True)
        owed = 0
        for _ in range(BATCH):
            fuzzer.socket.send_multipart(frames := mutated_frames(rng, saved))
            request = wire.read_request(frames[0], len(frames[0]))
            owed += len(request.parts) if isinstance(request, wire.Bundle) and len(frames) == 1 else 1
        for _ in range(BATCH // 10):
            feed.socket.send_multipart(mutated_frames(rng, saved))
        start, stop = 16 * batch, 16 * batch + 16
        e = np.frombuffer(bystander.do("push", "bystander", at=start, **samples(start, stop))["e"])
        np.testing.assert_array_equal(e, twin.process(X[start:stop], D[start:stop])[1])
        while owed:
            for frame in wire.unbundled(fuzzer.socket.recv_multipart()[-1]):
                reply = msgpack.Unpacker(raw=True, strict_map_key=False)  # an id comes back as odd as it went
                reply.feed(frame)
                reply.read_map_header()
                assert reply.unpack() == b"ok"
                codes["ok" if reply.unpack() else (reply.unpack(), reply.unpack().decode())[1]] += 1
                owed -= 1

    assert not [
        record.exc_info or record.message for record in caplog.records if record.levelno >= logging.ERROR
    ]
    assert "internal" not in codes
    assert {"bad_request", "too_large", "unknown_stream", "conflict", "gap"} < set(codes)
    assert codes["ok"] > count / 20, "too few requests get past the first checks"
    np.testing.assert_array_equal(np.frombuffer(bystander.do("get", "bystander")["weights"]), twin.weights)
