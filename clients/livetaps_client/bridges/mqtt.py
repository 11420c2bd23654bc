"""MQTT messages into a stream for each device, and results and events back out."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
import numpy as np

from livetaps import wire
from livetaps.errors import Conflict, Refused, UnknownStream, shown
from livetaps.samples import Shapes
from livetaps_client.bridges.mqtt_broker import Broker, Delivery
from livetaps_client.bridges.mqtt_repeats import Repeats
from livetaps_client.bridges.mqtt_topics import Column, Device, Layout, NoField, Pattern, Payload
from livetaps_client.bridges.patience import Stopping, log, patiently
from livetaps_client.client import Stream

Part = dict[str, Any]  # of a push: x, d, input, t and sure
Result = dict[str, Any]  # of one sample: at, t, y and e


@dataclass(frozen=True)
class Plan:
    layout: Layout
    shapes: Shapes
    name: str | None  # of the stream, or what the names of the devices' streams start with
    out: str  # the topic under which everything is published
    time_field: str | None
    time_unit: str

    def stream_of(self, device: Device) -> str:
        return wire.check_name("-".join(filter(None, (self.name, *device))) or "mqtt")

    def is_timed(self, pattern: Pattern) -> bool:
        """A payload that is one number has no room for a time."""
        columns = (*self.layout.x, *self.layout.d)
        return bool(self.time_field) and any(each.field for each in columns if each.pattern == pattern)


@dataclass
class Tally:
    taken: int = 0
    repeats: int = 0
    bad: int = 0


class Bridge:
    def __init__(
        self, plan: Plan, broker: Broker, open_stream: Callable[[str], Stream], stopping: Stopping
    ) -> None:
        self._plan, self._broker, self._open_stream, self._stopping = plan, broker, open_stream, stopping
        self._repeats = Repeats()
        self._measured: set[Column] = set()
        self._devices: dict[str, Device] = {}
        self.streams: dict[str, Stream] = {}
        self.tally = Tally()

    def open(self, name: str) -> None:
        self.streams[name] = patiently(partial(self._open_stream, name), self._stopping)

    def turn(self) -> None:
        """Take one message, or wait a moment for one. If this raises, the broker still has it."""
        if (delivery := self._broker.receive()) is None:
            return
        if not f"{delivery.topic}/".startswith(f"{self._plan.out}/"):
            for pattern in self._plan.layout.patterns:
                if (device := pattern.match(delivery.topic)) is not None:
                    self._take(delivery, pattern, device)
        self._broker.acknowledge(delivery)

    def publish(self, name: str, kind: str, fields: dict[str, Any]) -> None:
        payload = msgspec.json.encode({"stream": name} | fields, enc_hook=wire.plain)
        self._broker.publish(f"{self._plan.out}/{name}/{kind}", payload)

    def _take(self, delivery: Delivery, pattern: Pattern, device: Device) -> None:
        plan, payload, timed = self._plan, Payload(delivery.payload), self._plan.is_timed(pattern)
        if self._repeats.is_repeat(delivery, pattern, timed):
            self.tally.repeats += 1
            return
        names: list[str] = []
        try:
            shared = plan.layout.per_device and not pattern.wildcards
            names = list(self.streams) if shared else [self._name(device)]
            t = payload.time(plan.time_field or "", plan.time_unit) if timed else delivery.arrived
            parts = list(self._parts(payload, pattern, delivery.topic))
        except Refused as refusal:
            self._reject(delivery, names, refusal)
            return
        for name in names:
            if name not in self.streams:
                self.open(name)
            if timed and (delivery.retained or delivery.again) and self._has_passed(name, t):
                self.tally.repeats += 1
            else:
                self._feed(name, delivery, [part | {"t": t, "sure": not timed} for part in parts])

    def _name(self, device: Device) -> str:
        name = self._plan.stream_of(device)
        if self._devices.get(name, device) != device:
            raise Refused(f"the stream {shown(name)} is that of {shown('/'.join(self._devices[name]))}")
        self._devices[name] = device
        return name

    def _parts(self, payload: Payload, pattern: Pattern, topic: str) -> Iterator[Part]:
        """One push, unless the columns of x come on several topics and must each be named."""
        layout, shapes = self._plan.layout, self._plan.shapes
        x = {n: payload.number(each.field) for n, each in enumerate(layout.x) if each.pattern == pattern}
        whole: Part = {}
        if x and len(x) == len(layout.x):
            whole["x"] = np.reshape(list(x.values()), shapes.x_row)
        else:
            yield from ({"x": value, "input": n} for n, value in x.items())
        if layout.d and layout.d[0].pattern == pattern:
            if x:
                d = [self._measurement(payload, each, topic) for each in layout.d]
            else:
                d = [payload.number(each.field) for each in layout.d]
            whole["d"] = np.reshape(d, shapes.d_row)
        if whole:
            yield whole

    def _measurement(self, payload: Payload, column: Column, topic: str) -> float:
        """Beside x, d may be absent, as a soft sensor's mostly is. If it never came, that is suspect."""
        try:
            value = payload.number(column.field)
        except NoField as absence:
            if column not in self._measured:
                log.warning("taking d as missing on %s: %s", topic, absence)
            return math.nan
        self._measured.add(column)
        return value

    def _has_passed(self, name: str, t: float) -> bool:
        """For what a bridge before this one may have taken. A joining stream knows its own repeats."""
        if self._plan.layout.joined:
            return False
        last = patiently(self.streams[name].get, self._stopping).get("t")
        return last is not None and t <= last

    def _feed(self, name: str, delivery: Delivery, parts: list[Part]) -> None:
        for part in parts:
            try:
                outcome = self._push(name, part)
            except (UnknownStream, Conflict):  # someone has deleted the stream, or pushed to it
                self.open(name)
                outcome = self._push(name, part)
            if isinstance(outcome, Refused):
                self._reject(delivery, [name], outcome)
                return
            for result in outcome:
                self.publish(name, "result", result)
        self.tally.taken += 1

    def _push(self, name: str, part: Part) -> list[Result] | Refused:
        """The samples that went through, or a refusal that is the message's own fault."""
        push = self._offer if self._plan.layout.joined else self._process
        try:
            return push(self.streams[name], part)
        except Refused as refusal:
            if refusal.code in ("bad_request", "too_large", "diverged"):
                return refusal
            raise

    def _process(self, stream: Stream, part: Part) -> list[Result]:
        at = stream._writer.next
        y, e = patiently(partial(stream.process, **part), self._stopping)
        return [{"at": at, "t": part["t"], "y": y, "e": e}]

    def _offer(self, stream: Stream, part: Part) -> list[Result]:
        at, y, e, times = patiently(partial(stream.offer, **part), self._stopping)
        return [{"at": at + n, "t": t, "y": y[n], "e": e[n]} for n, t in enumerate(times)]

    def _reject(self, delivery: Delivery, names: list[str], refusal: Refused) -> None:
        self.tally.bad += 1
        log.warning("ignoring a message on %s: %s", delivery.topic, refusal)
        for name in names:
            self.publish(
                name, "events", {"event": "refused", "topic": delivery.topic, "message": str(refusal)}
            )
