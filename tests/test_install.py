"""Installed outside the checkout, it is whole and runs the demo."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
STATIC = "dashboard/static"


def files_in(folder):
    return {path.name for path in folder.iterdir()}


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_demo_runs(tmp_path, source):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["XDG_DATA_HOME"] = str(tmp_path / "data")

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run(sys.executable, "-m", "venv", "venv")
    programs = tmp_path / "venv" / "bin"
    if source == "wheel":
        run(programs / "pip", "wheel", "--no-deps", ROOT)
        (package,) = tmp_path.glob("livetaps-*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this copy is not a git repository")
    run(programs / "pip", "install", "--no-compile", package)

    (installed,) = tmp_path.glob("venv/lib/*/site-packages")
    assert any(installed.glob("livetaps-*.dist-info/licenses/LICENSE"))
    assert files_in(installed / "livetaps_client" / STATIC) == files_in(
        ROOT / "clients/livetaps_client" / STATIC
    )
    assert "dB" in run(programs / "livetaps", "demo", "--seconds", "2")
