"""Following one stream: live plots on a terminal, plain lines anywhere else."""

import time
from collections.abc import Callable
from contextlib import suppress

from rich.console import Console
from rich.live import Live

from livetaps.errors import UnknownStream
from livetaps_client import Client, Monitor, NoAnswer
from livetaps_client.terminal.view import StreamView

_FRAME_SECONDS = 0.1
_LINE_SECONDS = 1.0


class Watcher:
    """Keeps `view` up to date from a monitor of its stream."""

    def __init__(self, view: StreamView, client: Client, monitor: Monitor) -> None:
        self._view = view
        self._client = client
        self._monitor = monitor
        self._look_up()

    def show(self, finished: Callable[[], bool]) -> None:
        """Until `finished()`. Leaves the last picture on the screen."""
        console = Console()
        if console.file.isatty() and not console.is_dumb_terminal:
            self._draw(console, finished)
        else:
            self._print(finished)

    def _draw(self, console: Console, finished: Callable[[], bool]) -> None:
        try:
            with Live(self._view, console=console, screen=True, auto_refresh=False) as live:
                while not finished():
                    self._listen()
                    live.refresh()
            self._listen()
        finally:
            self._view.caption = ""
            console.print(self._view, height=max(console.height - 6, 2))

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
        if self._view.stats and self._view.spec is None:
            self._look_up()

    def _look_up(self) -> None:
        """Ask for what is not published. A stream or a service that has gone may yet come back."""
        with suppress(UnknownStream, NoAnswer):
            state = self._client.stream(self._view.name).get()
            self._view.spec = state["spec"]
            self._view.stats = self._view.stats or state["stats"]
            self._view.weights = state["weights"]
