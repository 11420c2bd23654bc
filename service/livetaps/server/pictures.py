"""The envelopes and windows that are being gathered for subscribers."""

from collections.abc import Callable
from typing import Any

from livetaps.server.envelope import Envelope
from livetaps.server.stream import Stream
from livetaps.server.window import Window


class Pictures:
    def __init__(self, send: Callable[[str, str, dict[str, Any]], None]) -> None:
        self._send = send
        self._envelopes: dict[str, Envelope] = {}
        self._windows: dict[str, Window] = {}

    def envelope(self, stream: Stream, at: int) -> Envelope:
        """The one that samples from `at` go into. A replaced filter begins another."""
        envelope = self._envelopes.get(stream.name)
        if envelope is None or envelope.shapes is not stream.forms.shapes:
            self._end_envelope(stream.name)
            envelope = self._envelopes[stream.name] = Envelope(stream.forms.shapes, at)
        return envelope

    def window(self, stream: Stream, at: int) -> Window:
        window = self._windows.get(stream.name)
        if window is None or window.forms is not stream.forms:
            window = self._windows[stream.name] = Window(stream.forms, stream.d_is_held_back, at)
        return window

    def publish(self, stream: Stream) -> None:
        self._end_envelope(stream.name)
        if window := self._windows.get(stream.name):
            self._send("window", stream.name, window.fields() | {"mu": stream.filter_stats()["mu"]})

    def forget(self, name: str) -> None:
        self._end_envelope(name)
        self._windows.pop(name, None)

    def drop(self, kind: str, name: str) -> None:
        (self._envelopes if kind == "envelope" else self._windows).pop(name, None)

    def _end_envelope(self, name: str) -> None:
        if envelope := self._envelopes.pop(name, None):
            self._send("envelope", name, envelope.fields())
