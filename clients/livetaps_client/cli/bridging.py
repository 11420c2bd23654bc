"""What the commands for bridges share: their spec, their stream's flags, and their loop."""

import logging
import time
from collections.abc import Callable

import click

from livetaps.errors import Refused
from livetaps.spec import Spec
from livetaps_client.cli.filter_choice import with_defaults
from livetaps_client.cli.options import given
from livetaps_client.recordings.pacing import Ending

_FIRST_REPORT, _RAREST_REPORT = 2.0, 600.0  # seconds

replace_option = click.option(
    "--replace", is_flag=True, help="Replace a stream's filter if it has another spec."
)


def live_spec(flags: Spec, from_source: Spec) -> Spec:
    chosen = given(**flags)
    if chosen.get("delay") == "auto":
        raise Refused("--delay auto needs a recording; give a number, which `livetaps analyze` can find")
    return with_defaults(chosen, from_source)


def until_ended(ending: Ending, turn: Callable[[], None], progress: Callable[[], str]) -> None:
    """Take turns until Ctrl-C or SIGTERM, and tell of the progress ever more seldom."""
    pause = _FIRST_REPORT
    due, said = time.monotonic() + pause, progress()
    with ending.on_signals():
        while not ending.signal:
            turn()
            if time.monotonic() >= due and (text := progress()) != said:
                logging.getLogger("livetaps.bridge").info("so far: %s", text)
                pause = min(2 * pause, _RAREST_REPORT)
                due, said = time.monotonic() + pause, text
