"""What a recording holds, and how to replay it."""

from collections import Counter
from contextlib import suppress
from typing import Any

import click

from livetaps.errors import Refused
from livetaps_client.cli.options import json_option
from livetaps_client.cli.reporting import note, print_json, progress_bar
from livetaps_client.cli.source import Source, source_options
from livetaps_client.recordings import Recording, Signals
from livetaps_client.recordings.complex_pairs import Signal, by_name
from livetaps_client.recordings.summary import Column, summarise
from livetaps_client.terminal.shell import command_line
from livetaps_client.terminal.text import labelled, printable, table


@click.command()
@source_options
@json_option
def inspect(source: Source, as_json: bool) -> None:
    """Show a recording's columns, rate and length, and how to replay it."""
    files = source.recordings
    reports = [_report(file) for file in files]
    command = _replay_command(source, files, reports[0]["columns"])
    for text in (text for file in files for text in file.notes):
        note(text)
    if as_json:
        print_json(reports[0] | ({"d_file": reports[1]} if reports[1:] else {}) | {"replay": command})
    else:
        click.echo("\n\n".join([*map(_described, reports), *([f"Start from: {command}"] if command else [])]))


def _report(file: Recording) -> dict[str, Any]:
    """The rate and length are those of the signals, where they all agree."""
    with progress_bar(file.path.name) as on_progress:
        columns = summarise(file, on_progress)
    signals = [column for column in columns if column.role == "signal"]
    rates, lengths = {column.rate for column in signals}, {column.samples for column in signals}
    rate, samples = rates.pop() if len(rates) == 1 else None, lengths.pop() if len(lengths) == 1 else None
    return {
        "file": printable(str(file.path)),
        "rate": rate,
        "samples": samples,
        "seconds": samples / rate if samples and rate else None,
        "columns": columns,
        "notes": [printable(text) for text in file.notes],
    }


def _described(report: dict[str, Any]) -> str:
    columns: list[Column] = report["columns"]
    rate, samples, seconds = report["rate"], report["samples"], report["seconds"]
    rates_differ = not rate and any(column.rate for column in columns)
    lengths_differ = len({column.samples for column in columns} - {None}) > 1
    length = "differs by column" if lengths_differ else "no signals"
    if samples is not None:
        length = f"{samples:,} samples" + (f", {seconds:,.9g} s" if seconds else "")
    no_rate = "differs by column" if rates_differ else "not in the file; --rate gives it to replay"
    facts = [("file", report["file"]), ("rate", f"{rate:,.10g} samples a second" if rate else no_rate)]
    cells = {
        "COLUMN": [printable(f"{column.number} {column.name}".strip()) for column in columns],
        "UNIT": [printable(column.unit) for column in columns],
        "ROLE": ["complex " * column.complex + column.role for column in columns],
        "RATE": [_figure(column.rate, ",.10g") for column in columns if rates_differ],
        "SAMPLES": [_figure(column.samples, ",") for column in columns if lengths_differ],
        "MISSING": [_figure(column.missing, ",") for column in columns],
        "MIN": [_figure(column.min, ".6g") for column in columns],
        "MAX": [_figure(column.max, ".6g") for column in columns],
    }
    rows = zip(*([title, *column] for title, column in cells.items() if any(column)), strict=True)
    return f"{labelled([*facts, ('length', length)])}\n\n{table([list(row) for row in rows])}"


def _figure(value: float | None, style: str) -> str:
    return "" if value is None else format(value, style)


def _replay_command(source: Source, files: list[Recording], columns: list[Column]) -> str | None:
    """With the user's flags, and a first choice of x and d where the file leaves that open."""
    options = source.options
    try:
        Signals(files, source.x, source.d, resample=source.resample)
    except Refused as refusal:
        if source.x or source.d:
            raise
        if len(files) > 1:
            note(str(refusal))
            return None
        if not (signals := _alike(files[0], columns)):
            return None
        roles = zip("xd"[len(signals) == 1 :], signals, strict=False)
        options |= {role: tuple(_spelled(files[0], n) for n in signal.columns) for role, signal in roles}
        options["predict"] = 1 if len(signals) == 1 else None
    return command_line("replay", source.paths, options)


def _alike(file: Recording, columns: list[Column]) -> list[Signal]:
    """The most signals that can be replayed together, without those that are empty."""
    kinds = {n: (columns[n].samples, columns[n].rate) for n in file.signals if columns[n].min is not None}
    commonest = dict(Counter(kinds.values()).most_common(1))
    return by_name(file, [n for n, kind in kinds.items() if kind in commonest])


def _spelled(file: Recording, column: int) -> str:
    """Its name if that finds it, or else its number."""
    with suppress(Refused):
        if file.find(file.label(column)) == [column]:
            return file.label(column)
    return str(column + 1)
