"""Following one stream: live plots on a terminal, plain lines anywhere else."""

import time
from collections.abc import Callable

from livetaps.errors import UnknownStream
from livetaps_client import Client, Monitor, NoAnswer
from livetaps_client.terminal.screen import can_draw
from livetaps_client.terminal.view import StreamView

_FRAME_SECONDS = 0.1
_LINE_SECONDS = 1.0
_QUIET_SECONDS = 2.0  # without a publication, after which the service is asked


class Watcher:
    """Keeps `view` up to date from a monitor of its stream."""

    def __init__(self, view: StreamView, client: Client, monitor: Monitor) -> None:
        self._view = view
        self._client = client
        self._monitor = monitor
        self._look_up()

    def show(self, finished: Callable[[], bool]) -> None:
        """Until `finished()`. Leaves the last picture on the screen."""
        if can_draw():
            self._view.show(self._listen, finished)
        else:
            self._print(finished)

    def _print(self, finished: Callable[[], bool]) -> None:
        printed, due, last = "", 0.0, False
        while not last:
            last = finished()
            self._listen()
            for event in self._view.unread_events():
                print(event, flush=True)
            if (last or time.monotonic() >= due) and self._view.line() != printed:
                printed, due = self._view.line(), time.monotonic() + _LINE_SECONDS
                print(printed, flush=True)

    def _listen(self) -> None:
        """Take in messages for one frame. Drawing goes by the clock, so no stream can outrun it."""
        deadline = time.monotonic() + _FRAME_SECONDS
        while (left := deadline - time.monotonic()) > 0 and (message := self._monitor.receive(left)):
            self._view.take(message.kind, message.fields)
            self._heard, self._view.away = time.monotonic(), False
        if (self._view.stats and self._view.spec is None) or time.monotonic() > self._heard + _QUIET_SECONDS:
            self._look_up()

    def _look_up(self) -> None:
        """Ask for what is not published. A stream or a service that has gone may yet come back."""
        try:
            state = self._client.stream(self._view.name).get()
        except (UnknownStream, NoAnswer) as error:
            self._view.away = isinstance(error, NoAnswer)
        else:
            self._view.away, self._view.spec = False, state["spec"]
            self._view.stats = self._view.stats or state["stats"]
            self._view.weights = state["weights"]
        self._heard = time.monotonic()
