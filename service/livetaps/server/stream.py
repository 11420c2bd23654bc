"""A named filter, and the pushes that are gathered to go through it together."""

import secrets
from typing import Any

import numpy as np

from livetaps import wire
from livetaps.errors import Diverged
from livetaps.filter import Filter
from livetaps.samples import Array, Shape, Shapes
from livetaps.server.pushes import Forms
from livetaps.server.replies import Sender
from livetaps.spec import Spec
from livetaps.spec.settings import Settings

_LIGHT_WORK = 4_000_000  # multiply-adds: about a millisecond, which the loop may spend without a thread

Gathered = tuple[Sender | None, wire.Push, int, Shape | None]  # with its number of samples and its form
Outcome = tuple[Array, Array, Diverged | None]


class Stream:
    def __init__(self, name: str, taps: Filter, opened_with: Spec, settings: Settings) -> None:
        self.name, self.settings = name, settings
        self.epoch = secrets.token_hex(8)
        self.ready = True  # no thread is using the filter
        self.events: list[tuple[str, int, str]] = []
        self.gathered: list[Gathered] = []
        self._x: list[bytes] = []
        self._d: list[bytes] = []
        self.adopt(taps, opened_with)

    def adopt(self, taps: Filter, opened_with: Spec) -> None:
        self.filter, self.opened_with = taps, opened_with
        taps.on_event = lambda *event: self.events.append(event)
        spec = taps.spec
        self.forms = Forms(Shapes(spec))
        self.count = self.next = taps.count  # `next` counts the gathered samples too
        self.spec_in_pushes: dict[str, Any] | None = None  # as last seen and found to fit
        self.light = max(1, _LIGHT_WORK // taps.work)  # the most samples that are run without a thread
        self._alone = spec["on_divergence"] == "stop"  # each push must learn whether it was the one
        self._label = {"stream": self.name, "algorithm": spec["algorithm"], "taps": spec["taps"]}
        self._stats: dict[str, Any] | None = None

    @property
    def synced(self) -> int:
        return self.count

    def gather(self, sender: Sender | None, push: wire.Push) -> bool:
        """Take the push for the next `run`, if it simply follows on and can share that run."""
        if (
            (push.at is not None and push.at != self.next)
            or (push.epoch is not None and push.epoch != self.epoch)
            or (push.spec is not None and push.spec != self.spec_in_pushes)
        ):
            return False
        x, d, count, form = self.forms.read(push)
        if self.gathered and (
            self._alone or self.next + count - self.count > self.light or (not d) != (not self._d[0])
        ):
            return False
        self.gathered.append((sender, push, count, form))
        self._x.append(x)
        self._d.append(d)
        self.next += count
        return True

    def run(self) -> Outcome:
        """Put the gathered samples through the filter. This may be in any thread."""
        x, d, dtype = b"".join(self._x), b"".join(self._d), self.forms.shapes.dtype
        self._x, self._d = [], []
        was_stopped = self._alone and self.stats()["stopped"]
        try:
            y, e = self.filter.process_flat(np.frombuffer(x, dtype), np.frombuffer(d, dtype))
        except Diverged as error:
            if not was_stopped:
                self.events.append(("diverged", self.filter.count, str(error)))
            return error.y, error.e, error
        return y, e, None

    def changed(self) -> None:
        self._stats = None

    def stats(self) -> dict[str, Any]:
        """While a thread uses the filter, as they were before."""
        if self._stats is None:
            self._stats = self.filter.stats
        return self._stats

    def summary(self) -> dict[str, Any]:
        return self._label | self.stats()

    def weights(self) -> dict[str, Any]:
        offset = self.filter.offset
        return wire.pack_array("weights", self.filter.weights) | (
            {} if offset is None else {"offset": wire.plain(offset)}
        )
