"""`scripts/bench` runs, and its peers do the jobs that they are credited with."""

import json
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from livetaps import Filter
from livetaps.spec import ALGORITHMS

pytestmark = pytest.mark.slow

SCRIPTS = Path(__file__).parents[1] / "scripts"
INVERSE = {"schedule": "inverse", "start": 0.5, "end": 0.02, "scale": 100}


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    return lambda name: import_module(f"benchmarks.{name}")


def bench(*words):
    command = [sys.executable, SCRIPTS / "bench", "--seconds", "0", *words]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def errors_of(load, program, job):
    """In several calls, so that the peer has to keep its history."""
    blocks = load("peers").whole_blocks(job, not program.across)
    process = program.filters(job)[0].for_blocks_like(job.block, *blocks[0])
    errors = [process(*block)[1] for block in blocks]
    if job.spec["bank"] and not program.across:
        errors = [e.reshape(job.spec["bank"], -1).T.ravel() for e in errors]
    return np.concatenate(errors)


def test_each_interface_is_timed_and_a_run_resumes(tmp_path):
    names = ["Filter: nlms 32 taps, bias", "Client: nlms 32 taps, blocks of 7, pipelined"]
    names += ["plain client: nlms 32 taps, blocks of 160, pipelined, 1 subscribed", "replay, nlms 3 taps"]
    log = tmp_path / "results.jsonl"
    rows = json.loads(bench(*names, "--without", "drawn", "--results", log, "--json"))["rows"]
    assert {row["name"].split(":")[0] for row in rows} == {"Filter", "Client", "plain client", "command"}
    assert [row["ratio"] for row in rows] == sorted(min(row["peers"].values()) / row["ns"] for row in rows)
    (biased,) = (row for row in rows if "bias" in row["name"])
    assert biased["plain_ns"] > 0
    assert 0 < biased["peak_share"] < 1

    written = log.read_text()
    table = bench(*names, "--without", "drawn", "--results", log, "--worst", "1")
    assert [row["name"] in table for row in rows] == [True, False, False, False]
    assert log.read_text() == written


def test_names_are_unique_and_a_seed_repeats_them(load):
    first, again, other = ([row.name for row in load("rows").all_rows(seed)] for seed in (1, 1, 2))
    assert first == again != other
    assert [name for name, count in Counter(first).items() if count > 1] == []


def test_every_algorithm_has_a_row_and_a_peer(load):
    jobs, peers = load("matrix").one_of_each(), load("peers").PEERS.values()
    assert {job.spec["algorithm"] for job in jobs if any(peer.takes(job) for peer in peers)} == {*ALGORITHMS}


@pytest.mark.parametrize(
    ("algorithm", "keys"),
    [
        ("nlms", {"eps": 0.1}),
        ("nlms", {"eps": 0.1, "dtype": "complex64", "missing": 0.3}),
        ("nlms", {"eps": 0.1, "inputs": 3, "outputs": 2, "bias": True, "leak": 0.01, "mu": INVERSE}),
        ("nlms", {"eps": 0.1, "loss": "huber", "threshold": 0.1}),
        ("nlms", {"eps": 0.1, "proportionate": 0.5}),
        ("nlms", {"eps": 0.1, "bank": 5}),
        ("lms", {"batch": 8, "optimizer": "adam"}),
        ("apa", {"eps": 0.1, "order": 3, "inputs": 2}),
        ("rls", {"delta": 0.1, "bias": True, "outputs": 2}),
        ("fxlms", {"eps": 0.1, "secondary": [0.2, 1.0, -0.3]}),
    ],
)
def test_baseline_gives_the_same_errors(load, algorithm, keys):
    job = replace(load("jobs").job(algorithm, 9, block=150, **keys), calls=2)
    expected = Filter(**job.given).process(*job.signals())[1].ravel()
    programs = dict(load("peers").programs_for(job))
    assert "baseline.c" in programs
    for program in programs.values():
        np.testing.assert_allclose(errors_of(load, program, job), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("algorithm", "taps", "keys"),
    [
        ("mlp", 4, {"hidden": [7]}),
        ("mlp", 4, {"hidden": [7, 5], "outputs": 2, "activation": "relu", "optimizer": "adam", "batch": 4}),
        ("nlms", 8, {"dtype": "complex64"}),
        ("nlms", 8, {"whiten": True}),
        ("nlms", 4, {"volterra": 3, "feedback": 2}),
        ("fdaf", 100, {}),
        ("echo", 256, {}),
    ],
)
def test_every_peer_in_c_learns(load, algorithm, taps, keys):
    job = replace(load("jobs").job(algorithm, taps, block=10_000, **keys), calls=2, work=10**9)
    for name, program in load("peers").programs_for(job):
        if program.installed:
            assert np.mean(np.abs(errors_of(load, program, job)[-1000:]) ** 2) < 0.01, name  # d's is 0.34
