"""`livetaps export`: a stream's recording, to a file that `replay` reads."""

import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np

from livetaps.errors import Refused, shown
from livetaps.samples import Array, Shapes
from livetaps.spec import Spec
from livetaps.timing import LIMIT, spoken
from livetaps_client.address import Service
from livetaps_client.cli.options import FILE, Command, json_option, service_options
from livetaps_client.cli.reporting import note, print_json, progress_bar
from livetaps_client.client import Stream
from livetaps_client.history import INDEX, require_same_shape
from livetaps_client.instants import instant
from livetaps_client.recordings import Contents, Output, check_destination
from livetaps_client.recordings.formats import EXACT_WRITERS, handler
from livetaps_client.terminal.specs import describe
from livetaps_client.terminal.text import labelled

if TYPE_CHECKING:
    import polars as pl

PIECE_VALUES = 1 << 18  # of the widest signal, in memory at once
_YEAR_2001 = 10**9  # a whole number from here on, and beyond the count, is no sample

Limit = int | float | None  # a sample, or a time


def limit_option(name: str, help: str) -> Callable[[Command], Command]:
    def read(ctx: click.Context, param: click.Parameter, text: str | None) -> Limit:
        if text is None:
            return None
        if text.lstrip("+-").isdecimal():
            return int(INDEX.check(f"--{name}", INDEX.parse(text)))
        given: str | float = text
        with suppress(ValueError):
            given = float(text)
        return instant(f"--{name} (if no sample)", given)

    return click.option(f"--{name}", callback=read, help=help, metavar="SAMPLE|TIME")


@click.command()
@click.argument("stream")
@click.option("--out", type=FILE, required=True, help="The file to write: .npz, .csv or .parquet.")
@limit_option(
    "start", "The first sample, or a time such as 2026-03-01T12:00Z. By default, the oldest that is kept."
)
@limit_option("stop", "The sample or time to stop before. By default, the stream's count.")
@service_options
@json_option
def export(stream: str, out: Path, start: Limit, stop: Limit, service: Service, as_json: bool) -> None:
    """Write a stream's past x, d, y and e, and their times, to a file that `replay` reads."""
    span, spec, times = write_recording(service, stream, out, start, stop)
    if as_json:
        print_json({"stream": stream, "at": span.start, "samples": len(span), "spec": spec} | times)
    else:
        samples = f"{len(span):,}, from {span.start:,} up to {span.stop:,}"
        facts = {"stream": stream, "filter": describe(spec), "samples": samples}
        if times:
            facts["time"] = " to ".join(map(spoken, times.values()))
        click.echo(labelled((facts | {"wrote": str(out)}).items()))


def write_recording(
    service: Service, stream: str, out: Path, start: Limit, stop: Limit
) -> tuple[range, Spec, dict[str, float]]:
    """Returns the samples that were written, the spec at the first, and their first and last times."""
    handler(out, EXACT_WRITERS, "export to")
    check_destination(out)
    with service.client() as client:
        remote = client.stream(stream)
        span = _span(remote, start, stop)
        if not span:
            raise Refused(f"there is nothing to export: {shown(stream)} has no samples in that range")
        if start is None and span.start:
            note(f"the recording starts at sample {span.start:,}; those before it are not kept")
        spec = remote.history(span.start, span.start + 1).spec
        widths = {signal: math.prod(row) for signal, row in Shapes(spec).rows().items()}
        columns = {signal: [str(n + 1) for n in range(width)] for signal, width in widths.items()}
        step = max(1, PIECE_VALUES // max(widths.values()))
        contents = Contents(columns, spec["rate"], spec["dtype"])
        times: dict[str, float] = {}
        with Output(out, contents) as output, progress_bar(out.name) as advance:
            for at in span[::step]:
                piece = remote.history(at, min(at + step, span.stop))
                require_same_shape(spec, piece.spec, at)
                output.append(*(getattr(piece, signal) for signal in columns))
                if piece.t is not None:
                    output.append_times(_as_column(piece.t))
                    if len(known := piece.t[np.isfinite(piece.t)]):
                        times = {"t_first": times.get("t_first", float(known[0])), "t_last": float(known[-1])}
                advance(output.results.count / len(span))
            output.write()
    return span, spec, times


def _span(remote: Stream, start: Limit, stop: Limit) -> range:
    state = remote.get()
    limits: dict[str, Any] = {}
    for limit, as_index, as_time in ((start, "start", "since"), (stop, "stop", "until")):
        beyond = "t" in state and max(_YEAR_2001, state["count"]) < (limit or 0) < LIMIT
        limits[as_time if beyond or isinstance(limit, float) else as_index] = limit
    return remote.span(**limits)


def _as_column(t: Array) -> "pl.DataFrame":
    import polars as pl  # it is slow to load, and a stream without times does not need it

    return pl.DataFrame({"time": t})
