import getpass
import json
import math
import os
import shutil
import signal
import socket
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from bridging import PATIENCE, Bridged, free_port, tidy_stack
from commands import run
from conftest import running
from livetaps import Filter
from livetaps.errors import Refused
from livetaps_client import Client
from livetaps_client.bridges.mqtt_broker import Delivery
from livetaps_client.bridges.mqtt_repeats import Repeats
from livetaps_client.bridges.mqtt_topics import Column, Pattern, Payload
from waiting import eventually

paho = pytest.importorskip("paho.mqtt.client")
pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")
NLMS = "--algorithm nlms --taps 2 --mu 0.5"
START = 1_700_000_000
X = np.random.default_rng(0).standard_normal(120)
D = np.convolve(X, [0.5, -0.3])[: len(X)]


class Mosquitto:
    def __init__(self, stack, *lines):
        self._program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        if not self._program:
            pytest.skip("Mosquitto is not installed")
        self.port, self._stack = free_port(), stack
        own = f"listener {self.port} 127.0.0.1", f"user {getpass.getuser()}", "persistence true"
        Path("mosquitto.conf").write_text("\n".join([*own, *(lines or ["allow_anonymous true"]), ""]))
        self.start()

    def start(self):
        self._process = subprocess.Popen([self._program, "-c", "mosquitto.conf"])
        self._stack.callback(self.stop)
        eventually(self._listens)

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Devices:
    """They publish, and hear what the bridge does."""

    def __init__(self, stack, port):
        self._heard, self._client = [], paho.Client(paho.CallbackAPIVersion.VERSION2)
        self._client.on_message = lambda client, _, message: self._heard.append(message)
        self._client.connect("127.0.0.1", port)
        self._client.subscribe("livetaps/#", 1)
        self._client.loop_start()
        stack.callback(self.close)

    def close(self):
        self._client.disconnect()
        self._client.loop_stop()

    def say(self, topic, payload, retain=False):
        payload = json.dumps(payload) if isinstance(payload, dict) else payload
        self._client.publish(topic, payload, 1, retain).wait_for_publish(PATIENCE)

    def say_pairs(self, topic, indices, retain=False):
        for n in indices:
            self.say(topic, {"in": {"power": X[n]}, "heat": D[n], "time": START + n}, retain)

    def heard(self, topic, count):
        def payloads():
            return [json.loads(each.payload) for each in self._heard if each.topic == f"livetaps/{topic}"]

        eventually(lambda: len(payloads()) >= count)
        return payloads()


@pytest.fixture
def stack():
    with tidy_stack() as stack:
        yield stack


def bridged(stack, endpoint, broker, flags):
    bridge = stack.enter_context(
        Bridged(f"mqtt --to {endpoint} --broker 127.0.0.1:{broker.port} {NLMS} {flags}")
    )
    bridge.says("listening to")
    return bridge


def errors(count):
    return pytest.approx(Filter("nlms", taps=2, mu=0.5).process(X[:count], D[:count])[1], abs=1e-6)


@pytest.mark.slow
def test_a_stream_for_each_device_with_bad_payloads_and_no_loop(stack, endpoint, client):
    broker = Mosquitto(stack)
    devices = Devices(stack, broker.port)
    bridge = bridged(stack, endpoint, broker, "--topic # --x in.power --d heat --t time")
    devices.say_pairs("plant/a", range(30))
    late = {"in": {"power": 1}, "heat": 1, "time": START * 1000}
    for bad in (b"\xff\x1b[2J", b"", {"heat": 1, "time": START}, late, late | {"time": START * 2}):
        devices.say("plant/a", bad)
    devices.say_pairs("plant/a", range(29, 60))  # as a publisher does that has missed an acknowledgement
    devices.say_pairs("plant/b", range(20))
    devices.say("plant/b", {"in": {"power": 1}, "time": START + 20})

    *others, unmeasured = devices.heard("plant-b/result", 21)
    assert [each["e"] for each in others] == errors(20)
    assert unmeasured["e"] is None
    assert unmeasured["y"] == pytest.approx(0.5 - 0.3 * X[19], abs=0.05)
    results = devices.heard("plant-a/result", 60)
    assert [each["e"] for each in results] == errors(60)
    assert [(each["at"], each["t"]) for each in results] == [(n, START + n) for n in range(60)]
    events = [each["event"] for each in devices.heard("plant-a/events", 6)]
    assert (events.count("opened"), events.count("refused")) == (1, 5)
    assert bridge.end() == 0
    bridge.says("81 taken, 1 repeated or retained, 5 refused")
    assert "\x1b" not in bridge.said
    assert [row["stream"] for row in client.list()] == ["plant-a", "plant-b"]


