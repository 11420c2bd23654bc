"""Makes a release's saved filters and state folder, and records what carrying on from them gives.

python3 scripts/run python tests/freezing.py tests/released/VERSION

A release's files are never made again, so the functions that carry on from them must stay as they are.
"""

import json
import shutil
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

from conftest import running
from disks import LossyDisk, lay_out
from livetaps import Filter
from livetaps.store import shared_log
from livetaps.store.syncing import FEW
from livetaps_client import Client
from plain_client import wired
from signals import PLANT, as_taken, through
from waiting import eventually

BEFORE, AFTER = 701, 1400  # samples at saving, which is within a period and a batch, and at the end
NOON = 1_800_000_000.0
INVERSE = {"schedule": "inverse", "start": 0.5, "end": 0.02, "scale": 300}

FILTERS = {
    "lms": ("lms", {"leak": 0.01, "bias": True, "outputs": 2}),
    "lms-adam": ("lms", {"optimizer": "adam", "batch": 4, "mu": 0.01}),
    "nlms": ("nlms", {"mu": INVERSE, "delay": 3}),
    "nlms-37": ("nlms", {"taps": 37, "mu": {"schedule": "plateau", "start": 0.5, "scale": 128}}),
    "nlms-300": ("nlms", {"taps": 300, "delay": -5}),
    "nlms-bank": ("nlms", {"bank": 5}),
    "nlms-complex": ("nlms", {"dtype": "complex128", "inputs": 2}),
    "nlms-float32": ("nlms", {"dtype": "float32"}),
    "nlms-gngd": ("nlms", {"tune": "gngd", "proportionate": 0.5}),
    "nlms-huber": ("nlms", {"loss": "huber"}),
    "nlms-predict": ("nlms", {"predict": 2}),
    "nlms-tones": ("nlms", {"tones": [50], "harmonics": 2, "rate": 1000}),
    "nlms-whiten": ("nlms", {"taps": 5, "whiten": True, "tune": "gradient"}),
    "apa": ("apa", {"order": 3}),
    "rls": ("rls", {"taps": 11, "bias": True}),
    "rls-bank": ("rls", {"bank": 2}),
    "rls-terms": ("rls", {"taps": 2, "feedback": 2, "volterra": 2}),
    "kalman": ("kalman", {}),
    "auto": ("auto", {"taps": 5}),
    "auto-long": ("auto", {"taps": 400}),
    "fdaf": ("fdaf", {"taps": 40, "batch": 16}),
    "echo": ("echo", {"taps": 40, "rate": 2000}),
    "fxlms": ("fxlms", {"secondary": [0.9, 0.3, -0.2]}),
    "cma": ("cma", {}),
    "mma": ("mma", {"oversampling": 2}),
    "dd": ("dd", {"constellation": "4pam"}),
    "mlp": ("mlp", {"hidden": [5]}),
    "mlp-deep": ("mlp", {"hidden": [5, 3], "activation": ["relu", "sigmoid"]}),
    "mlp-classes": ("mlp", {"hidden": [5, 3], "labels": ["a", "b", "c"], "optimizer": "adam", "batch": 6}),
    "bayes": ("bayes", {"taps": 1, "inputs": 3, "classes": 3}),
    "pca": ("pca", {"taps": 5, "components": 2}),
}


def signals(spec, start, stop):
    """RandomState, since NumPy promises that its numbers never change."""
    random = np.random.RandomState(0)
    x, imaginary = random.standard_normal((2, AFTER, spec["bank"] or 1, spec["inputs"]))
    x = x + 1j * imaginary if "complex" in spec["dtype"] else x
    d = np.apply_along_axis(lambda each: through(PLANT, each), 0, x.sum(2, keepdims=True))
    d = d + 0.1 * random.standard_normal((*d.shape[:2], spec["outputs"]))
    d[BEFORE - 20 : BEFORE - 18] = np.nan
    x, d = x.squeeze()[start:stop], d.squeeze()[start:stop]
    return None if spec["predict"] else x, as_taken(spec, d)


def plain(values):
    """Nine digits of at most twelve values, spread over the array."""
    flat = np.ravel(values)
    chosen = flat[np.unique(np.linspace(0, flat.size - 1, 12, dtype=int))]
    parts = np.append(chosen.real, chosen.imag) if chosen.dtype.kind == "c" else chosen
    return [float(f"{value:.9g}") for value in parts]


def described(f):
    return {"spec": f.spec, "stats": f.stats, "weights": plain(f.weights)}


def carry_on_filter(f):
    found = described(f)
    y, e = f.process(*signals(f.spec, BEFORE, AFTER))
    return {"found": found, "y": plain(y), "e": plain(e), "left": described(f)}


def feed(stream, start, stop, **times):
    return stream.process(*signals(stream.spec, start, stop), **times)


def push_from_a_boot(wires, boot, at):
    push = {"x": [1.0, at], "d": [0.5, 2.0], "t": NOON + 60 * boot + at / 100, "boot": boot, "at": at}
    reply = wires.peer.do("push", "rebooted", **push)
    return {key: reply[key] for key in ("at", "count", "y", "e")}


def offer(stream, start, stop, side):
    x, d = signals(stream.spec, start, stop)
    times = NOON + np.arange(start, stop) / (100 if side == "x" else 97)
    return stream.offer(times, **{side: x if side == "x" else d}, boot=side, at=start)


