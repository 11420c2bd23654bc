"""The dashboard's answers and guards, over HTTP."""

import io
import json
import shutil
import socket
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

import numpy as np
import pytest

from commands import run
from conftest import running
from dashboards import AWKWARD, PLANT, TOKEN, dashboard, feed
from livetaps import certificates
from livetaps_client import Client
from livetaps_client.dashboard import focus
from livetaps_client.recordings.weights import WRITERS
from waiting import eventually

ROUTES = [
    "",
    "plotly.min.js",
    "static/app.js",
    "api/overview",
    "api/stream",
    "api/weights",
    "api/change",
    "x",
]


def ask(address, route, body=None, headers=(), **query):
    connection = HTTPConnection(urlsplit(address).netloc, timeout=30)
    try:
        connection.request(
            "POST" if body else "GET",
            f"/{route}?{urlencode(query)}",
            body and json.dumps(body),
            {"Content-Type": "application/json"} | dict(headers),
        )
        response = connection.getresponse()
        response.content = response.read()
        return response
    finally:
        connection.close()


def answer(address, route, body=None, **query):
    return json.loads(ask(address, f"api/{route}", body, **query).content, parse_constant=pytest.fail)


def picture(address, name):
    return eventually(lambda: answer(address, "stream", name=name).get("stream"))


@pytest.fixture(scope="module")
def shared():
    with running() as server, Client(server.endpoint) as client:
        for index, name in enumerate(["plant", *AWKWARD]):
            feed(client.open(name, "nlms", taps=4, mu=0.5 if index == 0 else 10.0**-index / 100, rate=1000))
        with dashboard(server.endpoint) as address:
            eventually(lambda: answer(address, "overview")["total"] == 5)
            yield address, client


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "localhost.other.example:7463"},
        {"Host": "localhost@other.example"},
        {"Host": ""},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_another_sites_host_or_origin_is_refused_on_every_route(shared, headers):
    address, client = shared
    for route in ROUTES:
        body = {"frozen": True} if route == "api/change" else None
        assert ask(address, route, body, headers, name="plant").status == 403
    assert not client.stream("plant").stats["frozen"]


def test_another_site_may_link_to_the_page_and_no_more(shared):
    address, foreign = shared[0], {"Sec-Fetch-Site": "cross-site"}
    page = ask(address, "", headers=foreign | {"Host": "localhost:8000"})
    policy = page.getheader("Content-Security-Policy")
    assert (page.status, "default-src 'none'" in policy, "unsafe-inline" in policy) == (200, True, False)
    assert {ask(address, route, headers=foreign).status for route in ROUTES[1:]} == {403}
    form = {"Content-Type": "text/plain"}
    assert ask(address, "api/change", {"reset": True}, form, name="plant").status == 400


def test_a_token_guards_all_data(shared):
    with dashboard(shared[1].endpoint, token=TOKEN, names=("Lab.example",)) as address:
        for route in ROUTES[3:7]:
            for wrong in ({}, {"Authorization": f"Bearer {TOKEN[:-1]}"}, {"Authorization": "Bearer é"}):
                assert ask(address, route, headers=wrong, name="plant").status == 401
        right = {"Authorization": f"Bearer {TOKEN}"}
        assert ask(address, "api/overview", headers=right | {"Host": "lab.example"}).status == 200
        assert ask(address, "api/overview", headers=right | {"Host": "other.example"}).status == 403


@pytest.mark.usefixtures("in_a_scratch_folder")
@pytest.mark.parametrize(
    ("flags", "token", "words"),
    [
        ("--host 0.0.0.0", "", "needs a token"),
        ("--host ::", "", "needs a token"),
        ("--allow-host lab.example", "", "needs a token"),
        ("", "short", "16 to 1,024"),
        ("--token-file absent", "", "No such file"),
        ("", "", "already in use"),
    ],
)
def test_the_command_refuses_plainly(shared, monkeypatch, flags, token, words):
    monkeypatch.setenv("LIVETAPS_DASHBOARD_TOKEN", token)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run(f"dashboard {flags} --port", taken.getsockname()[1], "--to", shared[1].endpoint)
    assert (result.exit_code, words in result.stderr) == (1, True)


def test_the_table_is_sorted_searched_and_cut(shared):
    def names(**view):
        return [row["stream"] for row in answer(shared[0], "overview", **view)["rows"]]

    assert names(sort="stream", first=1, rows=2) == sorted(["plant", *AWKWARD])[1:3]
    assert names(sort="mse")[0] == names(sort="reduction_db", descending="true")[0] == "plant"
    assert names(search="<IMG nlms") == AWKWARD[:1]
    assert names(state="diverged") == []
    assert "sort" in answer(shared[0], "overview", sort="colour")["error"]


