"""Keys on all three sockets, and what the service refuses to listen on."""

import shutil
import socket
import stat

import msgpack
import pytest
import zmq
from click.testing import CliRunner
from zmq.auth import load_certificate
from zmq.utils.monitor import recv_monitor_message

from conftest import running
from livetaps import certificates
from livetaps.errors import Refused
from livetaps.server import Server, sockets
from livetaps_client import Client
from livetaps_client.cli.keygen import keygen
from plain_client import SPEC, Peer, samples
from waiting import eventually

KINDS = {"endpoint": zmq.DEALER, "publish": zmq.SUB, "feed": zmq.PUSH}
FAILED = (
    zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
)


class Locked:
    """A service with keys, and sockets to it."""

    def __init__(self, server, context, folder):
        self.server, self.context, self.folder, self.sockets = server, context, folder, []
        self.admin = self.connect("admin")
        self.admin.do("open", spec=SPEC)

    def connect(self, name, to="endpoint"):
        """Its `admitted` says how the handshake ended."""
        made = self.context.socket(KINDS[to])
        made.rcvtimeo = made.sndtimeo = 20_000
        if name:
            made.curve_publickey, made.curve_secretkey = load_certificate(self.folder / f"{name}.key_secret")
            made.curve_serverkey = load_certificate(self.folder / "service.key")[0]
        if to == "publish":
            made.subscribe("")
            made.subscribe(f"~{name}")
        monitor = made.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED | FAILED | zmq.EVENT_DISCONNECTED)
        monitor.rcvtimeo = 20_000
        made.connect(getattr(self.server, to))
        peer = Peer(made)
        peer.admitted = recv_monitor_message(monitor)["event"] == zmq.EVENT_HANDSHAKE_SUCCEEDED
        made.disable_monitor()
        self.sockets += made, monitor
        return peer

    def subscribed(self, name):
        return self.admin.do("info", subscribed=f"~{name}")["subscribed"]

    def count(self):
        return self.admin.do("get")["count"]


@pytest.fixture
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("k")
    for name in ("service", "admin", "sensor", "viewer", "stranger"):
        certificates.create(folder, name)
    for role, names in {"allow": ("admin", "sensor"), "allow_read": ("viewer",)}.items():
        (folder / role).mkdir()
        for name in names:
            shutil.copy(folder / f"{name}.key", folder / role)
    return folder


@pytest.fixture
def locked(request, keys):
    bind = f"ipc://{keys}/s" if getattr(request, "param", "") == "ipc" else "tcp://127.0.0.1:*"
    folders = {role: keys / role for role in ("allow", "allow_read")}
    with running(bind, secret_key=keys / "service.key_secret", **folders) as server:
        context = zmq.Context()
        yield Locked(server, context, keys)
        context.destroy(linger=0)


def test_each_socket_admits_only_the_right_keys(locked):
    names = ("sensor", "viewer", "stranger", "service", None)
    admitted = {to: [name for name in names if locked.connect(name, to).admitted] for to in KINDS}
    assert admitted == {"endpoint": ["sensor", "viewer"], "publish": ["sensor", "viewer"], "feed": ["sensor"]}


def test_samples_go_from_the_feed_to_a_subscriber(locked):
    viewer = locked.connect("viewer", "publish")
    eventually(lambda: locked.subscribed("viewer"))
    locked.connect("sensor", "feed").send("push", **samples(0, 5))
    assert viewer.until(lambda message: "e" in message)[-1]["shape"] == [5]


def test_a_read_only_key_reads_and_changes_nothing(locked):
    locked.admin.do("push", **samples(0, 5))
    viewer, before = locked.connect("viewer"), locked.admin.do("save")["saved"]
    for op in ("info", "list", "get", "history", "save"):
        viewer.do(op)
    for op, fields in [
        ("push", samples(0, 5)),
        ("push", samples(0, 5) | {"stream": "new", "spec": SPEC}),
        ("open", {"spec": SPEC | {"taps": 2}, "replace": True}),
        ("set", {"reset": True}),
        ("clone", {"to": "new"}),
        *((op, {}) for op in ("delete", "repair", "flush")),
    ]:
        reply = viewer.ask(op, id=7, **fields)
        assert (reply["code"], reply["id"]) == ("forbidden", 7)
    bundle = [{"op": "get", "stream": "room"}, {"op": "push", "stream": "room"} | samples(0, 5)]
    viewer.socket.send(msgpack.packb(bundle))
    assert [reply.get("code") for reply in viewer.receive_bundled(2)] == [None, "forbidden"]
    assert locked.admin.do("save")["saved"] == before
    assert len(locked.admin.do("list")["streams"]) == 1


@pytest.mark.parametrize("locked", ["tcp", "ipc"], indirect=True)
def test_removing_a_key_cuts_off_its_open_connections(locked, keys, caplog):
    asks, listens, feeds = (locked.connect("sensor", to) for to in KINDS)
    viewer = locked.connect("viewer", "publish")
    eventually(lambda: locked.subscribed("sensor") and locked.subscribed("viewer"))

    (keys / "allow" / "sensor.key").unlink()
    eventually(lambda: not locked.subscribed("sensor"))
    assert [asks.ask(op)["code"] for op in ("info", "get", "delete")] == ["forbidden"] * 3
    feeds.send("push", **samples(0, 5))
    eventually(lambda: "no longer allowed" in caplog.text)
    assert locked.count() == 0

    # Both reconnect by themselves, and subscribe again once they are next used.
    eventually(lambda: [each.socket.poll(0) for each in (listens, viewer)] and locked.subscribed("viewer"))
    locked.admin.do("push", **samples(0, 3))
    assert viewer.until(lambda message: "e" in message)[-1]["shape"] == [3]
    while listens.socket.poll(100):
        assert not listens.receive().get("count")
    assert not any(locked.connect("sensor", to).admitted for to in KINDS)


