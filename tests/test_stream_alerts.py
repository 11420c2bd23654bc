"""A stream's `alerts` setting reaches its filter, and lasts as its samples do."""

import shutil

import numpy as np
import pytest

from conftest import running
from livetaps import Filter
from livetaps.errors import Diverged
from livetaps_client import Client
from plain_client import SPEC, D, X

ALERTS = {"alerts": {"mse": {"above": 0.1, "clear": 0.05}}}


def alerts_told(stream):
    return [each["event"] for each in stream.recent()["events"] if each["event"] in ("alert", "cleared")]


@pytest.mark.parametrize("given_to", ["open", "open again", "set", "replace"])
def test_an_alert_is_raised_and_cleared(client, given_to):
    room = client.open("room", **SPEC, settings=ALERTS if given_to == "open" else None)
    if given_to == "set":
        room.set(settings=ALERTS)
    elif given_to != "open":
        keys = {"taps": 5, "replace": True} if given_to == "replace" else {}
        client.open("room", **SPEC | keys, settings=ALERTS)
    room.process(X[:5000], D[:5000])
    assert room.stats["alerts"] == ["mse"]
    room.process(X[:20_000], X[:20_000])
    assert (room.stats["alerts"], alerts_told(room)) == ([], ["alert", "cleared"])


@pytest.mark.parametrize("ending", ["stopped", "crashed"])
def test_an_alert_is_still_raised_after_a_restart_and_is_not_told_again(tmp_path, ending):
    with running(state=tmp_path / "stopped") as server, Client(server.endpoint) as client:
        room = client.open("room", **SPEC)
        room.set(settings=ALERTS)
        e = room.process(X[:5000], D[:5000])[1]
        room.flush()
        shutil.copytree(tmp_path / "stopped", tmp_path / "crashed")
    with running(state=tmp_path / ending) as server, Client(server.endpoint) as client:
        room = client.stream("room")
        assert room.stats["alerts"] == ["mse"]
        room.process(X[:5000], D[:5000])
        assert alerts_told(room) == []
        assert np.array_equal(room.history(0, 5000).e, e)
        assert room.clone("then", 5000).stats["alerts"] == ["mse"]
        room.set(settings={"alerts": None})
        assert "alerts" not in room.stats


def test_a_saved_filter_brings_its_alerts(client, tmp_path):
    taps = Filter(**SPEC)
    taps.set(**ALERTS)
    taps.save(tmp_path / "room.taps")
    room = client.load("room", tmp_path / "room.taps")
    room.process(X[:5000], D[:5000])
    assert (room.get()["settings"]["alerts"], alerts_told(room)) == (ALERTS["alerts"], ["alert"])


def test_a_setting_does_not_restart_a_filter_that_has_stopped(client):
    room = client.open("room", "lms", taps=4, mu=5, on_divergence="stop")
    with pytest.raises(Diverged):
        room.process(X[:1000], D[:1000])
    room.set(settings=ALERTS)
    assert room.stats["stopped"]
