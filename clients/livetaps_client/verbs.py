"""What can be asked of a service and of a stream, once for both kinds of client."""

import builtins
import logging
import math
import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Generic, NoReturn, TypeVar

import numpy as np

from livetaps import wire
from livetaps.errors import Refused
from livetaps.files import replacing
from livetaps.members import checked_members
from livetaps.samples import Array, indices, numbers
from livetaps.spec import Spec, resolve
from livetaps.spec.files import FilePath, over_file
from livetaps.spec.kinds import Integer
from livetaps_client.history import INDEX, History, Limits, read_history, read_span
from livetaps_client.instants import instant
from livetaps_client.kept import Kept
from livetaps_client.keys import KeyFile, Keys
from livetaps_client.link import Link
from livetaps_client.offers import Released, names_of
from livetaps_client.session import Reply, Result, Steps
from livetaps_client.twins import reading, verb
from livetaps_client.writer import Writer

log = logging.getLogger("livetaps.client")

Handle = TypeVar("Handle")
_SETTABLE = ("mu", "frozen", "weights", "offset", "settings")
_BUILT_ON_PUSHES = ("set", "learn", "clone")
_ARRAYS = {"d", "y", "e", "weights", "low", "high", "rms"}


def with_arrays(fields: Reply) -> Reply:
    """A reply or a publication, with NumPy arrays for its payload."""
    arrays = {name: wire.unpack_array(fields, name) for name in fields.keys() & _ARRAYS}
    if isinstance(fields.get("t"), bytes):
        arrays["t"] = np.frombuffer(fields["t"]).copy()
    if (offset := fields.get("offset")) is not None:
        dtype = np.dtype(fields["dtype"])
        offset = np.array(offset, np.finfo(dtype).dtype)
        offset = (offset.view(dtype)[..., 0] if dtype.kind == "c" else offset)[()]
    return fields | arrays | ({"offset": offset} if "weights" in arrays else {})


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
            kept.release(np.inf)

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


