"""The arguments that name a recording and its columns, for every command that reads one."""

from dataclasses import asdict, dataclass, fields
from functools import cached_property, wraps
from pathlib import Path
from typing import Any

import click

from livetaps.spec.settings import SETTINGS
from livetaps_client.cli.options import FILE, Command, checked_option
from livetaps_client.recordings import Hints, Recording, Signals, open_recording
from livetaps_client.recordings.joined import JoinedSignals, need_joining

_PARAMETERS = [
    click.argument("d_file", type=FILE, required=False),
    click.option("--x", multiple=True, metavar="COLUMN", help="The input: a name, a number from 1, or 2-13."),
    click.option("--d", multiple=True, metavar="COLUMN", help="The desired signal. Both may be repeated."),
    click.option("--resample", is_flag=True, help="Bring x to d's rate, if the two files differ."),
    checked_option(
        "join",
        SETTINGS["join"].kind,
        "Line two files up by their times, with rows out of order by up to so many seconds. none never does.",
        metavar="WAIT",
    ),
    # From here on, each is a field of Hints.
    click.option("--missing", multiple=True, metavar="VALUE", help="A value that marks a missing sample."),
    click.option(
        "--header/--no-header", default=None, help="Whether a table's first row is names, if unclear."
    ),
    click.option("--separator", metavar="CHARACTER", help="Between cells, if unclear; also tab or space."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, if unclear."),
    click.option("--skip", type=click.IntRange(0), metavar="N", help="Lines above the table, if unclear."),
    click.option("--keep-empty/--skip-empty", default=None, help="Whether empty rows are missing samples."),
    click.option("--day-first/--month-first", default=None, help="How to read 01/02/2024, if unclear."),
    click.option("--encoding", default=Hints.encoding, metavar="NAME", help="Of text that is not UTF-8."),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook, by name or number."),
    click.option("--raw", metavar="TYPE", help="Read bare binary samples of this type, such as int16."),
    click.option("--channels", type=click.IntRange(1), metavar="N", help="How many --raw interleaves."),
    click.option(
        "--channels-in", type=click.Choice(["rows", "columns"]), help="Where a matrix has them, if unclear."
    ),
]


@dataclass(frozen=True)
class Source:
    paths: list[Path]
    x: tuple[str, ...]
    d: tuple[str, ...]
    hints: Hints
    resample: bool = False
    join: Any = None  # the setting; None leaves it to the files

    @cached_property
    def recordings(self) -> list[Recording]:
        return [open_recording(path, self.hints) for path in self.paths]

    def open(
        self, has_x: bool, is_complex: bool | None, has_d: bool = True, rate: float | None = None
    ) -> Signals:
        recordings = self.recordings
        signals = recordings, self.x, self.d, has_x, is_complex, self.resample, has_d
        if self.join or (self.join is None and not self.resample and need_joining(recordings)):
            return JoinedSignals(*signals, join=self.join, rate=rate)
        return Signals(*signals)

    @property
    def options(self) -> dict[str, Any]:
        """The values of the flags that made it, by name."""
        hints = {name: value for name, value in asdict(self.hints).items() if value != getattr(Hints, name)}
        for name, opposite in (("keep_empty", "skip_empty"), ("day_first", "month_first")):
            if hints.get(name) is False:
                hints |= {name: None, opposite: True}
        join = "none" if self.join is False else self.join
        return {"x": self.x, "d": self.d, "resample": self.resample or None, "join": join} | hints


def source_options(command: Command, required: bool = True) -> Command:
    """Gives the command one first argument, a `Source`. One that is not required may have no paths."""

    @wraps(command)
    def gather(
        file: Path | None,
        d_file: Path | None,
        x: tuple[str, ...],
        d: tuple[str, ...],
        resample: bool,
        join: Any,
        **options: Any,
    ) -> None:
        hints = Hints(**{field.name: options.pop(field.name) for field in fields(Hints)})
        command(Source([path for path in (file, d_file) if path], x, d, hints, resample, join), **options)

    for parameter in reversed([click.argument("file", type=FILE, required=required), *_PARAMETERS]):
        parameter(gather)
    return gather