def begin_streams(client, wires):
    """What a clean stop then puts in snapshots."""
    for name in ("steady", "changed"):
        feed(client.open(name, "nlms", taps=4, mu=INVERSE, settings={"keep": "50MiB"}), 0, 200)
    feed(client.open("größe 2", "nlms", taps=4, bank=5), 0, 100)
    feed(client.open("replaced", "nlms", taps=2), 0, 100)
    feed(client.open("timed", "nlms", taps=4, rate=100), 0, 100, t=NOON)
    late = client.open("late", "nlms", taps=4)
    late.process(signals(late.spec, 0, 100)[0])
    late.learn(0.5, at=10)
    joined = client.open("joined", "nlms", taps=4, rate=100, settings={"join": {"wait": 1}})
    offer(joined, 0, 100, "x")
    offer(joined, 0, 50, "d")
    client.open("rebooted", "nlms", taps=2, rate=100)
    push_from_a_boot(wires, 1, 0)


def continue_streams(client, wires):
    """What is only in the journal."""
    changed = client.stream("changed")
    for step, change in enumerate(
        [{"mu": 0.25}, {"frozen": True}, {"frozen": False, "weights": PLANT}, {"settings": {"silence": 60}}]
    ):
        changed.set(**change)
        feed(changed, 200 + 20 * step, 220 + 20 * step)
    changed.set(settings={"alerts": {"mse": {"above": 5}}})
    feed(changed.clone("cloned", at=210), 210, 250)
    bank = client.stream("größe 2")
    bank.reset(members=[3])
    feed(bank, 100, 150)
    feed(client.open("replaced", "nlms", taps=4, replace=True), 100, 150)
    feed(client.stream("timed"), 100, 150, t=NOON + 5)
    late = client.stream("late")
    late.process(signals(late.spec, 100, 150)[0])
    late.learn([0.25, -1.0], at=[20, 120])
    offer(client.stream("joined"), 100, 150, "x")
    offer(client.stream("joined"), 50, 100, "d")
    push_from_a_boot(wires, 2, 0)
    for row in client.list():
        client.stream(row["stream"]).flush()


def keep_busy(client, disk):
    """Until the shared log has samples that the chapters lack. Gives what a power cut then leaves."""
    streams = [client.open(f"busy {n}", "nlms", taps=2) for n in range(FEW + 1)]
    disk.before_sync = lambda: time.sleep(0.05)  # so that the rest gather while the first is synced
    for at in range(0, 100, 2):
        for stream in streams:
            feed(stream, at, at + 2)
        # A flush would sync each chapter itself.
        eventually(lambda: all((now := each.get())["synced"] == now["count"] for each in streams))
        left = disk.after_power_cut()
        chapters = (path for path in left if path.suffix == ".journal")
        if sum(len(left[path]) < (disk.root.parent / path).stat().st_size for path in chapters) >= FEW:
            return left
    raise AssertionError("the streams were never synced together")


def carry_on_service(client, wires):
    results = {}
    for name in (row["stream"] for row in client.list()):
        stream, reply = client.stream(name), wires.peer.do("get", name)
        past = stream.history()
        results[name] = described(stream) | {
            **{key: reply[key] for key in ("epoch", "settings", "first")},
            "past": {key: plain(getattr(past, key)) for key in "xdye"},
            "times": None if past.t is None else plain(past.t - NOON),
        }
    late = client.stream("late")
    return results | {
        "repeats": [plain(late.learn(d, at=at)) for d, at in ((0.5, 10), (0.25, 20), (1.0, 30))],
        "boots": [push_from_a_boot(wires, boot, at) for boot, at in ((1, 0), (2, 0), (2, 2))],
        "offered": plain(offer(client.stream("joined"), 100, 150, "d")[2]),
        "pushed": {
            name: plain(feed(client.stream(name), 300, 900))
            for name in ("steady", "changed", "cloned", "größe 2", "replaced", "timed", "late")
        },
    }


def with_service(act, **options):
    with running(**options) as server, Client(server.endpoint) as client, wired(server.endpoint) as wires:
        return act(client, wires)


@patch("socket.gethostname", lambda: "elsewhere")
@patch.object(shared_log, "_IDLE", 1000.0)
def freeze_state(scratch, archive):
    """In an archive, since git keeps no empty folders."""
    disk = LossyDisk(scratch / "state")

    def cut_the_power_and_carry_on(client, wires):
        continue_streams(client, wires)
        lay_out(keep_busy(client, disk), scratch / "cut")
        shutil.make_archive(archive, "zip", scratch / "cut" / "state")
        return carry_on_service(client, wires)

    with_service(begin_streams, state=disk.root, disk=disk)
    return with_service(cut_the_power_and_carry_on, state=disk.root, disk=disk)


def freeze(folder):
    (folder / "filters").mkdir(parents=True)
    results = {}
    for name, (algorithm, keys) in FILTERS.items():
        f = Filter(algorithm, **{"taps": 4} | keys)
        f.process(*signals(f.spec, 0, BEFORE))
        f.save(folder / "filters" / f"{name}.taps")
        results[f"{name}.taps"] = carry_on_filter(f)

    with TemporaryDirectory() as scratch:
        results["state"] = freeze_state(Path(scratch), folder / "state")
    lines = (f"{json.dumps(name)}: {json.dumps(result)}" for name, result in results.items())
    (folder / "results.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    freeze(Path(sys.argv[1]))
