"""A picture that fills a terminal and is redrawn in place."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.text import Text

from livetaps_client.terminal.text import printable
from livetaps_client.trouble import condition

CAPTION = "Ctrl-C stops watching"

_CALM_STYLES = {"steady": "green", "converging": "cyan", "frozen": "blue"}


class Screen(ABC):
    caption: str

    @abstractmethod
    def frame(self, width: int, height: int, ascii_only: bool = False) -> list[Text]:
        """At most `height` lines. What is wider than `width` is cut off."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        height = options.height or options.size.height
        lines = self.frame(options.max_width, height, options.ascii_only)
        yield Text("\n", no_wrap=True, overflow="crop").join(lines)

    def show(self, wait: Callable[[], object], finished: Callable[[], bool]) -> None:
        """A frame after each `wait()`, until `finished()`. Leaves the last one on the screen."""
        console = Console()
        try:
            with Live(self, console=console, screen=True, auto_refresh=False) as live:
                while not finished():
                    wait()
                    live.refresh()
            wait()
        finally:
            self.caption = ""
            console.print(self, height=max(console.height - 6, 2))


def can_draw() -> bool:
    console = Console()
    return console.file.isatty() and not console.is_dumb_terminal


def trouble_style(row: Mapping[str, Any]) -> str:
    """A filter answers a change by itself; the other troubles wait for a person."""
    return "yellow" if condition(row) == "changed" else "red"


def coloured_state(row: Mapping[str, Any]) -> Text:
    words = condition(row)
    return Text(printable(words), _CALM_STYLES.get(words) or f"bold {trouble_style(row)}")
