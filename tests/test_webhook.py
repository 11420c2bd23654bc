"""The webhook, against a receiver on loopback."""

import json
import queue
import shutil
import socket
import ssl
import subprocess
import threading
from collections import Counter
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from conftest import running
from livetaps.errors import Refused
from livetaps.receiver import read_receiver
from livetaps.server import webhook
from livetaps.server.webhook import Webhook
from livetaps_client import Client
from plain_client import SPEC, D, X
from waiting import eventually

NAMES = ["<img src=x onerror=alert(1)>", 'a"b\\n\\', "<!channel> @everyone `[x](y)` *&*", "[bold]größe"]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        self.server.posts.put(body | {"path": self.path, "headers": self.headers})
        with suppress(OSError):
            if status == "trickle":
                while not self.server.released.wait(0.02):
                    self.wfile.write(b"H")
            elif status == "hang":
                self.server.released.wait()
            self.send_response(status if isinstance(status, int) else 200)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    def do_GET(self):
        self.server.posts.put({"path": self.path})

    def log_message(self, *_):
        pass


class Inbox(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.posts, self.statuses, self.released = queue.Queue(), [], threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/hook/SECRET?key=SECRET"

    def next(self):
        return self.posts.get(timeout=30)

    def events(self, number):
        events = []
        while len(events) < number:
            events += self.next()["events"]
        return events


def wait_for_log(caplog, text):
    eventually(lambda: text in caplog.text)


@pytest.fixture
def inbox(monkeypatch):
    monkeypatch.setattr(webhook, "INTERVAL", 0.01)
    monkeypatch.setattr(webhook, "RETRIES", (0.01, 0.01))
    with Inbox() as inbox:
        threading.Thread(target=inbox.serve_forever, args=[0.01]).start()
        yield inbox
        inbox.released.set()
        inbox.shutdown()


@pytest.fixture
def hook(inbox):
    with closing(Webhook(read_receiver(inbox.url))) as hook:
        yield hook


def test_the_chosen_events_arrive_with_the_headers_and_info_tells_no_secret(inbox):
    table = {"url": inbox.url, "events": ["reset", "deleted"], "headers": {"X-Key": "SECRET"}}
    with running(webhook=read_receiver(table)) as server, Client(server.endpoint) as client:
        room = client.open("room", **SPEC)
        room.process(X[:50], D[:50])
        room.reset()
        post = inbox.next()
        assert "SECRET" not in repr((client.info(), client.list(), read_receiver(table)))
        with pytest.raises(Refused, match="webhook"):
            room.set(settings={"webhook": inbox.url})
    assert [(e["stream"], e["event"], e["at"]) for e in post["events"]] == [("room", "reset", 50)]
    assert (post["path"], post["headers"]["X-Key"]) == ("/hook/SECRET?key=SECRET", "SECRET")
    assert post["headers"]["Content-Type"] == "application/json"


def test_a_feed_that_stops_is_reported_with_no_subscriber(inbox):
    with running(webhook=read_receiver(inbox.url)) as server, Client(server.endpoint) as client:
        client.open("room", **SPEC, settings={"silence": 0.1}).process(X[:50], D[:50])
        assert [each["event"] for each in inbox.events(1)] == ["silent"]


def test_names_are_exact_in_the_events_and_inert_in_the_text(inbox, hook):
    for name in NAMES:
        hook.event(name, "changed", 7, f"see {name}\nhttps://example.invalid")
        post = inbox.next()
        assert post["events"][0]["stream"] == name
        assert set(post["text"]).isdisjoint("<>&@[]*\\/\n")
        assert post["text"].count("`") == 4
    assert "größe" in post["text"]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_https_needs_a_certificate_that_is_trusted(inbox, tmp_path, monkeypatch, caplog):
    pem = tmp_path / "receiver.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=receiver -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    inbox.socket = context.wrap_socket(inbox.socket, server_side=True)
    with closing(Webhook(read_receiver(inbox.url.replace("http", "https")))) as hook:
        hook.event("room", "changed", 0, "m")
        wait_for_log(caplog, "SSLCertVerificationError")
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
        hook.event("room", "silent", 0, "m")
        assert inbox.next()["dropped"] == {"changed": 1}


def test_a_login_in_the_url_becomes_a_header(inbox):
    with closing(Webhook(read_receiver(inbox.url.replace("//", "//me:p%40ss@")))) as hook:
        hook.event("room", "changed", 0, "m")
        assert inbox.next()["headers"]["Authorization"] == "Basic bWU6cEBzcw=="


def test_a_storm_is_batched_and_every_event_is_delivered_or_counted(inbox, hook, monkeypatch):
    monkeypatch.setattr(webhook, "MOST_WAITING", 1500)
    inbox.statuses = ["hang"]
    hook.event("first", "changed", 0, "m")
    inbox.next()
    for n in range(2000):
        hook.event(f"sensor {n}", "silent", n, "no sample has come for a while")
    for n in range(100):
        hook.event("noisy", "alert", n, "m")
    inbox.released.set()
    posts = [inbox.next(), inbox.next()]
    events = posts[0]["events"] + posts[1]["events"]
    assert Counter(each["event"] for each in events) == {"silent": 1490, "alert": 10}
    assert [each["at"] for each in events] == [*range(510, 2000), *range(90, 100)]
    assert [post["dropped"] for post in posts] == [{"silent": 510, "alert": 90}, {}]
    assert "510 silent" in posts[0]["text"]
    assert len(posts[0]["text"]) < 2000


@pytest.mark.parametrize("failure", [500, 429, "hang", "trickle"])
def test_a_passing_failure_is_tried_again_under_the_same_id(inbox, hook, monkeypatch, failure):
    monkeypatch.setattr(webhook, "TIMEOUT", 0.2)
    inbox.statuses = [failure]
    hook.event("room", "changed", 0, "m")
    first, second = inbox.next(), inbox.next()
    assert (first["id"], first["events"]) == (second["id"], second["events"])


@pytest.mark.parametrize("statuses", [[503] * 3, [404], [302], [307]])
def test_what_is_given_up_is_told_later_and_no_redirect_is_followed(
    inbox, hook, monkeypatch, caplog, statuses
):
    monkeypatch.setattr(webhook, "REMINDER", 0.01)
    inbox.statuses = list(statuses)
    hook.event("room", "changed", 0, "m")
    *tries, later = (inbox.next() for _ in range(len(statuses) + 1))
    assert [(post["path"][:5], len(post["events"])) for post in tries] == [("/hook", 1)] * len(statuses)
    assert (later["events"], later["dropped"]) == ([], {"changed": 1})
    assert hook.outcomes == {"delivered": 0, "dropped": 1}
    assert f"answered {statuses[0]}" in caplog.text
    assert "SECRET" not in caplog.text


@pytest.mark.usefixtures("inbox")
def test_a_dead_receiver_is_logged_without_its_url(caplog):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with closing(Webhook(read_receiver(f"https://127.0.0.1:{deaf.getsockname()[1]}/SECRET"))) as hook:
            hook.event("room", "changed", 0, "m")
            wait_for_log(caplog, "ConnectionRefusedError")
    assert "SECRET" not in caplog.text


def test_a_receiver_that_hangs_holds_up_neither_the_service_nor_its_stop(inbox, monkeypatch, caplog):
    monkeypatch.setattr(webhook, "TIMEOUT", 3600)
    inbox.statuses = ["hang"]
    receiver = read_receiver({"url": inbox.url, "events": "opened"})
    with running(webhook=receiver) as server, Client(server.endpoint) as client:
        client.open("one", **SPEC)
        inbox.next()
        assert len(client.open("two", **SPEC).process(X[:50], D[:50])[1]) == 50
    assert "has not been told of: 2." in caplog.text
