"""`silent` and `resumed`, and the stats that tell a feed's pace."""

import logging
import queue
import time

import numpy as np
import pytest

from conftest import running
from livetaps.server import pulse
from livetaps.server.pulse import Pulse
from livetaps.server.rounds import ROUND
from livetaps_client import Client, Monitor
from plain_client import SPEC, D, X


def silences(arrivals):
    """The pulse after samples at these times, and how often it was called silent on the way."""
    feed, times = Pulse(0, 0.0), 0
    for count, now in enumerate(arrivals, 1):
        if count > 1 and now > feed.heard_at + feed.patience():
            feed.silent, times = True, times + 1
        feed.arrive(count, now)
    return feed, times


def bursts(seconds, every, count=30):
    return (every * np.arange(count)[:, None] + np.arange(0, seconds, ROUND)).ravel()


@pytest.mark.parametrize(
    ("arrivals", "most"),
    [
        (bursts(ROUND, 20), 0),
        (bursts(1, 4), 0),
        (np.random.default_rng(0).exponential(1, 2000).cumsum(), 1),
        (bursts(ROUND, 3600), 1),
        (bursts(2, 60), 1),
        (bursts(120, 600), 2),
    ],
    ids=["slow", "bursts", "random", "hourly", "rare bursts", "long bursts"],
)
def test_a_slow_or_bursty_feed_does_not_flap(arrivals, most):
    assert silences(arrivals)[1] <= most


def test_one_outage_does_not_hide_the_next():
    feed, times = silences(bursts(30, 3600, count=2))
    assert (times, feed.patience()) == (1, pulse.LEAST_PATIENCE)


@pytest.mark.parametrize("every", [ROUND, 20])
def test_speed_holds_between_samples_and_fades_when_they_are_overdue(every):
    feed, _ = silences(every * np.arange(50))
    assert feed.speed(feed.heard_at + every) == pytest.approx(1 / every)
    assert feed.speed(feed.heard_at + 20 * every) < 0.05 / every


def test_a_feed_that_stops_is_silent_once_and_then_resumes(client, caplog):
    caplog.set_level(logging.INFO, "livetaps")
    room = client.open("room", **SPEC)
    room.process(X[:10], D[:10])
    with Monitor(client.endpoint, kinds="events") as monitor:
        room.set(settings={"silence": 0.3})
        silent = monitor.receive(20)
        assert (silent.event, silent.at) == ("silent", 10)
        stats = client.list()[0]
        assert (stats["state"], stats["speed"]) == ("silent", 0)
        assert stats["idle"] >= 0.3
        assert room.stats["state"] != "silent"  # `get` tells of the samples alone
        room.process(X[:0], D[:0])
        assert monitor.receive(2 * ROUND) is None
        room.set(settings={"silence": 60})
        room.process(X[:10], D[:10])
        assert client.list()[0]["state"] != "silent"
        resumed = monitor.receive(20)
        assert (resumed.event, resumed.at) == ("resumed", 10)
    assert [record.levelname for record in caplog.records if "room" in record.message] == ["WARNING", "INFO"]


def test_a_feed_that_never_comes_back_after_a_restart_is_silent_with_nobody_subscribed(tmp_path, monkeypatch):
    with running(state=tmp_path) as server, Client(server.endpoint) as client:
        client.open("never fed", **SPEC)
        room = client.open("room", **SPEC)
        for _ in range(2):
            room.process(X[:10], D[:10])
            while room.recent()["count"][-1:] != [room.count]:
                time.sleep(0.02)
    monkeypatch.setattr(pulse, "LEAST_PATIENCE", 0.5)
    events = queue.Queue()
    with running(state=tmp_path) as server:
        server._publisher.listeners.append(lambda *event: events.put(event[:3]))
        assert events.get(timeout=pulse.FIRST_PATIENCE / 2) == ("room", "silent", 20)  # by the pace it had
    assert events.empty()
