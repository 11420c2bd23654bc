"""A named filter, its journal, and the pushes that are gathered to go through it together.

Everything is journalled before it is applied, so a failed write leaves nothing to undo.
"""

import math
import secrets
from operator import itemgetter
from time import monotonic, thread_time
from typing import Any

import numpy as np

from livetaps import wire
from livetaps.errors import Conflict, Diverged, Refused
from livetaps.filter import Filter
from livetaps.filter.memory import memory_of
from livetaps.joining.state import JoinState, layout_of
from livetaps.samples import Array, Shape, Shapes
from livetaps.server.numbering import Numbering
from livetaps.server.pulse import Pulse
from livetaps.server.pushes import Forms
from livetaps.server.recent import Recent
from livetaps.server.replay import Change, apply_change
from livetaps.server.replies import Sender
from livetaps.server.timeline import Mark, Timeline
from livetaps.spec import Spec
from livetaps.spec.settings import Settings
from livetaps.store import Store
from livetaps.store.journal import Journal
from livetaps.store.records import CHANGE, INPUTS, NUMBERING, SAMPLES, SERIAL, STAMPED, stamped, with_serial
from livetaps.timing import read_times
from livetaps.wire import LIGHT_WORK

_LIGHT_SECONDS = 0.002  # a filter that is seen to take longer over LIGHT_WORK is held to less
_WORTH_TIMING = LIGHT_WORK // 16
_LIGHT_MEMORY = 4 << 20  # bytes of a filter whose weights it may copy likewise
_SHOWN = ("algorithm", "taps", "bank")
_frombuffer, _x_of, _d_of = np.frombuffer, itemgetter(2), itemgetter(3)

Gathered = tuple[Sender | None, wire.Push, bytes, bytes, int, Shape | None]  # with what `Forms.read` gives
Outcome = tuple[Array, Array, Diverged | None]


def new_epoch() -> str:
    return secrets.token_hex(8)


