"""A snapshot, then the journal up to sample n: recovery, repeated pushes, history and cloning."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import numpy as np

from livetaps import wire
from livetaps.errors import Diverged
from livetaps.filter import Filter
from livetaps.joining.state import JoinState, layout_of
from livetaps.samples import Array, Shapes
from livetaps.server.numbering import Numbering, read_numbering
from livetaps.server.timeline import Timeline
from livetaps.store import records
from livetaps.store.chapter import Chapter
from livetaps.store.journal import RECORD_WORK
from livetaps.store.records import Damage, Record

Change = dict[str, Any]
"""learn; or any of reset and its members, mu, frozen, settings, and weights and offset as bytes."""


class Samples(NamedTuple):
    """A row for each sample. x has no columns with `predict`, and d is NaN where it was left out."""

    at: int
    x: Array
    d: Array
    y: Array
    e: Array
    t: Array  # NaN where a sample has no time

    @property
    def stop(self) -> int:
        return self.at + len(self.y)

    def between(self, start: int, stop: int) -> "Samples":
        start = max(start, self.at)
        return Samples(start, *(rows[start - self.at : stop - self.at] for rows in self[1:]))


def apply_change(taps: Filter, change: Change) -> None:
    if late := change.get("learn"):
        shapes = Shapes(taps.spec)
        with suppress(Diverged):
            taps.learn(np.frombuffer(late["d"], shapes.dtype).reshape(-1, *shapes.d_row), late["at"])
        return
    if change.get("reset"):
        taps.reset(change.get("members"))
    changes = {name: change[name] for name in change.keys() & {"mu", "frozen"}}
    for name in change.keys() & {"weights", "offset"}:
        changes[name] = np.frombuffer(change[name], taps.spec["dtype"])
    if "settings" in change:
        changes["alerts"] = change["settings"].get("alerts") or {}
    taps.apply(changes)


def timeline_in(label: dict[str, Any]) -> Timeline:
    return msgspec.msgpack.decode(wire.encode(label["timeline"]), type=Timeline)


class TornSnapshot(Exception):
    """The chapter was being begun when the service died, and nothing in it was ever reported as on disk."""


class Replay:
    """Goes forwards through one chapter, which may still be growing."""

    def __init__(self, chapter: Chapter, trust_mark: bool = True) -> None:
        self.chapter, self._trust_mark = chapter, trust_mark
        self._records: Iterator[Record] = chapter.records(records.START, trust_mark)
        label, saved = next(self._records, None), next(self._records, None)
        if label is None or saved is None:
            raise TornSnapshot if chapter.draft else Damage(records.START, "the snapshot is cut short")
        self.label: dict[str, Any] = wire.decode(label.payload)
        self.timeline = timeline_in(self.label)
        self.numbering: Numbering = read_numbering(wire.encode(self.label["numbering"]))
        self.serial: int = self.label["serial"]
        self.filter = Filter.from_bytes(bytes(saved.payload))
        self.filter.on_event = lambda *_: None
        self.shapes = Shapes(self.filter.spec)
        self.count = self.filter.count
        self.join = JoinState.restored(
            layout_of(self.filter.spec, self.label["settings"]), self.label["join"]
        )
        self.offset = self.snapshot_bytes = saved.end
        self.work = 0
        self._work_each = self.filter.work
        self._inputs = 0 if self.shapes.predicts else self.shapes.inputs
        self._last: tuple[int, Array, Array, Array, Array] | None = None

    @property
    def last(self) -> Samples | None:
        """The push most recently replayed."""
        if self._last is None:
            return None
        at, x, d, y, e = self._last
        targets, outputs = self.shapes.targets, self.shapes.outputs
        taken = y.size // outputs
        d = d if d.size else np.full(taken * targets, np.nan, y.dtype)
        columns = zip((x, d, y, e), (self._inputs, targets, outputs, outputs), strict=True)
        x, d, y, e = (values.ravel()[: taken * size].reshape(taken, size) for values, size in columns)
        return Samples(at, x, d, y, e, self.timeline.times(at, at + taken))

    def advance(self, limit: int | None = None) -> bool:
        """Replay one record. False at the chapter's end, or at `limit`, after which it cannot go on."""
        record = next(self._records, None)
        if record is None and self.offset < self.chapter.end[0]:
            self._records = self.chapter.records(self.offset, self._trust_mark)
            record = next(self._records, None)
        if record is None:
            return False
        if record.at != self.count:
            raise Damage(self.offset, f"a record for sample {record.at:,} follows sample {self.count:,}")
        samples = record.samples if limit is None else min(record.samples, limit - self.count)
        if record.kind == records.CHANGE:
            change = wire.decode(record.payload)
            apply_change(self.filter, change)
            self.label["settings"] = change.get("settings", self.label["settings"])
            if "settings" in change:
                layout = layout_of(self.filter.spec, change["settings"])
                self.join = JoinState.following(self.join, layout, self.count)
        elif record.kind == records.ARRIVALS and self.join:
            self.join.apply(record.payload)
        elif record.kind == records.NUMBERING:
            self.numbering = read_numbering(record.payload)
        elif samples:
            if record.kind == records.STAMPED:
                stamp, payload = records.unstamped(record.payload)
                self.timeline.replay(stamp)
                record = record._replace(payload=payload)
            self._process(record, samples)
            self.serial = record.serial or self.serial
        if self.join:
            self.join.joiner.passed(self.count)
        self.offset = record.end
        self.work += RECORD_WORK + samples * self._work_each
        return samples == record.samples or self.count != limit  # a filter that stops takes only some

    def _process(self, record: Record, samples: int) -> None:
        inputs, outputs = self._inputs, self.shapes.outputs
        values = np.frombuffer(bytes(record.payload), self.shapes.dtype)  # the copy is aligned
        x, d = values[: samples * inputs], values[record.samples * inputs :][: samples * self.shapes.targets]
        try:
            y, e = self.filter.process_flat(x, d)
        except Diverged as stopped:
            y, e = stopped.y, stopped.e
        self._last = (self.count, x, d, y, e)
        self.count += y.size // outputs
