"""The shards' publications, as those of one service: subscriptions go up to all, and messages come down."""

import logging
import secrets
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
import zmq

from livetaps import wire
from livetaps.errors import Refused
from livetaps.server.replies import MORE, NOW, Tracked, send_frame
from livetaps.server.sockets import Socket
from livetaps.sharding.hop import Connect, Hop, answer
from livetaps.sharding.placement import shard_of
from livetaps.sharding.reactor import Reactor

log = logging.getLogger("livetaps.server")

_JOIN, _LEAVE = b"\x01", b"\x00"
_OVERVIEW, _EVENTS, _WEIGHTS = wire.topic("overview", ""), wire.topic("events"), wire.topic("weights")
_MOST_PREFIXES = wire.MOST_SUBSCRIPTIONS - 2  # which leaves the shards room for the front's own
_LARGE, _MOST_UNREAD = 1 << 17, 128 << 20  # bytes of one stream's weights, and of all the large ones


class _Overview(msgspec.Struct):
    streams: msgspec.Raw
    total: int
    last: bool
    damaged: dict[str, str] = {}


_overview = msgspec.msgpack.Decoder(_Overview).decode


class Merging:
    def __init__(self, socket: Socket, hops: list[Hop], reactor: Reactor, connect: Connect) -> None:
        self._socket, self._hops, self._reactor, self._connect = socket, hops, reactor, connect
        self._descriptor = reactor.watch(socket, self._read_subscription)
        self._sources: dict[int, Socket] = {}
        self._large = Tracked()
        self._put_off: dict[bytes, bytes] = {}  # the latest large weights, while a subscriber is behind
        self._totals: dict[int, int] = {}
        self._passed: dict[int, dict[str, str]] = {}  # the damage of each shard that has ended a pass
        self._told: list[set[str]] = [set() for _ in hops]  # the streams that each has said are damaged
        self.prefixes: set[bytes] = set()
        self.listeners: list[Callable[[str, str, int, str], None]] = []  # of every event

    def place(self, index: int, endpoint: str | None) -> str:
        """Gives a mark. Once the shard has that subscription, it has them all."""
        mark = f"~{secrets.token_hex(8)}"
        if old := self._sources.pop(index, None):
            self._reactor.close(old)
        if endpoint:
            self._sources[index] = source = self._connect(zmq.XSUB)
            self._reactor.watch(source, partial(self._read, index, source))
            source.connect(endpoint)
            for prefix in (*self.prefixes, *([_EVENTS] if self.listeners else ()), mark.encode()):
                source.send(_JOIN + prefix)
        return mark

    def refused(self, name: str | None, message: str) -> None:
        """A message of the feed that no shard was given."""
        try:
            name = wire.check_name(name)
        except Refused:
            name = ""
        self._event(name, "refused", message)
        log.warning("The feed refused a message (events has each one): %s", message)

    async def tell_of_damage(self, index: int) -> None:
        """A shard finds damage as it starts, which may be before the front has subscribed."""
        self._told[index].clear()
        listed = await answer(self._hops[index].ask(wire.List()))
        for name, cause in listed.get("damaged", {}).items():
            if name not in self._told[index]:
                self._event(name, "damaged", cause)

    def tick(self) -> None:
        while self._put_off and self._large.size() <= _MOST_UNREAD:
            topic = next(iter(self._put_off))
            self._publish(topic, self._put_off.pop(topic))

    def _event(self, name: str, event: str, message: str) -> None:
        fields = {"stream": name, "at": 0, "event": event, "message": message}
        self._publish(wire.topic("events", name), wire.encode(fields))

    def _read_subscription(self) -> int:
        frame = self._socket.recv(NOW)
        verb, prefix = frame[:1], frame[1:]
        if prefix in self.prefixes:
            if verb == _LEAVE:
                self.prefixes.remove(prefix)
                self._send_up(frame)
            elif verb == _JOIN:
                # An XSUB passes on each subscription, which has the shards greet the newcomer. It also counts
                # them, and passes on only the last to be undone.
                self._send_up(frame, _LEAVE + prefix)
        elif verb == _JOIN and len(prefix) <= wire.MOST_TOPIC and len(self.prefixes) < _MOST_PREFIXES:
            self.prefixes.add(prefix)
            self._send_up(frame)
        if verb == _JOIN and prefix.startswith(b"overview"):
            self._passed.clear()  # so that the newcomer's first pass is whole
        return len(frame)

    def _send_up(self, *frames: bytes) -> None:
        for source in self._sources.values():
            for frame in frames:
                source.send(frame)
            self._reactor.unread.add(source.fileno())

    def _read(self, index: int, source: Socket) -> int:
        topic, *rest = source.recv_multipart(NOW)
        for payload in rest:
            self._publish(topic, self._merged(index, payload) if topic == _OVERVIEW else payload)
        return sum(map(len, rest))

    def _merged(self, index: int, payload: bytes) -> bytes:
        """A pass ends when every shard that is there has ended one."""
        part = _overview(payload)
        self._totals[index] = part.total
        if part.last:
            self._passed[index] = part.damaged
        away = [i for i, hop in enumerate(self._hops) if hop.away and i not in self._passed]
        last = len(away) + len(self._passed) == len(self._hops)
        total = sum(total for i, total in self._totals.items() if i not in away)
        fields: dict[str, Any] = {"stream": "", "streams": part.streams, "total": total, "last": last}
        if last:
            fields["damaged"] = {name: why for each in self._passed.values() for name, why in each.items()}
            fields |= {"away": away} if away else {}
            self._passed.clear()
        return wire.encode(fields)

    def _publish(self, topic: bytes, payload: bytes) -> None:
        large = len(payload) > _LARGE and topic.startswith(_WEIGHTS)
        if large and self._large.size() > _MOST_UNREAD:
            self._put_off[topic] = payload
            return
        self._put_off.pop(topic, None)
        send_frame(self._socket, topic, MORE)
        if large:
            self._large.send(self._socket, payload)
        else:
            send_frame(self._socket, payload, NOW)
        self._reactor.unread.add(self._descriptor)
        if self.listeners and topic.startswith(_EVENTS):
            event = wire.decode(payload)
            if event["event"] == "damaged":
                self._told[shard_of(event["stream"], len(self._hops))].add(event["stream"])
            for listener in self.listeners:
                listener(event["stream"], event["event"], event["at"], event["message"])