class Stream:
    # With thousands of streams a push mostly waits for memory, and a dict for each would spread it out.
    __slots__ = (
        *("next", "count", "light", "join", "forms", "gathered", "writer", "journal", "filter", "events"),
        *("unheard", "known_stats", "_dtype", "_cost", "_work", "_alone", "_marks", "_gathered_serial"),
        *("name", "epoch", "serial", "settings", "opened_with", "spec_in_pushes", "_spec", "ready", "bulky"),
        *("timeline", "numbering", "doubt", "pulse", "recent", "memory", "counted_bytes", "d_is_held_back"),
    )
    journal: Journal
    filter: Filter
    count: int
    _work: int
    _cost: int
    light: int
    known_stats: dict[str, Any] | None

    def __init__(
        self, name: str, taps: Filter, opened_with: Spec, settings: Settings, epoch: str | None = None
    ) -> None:
        self.name, self.settings, self.epoch = name, settings, epoch or new_epoch()
        self.ready = True  # no thread is using the filter
        self.writer: int | None = None  # of the last push
        self.serial = self._gathered_serial = 0  # of the last push that had one
        self.counted_bytes = 0  # by the catalog
        self.events: list[tuple[str, int, str]] = []
        self.gathered: list[Gathered] | tuple[()] = ()
        self._marks: list[Mark] = []  # the times of the gathered pushes
        self.timeline, self.numbering = Timeline(taps.spec["rate"]), Numbering()
        self.doubt = (-1, 0, 0)  # of refused feed pushes in a row: the count, where they end, and how many
        self.pulse, self.recent = Pulse(taps.count, monotonic()), Recent()
        self.join: JoinState | None = None
        self.unheard = True  # no samples have come in this round
        self._adopt(taps, opened_with)

    def create_in(self, store: Store) -> None:
        self.join = self._join_for(self.filter, self.settings)
        apply_change(self.filter, {"settings": self.settings})
        self.attach(store.create(self.name, self.count, *self._own_snapshot()))

    def attach(self, journal: Journal) -> None:
        self.journal = journal
        journal.record, journal.keep = self.settings["record"], self.settings["keep"]

    def snapshot(self) -> None:
        self.journal.begin_chapter(self.count, *self._own_snapshot())

    def replace(self, taps: Filter, opened_with: Spec, settings: Settings, keep_weights: bool) -> None:
        join = self._join_for(taps, settings)
        taps.take_over(self.filter, keep_weights)
        apply_change(taps, {"settings": settings})
        self.journal.begin_chapter(self.count, *self._snapshot_of(taps, opened_with, settings, join))
        self.settings, self.join = settings, join
        self.timeline = self.timeline.carried(self.count, taps.spec["rate"])
        self.attach(self.journal)
        self._adopt(taps, opened_with)

    def change(self, change: Change, updates: int = 1) -> None:
        join = self._join_for(self.filter, change["settings"]) if "settings" in change else self.join
        if self.journal.due:
            self.snapshot()
        self.journal.append(CHANGE, self.count, 0, wire.encode(change), work=updates * self._work)
        apply_change(self.filter, change)
        self.settings, self.join = change.get("settings", self.settings), join
        self.attach(self.journal)
        self.known_stats = self._fresh_stats()

    def renumber(self, numbering: Numbering) -> None:
        if self.journal.due:
            self.snapshot()
        self.journal.append(NUMBERING, self.count, 0, wire.encode(numbering))
        self.numbering = numbering

    @property
    def t(self) -> float | None:
        """The time of the last sample."""
        return self.timeline.time_of(self.count - 1)

    @property
    def synced(self) -> int:
        return min(self.journal.synced, self.count)  # a push that diverged is journalled whole

    def gather(self, sender: Sender | None, push: wire.Push) -> None:
        """Take a push that is known to be next, or refuse it."""
        self.try_gather(sender, push, refusing=True)

    def try_gather(self, sender: Sender | None, push: wire.Push, refusing: bool = False) -> int:
        """Take the push for the next `run`, if it simply follows on and can share that run.

        Gives the work that it adds, or 0 if it was not taken.
        """
        if (
            (
                push.at is not None and push.at != self.next
                if push.boot is None
                else not self.numbering.is_next(push.boot, push.at, self.next)
            )
            or push.input is not None
            or (push.epoch is not None and push.epoch != self.epoch)
            or (push.spec is not None and push.spec != self.spec_in_pushes)
        ):
            return 0
        try:
            if push.follows and self.writer not in (None, push.writer):
                raise Conflict(
                    "another program has pushed to the stream since this one's last push", count=self.next
                )
            x, d, count, form = self.forms.read(push)
            if (gathered := self.gathered) and (
                self._alone or self.next + count - self.count > self.light or (not d) != (not gathered[0][3])
            ):
                return 0
            if push.t is not None:
                self._mark(push, count)
        except Refused:
            if refusing:
                raise
            return 0  # it will be refused in its turn
        if gathered:
            gathered.append((sender, push, x, d, count, form))
        else:
            self.gathered = [(sender, push, x, d, count, form)]
        self.next += count
        self.writer = push.writer
        if push.serial:
            self._gathered_serial = push.serial
        return count * self._cost + 1

    def run(self) -> Outcome | Exception:
        """Put the gathered samples through the filter. This may be in any thread."""
        gathered, marks, dtype = self.gathered, None, self._dtype
        if len(gathered) == 1:
            _, _, x, d, _, _ = gathered[0]
        else:
            x, d = b"".join(map(_x_of, gathered)), b"".join(map(_d_of, gathered))
        if self._marks:
            marks, self._marks = self._marks, []
        serial, self._gathered_serial = self._gathered_serial, 0
        stopped, samples = self._alone and self.filter_stats()["stopped"], self.next - self.count
        try:
            if samples and not stopped:
                if self.journal.due:
                    self.snapshot()
                kind, first = SAMPLES if d else INPUTS, x
                if marks:
                    kind, first = STAMPED, stamped(self.timeline.stamp(marks), x)
                kind, second = (kind | SERIAL, with_serial(d, serial)) if serial else (kind, d)
                self.journal.append(kind, self.count, samples, first, second, samples * self._work)
                self.serial = serial or self.serial
                if marks:
                    self.timeline.extend(marks)
            process = self.filter.process_flat if samples * self._cost < _WORTH_TIMING else self._timed
            y, e = process(_frombuffer(x, dtype), _frombuffer(d, dtype))
        except Diverged as error:
            if not stopped:
                self.events.append(("diverged", self.filter.count, str(error)))
            return error.y, error.e, error
        except Exception as error:  # for each of the pushes
            if self.journal.chapters[-1].end[1] > self.count:  # no record could follow on from this one
                self.journal.due = True
            return error
        return y, e, None

    @property
    def silent_at(self) -> float:
        """When it will be silent if no sample comes. By default a feed that has not begun cannot stop."""
        patience = self.settings["silence"] or (self.pulse.patience() if self.count else math.inf)
        return math.inf if self.pulse.silent else self.pulse.heard_at + patience

    def stats(self) -> dict[str, Any]:
        """The filter's, with what the clock adds."""
        now, pulse = monotonic(), self.pulse
        idle = now - pulse.heard_at if pulse.count == self.count else 0.0
        stats = self.filter_stats() | {"speed": pulse.speed(now), "idle": idle}
        if self.timeline.marks:
            stats["t"] = self.t
        if pulse.silent:
            stats["state"] = "silent"
        return stats

    def filter_stats(self) -> dict[str, Any]:
        """While a thread uses the filter, as they were before."""
        if self.known_stats is None:
            self.known_stats = self._fresh_stats()
        return self.known_stats

    def member_stats(self) -> dict[str, list[Any]] | None:
        members = self.filter.member_stats
        return {name: values.tolist() for name, values in members.items()} if members else None

    def summary(self) -> dict[str, Any]:
        return _summary(self.name, self._spec, self.stats())

    def weights(self) -> dict[str, Any]:
        offset = self.filter.offset
        return wire.pack_array("weights", self.filter.weights) | (
            {} if offset is None else {"offset": wire.plain(offset)}
        )

    def _mark(self, push: wire.Push, count: int) -> None:
        timeline = self.timeline
        t = read_times(push.t, count, timeline.rate)
        if count:
            if jump := timeline.clock.admit(t, count, timeline.rate, push.sure):
                self.events.append(("jumped", self.next, f"the sender's time jumped by {jump:+,.0f} s"))
            self._marks.append((self.next, t))

    def _timed(self, x: Array, d: Array) -> tuple[Array, Array]:
        start = thread_time()
        results = self.filter.process_flat(x, d)
        each = (thread_time() - start) / (self.next - self.count)
        self._set_cost(max(self._work, int(each / _LIGHT_SECONDS * LIGHT_WORK)))
        return results

    def _set_cost(self, cost: int) -> None:
        self._cost = cost  # of a sample, in multiply-adds
        self.light = LIGHT_WORK // cost  # the most samples that are run without a thread

    def _adopt(self, taps: Filter, opened_with: Spec) -> None:
        self.known_stats = None if self.ready else taps.stats
        self.filter, self.opened_with = taps, opened_with
        events = self.events  # not through self, so that a deleted stream is freed without the collector
        taps.on_event = lambda *event: events.append(event)
        spec = taps.spec
        self._spec = {key: spec[key] for key in (*_SHOWN, "rate")}
        self.forms, self.d_is_held_back = Forms(Shapes(spec)), spec["delay"] < 0
        self._dtype = self.forms.shapes.dtype
        self.count = self.next = taps.count  # `next` counts the gathered samples too
        self.spec_in_pushes: dict[str, Any] | None = None  # as last seen and found to fit
        self.memory, self._work = memory_of(spec), taps.work
        self.bulky = self.memory > _LIGHT_MEMORY
        self._set_cost(self._work)
        self._alone = spec["on_divergence"] == "stop"  # each push must learn whether it was the one

    def _fresh_stats(self) -> dict[str, Any]:
        return self.filter.stats | self.join.joiner.stats() if self.join else self.filter.stats

    def _join_for(self, taps: Filter, settings: Settings) -> JoinState | None:
        return JoinState.following(self.join, layout_of(taps.spec, settings), self.count)

    def _own_snapshot(self) -> tuple[bytes, bytes]:
        return self._snapshot_of(self.filter, self.opened_with, self.settings, self.join)

    def _snapshot_of(
        self, taps: Filter, opened_with: Spec, settings: Settings, join: JoinState | None
    ) -> tuple[bytes, bytes]:
        spec = self._spec if taps is self.filter else taps.spec  # copying it is a quarter of a snapshot
        summary = _summary(self.name, spec, taps.stats | {"speed": 0.0, "idle": 0.0})
        label: dict[str, Any] = {
            "summary": summary,
            "epoch": self.epoch,
            "opened_with": opened_with,
            "settings": settings,
        }
        label["timeline"] = self.timeline.carried(self.count, spec["rate"])
        label["join"] = join and join.saved()
        label["numbering"], label["serial"] = self.numbering, self.serial
        return wire.encode(label | {"pause": self.pulse.pause}), taps.to_bytes()


def _summary(name: str, spec: Spec, stats: dict[str, Any]) -> dict[str, Any]:
    return {"stream": name} | {key: spec[key] for key in _SHOWN} | stats
