"""The ways in that a server and a front both have: the three sockets with their keys, and the metrics."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import zmq

from livetaps.errors import Refused
from livetaps.server import sockets
from livetaps.server.access import access_for
from livetaps.server.figures import Snapshot
from livetaps.server.question import Question
from livetaps.server.tasks import Tasks
from livetaps.server.webhook import Webhook

log = logging.getLogger("livetaps.server")


class Doors:
    """Making it only checks the options."""

    def __init__(self, options: dict[str, Any], shard: bool = False) -> None:
        self._options = options
        self._addresses = sockets.endpoints(options["bind"], options["publish"], options["feed"])
        self.access = access_for(self._addresses, options, shard)
        self.on_bound_again: Callable[[], None] = lambda: None  # the publishing socket must be read anew
        if options["metrics_token"] and not options["metrics"]:
            raise Refused("--metrics-token needs --metrics, the address to serve them on")

    def open(self, context: zmq.Context[sockets.Socket], tasks: Tasks, stack: ExitStack) -> sockets.Sockets:
        self._tasks, self._stack, access = tasks, stack, self.access
        if access:
            access.start(context)
            stack.callback(access.stop)
            access.on_removal = partial(tasks.call_soon, self._drop_subscribers)
        self._sockets = sockets.bound(context, self._addresses, access.protect if access else None)
        self.endpoints = [socket.getsockopt_string(zmq.LAST_ENDPOINT) for socket in self._sockets]
        return self._sockets

    def serve_metrics(
        self,
        snapshots: Callable[[], Awaitable[list[Snapshot]]],
        fault: Callable[[], Awaitable[str | None]],
        webhook: Webhook | None,
    ) -> str:
        """Gives their URL. Both functions are tasks for the loop."""
        from livetaps.server.exporter import Exporter
        from livetaps.server.metrics import page

        options, outcomes = self._options, webhook.outcomes if webhook else None
        figures, health = Question(self._tasks, snapshots), Question(self._tasks, fault)
        exporter = Exporter(options["metrics"], options["metrics_token"], options["insecure"])
        self._stack.callback(exporter.close)
        exporter.start(lambda: page(figures.ask(), options["metrics_streams"], outcomes), health.ask)
        return exporter.url

    def _drop_subscribers(self) -> None:
        try:
            sockets.bind_again(self._sockets.publish, self.endpoints[1])
        except Refused as error:
            log.error("Nothing is published any more: %s", error)
        self.on_bound_again()
