"""The jobs that are timed. A job that two tables list is timed once."""

import math
from collections.abc import Callable, Iterator
from itertools import product
from random import Random
from typing import Any

from benchmarks.jobs import LONG, Job, job

REALS = ("float64", "float32")
DTYPES = (*REALS, "complex128", "complex64")
SHORT_BLOCKS = (1, 7, 160)
SCHEDULES = [
    {"mu": {"schedule": "inverse", "start": 0.5, "end": 0.02, "scale": 1000}},
    {"mu": {"schedule": "exponential", "start": 0.5, "end": 0.02, "scale": 1e6}},
    {"mu": {"schedule": "cosine", "start": 0.5, "scale": 1000, "repeat": True}},
]
COMMON_OPTIONS = [*SCHEDULES, {"bias": True}, {"leak": 1e-4}, {"missing": 0.01}, {"missing": 0.3}]
LMS_RELATIVES = [
    ("nlms", {"loss": "absolute"}),
    ("nlms", {"loss": "huber"}),
    ("nlms", {"sign_data": True}),
    ("nlms", {"proportionate": 0.5}),
    ("nlms", {"whiten": True}),
    ("nlms", {"tune": "gradient"}),
    ("nlms", {"tune": "gngd", "eps": 1}),
    ("lms", {"loss": "absolute", "sign_data": True}),
    ("lms", {"loss": "fourth"}),
    ("lms", {"loss": "logcosh"}),
    ("lms", {"loss": "correntropy"}),
    ("lms", {"batch": 64}),
    ("lms", {"optimizer": "adam"}),
]
NETWORK_OPTIONS = [
    {"normalize": False},
    {"leak": 1e-4},
    {"batch": 32},
    {"optimizer": "momentum"},
    {"optimizer": "adam"},
    {"optimizer": "adam", "batch": 32},
    {"mu": {"schedule": "inverse", "start": 0.01, "end": 0.001, "scale": 1000}},
    {"missing": 0.3},
]


