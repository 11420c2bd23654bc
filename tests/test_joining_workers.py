"""Joining and late measurements from a config file, across the death of a worker."""

import os
import signal

import numpy as np
import pytest

import test_workers
from livetaps import Filter
from plain_client import D, X, samples, wired
from sharded import name_on
from waiting import eventually

serve = test_workers.serve

START, JOINED, LAB = 1.8e9, name_on(1, "joined"), name_on(1, "lab")
SPEC = {"algorithm": "nlms", "taps": 4, "rate": 10}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:most recent samples were skipped")
def test_nothing_is_lost_or_taken_twice(serve, tmp_path):
    config, spec = tmp_path / "livetaps.toml", 'algorithm = "nlms"\ntaps = 4\nrate = 10\n'
    config.write_text(f"[streams.{JOINED}]\n{spec}settings.join = {{ wait = 1 }}\n[streams.{LAB}]\n{spec}")
    late, paired = Filter(**SPEC), Filter(**SPEC)
    late.process(X[:40], np.full(40, np.nan))
    paired.process(X[:40], D[:40])
    with serve("--config", config, "--workers", 2) as served, wired(served.endpoint) as wires:
        peer, feed = wires.peer, wires.feed()
        peer.do("push", LAB, t=START, **samples(0, 40) | {"d": np.full(40, np.nan).tobytes()})
        for n in range(40):
            feed.send("push", JOINED, t=START + (n ^ 1) / 10, x=X[n ^ 1])
            feed.send("push", JOINED, t=START + n / 10, d=D[n])
            e = late.learn(D[n], n)[1]
            peer.send("learn", LAB, d=D[n], t=START + n / 10)
            if n == 20:
                os.kill(served.pids(1)[0], signal.SIGKILL)
            assert peer.receive()["e"] == pytest.approx(e)
            assert peer.do("learn", LAB, d=D[0], at=0)["e"] == pytest.approx(D[0])
        eventually(lambda: peer.do("get", JOINED)["count"] == 40)
        for name, twin in ((LAB, late), (JOINED, paired)):
            np.testing.assert_allclose(np.frombuffer(peer.do("get", name)["weights"]), twin.weights)
