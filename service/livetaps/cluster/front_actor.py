"""The front as a Ray actor, and how it learns where the shards are."""

import logging
import os
import threading
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from livetaps.cluster.connection import ray, reason
from livetaps.cluster.plan import Plan
from livetaps.cluster.shard_actor import Home
from livetaps.errors import Refused
from livetaps.receiver import Receiver
from livetaps.server.process import allow_many_files, settle_in
from livetaps.sharding.front import Front
from livetaps.sharding.hop import HUNG
from livetaps.store.disk import Disk
from livetaps.store.folder import claim

log = logging.getLogger("livetaps.cluster")

_TICK = 0.1  # seconds. Silence is counted in these, so that a pause of the front counts for nothing
_TRY_AGAIN = 1.0  # seconds after a failure to start


@dataclass
class Watch:
    """What the front knows of one shard."""

    actor: Any
    home: Home | None = None
    lives: int = 0
    failure: str | None = None  # why it cannot start

    def report(self) -> dict[str, Any]:
        home = self.home
        return {
            "endpoint": home and home.address.requests,
            "node": home and home.node,
            "pid": home and home.pid,
            "restarts": max(self.lives - 1, 0),
            "failure": self.failure,
        }


class FrontActor:
    """It keeps a question standing with each shard: where are you?

    Ray takes the question to the actor's present life alone, and fails it when that ends. An earlier life
    that still runs is never asked, and so has no way to displace its successor.
    """

    def __init__(self, plan: Plan, webhook: Receiver | None, shards: list[Any]) -> None:
        plan.start_log(plan.options["log"])
        allow_many_files()
        self._plan, self._webhook, self._watches = plan, webhook, [Watch(actor) for actor in shards]
        self._front: Front | None = None
        self._failure: str | None = None
        self._stopping, self._stopped = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._serve, name="livetaps-front")
        self._thread.start()

    def status(self) -> dict[str, Any]:
        front = self._front
        return {
            **{key: front and getattr(front, key) for key in ("endpoint", "publish", "feed", "metrics")},
            "state": str(self._plan.state),
            "node": ray.get_runtime_context().get_node_id(),
            "pid": os.getpid(),
            "failure": self._failure,
            "shards": [watch.report() for watch in self._watches],
        }

    def stop(self) -> None:
        """Returns once the shards have all that the front held. The folder stays locked."""
        self._stopping.set()
        while self._thread.is_alive():
            if self._front:
                self._front.stop()
            self._thread.join(_TICK)

    def _serve(self) -> None:
        try:
            if front := self._open_when_possible():
                settle_in()
                for index in range(self._plan.shards):
                    threading.Thread(target=self._follow, args=(front, index), daemon=True).start()
                log.info("Serving on %s (publish %s, feed %s).", front.endpoint, front.publish, front.feed)
                front.run()
        except Exception:
            log.exception("The front has failed.")
            os._exit(1)  # for Ray to restart it
        self._stopped.set()

    def _open_when_possible(self) -> Front | None:
        """After a restart, the last life may hold the ports and the lock for a moment."""
        plan = self._plan
        while not self._stopping.is_set():
            try:
                with ExitStack() as undo:
                    undo.callback(os.close, claim(plan.state, Disk()))
                    self._front = Front(shards=plan.shards, webhook=self._webhook, **plan.options)
                    self._failure = None
                    undo.pop_all()
                return self._front
            except (Refused, OSError) as error:
                self._failure = str(error)
                log.error("The front cannot start: %s", error)
                self._stopping.wait(_TRY_AGAIN)
        return None

    def _follow(self, front: Front, index: int) -> None:
        watch, last = self._watches[index], None
        while not self._stopped.is_set():
            try:
                home, watch.failure = self._ask(watch), None
            except ray.exceptions.RayTaskError as error:
                home, watch.failure = None, reason(error)
                log.error("Shard %d cannot start: %s", index, watch.failure)
            except ray.exceptions.RayError:
                home = None
            if home != watch.home:
                front.place(index, home.address if home else None)
                log.info("Shard %d is %s.", index, f"at {home.address.requests}" if home else "down")
                watch.lives += home not in (None, last)
                watch.home, last = home, home or last
            if not home:
                self._stopped.wait(_TRY_AGAIN if watch.failure else _TICK)

    def _ask(self, watch: Watch) -> Home | None:
        """Ray notices a process that ends and a node that falls silent, but not a process that hangs."""
        answer, silence = watch.actor.home.remote(watch.home), 0.0
        while not ray.wait([answer], timeout=_TICK)[0]:
            silence += _TICK
            if watch.home and silence > HUNG and not self._stopped.is_set():
                ray.kill(watch.actor, no_restart=False)
                return None
        home: Home = ray.get(answer)
        return home