@pytest.mark.slow
def test_separate_topics_are_joined_and_one_x_feeds_every_device(stack, endpoint):
    broker = Mosquitto(stack)
    devices = Devices(stack, broker.port)
    bridge = bridged(stack, endpoint, broker, "--x sun:v --d room/+:v --t ms --t-unit ms --rate 1")
    for n in range(60):
        for topic, value in (("room/a", D[n]), ("room/b", D[n]), ("sun", X[n])):
            devices.say(topic, {"v": value, "ms": 1000 * (START + n)})
    for room in "ab":
        results = devices.heard(f"{room}/result", 60)
        assert [each["e"] for each in results] == errors(60)
        assert [each["t"] for each in results] == list(range(START, START + 60))
    assert bridge.end() == 0


@pytest.mark.slow
def test_plain_numbers_on_three_topics_go_by_their_arrival(stack, endpoint, client):
    broker = Mosquitto(stack)
    devices = Devices(stack, broker.port)
    devices.say("heat", "1e6", retain=True)
    bridge = bridged(stack, endpoint, broker, "--x flow --x power --d heat --rate 50")

    def enough():
        for topic, value in (("flow", "1"), ("power", " 2.0\n"), ("heat", "3")):
            devices.say(topic, value)
        return client.list() and client.stream("mqtt").count > 30

    eventually(enough)
    history = client.stream("mqtt").history()
    whole = np.isfinite(history.e)
    assert np.unique(np.c_[history.x, history.d][whole], axis=0).tolist() == [[1, 2, 3]]
    assert bridge.end() == 0
    bridge.says("1 repeated or retained")


@pytest.mark.slow
@pytest.mark.parametrize("times", ["--t time", ""])
def test_each_message_counts_once_through_restarts_of_all_three(stack, tmp_path, times):
    broker, flags = Mosquitto(stack), f"--topic plant --x in.power --d heat {times}"
    devices = Devices(stack, broker.port)

    def has(count):
        with Client(server.endpoint) as client:
            eventually(lambda: client.list() and client.stream("mqtt").count >= count)
            return client.stream("mqtt").history().e

    with running(state=tmp_path / "state") as server:
        bridge = bridged(stack, server.endpoint, broker, flags)
        devices.say_pairs("plant", range(20), retain=True)
        has(20)
    devices.say_pairs("plant", range(20, 50), retain=True)
    bridge.says("waiting for the service")
    bridge.end(signal.SIGKILL)  # what it had not acknowledged must come again
    with running(server.endpoint, state=tmp_path / "state"):
        bridge = bridged(stack, server.endpoint, broker, flags)
        has(50)
    devices.say_pairs("plant", range(50, 80), retain=True)
    devices.close()
    broker.stop()
    broker.start()
    bridge.says("listening to", 2)  # it now holds those in flight twice
    with running(server.endpoint, state=tmp_path / "state"):
        Devices(stack, broker.port).say_pairs("plant", range(80, 90), retain=True)
        has(90)
        assert bridge.end() == 0
        bridge = bridged(stack, server.endpoint, broker, flags)
        Devices(stack, broker.port).say_pairs("plant", [90])
        assert has(91) == errors(91)


