"""What commands say: results on standard output, and everything else on standard error."""

import logging
import sys
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import click

from livetaps.errors import FilterWarning
from livetaps_client.terminal.text import printable

_MOST_NOTES = 10


def print_json(report: Mapping[str, Any]) -> None:
    """Arrays become lists and complex numbers pairs. NaN and infinity, which JSON lacks, become null."""
    from msgspec import json

    from livetaps.wire import plain

    click.echo(json.encode(report, enc_hook=plain))


def note(text: str) -> None:
    print(f"Note: {printable(text)}", file=sys.stderr, flush=True)


def note_detections(events: Collection[tuple[str, int, str]]) -> None:
    """One note for each kind, since a long recording may hold many."""
    for kind in ("changed", "stalled"):
        if messages := [message for event, _, message in events if event == kind]:
            note(messages[-1] if len(messages) == 1 else f"{messages[-1]} (the last of several such events)")


class _FirstNote(logging.Handler):
    """A service in this process and its client would each tell of the same compiling."""

    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())
        self.setLevel(logging.CRITICAL)


@contextmanager
def filter_notes() -> Iterator[None]:
    """Show a filter's warnings, and why its first run waits, as plain notes."""
    said: set[str] = set()

    def say_once(text: object, *origin: object) -> None:
        if str(text) not in said and len(said) <= _MOST_NOTES:
            said.add(str(text))
            note(str(text) if len(said) <= _MOST_NOTES else "further warnings are not shown")

    compiler = logging.getLogger("livetaps.compiler")
    compiler.setLevel(logging.INFO)
    compiler.addHandler(handler := _FirstNote())
    try:
        with warnings.catch_warnings(action="always", category=FilterWarning):
            warnings.showwarning = say_once  # type: ignore[assignment]
            yield
    finally:
        compiler.removeHandler(handler)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the part that is done. Only a terminal shows the bar."""
    if not sys.stderr.isatty():
        yield lambda part: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with Progress(
        *columns, TimeRemainingColumn(), console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as progress:
        task = progress.add_task(printable(title), total=1.0)
        yield lambda part: progress.update(task, completed=part)
