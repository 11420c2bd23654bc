"""Publications: who wants what, and how often they get it. Nothing is encoded that nobody wants."""

import logging
import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import zmq

from livetaps import wire
from livetaps.errors import Refused
from livetaps.samples import Array
from livetaps.server.pictures import Pictures
from livetaps.server.replies import MORE, NOW, Tracked, send_frame
from livetaps.server.stream import Gathered, Stream

log = logging.getLogger("livetaps.server")

INTERVAL = 0.05  # seconds between one stream's weights, or stats
_PIECE = 1 << 16  # bytes of errors in a message, so that the socket's high-water mark bounds memory
_WEIGHTS_RATE = 40e6  # bytes a second, for filters so large that this is the slower
_MOST_UNREAD_WEIGHTS = 128 << 20
_AT_ONCE, _SLICE = 16, 0.00025  # the most streams and seconds in one turn of the loop
_MOST_SHARE = 0.125  # of the loop's time for weights and stats. With hundreds of streams they come less often


class Publisher:
    def __init__(self, socket: zmq.Socket[bytes], streams: Mapping[str, Stream]) -> None:
        self._socket, self._streams = socket, streams
        self.prefixes: set[bytes] = set()
        self._lengths: Counter[int] = Counter()
        self._wanted: dict[str, frozenset[str]] = {}
        self._changed: OrderedDict[str, None] = OrderedDict()  # whose weights and stats are owed
        self._rested_at = 0.0
        self._not_before: dict[str, float] = {}
        self._large = Tracked()
        self._pictures = Pictures(self.send)
        self.news: dict[Stream, None] = {}  # the streams that the next round must visit
        self.listeners: list[Callable[[str, str, int, str], None]] = []  # of every event
        self.on_overview_subscriber: Callable[[], None] = lambda: None
        self.due: float | None = None  # when `publish_due` next has work
        self.used = False  # a send can swallow the socket's signal, so the loop must look at it again

    def subscription(self, frame: bytes) -> None:
        """Any frame that the socket received."""
        prefix = frame[1:]
        if frame[:1] == b"\x00" and prefix in self.prefixes:
            self.prefixes.remove(prefix)
            self._lengths -= Counter([len(prefix)])
            self._wanted.clear()
            self._part_with(prefix)
        elif frame[:1] == b"\x01" and len(prefix) <= wire.MOST_TOPIC:
            if prefix not in self.prefixes:
                if len(self.prefixes) >= wire.MOST_SUBSCRIPTIONS:
                    return
                self.prefixes.add(prefix)
                self._lengths[len(prefix)] += 1
                self._wanted.clear()
            self._greet(prefix)

    def wants(self, kind: str, name: str) -> bool:
        return kind in self._wants(name)

    def heard(self, stream: Stream) -> None:
        """A stream's first push of this round was run."""
        pulse, now = stream.pulse, time.monotonic()
        if stream.count == pulse.count:
            return
        at, pause, was_silent = pulse.count, now - pulse.heard_at, pulse.silent
        pulse.arrive(stream.count, now)
        stream.unheard, self.news[stream] = False, None
        if was_silent:
            self._announce(stream.name, "resumed", at, f"samples came again after {pause:,.1f} s")

    def silent(self, stream: Stream) -> None:
        stream.pulse.silent, idle = True, time.monotonic() - stream.pulse.heard_at
        self._announce(stream.name, "silent", stream.count, f"no sample has come for {idle:,.1f} s")
        self.changed(stream.name)

    def revised(self, stream: Stream) -> None:
        """It is new, or its filter or its settings were changed."""
        self.news[stream] = None
        self.changed(stream.name)

    def take_news(self) -> Iterable[Stream]:
        news, self.news = self.news, {}
        return news

    def results(self, stream: Stream, at: int, pushes: Sequence[Gathered], y: Array, e: Array) -> None:
        """Samples were taken, and these are their outputs and errors."""
        wanted = self._wants(stream.name)
        if "errors" in wanted:
            self._publish_errors(stream, at, e.tobytes())
        if "envelope" in wanted and e.size:
            self._pictures.envelope(stream, at).add(e)
        if "window" in wanted and e.size:
            self._pictures.window(stream, at).add(pushes, y, e)
        self.changed(stream.name)

    def publish_pictures(self, stream: Stream) -> None:
        self._pictures.publish(stream)

    def tell(self, stream: Stream) -> None:
        """Pass on the events of its filter."""
        while stream.events:
            self._announce(stream.name, *stream.events.pop(0))

    def event(self, name: str, event: str, at: int, message: str, t: float | None = None) -> None:
        fields: dict[str, Any] = {"at": at, "event": event, "message": message}
        if stream := self._streams.get(name):
            if t is not None or (t := stream.timeline.time_near(at)) is not None:
                fields["t"] = t
            stream.recent.add_event(fields, len(self._streams))
        if "events" in self._wants(name):
            self.send("events", name, fields)
        for listener in self.listeners:
            listener(name, event, at, message)

    def refused(self, name: str | None, at: int, message: str) -> None:
        """The feed's senders cannot be told. A message that names no stream has the topic `events//`."""
        try:
            name = wire.check_name(name)
        except Refused:
            name = ""
        self.event(name, "refused", at, message)
        log.warning("The feed refused a message (events has each one): %s", message)

    def changed(self, name: str) -> None:
        if name not in self._changed and not self._wants(name).isdisjoint(("weights", "stats")):
            self._changed[name] = None
            due = max(self._not_before.get(name, 0.0), self._rested_at)
            self.due = due if self.due is None else min(self.due, due)

    def forget(self, name: str) -> None:
        self._pictures.forget(name)
        for table in (self._wanted, self._changed, self._not_before):
            table.pop(name, None)

    def publish_due(self) -> bool:
        """Whether it published anything."""
        now = time.monotonic()
        if self.due is None or now < self.due:
            return False
        ready, soonest = [], now + INTERVAL
        for name in self._changed:
            due = self._not_before.get(name, 0.0)
            if due > now:
                soonest = min(soonest, due)
            elif self._streams[name].ready:
                ready.append(name)
                if len(ready) == _AT_ONCE:
                    break
        began = time.thread_time()
        for name in ready:
            self.publish_state(self._streams[name])
            if time.monotonic() > now + _SLICE:
                break
        self._rested_at = now + (time.thread_time() - began) / _MOST_SHARE
        # Waiting a little gathers the streams that are due, so that a thousand are not scanned for each.
        self.due = (self._rested_at if ready else max(soonest, now + 0.002)) if self._changed else None
        return bool(ready)

    def publish_state(self, stream: Stream) -> None:
        """Its weights and stats, if they are owed and it is not too soon."""
        name, interval = stream.name, INTERVAL
        if name not in self._changed or time.monotonic() < self._not_before.get(name, 0.0):
            return
        del self._changed[name]
        if "weights" in self._wants(name):
            fields: dict[str, Any] = stream.weights() | {"count": stream.count}
            interval = max(interval, len(fields["weights"]) / _WEIGHTS_RATE)
            self.send("weights", name, fields)
        if "stats" in self._wants(name):
            self.send("stats", name, stream.stats())
        self._not_before[name] = time.monotonic() + interval

    def send(self, kind: str, name: str, fields: dict[str, Any]) -> None:
        payload = wire.encode({"stream": name} | fields)
        large = kind == "weights" and len(payload) > 2 * _PIECE
        if large and self._large.size() > _MOST_UNREAD_WEIGHTS:
            self.changed(name)
            return
        self.used = True
        send_frame(self._socket, wire.topic(kind, name), MORE)
        if large:
            self._large.send(self._socket, payload)
        else:
            send_frame(self._socket, payload, NOW)

    def _publish_errors(self, stream: Stream, at: int, e: bytes) -> None:
        forms, timeline = stream.forms, stream.timeline
        size = max(1, _PIECE // forms.y_bytes) * forms.y_bytes
        for start in range(0, len(e), size):
            piece = e[start : start + size]
            count = len(piece) // forms.y_bytes
            fields = {"at": at, "e": piece, "dtype": forms.dtype, "shape": (count, *forms.shapes.y_row)}
            if timeline.marks:
                fields["t"] = timeline.times(at, at + count).tobytes()
            self.send("errors", stream.name, fields)
            at += count

    def _announce(self, name: str, event: str, at: int, message: str) -> None:
        """The log rations each line of code apart, so a flood of one event does not hide the others."""
        if event in ("changed", "cleared", "resumed"):
            log.info("%s: %s", name, message)
        elif event == "silent":
            log.warning("%s is silent: %s", name, message)
        elif event == "alert":
            log.warning("%s has an alert: %s", name, message)
        else:
            log.warning("%s: %s", name, message)
        self.event(name, event, at, message)

    def _greet(self, prefix: bytes) -> None:
        kind = prefix.partition(b"/")[0]
        if kind == b"overview":
            self.on_overview_subscriber()
        elif b"weights".startswith(kind) or b"stats".startswith(kind):
            for name in self._names_under(prefix):
                self.changed(name)

    def _part_with(self, prefix: bytes) -> None:
        """A picture that nobody wants would miss samples, and could not be gone on with."""
        kind = prefix.partition(b"/")[0].decode(errors="replace")
        if kind in ("envelope", "window"):
            for name in self._names_under(prefix):
                if not self._matches(kind, name):
                    self._pictures.drop(kind, name)

    def _names_under(self, prefix: bytes) -> list[str]:
        rest = prefix.partition(b"/")[2]
        if rest.endswith(b"/"):
            return [name] if (name := rest[:-1].decode(errors="replace")) in self._streams else []
        return [name for name in self._streams if name.encode().startswith(rest)]

    def _wants(self, name: str) -> frozenset[str]:
        wanted = self._wanted.get(name)
        if wanted is None:
            wanted = frozenset(kind for kind in wire.KINDS + wire.NAMED_KINDS if self._matches(kind, name))
            if name in self._streams or not name:  # the overview has no name
                self._wanted[name] = wanted
        return wanted

    def _matches(self, kind: str, name: str) -> bool:
        topic, least = wire.topic(kind, name), len(kind) if kind in wire.NAMED_KINDS else 0
        return any(topic[:length] in self.prefixes for length in self._lengths if length >= least)
