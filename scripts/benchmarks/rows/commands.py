"""The matrix through the command line, and the formats that `replay` reads.

Commands run in this process, so that start-up is left out, except in the rows that say otherwise.
"""

import io
import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl
import soundfile

from benchmarks import Lineup, Row, Run, Timed, afterwards, duel, matrix, peer_programs, service
from benchmarks.jobs import Job, job
from benchmarks.peers import Program, peers_for, programs_for, settings_of
from benchmarks.scaling import scaling_row
from livetaps import Filter
from livetaps_client import Client
from livetaps_client.cli.replay import replay

SAMPLES = 1_000_000
FORMAT_GOAL = 1 / 1.5  # of the speed at which the file can be read at all

_COUNT = pl.int_range(SAMPLES)
_STAMPS = pl.lit(datetime(2024, 1, 1)) + pl.duration(seconds=_COUNT)
_GERMAN = {"separator": ";", "decimal_comma": True}
# Text as loggers and spreadsheets save it: its time columns, its dialect and its line end.
DIALECTS: dict[str, tuple[list[pl.Expr], dict[str, Any], str]] = {
    "CSV": ([], {}, "\n"),
    "CSV with a time column": ([(_COUNT / 1000).alias("time")], {}, "\n"),
    "CSV with dates": ([_STAMPS.dt.to_string("%F %T").alias("date")], {}, "\n"),
    "CSV with decimal commas, CRLF": ([], _GERMAN, "\r\n"),
    "CSV with decimal commas, dates": ([_STAMPS.dt.to_string("%d.%m.%Y %T").alias("date")], _GERMAN, "\r\n"),
}


def scratch(stack: ExitStack, name: str) -> Path:
    return Path(stack.enter_context(TemporaryDirectory()), name)


def replayed(*words: object) -> None:
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        replay.main(list(map(str, words)), standalone_mode=False)


def python(*words: object) -> None:
    subprocess.run([sys.executable, *map(str, words)], cwd=service.SCRIPTS, check=True, capture_output=True)


def flag(key: str, value: Any) -> str:
    name = key.replace("_", "-")
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no-{name}"
    if isinstance(value, dict):
        settings = (f"{each}={json.dumps(value[each])}" for each in value if each != "schedule")
        return f"--{name}={value['schedule']}:{','.join(settings)}"
    return f"--{name}={','.join(map(str, value)) if isinstance(value, list) else value}"


def recorded(job: Job, stack: ExitStack) -> list[str]:
    """The job's signals as a .npy file, and then the flags that replay it."""
    x, d = (None if each is None else each.reshape(job.samples, -1) for each in job.signals())
    np.save(path := scratch(stack, "signals.npy"), x if d is None else np.hstack([x, d]))
    columns = [f"--x=1-{x.shape[1]}"]
    if d is not None:
        columns.append(f"--d={x.shape[1] + 1}-{x.shape[1] + d.shape[1]}")
    elif "constellation" in job.spec:
        columns.append("--no-d")
    return [str(path), *columns, *(flag(*item) for item in job.given.items())]


def through_replay(job: Job, stack: ExitStack) -> Timed:
    return Timed(partial(replayed, *recorded(job, stack)), job.units)


def beside_script(job: Job, stack: ExitStack, start_up: bool = False, served: bool = False) -> Lineup:
    """The peer loads the file with NumPy, runs the job in C and sums the squared errors."""
    path, *flags = recorded(job, stack)
    if served:
        client = stack.enter_context(Client(service.shared("livetaps")[1]))
        flags += ["--to", client.endpoint, "--stream", "replayed", "--again"]
        afterwards(stack, client.delete, "replayed")

    def script(program: Program) -> Timed:
        settings = settings_of(job) | {"across": program.across}
        if start_up:
            words = (*service.PEER_PROGRAMS, "replay", path, program.source, json.dumps(settings))
            return Timed(partial(python, *words), job.units)
        return Timed(partial(peer_programs.replayed, path, program.source, settings), job.units)

    run = partial(python, "-m", "livetaps_client", "replay") if start_up else replayed
    peers = {
        f"script with {name}": script(each) if each.installed else None for name, each in programs_for(job)
    }
    plain = through_replay(job.without_options(), stack) if job.options else None
    return Lineup(Timed(partial(run, path, *flags), job.units), peers or peers_for(job, stack), plain)


def plant() -> np.ndarray:
    return np.column_stack(job("nlms", 32, block=SAMPLES).signals()) / 8


def text(stack: ExitStack, algorithm: str, name: str) -> tuple[Run, Run]:
    """polars is told the dialect."""
    (times, dialect, line_end), path = DIALECTS[name], scratch(stack, "plant.csv")
    pl.DataFrame(plant(), ["x", "d"]).select(*times, "x", "d").write_csv(
        path, line_terminator=line_end, **dialect
    )
    return partial(replayed, path, "--algorithm", algorithm), partial(pl.read_csv, path, **dialect)


def audio(stack: ExitStack, algorithm: str) -> tuple[Run, Run]:
    soundfile.write(path := scratch(stack, "plant.wav"), plant(), 48000)
    ours = partial(replayed, path, "--algorithm", algorithm)
    return ours, lambda: Filter(algorithm, taps=32).process(*soundfile.read(path)[0].T)


def starting(_: ExitStack, command: str) -> tuple[Run, Run]:
    words = [command, "--to", service.shared("livetaps")[1]] if command == "list" else [command]
    return partial(python, "-m", "livetaps_client", *words), partial(
        python, "-c", "import msgpack, numpy, zmq"
    )


def lengthened(job: Job) -> Job:
    """So that opening the file and summing up are not most of the time."""
    return replace(job, block=job.samples * (10 if job.width < 10_000 else 1), work=1)


def rows(random: Random) -> Iterator[Row]:
    named = {each.name: each for each in matrix.across_the_axes()}
    named |= {f"drawn, {each.name}": each for each in matrix.drawn(random, 6, blocks=False)}
    for name, each in named.items():
        yield Row(f"command: replay, {name}", partial(beside_script, lengthened(each)))
    for taps in (32, 512):
        each = replace(job("nlms", taps), block=SAMPLES)
        yield Row(f"command: replay --to, nlms {taps} taps", partial(beside_script, each, served=True))
    for taps in (32, 4096):
        line_up = partial(beside_script, replace(job("nlms", taps), block=SAMPLES // 2), start_up=True)
        yield Row(f"command: replay with start-up, nlms {taps:,} taps, {SAMPLES // 2:,} samples", line_up)
    for algorithm, name in (*(("nlms", each) for each in DIALECTS), ("auto", "CSV")):
        title = f"command: replay {name}, {algorithm} 32 taps"
        yield duel(title, "polars reading", FORMAT_GOAL, SAMPLES, text, algorithm, name)
    for algorithm in ("nlms", "auto"):
        title = f"command: replay WAV, {algorithm} 32 taps"
        yield duel(title, "soundfile and Filter", FORMAT_GOAL, SAMPLES, audio, algorithm)
    for command in ("--help", "list"):
        yield duel(f"command: {command}", "importing its libraries", None, 1, starting, command, unit="call")
    yield scaling_row(
        "command: scaling, samples", through_replay, lambda k: job("nlms", 32, block=300_000 * k)
    )
