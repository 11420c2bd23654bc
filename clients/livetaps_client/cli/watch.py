"""`livetaps watch`."""

import math
import time
from contextlib import suppress

import click

from livetaps_client import Client, Monitor
from livetaps_client.cli.options import positive_option, to_option


@click.command()
@click.argument("stream")
@to_option
@positive_option("seconds", "Stop after this long. By default it runs until Ctrl-C.")
def watch(stream: str, to: str | None, seconds: float | None) -> None:
    """Draw a stream's learning curve and taps, live.

    The stream need not exist yet. Into a file or a pipe, it prints a line a second instead.
    """
    from livetaps_client.terminal.view import StreamView
    from livetaps_client.terminal.watching import Watcher

    with suppress(KeyboardInterrupt), Client(to) as client, Monitor(to, streams=[stream]) as monitor:
        watcher = Watcher(StreamView(stream), client, monitor)
        end = time.monotonic() + (seconds or math.inf)
        watcher.show(lambda: time.monotonic() >= end)