@pytest.mark.slow
def test_tls_and_a_password(stack, endpoint):
    certify = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert"
    subprocess.run(
        [*certify.split(), "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"], check=True
    )
    if not shutil.which("mosquitto_passwd"):
        pytest.skip("Mosquitto is not installed")
    subprocess.run(["mosquitto_passwd", "-b", "-c", "users", "ada", "open sesame"], check=True)
    broker = Mosquitto(stack, "certfile cert", "keyfile key", "password_file users")
    Path("password").write_text("open sesame\n")
    words = f"mqtt --to {endpoint} --topic a --x x --d d {NLMS} --user ada --broker"
    secure = f"mqtts://127.0.0.1:{broker.port}"
    for flags, advice in (
        (secure, "--ca-file"),
        (f"{secure} --ca-file cert", "check --user and the password"),
        (f"127.0.0.1:{broker.port}", "mqtts://"),
    ):
        with Bridged(f"{words} {flags}") as bridge:
            bridge.says(f"Error: .*{advice}")
            assert bridge.process.wait() == 1
    for flags, env in (("--password-file password", {}), ("", {"LIVETAPS_MQTT_PASSWORD": "open sesame"})):
        with Bridged(f"{words} {secure} --ca-file cert {flags}", env=os.environ | env) as bridge:
            bridge.says("listening to a")
            assert "sesame" not in bridge.said


@pytest.mark.parametrize(
    ("payload", "field", "value"),
    [
        (b" -1.5e3\n", "", -1500),
        (b"null", "", math.nan),
        (b'{"a": {"b": [1, 2]}}', "a.b.1", 2),
        (b'{"pm2.5": "7"}', "pm2.5", 7),
        (b'{"on": true}', "on", 1),
        (b'{"a": null}', "a", math.nan),
    ],
)
def test_numbers_in_payloads(payload, field, value):
    assert Payload(payload).number(field) == pytest.approx(value, nan_ok=True)


@pytest.mark.parametrize(
    ("payload", "field", "cause"),
    [
        (b'{"a": 1}', "", "TOPIC:FIELD"),
        (b'{"a": [1]}', "a", "not a number"),
        (b'{"a": 1}', "b", "no field 'b'"),
        (b'{"a": "\xff"}', "a", "not JSON"),
        (b"[" * 60_000, "a", "not JSON"),
    ],
    ids=range(5),
)
def test_bad_payloads(payload, field, cause):
    with pytest.raises(Refused, match=cause):
        Payload(payload).number(field)


@pytest.mark.parametrize("time", [START, str(START), "2023-11-14T22:13:20", "2023-11-14T23:13:20+01:00"])
def test_times(time):
    assert Payload(json.dumps({"t": time}).encode()).time("t", "s") == START


def test_topics_and_their_devices():
    assert Pattern("a/+/c/#").match("a/b/c/d/e") == ("b", "d", "e")
    assert Pattern("a/#").match("a") == ()
    assert Pattern("a/+").match("a/b/c") is Pattern("a/+").match("b/b") is None
    assert Column.parse("aa:bb/power", None) == Column(Pattern("aa:bb/power"), "")
    assert Column.parse("dev/aa:bb:", None) == Column(Pattern("dev/aa:bb"), "")


def test_without_a_time_only_the_brokers_marks_show_a_repeat():
    first, repeats = Delivery("a", b"1", 0.0, False, False, 7, 0, 0), Repeats()
    changes = [
        {},
        {},
        {"again": True},
        {"again": True, "id": 8},
        {"again": True, "session": 1},
        {"retained": True},
    ]
    verdicts = [repeats.is_repeat(replace(first, **change), Pattern("a"), False) for change in changes]
    assert verdicts == [False, False, True, False, False, True]


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("", "say where the signals are"),
        ("--x a --d b", "give --rate"),
        ("--d b", "--predict 1"),
        ("--x a+ --d b", "+ must be a whole level"),
        ("--x +/+ --d b/+", "the same number"),
        ("--topic a --x x --d d --inputs 2", "takes 2 --x and 1 --d"),
        ("--topic livetaps/+/result --x y --d e", "choose another --out"),
        ("--d a --predict 1 --t time", "name the fields"),
        ("--d a --predict 1 --broker mqtt://me:secret@127.0.0.1", "--password-file"),
        ("--d a --predict 1 --broker http://127.0.0.1", "write mqtt://"),
        ("--d a --predict 1", "cannot connect to the broker"),
    ],
)
def test_mistakes_get_one_message(stack, endpoint, flags, advice):
    result = run(f"bridge mqtt --to {endpoint} --broker 127.0.0.1:{free_port()} {flags}")
    assert result.exit_code == 1
    assert advice in result.stderr
    assert "secret" not in result.stderr
