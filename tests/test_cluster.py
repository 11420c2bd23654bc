"""`livetaps cluster` and `tune --ray`. Ray runs only in a child process, under scripts/isolated."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from commands import run
from livetaps.cluster.plan import Plan, lasting
from livetaps.config import resolve_options
from programs import needs

ROOT = Path(__file__).parents[1]
ISOLATED = ROOT / "scripts" / "isolated"
WITHOUT_RAY = "import sys; sys.modules['ray'] = None; from livetaps_client.cli import main; main()"


@pytest.mark.parametrize("words", ["cluster up", "cluster status", "cluster down", "tune a.csv --ray auto"])
def test_without_the_extra_it_says_how_to_get_it(words, tmp_path):
    (tmp_path / "a.csv").write_text("1,2\n")
    command = [sys.executable, "-c", WITHOUT_RAY, *words.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert done.stderr.startswith("Error: this needs the cluster extra")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--bind tcp://0.0.0.0:5600", "can be reached from other machines"),
        ("--bind tcp://127.0.0.1:*", "--bind needs a fixed port"),
        ("--metrics *", "--metrics needs a fixed port"),
        ("--allow .", "need --secret-key"),
    ],
)
def test_bad_options_are_refused_before_ray_is_asked(flags, cause):
    result = run(f"cluster up --ray nowhere {flags}")
    assert result.exit_code == 1
    assert cause in result.stderr


@pytest.mark.usefixtures("in_a_scratch_folder")
def test_paths_mean_the_same_in_any_working_folder():
    options = lasting(resolve_options({"state": "state", "bind": "ipc://front"}))
    assert (options["state"], options["feed"]) == (Path.cwd() / "state", f"ipc://{Path.cwd()}/front.feed")


@pytest.mark.parametrize(
    ("given", "host", "listens_on"),
    [
        ({}, "192.0.2.1", "127.0.0.1"),
        ({}, "192.0.2.2", "192.0.2.2"),  # which a shard then refuses to do
        ({"insecure": True}, "192.0.2.1", "192.0.2.1"),
        ({"secret_key": "s.key_secret"}, "2001:db8::1", "[2001:db8::1]"),
    ],
)
def test_a_shard_opens_to_the_network_only_if_it_must_or_may(given, host, listens_on):
    plan = Plan(resolve_options(given), [], 2, 2, "192.0.2.1", print)
    assert set(plan.shard_address(host)) == {f"tcp://{listens_on}:*"}


@pytest.fixture(scope="module")
def isolated():
    needs(find_spec("ray"), "the cluster extra")
    trial = subprocess.run([ISOLATED, "true"], capture_output=True, text=True, check=False)
    needs(trial.returncode == 0, f"namespaces, for scripts/isolated: {trial.stderr}")
    return lambda *words: [ISOLATED, sys.executable, *words]


@pytest.mark.slow
def test_the_isolation_has_no_way_out_and_ends_all_that_was_started(isolated):
    # A child that lived on would hold the pipe open, and the wait for its end would time out.
    program = "import subprocess; subprocess.Popen(['sleep', '100']); print(open('/proc/net/route').read())"
    _, *routes = subprocess.check_output(isolated("-c", program), text=True, timeout=50).strip().splitlines()
    assert routes == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("auto", "it must be running"),
        ("local", "must be auto, or"),
        ("127.0.0.1:6379", "no Ray cluster answers"),
    ],
)
def test_no_cluster_is_ever_started_for_lack_of_one(isolated, address, cause, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", address)
    command = isolated("-m", "livetaps_client", "cluster", "status")
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert cause in done.stderr


@pytest.fixture(scope="module")
def scenarios(isolated):
    command, pipe = isolated(ROOT / "tests" / "ray_scenarios.py"), subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as child:
        yield child


@pytest.mark.slow
@pytest.mark.parametrize(
    "scenario",
    [
        "tune_finds_what_it_does_on_one_machine",
        "a_folder_that_is_not_shared_is_refused",
        "keys_config_and_a_restart_of_the_front",
        "a_killed_node_changes_no_result",
        "an_owner_that_wakes_after_its_successor_changes_no_result",
    ],
)
def test_on_a_head_and_two_nodes(scenarios, scenario):
    print(scenario, file=scenarios.stdin, flush=True)
    failure = json.loads(scenarios.stdout.readline())
    assert failure is None, failure
