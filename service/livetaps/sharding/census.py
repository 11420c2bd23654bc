"""Every shard's figures and health, for the one metrics page."""

from collections import Counter

from livetaps import wire
from livetaps.server.figures import Snapshot
from livetaps.server.tally import Tally
from livetaps.sharding.hop import Hop, answer

_SUMS = ("journal_lag_seconds", "journal_lag_samples", "journal_bytes", "stalled", "alerting")
_BLANK: Snapshot = Tally().copy() | dict.fromkeys(_SUMS, 0) | {"waiting_bytes": {}, "states": {}}


class Census:
    """Its methods are tasks for the loop."""

    def __init__(self, hops: list[Hop], refusals: Counter[str]) -> None:
        self._hops, self._refusals = hops, refusals
        self._latest = [_BLANK for _ in hops]

    async def fault(self) -> str | None:
        faults = [figures["fault"] for figures in await self._ask(brief=True)]
        return "; ".join(f"shard {index}: {fault}" for index, fault in enumerate(faults) if fault) or None

    async def snapshots(self) -> list[Snapshot]:
        """A shard that is away keeps its last totals, so that no counter seems to start again."""
        news = await self._ask(brief=False)
        self._latest = [old | {"streams": []} | new for old, new in zip(self._latest, news, strict=True)]
        first, *others = self._latest
        return [first | {"refusals": dict(Counter(first["refusals"]) + self._refusals)}, *others]

    async def _ask(self, brief: bool) -> list[Snapshot]:
        asked = [hop.ask(wire.Figures(brief=brief), hasty=True) for hop in self._hops]
        return [(await answer(each)).get("figures", {"fault": "it is not answering"}) for each in asked]
