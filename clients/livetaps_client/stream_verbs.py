"""What can be asked of a stream, once for both kinds of client."""

import math
import os
from collections.abc import Sequence
from functools import partial
from typing import Any, Generic, NoReturn

import numpy as np

from livetaps import wire
from livetaps.errors import Refused
from livetaps.files import replacing
from livetaps.members import checked_members
from livetaps.samples import Array, indices, numbers
from livetaps.spec import Spec
from livetaps.spec.kinds import Integer
from livetaps_client.history import History, Limits, index_or_none, read_history, read_span
from livetaps_client.instants import instant_or_none
from livetaps_client.messages import with_arrays
from livetaps_client.offers import Released, names_of
from livetaps_client.service_verbs import Handle, ServiceVerbs
from livetaps_client.session import Reply, Steps
from livetaps_client.twins import reading, verb
from livetaps_client.writer import Writer

_SETTABLE = ("mu", "frozen", "weights", "offset", "settings")
_BUILT_ON_PUSHES = ("set", "learn", "clone")
_ANSWERED_FROM_DISK = ("flush", "set")  # all that came before is on disk too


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
        if "join" in (changes.get("settings") or {}):
            self._writer.resume((yield from self._ask("get")))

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
        reply = yield from self._ask("learn", d=flat.tobytes(), at=at, t=instant_or_none("t", t))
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
        start = index_or_none("start", start)
        moments = Integer(1, wire.MOST_MOMENTS).check("moments", moments)
        reply = yield from self._ask("history", at=start, moments=moments)
        return dict(zip(reply["counts"], wire.unpack_array(reply, "weights"), strict=True))

    @verb
    def clone(self, name: str, at: int | None = None) -> Steps[Handle]:
        """A new stream that is this one as it was with `at` samples taken. By default, as it is now."""
        opened = yield from self._ask("clone", to=wire.check_name(name), at=index_or_none("at", at))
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
        writer, if_resent = self._writer, None
        yield from writer.settle()
        if not fields.get("settings"):  # with `at`, a joined stream would not first let through what waits
            count = writer.next if writer.feeds else (yield from self._ask("history", samples=0))["count"]
            if_resent = {"at": count}
        yield from self._ask("set", if_resent, **fields)

    def _ask(self, op: str, if_resent: Reply | None = None, /, **fields: Any) -> Steps[Reply]:
        writer, session, kept = self._writer, self._client._session, self._writer.kept
        yield from writer.settle()
        if session.may_have_shards and kept.calls and (op in _BUILT_ON_PUSHES or fields.get("drain")):
            yield from session.sync([kept])  # or else a successor could do this without them
            yield from writer.settle()
        reply = yield from session.ask(kept.request(op, **fields), if_resent)
        if writer.owes:  # a kept push may have been refused on the way, after a restart
            yield from writer.settle()
        kept.release(math.inf if op in _ANSWERED_FROM_DISK else reply.get("synced", 0))
        return reply
