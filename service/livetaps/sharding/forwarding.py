"""What the front does with each request: pass it to its stream's shard, or put together several answers."""

import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from livetaps import wire
from livetaps.errors import Failed, Refused
from livetaps.server.tasks import Tasks, finished
from livetaps.sharding.glance import split
from livetaps.sharding.hop import Call, Hop, Reply, answer, encoded
from livetaps.sharding.lanes import Done
from livetaps.sharding.placement import shard_of

log = logging.getLogger("livetaps.server")

_SHARED_OUT = ("streams", "memory_bytes")  # the limits of which each shard has a part


class _Listing(msgspec.Struct):
    ok: bool
    streams: list[msgspec.Raw] = []
    damaged: dict[str, str] = {}


class _Row(msgspec.Struct):
    stream: str


_listing, _row = msgspec.msgpack.Decoder(_Listing).decode, msgspec.msgpack.Decoder(_Row).decode


class Forwarding:
    def __init__(self, hops: list[Hop], tasks: Tasks, prefixes: set[bytes], about: Reply) -> None:
        self._hops, self._tasks, self._prefixes, self._about = hops, tasks, prefixes, about
        self.refusals: Counter[str] = Counter()  # by code, of those that no shard saw
        self._table: dict[type, Callable[[Any], Awaitable[Reply]]] = {
            wire.Info: self._info,
            wire.List: self._list,
            wire.Figures: self._figures,
            wire.Clone: self._clone,
            wire.Push: self._spread,
            wire.Unreadable: self._refuse,
        }

    def serve(self, request: wire.Request, frame: bytes, since: float, done: Done) -> None:
        if isinstance(request, wire.ForStream) and not self._spans_shards(request):
            self._hop_of(request.stream).call(Call(request, frame, done, since))
        else:
            self._tasks.start(self._compose(request, done))

    def _hop_of(self, name: str) -> Hop:
        return self._hops[shard_of(name, len(self._hops))]

    def _spans_shards(self, request: wire.ForStream) -> bool:
        if type(request) is wire.Push:
            return bool(request.also)
        return type(request) is wire.Clone and self._hop_of(request.to) is not self._hop_of(request.stream)

    async def _compose(self, request: wire.Request, done: Done) -> None:
        try:
            reply = await self._table[type(request)](request)
        except Refused as error:
            self.refusals[error.code] += 1
            reply = wire.refusal(error)
        except Exception:
            log.exception("A request failed unexpectedly.")
            reply = wire.refusal(Failed("the front failed on this request; its log has the details"))
        done(encoded(request, reply))

    async def _refuse(self, request: wire.Unreadable) -> Reply:
        raise request.error

    async def _figures(self, request: wire.Figures) -> Reply:
        raise Refused("figures are those of one shard: ask it, at its endpoint in info's shards")

    async def _info(self, request: wire.Info) -> Reply:
        """From what the shards last said, so that a busy one does not delay it."""
        hops, subscribed = self._hops, {}
        if request.subscribed is not None or not all(hop.info for hop in hops):
            question = wire.Info(subscribed=request.subscribed)
            replies = [await answer(asked) for asked in [hop.ask(question, hasty=True) for hop in hops]]
            if request.subscribed is not None:
                everywhere = all(reply["subscribed"] for reply in replies if reply["ok"])
                subscribed = {"subscribed": everywhere and request.subscribed.encode() in self._prefixes}
        known = next((hop.info for hop in hops if hop.info), None) or await answer(hops[0].ask(wire.Info()))
        if not known["ok"]:
            return known
        limits = {key: sum((hop.info or known)["limits"][key] for hop in hops) for key in _SHARED_OUT}
        whole: Reply = {
            "limits": known["limits"] | limits,
            "opening": sum(hop.info["opening"] for hop in hops if hop.greeted),
            "shards": [hop.endpoint for hop in hops],
        }
        if away := [index for index, hop in enumerate(hops) if hop.away]:
            whole["away"] = away
        common = {key: value for key, value in known.items() if key not in ("shard", "subscribed")}
        return common | whole | self._about | subscribed

    async def _list(self, request: wire.List) -> Reply:
        asked = [hop.ask(wire.List(recent=request.recent), hasty=True) for hop in self._hops]
        parts = [_listing(await finished(each)) for each in asked]
        reply = {
            "ok": True,
            "streams": sorted((row for part in parts for row in part.streams), key=lambda r: _row(r).stream),
            "damaged": {name: cause for part in parts for name, cause in part.damaged.items()},
        }
        away = [index for index, part in enumerate(parts) if not part.ok]
        return reply | {"away": away} if away else reply

    async def _clone(self, request: wire.Clone) -> Reply:
        name = wire.check_name(request.to)
        extract = wire.Extract(stream=request.stream, epoch=request.epoch, at=request.at)
        source = await answer(self._hop_of(request.stream).ask(extract))
        if not source["ok"]:
            return source
        return await answer(self._hop_of(name).ask(wire.Implant(stream=name, past=source["past"])))

    async def _spread(self, push: wire.Push) -> Reply:
        parts = split(push, len(self._hops))
        asked = [(part, self._hops[index].ask(part)) for index, part in parts.items()]
        replies: dict[str, Reply] = {}
        for part, each in asked:
            reply = await answer(each)
            # A refusal of the whole part stands for each of its streams.
            replies |= dict.fromkeys(part.also or (), reply) | reply.pop("also", {})
        also = {name: replies[name] for name in push.also or () if name != push.stream}
        return replies[push.stream] | {"also": also}
