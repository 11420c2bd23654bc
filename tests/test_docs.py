"""Every example in the manual runs as it is written, and every link, command and flag that it names exists.

A page's examples run in order, in a folder with the `FILES` that they name, beside a service of their own.
Its Python blocks share their names. `print(...)  # text` must print that text, `# about 40` a number within
2 of that, and `# over 40` a larger one. A command in a `console` block must print what follows it. A block
whose first line is a comment with a path is a file to add to the project.
"""

import doctest
import io
import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from functools import cache
from importlib import import_module

import click
import pytest
import zmq

from commands import run
from livetaps import wire
from livetaps_client import Client
from livetaps_client.cli import main
from manual import FILES, PAGES, ROOT, anchors, code_spans, commands, fences, links

QUICK = {"README.md", "docs/client.md", "docs/protocol.md"}  # the others compile more kernels
ONLY_PARSED = ("bridge audio", "bridge mqtt", "cluster")  # they need a sound card, a broker or Ray
ENDLESS = {"serve": "Serving on", "dashboard": "The dashboard is at", "bridge": "waiting for"}
EXTRA_FLAGS = {  # to take a free port, or to end soon
    "serve": ["--bind", "tcp://127.0.0.1:*"],
    "dashboard": ["--port", "0"],
    "demo": ["--seconds", "1"],
    "watch": ["--seconds", "0.2"],
    "tune": ["--trials", "2", "--workers", "1"],
}
ADDRESS = re.compile(r"(?:(?<=tcp://)[\w.]+|127\.0\.0\.1):(\d+)")
NEW_FILE = re.compile(r"# (\S+/\S+\.py)\n")
FLAG = re.compile(r"--[a-z][a-z-]*")
SCRIPTS_FLAGS = {
    flag
    for path in ROOT.glob("scripts/*")
    if path.is_file()
    for flag in FLAG.findall(path.read_text("utf-8"))
}
LIVETAPS = [sys.executable, "-m", "livetaps_client"]


def on_loopback(text, endpoint):
    """The usual port becomes the service's, and any other a free one."""

    def replacement(found):
        if wire.DEFAULT_ENDPOINT.endswith(f":{found[1]}"):
            return endpoint.removeprefix("tcp://")
        with socket.create_server(("127.0.0.1", 0)) as spare:
            return f"127.0.0.1:{spare.getsockname()[1]}"

    return ADDRESS.sub(replacement, text)


def split(line):
    """The arguments of `livetaps` in a shell line, and any pipe or redirection that follows them."""
    command, plumbing = re.fullmatch(r"livetaps (.*?)( [|<>] .*)?", line).groups("")
    return shlex.split(command, comments=True), plumbing


def command_of(words, command=main):
    """The command that the first words name, and the rest of them."""
    while isinstance(command, click.Group) and words and words[0].islower() and words[0].isalpha():
        _, command, words = command.resolve_command(click.Context(command), words)
    return command, words


@cache
def flags_of(command):
    below = [command_of([name], command)[0] for name in getattr(command, "commands", ())]
    own = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
    return own.union(["--help"], *map(flags_of, below))


