"""The kernel cache costs only time, whatever state it is in."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

PROGRAM = """
import logging, sys
from livetaps import Filter
logging.basicConfig(stream=sys.stdout, format="%(message)s")
logging.getLogger("livetaps").setLevel("INFO")
f = Filter("lms", taps=2, mu=0.1)
f.process([1, 2, 3], [1, 0, 2])
print(f.weights.round(3))
"""


def compiles(cache):
    """Whether a new process says that it compiles. It must get the right answer in any case."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    done = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True)
    assert done.stderr == ""
    assert done.stdout.endswith("[0.618 0.352]\n")
    return "Compiling" in done.stdout


def test_it_compiles_once_and_again_only_if_the_files_are_emptied(tmp_path):
    assert compiles(tmp_path)
    assert not compiles(tmp_path)
    for pattern in ("*.nbi", "*.nbc"):
        for file in tmp_path.rglob(pattern):
            file.write_bytes(b"")
        assert compiles(tmp_path)
        assert not compiles(tmp_path)


def test_it_runs_where_no_cache_can_be_made(tmp_path):
    (tmp_path / "file").touch()
    assert compiles(tmp_path / "file" / "cache")


CROWD = """
import sys
from concurrent.futures import ThreadPoolExecutor
from livetaps import Filter
sys.addaudithook(lambda event, _: event == "subprocess.Popen" and print("child", flush=True))
with ThreadPoolExecutor(8) as pool:
    assert len(list(pool.map(lambda _: Filter("lms", taps=2), range(8)))) == 8
"""


def test_threads_and_processes_that_need_a_kernel_at_once_compile_it_once(tmp_path):
    command, environment = [sys.executable, "-c", CROWD], os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    programs = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for _ in range(2)]
    assert sum(program.communicate()[0].count(b"child") for program in programs) == 3
    assert [program.returncode for program in programs] == [0, 0]