def test_adding_a_key_and_moving_it_take_effect_at_once(locked, keys):
    shutil.copy(keys / "stranger.key", keys / "allow_read")
    stranger = locked.connect("stranger")
    assert stranger.ask("flush")["code"] == "forbidden"
    (keys / "allow_read" / "stranger.key").rename(keys / "allow" / "stranger.key")
    eventually(lambda: stranger.ask("flush")["ok"])
    (keys / "allow" / "stranger.key").rename(keys / "allow_read" / "stranger.key")
    eventually(lambda: not stranger.ask("flush")["ok"])


def test_a_file_written_over_with_another_key_lets_only_that_in(locked, keys):
    sensor = locked.connect("sensor")
    (keys / "allow" / "sensor.key").write_bytes((keys / "stranger.key").read_bytes())
    eventually(lambda: not sensor.ask("get")["ok"])
    assert locked.connect("stranger").ask("flush")["ok"]


def test_a_folder_that_vanishes_lets_nobody_in(locked, keys):
    shutil.rmtree(keys / "allow")
    eventually(lambda: not locked.admin.ask("get")["ok"])
    assert not locked.connect("stranger").admitted


def test_a_file_that_is_no_key_is_named_once(locked, keys, caplog):
    (keys / "allow" / "notes.key").write_bytes(b"public-key = \xff")
    for _ in range(3):
        assert not locked.connect("stranger").admitted
    assert caplog.text.count("notes.key is not a ZeroMQ certificate") == 1
    assert locked.count() == 0


@pytest.mark.parametrize("role", ["bind", "publish", "feed"])
@pytest.mark.parametrize("host", ["*", "0.0.0.0", "[::]", "192.0.2.1", "eth0", "127.0.0.1.example"])
def test_other_addresses_need_keys(role, host):
    with pytest.raises(Refused, match=r"other machines.*--secret-key.*--insecure"):
        Server(**{"bind": "tcp://127.0.0.1:*", role: f"tcp://{host}:7460"})


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2", "localhost", "[::1]"])
def test_loopback_needs_none(host):
    assert all(map(sockets.is_local, sockets.endpoints(f"tcp://{host}:7460", None, None)))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"allow": "allow"}, "need --secret-key"),
        ({"secret_key": "service.key_secret"}, "needs --allow"),
        ({"secret_key": "service.key", "allow": "allow"}, "holds no secret key"),
        ({"secret_key": "absent", "allow": "allow"}, "no such file"),
        ({"secret_key": "service.key_secret", "allow": "admin.key"}, "not a folder"),
        ({"secret_key": "service.key_secret", "allow": "allow", "insecure": None}, "contradict"),
    ],
)
def test_half_a_lock_is_refused(keys, options, cause):
    with pytest.raises(Refused, match=cause):
        Server("tcp://127.0.0.1:*", **{key: keys / name if name else True for key, name in options.items()})


def test_keygen_writes_a_private_pair_and_never_overwrites(tmp_path):
    folder = tmp_path / "new" / "keys"
    assert CliRunner().invoke(keygen, [str(folder), "ü.1"]).exit_code == 0
    public, secret = load_certificate(folder / "ü.1.key_secret")
    assert load_certificate(folder / "ü.1.key") == (public, None) == (zmq.curve_public(secret), None)
    assert stat.S_IMODE((folder / "ü.1.key_secret").stat().st_mode) == 0o600
    for name in ("ü.1", "../up", "a/b", "", ".", "a\nb"):
        with pytest.raises(Refused):
            certificates.create(folder, name)
    assert load_certificate(folder / "ü.1.key_secret")[1] == secret
    assert len(list(tmp_path.rglob("*"))) == 4


def test_an_ipc_path_is_taken_only_from_a_dead_service(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(folder := tmp_path_factory.mktemp("s"))
    (folder / "notes").write_text("mine")
    (folder / "link").symlink_to("nowhere")
    for path in ("notes", "notes\0", "link", "", "*", "x" * 108):
        with pytest.raises(Refused, match="cannot listen"):
            Server(f"ipc://{path}")
    assert (folder / "notes").read_text() == "mine"
    assert (folder / "link").is_symlink()
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind("s")
    with running("ipc://s") as server:
        assert server.feed == f"ipc://{folder}/s.feed"


def test_names_never_become_paths(tmp_path):
    names = ["..", ".", "~", "..\\..\\x", "lock", "%2e%2e"]
    with running(state=tmp_path / "state") as server, Client(server.endpoint) as client:
        for name in names:
            client.open(name, **SPEC)
    assert [path.name for path in tmp_path.iterdir()] == ["state"]
    files = [path.name for path in (tmp_path / "state" / "slots").rglob("*") if path.is_file()]
    assert len(files) == len(names)
    assert not any(name in file for name in names[2:] for file in files)
