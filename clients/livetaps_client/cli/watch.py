"""`livetaps watch`."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from queue import SimpleQueue

import click

from livetaps import wire
from livetaps_client.address import CONNECT_TIMEOUT, Service
from livetaps_client.cli.options import positive_option, service_options
from livetaps_client.cli.reporting import print_json
from livetaps_client.overview import Event, Overview

_FRAME_SECONDS = 0.25


@click.command()
@click.argument("stream", required=False)
@service_options
@positive_option("seconds", "Stop after this long. By default it runs until Ctrl-C.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object on each line, for jq.")
def watch(stream: str | None, service: Service, seconds: float | None, as_json: bool) -> None:
    """Show all the streams, or one's learning curve and taps, live.

    Streams in trouble come first, with why and what to do. A STREAM need not exist yet. Into a file or a
    pipe, it prints plain lines instead.
    """
    if stream is not None:
        wire.check_name(stream)
    with suppress(KeyboardInterrupt):
        with service.client() as client:
            client.info()  # a service that goes away is waited for, but a wrong endpoint or key is not
        if as_json:
            _print_records(service, stream, seconds)
        elif stream is None:
            _watch_all(service, seconds)
        else:
            _watch_one(service, stream, seconds)


def _timer(seconds: float | None) -> Callable[[], bool]:
    end = time.monotonic() + (seconds or math.inf)
    return lambda: time.monotonic() >= end


@contextmanager
def _following(service: Service, on_event: Callable[[Event], None]) -> Iterator[Overview]:
    """An overview that has had its first news."""
    with service.overview(on_event) as overview:
        while not (overview.connected or overview.problem):
            time.sleep(0.01)
        yield overview


def _print_records(service: Service, stream: str | None, seconds: float | None) -> None:
    from livetaps_client.terminal.lines import Records, tell

    events = SimpleQueue[Event]()
    with _following(service, events.put) as overview:
        for record in tell(Records(stream), overview, events, _timer(seconds)):
            print_json(record)


def _watch_all(service: Service, seconds: float | None) -> None:
    from livetaps_client.terminal.board import Board
    from livetaps_client.terminal.lines import Prose, tell
    from livetaps_client.terminal.screen import can_draw

    if can_draw():
        with _following(service, lambda event: None) as overview:
            Board(overview).show(partial(time.sleep, _FRAME_SECONDS), _timer(seconds))
        return
    events = SimpleQueue[Event]()
    with _following(service, events.put) as overview:
        for line in tell(Prose(), overview, events, _timer(seconds)):
            click.echo(line)


def _watch_one(service: Service, stream: str, seconds: float | None) -> None:
    from livetaps_client.terminal.view import StreamView
    from livetaps_client.terminal.watching import Watcher

    with service.client(CONNECT_TIMEOUT) as client, service.monitor([stream]) as monitor:
        Watcher(StreamView(stream), client, monitor).show(_timer(seconds))