def test_a_page_opened_late_starts_with_history(shared):
    charts = {chart["title"]: chart["traces"] for chart in picture(shared[0], "plant")["charts"]}
    curve = charts["Learning curve"][0]
    assert (curve["x"][0] < 0.02, curve["x"][-1] > 1.98) == (True, True)  # seconds
    assert curve["y"][0] > -30 > -35 > np.median(curve["y"])
    assert charts["Taps"][0]["y"] == pytest.approx(PLANT, abs=0.03)
    heat = charts["History of the taps"][0]
    assert (len(heat["x"]), heat["x"][0], heat["x"][-1]) == (49, 0, 2)
    assert np.array(heat["z"]).T[[0, 24]] == pytest.approx(np.array([[0] * 4, PLANT]), abs=0.03)
    d, y, e = (np.array(trace["y"]) for trace in charts["Signals"])
    assert (len(d), d - y) == (128, pytest.approx(e))
    assert charts["Spectra"][0]["x"][-1] == pytest.approx(500, rel=0.01)  # Hz


def test_changes_arrive_and_refusals_are_told(shared):
    address, client = shared
    name = AWKWARD[2]
    for schedule, typed in picture(address, name)["schedules"].items():
        assert answer(address, "change", {"mu": typed}, name=name) == {}
        mu = client.stream(name).spec["mu"]
        assert isinstance(mu, float) if schedule == "constant" else mu["schedule"] == schedule
    assert "at least 0" in answer(address, "change", {"mu": "fast"}, name=name)["error"]
    assert "exactly one" in answer(address, "change", {"frozen": True, "reset": True}, name=name)["error"]
    assert answer(address, "change", {"frozen": True}, name="none")["code"] == "unknown_stream"


def test_weights_download_in_every_format_under_a_safe_name(shared):
    address, client = shared
    assert {ask(address, "api/weights", name="plant", format=each).status for each in WRITERS} == {200}
    assert ask(address, "api/weights", name="plant", format="/../x.csv").status == 400
    stems = ["img_src_x_onerror_alert_1", "stream", "a_b_c_1_41_x_y", "red_ü日本"]
    for name, stem in zip(AWKWARD, stems, strict=True):
        response = ask(address, "api/weights", name=name, format=".npy")
        assert json.loads(response.getheader("Livetaps-Download"))["name"] == f"{stem}-weights.npy"
        assert np.array_equal(np.load(io.BytesIO(response.content)), client.stream(name).weights)


def test_a_stream_is_followed_through_replacement_and_only_while_looked_at(shared, monkeypatch):
    address, client = shared

    def subscribed():
        return [client.info(f"{kind}/brief/")["subscribed"] for kind in ("envelope", "window")]

    stream = client.open("brief", "nlms", taps=4)
    assert not any(subscribed())
    picture(address, "brief")
    assert all(subscribed())
    assert not client.info("weights/brief/")["subscribed"]
    feed(stream)
    eventually(lambda: "Spectra" in str(picture(address, "brief")["charts"]))
    client.open("brief", "nlms", taps=6, replace=True)
    eventually(lambda: "taps 6" in picture(address, "brief")["description"])
    monkeypatch.setattr(focus, "UNWATCHED_SECONDS", 0.1)
    picture(address, "brief")
    eventually(lambda: not any(subscribed()))
    client.delete("brief")


def test_a_key_that_may_only_read_is_told_so(tmp_path):
    for name in ("service", "sensor", "viewer"):
        certificates.create(tmp_path, name)
    for folder, name in (("allow", "sensor"), ("allow_read", "viewer")):
        (tmp_path / folder).mkdir()
        shutil.copy(tmp_path / f"{name}.key", tmp_path / folder)

    def keys(name):
        return {"secret_key": tmp_path / f"{name}.key_secret", "server_key": tmp_path / "service.key"}

    folders = {name: tmp_path / name for name in ("allow", "allow_read")}
    with (
        running(secret_key=tmp_path / "service.key_secret", **folders) as server,
        Client(server.endpoint, **keys("sensor")) as client,
        dashboard(server.endpoint, **keys("viewer")) as address,
    ):
        client.open("plant", "nlms", taps=4)
        assert picture(address, "plant")["read_only"]
        assert answer(address, "change", {"reset": True}, name="plant")["error"] == "this key may only read"
        assert ask(address, "api/weights", name="plant").status == 200
