"""What can be asked of a service and of a stream, once for both kinds of client.

Each verb hands its steps to `_run`. `Client` returns the result, and `AsyncClient` something to await.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from livetaps import wire
from livetaps.errors import Refused
from livetaps.files import replacing
from livetaps.samples import numbers
from livetaps.spec import resolve
from livetaps_client.link import Link
from livetaps_client.session import Reply, Steps
from livetaps_client.writer import Writer

_SETTABLE = ("mu", "frozen", "weights", "offset", "settings")


class ServiceVerbs(ABC):
    def __init__(self, endpoint: str | None = None, timeout: float = 10.0) -> None:
        """Without an endpoint, LIVETAPS_ENDPOINT or else the default. `timeout` is in seconds of silence."""
        self._link = Link(endpoint, timeout)
        self._session, self.endpoint = self._link.session, self._link.endpoint
        self._writers: dict[str, Writer] = {}
        self._closed = False

    @abstractmethod
    def _run(self, steps: Steps[Any], name: str | None = None) -> Any:
        """Verbs that give the same name take turns."""

    @abstractmethod
    def _handle(self, writer: Writer) -> Any: ...

    def info(self) -> Any:
        return self._run(self._session.ask({"op": "info"}))

    def list(self) -> Any:
        """For each stream, a dict of its name (`stream`), `algorithm`, `taps` and stats."""

        def steps() -> Steps[Any]:
            for writer in tuple(self._writers.values()):
                yield from writer.settle()
            return (yield from self._session.ask({"op": "list"}))["streams"]

        return self._run(steps())

    def open(
        self,
        name: str,
        algorithm: str | None = None,
        *,
        replace: bool = False,
        settings: dict[str, Any] | None = None,
        **keys: Any,
    ) -> Any:
        """Create a stream from the keys of a spec, or resume the one that they created."""
        spec = resolve({"algorithm": algorithm} | keys)
        return self._attach(name, {"op": "open", "spec": spec, "replace": replace, "settings": settings})

    def load(self, name: str, path: str | os.PathLike[str], *, replace: bool = False) -> Any:
        """Create a stream from a saved filter."""
        return self._attach(name, {"op": "open", "saved": Path(path).read_bytes(), "replace": replace})

    def stream(self, name: str) -> Any:
        """A stream that exists already."""
        return self._attach(name, {"op": "get"})

    def delete(self, name: str) -> Any:
        def steps() -> Steps[None]:
            if writer := self._writers.get(name):
                with suppress(Refused):
                    yield from writer.settle()
            yield from self._session.ask({"op": "delete", "stream": name})
            if writer := self._writers.pop(name, None):
                writer.abandon()

        return self._run(steps(), wire.check_name(name))

    def _attach(self, name: str, request: dict[str, Any]) -> Any:
        def steps() -> Steps[Any]:
            if writer := self._writers.get(name):
                yield from writer.settle()
            return self._adopt(name, (yield from self._session.ask(request | {"stream": name})))

        return self._run(steps(), wire.check_name(name))

    def _adopt(self, name: str, opened: Reply) -> Any:
        writer = self._writers.get(name)
        if writer and writer.epoch == opened["epoch"]:
            writer.reshape(opened["spec"])
            writer.next = opened["count"]
        else:
            if writer:
                writer.abandon()
            writer = self._writers[name] = Writer(self._session, name, opened)
        return self._handle(writer)

    def _flush_all(self) -> Steps[None]:
        """All are tried, and then the first refusal is raised."""
        refusals = []
        for writer in tuple(self._writers.values()):
            try:
                if writer.owes:
                    yield from writer.flush()
            except Refused as error:
                refusals.append(error)
        if refusals:
            raise refusals[0]

    def _dispatch_all(self) -> bool:
        """Done between verbs, so that sends go out by themselves. False once nothing is left."""
        for writer in tuple(self._writers.values()):
            if writer.batched:
                writer.dispatch()
        self._link.transmit()
        heard = False
        while self._link.receive(False):
            heard = True
        if not heard and self._session.unanswered:
            self._link.tick()
        return bool(self._session.unanswered)

    def _require_open(self) -> None:
        if self._closed:
            raise Refused("this client is closed")


class StreamVerbs:
    """A stream in the service. It has `Filter`'s verbs, with the same meaning."""

    def __init__(self, client: ServiceVerbs, writer: Writer) -> None:
        self._client, self._writer, self.name = client, writer, writer.name

    def process(self, x: Any = None, d: Any = None) -> Any:
        """y and e. Large arrays are cut into pushes, which are pipelined."""
        return self._client._run(self._writer.process(x, d), self.name)

    def flush(self) -> Any:
        """Wait until all that was sent is processed and on disk."""
        return self._client._run(self._writer.flush(), self.name)

    def get(self) -> Any:
        """`spec`, `settings`, `count`, `synced`, `stats`, `weights` and `offset`, all from one moment."""
        return self._ask("get", self._described)

    def set(self, **changes: Any) -> Any:
        """Change any of `mu`, `frozen`, `weights`, `offset` and `settings`."""
        for name, value in changes.items():
            if name not in _SETTABLE:
                raise Refused(f"{name} cannot be set on a stream; what can: {', '.join(_SETTABLE)}")
            if name in ("weights", "offset") and value is not None:
                array = numbers(name, value, self._writer.shapes.dtype)
                changes[name] = array.tobytes()
                if name == "weights":
                    changes = changes | {"shape": array.shape}
        return self._ask("set", lambda _: None, **changes)

    def reset(self) -> Any:
        return self._ask("set", lambda _: None, reset=True)

    def forecast(self, steps: int = 1) -> Any:
        return self._ask("forecast", lambda reply: wire.unpack_array(reply, "y"), steps=steps)

    def save(self, path: str | os.PathLike[str]) -> Any:
        """Write a file for `Filter.load` or `Client.load`."""

        def write(reply: Reply) -> None:
            with replacing(path) as draft:
                draft.write_bytes(reply["saved"])

        return self._ask("save", write)

    @property
    def weights(self) -> Any:
        return self._one("weights")

    @property
    def offset(self) -> Any:
        return self._one("offset")

    @property
    def count(self) -> Any:
        return self._one("count")

    @property
    def spec(self) -> Any:
        return self._one("spec")

    @property
    def stats(self) -> Any:
        return self._one("stats")

    def __repr__(self) -> str:
        return f"<stream {self.name!r} at {self._client.endpoint}>"

    def _one(self, key: str) -> Any:
        return self._ask("get", lambda reply: self._described(reply)[key])

    def _described(self, reply: Reply) -> Reply:
        self._writer.release(reply["synced"])
        offset = reply.get("offset")
        if offset is not None:
            offset = np.array(offset, np.finfo(reply["dtype"]).dtype).ravel().view(reply["dtype"])
            offset = offset if offset.size > 1 else offset[0]
        return reply | {"weights": wire.unpack_array(reply, "weights"), "offset": offset}

    def _ask(self, op: str, read: Callable[[Reply], Any], **fields: Any) -> Any:
        def steps() -> Steps[Any]:
            yield from self._writer.settle()
            return read((yield from self._client._session.ask(self._writer.request(op, **fields))))

        return self._client._run(steps(), self.name)
