"""`livetaps watch`."""

import math
import time
from contextlib import suppress

import click

from livetaps_client.cli.options import Service, positive_option, service_options


@click.command()
@click.argument("stream")
@service_options
@positive_option("seconds", "Stop after this long. By default it runs until Ctrl-C.")
def watch(stream: str, service: Service, seconds: float | None) -> None:
    """Draw a stream's learning curve and taps, live.

    The stream need not exist yet. Into a file or a pipe, it prints a line a second instead.
    """
    from livetaps_client.terminal.view import StreamView
    from livetaps_client.terminal.watching import Watcher

    with suppress(KeyboardInterrupt), service.client() as client:
        client.info()  # a monitor would wait much longer for a service that is not there
        with service.monitor(stream) as monitor:
            watcher = Watcher(StreamView(stream), client, monitor)
            end = time.monotonic() + (seconds or math.inf)
            watcher.show(lambda: time.monotonic() >= end)
