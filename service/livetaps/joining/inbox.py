"""Where pushes are judged as they come, and pile up as rows until many can be joined at once."""

import math
import struct
from typing import NamedTuple

import msgspec
import numpy as np

from livetaps.errors import Refused
from livetaps.joining.layout import Layout
from livetaps.joining.rows import BOOT, DRAIN, FOLLOWS, RESTART, UNNUMBERED, VALUES
from livetaps.samples import Array
from livetaps.timing import spoken
from livetaps.wire import Token

_WITNESSES = 4  # pushes that must agree on a leap
_BOOTS = 8  # of a source, by which a straggler from before a reboot is known
_pack_one = struct.Struct(f"{VALUES + 1}d").pack


class Known(msgspec.Struct, array_like=True):
    """What the pushes so far have established. It is journalled with their rows."""

    boots: list[list[Token]]  # for each source, the latest last
    reboots: list[int]
    first: float = math.inf  # the earliest time
    left: float = -math.inf  # where time was before its last leap
    landed: float = math.inf  # and after it
    newest: float = -math.inf
    pushes: int = 0  # up to _WITNESSES


class _Doubted(NamedTuple):
    """The latest pushes, which were refused but agree with each other."""

    low: float
    high: float
    sources: frozenset[int]
    pushes: int


class Inbox:
    def __init__(self, layout: Layout, known: Known | None = None) -> None:
        sources = range(len(layout.names))
        self.layout = layout
        self.known = known or Known([[] for _ in sources], [0 for _ in sources])
        self.size = 0  # in rows
        self.news: list[tuple[str, str]] = []  # events, with their messages
        self._rows = bytearray()
        self._usual: dict[int, tuple[Token, float]] = {}  # a source's last boot, and what that adds to `at`
        self._doubted: _Doubted | None = None

    def add_one(self, source: int, t: float, value: float, at: int | None, boot: Token) -> bool:
        """The quick way, for a layout of width 1. False if the sample needs `add`."""
        known, usual = self.known, self._usual.get(source)
        if usual is None or boot != usual[0] or not known.landed <= t <= known.newest + self.layout.leap:
            return False
        if t > known.newest:
            known.newest = t
        self._rows += _pack_one(source, 0.0, t, UNNUMBERED if at is None else at + usual[1], value)
        self.size += 1
        return True

    def add(
        self, times: Array, parts: dict[int, Array], at: int | None, boot: Token, sure: bool = False
    ) -> None:
        """One push: the values of some sources at these times. A refusal adds nothing."""
        if not len(times):
            return
        ordered = np.sort(times)
        if len(times) > 1 and (widest := np.diff(ordered).max()) > self.layout.leap:
            raise Refused(f"two times in the push are {widest:,.6g} s apart; {self._limit}")
        self._admit(float(ordered[0]), float(ordered[-1]), frozenset(parts), sure)
        reboots = [self._boot_number(source, boot) for source in parts]
        if self.known.pushes == _WITNESSES:
            self._usual |= {source: (boot, n * BOOT) for source, n in zip(parts, reboots, strict=True)}
        if at is None:
            indices = np.where(np.diff(times, prepend=np.inf) > 0, FOLLOWS, UNNUMBERED)
            if (ordered != times).any():
                indices[:] = UNNUMBERED
        else:
            indices = at + reboots[0] * BOOT + np.arange(len(times))
        self.add_rows(self.layout.rows(times, indices, parts))

    def add_rows(self, rows: Array) -> None:
        self._rows += rows.tobytes()
        self.size += len(rows)

    def take(self) -> bytes:
        """The rows so far."""
        data, self._rows, self.size = bytes(self._rows), bytearray(), 0
        return data

    def as_rows(self, data: bytes) -> Array:
        return np.frombuffer(data).reshape(-1, VALUES + self.layout.width)

    @property
    def _limit(self) -> str:
        return f"the limit is {self.layout.leap:g} s, which join's leap sets"

    def _admit(self, low: float, high: float, sources: frozenset[int], sure: bool) -> None:
        known, leap = self.known, self.layout.leap
        present = known.landed - leap <= low <= known.newest + leap
        past = known.first - leap <= low and high <= known.left  # sent again, from before a leap
        if known.pushes and not (present or past):
            if not sure:
                self._doubt(low, high, sources)
            message = f"the time went from {spoken(known.newest)} to {spoken(low)}, and the grid begins anew"
            self.news.append(("jumped", message))
            if known.pushes < _WITNESSES and not sure:  # it was the first few that were wrong
                self.add_rows(self.layout.orders(RESTART))
                known.first = low
            else:
                self.add_rows(self.layout.orders(DRAIN, RESTART))
                known.left = known.newest if low > known.newest else -math.inf
            known.landed, known.newest = low, high
        elif not past:
            known.landed, known.newest = min(known.landed, low), max(known.newest, high)
        self._doubted = None
        known.first, known.pushes = min(known.first, low), min(known.pushes + 1, _WITNESSES)

    def _doubt(self, low: float, high: float, sources: frozenset[int]) -> None:
        """Refuse a time far from the rest, unless it is borne out: after an outage, all sources are there.

        Some may have died in it, so the others are believed once they have kept it up for a leap's length.
        """
        known, leap, doubted = self.known, self.layout.leap, self._doubted
        self._usual.clear()  # so that the next sound push comes this way, and ends the doubt
        if doubted is None or not doubted.low - leap <= low <= doubted.high + leap:
            doubted = _Doubted(low, high, sources, 0)
        self._doubted = doubted = _Doubted(
            doubted.low, max(doubted.high, high), doubted.sources | sources, doubted.pushes + 1
        )
        if known.pushes < _WITNESSES:
            borne_out = doubted.pushes > known.pushes
        else:
            everyone = len(doubted.sources) == len(self.layout.names)
            borne_out = doubted.pushes >= _WITNESSES and (everyone or high - doubted.low > leap)
        if not borne_out:
            raise Refused(
                f"t is {spoken(low)}, {abs(low - known.newest):,.6g} s from the stream's newest time; "
                f"{self._limit}. It will be believed if the other sources agree, or with sure"
            )

    def _boot_number(self, source: int, boot: Token) -> int:
        boots, reboots = self.known.boots[source], self.known.reboots
        if boot is None:
            return reboots[source]
        if boot not in boots:
            if boots:
                reboots[source] += 1
                self.news.append(("reboot", f"the sender of {self.layout.names[source]} has started again"))
            boots[:] = [*boots[1 - _BOOTS :], boot]
        return max(0, reboots[source] - boots[::-1].index(boot))
