"""What the tests of storage share."""

import shutil
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
import zmq

from conftest import running
from disks import QuickDisk
from livetaps import Filter
from livetaps.sharding.placement import key_of
from plain_client import SPEC, D, Wires, X, samples


@contextmanager
def served(state, disk=None, **options):
    """A peer of a service on that folder, which is stopped cleanly afterwards."""
    with running(state=state, disk=disk or QuickDisk(), **options) as server:
        context = zmq.Context()
        try:
            wires = Wires(context, server.endpoint)
            yield wires.peer
        finally:
            context.destroy(linger=0)


def push(peer, start, stop, size=None, stream="room"):
    """The y and e of all of them."""
    edges = [*range(start, stop, size or stop - start), stop]
    replies = [peer.do("push", stream, at=a, **samples(a, b)) for a, b in pairwise(edges)]
    return np.array([np.frombuffer(b"".join(reply[name] for reply in replies)) for name in "ye"])


def weights(peer, stream="room"):
    return np.frombuffer(peer.do("get", stream)["weights"])


def uninterrupted(count, spec=SPEC):
    twin = Filter(**spec)
    twin.process(X[:count], D[:count])
    return twin


def history(peer, start, stop, stream="room"):
    """x, d, y and e."""
    replies = []
    while start < stop:
        replies.append(peer.do("history", stream, at=start, samples=stop - start))
        start += replies[-1]["samples"]
    return np.array([np.frombuffer(b"".join(reply[name] for reply in replies)) for name in "xdye"])


def files_of(state, stream="room"):
    """Oldest first."""
    return sorted(state.glob(f"slots/*/{key_of(stream)}-*"), key=lambda path: int(path.name.split("-")[1]))


def as_if_killed(state, to):
    """The folder of a service at rest, as its sudden death would leave it."""
    return shutil.copytree(state, to)


def close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=0, atol=1e-9)