def run_until_ready(words, ready):
    with subprocess.Popen(
        [*LIVETAPS, *words], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        said = ""
        while ready not in said and (line := process.stdout.readline()):
            said += line
        process.send_signal(signal.SIGINT)
        said += process.stdout.read()
    assert (process.returncode, ready in said) == (0, True), said


def run_livetaps(line):
    words, plumbing = split(line)
    words += EXTRA_FLAGS.get(words[0], [])
    if words[0] in ENDLESS:
        return run_until_ready(words, ENDLESS[words[0]])
    if plumbing:
        script = shlex.join([*LIVETAPS, *words]) + plumbing
        return subprocess.check_output(["bash", "-o", "pipefail", "-c", script], text=True)
    result = run("", *words)
    assert result.exit_code == 0, f"{line}\n{result.stderr}"
    return result.stdout


def run_shell(fence, endpoint):
    for line, shown in commands(fence):
        if line.startswith(("mkdir ", "cp ")):
            subprocess.run(line, shell=True, check=True)
        elif line.startswith("livetaps ") and not line.removeprefix("livetaps ").startswith(ONLY_PARSED):
            printed = run_livetaps(on_loopback(line, endpoint))
            if shown is not None:
                assert printed.split() == shown.split()


def run_python(page, fence, endpoint, names):
    # Padded, so that a traceback has the page's own line numbers.
    source = "\n" * (fence.map[0] + 1) + on_loopback(fence.content, endpoint)
    lines = enumerate(source.splitlines(), 1)
    claims = {n: found[1] for n, line in lines if (found := re.match(r" *print\(.*  # (.*)", line))}
    printed = {}

    def record(*values):
        print(*values, end="", file=(text := io.StringIO()))
        printed[sys._getframe(1).f_lineno] = text.getvalue()

    names["print"] = record
    exec(compile(source, ROOT / page, "exec"), names)
    for n, claim in claims.items():
        if claim.startswith("about "):
            assert float(printed[n]) == pytest.approx(float(claim.removeprefix("about ")), abs=2)
        elif claim.startswith("over "):
            assert float(printed[n]) > float(claim.removeprefix("over "))
        else:
            assert printed[n] == claim


def close_sockets(names):
    for value in names.values():
        if isinstance(value, Client | zmq.Socket):
            value.close()


@pytest.mark.usefixtures("in_a_scratch_folder")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=() if page in QUICK else pytest.mark.slow)
        for page in PAGES
        if any(fence.info == "python" or "livetaps " in fence.content for fence in fences(page))
    ],
)
def test_the_examples_run(page, endpoint, monkeypatch):
    monkeypatch.setenv("LIVETAPS_ENDPOINT", endpoint)
    for name, write in FILES.items():
        if any(name in fence.content for fence in fences(page)):
            write(name)
    names = {}
    with ExitStack() as stack:
        stack.callback(close_sockets, names)
        for fence in fences(page):
            if fence.info != "python":
                run_shell(fence, endpoint)
            elif not NEW_FILE.match(fence.content):
                run_python(page, fence, endpoint, names)


@pytest.mark.slow
def test_the_algorithm_that_the_manual_adds_passes_the_shared_suite(tmp_path):
    for folder in ("service", "tests"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    for fence in fences("docs/architecture.md", "python"):
        if found := NEW_FILE.match(fence.content):
            (tmp_path / found[1]).write_text(fence.content, "utf-8")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-m", "", "-k", "smnlms", "tests/test_algorithms.py"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "service"), "NUMBA_CACHE_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("page", PAGES)
def test_command_lines_and_data_parse(page):
    for fence in fences(page):
        if reader := {"toml": tomllib, "json": json}.get(fence.info):
            reader.loads(fence.content)
        for line, _ in commands(fence):
            if line.startswith("livetaps "):
                command, arguments = command_of(split(line)[0])
                command.make_context(command.name, arguments)


@pytest.mark.parametrize("page", PAGES)
def test_the_commands_and_flags_in_the_text_exist(page):
    for span in code_spans(page):
        named = set(FLAG.findall(span))
        if span.startswith("livetaps "):
            assert named <= flags_of(command_of(span.split()[1:])[0]), span
        elif span.startswith("--"):
            assert named <= flags_of(main) | SCRIPTS_FLAGS, span


@pytest.mark.parametrize("page", PAGES)
def test_links_and_paths_lead_somewhere(page):
    for link in links(page):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            target = ((ROOT / page).parent / path).resolve() if path else ROOT / page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link
    for span in code_spans(page):
        for path in re.findall(r"(?<![\w/])(?:tests|scripts|service|clients)/[\w./-]+", span):
            assert (ROOT / path).exists() or "NAME" in path, span


def test_the_readme_lists_every_page():
    assert set(PAGES) - set(links("README.md")) == {"README.md"}


def modules_with_examples():
    for package in (ROOT / "service", ROOT / "clients"):
        for path in sorted(package.glob("livetaps*/**/*.py")):
            if re.search(r">>> (?!.*\+SKIP)", path.read_text("utf-8")):
                name = ".".join(path.relative_to(package).with_suffix("").parts).removesuffix(".__init__")
                yield pytest.param(name, marks=pytest.mark.slow if "sklearn" in name else ())


@pytest.mark.parametrize("name", list(modules_with_examples()))
def test_the_examples_in_docstrings(name):
    results = doctest.testmod(import_module(name))
    assert results.attempted > results.failed == 0
