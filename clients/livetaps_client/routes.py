"""Which way each stream's calls go: straight to its shard once that has answered, and else by the front.

A stream's calls are on one connection at a time, which keeps their order. The front is always a right way,
so nothing waits for a shard to be found, and any doubt about a shard is settled by leaving it.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from livetaps.errors import Refused
from livetaps.sharding.placement import SLOTS, slots_of
from livetaps_client.connection import Connection, longer, reachable
from livetaps_client.keys import Keys
from livetaps_client.session import FRONT, Call, Reply, Session

PATIENCE = 1.5  # seconds of a shard's silence, pings and all, after which it is left
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 8.0  # seconds between tries at one address


@dataclass
class _Shard:
    index: int
    endpoint: str | None = None  # as the front last gave it
    connection: Connection | None = None
    trusted: bool = False  # the connection has said that it is this shard
    lost: bool = False  # it used to answer at this address
    silence: float = 0.0
    due: float = 0.0  # when it may next be dialled
    pause: float = _FIRST_PAUSE


class Routes:
    """They last as long as one connection to the front, since the next may find another kind of service."""

    def __init__(
        self, front: Connection, keys: Keys, session: Session, closing: Callable[[Connection], None]
    ) -> None:
        self.front, self._keys, self._session, self._closing = front, keys, session, closing
        self.connections: tuple[Connection, ...] = (front,)
        self.by_slot = [front] * (SLOTS + 1)
        self._shards: list[_Shard] = []
        self._dialled: dict[Connection, _Shard] = {}
        self._identity: str | None = None
        self._asked = False
        self._away: list[int] = []  # the shards that the front itself does not hear
        session.direct.clear()
        session.told = False

    def assign(self, call: Call) -> None:
        connection = self.by_slot[call.slot]
        if not connection.direct and call.slot != FRONT:
            if self._shards:
                self._approach(self._shards[call.slot % len(self._shards)])
            elif not self._asked:  # beside the first call, so that it costs no round trip
                self._asked = True
                self.front.ping()
        connection.calls[call.id] = call
        connection.unsent.append(call)

    def learn(self, connection: Connection, info: Reply) -> None:
        """A ping has its answer."""
        if connection is self.front:
            self._place(info)
        elif not (shard := self._dialled[connection]).trusted:
            expected = [shard.index, len(self._shards)], self._identity
            if (info.get("shard"), info.get("identity")) != expected:  # something else has that port
                self.leave(connection)
                return
            shard.trusted, shard.lost, connection.held = True, False, True
            self._point(shard, connection)
            self.heard(self.front)

    def heard(self, connection: Connection) -> None:
        """A reply has come. A shard gets its first call when the front has none of its streams' left."""
        if connection is not self.front:
            self._dialled[connection].silence = 0.0
            return
        for held in self.connections:
            if held.held and not any(self.by_slot[call.slot] is held for call in connection.calls.values()):
                held.held, held.direct = False, True

    @property
    def stalled(self) -> bool:
        """Whether the front holds a call for a shard that is down or silent, however lively it is itself."""
        gone = {*self._away, *(shard.index for shard in self._shards if shard.lost)}
        return bool(gone) and any(
            call.slot == FRONT or call.slot % len(self._shards) in gone for call in self.front.calls.values()
        )

    def tick(self, elapsed: float, timeout: float) -> None:
        patience = min(PATIENCE, timeout / 2)
        for connection, shard in tuple(self._dialled.items()):
            waiting = connection.calls or connection.pinging
            shard.silence = longer(shard.silence, elapsed) if waiting else 0.0
            if shard.silence > patience or (connection.used and not connection.connected):
                self.leave(connection)
            elif shard.silence > patience / 6 and not connection.pinging:
                connection.ping()

    def leave(self, connection: Connection) -> None:
        """Give up a shard's connection. All that its successor may lack goes again, by the front."""
        shard = self._dialled.pop(connection)
        self.connections = (self.front, *self._dialled)
        self._closing(connection)
        connection.close()
        trusted, shard.trusted, shard.connection, shard.silence = shard.trusted, False, None, 0.0
        if trusted:
            shard.lost = True
            self._point(shard, self.front)
            self.front.ping()
            if connection.held:
                self._session.unsent.extendleft(reversed(connection.unsent))
            else:
                self._session.start_over(slots_of(shard.index, len(self._shards)))

    def close(self) -> None:
        for connection in self.connections:
            self._closing(connection)
            connection.close()

    def _place(self, info: Reply) -> None:
        endpoints, self._identity = info.get("shards") or [], info.get("identity")
        self._away = info.get("away", [])
        if len(endpoints) != len(self._shards):
            for connection in tuple(self._dialled):
                self.leave(connection)
            self._shards = [_Shard(index) for index in range(len(endpoints))]
        self._session.shards, self._session.told, self.front.direct = endpoints, True, not endpoints
        for shard, endpoint in zip(tuple(self._shards), endpoints, strict=True):
            if endpoint != shard.endpoint:
                if shard.connection:
                    self.leave(shard.connection)
                self._shards[shard.index] = _Shard(shard.index, endpoint)
        if endpoints:
            for slot in {call.slot for call in self.front.calls.values()} - {FRONT}:
                self._approach(self._shards[slot % len(endpoints)], ask=False)

    def _approach(self, shard: _Shard, ask: bool = True) -> None:
        """Try the shard's last address, and ask the front whether it has a newer one."""
        if shard.connection or (now := time.monotonic()) < shard.due:
            return
        shard.due = now + shard.pause
        if ask:
            self.front.ping()
        if shard.endpoint:
            shard.pause = min(2 * shard.pause, _LONGEST_PAUSE)
            with suppress(Refused):  # it is an address that means nothing here
                shard.connection = Connection(reachable(shard.endpoint, self.front.endpoint), self._keys)
                shard.connection.ping()
                self._dialled[shard.connection] = shard
                self.connections = (self.front, *self._dialled)

    def _point(self, shard: _Shard, connection: Connection) -> None:
        slots = slots_of(shard.index, len(self._shards))
        for slot in slots:
            self.by_slot[slot] = connection
        if connection is self.front:
            self._session.direct.difference_update(slots)
        else:
            self._session.direct.update(slots)