def path(length: int) -> list[float]:
    return [(-0.3) ** (k % 16) / (1 + k // 16) ** 2 for k in range(length)]


def one_of_each(**feeding: Any) -> list[Job]:
    """Every algorithm, at a size that is usual for it."""
    return [
        job("lms", 100, **feeding),
        job("nlms", 512, **feeding),
        job("apa", 127, **feeding),
        job("rls", 23, **feeding),
        job("kalman", 16, **feeding),
        job("auto", 32, **feeding),
        job("fxlms", 256, secondary=path(128), **feeding),
        job("fdaf", 4096, **feeding),
        job("echo", 4096, rate=16_000, dtype="float32", **feeding),
        job("mlp", 16, hidden=[32], **feeding),
        job("bayes", 1, inputs=13, classes=5, **feeding),
        job("pca", 1, inputs=30, components=5, **feeding),
        *(
            job(name, 31, constellation="16qam", dtype="complex64", **feeding)
            for name in ("cma", "mma", "dd")
        ),
    ]


def lengths() -> Iterator[Job]:
    for taps in (
        3,
        5,
        8,
        13,
        16,
        24,
        32,
        33,
        47,
        64,
        100,
        128,
        129,
        200,
        257,
        512,
        1000,
        2048,
        8191,
        100_000,
    ):
        yield job("nlms", taps)
    for dtype, taps in product(DTYPES[1:], (3, 8, 17, 32, 65, 128, 129, 200, 512, 2048, 10_007)):
        yield job("nlms", taps, dtype=dtype)
    for dtype, taps in product(DTYPES, (3, 31, 300)):
        yield job("lms", taps, dtype=dtype)


def algorithms() -> Iterator[Job]:
    yield from one_of_each()
    yield from (job("apa", taps, order=order) for taps, order in product((32, 512), (2, 4, 16)))
    yield from (job("rls", taps) for taps in (3, 8, 16, 64, 100, 256))
    yield from (job("kalman", taps) for taps in (4, 64))
    yield from (job("auto", taps) for taps in (3, 8, 128, 1000))
    for dtype, (name, taps) in product(DTYPES[1:], (("apa", 127), ("rls", 23), ("rls", 64), ("auto", 32))):
        yield job(name, taps, dtype=dtype)
    yield from (job("fxlms", 32, secondary=path(16), dtype=dtype) for dtype in REALS)
    yield job("cma", 11, constellation="16qam", dtype="complex128")
    yield from (job("fdaf", taps, dtype=dtype) for dtype, taps in product(REALS, (1000, 4096, 100_000)))
    for taps, rate in ((1024, 8000), (2048, 16_000), (12_000, 48_000), (100_000, 48_000)):
        yield job("echo", taps, rate=rate, dtype="float32")
    yield job("echo", 4096, rate=16_000)
    yield from (job("bayes", 1, inputs=inputs, classes=classes) for inputs, classes in ((4, 3), (60, 2)))
    yield from (job("pca", 1, inputs=inputs, components=count) for inputs, count in ((8, 2), (200, 10)))


def networks() -> Iterator[Job]:
    for dtype, (taps, units) in product(REALS, ((5, 7), (10, 20), (16, 32), (24, 50), (64, 128), (100, 70))):
        yield job("mlp", taps, hidden=[units], dtype=dtype)
    yield from (job("mlp", 16, hidden=hidden) for hidden in ([32, 16], [9, 9, 9], [100, 100]))
    yield job("mlp", 16, hidden=[32], activation="relu")
    yield job("mlp", 5, hidden=[7], outputs=3)
    yield job("mlp", 1, inputs=20, hidden=[50], classes=4)
    yield job("mlp", 64, hidden=[128], batch=32)
    yield from (job("mlp", 16, hidden=[32], **keys) for keys in NETWORK_OPTIONS)


def options() -> Iterator[Job]:
    yield from (job("nlms", taps, **keys) for taps, keys in product((8, 32, 128, 2048), COMMON_OPTIONS))
    yield from (job(name, taps, **keys) for taps, (name, keys) in product((32, 512), LMS_RELATIVES))
    yield job("nlms", 129, dtype="complex64", bias=True, leak=1e-4, missing=0.01, **SCHEDULES[0])
    yield from (job("rls", 23, **keys) for keys in ({"bias": True}, {"missing": 0.01}, {"missing": 0.3}))
    yield job("auto", 32, missing=0.3)
    for keys in ({"delay": 100}, {"predict": 1}, {"on_divergence": "stop"}):
        yield job("nlms", 32, **keys)
    yield job("nlms", 32, tones=[50], harmonics=3, rate=1000)
    yield job("nlms", 16, feedback=16)
    yield job("nlms", 16, polynomial=5)
    yield job("nlms", 10, volterra=3)


def channels() -> Iterator[Job]:
    for taps, inputs in ((1, 5), (1, 64), (1, 1000), (4, 8), (32, 4), (256, 8)):
        yield job("nlms", taps, inputs=inputs)
    yield from (job("lms", 1, inputs=inputs, bias=True) for inputs in (10, 100))
    yield from (job("nlms", taps, outputs=outputs) for taps, outputs in ((8, 2), (32, 16), (512, 3)))
    yield from (job("nlms", taps, inputs=3, outputs=2) for taps in (1, 16, 200))
    yield job("rls", 8, inputs=3, outputs=2)
    yield job("auto", 1, inputs=12)
    yield job("apa", 32, inputs=4)


def banks() -> Iterator[Job]:
    for bank, taps in (
        (2, 32),
        (7, 200),
        (100, 8),
        (1000, 4),
        (1000, 16),
        (1000, 64),
        (1024, 8),
        (10_000, 8),
    ):
        yield job("nlms", taps, bank=bank)
    yield from (job("nlms", 8, bank=bank, block=block) for bank, block in product((10, 1000), SHORT_BLOCKS))
    for keys in ({"dtype": "float32"}, {"dtype": "complex64"}, {"loss": "huber"}, *COMMON_OPTIONS[2:]):
        yield job("nlms", 8, bank=1000, **keys)
    yield job("rls", 8, bank=100)
    yield job("mlp", 5, hidden=[7], bank=100)


def streaming() -> Iterator[Job]:
    yield from (job("nlms", taps, block=block) for taps, block in product((3, 32, 512, 8191), SHORT_BLOCKS))
    yield from (job("nlms", taps, numbers=True) for taps in (32, 512))
    yield from (job("nlms", taps, block=LONG) for taps in (2048, 20_000))
    for dtype, block in product(DTYPES[1:], (7, 160)):
        yield job("nlms", 129, dtype=dtype, block=block)
    for block in SHORT_BLOCKS:
        yield from one_of_each(block=block)[:-2]
        yield job("nlms", 16, inputs=3, outputs=2, block=block)
        yield job("nlms", 128, missing=0.3, block=block)
    yield job("lms", 1, inputs=10, bias=True, block=1)
    yield job("nlms", 128, block=160, **SCHEDULES[0])
    for streams, block in product((10, 1000, 10_000), (1, 160)):
        yield job("nlms", 32, streams=streams, block=block)


def drawn(random: Random, count: int, blocks: bool = True) -> Iterator[Job]:
    """Sizes and combinations that nobody has tuned for."""

    def size(least: int, most: int) -> int:
        return round(math.exp(random.uniform(math.log(least), math.log(most))))

    def some_options() -> dict[str, Any]:
        chosen = random.sample(COMMON_OPTIONS, random.randrange(3))
        return {key: value for keys in chosen for key, value in keys.items()}

    kinds: list[Callable[[], tuple[str, int, dict[str, Any]]]] = [
        lambda: ("nlms", size(3, 20_000), {"dtype": random.choice(DTYPES)}),
        lambda: ("nlms", size(3, 2000), {"dtype": random.choice(DTYPES)} | some_options()),
        lambda: ("mlp", size(3, 100), {"hidden": [size(3, 100) for _ in range(size(1, 2))]}),
        lambda: ("nlms", size(1, 300), {"inputs": size(2, 12), "outputs": size(2, 6)} | some_options()),
        lambda: ("rls", size(3, 200), {"dtype": random.choice(DTYPES)}),
        lambda: ("nlms", size(3, 100), {"bank": size(2, 2000), "dtype": random.choice(REALS)}),
        lambda: ("apa", size(32, 1000), {"order": size(2, 12)}),
        lambda: ("lms", size(3, 5000), {"dtype": random.choice(DTYPES)}),
    ]
    for index in range(count):
        algorithm, taps, keys = kinds[index % len(kinds)]()
        yield job(algorithm, taps, block=size(1, 5000) if blocks and random.random() < 0.4 else None, **keys)


def in_process() -> Iterator[Job]:
    for table in (lengths, algorithms, networks, options, channels, banks, streaming):
        yield from table()


def across_the_axes() -> Iterator[Job]:
    """A little of every table above, for the interfaces whose rows take longer."""
    yield from one_of_each()
    yield from (job("nlms", taps) for taps in (3, 32, 129, 100_000))
    yield from (job("nlms", 129, dtype=dtype) for dtype in DTYPES[1:])
    yield job("nlms", 129, **SCHEDULES[0])
    yield job("nlms", 129, bias=True, leak=1e-4)
    yield from (job("nlms", 129, missing=share) for share in (0.01, 0.3))
    yield job("nlms", 16, inputs=3, outputs=2)
    yield job("nlms", 8, bank=100)


# Each gives a job for a factor of 1 or 10, which multiplies its work.
SCALINGS: dict[str, Callable[[int], Job]] = {
    "nlms, samples": lambda factor: job("nlms", 32, block=LONG * factor),
    "nlms, samples, 30% missing": lambda factor: job("nlms", 32, block=LONG * factor, missing=0.3),
    "auto, samples": lambda factor: job("auto", 8, block=20_000 * factor),
    "mlp, samples": lambda factor: job("mlp", 16, hidden=[32], block=10_000 * factor),
    "nlms, taps from 30": lambda factor: job("nlms", 30 * factor),
    "nlms, taps from 1,000": lambda factor: job("nlms", 1000 * factor),
    "nlms, taps from 10,000": lambda factor: job("nlms", 10_000 * factor),
    "nlms, taps from 1,000, blocks of 7": lambda factor: job("nlms", 1000 * factor, block=7),
    "fdaf, taps from 10,000": lambda factor: job("fdaf", 10_000 * factor),
    "echo, taps from 10,000": lambda factor: job("echo", 10_000 * factor, dtype="float32"),
    "mlp, hidden units": lambda factor: job("mlp", 64, hidden=[100 * factor]),
    "nlms, inputs": lambda factor: job("nlms", 16, inputs=10 * factor),
    "nlms, outputs": lambda factor: job("nlms", 32, outputs=10 * factor),
    "nlms, bank from 100": lambda factor: job("nlms", 8, bank=100 * factor, block=160),
    "nlms, bank from 1,000": lambda factor: job("nlms", 8, bank=1000 * factor, block=160),
    "nlms, streams from 1,000": lambda factor: job("nlms", 32, streams=1000 * factor, block=7),
}
