"""The clients and the commands, against a service with keys."""

import asyncio
import shutil
import signal

import pytest
from click.testing import CliRunner

from conftest import running
from livetaps import Refused, certificates
from livetaps.errors import Forbidden
from livetaps_client import AsyncClient, AsyncMonitor, Client, Monitor, NoAnswer
from livetaps_client.cli import COMMANDS, load_command, main


@pytest.fixture
def locked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("service", "sensor", "viewer", "stranger"):
        certificates.create(tmp_path, name)
    for folder, name in (("allow", "sensor"), ("read", "viewer")):
        (tmp_path / folder).mkdir()
        shutil.copy(f"{name}.key", folder)
    handler = signal.getsignal(signal.SIGTERM)
    folders = {"allow": tmp_path / "allow", "allow_read": tmp_path / "read"}
    with running(secret_key=tmp_path / "service.key_secret", **folders) as server:
        yield server.endpoint
    signal.signal(signal.SIGTERM, handler)


def keys(name, server="service"):
    return {"secret_key": f"{name}.key_secret", "server_key": f"{server}.key"}


def test_all_four_classes_take_keys(locked):
    with (
        Client(locked, **keys("sensor")) as client,
        Monitor(locked, kinds="errors", **keys("viewer")) as monitor,
    ):
        client.open("room", "nlms", taps=2).process(1.0, 2.0)
        assert monitor.receive(20).e == [2]

    async def awaited():
        async with (
            AsyncClient(locked, **keys("sensor")) as client,
            AsyncMonitor(locked, kinds="errors", fill_gaps=True, **keys("viewer")) as monitor,
        ):
            await (await client.stream("room")).process(0.0, 0.0)
            return await monitor.receive(20)

    assert asyncio.run(awaited()).at == 1
    with Client(locked, **keys("viewer")) as client:
        assert len(client.stream("room").history().e) == 2
        with pytest.raises(Forbidden):
            client.delete("room")


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({}, "LIVETAPS_SECRET_KEY"),
        (keys("stranger"), "stranger.key_secret is not allowed"),
        (keys("sensor", "viewer"), "is viewer.key that service's key"),
    ],
)
def test_a_wrong_or_missing_key_is_named(locked, given, words):
    with Client(locked, 0.7, **given) as client, pytest.raises(NoAnswer, match=words):
        client.list()

    async def awaited():
        async with AsyncClient(locked, 0.7, **given) as client:
            await client.list()

    with pytest.raises(NoAnswer, match=words):
        asyncio.run(awaited())


def test_other_mistakes_with_keys(locked, endpoint):
    with Client(endpoint, 0.7, **keys("sensor")) as client, pytest.raises(NoAnswer, match="started with"):
        client.list()
    with pytest.raises(Refused, match="needs both"):
        Client(locked, secret_key="sensor.key_secret")
    with pytest.raises(Refused, match="holds no secret key"):
        Client(locked, secret_key="sensor.key", server_key="service.key")


def test_commands_take_keys_from_flags_or_the_environment(locked):
    flags = ["--secret-key", "viewer.key_secret", "--server-key", "service.key"]
    variables = {"LIVETAPS_SECRET_KEY": flags[1], "LIVETAPS_SERVER_KEY": flags[3]}
    for words in (["list", "--to", locked], ["watch", "room", "--seconds", "0.1", "--to", locked]):
        assert CliRunner().invoke(main, words + flags).exit_code == 0
        assert CliRunner().invoke(main, words, env=variables).exit_code == 0
    assert CliRunner().invoke(main, ["demo", "--seconds", "0.2"], env=variables).exit_code == 0
    for command in map(load_command, COMMANDS):
        names = {parameter.name for parameter in command.params}
        assert ("to" in names) == ({"secret_key", "server_key"} <= names), command.name


def test_only_the_first_connection_has_the_shorter_timeout(tmp_path_factory):
    address = f"ipc://{tmp_path_factory.mktemp('s')}/s"
    with Client(address, 0.6, connect_timeout=0.3) as client:
        with pytest.raises(NoAnswer, match=r"in 0\.3 s"):
            client.list()
        with running(address):
            assert client.list() == []
        with pytest.raises(NoAnswer, match=r"in 0\.6 s"):
            client.list()
