"""The whole of `livetaps replay`, start-up aside, beside what reading the file alone takes."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import soundfile

from benchmarks import Row, Run
from livetaps import Filter
from livetaps_client.cli.replay import replay

SAMPLES = 3_000_000
GOAL = 1 / 1.5


def plant() -> np.ndarray:
    x, noise = np.random.default_rng(0).standard_normal((2, SAMPLES)) / 8
    return np.column_stack([x, np.convolve(x, [0.5, -0.3, 0.2])[:SAMPLES] + noise / 100])


def replayed(path: Path, algorithm: str) -> None:
    with redirect_stdout(io.StringIO()):
        replay.main([str(path), "--algorithm", algorithm, "--taps", "32"], standalone_mode=False)


@contextmanager
def beside_polars(algorithm: str) -> Iterator[tuple[Run, Run]]:
    with TemporaryDirectory() as folder:
        pl.DataFrame(plant(), ["x", "d"]).write_csv(path := Path(folder, "plant.csv"))
        yield partial(replayed, path, algorithm), partial(pl.read_csv, path)


@contextmanager
def beside_soundfile(algorithm: str) -> Iterator[tuple[Run, Run]]:
    def read_and_filter() -> object:
        return Filter(algorithm, taps=32).process(*soundfile.read(path)[0].T)

    with TemporaryDirectory() as folder:
        soundfile.write(path := Path(folder, "plant.wav"), plant(), 48000)
        yield partial(replayed, path, algorithm), read_and_filter


def rows() -> Iterator[Row]:
    for name in ("nlms", "auto"):
        yield Row(f"replay CSV, {name} 32", "polars reading", GOAL, SAMPLES, partial(beside_polars, name))
        yield Row(
            f"replay WAV, {name} 32", "soundfile + filter", GOAL, SAMPLES, partial(beside_soundfile, name)
        )
