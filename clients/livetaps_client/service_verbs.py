"""What can be asked of a service, once for both kinds of client."""

import builtins
import logging
import math
import os
from abc import ABC, abstractmethod
from collections import deque
from pathlib import Path
from typing import Any, Generic, TypeVar

from livetaps import wire
from livetaps.errors import Refused
from livetaps.spec import resolve
from livetaps.spec.files import FilePath, over_file
from livetaps_client.history import INDEX
from livetaps_client.kept import Kept
from livetaps_client.keys import KeyFile, Keys
from livetaps_client.link import Link
from livetaps_client.session import Reply, Result, Steps
from livetaps_client.twins import verb
from livetaps_client.writer import Writer

log = logging.getLogger("livetaps.client")

Handle = TypeVar("Handle")


class ServiceVerbs(ABC, Generic[Handle]):
    def __init__(
        self,
        endpoint: str | None = None,
        timeout: float = 10.0,
        *,
        secret_key: KeyFile = None,
        server_key: KeyFile = None,
        connect_timeout: float | None = None,
    ) -> None:
        """Without an endpoint, LIVETAPS_ENDPOINT or else the default. `timeout` is in seconds of silence."""
        self._link = Link(endpoint, timeout, Keys(secret_key, server_key), connect_timeout)
        self._session, self.endpoint = self._link.session, self._link.endpoint
        self._writers: dict[str, Writer] = {}
        self._lingering: deque[Writer] = deque()  # those that may have a batch to dispatch
        self._closed = False
        self._prepare()

    @abstractmethod
    def _prepare(self) -> None:
        """Set up what this kind of client waits with."""

    @abstractmethod
    def _run(self, steps: Steps[Any], name: str | None = None) -> Any:
        """Verbs that give the same name take turns."""

    @abstractmethod
    def _handle(self, writer: Writer) -> Handle: ...

    def _in_turn(self, name: str, steps: Steps[Result]) -> Steps[Result]:
        """For a verb of the service that concerns one stream."""
        return steps

    @verb
    def info(self, subscribed: str | None = None) -> Steps[Reply]:
        """The service's `protocol`, `version`, `limits`, and `publish` and `feed` endpoints."""
        return self._session.ask({"op": "info", "subscribed": subscribed})

    @verb
    def list(self, recent: int = 0) -> Steps[builtins.list[Reply]]:
        """For each stream, its name (`stream`) and `damaged`: the cause, or else None and what follows.

        That is `algorithm`, `taps`, `bank` and the stats; and with `recent`, what `Stream.recent` gives.
        """
        yield from self._drain_all()
        session, request = self._session, {"op": "list", "recent": INDEX.check("recent", recent)}
        reply = yield from session.ask(request)
        if session.minding and (
            lacking := [
                kept
                for row in reply["streams"]
                if (kept := session.keepers.get(row["stream"])) and kept.go_on_from(row["count"])
            ]
        ):
            yield from session.sync(lacking)
            reply = yield from session.ask(request)
        if away := reply.get("away"):
            log.warning("The list lacks the streams of shards that are down: %s.", ", ".join(map(str, away)))
        rows = [row | {"damaged": None} for row in reply["streams"]]
        rows += ({"stream": name, "damaged": cause} for name, cause in reply["damaged"].items())
        return sorted(rows, key=lambda row: row["stream"])

    @verb
    def open(
        self,
        /,
        name: str,
        algorithm: str | None = None,
        *,
        spec: FilePath | None = None,
        replace: bool = False,
        settings: dict[str, Any] | None = None,
        **keys: Any,
    ) -> Steps[Handle]:
        """Create a stream from the keys of a spec, or resume the one that they created.

        `spec` is a spec file. Keys that are given here override its keys.
        """
        resolved = resolve(over_file(spec, {"algorithm": algorithm} | keys))
        request = {"op": "open", "spec": resolved, "replace": replace, "settings": settings}
        return self._in_turn(wire.check_name(name), self._attach(name, request))

    @verb
    def load(self, name: str, path: str | os.PathLike[str], *, replace: bool = False) -> Steps[Handle]:
        """Create a stream from a saved filter."""
        request = {"op": "open", "saved": Path(path).read_bytes(), "replace": replace}
        return self._in_turn(wire.check_name(name), self._attach(name, request))

    @verb
    def stream(self, name: str) -> Steps[Handle]:
        """A stream that exists already."""
        return self._in_turn(wire.check_name(name), self._attach(name, {"op": "get"}))

    @verb
    def delete(self, name: str) -> Steps[None]:
        return self._in_turn(wire.check_name(name), self._delete(name))

    @verb
    def repair(self, name: str) -> Steps[Reply]:
        """Take a damaged stream back to its last good sample. Gives `repaired` and `count`."""
        return self._in_turn(wire.check_name(name), self._repair(name))

    @verb
    def flush(self, disk: bool = True) -> Steps[None]:
        """`Stream.flush` for all its streams together. Without `disk`, it waits only until they are taken."""
        yield from self._drain_all()
        if disk:
            yield from self._session.sync(self._session.keepers.values())
        for writer in tuple(self._writers.values()):
            if writer.owes:
                yield from writer.settle()

    def _delete(self, name: str) -> Steps[None]:
        if writer := self._writers.get(name):
            yield from writer.drain()
        yield from self._session.ask({"op": "delete", "stream": name})
        self._forget(name)

    def _repair(self, name: str) -> Steps[Reply]:
        reply = yield from self._session.ask({"op": "repair", "stream": name})
        if reply["repaired"]:
            self._forget(name)
        return {key: reply[key] for key in ("repaired", "count")}

    def _forget(self, name: str) -> None:
        self._writers.pop(name, None)
        if kept := self._session.keepers.get(name):
            kept.release(math.inf)

    def _kept_for(self, name: str) -> Kept:
        if writer := self._writers.get(name):
            return writer.kept
        return self._session.keepers.get(name) or Kept(self._session, name)

    def _attach(self, name: str, request: Reply) -> Steps[Handle]:
        if writer := self._writers.get(name):
            yield from writer.settle()
            if request.get("replace") and writer.kept.calls:
                yield from self._session.sync([writer.kept])  # what is kept may not fit the new filter
        opened = yield from self._session.ask(request | {"stream": name})
        writer = self._writer_for(name, opened)
        writer.resume(opened)
        return self._handle(writer)

    def _writer_for(self, name: str, opened: Reply) -> Writer:
        if name in self._writers and self._writers[name].epoch != opened["epoch"]:
            self._forget(name)
        if name not in self._writers:
            self._writers[name] = Writer(self._session, name, opened)
        return self._writers[name]

    def _drain_all(self) -> Steps[builtins.list[Writer]]:
        owing = [writer for writer in self._writers.values() if writer.owes]
        for writer in owing:
            writer.dispatch()
        for writer in owing:
            yield from writer.drain()
        return owing

    def _finish(self) -> Steps[None]:
        """Every stream's sends are delivered, and only then is the first refusal raised."""
        self._link.hurry()
        owing = yield from self._drain_all()
        keepers = {writer.kept for writer in owing}
        if self._session.minding and self._link.connected:  # nobody else could tell a shard's successor
            keepers.update(self._session.keepers.values())
        yield from self._session.sync(keepers)
        for writer in owing:
            yield from writer.settle()

    def _linger(self, writer: Writer) -> None:
        writer.listed = True
        self._lingering.append(writer)

    def _dispatch_lingering(self) -> None:
        for _ in range(len(self._lingering)):
            writer = self._lingering.popleft()
            writer.listed = False  # first, so that a send from now on lists it again
            writer.dispatch()

    def _require_open(self) -> None:
        if self._closed:
            raise Refused("this client is closed")
