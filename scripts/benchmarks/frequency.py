"""Long filters in the frequency domain."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from benchmarks import Row, Run, baseline, speex
from benchmarks.linear import noise
from livetaps import Filter

SAMPLES = 1 << 16


@contextmanager
def beside_speex(taps: int, rate: int, frame: int, push: int) -> Iterator[tuple[Run, Run]]:
    x, hiss = noise(SAMPLES)
    far, mic = (3000 * x).astype(np.int16), (1000 * np.roll(x, 200) + 30 * hiss).astype(np.int16)
    process = Filter("echo", taps=taps, rate=rate, dtype="float32").process
    pushes = list(zip(*(signal.astype(np.float32).reshape(-1, push) for signal in (far, mic)), strict=True))
    yield lambda: [process(*pair) for pair in pushes], partial(speex.cancel, far, mic, taps, rate, frame)


@contextmanager
def beside_c(taps: int, samples: int) -> Iterator[tuple[Run, Run]]:
    x, d = noise(samples)
    ours = partial(Filter("fdaf", taps=taps).process, x, d)
    yield ours, baseline.loop("nlms", x, d, taps, np.zeros(taps), 0.5, 1e-6)


def rows() -> Iterator[Row]:
    for taps in (1024, 4096, 65536):
        yield Row(f"fdaf {taps} taps", "baseline.c nlms", None, 1 << 13, partial(beside_c, taps, 1 << 13))
    sizes = [
        (4096, 16_000, 256),
        (4096, 16_000, 128),
        (2048, 16_000, 256),
        (1024, 8000, 128),
        (12_000, 48_000, 1024),
    ]
    for taps, rate, frame in sizes if speex.LIBRARY else ():
        for push in (SAMPLES, frame):
            name = f"echo {taps} taps, {rate // 1000} kHz, pushes of {push}"
            yield Row(name, f"speexdsp {frame}", 2.0, SAMPLES, partial(beside_speex, taps, rate, frame, push))
