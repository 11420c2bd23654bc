"""Bringing the service up on the cluster that has been joined, asking after it, and taking it down."""

import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from livetaps import wire
from livetaps.cluster.connection import preferring, ray, working_nodes
from livetaps.cluster.front_actor import FrontActor
from livetaps.cluster.plan import Plan
from livetaps.cluster.shard_actor import ShardActor
from livetaps.cluster.survey import survey
from livetaps.errors import Refused
from livetaps.receiver import Receiver
from livetaps.sharding.placement import SLOTS
from livetaps.store.disk import Disk
from livetaps.store.folder import claim

_LASTING = {"lifetime": "detached", "max_restarts": -1}
# A token, so that the survivors always have room for a dead node's shards, and a node with no CPUs gets none.
_SHARD_CPUS = 0.001
_STARTING, _STOPPING, _ANSWERING = 180.0, 60.0, 10.0  # seconds


def up(
    options: dict[str, Any],
    streams: list[wire.Open],
    webhook: Receiver | None,
    start_log: Callable[[str], object],
) -> dict[str, Any]:
    """The status, once every shard serves. The options are `lasting`. A failure leaves nothing running."""
    if _actors():
        raise _already_up()
    nodes = working_nodes()
    shards = options["workers"] or min(SLOTS, math.ceil(sum(node["Resources"]["CPU"] for node in nodes)))
    survivors = max(len({node["NodeManagerAddress"] for node in nodes}) - 1, 1)  # of the loss of one machine
    here = ray.util.get_node_ip_address()
    plan = Plan(options | {"workers": None}, streams, shards, math.ceil(shards / survivors), here, start_log)
    lock = claim(plan.state, Disk())
    try:
        survey(nodes, plan)
    finally:
        os.close(lock)
    try:
        actors = [_start_shard(0, plan)]
    except ray.exceptions.ActorAlreadyExistsError:
        raise _already_up() from None
    try:
        actors += [_start_shard(index, plan) for index in range(1, shards)]
        return _when_serving(_start_front(plan, webhook, actors))
    except BaseException:
        down()
        raise


def status() -> dict[str, Any]:
    if not (actors := _actors()):
        raise Refused("the service is not up on this Ray cluster; `livetaps cluster up` starts it")
    with suppress(KeyError, ray.exceptions.RayError):
        report: dict[str, Any] = ray.get(actors["front"].status.remote(), timeout=_ANSWERING)
        return report
    raise Refused(
        "the front does not answer. Ray restarts it as soon as its machine is in the cluster; "
        "to move it, run `livetaps cluster down`, and then `up` on another machine"
    )


def down() -> bool:
    """Whether there was anything to stop."""
    actors = _actors()
    front = [actors.pop("front")] if "front" in actors else []
    shards = list(actors.values())
    for group in (front, shards):  # the front has the rest of the feed to hand over
        ray.wait([actor.stop.remote() for actor in group], num_returns=len(group), timeout=_STOPPING)
    for actor in (*shards, *front):  # and its lock on the folder must outlast the shards
        ray.kill(actor)
    return bool(front or shards)


def _actors() -> dict[str, Any]:
    actors = {}
    for name in ray.util.list_named_actors():
        with suppress(ValueError):  # it has just ended
            actors[name] = ray.get_actor(name)
    return actors


def _already_up() -> Refused:
    return Refused(
        "the service is already up on this Ray cluster; see `livetaps cluster status`, "
        "or run `livetaps cluster down` first"
    )


def _start_shard(index: int, plan: Plan) -> Any:
    kind = ray.remote(num_cpus=_SHARD_CPUS, scheduling_strategy="SPREAD", **_LASTING)(ShardActor)
    return kind.options(name=f"shard-{index}").remote(index, plan)


def _start_front(plan: Plan, webhook: Receiver | None, shards: list[Any]) -> Any:
    """On this machine, since its address is the one that users keep. It waits for a reboot to end."""
    here = {
        "resources": {f"node:{plan.front_host}": 0.001},
        "scheduling_strategy": preferring(ray.get_runtime_context().get_node_id()),
    }
    kind = ray.remote(num_cpus=0, **here, **_LASTING)(FrontActor)
    return kind.options(name="front").remote(plan, webhook, shards)


def _when_serving(front: Any) -> dict[str, Any]:
    deadline = time.monotonic() + _STARTING
    while (left := deadline - time.monotonic()) > 0:
        with suppress(ray.exceptions.GetTimeoutError, ray.exceptions.ActorUnavailableError):
            report: dict[str, Any] = ray.get(front.status.remote(), timeout=left)
            for part in (report, *report["shards"]):
                if part["failure"]:
                    raise Refused(part["failure"])
            if all(shard["endpoint"] for shard in report["shards"]):
                return report
        time.sleep(0.1)
    raise Refused(f"Ray did not start the service in {_STARTING:.0f} s; `ray status` shows what it waits for")
