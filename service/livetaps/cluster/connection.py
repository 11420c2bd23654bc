"""Joining a Ray cluster that already runs, and calling on its nodes."""

import logging
import os
import re
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from livetaps.errors import Refused, shown
from livetaps.extras import require

ray = require("ray", "cluster")

_KNOCK = 5.0  # seconds


@contextmanager
def joined(address: str) -> Iterator[None]:
    """`address` is the head's HOST:PORT, or `auto`. Within the block, Ray's failures become refusals."""
    address = os.environ.get("RAY_ADDRESS") or address if address == "auto" else address
    if address != "auto":
        _knock(address)
    try:
        ray.init(address, namespace="livetaps", logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise Refused(
            f"cannot join the Ray cluster at {address}; it must be running, with this machine as one of "
            f"its nodes (`ray start`). Ray says: {reason(error)}"
        ) from None
    try:
        yield
    except ray.exceptions.RayError as error:
        raise Refused(reason(error)) from None
    finally:
        ray.shutdown()


def _knock(address: str) -> None:
    """Ray would take `local` as an order to start a cluster, and would try a dead address for minutes."""
    found = re.fullmatch(r"([\w.-]{1,253}|\[[0-9a-fA-F:.]+\]):([0-9]{1,5})", address, re.ASCII)
    if not found or int(found[2]) > 65535:
        raise Refused(f"Ray's address must be auto, or its head's HOST:PORT, not {shown(address)}")
    try:
        socket.create_connection((found[1].strip("[]"), int(found[2])), _KNOCK).close()
    except (OSError, UnicodeError) as error:
        raise Refused(
            f"no Ray cluster answers at {address} ({error}); `ray start --head` makes one"
        ) from None


def reason(error: BaseException) -> str:
    """What went wrong, without the traceback that Ray wraps around it."""
    cause = error.cause if isinstance(error, ray.exceptions.RayTaskError) else error
    return " ".join(str(cause).split()) or type(cause).__name__


def working_nodes() -> list[dict[str, Any]]:
    """The live nodes, but for those that were given no CPUs so as to be spared."""
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    if not nodes:
        raise Refused("no node of the Ray cluster has a CPU to offer; add one, or raise its --num-cpus")
    return nodes


def preferring(node_id: str) -> Any:
    """The strategy of running on that node for as long as it lives."""
    return ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node_id, soft=True)


def on_each(nodes: list[dict[str, Any]], function: Callable[..., Any], *arguments: Any) -> list[Any]:
    """References to the results of one call on each node."""
    task = ray.remote(num_cpus=0)(function)
    return [task.options(scheduling_strategy=preferring(n["NodeID"])).remote(*arguments) for n in nodes]
