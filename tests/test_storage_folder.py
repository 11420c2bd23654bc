"""The state folder as a whole, and backups of it."""

import json
import threading

import pytest
from click.testing import CliRunner

from conftest import running
from livetaps.errors import Refused
from livetaps.server import Server
from livetaps.store import records
from livetaps.store.chapter import Chapter
from livetaps.store.folder import back_up
from livetaps_client import Client
from livetaps_client.cli.backup import backup
from plain_client import SPEC, D, X
from stored import as_if_killed, close, files_of, history, push, served, uninterrupted, weights

ANY_PORT = "tcp://127.0.0.1:*"


@pytest.mark.parametrize(("text", "cause"), [("livetaps state 2\n", "upgrade"), ("livetaps sta", "damaged")])
def test_another_format_is_refused(tmp_path, text, cause):
    (tmp_path / "format").write_text(text)
    with pytest.raises(Refused, match=cause):
        Server(ANY_PORT, state=tmp_path)
    assert (tmp_path / "format").read_text() == text


def test_a_folder_of_other_things_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(Refused, match=r"thesis\.tex"):
        Server(ANY_PORT, state=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_second_server_is_locked_out(tmp_path):
    with served(tmp_path) as peer:
        with pytest.raises(Refused, match="another service"):
            Server(ANY_PORT, state=tmp_path)
        peer.do("open", spec=SPEC)


def test_the_folder_is_private_and_names_never_become_paths(tmp_path):
    names = ["..", ".", "..\\up", "~", "-rf", "CON", "room", "Room", "format", "$(x)", "é" * 128]
    (state := tmp_path / "state").mkdir(0o755)
    with served(state) as peer:
        for count, name in enumerate(names, 1):
            peer.do("open", name, spec=SPEC)
            push(peer, 0, count, stream=name)
        assert peer.ask("open", "../up", spec=SPEC)["code"] == "bad_request"
        assert peer.ask("clone", to="../up")["code"] == "bad_request"
    assert list(tmp_path.iterdir()) == [state]
    assert not any(path.stat().st_mode & 0o077 for path in [state, *state.rglob("*")])
    files = {path for path in state.rglob("*") if path.is_file()} - {
        *state.glob("*"),
        *state.glob("owners/*"),
    }
    assert files == {path for name in names for path in files_of(state, name)}
    with served(state) as peer:
        assert [peer.do("get", name)["count"] for name in names] == list(range(1, len(names) + 1))


def test_a_clean_stop_leaves_nothing_to_replay(tmp_path):
    with served(tmp_path / "live") as peer:
        for name in ("pushed", "set", "idle"):
            peer.do("open", name, spec=SPEC)
        push(peer, 0, 100, stream="pushed")
        peer.do("set", "set", mu=0.25)
        killed = as_if_killed(tmp_path / "live", tmp_path / "killed")
    server = Server(ANY_PORT, state=killed)
    server.stop()  # before it has loaded anything
    server.run()
    for state in (tmp_path / "live", killed):
        for name, chapters in (("pushed", 2), ("set", 2), ("idle", 1)):
            *older, last = files_of(state, name)
            chapter = next(chapter for chapter in Chapter.found_in(last.parent) if chapter.path == last)
            assert [record.kind for record in chapter.records()] == [records.LABEL, records.FILTER]
            assert (len(older) + 1, chapter.draft) == (chapters, False)


def test_a_backup_under_load_is_a_true_prefix(tmp_path):
    done, taken = threading.Event(), []

    def write(stream):
        for at in range(0, len(X), 250):
            stream.process(X[at : at + 250], D[at : at + 250])
        done.set()

    with running(state=tmp_path / "state", keep="200KiB") as server, Client(server.endpoint) as client:
        stream = client.open("room", **SPEC)
        (writer := threading.Thread(target=write, args=[stream])).start()
        while not done.is_set() and len(taken) < 8:
            taken.append((stream.count, tmp_path / f"backup{len(taken)}"))
            assert back_up(tmp_path / "state", taken[-1][1])[0] == 1
        writer.join()
    assert taken
    for answered, folder in taken:
        with served(folder) as peer:
            state = peer.do("get")
            first, count = state["first"], state["count"]
            assert count >= answered
            close(weights(peer), uninterrupted(count).weights)
            close(history(peer, first, count)[0], X[first:count])


def test_the_backup_command(tmp_path, server, client):
    def run(*arguments):
        return CliRunner().invoke(backup, list(map(str, arguments)))

    client.open("room", **SPEC).process(X[:50], D[:50])
    assert json.loads(run(tmp_path / "one", "--to", server.endpoint, "--json").output)["streams"] == 1
    assert "Copied 1 stream " in run(tmp_path / "two", "--state", tmp_path / "one").output
    for dest, state, cause in [
        ("two", "one", "never overwrites"),
        ("one/in", "one", "inside"),
        ("x", "y", "not a"),
    ]:
        assert cause in str(run(tmp_path / dest, "--state", tmp_path / state).exception)
    with served(tmp_path / "two") as peer:
        close(weights(peer), uninterrupted(50).weights)