class StreamVerbs(Generic[Handle]):
    """A stream in the service. It has `Filter`'s verbs, with the same meaning."""

    def __init__(self, client: ServiceVerbs[Handle], writer: Writer) -> None:
        self._client, self._writer, self.name = client, writer, writer.name

    @verb
    def flush(self, drain: bool = False) -> Steps[None]:
        """Wait until all that was sent is processed and on disk. `drain` ends the wait of a joined stream."""
        yield from self._ask("flush", drain=drain)

    @verb
    def offer(
        self,
        t: Any,
        x: Any = None,
        d: Any = None,
        *,
        input: str | int | None = None,
        boot: wire.Token = None,
        at: int | None = None,
        also: str | Sequence[str] = (),
        sure: bool = False,
    ) -> Steps[Released]:
        """With `join`: one source's samples, for this stream and those in `also`. It is safe to repeat.

        `input` says which column x is. `at` is the sender's own count of samples since its `boot`.
        """
        names = names_of(also)
        others = map(self._client._kept_for, dict.fromkeys(names or ()))
        return self._writer.offer(t, x, d, input, others, boot=boot, at=at, also=names, sure=sure)

    @verb
    def get(self) -> Steps[Reply]:
        """`spec`, `settings`, `count`, `synced`, `first`, `stats`, `weights` and `offset`, of one moment."""
        return with_arrays((yield from self._ask("get")))

    @verb
    def recent(self, points: int = 240) -> Steps[Reply]:
        """The latest `events`, and lists of the latest `age`, `count`, `mse`, `reduction_db` and `mu`."""
        reply = yield from self._ask("get", recent=Integer(1, 2**62).check("points", points))
        return dict(reply["recent"])

    @verb
    def set(self, /, **changes: Any) -> Steps[None]:
        """Change any of `mu` (its schedule starts afresh), `frozen`, `weights`, `offset` and `settings`."""
        fields = dict(changes)
        for name, value in changes.items():
            if name not in _SETTABLE:
                raise Refused(f"{name} cannot be set on a stream; what can: {', '.join(_SETTABLE)}")
            if name in ("weights", "offset") and value is not None:
                array = numbers(name, value, self._writer.shapes.dtype)
                fields |= {name: array.tobytes()} | ({"shape": array.shape} if name == "weights" else {})
        yield from self._change(**fields)
        if "join" in (settings := changes.get("settings") or {}):
            self._writer.joined = bool(settings["join"])
            self._writer.next = (yield from self._ask("get"))["count"]

    @verb
    def reset(self, members: Any = None) -> Steps[None]:
        """Forget the weights and the signals, and start the schedule again. `count` stays.

        In a bank, `members` confines that to those with these indices.
        """
        chosen = checked_members(members, self._writer.shapes.members)
        yield from self._change(reset=True, members=None if chosen is None else chosen.tolist())

    @verb
    def learn(self, d: Any, at: Any = None, *, t: Any = None) -> Steps[tuple[Any, Any]]:
        """Adapt to measurements of earlier samples that came without one, each exactly once. Gives y and e.

        `at` is the sample of d's first row, or lists the sample of each. Or `t` is the first's time.
        """
        shapes = self._writer.shapes
        flat, time = shapes.measurements(d)
        if at is not None:
            at = indices(at, math.prod(time)).tolist() if np.ndim(at) else indices(at, 1).item()
        t = None if t is None else instant("t", t)
        reply = yield from self._ask("learn", d=flat.tobytes(), at=at, t=t)
        y, e = (np.frombuffer(reply[name], shapes.dtype).reshape(time + shapes.y_row).copy() for name in "ye")
        return y[()], e[()]

    def fit(self, x: Any = None, d: Any = None, **options: Any) -> NoReturn:
        """Always refused: epochs over a training set have no place in a stream's one order of samples."""
        raise Refused(
            "a stream takes each sample once, so train a copy and put it in the stream's place: "
            "stream.save(path); f = Filter.load(path); f.fit(x, d); f.save(path); "
            f"client.load({self.name!r}, path, replace=True)"
        )

    @verb
    def forecast(self, steps: int = 1) -> Steps[Array]:
        """With `predict`: the next values of d."""
        return wire.unpack_array((yield from self._ask("forecast", steps=steps)), "y")

    @verb
    def save(self, path: str | os.PathLike[str]) -> Steps[None]:
        """Write a file for `Filter.load` or `Client.load`."""
        reply = yield from self._ask("save")
        with replacing(path) as draft:
            draft.write_bytes(reply["saved"])

    @verb
    def history(
        self, start: int | None = None, stop: int | None = None, *, since: Any = None, until: Any = None
    ) -> Steps[History]:
        """x, d, y, e and t from sample `start` or time `since`, up to sample `stop` or time `until`.

        By default, all that are kept.
        """
        return read_history(partial(self._ask, "history"), Limits(start, stop, since, until))

    @verb
    def span(
        self, start: int | None = None, stop: int | None = None, *, since: Any = None, until: Any = None
    ) -> Steps[range]:
        """The indices that `history` would give, for reading them a part at a time."""
        start, stop, _ = yield from read_span(
            partial(self._ask, "history"), Limits(start, stop, since, until)
        )
        return range(start, stop)

    @verb
    def past_weights(self, start: int | None = None, moments: int = 48) -> Steps[dict[int, Array]]:
        """By count, at up to so many moments from sample `start` until now; by default, from `first`."""
        start = None if start is None else INDEX.check("start", start)
        moments = Integer(1, wire.MOST_MOMENTS).check("moments", moments)
        reply = yield from self._ask("history", at=start, moments=moments)
        return dict(zip(reply["counts"], wire.unpack_array(reply, "weights"), strict=True))

    @verb
    def clone(self, name: str, at: int | None = None) -> Steps[Handle]:
        """A new stream that is this one as it was with `at` samples taken. By default, as it is now."""
        at = None if at is None else INDEX.check("at", at)
        opened = yield from self._ask("clone", to=wire.check_name(name), at=at)
        return self._client._handle(self._client._writer_for(name, opened))

    @reading
    def weights(self) -> Steps[Array]:
        return self._field("weights")

    @reading
    def offset(self) -> Steps[Any]:
        return self._field("offset")

    @reading
    def count(self) -> Steps[int]:
        return self._field("count")

    @reading
    def spec(self) -> Steps[Spec]:
        return self._field("spec")

    @reading
    def stats(self) -> Steps[dict[str, Any]]:
        return self._field("stats")

    @reading
    def member_stats(self) -> Steps[dict[str, Array] | None]:
        members = (yield from self._ask("get", member_stats=True))["member_stats"]
        return {name: np.array(values) for name, values in members.items()} if members else None

    def __repr__(self) -> str:
        return f"<stream {self.name!r} at {self._client.endpoint}>"

    def _run(self, steps: Steps[Any]) -> Any:
        return self._client._run(steps, self.name)

    def _field(self, key: str) -> Steps[Any]:
        return with_arrays((yield from self._ask("get")))[key]

    def _change(self, **fields: Any) -> Steps[None]:
        """If it goes again, it names the count that it was for, and so is not made at a later one too."""
        count = (yield from self._ask("history", samples=0))["count"]
        # With `at`, the service would not first let through what waits in a joined stream.
        yield from self._ask("set", None if fields.get("settings") else {"at": count}, **fields)

    def _ask(self, op: str, if_resent: Reply | None = None, /, **fields: Any) -> Steps[Reply]:
        writer, session, kept = self._writer, self._client._session, self._writer.kept
        yield from writer.settle()
        if session.shards and kept.calls and (op in _BUILT_ON_PUSHES or fields.get("drain")):
            yield from session.sync([kept])  # or else a successor could do this without them
            yield from writer.settle()
        reply = yield from session.ask(kept.request(op, **fields), if_resent)
        if writer.owes:  # a kept push may have been refused on the way, after a restart
            yield from writer.settle()
        kept.release(np.inf if op == "flush" else reply.get("synced", 0))
        return reply
