"""What the commands for bridges share: their spec, their stream's flags, and their loop."""

import time
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from typing import Any

import click

from livetaps.errors import Refused
from livetaps.spec import Spec
from livetaps_client import Client
from livetaps_client.address import Service
from livetaps_client.bridges.patience import log
from livetaps_client.cli.filter_choice import with_defaults
from livetaps_client.cli.options import given
from livetaps_client.recordings.pacing import Ending
from livetaps_client.terminal.specs import told

_FIRST_REPORT, _RAREST_REPORT = 2.0, 600.0  # seconds

replace_option = click.option(
    "--replace", is_flag=True, help="Replace a stream's filter if it has another spec."
)


def live_spec(flags: Spec, from_source: Spec) -> Spec:
    chosen = given(**flags)
    if chosen.get("delay") == "auto":
        raise Refused("--delay auto needs a recording; give a number, which `livetaps analyze` can find")
    return with_defaults(chosen, from_source)


@contextmanager
def news(service: Service, client: Client) -> Iterator[Callable[[Container[str]], list[dict[str, Any]]]]:
    """Gives a function that logs the events of some streams since it was last called, and returns them."""
    client.info()  # this tells sooner than a monitor does that there is no service
    with service.monitor(None, kinds=["events"]) as monitor:

        def events(streams: Container[str]) -> list[dict[str, Any]]:
            found = [each.fields for each in iter(lambda: monitor.receive(0), None) if each.stream in streams]
            for event in found:
                log.info("%s", told(event, named=True))
            return found

        yield events


def until_ended(ending: Ending, turn: Callable[[], None], progress: Callable[[], str]) -> None:
    """Take turns until `ending` has had a signal, and tell of the progress ever more seldom."""
    pause = _FIRST_REPORT
    due, said = time.monotonic() + pause, progress()
    while not ending.signal:
        turn()
        if time.monotonic() >= due and (text := progress()) != said:
            log.info("so far: %s", text)
            pause = min(2 * pause, _RAREST_REPORT)
            due, said = time.monotonic() + pause, text
